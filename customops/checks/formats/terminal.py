"""A table that grows by a row for each op. It is plain text when piped or with NO_COLOR."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TimeElapsedColumn,
)
from rich.text import Text

from ..diagnosis.markup import printable
from ..report import Report
from . import tally

_STYLES = {"passed": "green", "failed": "bold red", "inconclusive": "yellow"}
_WIDEST_NAME = 40


class Activity(ProgressColumn):
    """What a worker said last, beside the bar."""

    _text = ""

    def hear(self, text: str) -> None:
        self._text = " ".join(printable(text).split())

    def render(self, task: Task) -> Text:
        return Text(self._text, "dim", no_wrap=True, overflow="ellipsis")


def show(
    reports: Iterable[Report],
    names: Sequence[str],
    stream: TextIO,
    verbose: bool,
    activity: Activity | None = None,
) -> list[Report]:
    """Print each report as it arrives, then the details. `names` are those still to come."""
    fancy = stream.isatty() and not os.environ.get("NO_COLOR")
    console = Console(
        file=stream, force_terminal=fancy, color_system="auto" if fancy else None, soft_wrap=True
    )
    width = min(max(map(len, ["op", *names])), _WIDEST_NAME)
    console.print(Text(f"{'op':{width}}  {'status':12}  {'time':>7}  detail", "bold"))
    finished = []
    columns = BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), activity or Activity()
    with Progress(*columns, console=console, transient=True, disable=not fancy) as progress:
        for report in progress.track(reports, len(names)):
            finished.append(report)
            row = Text.assemble(
                f"{' '.join(printable(report.name).split()):{width}}  ",
                (f"{report.status:12}", _STYLES[report.status]),
                f"  {report.seconds:5.1f} s  {printable(report.summary)}",
            )
            if fancy:
                row.truncate(console.width, overflow="ellipsis")
            console.print(row)
    for report in finished:
        if verbose or not report.passed:
            title, _, details = printable(str(report)).partition("\n")
            console.print(Text.assemble("\n", (title, _STYLES[report.status]), "\n", details))
    noted = sum(bool(report.notes) for report in finished if report.passed and not verbose)
    hint = f" ({noted} with notes, which --verbose shows)" if noted else ""
    console.print(
        Text.assemble(
            "\n", (tally(finished), _STYLES["passed" if all(finished) else "failed"]), hint
        )
    )
    return finished
