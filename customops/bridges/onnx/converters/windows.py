"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.errors import ShapeError, UnsupportedError
from ....core.tracing.tensor import At
from ....ops import nn
from ....ops.common.layout import along, arange, full
from ....ops.common.sizes import count, positions
from ....ops.common.values import root
from ....ops.nn.max_pooling import MaxPool, PoolWinners
from ....ops.nn.windows import Pairs
from ..folding import fixed, sizes
from ..formulas import beyond_half
from ._table import converts

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = Sequence[int] | None


def _each(values: Ints, rank: int, default: int = 1) -> tuple[int, ...]:
    """A value for each spatial axis."""
    if values and len(values) != rank:
        raise ShapeError(
            f"expected a stride, a dilation or a padding for {rank} axes, got {values}"
        )
    return tuple(values) if values else (default,) * rank


def _pairs(pads: Ints, rank: int, auto_pad: str = "NOTSET") -> Pairs:
    if pads and any(pads) and auto_pad != "NOTSET":
        raise UnsupportedError(f"attribute 'pads' cannot go with auto_pad={auto_pad!r}")
    if pads and len(pads) != 2 * rank:
        raise ShapeError(f"expected {2 * rank} pads, got {pads}")
    return tuple(zip(pads[:rank], pads[rank:], strict=True)) if pads else ((0, 0),) * rank


def _halves(total: dims.Size, upper: bool) -> tuple[dims.Size, dims.Size]:
    return (total // 2, total - total // 2) if upper else (total - total // 2, total // 2)


def _window(
    x: Array, kernel: Any, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> tuple[tuple[int, ...], Pairs, tuple[int, ...]]:
    """Stride, padding and dilation, as the ops take them."""
    rank = x.ndim - 2
    stride, dilation = _each(strides, rank), _each(dilations, rank)
    padding = _pairs(pads, rank, auto_pad)
    if auto_pad.startswith("SAME"):
        totals = [
            (k - 1) * d - (0 if s == 1 else (fixed(x, axis) - 1) % s)
            for axis, k, s, d in zip(range(2, x.ndim), kernel, stride, dilation, strict=True)
        ]
        padding = tuple(_halves(dims.maximum(t, 0), auto_pad == "SAME_UPPER") for t in totals)
    return stride, padding, dilation


def _check_kernel(kernel_shape: Ints, w: Array) -> None:
    if kernel_shape and not dims.compatible(tuple(kernel_shape), w.shape[2:]):
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weights have shape {w.shape}")


@converts("Conv")
def conv(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    _check_kernel(kernel_shape, w)
    return nn.conv(x, w, bias, *_window(x, w.shape[2:], strides, dilations, pads, auto_pad), group)


@converts("ConvTranspose")
def _conv_transpose(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    _check_kernel(kernel_shape, w)
    rank = x.ndim - 2
    stride, dilation = _each(strides, rank), _each(dilations, rank)
    padding, extra = _pairs(pads, rank, auto_pad), _each(output_padding, rank, 0)
    if output_shape or auto_pad.startswith("SAME"):  # the standard has these decide the pads
        totals = []
        for i, (k, s, d, e) in enumerate(zip(w.shape[2:], stride, dilation, extra, strict=True)):
            surplus = fixed(x, i + 2) * s - output_shape[i - rank] if output_shape else 0
            totals.append(surplus - s + (k - 1) * d + 1 + e)
        upper = auto_pad == "SAME_UPPER"
        padding = tuple(_halves(dims.maximum(total, 0), upper) for total in totals)
        extra = tuple(e + dims.maximum(-total, 0) for e, total in zip(extra, totals, strict=True))
    if dims.is_static(extra) and all(e < s for e, s in zip(extra, stride, strict=True)):
        return nn.conv_transpose(x, w, bias, stride, padding, dilation, group, extra)
    y: Array = nn.conv_transpose(x, w, None, stride, 0, dilation, group)
    padded: Array = np.pad(y, [(0, 0), (0, 0), *((0, e + 1) for e in extra)])
    y = padded[(..., *(slice(before, -after - 1) for before, after in padding))]
    return y if bias is None else y + along(bias, 1, y.ndim)


@converts("MaxPool")
def _max_pool(
    x: Array,
    *,
    outputs: int,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: Literal[0, 1] = 0,
    strides: Ints = None,
) -> Any:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    op = MaxPool(kernel_shape, *window, bool(ceil_mode))
    if outputs < 2:
        return op(x)
    taps = op.sibling(PoolWinners)(x).astype(np.int64)
    flat = along(positions(x, 0), 0, x.ndim) * count(x, 1) + along(positions(x, 1), 1, x.ndim)
    rank = x.ndim - 2
    for i in reversed(range(rank)) if storage_order else range(rank):
        stride, (before, _), dilation = window[0][i], window[1][i], window[2][i]
        tap = taps // math.prod(kernel_shape[i + 1 :]) % kernel_shape[i]
        start = along(positions(taps, i + 2), i + 2, x.ndim) * stride - before
        flat = flat * count(x, i + 2) + start + tap * dilation
    return op(x), flat


@converts("MaxUnpool")
def _max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    if output_shape is not None:
        # The standard's example counts the indices in the default shape, and runtimes in this one.
        raise UnsupportedError("input output_shape is not supported, since its meaning is disputed")
    parts = zip(kernel_shape, _each(strides, x.ndim - 2), _pairs(pads, x.ndim - 2), strict=True)
    spatial = [(fixed(x, i + 2) - 1) * s + k - sum(pair) for i, (k, s, pair) in enumerate(parts)]
    shape = (*x.shape[:2], *spatial)
    return At(full((math.prod(shape),), 0, x.dtype))[indices].set(x).reshape(shape)


@converts("AveragePool")
def _average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    stride, padding, dilation = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and count_include_pad and max(dilation) > 1:
        # The standard's example counts what a last window overhangs by, and runtimes do not.
        raise UnsupportedError("ceil_mode with count_include_pad and dilations is ambiguous")
    modes = bool(ceil_mode), bool(count_include_pad)
    return nn.avg_pool(x, kernel_shape, stride, padding, *modes, dilation=dilation)


@converts("LpPool")
def _lp_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    stride, padding, dilation = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = kernel_shape, stride, padding, bool(ceil_mode)
    powers = np.abs(beyond_half(x)) ** p
    return root(nn.avg_pool(powers, *window, divisor_override=1, dilation=dilation), p)


@converts("GlobalAveragePool")
def _global_average_pool(x: Array) -> Array:
    return np.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@converts("GlobalMaxPool")
def _global_max_pool(x: Array) -> Array:
    return np.max(x, tuple(range(2, x.ndim)), keepdims=True)


@converts("GlobalLpPool")
def _global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return root(np.sum(np.abs(beyond_half(x)) ** p, tuple(range(2, x.ndim)), keepdims=True), p)


@converts("Col2Im")
def _col2im(
    x: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """Each column entry is added at the place in the padded image that it was read from."""
    image, block = sizes(image_shape), sizes(block_shape)
    rank = len(image)
    padding = _pairs(pads, rank)
    padded = [n + sum(pair) for n, pair in zip(image, padding, strict=True)]
    places: Array = np.array(0)
    axes = zip(padded, block, _each(strides, rank), _each(dilations, rank), strict=True)
    for i, (n, k, stride, dilation) in enumerate(axes):
        starts = arange((n - (k - 1) * dilation - 1) // stride + 1) * stride
        places = places * n + along(arange(k) * dilation, i, 2 * rank)
        places = places + along(starts, rank + i, 2 * rank)
    batch, channels = x.shape[0], x.shape[1] // math.prod(block)
    zeros = full((batch, channels, math.prod(padded)), 0, x.dtype)
    y = At(zeros)[:, :, places].add(x.reshape(batch, channels, *places.shape))
    inside = (slice(before, -after or None) for before, after in padding)
    return y.reshape(batch, channels, *padded)[(..., *inside)]
