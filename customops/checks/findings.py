"""A fault that was found, and the causes by which faults are named."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array


class Premise(enum.IntEnum):
    """What a check takes for granted. Each premise includes those before it."""

    NOTHING = 0
    REPEATABLE = 1
    """Calls do not affect each other, so two of them can be compared."""
    VALUES = 2
    """The outputs are right."""
    GRADIENTS = 3
    """The first-order rule is right in the widest dtype, so it can judge other rules."""
    FLAWLESS = 4


class Cause(NamedTuple):
    refutes: Premise = Premise.GRADIENTS
    explains: bool = False
    """Whether a mismatch beside it is the same fault again, without its explanation."""


CAUSES = {
    "mutation": Cause(Premise.REPEATABLE, explains=True),
    "shared_state": Cause(Premise.REPEATABLE, explains=True),
    "nondeterministic": Cause(Premise.REPEATABLE, explains=True),
    "ignores_cotangent": Cause(explains=True),
    "not_linear": Cause(explains=True),
    "value": Cause(Premise.VALUES, explains=True),
    "conjugate": Cause(explains=True),
    "swapped": Cause(explains=True),
    "transpose": Cause(explains=True),
    "sign": Cause(explains=True),
    "memory_layout": Cause(),
    "batching": Cause(),
    "shape": Cause(),
    "scale": Cause(explains=True),
    "zero": Cause(),
    "raised": Cause(),
    "dtype": Cause(Premise.FLAWLESS),
    "non_finite": Cause(),
    "serialization": Cause(Premise.FLAWLESS),
    "mismatch": Cause(),
}
"""Every cause, the most telling first: one fault often shows as several of those below it."""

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
        with np.errstate(all="ignore"):  # digits beyond the tolerance are the witness's rounding
            known = np.log10(abs(self.expected[at]) / self.tolerance[at])
        digits = int(np.clip(np.nan_to_num(known + 2, nan=9), 4, 9))
        what = f"{self.what} at {list(at)}" if at else self.what.rstrip(",")
        what = re.sub(r"^((?:when|with|in|for|along) .*?), (the .*)", r"\2, \1", what)
        return (
            f"Worst element of {what}: got "
            f"{self.got[at]:.{digits}g}, expected {self.expected[at]:.{digits}g} from "
            f"{self.witness} (tolerance {self.tolerance[at]:.2g})."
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


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: list(CAUSES).index(finding.cause))


def _array_data(x: Array) -> dict[str, Any]:
    """JSON has no complex or non-finite numbers, so arrays that hold any are listed as text."""
    plain = x.dtype.kind != "c" and x.dtype.itemsize <= 8 and np.isfinite(x).all()
    values = (x if plain else x.astype(str)).tolist() if x.size <= _LISTED_ELEMENTS else None
    return {"shape": list(x.shape), "dtype": x.dtype.name, "values": values}
