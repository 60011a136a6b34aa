"""Matrix products, and their quantized forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.errors import ShapeError
from ....ops._common import along, checked_axis
from ....ops.sizes import positions
from ....ops.taking import take
from ..conventions import dtype_of
from ._table import converts

__all__: list[str] = []


@converts("MatMul")
def _matmul(a: Array, b: Array) -> Array:
    return a @ b


@converts("Gemm")
def _gemm(
    a: Array,
    b: Array,
    c: Array = None,
    *,
    opset: int,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if b.ndim != 2 or (a.ndim != 2 and opset < 29):
        raise ShapeError(f"expected two matrices, got shapes {a.shape} and {b.shape}")
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else alpha * y
    return y if c is None or beta == 0 else y + (c if beta == 1 else beta * c)


@converts("Einsum")
def _einsum(*xs: Array, equation: str) -> Array:
    return np.einsum(equation, *xs)


@converts("Det")
def _det(x: Array) -> Array:
    return np.linalg.det(x.astype(np.promote_types(x.dtype, np.float32), copy=False))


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
    steps = centred(x, None if zero is None else _per_entry(zero, x, axis, block_size))
    return (steps.astype(np.float32) * _per_entry(scale, x, axis, block_size)).astype(dtype)


def centred(x: Array, zero: Array) -> Array:
    """Quantized values less their zero point, in float64, where sums of products are exact."""
    return x.astype(np.float64) if zero is None else x.astype(np.float64) - zero


@converts("MatMulInteger")
def _matmul_integer(a: Array, b: Array, a_zero: Array = None, b_zero: Array = None) -> Array:
    if a_zero is not None and a_zero.ndim == 1:
        a_zero = a_zero[:, None]
    return (centred(a, a_zero) @ centred(b, b_zero)).astype(np.int32)
