"""What a verification gives back."""

from __future__ import annotations

import dataclasses
import textwrap
from typing import Any, Literal

from .diagnosis import markup
from .findings import CAUSES, Comparison, Finding

__all__ = ["CAUSES", "Comparison", "Finding", "Report"]


Status = Literal["passed", "failed", "inconclusive"]


@dataclasses.dataclass(eq=False, repr=False)
class Report:
    """The result of verifying one target. It is true if the target passed."""

    name: str
    status: Status
    findings: list[Finding] = dataclasses.field(default_factory=list)
    """The failures, the most telling first."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What was skipped, and what is merely advisable."""
    seed: int = 0
    checked: list[str] = dataclasses.field(default_factory=list)
    """The checks that compared something."""
    cases: int = 0
    """The number of sets of inputs on which the op ran."""
    seconds: float = 0.0
    left_out: list[str] = dataclasses.field(default_factory=list)
    """The checks that a budget or a timeout left out or cut short."""

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def summary(self) -> str:
        """One line that says why the status is what it is."""
        if self.findings:
            return f"{self.findings[0].cause}: {self.findings[0].message.splitlines()[0]}"
        if self.passed:
            cases = f"{self.cases} cases" if self.cases != 1 else "1 case"
            return cases + ", as far as the budget reached" * bool(self.left_out)
        return self.notes[0] if self.notes else "nothing could be compared"

    def __repr__(self) -> str:
        lines = [f"{self.name}: {self.status} (seed {self.seed})"]
        lines += [textwrap.indent(str(finding), "  ") for finding in self.findings]
        if self.checked and not self.findings:
            lines.append(f"  Checked: {', '.join(self.checked)}.")
        lines += [f"  Note: {note}" for note in self.notes]
        if self.findings and self.findings[0].snippet:
            lines += ["", "To reproduce:", "", self.findings[0].snippet]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f'<style>{markup.STYLE}</style><div class="cops">{as_html(self)}</div>'

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON data."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"findings": [finding.to_dict() for finding in self.findings]}


def as_html(report: Report) -> str:
    parts = [f"<h2>{markup.text(report.name)} {markup.tag(report.status, report.status)}</h2>"]
    parts += [markup.block(finding, k == 0) for k, finding in enumerate(report.findings)]
    checked = (
        f" Checked: {', '.join(report.checked)}." if report.checked and not report.findings else ""
    )
    parts.append(f'<p class="quiet">Seed {report.seed}.{markup.text(checked)}</p>')
    if report.notes:
        items = "".join(f"<li>{markup.text(note)}</li>" for note in report.notes)
        parts.append(f'<ul class="quiet">{items}</ul>')
    return "".join(parts)
