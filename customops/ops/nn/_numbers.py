"""Argument checks and masking, shared by the layers."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

import customops as co
from customops import Array


def checked_float(value: Any, name: str, most: float = math.inf) -> float:
    """A number from 0 to `most`."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= most:
        raise co.InputError(f"{name} must be a number from 0 to {most}, got {value!r}.")
    return float(value)


def check_integers(name: str, value: Any) -> None:
    if value.dtype.kind not in "iu":
        raise co.InputError(f"{name} must be integers, got {value.dtype}. Use .astype(int).")


def check_range(name: str, indices: Array, size: int, meaning: str) -> None:
    if indices.size and not (indices.min() >= 0 and indices.max() < size):
        where = np.argwhere((indices < 0) | (indices >= size))[0].tolist()
        raise co.IndexingError(
            f"{name}{where or ''} is {indices[tuple(where)]}, which is out of range for {size} "
            f"{meaning}: expected 0 to {size - 1}."
        )


def masked(mask: Array, x: Array, out: Array = None) -> Array:
    """`np.where(mask, x, 0)` on arrays of one shape, without a branch for each element.

    The bits are multiplied as integers, since a floating product would turn inf into NaN.
    """
    if x.itemsize > 8:
        if out is None:
            return np.where(mask, x, 0)
        out[...] = np.where(mask, x, 0)
        return out
    bits = f"i{x.itemsize}"
    factors = np.asarray(mask).astype(bits)
    np.multiply(x.view(bits), factors, out=factors if out is None else out.view(bits))
    return factors.view(x.dtype) if out is None else out
