"""The one policy that says, for each dtype, how far a result may be off."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array


class Precision(NamedTuple):
    """What to expect of results in one floating dtype."""

    unit: float
    """The rounding unit."""
    rtol: float
    """The relative error that a derivative may have."""
    repeatability: float
    """How far threads and iterative solvers may move a result from one call to the next."""
    floor: float
    """The relative error that any result may have, beside what rounding its inputs explains."""
    bias: float
    """The error that all elements of a gradient may share, as from a rounded constant."""
    resolution: float
    """The shared error that a check has to rule out before the gradient passes."""
    smallest: float
    largest: float

    @property
    def narrow(self) -> bool:
        return self.unit > DOUBLE.unit

    @property
    def half(self) -> bool:
        """Whether it is too coarse for differences over small steps."""
        return self.unit > 16 * SINGLE.unit


DOUBLE = Precision(2.0**-52, 1e-6, 1e-10, 1e-7, 1e-6, 1e-4, 1e-300, 1e300)
SINGLE = Precision(2.0**-23, 1e-3, 300 * 2.0**-23, 1e-5, 2.5e-4, 9e-4, 1e-37, 3e38)
HALF = Precision(2.0**-10, 2e-2, 0.15, 3e-4, 3e-3, 0.01, 6e-8, 65504.0)
BRAIN = Precision(2.0**-7, 8e-2, 0.15, 2.4e-3, 0.01, 0.027, 1e-37, 3e38)

_BY_NAME = {"float32": SINGLE, "complex64": SINGLE, "float16": HALF, "bfloat16": BRAIN}


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """By name, since ml_dtypes takes longer to import than this whole package."""
    return dtype.type.__name__ == "bfloat16"


def precision_for(unit: float) -> Precision:
    """That of a computation whose rounding was measured, as with TF32 inside float32."""
    if unit <= 16 * SINGLE.unit:
        return SINGLE
    like = HALF if unit <= HALF.unit else BRAIN
    return like._replace(unit=unit, floor=unit, bias=max(SINGLE.bias, min(4 * unit, like.bias)))


def as_twin(wide: Precision, given: Precision) -> Precision:
    """A run in a wider dtype is held only to what would show in the given one.

    A constant with eight digits is no fault in an op that is meant for float32.
    """
    rtol = max(wide.rtol, given.bias / 2.5)
    return wide._replace(
        rtol=rtol,
        repeatability=max(wide.repeatability, SINGLE.repeatability),
        bias=max(wide.bias, rtol),
        resolution=given.resolution,
    )


def precision_of(arrays: Iterable[Array]) -> Precision:
    """That of the least precise of some arrays. No witness is finer than float64."""
    return max((_BY_NAME.get(x.dtype.type.__name__, DOUBLE) for x in arrays), default=DOUBLE)
