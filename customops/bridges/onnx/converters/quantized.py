"""Quantizing, and products of quantized values."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....core.arrays import Array
from ....ops.common.arguments import checked_axis
from ....ops.common.layout import along
from ....ops.common.sizes import positions
from ....ops.index.taking import take
from ..conventions import dtype_of
from ._table import converts
from .windows import AutoPad, conv


def _per_entry(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, for the tensor, an axis or blocks of one, to broadcast with x."""
    if block_size:
        return take(parameter, positions(x, axis) // block_size, axis)
    if parameter.size == 1:
        return parameter.reshape(())
    return along(parameter, checked_axis(axis, x.ndim, "axis"), x.ndim)


@converts("QuantizeLinear")
def _quantize(
    x: Array,
    scale: Array,
    zero: Array = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # concerns only the 8-bit floats, which are refused
) -> Array:
    dtype: Any = np.uint8 if zero is None else zero.dtype
    dtype = dtype_of(output_dtype) if output_dtype else dtype
    working = dtype_of(precision) if precision else scale.dtype
    x, scale = (v.astype(working, copy=False) for v in (x, scale))
    steps = np.rint(x / _per_entry(scale, x, axis, block_size)).astype(np.float64)
    if zero is not None:
        steps = steps + _per_entry(zero, x, axis, block_size)
    return np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@converts("DequantizeLinear")
def _dequantize(
    x: Array,
    scale: Array,
    zero: Array = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    steps = _centred(x, None if zero is None else _per_entry(zero, x, axis, block_size))
    return (steps.astype(np.float32) * _per_entry(scale, x, axis, block_size)).astype(dtype)


def _centred(x: Array, zero: Array) -> Array:
    """Quantized values less their zero point, in float64, where sums of products are exact."""
    return x.astype(np.float64) if zero is None else x.astype(np.float64) - zero


@converts("MatMulInteger")
def _matmul_integer(a: Array, b: Array, a_zero: Array = None, b_zero: Array = None) -> Array:
    if a_zero is not None and a_zero.ndim == 1:
        a_zero = a_zero[:, None]
    return (_centred(a, a_zero) @ _centred(b, b_zero)).astype(np.int32)


@converts("ConvInteger")
def _conv_integer(
    x: Array,
    w: Array,
    x_zero: Array = None,
    w_zero: Array = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    **window: Any,
) -> Array:
    w_zero = None if w_zero is None else along(w_zero, 0, w.ndim)
    y = conv(_centred(x, x_zero), _centred(w, w_zero), auto_pad=auto_pad, **window)
    return y.astype(np.int32)
