"""Triangles and diagonals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes, checked_int
from ..common.batching import InAxes
from ..common.layout import Shape, Size, arange, full, moved
from ..common.sizes import positions
from ..common.values import cast
from .reshaping import Rearrangement


def _offsets(m: Array, k: int, what: str) -> Array:
    """For each entry of the last two axes, how far above diagonal `k` it is."""
    if not m.ndim:
        raise co.ShapeError(f"{what}: expected at least one axis, got a 0-d array.")
    rows, columns = positions(m, -min(m.ndim, 2)), positions(m, -1)
    return columns - (rows[:, None] + cast(checked_int(k, f"{what}: k"), np.intp))


@co.implements(np.triu)
def _triu(m: Array, k: int = 0) -> Array:
    return np.where(_offsets(m, k, "triu") >= 0, m, np.zeros((), m.dtype))


@co.implements(np.tril)
def _tril(m: Array, k: int = 0) -> Array:
    return np.where(_offsets(m, k, "tril") <= 0, m, np.zeros((), m.dtype))


def _diagonal_index(rows: Size, columns: Size, k: int) -> tuple[Array, Array]:
    down, right = max(-k, 0), max(k, 0)
    steps = arange(_diagonal_length(rows, columns, k))
    return steps + down, steps + right


def _diagonal_length(rows: Size, columns: Size, k: int) -> Size:
    return co.dims.maximum(co.dims.minimum(rows - max(-k, 0), columns - max(k, 0)), 0)


@co.register("diagonal")
@co.traits(selects=True)
class Diagonal(Rearrangement):
    """A diagonal of the last two axes. The gradient is the cotangent, written into zeros."""

    offset: int = 0

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        *leading, rows, columns = x.shape
        return co.Spec((*leading, _diagonal_length(rows, columns, self.offset)), x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.diagonal(x, self.offset, -2, -1)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return _on_diagonal(g, ctx.specs[0].shape, self.offset)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return self(x), 0

    @classmethod
    def variants(cls) -> Iterator[Diagonal]:
        yield from (cls(2), cls(-1))


def _on_diagonal(values: Array, shape: Shape, k: int) -> Array:
    index = _diagonal_index(shape[-2], shape[-1], k)
    return co.at(full(shape, 0, values.dtype))[(..., *index)].add(values)


@co.implements(np.diagonal, views=True)
def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    axes = checked_axes((axis1, axis2), a.ndim, "diagonal")
    a = moved(a, axes, (a.ndim - 2, a.ndim - 1))
    return Diagonal(checked_int(offset, "diagonal: offset"))(a)


@co.implements(np.linalg.diagonal, views=True)
def _last_diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return _diagonal(x, offset, -2, -1)


@co.implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.sum(_diagonal(a, offset, axis1, axis2), -1, dtype)


@co.implements(np.linalg.trace)
def _last_trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return _trace(x, offset, -2, -1, dtype)


@co.implements(np.diag, views=True)
def _diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise co.ShapeError(f"diag: expected one or two axes, got shape {v.shape}.")
    if v.ndim == 2:
        return _diagonal(v, k)
    k = checked_int(k, "diag: k")
    size = v.shape[0] + abs(k)
    return _on_diagonal(v, (size, size), k)


@co.implements(np.diagflat)
def _diagflat(v: Array, k: int = 0) -> Array:
    return _diag(v.ravel(), k)


@co.implements(np.vander)
def _vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise co.ShapeError(f"vander: expected one axis, got shape {x.shape}.")
    columns = positions(x, 0) if N is None else arange(checked_int(N, "vander: N", 0))
    factors = np.where(columns == 0, 1, cast(x, np.promote_types(x.dtype, int))[:, None])
    powers = np.cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1]


@co.implements(np.diag_indices_from)
def _diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2 or not co.dims.compatible(arr.shape, arr.shape[:1] * arr.ndim):
        raise co.ShapeError(f"diag_indices_from: expected equal sizes, got shape {arr.shape}.")
    return (positions(arr, 0),) * arr.ndim


def _route_triangle_indices(function: Any, inside: Any) -> None:
    @co.implements(function)
    def indices(arr: Array, k: int = 0) -> tuple[Array, ...]:
        if arr.ndim != 2:
            raise co.ShapeError(f"{function.__name__}: expected a matrix, got shape {arr.shape}.")
        return np.nonzero(inside(_offsets(arr, k, function.__name__), 0))


_route_triangle_indices(np.triu_indices_from, np.greater_equal)
_route_triangle_indices(np.tril_indices_from, np.less_equal)
