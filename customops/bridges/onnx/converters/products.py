"""Matrix products."""

from __future__ import annotations

import numpy as np

from ....core.arrays import Array
from ....core.errors import ShapeError
from ..formulas import at_least_single
from ._table import converts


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
    return np.linalg.det(at_least_single(x))
