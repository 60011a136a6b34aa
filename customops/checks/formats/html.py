"""One self-contained page, without scripts, and the fragment that a notebook shows."""

from __future__ import annotations

import html
from collections.abc import Sequence

import numpy as np

from ..report import Finding, Report
from . import printable, tally
from .pictures import picture

__all__: list[str] = []

_STYLE = """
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


def page(reports: Sequence[Report]) -> str:
    order = sorted(enumerate(reports), key=lambda pair: pair[1].passed)
    rows = "".join(
        f'<tr><td><a href="#op{k}">{_text(report.name)}</a><td>{_tag(report.status, report.status)}'
        f"<td>{report.seconds:.1f} s<td>{_text(report.summary)}\n"
        for k, report in order
    )
    sections = "".join(f'<section id="op{k}">{_body(report)}</section>\n' for k, report in order)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>customops: {tally(reports)}</title>"
        f"<style>:root {{ color-scheme: light dark }} body {{ margin: 2rem auto; padding: 0 1rem }}"
        f'{_STYLE}</style></head>\n<body class="cops"><h1>customops verify</h1>'
        f"<p>{tally(reports)}</p>\n<table><tr><th>Op<th>Status<th>Time<th>Detail\n{rows}</table>\n"
        f"{sections}</body></html>\n"
    )


def fragment(report: Report) -> str:
    return f'<style>{_STYLE}</style><div class="cops">{_body(report)}</div>'


def _body(report: Report) -> str:
    parts = [f"<h2>{_text(report.name)} {_tag(report.status, report.status)}</h2>"]
    parts += [_finding(finding, k == 0) for k, finding in enumerate(report.findings)]
    checked = (
        f" Checked: {', '.join(report.checked)}." if report.checked and not report.findings else ""
    )
    parts.append(f'<p class="quiet">Seed {report.seed}.{_text(checked)}</p>')
    if report.notes:
        items = "".join(f"<li>{_text(note)}</li>" for note in report.notes)
        parts.append(f'<ul class="quiet">{items}</ul>')
    return "".join(parts)


def _finding(finding: Finding, first: bool) -> str:
    parts = [
        f"<p>{_tag('failed', finding.cause)} <code>{_text(finding.op)}</code></p>",
        f"<p>{_text(finding.message)}</p>",
    ]
    if finding.overview is not None and finding.overview.got.size:
        with np.errstate(all="ignore"):
            parts.append(picture(finding.overview))
        parts.append(f'<p class="quiet">{_text(str(finding.overview))}</p>')
    if finding.snippet:
        parts.append(
            f"<details{' open' * first}><summary>To reproduce</summary>"
            f"<pre>{_text(finding.snippet)}</pre></details>"
        )
    return f'<div class="finding">{"".join(parts)}</div>'


def _tag(status: str, text: str) -> str:
    return f'<span class="tag {status}">{_text(text)}</span>'


def _text(text: str) -> str:
    return html.escape(printable(text))
