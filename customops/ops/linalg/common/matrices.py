"""Stacks of matrices: the base classes, dtypes, and small helpers for arrays and Tensors alike."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ...common.batching import InAxes
from ...common.layout import full
from ...common.values import conj
from ...common.verifying import ALL_DTYPES, COMPLEX, Rng

DType = np.dtype[Any]


class MatrixShapeError(co.ShapeError, co.LinAlgError):
    """An argument is not a matrix, or not square. NumPy raises LinAlgError for both."""


class MatrixOp(co.UserFunction):
    """An op on stacks of matrices, with `numpy.linalg`'s promotion."""

    vectorized = True
    checks = COMPLEX

    def infer_outputs(self, /, *specs: Any, **_: Any) -> Any:
        dtype = common_dtype(*specs)
        return super().infer_outputs(*(co.Spec(spec.shape, dtype) for spec in specs))


class System(MatrixOp):
    """An op on a matrix `a` and right-hand sides `b`, which are one vector if `b` is 1-D."""

    def batch(self, in_axes: InAxes, a: Array, b: Array) -> Any:
        if b.ndim - (in_axes[1] is not None) != 1:
            return NotImplemented
        result = co.vmap(self, in_axes)(a, column(b))
        if isinstance(result, tuple):
            return (np.squeeze(result[0], -1), *result[1:]), 0
        return np.squeeze(result, -1), 0


@co.register("linalg.diagonal_matrix")
class DiagonalMatrix(MatrixOp):
    """The matrices that have the given diagonals. Its transpose takes the diagonal."""

    signature = "(n)->(n,n)"
    keeps = ()

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.where(np.eye(x.shape[-1], dtype=bool), row(x), 0).astype(common_dtype(x))

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return diagonal(g)


diagonal_matrix = DiagonalMatrix()


def sample(rng: Rng, *shape: int) -> Array:
    """Matrices for `examples`: dense, well conditioned, and with well separated singular values."""
    u, s, vh = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    return (u * row(np.linspace(2.5, 1, s.shape[-1]))) @ vh


def matrices(a: Any, what: str, square: bool = False) -> Array:
    """An argument as an array or a Tensor that holds matrices in its last two axes."""
    a = co.as_value(a, f"linalg.{what}: a")
    if a.ndim < 2 or (square and not co.dims.compatible(*a.shape[-2:])):
        raise MatrixShapeError(
            f"linalg.{what}: expected {'square ' * square}matrices in the last two axes of a, "
            f"got shape {a.shape}."
        )
    return a


def common_dtype(*values: Any) -> DType:
    """The dtype in which `numpy.linalg` answers. Integers count as float64."""
    dtypes = [x.dtype if x.dtype.kind in "fc" else np.dtype(np.float64) for x in values]
    for dtype in dtypes:
        if dtype.name not in ALL_DTYPES:
            raise co.InputError(f"{dtype} is not supported. Cast to float32 or float64.")
    return np.result_type(*dtypes)


def in_double(x: Array) -> Array:
    """`x` in double precision, in which NumPy factors every matrix."""
    return x.astype(np.result_type(common_dtype(x), np.float64), copy=False)


def is_complex(x: Array) -> bool:
    return x.dtype.kind == "c"


def check_finite(x: Array, name: str = "a") -> None:
    if not np.isfinite(x).all():
        index = tuple(np.argwhere(~np.isfinite(x))[0].tolist())
        raise co.LinAlgError(f"{name} must be finite, but its entry {index} is {x[index]}.")


@contextlib.contextmanager
def lapack(*operands: Array, fix: str = "") -> Iterator[None]:
    """Check dtypes, and turn NumPy's LinAlgError into ours, which also gets the op's name."""
    common_dtype(*operands)
    try:
        yield
    except np.linalg.LinAlgError as error:
        if isinstance(error, co.CustomOpsError):
            raise
        raise co.LinAlgError(f"{str(error).rstrip('.')}. {fix}".strip()) from None


def adjoint(a: Array) -> Array:
    return conj(a).mT


def hermitian_part(a: Array) -> Array:
    return (a + adjoint(a)) / 2


def from_triangle(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that has one triangle of `a`."""
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return half + adjoint(half) + np.tril(np.triu(a.real))


def skew_part(a: Array) -> Array:
    return (a - adjoint(a)) / 2


def diagonal(a: Array) -> Array:
    return np.diagonal(a, axis1=-2, axis2=-1)


def row(x: Array) -> Array:
    return np.expand_dims(x, -2)


def column(x: Array) -> Array:
    return np.expand_dims(x, -1)


def per_matrix(x: Array) -> Array:
    """One value for each matrix of a stack, shaped to broadcast against the stack."""
    return np.expand_dims(x, (-2, -1))


def largest_entry(a: Array) -> Array:
    """The largest magnitude in each matrix, as a constant that broadcasts against the stack."""
    return np.max(np.abs(co.stop_gradient(a)), axis=(-2, -1), keepdims=True, initial=0)


def identity(n: co.dims.Size, dtype: DType) -> Array:
    return diagonal_matrix(full((n,), 1, dtype))


def reciprocal(x: Array, skip: Array) -> Array:
    """1 / x, and 0 where `skip` holds, with no infinity on the way."""
    return np.where(skip, 0, 1 / np.where(skip, 1, x))


def as_columns(x: Array, b: Array) -> Array:
    """`x` with a last axis of size 1 if the right-hand side `b` is one vector."""
    return column(x) if b.ndim == 1 else x


def from_columns(x: Array, b: Array) -> Array:
    """The inverse of `as_columns`."""
    return np.squeeze(x, -1) if b.ndim == 1 else x


def side_by_side(x: Array) -> Array:
    """The columns of a whole stack as one matrix."""
    return np.moveaxis(x, -2, 0).reshape(x.shape[-2], math.prod(x.shape[:-2]) * x.shape[-1])


def outer(x: Array, y: Array, a: Array) -> Array:
    """`x y^H` as a gradient for `a`. If one `a` serves a whole stack, the product sums it."""
    if a.ndim == 2 and x.ndim > 2 and x.shape[:-2] == y.shape[:-2]:
        x, y = side_by_side(x), side_by_side(y)
    return x @ adjoint(y)
