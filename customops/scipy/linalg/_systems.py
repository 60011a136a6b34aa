"""Linear systems, and the factorizations that solve them."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

import customops as co
from customops import Array

from ...ops import linalg as la
from ...ops.common.arguments import check_shape, checked_int
from ...ops.common.layout import arange, with_rank
from ...ops.common.values import conj, known, part_dtype
from ...ops.linalg.common.matrices import (
    column,
    common_dtype,
    from_triangle,
    identity,
    in_double,
    is_complex,
    reciprocal,
)
from ...ops.linalg.elimination import (
    CholeskyBanded,
    LuFactor,
    RowOrder,
    SolveBanded,
    SolveDefiniteBanded,
    shifted_rows,
)
from ..replacing import array
from ._arguments import matrix, on_columns, replacement

_EPS = float(np.finfo(float).eps)


def _as_assumed(a: Array, assume_a: str | None, lower: bool) -> Array:
    """The matrix that `a` stands for, made of the entries that SciPy reads."""
    match assume_a:
        case None | "gen" | "general" | "banded":
            return a
        case "her" | "hermitian" | "pos" | "positive definite":
            return from_triangle(a, lower)
        case "sym" | "symmetric":
            return np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
        case "diagonal" | "tridiagonal":
            reach = int(assume_a == "tridiagonal")
            return np.tril(np.triu(a, -reach), reach)
        case "upper triangular" | "lower triangular":
            return np.triu(a) if assume_a.startswith("upper") else np.tril(a)
    raise co.InputError(f"assume_a={assume_a!r} is not a structure that SciPy knows.")


@replacement
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a = _as_assumed(matrix(a, "solve", check_finite), assume_a, lower)
    a = a.mT if transposed else a
    if assume_a in ("pos", "positive definite"):
        return cho_solve((la.cholesky(a), True), b, check_finite=check_finite)
    return la.solve(a, with_rank(array(b, check_finite), 1))


@replacement
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    a = _as_assumed(matrix(a, "inv", check_finite), assume_a, lower)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((la.cholesky(a), True), identity(a.shape[-1], a.dtype))
    return la.inv(a)


@replacement
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return la.det(in_double(matrix(a, "det", check_finite)))


@replacement
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    return la.solve_triangular(
        array(a), array(b), trans, lower, unit_diagonal, check_finite=check_finite
    )


@replacement
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return la.cholesky(matrix(a, "cholesky", check_finite), upper=not lower)


@replacement
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    return cholesky(a, lower, check_finite=check_finite), lower


@replacement
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, lower = array(c_and_lower[0]), bool(np.all(c_and_lower[1]))

    def both(b: Array) -> Array:
        for trans in "NC" if lower else "CN":
            b = la.solve_triangular(c, b, trans, lower, check_finite=False)
        return b

    return on_columns(both, b, check_finite)


@replacement
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    return LuFactor()(matrix(a, "lu_factor", check_finite, square=False))


def _reordered(x: Array, order: Array) -> Array:
    """The rows of `x` in an order, of which there may be one for each matrix of a stack."""
    ndim = max(x.ndim, order.ndim + 1)
    return np.take_along_axis(with_rank(x, ndim), with_rank(column(order), ndim), -2)


@replacement
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    factors, swaps = map(array, lu_and_piv)
    order = RowOrder(factors.shape[-1])(swaps)

    def both(b: Array) -> Array:
        check_shape("lu_solve: b", b.shape[-2:-1], factors.shape[-1:], "a row for each of lu's")
        b = b if trans else _reordered(b, order)
        for lower in (False, True) if trans else (True, False):
            b = la.solve_triangular(factors, b, trans, lower, lower, check_finite=False)
        return _reordered(b, np.argsort(order, -1)) if trans else b

    return on_columns(both, b, check_finite)


@replacement
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Array, ...]:
    factors, swaps = lu_factor(a, check_finite=check_finite)
    m, k = factors.shape[-2], swaps.shape[-1]
    order, eye = np.argsort(RowOrder(m)(swaps), -1), identity(m, part_dtype(factors.dtype))
    lower, upper = np.tril(factors, -1)[..., :k] + eye[:, :k], np.triu(factors)[..., :k, :]
    if permute_l:
        return _reordered(lower, order), upper
    return order.astype(np.int32) if p_indices else _reordered(eye, order), lower, upper


@replacement
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    below, above = (checked_int(n, "solve_banded: l and u", 0) for n in l_and_u)
    band = array(ab, check_finite)
    check_shape("solve_banded: ab", band.shape[-2:-1], (below + above + 1,), "l + u + 1 rows")
    return on_columns(lambda b: SolveBanded(above)(band, b), b, check_finite)


def _mirrored_band(band: Array, from_lower: bool) -> Array:
    """The band of the conjugate transpose of a triangular matrix."""
    rows = np.unstack(conj(band), axis=-2)[::-1]
    reach = len(rows) - 1
    moves = [shifted_rows(column(x), i - reach * from_lower) for i, x in enumerate(rows)]
    return np.concatenate(moves, -1).mT


def _lower_band(ab: Any, lower: bool, check_finite: bool) -> Array:
    band = array(ab, check_finite)
    return band if lower else _mirrored_band(band, from_lower=False)


@replacement
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    band = _lower_band(ab, lower, check_finite)
    return on_columns(lambda b: SolveDefiniteBanded()(band, b), b, check_finite)


@replacement
def cholesky_banded(
    ab: Any, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Array:
    factor = CholeskyBanded()(_lower_band(ab, lower, check_finite))
    if lower:
        return factor
    rows, n = factor.shape[-2:]
    corner = column(arange(rows)) + arange(n) < rows - 1  # LAPACK leaves it as it is
    return np.where(corner, array(ab), _mirrored_band(factor, from_lower=True))


@replacement
def cho_solve_banded(
    cb_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    band = _lower_band(cb_and_lower[0], cb_and_lower[1], check_finite)
    return on_columns(
        lambda b: SolveBanded(0, True)(band, SolveBanded(0)(band, b)), b, check_finite
    )


@replacement
def solve_circulant(
    c: Any,
    b: Any,
    singular: str = "raise",
    tol: Any = None,
    caxis: int = -1,
    baxis: int = 0,
    outaxis: int = 0,
) -> Array:
    c, b = (np.moveaxis(with_rank(array(x), 1), axis, -1) for x, axis in ((c, caxis), (b, baxis)))
    check_shape("solve_circulant: b", b.shape[-1:], c.shape[-1:], "as long as c")
    spectrum = np.fft.fft(c)
    size = np.abs(co.stop_gradient(spectrum))
    floor = np.max(size, -1, keepdims=True) * c.shape[-1] * _EPS if tol is None else tol
    lost = size <= floor
    if singular == "raise" and not isinstance(lost, co.Tensor) and lost.any():
        raise co.LinAlgError("solve_circulant: the matrix is nearly singular.")
    x = np.fft.ifft(np.fft.fft(b) * reciprocal(spectrum, lost & (singular != "raise")))
    return np.moveaxis(x if is_complex(c) or is_complex(b) else x.real, -1, outaxis)


@replacement
def lstsq(
    a: Any,
    b: Any,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Any, ...]:
    a, b = matrix(a, "lstsq", check_finite, square=False), array(b, check_finite)
    x, squares, rank, s = la.lstsq(a, b, np.finfo(common_dtype(a, b)).eps if cond is None else cond)
    deficient = not isinstance(rank, co.Tensor) and np.any(rank < a.shape[-1])
    if deficient and a.shape[-2] > a.shape[-1] and lapack_driver != "gelsy" and _keeps_residuals():
        squares = np.full((*x.shape[: a.ndim - 2], *x.shape[a.ndim - 1 :]), np.nan, s.dtype)
    elif deficient or lapack_driver == "gelsy":
        squares = squares[..., :0]
    elif b.ndim == 1 and squares.shape[-1] == 1:
        squares = squares[..., 0]
    return x, squares, rank, None if lapack_driver == "gelsy" else s


def _keeps_residuals() -> bool:
    """Whether SciPy gives NaN for the residuals of a deficient rank. Before 1.18 it gives none."""
    return bool(np.size(scipy.linalg.lstsq(np.zeros((2, 1)), np.ones(2))[1]))


def _pseudoinverse(a: Array, atol: Any, rtol: Any, return_rank: bool) -> Any:
    if atol:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
        largest = np.linalg.norm(known(a, "pinv: the cutoff that atol sets"), 2, (-2, -1))
        rtol = rtol + atol / np.where(largest == 0, 1, largest)
    inverse = la.pinv(a, rtol=rtol)
    return (inverse, la.matrix_rank(a, rtol=rtol)) if return_rank else inverse


@replacement
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    return _pseudoinverse(matrix(a, "pinv", check_finite, square=False), atol, rtol, return_rank)


@replacement
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = from_triangle(matrix(a, "pinvh", check_finite), lower)
    return _pseudoinverse(a, atol, rtol, return_rank)
