"""Eigenvalues, singular values and orthogonal factors."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

import customops as co
from customops import Array

from ...ops import linalg as la
from ...ops.common.arguments import only_default
from ...ops.common.values import known
from ...ops.linalg.common.matrices import adjoint, column, hermitian_part, is_complex, row
from ...ops.linalg.eigen import EighByDriver, FromTriangle
from ..replacing import array
from ._arguments import matrix, replacement


@replacement
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    """With b = L L^H, each of the three problems is a standard one in L^-1 a L^-H or L^H a L."""
    a, triangle = matrix(a, "eigh", check_finite), "L" if lower else "U"
    if type not in (1, 2, 3) or not (subset_by_index is None or subset_by_value is None):
        raise co.InputError("eigh: type must be 1, 2 or 3, and there can be only one subset.")
    if b is not None:
        factor = la.cholesky(FromTriangle(triangle)(matrix(b, "eigh", check_finite)))
        a = FromTriangle(triangle)(a)
        for _ in range(2):
            a = adjoint(
                la.solve_triangular(factor, a, lower=True) if type == 1 else adjoint(factor) @ a
            )
        a = hermitian_part(a)
        whole = subset_by_index is None and subset_by_value is None
        driver = (driver or ("gvd" if whole else "gvx")).replace("g", "e")

    chosen, subset = slice(None), ()
    if subset_by_value is not None:
        values = la.eigvalsh(known(a, "eigh: the size of subset_by_value"), triangle)
        chosen = slice(*np.searchsorted(values, subset_by_value, "right").tolist())
    elif subset_by_index is not None:
        first, last = map(int, subset_by_index)
        if not 0 <= first <= last or (isinstance(a.shape[-1], int) and last >= a.shape[-1]):
            raise co.InputError(f"eigh: subset_by_index={subset_by_index} does not fit {a.shape}.")
        chosen = slice(first, last + 1)
    if eigvals_only:
        return la.eigvalsh(a, triangle)[..., chosen]
    if chosen.start != chosen.stop:
        subset = (chosen.start, chosen.stop - 1)  # type: ignore[assignment]
    w, v = (x[..., chosen] for x in EighByDriver(triangle, driver or "evr", subset)(a))
    if b is not None:
        v = factor @ v if type == 3 else la.solve_triangular(factor, v, "C", lower=True)
    return w, v


@replacement
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


@replacement
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    d, e = array(d, check_finite), array(e, check_finite)
    a = np.diag(d) + np.diag(e, 1) + np.diag(e, -1)
    subsets = {
        "a": {},
        "v": {"subset_by_value": select_range},
        "i": {"subset_by_index": select_range},
    }
    if eigvals_only:
        return eigh(a, eigvals_only=True, **subsets[select[0].lower()])
    w, v = eigh(a, **subsets[select[0].lower()])
    plain = known((d, e, v), "eigh_tridiagonal: the sign of each vector")
    theirs = scipy.linalg.eigh_tridiagonal(
        *plain[:2], False, select, select_range, False, tol, lapack_driver
    )
    return w, np.where(np.sum(plain[2] * theirs[1], 0) < 0, -v, v)


@replacement
def eigvalsh_tridiagonal(d: Any, e: Any, *args: Any, **options: Any) -> Array:
    return eigh_tridiagonal(d, e, True, *args, **options)


@replacement
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    only_default("eig", left=(left, False), homogeneous_eigvals=(homogeneous_eigvals, False))
    a = matrix(a, "eig", check_finite)
    if not right:
        return la.eigvals(a) if b is None else _generalized(a, matrix(b, "eig", check_finite))
    if b is not None:
        raise co.UnsupportedError("eig on Tensors has no vectors for a second matrix. Use eigh.")
    w, v = la.eig(a)
    plain = co.stop_gradient(w)
    real = not (is_complex(a) or isinstance(plain, co.Tensor) or plain.imag.any())
    return w, v.real if real else v


def _generalized(a: Array, b: Array) -> Array:
    """The eigenvalues of b^-1 a, in the order in which SciPy gives those of the pair."""
    from scipy.optimize import linear_sum_assignment

    w = la.eigvals(la.solve(b, a))
    plain, *pair = known((w, a, b), "eigvals: the order of the values for a second matrix")
    distances = np.abs(column(scipy.linalg.eigvals(*pair)) - row(plain))
    order = np.empty(plain.shape, np.intp)
    for i in np.ndindex(plain.shape[:-1]):
        order[i] = linear_sum_assignment(distances[i])[1]
    return np.take_along_axis(w, order, -1)


@replacement
def eigvals(
    a: Any,
    b: Any = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Array:
    return eig(a, b, False, False, False, False, check_finite, homogeneous_eigvals)


@replacement
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if compute_uv:  # the other driver's vectors have other signs
        only_default("svd", lapack_driver=(lapack_driver, "gesdd"))
    result = la.svd(matrix(a, "svd", check_finite, square=False), full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


@replacement
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return svd(a, compute_uv=False, check_finite=check_finite)


def _rank(a: Array, rcond: float | None, what: str) -> int:
    return int(la.matrix_rank(known(a, f"{what}: the size of the basis"), rtol=rcond))


@replacement
def orth(A: Any, rcond: float | None = None) -> Array:
    a = matrix(A, "orth", square=False)
    return la.svd(a, full_matrices=False).U[:, : _rank(a, rcond, "orth")]


@replacement
def null_space(A: Any, rcond: float | None = None, **options: Any) -> Array:
    a = matrix(A, "null_space", square=False)
    return adjoint(svd(a, **options)[2][_rank(a, rcond, "null_space") :])


@replacement
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    a, rest = matrix(a, "qr", check_finite, square=False), []
    if mode not in ("full", "r", "economic"):
        raise co.UnsupportedError(
            f"qr on Tensors has the modes full, r and economic, not {mode!r}."
        )
    if pivoting:
        rest = [scipy.linalg.qr(known(a, "qr: the pivoting"), mode="r", pivoting=True)[1]]
        a = np.take_along_axis(a, row(rest[0]), -1)
    q, r = la.qr(a, "reduced" if mode == "economic" else "complete")
    return (r, *rest) if mode == "r" else (q, r, *rest)


@replacement
def polar(a: Any, side: str = "right") -> tuple[Array, Array]:
    return la.polar(array(a), side)


@replacement
def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> tuple[Array, Array]:
    a, b = (matrix(x, "orthogonal_procrustes", check_finite, square=False) for x in (A, B))
    rotation, stretch = la.polar(adjoint(a) @ b)
    return rotation, np.linalg.trace(stretch).real


@replacement
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    return la.norm(array(a, check_finite), ord, axis, keepdims)


@replacement
def issymmetric(a: Any, atol: Any = None, rtol: Any = None) -> Any:
    return scipy.linalg.issymmetric(known(array(a), "issymmetric"), atol, rtol)


@replacement
def ishermitian(a: Any, atol: Any = None, rtol: Any = None) -> Any:
    return scipy.linalg.ishermitian(known(array(a), "ishermitian"), atol, rtol)
