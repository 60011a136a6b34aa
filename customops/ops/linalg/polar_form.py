"""The polar decomposition, which is smooth at every matrix of full rank."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.verifying import Examples, Rng
from .common.guards import refuse, resolution
from .common.matrices import (
    MatrixOp,
    adjoint,
    column,
    common_dtype,
    hermitian_part,
    matrices,
    row,
    sample,
)
from .singular import thin_factors

__all__ = ["polar"]


@co.register("linalg.polar")
class Polar(MatrixOp):
    """A = U P, or on the left A = P U, with U orthonormal and P positive semidefinite.

    Backward: P = U^H A adds U gP to gA and A gP to gU, with gP made Hermitian; likewise on the
              left. Then gA = Y - U Y^H U, where Y is `PolarSylvester` of gU.
    Edges:    at a rank-deficient A, U jumps and P has a kink, and the derivative is refused
    Source:   differentiating A = U P and U^H U = I gives (A U^H) dU + dU (U^H A) = dA - U dA^H U
    """

    side: str = "right"

    @property
    def signature(self) -> str:
        return "(m,n)->(m,n),(n,n)" if self.side == "right" else "(m,n)->(m,n),(m,m)"

    def __post_init__(self) -> None:
        if self.side not in ("right", "left"):
            raise co.InputError(f"side must be 'right' or 'left', got {self.side!r}.")

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, Array]:
        u, s, vh = ctx.state = thin_factors(a)
        vectors = adjoint(vh) if self.side == "right" else u
        return u @ vh, hermitian_part((vectors * row(s)) @ adjoint(vectors))

    def backward(self, ctx: co.Context, gu: Array, gp: Array) -> Array:
        (a,), u = ctx.inputs, ctx.outputs[0]
        direct = 0
        if ctx.has_grad[1]:
            gp = hermitian_part(gp)
            direct, gu = (u @ gp, gu + a @ gp) if self.side == "right" else (gp @ u, gu + gp @ a)
        y = PolarSylvester()(a, gu) if ctx.higher_order else _sylvester(ctx.state, gu)
        return direct + y - _sandwich(u, y, u)

    def examples(self, rng: Rng) -> Examples:
        yield (sample(rng, 2, 3, 2),)
        yield (np.eye(2, 3),)

    @classmethod
    def variants(cls) -> Iterator[Polar]:
        yield from (cls(), cls("left"))


@co.register("linalg.polar_sylvester")
class PolarSylvester(MatrixOp):
    """The X that solves L X + X R = C, where L = A U^H and R = U^H A are the polar factors of A.

    Forward:  in the singular vectors of A, X_ij = C_ij / (s_i + s_j)
    Backward: the equation is self-adjoint, so gC = Y is this op of G; gL = -Y X^H, gR = -X^H Y
    """

    signature = "(m,n),(m,n)->(m,n)"

    def forward(self, ctx: co.Context, a: Array, c: Array) -> Array:
        return _sylvester(thin_factors(a), c).astype(common_dtype(a, c), copy=False)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        a, (x,) = ctx.inputs[0], ctx.outputs
        y = self(a, g)
        if not ctx.needs_grad[0]:
            return None, y
        u = Polar()(a)[0]
        z = self(a, _sandwich(x, y, a) + _sandwich(a, y, x))
        return _sandwich(u, z, u) - z - _sandwich(y, x, u) - _sandwich(u, x, y), y

    def examples(self, rng: Rng) -> Examples:
        yield sample(rng, 3, 2), rng.normal(size=(2, 3, 2))


def _sylvester(svd: Any, c: Array) -> Array:
    u, s, vh = svd
    problem = (
        "linalg.polar: the matrix is rank deficient (singular values {}), so its polar factors "
        "have no derivative."
    )
    deficient = s <= resolution(s.dtype) * s[..., :1]
    if isinstance(s, co.Tensor):  # compiled code cannot raise
        s = np.where(deficient, np.nan, s)
    else:
        refuse(s, deficient, problem, s)
    left, right = adjoint(u) @ c, c @ adjoint(vh)
    core = left @ adjoint(vh)
    x = u @ (core / (row(s) + column(s))) @ vh
    m, n = c.shape[-2:]
    if m > n:
        return x + ((right - u @ core) / row(s)) @ vh
    return x + u @ ((left - core @ vh) / column(s)) if m < n else x


def _sandwich(x: Array, y: Array, z: Array) -> Array:
    """x y^H z, with the square product on the shorter side."""
    m, n = y.shape[-2:]
    return (x @ adjoint(y)) @ z if co.dims.is_static((m, n)) and m < n else x @ (adjoint(y) @ z)


def polar(a: Array, side: str = "right") -> tuple[Array, Array]:
    """`(u, p)` with `a = u @ p`, or for `side="left"` `a = p @ u`, as `scipy.linalg.polar`.

    Its derivatives are right at repeated singular values, unlike those of `u @ vh` from svd.
    """
    return Polar(side)(matrices(a, "polar"))
