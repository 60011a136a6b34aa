"""What a verification gives back."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from ..core.arrays import Array

__all__ = ["CAUSES", "Comparison", "Finding", "Report"]

CAUSES = (
    "mutation",
    "shared_state",
    "nondeterministic",
    "ignores_cotangent",
    "not_linear",
    "value",
    "conjugate",
    "swapped",
    "transpose",
    "sign",
    "memory_layout",
    "batching",
    "shape",
    "scale",
    "zero",
    "raised",
    "dtype",
    "non_finite",
    "serialization",
    "mismatch",
)
"""Every cause, the most telling first: one fault often shows as several of those below it."""

Status = Literal["passed", "failed", "inconclusive"]

_LISTED_ELEMENTS = 1000


class Comparison(NamedTuple):
    """What the op gave beside what a witness expects, which is NaN where it was not asked."""

    what: str
    witness: str
    got: Array
    expected: Array
    tolerance: Array

    @property
    def excess(self) -> Array:
        """Each element's error in units of its tolerance: above 1 is wrong, NaN is unknown."""
        with np.errstate(all="ignore"):
            error = np.where(np.isfinite(self.got), abs(self.got - self.expected), np.inf)
            excess = np.where(error == 0, 0.0, error / self.tolerance)
        return np.where(np.isfinite(self.expected), excess, np.nan)

    @property
    def worst(self) -> tuple[int, ...]:
        """The index of the element that is furthest outside its tolerance."""
        flat = np.argmax(np.nan_to_num(self.excess, nan=-1.0))
        return tuple(map(int, np.unravel_index(flat, self.got.shape)))

    def __str__(self) -> str:
        at = self.worst
        return (
            f"Worst element of {self.what}{f' at {list(at)}' if at else ''}: got "
            f"{self.got[at]:.9g}, expected {self.expected[at]:.9g} from {self.witness} "
            f"(tolerance {self.tolerance[at]:.2g})."
        )


@dataclasses.dataclass(eq=False)
class Finding:
    """One failure."""

    cause: str
    """The kind of fault: one of `CAUSES`."""
    message: str
    inputs: tuple[Array, ...] = ()
    """The smallest inputs on which the failure was seen."""
    comparison: Comparison | None = dataclasses.field(default=None, repr=False)
    """The wrong array beside the right one, at `inputs`."""
    overview: Comparison | None = dataclasses.field(default=None, repr=False)
    """The same before the inputs were shrunk, where the pattern of the errors shows."""
    op: str = ""
    """The op, with its attributes."""
    snippet: str = dataclasses.field(default="", repr=False)
    """Python code that reproduces the failure."""

    def __str__(self) -> str:
        lines = [f"[{self.cause}] {self.op}: {self.message}"]
        if self.comparison is not None:
            lines.append(str(self.comparison))
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """The finding as JSON data."""
        return {
            "cause": self.cause,
            "op": self.op,
            "message": self.message,
            "worst": None if self.comparison is None else str(self.comparison),
            "inputs": [_array_data(x) for x in self.inputs],
            "snippet": self.snippet,
        }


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
            return f"{self.cases} cases" if self.cases != 1 else "1 case"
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
        from .formats import html

        return html.fragment(self)

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON data."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"findings": [finding.to_dict() for finding in self.findings]}


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: CAUSES.index(finding.cause))


def _array_data(x: Array) -> dict[str, Any]:
    """JSON has no complex or non-finite numbers, so arrays that hold any are listed as text."""
    plain = x.dtype.kind != "c" and x.dtype.itemsize <= 8 and np.isfinite(x).all()
    values = (x if plain else x.astype(str)).tolist() if x.size <= _LISTED_ELEMENTS else None
    return {"shape": list(x.shape), "dtype": x.dtype.name, "values": values}
