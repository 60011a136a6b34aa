"""Reductions, products, running sums and ops that find positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.spec import Spec
from ....grad import stop_gradient
from ....graph import scan
from ....ops.common.arguments import checked_axes
from ....ops.common.layout import full, sliced
from ....ops.common.values import cast, root
from .table import arange, node, typed, vector, wide, writes

_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "mean": "ReduceMean"}
_REDUCTIONS |= {"max": "ReduceMax", "min": "ReduceMin"}
_TOP_BIT = np.uint64(1 << 63)


def _orderable(x: Array) -> Array:
    """Values in the same order, of a dtype that ONNX Runtime sorts."""
    return cast(x ^ _TOP_BIT, np.int64) if x.dtype == np.uint64 else wide(x)


def _reduction(op_type: str) -> Any:
    def write(op: Any, out: Spec, x: Array) -> Array:
        axes, x = checked_axes(op.axes, x.ndim, "axes"), cast(x, out.dtype)
        if not axes:
            return x
        if out.dtype == np.uint64 and op_type in ("ReduceMax", "ReduceMin"):
            return cast(op(_orderable(x)), np.uint64) ^ _TOP_BIT
        x = cast(x, np.float32) if x.dtype == np.float16 else wide(x)
        return node(op_type, typed(out, x.dtype), x, vector(axes), keepdims=int(op.keepdims))

    return write


for _name, _op_type in _REDUCTIONS.items():
    writes(_name)(_reduction(_op_type))


@writes("any")
def _any(op: Any, out: Spec, x: Array) -> Array:
    return np.sum(cast(x, bool), op.axes, keepdims=op.keepdims) > 0


@writes("all")
def _all(op: Any, out: Spec, x: Array) -> Array:
    return np.sum(~cast(x, bool), op.axes, keepdims=op.keepdims) == 0


@writes("sum_to")
def _sum_to(op: Any, out: Spec, x: Array) -> Array:
    extra = x.ndim - out.ndim
    ones = [extra + i for i, size in enumerate(out.shape) if size == 1]
    x = np.sum(np.sum(x, tuple(ones), keepdims=True), tuple(range(extra)))
    for axis, size in enumerate(out.shape):
        if isinstance(size, dims.Dim) and size != x.shape[axis]:  # it may be 1 when the model runs
            total = np.sum(x, axis, keepdims=True)
            x = np.where(dims.as_operand(size) == 1, total, sliced(x, axis, None, size))
    return x


@writes("special.logsumexp")
def _logsumexp(op: Any, out: Any, a: Array, b: Array = None) -> Any:
    a = cast(a, (out[0] if op.weighted else out).dtype)
    peak = stop_gradient(np.max(a, -1, keepdims=True, initial=-np.inf))
    peak = np.where(np.isfinite(peak), peak, 0)
    total = np.sum(np.exp(a - peak) * (1 if b is None else b), -1)
    y = np.log(np.abs(total)) + peak[..., 0]
    return (y, np.sign(total)) if op.weighted else y


@writes("linalg.norm")
def _norm(op: Any, out: Spec, x: Array) -> Array:
    sizes = np.abs(cast(x, out.dtype))
    total = np.sum(sizes**op.ord, op.axes, keepdims=op.keepdims)
    return root(total, op.ord) if op.ord > 0 else total ** (1 / op.ord)


@writes("user_matmul")
def _matmul(op: Any, out: Spec, a: Array, b: Array) -> Array:
    a, b = (wide(cast(x, out.dtype)) for x in (a, b))
    product = node("MatMul", typed(out, a.dtype), a, b)
    return stop_gradient(product) if op.stop_gradients else product


@writes("linalg.det")
def _det(op: Any, out: Spec, a: Array) -> Array:
    return node("Det", out, cast(a, out.dtype))


@writes("cumsum")
def _cumsum(op: Any, out: Spec, x: Array) -> Array:
    x = cast(x, np.float32) if x.dtype == np.float16 else wide(cast(x, out.dtype))
    return node("CumSum", x, x, np.int64(op.axis))


@writes("cumprod")
def _cumprod(op: Any, out: Spec, x: Array) -> Array:
    rows = np.moveaxis(cast(x, out.dtype), op.axis, 0)
    _, y = scan(lambda total, row: (total * row,) * 2, full(rows.shape[1:], 1, out.dtype), rows)
    return np.moveaxis(y, 0, op.axis)


@writes("linear_recurrence")
def _linear_recurrence(op: Any, out: Spec, a: Array, b: Array) -> Array:
    a = np.where(arange(out.shape[-1]) == 0, 0, a)
    rows = [np.moveaxis(np.broadcast_to(cast(v, out.dtype), out.shape), -1, 0) for v in (a, b)]
    _, y = scan(lambda y, ab: (ab[0] * y + ab[1],) * 2, full(out.shape[:-1], 0, out.dtype), rows)
    return np.moveaxis(y, 0, -1)


@writes("argmax")
def _argmax(op: Any, out: Spec, x: Array) -> Array:
    return node("ArgMax", out, _orderable(x), axis=op.axis, keepdims=0)


@writes("argmin")
def _argmin(op: Any, out: Spec, x: Array) -> Array:
    return node("ArgMin", out, _orderable(x), axis=op.axis, keepdims=0)


@writes("argsort")
def _argsort(op: Any, out: Spec, x: Array) -> Array:
    x, count = _orderable(x), vector([x.shape[op.axis]])
    return node("TopK", (x, out), x, count, axis=op.axis, largest=0)[1]


@writes("searchsorted")
def _searchsorted(op: Any, out: Spec, edges: Array, values: Array) -> Array:
    edges, values = edges[..., None, :], values[..., None]
    return np.sum(edges < values if op.side == "left" else edges <= values, -1)


@writes("argwhere")
def _argwhere(op: Any, out: Spec, x: Array) -> Array:
    if not x.ndim:
        return NotImplemented
    return node("NonZero", Spec(out.shape[::-1], np.int64), cast(x, bool)).T


@writes("repeat_indices")
def _repeat_indices(op: Any, out: Spec, counts: Array) -> Array:
    if counts.ndim != 1:
        return NotImplemented
    counts = cast(counts, np.int64)
    if counts.shape == (1,):
        return node("ConstantOfShape", out, counts, value=np.zeros(1, np.int64))
    places = node("Range", out, np.int64(0), np.sum(counts), np.int64(1))
    return np.searchsorted(np.cumsum(counts), places, "right")


@writes("record_holder")
def _record_holder(op: Any, out: Spec, x: Array) -> Array:
    def step(record: tuple[Array, Array], item: tuple[Array, Array]) -> Any:
        beats = item[0] >= record[0] if op.largest else item[0] <= record[0]
        beats = beats | np.isnan(item[0])
        value, place = (np.where(beats, *pair) for pair in zip(item, record, strict=True))
        return (value, place), place

    rows = np.moveaxis(x, op.axis, 0)
    first = rows[0], full(rows.shape[1:], 0, np.int64)
    return np.moveaxis(scan(step, first, (rows, arange(rows.shape[0])))[1], 0, op.axis)


@writes("convolve")
def _convolve(op: Any, out: Spec, a: Array, v: Array) -> Array:
    width = v.shape[-1]
    if not op.valid:
        a = np.pad(a, [(0, 0)] * (a.ndim - 1) + [(width - 1, width - 1)])
    windows = a[..., arange(out.shape[-1])[:, None] + arange(width)]
    return (windows @ v[..., ::-1, None])[..., 0]


@writes("linalg.matrix_power")
def _matrix_power(op: Any, out: Spec, a: Array) -> Array:
    if op.n < 1:
        steps = arange(a.shape[-1])
        return NotImplemented if op.n else np.broadcast_to(steps[:, None] == steps, out.shape)
    result = a
    for bit in f"{op.n:b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


@writes("mapped")
def _mapped(op: Any, out: Any, *inputs: Array) -> Any:
    def step(_: None, rows: list[Array]) -> tuple[None, Any]:
        pairs = zip(rows, inputs, strict=True)
        return None, op.op(*(x if row is None else row for row, x in pairs))

    pairs = zip(inputs, op.batched, strict=True)
    return scan(step, None, [x if batched else None for x, batched in pairs])[1]
