"""Square systems: solve, solve_triangular, inv and cholesky."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_int
from ..common.values import conj
from ..common.verifying import Examples, Rng, checks_on
from .common.guards import hermitian_direction
from .common.matrices import (
    MatrixOp,
    System,
    adjoint,
    as_columns,
    common_dtype,
    diagonal,
    diagonal_matrix,
    from_columns,
    in_double,
    lapack,
    matrices,
    outer,
    sample,
    side_by_side,
)
from .common.matrices import check_finite as require_finite
from .common.references import mirrored

__all__ = ["cholesky", "inv", "solve", "solve_triangular"]

_SINGULAR = "For a singular matrix use lstsq or pinv."
_WORTH_KEEPING = 64  # below this size, factoring again costs less than the calls into SciPy
_TRIANGULAR_BLOCK = 32
_TRANS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


@co.register("linalg.solve")
class Solve(System):
    """The solution of A X = B.

    Backward: gB = A^-H G and gA = -gB X^H. A large A is factored once for both passes.
    Edges:    a singular A raises
    Source:   A dX = dB - dA X
    """

    signature = "(n,n),(n,k?)->(n,k?)"
    checks = checks_on(a=co.domains.invertible)

    def forward(self, ctx: co.Context, a: Array, b: Array) -> Array:
        dtype = common_dtype(a, b)
        with lapack(a, b, fix=_SINGULAR):
            if any(ctx.needs_grad) and a.ndim == 2 and len(a) >= _WORTH_KEEPING:
                ctx.state = _Lu(in_double(a.astype(dtype, copy=False)))
            x = _on_all_columns(ctx.state or np.linalg.solve, a, as_columns(b, b))
        return from_columns(x.astype(dtype, copy=False), b)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (a, b), (x,) = ctx.inputs, ctx.outputs
        if not ctx.higher_order and ctx.state:
            gb = _on_all_columns(ctx.state.adjoint, a, as_columns(g, b))
        else:
            gb = self(adjoint(a), as_columns(g, b))
        return outer(-gb, as_columns(x, b), a) if ctx.needs_grad[0] else None, from_columns(gb, b)


class _Lu:
    """A factored matrix, which stands in for `np.linalg.solve`."""

    def __init__(self, a: Array) -> None:
        from scipy.linalg import get_lapack_funcs

        factor, self._solve = get_lapack_funcs(("getrf", "getrs"), (a,))
        self._lu, self._pivots, info = factor(a)
        if info:
            raise np.linalg.LinAlgError("Singular matrix")

    def __call__(self, a: Array, b: Array, trans: int = 0) -> Array:
        # The wrapper renumbers the pivots in place, and a pullback may run in several threads.
        return self._solve(self._lu, self._pivots.copy(), b, trans)[0] if b.size else b

    def adjoint(self, a: Array, b: Array) -> Array:
        return self(a, b, 2)


def _on_all_columns(solver: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """`solver(a, b)`. One matrix that serves a stack of right-hand sides is factored once."""
    if a.ndim > 2 or b.ndim == 2:
        return solver(a, b)
    *leading, n, k = b.shape
    return np.moveaxis(solver(a, side_by_side(b)).reshape(n, *leading, k), 0, -2)


@co.implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    """Solve `a @ x = b`. `b` is one vector if it is 1-D, and matrices otherwise."""
    return Solve()(matrices(a, "solve", square=True), b)


@co.register("linalg.solve_triangular")
class SolveTriangular(System):
    """The solution of A X = B, of which only one triangle of A is read.

    Backward: as for solve, with gA zero wherever A is not read
    Edges:    a zero on the diagonal raises
    """

    lower: bool = False
    unit_diagonal: bool = False
    check_finite: bool = False

    signature = "(n,n),(n,k?)->(n,k?)"

    def forward(self, ctx: co.Context, a: Array, b: Array) -> Array:
        dtype = common_dtype(a, b)
        a = self._triangle(a).astype(dtype, copy=False)
        if self.unit_diagonal:
            a += np.eye(a.shape[-1], dtype=dtype)
        if self.check_finite:
            require_finite(a)
            require_finite(b, "b")
        if not diagonal(a).all():
            zero = np.argwhere(diagonal(a) == 0)[0, -1]
            raise co.LinAlgError(f"Singular matrix: diagonal entry {zero} is zero. {_SINGULAR}")
        columns = as_columns(b, b)
        if self.lower:  # reversing the order of the unknowns makes it upper
            a, columns = np.flip(a, (-2, -1)).copy(), np.flip(columns, -2)
        x = _on_all_columns(_back_substitute, a, columns)
        return from_columns(np.flip(x, -2).copy() if self.lower else x, b)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (a, b), (x,) = ctx.inputs, ctx.outputs
        gb = SolveTriangular(not self.lower, self.unit_diagonal)(adjoint(a), as_columns(g, b))
        ga = self._triangle(outer(-gb, as_columns(x, b), a)) if ctx.needs_grad[0] else None
        return ga, from_columns(gb, b)

    def _triangle(self, a: Array) -> Array:
        skip = int(self.unit_diagonal)
        return np.tril(a, -skip) if self.lower else np.triu(a, skip)

    def reference(self, a: Array, b: Array) -> Array:
        import jax.numpy as jnp

        read = self._triangle(np.ones(a.shape[-2:], bool))
        return jnp.linalg.solve(jnp.where(read, a, np.eye(len(read), dtype=bool)), b)

    def examples(self, rng: Rng) -> Examples:
        yield sample(rng, 3, 3) + 4 * np.eye(3), rng.normal(size=(2, 3, 2))
        yield sample(rng, 2, 3, 3) + 4 * np.eye(3), rng.normal(size=3)

    @classmethod
    def variants(cls) -> Iterator[SolveTriangular]:
        yield from (cls(), cls(lower=True, unit_diagonal=True))


def _back_substitute(a: Array, b: Array) -> Array:
    """Blocked back substitution. It takes stacks, and stays within NumPy's BLAS thread pool.

    On a block, elimination finds nothing below the diagonal, so it neither pivots nor rounds.
    """
    n = a.shape[-1]
    if n <= _TRIANGULAR_BLOCK:
        with lapack(a, b):
            return np.linalg.solve(a, b)
    top, bottom = slice(n // 2), slice(n // 2, n)
    tail = _back_substitute(a[..., bottom, bottom], b[..., bottom, :])
    head = _back_substitute(a[..., top, top], b[..., top, :] - a[..., top, bottom] @ tail)
    return np.concatenate([head, tail], axis=-2)


solve_upper = SolveTriangular()


def solve_triangular(
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b` for a triangular `a`, as `scipy.linalg.solve_triangular`.

    `trans` of 1 or "T" solves with the transpose, and 2 or "C" with the conjugate transpose.
    """
    a = matrices(a, "solve_triangular", square=True)
    if not isinstance(trans, int | str | np.integer) or trans not in _TRANS:
        raise co.InputError(
            f"linalg.solve_triangular: trans must be one of {list(_TRANS)}, got {trans!r}."
        )
    if _TRANS[trans]:
        a, lower = (conj(a) if _TRANS[trans] == 2 else a).mT, not lower
    return SolveTriangular(bool(lower), bool(unit_diagonal), bool(check_finite))(a, b)


@co.register("linalg.inv")
class Inv(MatrixOp):
    """Y = A^-1.

    Backward: gA = -Y^H G Y^H
    Edges:    a singular A raises
    Source:   differentiate A Y = I
    """

    signature = "(n,n)->(n,n)"
    keeps = ("outputs",)
    checks = checks_on(a=co.domains.invertible)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        with lapack(a, fix=_SINGULAR):
            return np.linalg.inv(a)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        y = adjoint(ctx.outputs[0])
        return -(y @ g @ y)


@co.implements(np.linalg.inv)
def inv(a: Array) -> Array:
    """The inverse."""
    return Inv()(matrices(a, "inv", square=True))


@co.implements(np.linalg.tensorsolve)
def _tensorsolve(a: Array, b: Array, axes: Any = None) -> Array:
    a, b = co.as_value(a), co.as_value(b)
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return solve(a.reshape(math.prod(a.shape[: b.ndim]), math.prod(shape)), b.ravel()).reshape(
        shape
    )


@co.implements(np.linalg.tensorinv)
def _tensorinv(a: Array, ind: int = 2) -> Array:
    rows, columns = a.shape[: checked_int(ind, "tensorinv: ind", 1)], a.shape[ind:]
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(*columns, *rows)


@co.register("linalg.cholesky")
class Cholesky(MatrixOp):
    """L with A = L L^H, or with `upper` L^H.

    Backward: gA is the Hermitian part of L^-H P(L^H G) L^-1
    Edges:    an A that is not positive definite raises
    Source:   L^-1 dA L^-H = M + M^H with M = L^-1 dL lower triangular. So M = P(L^-1 dA L^-H),
              where P keeps the lower triangle and halves the diagonal.
    """

    upper: bool = False

    signature = "(n,n)->(n,n)"
    checks = checks_on(a=co.domains.positive_definite)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        with lapack(a, fix="If it should be, add a small multiple of the identity."):
            return np.linalg.cholesky(a, upper=self.upper)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (factor,) = ctx.outputs
        upper, g = (factor, adjoint(g)) if self.upper else (adjoint(factor), g)
        m = upper @ np.tril(g)
        m = np.tril(m) - diagonal_matrix(diagonal(m) / 2)
        ga = solve_upper(upper, adjoint(solve_upper(upper, m)))
        return hermitian_direction(ga, ctx.inputs[0], "cholesky")

    def reference(self, a: Array) -> Any:
        import jax.numpy as jnp

        return jnp.linalg.cholesky(mirrored(a, self.upper), upper=self.upper)

    @classmethod
    def variants(cls) -> Iterator[Cholesky]:
        yield from (cls(), cls(upper=True))


@co.implements(np.linalg.cholesky)
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    """The Cholesky factor of a Hermitian positive definite matrix."""
    return Cholesky(bool(upper))(matrices(a, "cholesky", square=True))
