"""Sparse matrices from triplets, diagonals and blocks. Without a Tensor, each is SciPy's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

import customops as co
from customops import Array

from ...core.tracing.traces import scope
from ...ops.common.arguments import check_shape
from ...ops.common.layout import with_rank
from ...ops.common.values import cast, known
from ...ops.sparse.patterns import Pattern
from ..replacing import Function, array, involves_tensors, on_arrays, replaces, stand_in
from ..stored.matrix import WRITTEN, Sparse, is_sparse

replacement = replaces(sp)


def _class(format: str, kind: str) -> Any:
    original = getattr(sp, f"{format}_{kind}")

    def is_ours(x: Any) -> bool:
        return isinstance(x, Sparse) and (x.format, x.is_matrix) == (format, kind == "matrix")

    @stand_in(original, is_ours)
    def construct(*args: Any, **kwargs: Any) -> Any:
        if involves_tensors((args, kwargs)):
            result = _constructed(format, *args, **kwargs)
        else:
            result = on_arrays(original, *args, **kwargs)
            if format not in WRITTEN or scope.get() is None or result.dtype.kind not in "fc":
                return result
            result = Sparse.of(result)  # Tensors may be written into it
        result.is_matrix = kind == "matrix"
        return result

    return construct


def _constructed(
    format: str, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Sparse:
    if not isinstance(arg1, tuple):
        result = Sparse.of(Sparse.of(arg1).asformat(format, copy=True))
    elif format == "dia":
        result = _from_band(arg1[0], arg1[1], shape)
    else:
        values, places = array(arg1[0]).copy(), known(arg1[1:], "The pattern of a sparse matrix")
        # SciPy checks the indices and finds the shape. Repeats stay apart in COO, as they do here.
        maker = getattr(sp, f"{format}_array") if len(places) == 2 else sp.coo_array
        coo = maker((np.ones(values.shape, bool), *places), shape, copy=True).tocoo()
        pattern = Pattern(coo.row, coo.col, coo.shape)
        result = Sparse(pattern, values[: coo.nnz], format)
        result = result.keep_order() if format == "coo" or len(places) == 2 else result
    return result if dtype is None else result.astype(dtype)


csr_array, csr_matrix, csc_array, csc_matrix, coo_array, coo_matrix, dia_array, dia_matrix = (
    _class(format, kind) for format in ("csr", "csc", "coo", "dia") for kind in ("array", "matrix")
)
lil_array, lil_matrix, dok_array, dok_matrix = (
    _class(format, kind) for format in WRITTEN for kind in ("array", "matrix")
)


def issparse(x: Any) -> bool:
    """Whether `x` is a sparse array or matrix, of numbers or of Tensors."""
    return is_sparse(x)


def isspmatrix(x: Any) -> bool:
    """Whether `x` is a sparse matrix, for which `*` is the matrix product."""
    return x.is_matrix if isinstance(x, Sparse) else sp.isspmatrix(x)


def _assembled(
    parts: Sequence[tuple[Array, Array, Array]],
    shape: Any,
    format: str,
    is_matrix: bool,
    dtype: Any = None,
) -> Sparse:
    rows, columns, values = (np.concatenate(side) for side in zip(*parts, strict=True))
    return Sparse(Pattern(rows, columns, shape), cast(values, dtype), format, is_matrix)


def _places(offset: int, shape: Any) -> tuple[Array, Array]:
    steps = np.arange(min(shape[0] + min(offset, 0), shape[1] - max(offset, 0)))
    return steps - min(offset, 0), steps + max(offset, 0)


@replacement
def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Sparse:
    lines = [with_rank(array(x), 1) for x in (diagonals if np.ndim(offsets) else [diagonals])]
    offsets = np.atleast_1d(offsets).tolist()
    if (
        len(lines) != len(offsets)
        or len(set(offsets)) < len(offsets)
        or any(x.ndim > 1 for x in lines)
    ):
        raise co.ShapeError(f"diags: expected a vector for each of the distinct offsets {offsets}.")
    shape = (len(lines[0]) + abs(offsets[0]),) * 2 if shape is None else shape
    parts = []
    for line, offset in zip(lines, offsets, strict=True):
        rows, columns = _places(offset, shape)
        if len(line) != 1 and len(line) < len(rows):
            raise co.ShapeError(
                f"diags: diagonal {offset} of {shape} needs {len(rows)} values, got {len(line)}."
            )
        parts.append((rows, columns, co.broadcast_to(line[: len(rows)], rows.shape)))
    return _assembled(parts, shape, format or "dia", False, dtype)


@replacement
def diags(
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Sparse:
    result = diags_array(diagonals, offsets=offsets, shape=shape, format=format, dtype=dtype)
    result.is_matrix = True
    return result


def _from_band(
    data: Any, offsets: Any, shape: Any, format: str = "dia", is_matrix: bool = False
) -> Sparse:
    parts = []
    for line, offset in zip(
        with_rank(array(data), 2), np.atleast_1d(offsets).tolist(), strict=True
    ):
        rows, columns = _places(offset, (shape[0], min(shape[1], len(line))))
        parts.append((rows, columns, line[columns]))
    return _assembled(parts, shape, format, is_matrix)


@replacement
def spdiags(
    data: Any, diags: Any, m: Any = None, n: Any = None, format: str | None = None
) -> Sparse:
    shape = (array(data).shape[-1],) * 2 if m is None else m if n is None else (m, n)
    return _from_band(data, diags, shape, format or "dia", True)


def _is_matrix(*operands: Any) -> bool:
    return all(isspmatrix(x) for x in operands if is_sparse(x))


@replacement
def kron(A: Any, B: Any, format: str | None = None) -> Sparse:
    a, b = Sparse.of(A), Sparse.of(B)
    rows = np.add.outer(a.pattern.rows * b.shape[0], b.pattern.rows).ravel()
    columns = np.add.outer(a.pattern.columns * b.shape[1], b.pattern.columns).ravel()
    pattern = Pattern(rows, columns, np.multiply(a.shape, b.shape).tolist())
    return Sparse(pattern, np.outer(a.values, b.values).ravel(), format or "coo", _is_matrix(A, B))


@replacement
def kronsum(A: Any, B: Any, format: str | None = None) -> Sparse:
    a, b = Sparse.of(A), Sparse.of(B)
    total = Sparse.of(kron(sp.eye(b.shape[0], dtype=bool), a)) + kron(
        b, sp.eye(a.shape[0], dtype=bool)
    )
    total.is_matrix = _is_matrix(A, B)
    return total.asformat(format)


@replacement
def bmat(blocks: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    given = {
        (i, j): x for i, line in enumerate(blocks) for j, x in enumerate(line) if x is not None
    }
    found = {place: Sparse.of(x) for place, x in given.items()}
    sizes = np.zeros(len(blocks), int), np.zeros(len(blocks[0]), int)
    for (i, j), x in found.items():
        sizes[0][i], sizes[1][j] = x.shape
    down, right = (np.cumulative_sum(side, include_initial=True) for side in sizes)
    parts = []
    for (i, j), x in found.items():
        check_shape(
            f"Block {i, j}",
            x.shape,
            (int(sizes[0][i]), int(sizes[1][j])),
            "its row's and its column's",
        )
        parts.append((x.pattern.rows + down[i], x.pattern.columns + right[j], x.values))
    return _assembled(
        parts, (down[-1], right[-1]), format or "csr", _is_matrix(*given.values()), dtype
    )


@replacement
def block_array(blocks: Any, *, format: str | None = None, dtype: Any = None) -> Sparse:
    result = bmat(blocks, format, dtype)
    result.is_matrix = False
    return result


@replacement
def hstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    return bmat([list(blocks)], format, dtype)


@replacement
def vstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    return bmat([[x] for x in blocks], format, dtype)


@replacement
def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    parts, down, right = [], 0, 0
    for x in map(Sparse.of, mats):
        parts.append((x.pattern.rows + down, x.pattern.columns + right, x.values))
        down, right = down + x.shape[0], right + x.shape[1]
    return _assembled(parts, (down, right), format or "coo", _is_matrix(*mats), dtype)


def _triangle(A: Any, inside: Function, k: int, format: str | None) -> Sparse:
    a = Sparse.of(A)
    return a.chosen(inside(a.pattern.columns - a.pattern.rows, k)).asformat(format or "coo")


@replacement
def tril(A: Any, k: int = 0, format: str | None = None) -> Sparse:
    return _triangle(A, np.less_equal, k, format)


@replacement
def triu(A: Any, k: int = 0, format: str | None = None) -> Sparse:
    return _triangle(A, np.greater_equal, k, format)
