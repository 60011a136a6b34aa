"""Sizes and closeness of arrays, none of which depends on their scale or their length."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.spec import FLOATING
from .findings import Comparison
from .tolerances import is_bfloat16, precision_of


def is_floating(x: Array) -> bool:
    return x.dtype.kind in FLOATING or is_bfloat16(x.dtype)


def widened(x: Array) -> Array:
    """`x` in at least double precision, or as it is if it is not floating."""
    return x.astype(np.promote_types(x.dtype, np.float64), copy=False) if is_floating(x) else x


def finite_part(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def largest(x: Array) -> float:
    """The largest finite magnitude."""
    if math.isfinite(size := float(np.maximum.reduce(sizes := abs(x), None, initial=0))):
        return size
    return float(np.maximum.reduce(sizes, None, initial=0, where=np.isfinite(x)))


def typical(x: Array) -> float:
    """The median of the finite magnitudes that are not zero."""
    sizes = abs(x.ravel()[:: x.size // 4099 + 1])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    sizes.sort()
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


def inner(a: Array, b: Array) -> Array:
    """The terms of the real inner product, under which `backward` is the transpose of `jvp`."""
    if a.dtype.kind == "c" and b.dtype.kind == "c":
        return a.real * b.real + a.imag * b.imag
    return a.real * b.real


def is_square(x: Array) -> bool:
    """Whether the last two axes hold matrices that a transpose could change."""
    return bool(x.ndim >= 2 and x.shape[-1] == x.shape[-2] > 1)


def is_hermitian(x: Array) -> bool:
    """Whether `x` holds matrices that equal their conjugate transposes, but for rounding."""
    if not is_square(x) or np.any(np.isfinite(x) != np.isfinite(x).mT):  # as under a causal mask
        return False
    return largest(x - np.conjugate(x).mT) <= precision_of([x]).unit ** 0.6 * largest(x)


def same_bits(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.size < 4096 and a.tobytes() == b.tobytes():  # far quicker for the usual few elements
        return True
    return bool((a == b).all() or np.array_equal(a, b, equal_nan=True))


def compare(
    what: str, witness: str, got: Array, expected: Array, rtol: float, floor: Any = 0.0
) -> Comparison | None:
    """How two arrays of one shape differ, or None if they agree wherever `expected` is finite.

    An element may be off by `floor` plus `rtol` times its own size and the array's typical one.
    """
    if same_bits(got, expected):
        return None
    rtol *= is_floating(got) or is_floating(expected)
    got, expected = (x.astype(np.result_type(x.dtype, np.float64)) for x in (got, expected))
    size = abs(expected) + typical(expected) + 1e-3 * largest(expected)
    comparison = Comparison(what, witness, got, expected, np.asarray(rtol * size + floor))
    return comparison if np.any(comparison.excess > 1) else None


def replaced(values: Sequence[Any], places: Iterable[int], others: Iterable[Any]) -> list[Any]:
    """`values`, with `others` at `places`."""
    return list((dict(enumerate(values)) | dict(zip(places, others, strict=False))).values())
