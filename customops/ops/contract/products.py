"""The products of vectors, matrices and tensors. Those that sum go through `np.matmul`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes, checked_axis, checked_int
from ..common.layout import with_rank
from ..common.values import conj
from .einsum import Term, contract


def _contracted(a: Array, b: Array, of_a: Any, of_b: Any, what: str) -> Array:
    """The sum of products over pairs of axes. The other axes of `a` come before those of `b`."""
    of_a, of_b = checked_axes(of_a, a.ndim, what), checked_axes(of_b, b.ndim, what)
    if not co.dims.compatible([a.shape[i] for i in of_a], [b.shape[i] for i in of_b]):
        raise co.ShapeError(
            f"{what}: axes {of_a} of shape {a.shape} do not match axes {of_b} of shape {b.shape}."
        )
    labels = [of_a[of_b.index(i)] if i in of_b else a.ndim + i for i in range(b.ndim)]
    free = {*range(a.ndim), *labels} - {*of_a}
    return contract(Term(a, range(a.ndim)), Term(b, labels), free).value


@co.implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    if not np.iterable(axes):
        count = checked_int(axes, "tensordot: axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise co.InputError(f"tensordot: axes must be an int or a pair, got {axes!r}.")
    return _contracted(co.as_value(a), co.as_value(b), axes[0], axes[1], "tensordot")


@co.implements(np.dot)
def _dot(a: Array, b: Array) -> Array:
    a, b = co.as_value(a), co.as_value(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else _contracted(a, b, -1, -2, "dot")


@co.implements(np.inner)
def _inner(a: Array, b: Array, /) -> Array:
    a, b = co.as_value(a), co.as_value(b)
    return _contracted(a, b, -1, -1, "inner") if a.ndim and b.ndim else a * b


@co.implements(np.vdot)
def _vdot(a: Array, b: Array, /) -> Array:
    return conj(co.as_value(a)).ravel() @ co.as_value(b).ravel()


@co.implements(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    row, column = (np.moveaxis(co.as_value(x), axis, -1) for x in (x1, x2))
    return (conj(row)[..., None, :] @ column[..., None])[..., 0, 0]


def _matrix_and_vector(matrix: Array, vector: Array, what: str) -> tuple[Array, Array]:
    matrix, vector = co.as_value(matrix), co.as_value(vector)
    if matrix.ndim < 2 or vector.ndim < 1:
        raise co.ShapeError(
            f"{what}: expected a matrix and a vector, got shapes {matrix.shape} and {vector.shape}."
        )
    return matrix, vector


def _matvec(x1: Array, x2: Array, /) -> Array:
    matrix, vector = _matrix_and_vector(x1, x2, "matvec")
    return (matrix @ vector[..., None])[..., 0]


def _vecmat(x1: Array, x2: Array, /) -> Array:
    matrix, vector = _matrix_and_vector(x2, x1, "vecmat")
    return (conj(vector)[..., None, :] @ matrix)[..., 0, :]


if hasattr(np, "matvec"):  # NumPy 2.2
    co.implements(np.matvec)(_matvec)
    co.implements(np.vecmat)(_vecmat)


@co.implements(np.outer)
def _outer(a: Array, b: Array) -> Array:
    return co.as_value(a).ravel()[:, None] * co.as_value(b).ravel()


@co.implements(np.linalg.outer)
def _outer_of_vectors(x1: Array, x2: Array, /) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise co.ShapeError(
            f"linalg.outer: expected vectors, got {np.shape(x1)} and {np.shape(x2)}."
        )
    return _outer(x1, x2)


@co.implements(np.kron)
def _kron(a: Array, b: Array) -> Array:
    a, b = co.as_value(a), co.as_value(b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    blocks = np.expand_dims(a, tuple(range(1, 2 * a.ndim, 2)))
    entries = np.expand_dims(b, tuple(range(0, 2 * b.ndim, 2)))
    return (blocks * entries).reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@co.implements(np.cross)
def _cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = _components(a, axisa), _components(b, axisb)
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return z
    u, v = (w if len(w) == 3 else (*w, np.zeros((), z.dtype)) for w in (u, v))
    return np.stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], z], axisc)


def _components(vectors: Array, axis: int) -> tuple[Array, ...]:
    vectors = co.as_value(vectors)
    if vectors.shape[checked_axis(axis, vectors.ndim, "cross")] not in (2, 3):
        raise co.ShapeError(f"cross: axis {axis} of shape {vectors.shape} must have size 2 or 3.")
    return np.unstack(vectors, axis=axis)


@co.implements(np.linalg.cross)
def _cross_in_space(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    for shape in (np.shape(x1), np.shape(x2)):
        if shape[checked_axis(axis, len(shape), "linalg.cross")] != 3:
            raise co.ShapeError(f"linalg.cross: axis {axis} of shape {shape} must have size 3.")
    return _cross(x1, x2, axis=axis)


@co.implements(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[Array]) -> Array:
    """The product in the order with the fewest multiplications, or from the left if not known."""
    values = [co.as_value(x, "multi_dot: an entry") for x in arrays]
    if len(values) == 2:
        return _dot(*values)
    ranks = [x.ndim for x in values]
    if len(values) < 2 or {*ranks[1:-1]} != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise co.ShapeError(
            "multi_dot: expected at least two matrices, of which the first and the last may be "
            f"vectors, got shapes {[x.shape for x in values]}."
        )
    sizes = [with_rank(x, 2).shape[0] for x in values[:-1]] + [*values[-1].shape, 1][:2]
    if not co.dims.is_static(sizes):
        return functools.reduce(np.matmul, values)

    @functools.cache
    def best(i: int, j: int) -> tuple[int, int]:
        """The cost of the product of `values[i:j]`, and where to split it."""
        splits = range(i + 1, j)
        costs = [best(i, k)[0] + best(k, j)[0] + sizes[i] * sizes[k] * sizes[j] for k in splits]
        return min(zip(costs, splits, strict=True), default=(0, i))

    def product(i: int, j: int) -> Array:
        return values[i] if j == i + 1 else product(i, k := best(i, j)[1]) @ product(k, j)

    return product(0, len(values))
