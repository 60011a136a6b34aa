"""What `batch` hooks share. A batched input has its batch axis first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import customops as co
from customops import Array

InAxes = tuple[int | None, ...]


class FromFront(co.UserFunction):
    """An op whose `axis` or `axes`, if it has any, count from the front.

    A negative one is refused: `batch` adds 1 to it, which would turn -1 into 0.
    """

    def __post_init__(self) -> None:
        for axis in (*getattr(self, "axes", ()), getattr(self, "axis", 0)):
            if axis < 0:
                raise co.InputError(
                    f"an axis must be counted from the front, got {axis}. Add the input's number "
                    "of axes to it, or call the NumPy function."
                )


class AxisOp(FromFront):
    """An op whose only attribute is the `axis` along which it works."""

    axis: int = 0

    def batch(self, in_axes: InAxes, *xs: Array) -> Any:
        return type(self)(self.axis + 1)(*with_batch_axis(in_axes, *xs)), 0

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls(0), cls(1))


def with_batch_axis(in_axes: InAxes, *values: Array) -> list[Array]:
    """For `batch` hooks: the inputs, with the shared ones broadcast along a batch axis."""
    size = values[in_axes.index(0)].shape[0]
    return [
        co.broadcast_to(value, (size, *value.shape)) if axis is None else value
        for value, axis in zip(values, in_axes, strict=True)
    ]


def aligned_batches(in_axes: InAxes, *values: Array) -> list[Array]:
    """For `batch` hooks: the inputs at one rank, the shared ones with a batch axis of size 1."""
    batches = [x[None] if axis is None else x for x, axis in zip(values, in_axes, strict=True)]
    ndim = max(x.ndim for x in batches)
    return [x if x.ndim == ndim else x[(slice(None), *[None] * (ndim - x.ndim))] for x in batches]


def merged(x: Array, axis: int = 0) -> Array:
    """`x` with a leading vmap axis made the outer part of the example's `axis`."""
    x = np.moveaxis(x, 0, axis) if axis else x
    shape = x.shape
    return x.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


def unmerged(x: Array, size: co.dims.Size, inner: co.dims.Size, axis: int = 0) -> tuple[Array, int]:
    """Undo `merged`, as the result of a `batch` hook."""
    return x.reshape(*x.shape[:axis], size, inner, *x.shape[axis + 1 :]), axis
