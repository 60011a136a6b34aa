"""Slicing, padding, gathering and scattering."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.errors import IndexingError, ShapeError, UnsupportedError
from ....core.tracing.tensor import At, symbolic
from ....graph import scan
from ....ops.common.arguments import checked_axes, checked_axis
from ....ops.common.layout import along, arange
from ....ops.common.sizes import count, positions
from ....ops.index.gathering import Gather
from ....ops.index.taking import take
from ..folding import entries, fixed, known, literal, size_of, sizes
from ._axes import spread
from ._table import converts

_FAR = 2**31 - 1  # exporters write this, or more, for "to the end"
Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


@converts("Slice")
def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    number = len(entries(starts))
    chosen = range(number) if axes is None else known(axes)
    if steps is None:
        steps = symbolic(np.ones(number), np.int64)
    if chosen is None:
        defaults = (np.full(x.ndim, value, np.int64) for value in (0, _FAR, 1))
        starts, ends, steps = map(spread, (starts, ends, steps), [axes] * 3, defaults)
        chosen = range(x.ndim)
    index = [slice(None)] * x.ndim
    bounds = zip(entries(starts), entries(ends), entries(steps), strict=True)
    for i, (axis, bound) in enumerate(
        zip(checked_axes(chosen, x.ndim, "axes"), bounds, strict=True)
    ):
        if any(part is None for part in bound) or isinstance(bound[2], dims.Dim):
            parts = (vector[i].astype(np.int64) for vector in (starts, ends, steps))
            x = _run_time_slice(x, axis, *parts)
        else:
            index[axis] = _known_slice(x, axis, *bound)
    return x[tuple(index)]


def _known_slice(x: Array, axis: int, start: dims.Size, end: dims.Size, step: int) -> slice:
    if isinstance(end, int) and (end >= _FAR if step > 0 else end <= -_FAR):
        end = None
    if step < 0 and (isinstance(start, dims.Dim) or start < -1):
        # A start before the first entry selects that entry, where Python would select nothing.
        far = isinstance(start, int) and start <= -_FAR
        start = 0 if far else dims.maximum(start, -fixed(x, axis))
    return slice(None if start == 0 and step > 0 else start, end, None if step == 1 else step)


def _run_time_slice(x: Array, axis: int, start: Array, end: Array, step: Array) -> Array:
    length, backward = size_of(x, axis), (step < 0).astype(np.int64)
    start = np.clip(np.where(start < 0, start + length, start), 0, length - backward)
    end = np.clip(np.where(end < 0, end + length, end), -backward, length - backward)
    (size,) = sizes(np.maximum(-((start - end) // step), 0))
    return take(x, start + arange(size) * step, axis)


@converts("Pad")
def _pad(
    x: Array,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Array:
    chosen = range(x.ndim) if axes is None else known(axes)
    if chosen is None:
        zeros = np.zeros(x.ndim, np.int64)
        pads = np.concatenate([spread(half, axes, zeros) for half in np.split(pads, 2)])
        chosen = range(x.ndim)
    amounts = sizes(pads, signed=True)
    if len(amounts) != 2 * len(chosen):
        raise ShapeError(f"expected {2 * len(chosen)} pads, got {len(amounts)}")
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for i, axis in enumerate(checked_axes(chosen, x.ndim, "axes")):
        pair = amounts[i], amounts[i + len(chosen)]
        widths[axis] = dims.maximum(pair[0], 0), dims.maximum(pair[1], 0)
        front, back = (dims.maximum(-amount, 0) for amount in pair)  # a negative pad cuts
        length = x.shape[axis] + (sum(widths[axis]) if mode == "constant" else 0)
        end = (-back or None) if isinstance(back, int) else length - back
        kept[axis] = slice(None if front == 0 else front, end)

    def cut(y: Array) -> Array:
        return y if all(part.start is part.stop is None for part in kept) else y[tuple(kept)]

    if mode != "constant":
        return np.pad(cut(x), widths, mode)
    if value is None or np.size(value) == 0 or literal(value) == [0]:
        return cut(np.pad(x, widths))
    return cut(np.pad(x, widths, constant_values=value.reshape(()) if np.ndim(value) else value))


@converts("Gather")
def _gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = checked_axis(axis, x.ndim, "axis")
    if not indices.shape and indices.node.kind == "constant":
        return x[(slice(None),) * axis + (indices.node.data.item(),)]
    return take(x, indices, axis)


def _element_index(indices: Array, axis: int, ndim: int) -> tuple[Array, ...]:
    """The NumPy index of GatherElements, whose indices may be shorter than the data."""
    if indices.ndim != ndim:
        raise IndexingError(f"expected indices with {ndim} axes, got shape {indices.shape}")
    axis = checked_axis(axis, ndim, "axis")
    return tuple(
        indices if i == axis else along(positions(indices, i), i, ndim) for i in range(ndim)
    )


def _tuple_index(indices: Array) -> tuple[Array, ...]:
    if isinstance(indices.shape[-1], dims.Dim):
        raise UnsupportedError("the length of an index tuple is not known until the model runs")
    return tuple(indices[..., i] for i in range(indices.shape[-1]))


@converts("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_element_index(indices, axis, x.ndim)]


@converts("GatherND")
def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return Gather(batch_dims)(x, *_tuple_index(indices))


@converts("ScatterElements", "Scatter")
def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: Reduction = "none"
) -> Array:
    return _scattered(x, _element_index(indices, axis, x.ndim), updates, reduction)


@converts("ScatterND")
def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: Reduction = "none") -> Any:
    return _scattered(x, _tuple_index(indices), updates, reduction)


def _scattered(x: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    if reduction == "none":
        return At(x)[index].set(updates)
    if reduction == "add":
        return At(x)[index].add(updates)
    if reduction == "mean":
        counts = At(np.ones_like(x, np.int64))[index].add(1)
        dtype = np.promote_types(x.dtype, np.float64 if x.dtype.kind == "f" else np.int64)
        totals = At(x.astype(dtype))[index].add(updates.astype(dtype))
        return totals / counts if x.dtype.kind == "f" else totals // counts
    targets = positions(x.ravel(), 0).reshape(x.shape)[index].ravel()
    values = updates.ravel()
    if reduction == "mul":
        return _multiplied(x.ravel(), targets, values).reshape(x.shape)
    # Of several writes to one place the last stays, so write them in the order in which they win.
    order = np.argsort(values)
    order = order if reduction == "max" else order[::-1]
    written = At(x.ravel())[targets[order]].set(values[order]).reshape(x.shape)
    return np.maximum(x, written) if reduction == "max" else np.minimum(x, written)


def _multiplied(x: Array, targets: Array, values: Array) -> Array:
    """`x` times the values at their targets, one after the other."""

    def step(y: Array, update: tuple[Array, Array]) -> tuple[Array, None]:
        return At(y)[update[0]].set(y[update[0]] * update[1]), None

    return scan(step, x, (targets, values))[0]


@converts("OneHot")
def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1, opset: int) -> Array:
    (classes,), indices = sizes(depth), indices.astype(np.int64, copy=False)
    if opset >= 11:
        indices = np.where(indices < 0, indices + classes, indices)
    axis = checked_axis(axis, indices.ndim + 1, "axis")
    hot = np.expand_dims(indices, axis) == along(arange(classes), axis, indices.ndim + 1)
    return np.where(hot, values[1], values[0])


@converts("NonZero")
def _non_zero(x: Array) -> Array:
    return np.argwhere(x).T


@converts("Compress")
def _compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, axis)


@converts("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    steps = along(positions(x, time_axis), time_axis, x.ndim)
    lengths = along(lengths.astype(np.int64), batch_axis, x.ndim)
    return np.take_along_axis(x, np.where(steps < lengths, lengths - 1 - steps, steps), time_axis)


@converts("TensorScatter")
def _tensor_scatter(
    cache: Array,
    update: Array,
    starts: Array = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Array:
    rows, new = np.moveaxis(cache, axis, 1), np.moveaxis(update, axis, 1)
    places = positions(new, 1) + (0 if starts is None else starts[:, None])
    if mode == "circular":
        places = places % count(rows, 1)
    return np.moveaxis(At(rows)[positions(rows, 0)[:, None], places].set(new), 1, axis)
