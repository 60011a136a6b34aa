"""Findings as HTML, in which what an op or a user wrote stays text."""

from __future__ import annotations

import html
import re

import numpy as np

from ..findings import Finding
from .pictures import picture

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
STYLE = """
.cops { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; text-align: left }
.cops h1 { font-size: 1.5rem; margin: 0 }
.cops h2 { font-size: 1.15rem; margin: 0 0 .5rem; overflow-wrap: anywhere }
.cops section { margin: 1.5rem 0; padding-top: 1rem; border-top: 1px solid #8885 }
.cops table { border-collapse: collapse; width: 100% }
.cops th, .cops td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0 }
.cops td { border-top: 1px solid #8883 }
.cops td:first-child, .cops td:last-child, .cops li { overflow-wrap: anywhere }
.cops td:first-child { min-width: 9rem }
.cops td:nth-child(3) { white-space: nowrap }
.cops a { color: inherit }
.cops p { margin: .4rem 0; white-space: pre-line; overflow-wrap: anywhere }
.cops pre { padding: .75rem; overflow-x: auto; background: #8882; border-radius: 4px }
.cops summary { cursor: pointer }
.cops .tag { padding: .05rem .5rem; border-radius: 1rem; color: #fff; font-size: .85rem }
.cops .passed { background: #1a7f37 }
.cops .failed { background: #c62828 }
.cops .inconclusive { background: #8a6100 }
.cops .finding { margin: 1rem 0; padding-left: 1rem; border-left: 3px solid #c62828 }
.cops .quiet { opacity: .75 }
.cops .pictures { display: flex; flex-wrap: wrap; gap: .5rem 1.5rem; margin: .75rem 0 }
.cops figure { margin: 0 }
.cops figcaption { font-size: .85rem }
.cops svg { max-width: 100%; height: auto }
"""


def printable(text: str) -> str:
    """`text` with escapes in place of control characters, which terminals obey and XML forbids."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def block(finding: Finding, first: bool) -> str:
    parts = [
        f"<p>{tag('failed', finding.cause)} <code>{text(finding.op)}</code></p>",
        f"<p>{text(finding.message)}</p>",
    ]
    if finding.overview is not None and finding.overview.got.size:
        with np.errstate(all="ignore"):
            parts.append(picture(finding.overview))
        parts.append(f'<p class="quiet">{text(str(finding.overview))}</p>')
    if finding.snippet:
        parts.append(
            f"<details{' open' * first}><summary>To reproduce</summary>"
            f"<pre>{text(finding.snippet)}</pre></details>"
        )
    return f'<div class="finding">{"".join(parts)}</div>'


def tag(status: str, words: str) -> str:
    return f'<span class="tag {status}">{text(words)}</span>'


def text(words: str) -> str:
    return html.escape(printable(words))
