"""The Jacobian of a residual at one point, as something to solve with. All arrays are plain."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import customops as co
from customops import Array

from .callbacks import Function, SolverError

_DENSE = 256
"""Up to this many unknowns the matrix is formed. Beyond, only products with it are."""
_DENSE_AT_MOST = 5000
_ACCURACY = 1e-11
_REFINEMENTS = 4
_SINGULAR = (
    "the Jacobian of the equation is singular at the solution, so the solution is not a smooth "
    "function of the parameters."
)


class Jacobian:
    """J, the derivative of `residual` at the vector `x`.

    `solver(product, b)` may solve with J or its transpose, given as a function. Its answer is
    checked. It is "diagonal" for a diagonal J. `eps` is the rounding unit of the residual.
    """

    def __init__(self, residual: Function, x: Array, eps: float, solver: Any) -> None:
        self._residual, self._x, self._eps = residual, x, eps
        self._solver = _divided if solver == "diagonal" else solver
        self.value, self._pullback = co.vjp(residual, x)
        self._lu: Function | None = None

    @functools.cached_property
    def _product(self) -> Function:
        return co.trace(lambda v: co.jvp(self._residual, (self._x,), (v,))[1], self._x)

    @functools.cached_property
    def _transposed_product(self) -> Function:
        return co.trace(lambda v: self._pullback(v)[0], self._x)

    def solve(self, b: Array, transposed: bool = False, accuracy: float = _ACCURACY) -> Array:
        """The y with J y = b. Raises if there is none."""
        if not (np.isfinite(b).all() and b.size):
            return b * np.nan
        if self._lu is None:
            for solver in (self._solver, _krylov if b.size > _DENSE else None):
                y = solver and self._refined(solver, b, transposed, max(accuracy, 100 * self._eps))
                if y is not None:
                    return y
            if b.size > _DENSE_AT_MOST:
                raise SolverError(
                    f"no iterative solve with the Jacobian of {b.size} unknowns converged. It is "
                    "singular, or it needs a preconditioner: pass a linear solver of your own."
                )
            self._lu = self._factored()
        return self._lu(b, transposed)

    def _refined(
        self, solver: Function, b: Array, transposed: bool, accuracy: float
    ) -> Array | None:
        """Solve, and then solve for what is left, for as long as that helps."""
        product = self._transposed_product if transposed else self._product
        size = np.abs(b).max()
        y, left, error = np.zeros_like(b), b, 1.0
        for _ in range(_REFINEMENTS if size else 0):
            with np.errstate(all="ignore"):
                trial = y + size * error * solver(product, left / (size * error))
                left = b - product(trial)
            previous, error = error, np.abs(left).max() / size
            if not error < previous / 10:  # rounding has been reached, or the solver fails
                return y if previous < max(accuracy, self._eps**0.5) else None
            if error < accuracy:
                return trial
            y = trial
        return y if not size or error < self._eps**0.5 else None

    def _factored(self) -> Function:
        from scipy.linalg import lapack

        a = co.vmap(lambda v: self._pullback(v)[0])(np.eye(self._x.size))
        if not np.isfinite(a).all():
            raise SolverError("the Jacobian of the equation is not finite at the solution.")
        rows, columns, *_, zero = lapack.dgeequb(a)
        a = rows[:, None] * a * columns
        lu, pivots, info = lapack.dgetrf(a)
        if zero or info or not lapack.dgecon(lu, np.abs(a).sum(0).max())[0] > 16 * self._eps:
            raise SolverError(_SINGULAR)

        def solve(b: Array, transposed: bool) -> Array:
            before, after = (columns, rows) if transposed else (rows, columns)
            return after * lapack.dgetrs(lu, pivots.copy(), before * b, int(transposed))[0]

        return solve

    def check(self, tolerance: float, start: float, nudged: Array) -> None:
        """Raise unless x is a simple root, within `tolerance` of its size or that of the `start`.

        A Newton step estimates the distance to the root. At a multiple root the step is small
        too, but J changes along it by as much as itself. Where rounding makes the residual
        vanish, the residual for parameters that are `nudged` by a few bits gives the step.
        """
        step = self.solve(self.value, accuracy=1e-3)
        distance, size = np.abs(step).max(initial=0), np.abs(self._x).max(initial=min(start, 1))
        if not distance <= tolerance * size + 100 * self._eps:
            raise SolverError(
                "the solver did not converge: its result has a residual of "
                f"{np.abs(self.value).max():.3g}, and is about {distance:.3g} from a solution. "
                "Give it a better start, more iterations or a tighter tolerance."
            )
        if self._lu is None:  # a singular system can have a solution, but not for a random side
            self.solve(np.random.default_rng(0).normal(size=step.size), accuracy=1e-3 / step.size)
        if np.abs(self.value).max(initial=0) < np.abs(nudged).max(initial=0):
            step = self.solve(nudged, accuracy=1e-3)
        if distance := np.abs(step).max(initial=0):
            nearby = co.vjp(self._residual, self._x - step)[1](step / distance)[0]
            if not np.abs(self.solve(nearby, True, 1e-3) - step / distance).max() < 0.1:
                raise SolverError(_SINGULAR)


def _divided(product: Function, b: Array) -> Array:
    return b / product(np.ones_like(b))


def _krylov(product: Function, b: Array) -> Array:
    from scipy.sparse.linalg import LinearOperator, gcrotmk

    # A small system gets about as many products as forming its matrix would take.
    cycles = b.size // 40 if b.size <= _DENSE_AT_MOST else 1000
    system = LinearOperator((b.size, b.size), product, dtype=b.dtype)
    return gcrotmk(system, b, rtol=_ACCURACY / 10, maxiter=cycles, m=30)[0]
