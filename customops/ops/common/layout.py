"""Building and arranging arrays whose sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

Shape = co.dims.Shape
Size = co.dims.Size


def full(shape: Sequence[Size], value: complex, dtype: Any) -> Array:
    """A read-only constant whose shape may be symbolic."""
    return co.broadcast_to(np.array(value, dtype), tuple(shape))


def arange(size: Size) -> Array:
    """`np.arange` for a size that may be symbolic."""
    if isinstance(size, co.dims.Dim):
        return np.cumsum(full((size,), 1, np.intp)) - 1
    return np.arange(size)


def along(vector: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one of `ndim` axes."""
    return vector.reshape(with_size((1,) * ndim, axis, -1))


def with_size(shape: Sequence[Size], axis: int, size: Size) -> Shape:
    """`shape` with another size along one axis."""
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def with_rank(x: Array, ndim: int) -> Array:
    """`x` with leading axes of size 1, so that it has at least `ndim`."""
    return x if x.ndim >= ndim else x[(None,) * (ndim - x.ndim)]


def sliced(x: Array, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Array:
    """`x[start:stop:step]` along an axis."""
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


def moved(x: Array, source: Sequence[int], destination: Sequence[int]) -> Array:
    """`np.moveaxis`, without a call if nothing moves."""
    return x if list(source) == list(destination) else np.moveaxis(x, source, destination)


def exceeds(a: Size, b: Size) -> Size:
    """1 if a > b and 0 otherwise, for sizes that may be symbolic."""
    return co.dims.minimum(1, co.dims.maximum(0, a - b))


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    """`shape` without `axes`, which count from the front, or with size 1 along them."""
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])
