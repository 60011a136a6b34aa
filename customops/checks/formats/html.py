"""One self-contained page, without scripts."""

from __future__ import annotations

from collections.abc import Sequence

from ..diagnosis import markup
from ..report import Report, as_html
from . import tally


def page(reports: Sequence[Report]) -> str:
    order = sorted(enumerate(reports), key=lambda pair: pair[1].passed)
    rows = "".join(
        f'<tr><td><a href="#op{k}">{markup.text(report.name)}</a><td>'
        f"{markup.tag(report.status, report.status)}<td>{report.seconds:.1f} s"
        f"<td>{markup.text(report.summary)}\n"
        for k, report in order
    )
    sections = "".join(f'<section id="op{k}">{as_html(report)}</section>\n' for k, report in order)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>customops: {tally(reports)}</title>"
        f"<style>:root {{ color-scheme: light dark }} body {{ margin: 2rem auto; padding: 0 1rem }}"
        f'{markup.STYLE}</style></head>\n<body class="cops"><h1>customops verify</h1>'
        f"<p>{tally(reports)}</p>\n<table><tr><th>Op<th>Status<th>Time<th>Detail\n{rows}</table>\n"
        f"{sections}</body></html>\n"
    )
