"""Formulas on Tensors that converters and writers share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.arrays import Array


def at_least_single(x: Array) -> Array:
    """`x` in float32, unless it needs float64."""
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)


def beyond_half(x: Array) -> Array:
    """float16 in float32, where sums and squares have room. Any other dtype stays."""
    return at_least_single(x) if x.dtype == np.float16 else x


def limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The values that lose every maximum and every minimum."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)


def standardized(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    """`x` with mean 0 and variance 1, its mean, and the inverse of its standard deviation."""
    x = at_least_single(x)
    mean = np.mean(x, axes, keepdims=True)
    centred = x - mean
    inverse = 1 / np.sqrt(np.mean(np.square(centred), axes, keepdims=True) + epsilon)
    return centred * inverse, mean, inverse
