"""The one policy that says, for each dtype, how far a result may be off."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..core.arrays import Array


class Precision(NamedTuple):
    """What to expect of results in one floating dtype."""

    unit: float
    """The rounding unit."""
    rtol: float
    """The relative error that a derivative may have."""
    repeatability: float
    """How far threads and iterative solvers may move a result from one call to the next."""

    @property
    def narrow(self) -> bool:
        return self.unit > DOUBLE.unit

    @property
    def half(self) -> bool:
        return self.unit > SINGLE.unit


DOUBLE = Precision(2.0**-52, rtol=1e-6, repeatability=1e-10)
SINGLE = Precision(2.0**-23, rtol=1e-3, repeatability=300 * 2.0**-23)
HALF = Precision(2.0**-10, rtol=2e-2, repeatability=300 * 2.0**-10)

_BY_CODE = {"f": SINGLE, "F": SINGLE, "e": HALF}


def precision_of(arrays: Iterable[Array]) -> Precision:
    """That of the least precise of some arrays. No witness is finer than float64."""
    return max((_BY_CODE.get(x.dtype.char, DOUBLE) for x in arrays), default=DOUBLE)
