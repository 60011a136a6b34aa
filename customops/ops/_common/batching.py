"""What `batch` hooks share. A batched input has its batch axis first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

import customops as co
from customops import Array

from .arguments import check_from_front

__all__: list[str] = []

InAxes = tuple[int | None, ...]


class AxisOp(co.UserFunction):
    """An op of one input that works along `axis`, counted from the front."""

    axis: int = 0

    def __post_init__(self) -> None:
        check_from_front(self.axis)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return type(self)(self.axis + 1)(x), 0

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
