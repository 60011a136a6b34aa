"""Convolution, pooling and their gradients.

ONNX Runtime has these nodes only in single precision, and they take only fixed padding. Any other
call is written tap by tap, as slices and products.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.spec import Spec
from ....core.tracing.tensor import symbolic
from ....grad import vjp
from ....ops.common.layout import along
from ....ops.common.values import cast
from ....ops.nn.windows import Window, per_axis
from ..formulas import limits
from .table import node, writes


def _is_standard(window: Window, out: Spec) -> bool:
    fixed = dims.is_static(itertools.chain(window.kernel, *window.padding))
    return fixed and out.dtype in (np.float32, np.float16)


def _is_standard_pool(window: Window, out: Spec) -> bool:
    pairs = zip(window.padding, window.kernel, strict=True)
    return _is_standard(window, out) and all(max(pair) < size for pair, size in pairs)


def _attributes(window: Window) -> dict[str, Any]:
    befores, afters = zip(*window.padding, strict=True)
    return {
        "kernel_shape": window.kernel,
        "strides": window.stride,
        "dilations": window.dilation,
        "pads": befores + afters,
    }


def _taps(x: Array, window: Window, counts: dims.Shape, fill: Any = 0) -> Iterator[Array]:
    """For each tap in C order, what it reads in every window."""
    reach = window.reach(x.shape[2:], counts)
    widths = [(0, 0), (0, 0), *((before, dims.maximum(after, 0)) for before, after in reach)]
    padded: Array = np.pad(x, widths, constant_values=fill)
    for tap in itertools.product(*map(range, window.kernel)):
        parts = zip(tap, window.dilation, window.stride, counts, strict=True)
        part = padded[(..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in parts))]
        yield part if part.shape[2:] == counts else part.reshape(*x.shape[:2], *counts)


def _correlate(x: Array, w: Array, window: Window, groups: int, counts: dims.Shape) -> Array:
    depth = math.prod(w.shape[1:])
    patches = np.stack(list(_taps(x, window, counts)), 2)
    patches = patches.reshape(x.shape[0], groups, depth, math.prod(counts))
    product = w.reshape(groups, w.shape[0] // groups, depth) @ patches
    return product.reshape(x.shape[0], w.shape[0], *counts)


def _transposed(linear: Callable[[Array], Array], out: Spec, y: Array) -> Array:
    """The transpose of a linear function of an array like `out`, applied to `y`."""
    zeros = np.broadcast_to(symbolic(np.zeros(()), out.dtype), out.shape)
    return vjp(linear, zeros)[1](cast(y, out.dtype))[0]


def _plus(y: Array, bias: list[Array]) -> Array:
    return y + along(bias[0], 1, y.ndim) if bias else y


@writes("nn.conv")
def _conv(op: Any, out: Spec, *inputs: Array) -> Array:
    x, w, *bias = (cast(v, out.dtype) for v in inputs)
    window = op.window(w.shape[2:])
    if _is_standard(window, out):
        return node("Conv", out, x, w, *bias, group=op.groups, **_attributes(window))
    if not dims.is_static(window.kernel):
        return NotImplemented
    if out.dtype != np.float64:
        padded = np.pad(x, [(0, 0), (0, 0), *window.padding])
        return type(op)(op.stride, 0, op.dilation, op.groups)(padded, w, *bias)
    return _plus(_correlate(x, w, window, op.groups, out.shape[2:]), bias)


@writes("nn.conv_transpose")
def _conv_transpose(op: Any, out: Spec, *inputs: Array) -> Array:
    x, w, *bias = (cast(v, out.dtype) for v in inputs)
    window = op.window(w.shape[2:])
    extra = per_axis(op.output_padding, x.ndim - 2, "output_padding")
    fits = dims.is_static(extra) and all(e < s for e, s in zip(extra, window.stride, strict=True))
    if _is_standard(window, out) and fits:
        attributes = _attributes(window) | {"group": op.groups, "output_padding": extra}
        return node("ConvTranspose", out, x, w, *bias, **attributes)
    if not dims.is_static(window.kernel):
        return NotImplemented
    y = _transposed(lambda z: _correlate(z, w, window, op.groups, x.shape[2:]), out, x)
    return _plus(y, bias)


@writes("nn.conv_weight_gradient")
def _conv_weight_gradient(op: Any, out: Spec, x: Array, y: Array) -> Array:
    x, window = cast(x, out.dtype), op.window(out.shape[2:])
    if not dims.is_static(window.kernel):
        return NotImplemented
    return _transposed(lambda w: _correlate(x, w, window, op.groups, y.shape[2:]), out, y)


def _competitors(op: Any, x: Array, counts: dims.Shape) -> Iterator[Array]:
    lowest, _ = limits(x.dtype)
    return _taps(x, op.window(x.ndim - 2), counts, lowest)


@writes("nn.max_pool")
def _max_pool(op: Any, out: Spec, x: Array) -> Array:
    window = op.window(x.ndim - 2)
    if _is_standard_pool(window, Spec((), np.float32) if x.dtype.char in "dbB" else out):
        return node("MaxPool", out, x, ceil_mode=int(op.ceil_mode), **_attributes(window))
    taps = np.stack(list(_competitors(op, x, out.shape[2:])), -1)
    return np.take_along_axis(taps, np.argmax(taps, -1)[..., None], -1)[..., 0]


@writes("nn.pool_winners")
def _pool_winners(op: Any, out: Spec, x: Array) -> Array:
    taps = np.stack(list(_competitors(op, x, out.shape[2:])), -1)
    ones = np.broadcast_to(symbolic(np.array(True), bool), (1, 1, *x.shape[2:]))
    real = np.stack(list(_taps(ones, op.window(x.ndim - 2), out.shape[2:])), -1)
    return np.argmax(real & (taps == np.max(taps, -1, keepdims=True)), -1)


@writes("nn.pool_gather")
def _pool_gather(op: Any, out: Any, winners: Array, x: Array) -> Array:
    taps = np.stack(list(_taps(x, op.window(x.ndim - 2), winners.shape[2:])), -1)
    return np.take_along_axis(taps, winners[..., None], -1)[..., 0]


@writes("nn.pool_scatter")
def _pool_scatter(op: Any, out: Spec, winners: Array, y: Array) -> Array:
    return _transposed(lambda x: _pool_gather(op, y, winners, x), out, y)


def _averaged(op: Any, x: Array, counts: dims.Shape) -> Array:
    window = op.window(x.ndim - 2)
    total = functools.reduce(np.add, _taps(x, window, counts))
    if op.divisor_override is not None:
        return total / op.divisor_override
    ones = np.broadcast_to(symbolic(np.ones(()), x.dtype), (1, 1, *x.shape[2:]))
    if op.count_include_pad:
        ones = np.pad(ones, [(0, 0), (0, 0), *window.padding], constant_values=1)
        window = window._replace(padding=((0, 0),) * len(counts))
    return total / np.maximum(functools.reduce(np.add, _taps(ones, window, counts)), 1)


@writes("nn.avg_pool")
def _avg_pool(op: Any, out: Spec, x: Array) -> Array:
    x, window = cast(x, out.dtype), op.window(x.ndim - 2)
    if _is_standard_pool(window, out) and op.divisor_override is None and max(window.dilation) == 1:
        modes = {"ceil_mode": int(op.ceil_mode), "count_include_pad": int(op.count_include_pad)}
        return node("AveragePool", out, x, **modes, **_attributes(window))
    return _averaged(op, x, out.shape[2:])


@writes("nn.avg_pool_transpose")
def _avg_pool_transpose(op: Any, out: Spec, y: Array) -> Array:
    return _transposed(lambda x: _averaged(op, x, y.shape[2:]), out, y)
