"""Matrix equations: Sylvester's, Lyapunov's and Riccati's, and the square root and logarithm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.verifying import Examples, Rng, checks_on
from .common.guards import noise
from .common.matrices import (
    MatrixOp,
    adjoint,
    check_finite,
    common_dtype,
    hermitian_part,
    identity,
    in_double,
    is_complex,
    lapack,
    largest_entry,
    sample,
)
from .systems import inv, solve


class _Schur:
    """The Schur forms of A and B, which solve A X + X B = C and its adjoint for any C."""

    def __init__(self, a: Array, b: Array) -> None:
        from scipy.linalg import get_lapack_funcs, schur

        check_finite(a)
        check_finite(b, "b")
        self.left = schur(a)
        self.mirrored = np.array_equal(b, adjoint(a))
        self.right = self.left if self.mirrored or np.array_equal(a, b) else schur(b)
        self.trsyl = get_lapack_funcs("trsyl", (a,))

    def solve(self, c: Array, back: bool = False) -> Array:
        (r, u), (s, v) = self.left, self.right
        if not c.size:
            return c.astype(r.dtype)
        trana, tranb = "NC"[back], "NC"[back != self.mirrored]
        y, scale, info = self.trsyl(r, s, adjoint(u) @ c @ v, trana, tranb)
        if info:
            raise co.LinAlgError(
                "the equation A X + X B = C is singular: an eigenvalue of A and one of B add up to "
                "zero. So it is for the derivative of the square root of a singular matrix."
            )
        return u @ (y / scale) @ adjoint(v)


@co.register("linalg.solve_sylvester")
class Sylvester(MatrixOp):
    """The X that solves A X + X B = Q.

    Backward: gQ solves A^H Y + Y B^H = G with the same Schur forms; gA = -Y X^H and gB = -X^H Y
    Source:   A dX + dX B = dQ - dA X - X dB
    """

    signature = "(m,m),(n,n),(m,n)->(m,n)"
    vectorized = False

    def forward(self, ctx: co.Context, a: Array, b: Array, q: Array) -> Array:
        dtype = common_dtype(a, b, q)
        ctx.state = _Schur(in_double(a.astype(dtype)), in_double(b.astype(dtype)))
        return ctx.state.solve(q).astype(dtype)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array, Array]:
        (a, b, _), (x,) = ctx.inputs, ctx.outputs
        y = self(adjoint(a), adjoint(b), g) if ctx.higher_order else ctx.state.solve(g, back=True)
        return -y @ adjoint(x), -adjoint(x) @ y, y

    def examples(self, rng: Rng) -> Examples:
        yield _dominant(rng, 3), _dominant(rng, 2), rng.normal(size=(3, 2))


def _dominant(rng: Rng, size: int) -> Array:
    return sample(rng, size, size) + 4 * np.eye(size)


def lyapunov(a: Array, q: Array) -> Array:
    """The X that solves A X + X A^H = Q."""
    return Sylvester()(a, adjoint(a), q)


def discrete_lyapunov(a: Array, q: Array) -> Array:
    """The X that solves X - A X A^H = Q. With R = (A + I)^-1, I - 2 R has the continuous one."""
    eye = identity(a.shape[-1], common_dtype(a))
    r = inv(a + eye)
    return lyapunov(eye - 2 * r, -2 * r @ q @ adjoint(r))


@co.register("linalg.solve_riccati")
class Riccati(MatrixOp):
    """The stabilizing solution X of the algebraic Riccati equation, continuous or `discrete`.

    Backward: with the gain K and the closed loop C = A - B K, gQ = P solves C P + P C^H = -G, or
              P - C P C^H = G. Then gA = 2 X P, or 2 X C P; gB = -gA K^H; gR = K P K^H.
    Source:   X is stationary in K, and for a fixed K it solves a Lyapunov equation in C
    """

    discrete: bool = False

    signature = "(n,n),(n,m),(n,n),(m,m)->(n,n)"
    vectorized = False
    checks = checks_on(q=co.domains.positive_definite, r=co.domains.positive_definite)

    def forward(self, ctx: co.Context, a: Array, b: Array, q: Array, r: Array) -> Array:
        from scipy.linalg import solve_continuous_are, solve_discrete_are

        solver = solve_discrete_are if self.discrete else solve_continuous_are
        q, r = (hermitian_part(in_double(x)) for x in (q, r))
        with lapack(a, b):
            return solver(in_double(a), in_double(b), q, r).astype(common_dtype(*ctx.specs))

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        (a, b, _, r), (x,), g = ctx.inputs, ctx.outputs, hermitian_part(g)
        bx, r = adjoint(b) @ x, hermitian_part(r)
        gain = solve(r + bx @ b, bx @ a) if self.discrete else solve(r, bx)
        loop = a - b @ gain
        p = discrete_lyapunov(loop, g) if self.discrete else lyapunov(loop, -g)
        ga = 2 * (x @ loop if self.discrete else x) @ p
        return ga, -ga @ adjoint(gain), p, gain @ p @ adjoint(gain)

    def examples(self, rng: Rng) -> Examples:
        yield sample(rng, 3, 3) / 3, sample(rng, 3, 2), np.diag([1.0, 2, 3]), np.diag([2.0, 1])

    @classmethod
    def variants(cls) -> Iterator[Riccati]:
        yield from (cls(False), cls(True))


class _PrincipalBranch(MatrixOp):
    signature = "(n,n)->(n,n)"
    vectorized = False

    def examples(self, rng: Rng) -> Examples:
        yield (_dominant(rng, 3),)
        yield (2 * np.eye(2),)

    def _result(self, function: Any, a: Array) -> Array:
        """`function(a)`, for an `a` at which it is smooth and of the same kind, real or complex."""
        check_finite(a)
        w = np.linalg.eigvals(in_double(a))
        on_cut = (w.real < 0) & (np.abs(w.imag) <= noise(w.dtype) * np.abs(w))
        if on_cut.any():
            raise co.LinAlgError(
                f"the eigenvalue {w[on_cut][0].real:.6g} lies on the negative real axis, across "
                "which the function jumps. If it is rounding, add a small multiple of the identity."
            )
        y = function(in_double(a)) if a.size else a
        return (y if is_complex(a) else y.real).astype(common_dtype(a))


@co.register("linalg.sqrtm")
class Sqrtm(_PrincipalBranch):
    """The principal X with X X = A. From X dX + dX X = dA, gA solves X^H Y + Y X^H = G."""

    keeps = ("outputs",)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        from scipy.linalg import sqrtm

        return self._result(sqrtm, a)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        xh = adjoint(ctx.outputs[0])
        return Sylvester()(xh, xh, g)


@co.register("linalg.logm")
class Logm(_PrincipalBranch):
    """The principal logarithm. gA is the upper right block of log([[A^H, G], [0, A^H]])."""

    keeps = ("inputs",)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        from scipy.linalg import logm

        return self._result(logm, a)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return self._along(adjoint(ctx.inputs[0]), g)

    def jvp(self, ctx: co.Context, da: Array) -> Array:
        return self._along(ctx.inputs[0], da)

    def _along(self, a: Array, e: Array) -> Array:
        size, n = largest_entry(e) / largest_entry(a), a.shape[-1]
        size = np.where(size == 0, 1, size)  # E must not decide how many square roots are taken
        return self(np.block([[a, e / size], [np.zeros_like(a), a]]))[:n, n:] * size
