"""`scipy.sparse.linalg` for Tensors: direct and iterative solvers."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as _original

import customops as co
from customops import Array

from ...ops.common.arguments import check_shape, only_default
from ...ops.common.values import (
    cast,
    conj,
    floating,
    floating_dtype,
    holds_tensor,
    known,
    unwrapped,
)
from ...ops.implicit.callbacks import Callback, Function, NoData, Refused, plain
from ...ops.implicit.roots import linear_root
from ...ops.implicit.solvers import KRYLOV, krylov, run_solver
from ...ops.linalg.common.matrices import as_columns, from_columns
from ...ops.sparse.patterns import Solve
from ..replacing import array, falling_back_on, involves_tensors, on_arrays, replaces, stand_in
from ..stored.matrix import Sparse, is_sparse

__all__ = [
    "LinearOperator",
    "aslinearoperator",
    "bicgstab",
    "cg",
    "cgs",
    "factorized",
    "gcrotmk",
    "gmres",
    "lgmres",
    "minres",
    "norm",
    "spilu",
    "splu",
    "spsolve",
    "spsolve_triangular",
    "tfqmr",
]
__getattr__ = falling_back_on(_original)


def _square(A: Any) -> Sparse:
    a = Sparse.of(A)
    check_shape("The sparse matrix", a.shape, a.shape[:1] * 2, "a square")
    return a


def _solved(a: Sparse, options: dict[str, Any], b: Any, trans: str = "N") -> Array:
    if is_sparse(b) and b.shape[1] != 1:
        raise co.UnsupportedError("With Tensors, a sparse right-hand side must be one column.")
    b = Sparse.of(b).toarray() if is_sparse(b) else array(b)
    if b.ndim not in (1, 2) or not co.dims.compatible(b.shape[0], a.shape[0]):
        raise co.ShapeError(f"cannot solve a sparse {a.shape} for a side of shape {b.shape}.")
    x = Solve(a.pattern, options, trans != "N")(
        a.values, as_columns(conj(b) if trans == "T" else b, b)
    )
    return from_columns(conj(x) if trans == "T" else x, b)


@replaces(_original)
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    x = _solved(_square(A), {"permc_spec": permc_spec} if permc_spec else {}, b)
    return x[:, 0] if x.shape[1:] == (1,) else x


@replaces(_original)
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    a = _square(A)
    offsets = (a.pattern.columns - a.pattern.rows) * (-1 if lower else 1)
    a = a.chosen(offsets >= int(unit_diagonal))
    a = a + scipy.sparse.eye_array(a.shape[0], dtype=bool) if unit_diagonal else a
    return _solved(a, {"permc_spec": "NATURAL", "diag_pivot_thresh": 0}, b)


class _SuperLU:
    """SciPy's factors, whose `solve` also takes Tensors."""

    def __init__(self, A: Any, **options: Any) -> None:
        self._own = None if involves_tensors(A) else _original.splu(A, **options)
        a, self._options = _square(A), options
        self._matrix, self.shape = Sparse(a.pattern.copy(), a.values.copy()), a.shape
        self._is_handed_over = self._own is None

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        if self._own is not None and not holds_tensor(rhs):
            return on_arrays(self._own.solve, rhs, trans)
        if trans not in ("N", "T", "H"):
            raise co.InputError(f"trans must be 'N', 'T' or 'H', got {trans!r}.")
        if not self._is_handed_over:
            self._matrix.pattern.factored(plain(self._matrix.values), self._options, self._own)
            self._is_handed_over = True
        return _solved(self._matrix, self._options, rhs, trans)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._own is None and name in ("L", "U"):
            raise co.NotDifferentiableError(
                f"splu: the factor {name} has no derivative. Use solve."
            )
        values = known(self._matrix.values, f"splu: {name}")
        return getattr(self._own or self._matrix.pattern.factored(values, self._options).lu, name)


def splu(A: Any, *args: Any, **options: Any) -> Any:
    """`scipy.sparse.linalg.splu`. All solves and their derivatives share one factorization."""
    given = dict(inspect.signature(_original.splu).bind(A, *args, **options).arguments)
    return _SuperLU(given.pop("A"), **given)


def factorized(A: Any) -> Function:
    """`scipy.sparse.linalg.factorized`. All solves and derivatives share one factorization."""
    return splu(A if involves_tensors(A) else scipy.sparse.csc_array(A)).solve


class _Preconditioned(co.UserFunction):
    factors: Any
    trans: str

    def infer_outputs(self, b: co.Spec) -> co.Spec:
        return b

    def forward(self, ctx: co.Context, b: Array) -> Array:
        return self.factors.solve(b, self.trans).astype(b.dtype, copy=False)


class _Incomplete:
    """Incomplete factors of a matrix of Tensors. As a preconditioner they need no derivative."""

    def __init__(self, factors: Any, values: Array) -> None:
        self._factors, self._values, self.shape = factors, values, factors.shape

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        rhs = floating(array(rhs))
        x = _Preconditioned(self._factors, trans)(co.stop_gradient(rhs))
        return Refused("spilu has no derivative. Use it to precondition.")(x, rhs, self._values)


@replaces(_original)
def spilu(A: Any, *args: Any, **options: Any) -> Any:
    a = _square(A)
    return _Incomplete(_original.spilu(a.to_scipy().tocsc(), *args, **options), a.values)


@replaces(_original)
def norm(x: Any, ord: Any = None, axis: Any = None) -> Array:
    only_default("sparse.linalg.norm", axis=(axis, None))
    if ord in (None, "fro", "f"):
        return np.linalg.norm(x.merged().values)
    if ord not in (1, np.inf):
        raise co.UnsupportedError(f"sparse.linalg.norm on Tensors does not support ord={ord!r}.")
    return np.max(abs(x).sum(0 if ord == 1 else 1))


@stand_in(_original.LinearOperator)
def LinearOperator(
    shape: Any,
    matvec: Any,
    rmatvec: Any = None,
    matmat: Any = None,
    dtype: Any = None,
    rmatmat: Any = None,
) -> Any:
    if dtype is None:  # SciPy would convert a product to find it
        dtype = array(matvec(np.zeros(shape[1], np.int8))).dtype
    return _original.LinearOperator(shape, matvec, rmatvec, matmat, dtype, rmatmat)


def aslinearoperator(A: Any) -> Any:
    """`scipy.sparse.linalg.aslinearoperator`. A matrix of Tensors serves as it is."""
    return A if involves_tensors(A) else _original.aslinearoperator(A)


def _product(A: Any) -> Function:
    """A matrix or an operator as a function of a vector, with any Tensors left in."""
    if not isinstance(A, _original.LinearOperator):
        matrix = Sparse.of(A) if is_sparse(A) else array(A)
        return lambda x: matrix @ x
    if not (own := A._matvec).__module__.startswith("scipy."):  # noqa: SLF001
        return own  # that of a user's subclass
    # The function that SciPy's own operator was made from does not convert its argument.
    given = getattr(A, "_CustomLinearOperator__matvec_impl", None)
    return given or (_product(A.A) if hasattr(A, "A") else A.matvec)


def _constant(A: Any, like: Array) -> Any:
    """A preconditioner without its Tensors. The solution does not depend on it."""
    if A is None or not (involves_tensors(A) or isinstance(A, _original.LinearOperator)):
        return A
    callback, zeros = Callback(_product(A)), np.zeros(like.shape, like.dtype)
    try:
        callback(zeros)
    except NoData:
        return None
    if not callback.uses_tensors:
        return _original.LinearOperator(A.shape, callback, dtype=like.dtype)
    function, captured = co.closure(callback.traced, zeros)  # it must outlive those Tensors
    values = plain(captured)
    return _original.LinearOperator(A.shape, lambda x: function(x, *values), dtype=like.dtype)


def _iterative(name: str) -> Function:
    original = getattr(_original, name)

    def solver(A: Any, b: Any, x0: Any = None, **options: Any) -> tuple[Array, int]:
        if not (involves_tensors((A, b, x0, options)) or isinstance(A, _original.LinearOperator)):
            return on_arrays(original, A, b, x0, **options)
        b, x0 = array(b).ravel(), unwrapped(x0)
        b = cast(b, floating_dtype(b, *[A][: A.dtype is not None]))
        product, shift = _product(A), options.pop("shift", None)
        callback = Callback(product if shift is None else lambda x: product(x) - shift * x)
        options["M"] = _constant(options.get("M"), b)

        def again(system: Any, side: Array) -> Array:
            tight = {"rtol": 1e-10, "callback": None} | ({} if name == "minres" else {"atol": 0})
            return krylov(name, system, side, **plain(options) | tight)[0]

        starts = {"b": b} if isinstance(x0, str | None) else {"b": b, "x0": x0}
        method = f"scipy.sparse.linalg.{name}"
        x, info = run_solver(method, callback, b, starts, options | {"x0": x0})
        if callback.uses_tensors or holds_tensor(b):
            x = linear_root(callback.traced, x, b, again, max(10 * options.get("rtol", 0), 1e-3))
        return x, info or 0

    solver.__name__ = solver.__qualname__ = name
    solver.__doc__ = original.__doc__
    return solver


bicgstab, cg, cgs, gcrotmk, gmres, lgmres, minres, tfqmr = map(_iterative, KRYLOV)
