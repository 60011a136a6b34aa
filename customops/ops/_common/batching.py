"""What `batch` hooks share. A batched input has its batch axis first."""

from __future__ import annotations

import customops as co
from customops import Array

__all__: list[str] = []

InAxes = tuple[int | None, ...]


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
