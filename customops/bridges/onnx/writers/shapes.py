"""Ops that move entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.spec import Spec
from ....core.tracing.tensor import At, broadcast_to, symbolic
from ....ops.common.layout import along, full, with_size
from ....ops.common.values import cast
from ....ops.index.slicing import slice_length
from .table import arange, node, typed, vector, wide, writes

_END = np.iinfo(np.int64).max


@writes("reshape")
def _reshape(op: Any, out: Spec, x: Array) -> Array:
    if op.special_zero:
        return node("Reshape", out, x, vector(op.shape))
    if -1 in op.shape:  # with which allowzero cannot go
        target = op.shape if dims.is_static(op.shape) and min(op.shape) == -1 else out.shape
        return node("Reshape", out, x, vector(target), allowzero=int(target is out.shape))
    return node("Reshape", out, x, vector(out.shape), allowzero=1)


@writes("transpose")
def _transpose(op: Any, out: Spec, x: Array) -> Array:
    return x if op.axes == tuple(range(x.ndim)) else node("Transpose", out, x, perm=op.axes)


@writes("squeeze")
def _squeeze(op: Any, out: Spec, x: Array) -> Array:
    return node("Squeeze", out, x, vector(op.axes)) if op.axes else x


@writes("broadcast_to")
def _broadcast_to(op: Any, out: Spec, x: Array) -> Array:
    return node("Expand", out, x, vector(out.shape))


@writes("size")
def _size(op: Any, out: Spec, x: Array) -> Array:
    return math.prod((_shape(x)[axis] for axis in op.axes), start=np.array(1))


def _shape(x: Array) -> Array:
    return node("Shape", Spec(x.ndim, np.int64), x)


@writes("positions")
def _positions(op: Any, out: Spec, x: Array) -> Array:
    return node("Range", out, np.int64(0), _shape(x)[op.axis] + op.extra, np.int64(1))


@writes("concatenate")
def _concatenate(op: Any, out: Spec, *xs: Array) -> Array:
    return node("Concat", out, *(cast(x, out.dtype) for x in xs), axis=op.axis)


@writes("stack")
def _stack(op: Any, out: Spec, *xs: Array) -> Array:
    return np.concatenate([np.expand_dims(x, op.axis) for x in xs], op.axis)


@writes("split")
def _split(op: Any, out: Any, x: Array) -> Any:
    return node("Split", out, x, vector(op.sizes), axis=op.axis)


@writes("unstack")
def _unstack(op: Any, out: Any, x: Array) -> list[Array]:
    return [x[(slice(None),) * op.axis + (i,)] for i in range(x.shape[op.axis])]


@writes("pad")
def _pad(op: Any, out: Spec, x: Array) -> Array:
    if not x.ndim:
        return x
    befores, afters = zip(*op.widths, strict=True)
    return node("Pad", typed(out, wide(x).dtype), wide(x), vector([*befores, *afters]))


@writes("tile")
def _tile(op: Any, out: Spec, x: Array) -> Array:
    for axis, copies in enumerate(op.inner):
        if copies != 1:
            spread = np.expand_dims(x, axis + 1)
            spread = broadcast_to(spread, with_size(spread.shape, axis + 1, copies))
            x = spread.reshape(with_size(x.shape, axis, x.shape[axis] * copies))
    return node("Tile", out, x, vector(op.outer)) if set(op.outer) - {1} else x


@writes("slice")
def _slice(op: Any, out: Spec, x: Array) -> Array:
    items = [item for item in op.index if item is not None]
    cuts = {axis: item for axis, item in enumerate(items) if isinstance(item, slice)}
    cuts = {axis: item for axis, item in cuts.items() if not _is_whole(item)}
    if cuts:
        shape = [slice_length(cuts[i], n) if i in cuts else n for i, n in enumerate(x.shape)]
        bounds = (_bounds(cut, x.shape[axis]) for axis, cut in cuts.items())
        starts, ends, steps = map(vector, zip(*bounds, strict=True))
        x = node("Slice", Spec(shape, x.dtype), x, starts, ends, vector(list(cuts)), steps)
    for axis, item in reversed(list(enumerate(items))):
        if not isinstance(item, slice):
            rest = Spec(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)
            x = node("Gather", rest, x, symbolic(item, np.int64), axis=axis)
    kept = [item for item in op.index if item is None or isinstance(item, slice)]
    added = [axis for axis, item in enumerate(kept) if item is None]
    return node("Unsqueeze", out, x, vector(added)) if added else x


def _is_whole(cut: slice) -> bool:
    return cut.start is cut.stop is cut.step is None  # an unknown size equals None


def _bounds(cut: slice, length: dims.Size) -> tuple[dims.Size, ...]:
    step = 1 if cut.step is None else cut.step
    first, last = (0, _END) if step > 0 else (-1, -_END)
    start, end = first if cut.start is None else cut.start, last if cut.stop is None else cut.stop
    if step < 0 and cut.start is not None:
        # A start before the first entry selects nothing in Python, and that entry in ONNX.
        inside = dims.minimum(dims.maximum(start + length + 1, 0), 1)
        end = end * inside
    return *(max(-_END, min(n, _END)) if isinstance(n, int) else n for n in (start, end)), step


def _written(x: Array, index: Any, values: Array) -> Array:
    places = arange(x.size).reshape(x.shape)[index]
    return _scatter_rows(x, x.ndim, places, values, "none")


@writes("set_slice")
def _set_slice(op: Any, out: Spec, x: Array, values: Array) -> Array:
    return _written(x, op.index, values)


@writes("unslice")
def _unslice(op: Any, out: Spec, values: Array) -> Array:
    return _written(full(out.shape, 0, out.dtype), op.index, values)


def _complete(paired: int, shape: dims.Shape, indices: Sequence[Array]) -> list[Array]:
    """An int64 index for each axis that is paired or indexed."""
    ndim = max(index.ndim for index in indices)
    pairs = (along(arange(shape[i]), i, ndim) for i in range(paired))
    return [*pairs, *(cast(index, np.int64) for index in indices)]


@writes("gather")
def _gather(op: Any, out: Spec, x: Array, *indices: Array) -> Array:
    complete = _complete(op.paired, x.shape, indices)
    if len(complete) == 1:
        return node("Gather", out, x, complete[0])
    shape = out.shape[: out.ndim - x.ndim + len(complete)]
    return node("GatherND", out, x, np.stack([broadcast_to(i, shape) for i in complete], -1))


def _scatter_rows(x: Array, used: int, rows: Array, values: Array, reduction: str) -> Array:
    """Write rows of `x`, seen as a matrix. Unlike ScatterND, this node keeps repeats in order."""
    working = np.float32 if x.dtype == np.float16 else wide(x).dtype
    width = math.prod(x.shape[used:])
    matrix = cast(x, working).reshape(math.prod(x.shape[:used]), width)
    index = broadcast_to(rows.reshape(rows.size, 1), (rows.size, width))
    updates = cast(values, working).reshape(rows.size, width)
    return node("ScatterElements", matrix, matrix, index, updates, reduction=reduction).reshape(
        x.shape
    )


def _scattered(op: Any, x: Array, values: Array, indices: Sequence[Array], reduction: str) -> Array:
    complete = _complete(op.paired, x.shape, indices)
    places = x.shape[: len(complete)]
    rows = arange(math.prod(places)).reshape(places)[tuple(complete)]
    return _scatter_rows(x, len(complete), rows, values, reduction)


@writes("scatter")
def _scatter(op: Any, out: Spec, x: Array, values: Array, *indices: Array) -> Array:
    return _scattered(op, x, values, indices, "none")


@writes("scatter_add")
def _scatter_add(op: Any, out: Spec, values: Array, *indices: Array) -> Array:
    return _scattered(op, full(out.shape, 0, out.dtype), values, indices, "add")


@writes("diagonal")
def _diagonal(op: Any, out: Spec, x: Array) -> Array:
    steps = arange(out.shape[-1])
    return x[..., steps + max(-op.offset, 0), steps + max(op.offset, 0)]


@writes("nn.embedding")
def _embedding(op: Any, out: Spec, ids: Array, table: Array) -> Array:
    stack = (along(arange(size), i, ids.ndim) for i, size in enumerate(table.shape[:-2]))
    return _unpadded(op, ids, table[(*stack, ids)], table.shape[-2])


@writes("nn.embedding_transpose")
def _embedding_transpose(op: Any, out: Spec, ids: Array, values: Array) -> Array:
    stack = (along(arange(size), i, ids.ndim) for i, size in enumerate(out.shape[:-2]))
    zeros = full(out.shape, 0, out.dtype)
    return At(zeros)[(*stack, ids)].add(_unpadded(op, ids, values, out.shape[-2]))


def _unpadded(op: Any, ids: Array, rows: Array, count: dims.Size) -> Array:
    if op.padding_idx is None:
        return rows
    return np.where((ids == op.padding_idx % count)[..., None], np.zeros((), rows.dtype), rows)


@writes("broadcast_like")
def _broadcast_like(op: Any, out: Spec, value: Array, like: Array) -> Array:
    return node("Expand", out, value, _shape(like))


@writes("linalg.refuse")
def _refuse(op: Any, out: Spec, x: Array, mask: Array, values: Array) -> Array:
    """A guard on the value has no standard form. One on a further derivative is left out."""
    return NotImplemented if op.stage == "value" else broadcast_to(x, out.shape)


@writes("linalg.diagonal_matrix")
def _diagonal_matrix(op: Any, out: Spec, x: Array) -> Array:
    steps = arange(x.shape[-1])
    return np.where(steps[:, None] == steps, x[..., None], 0)
