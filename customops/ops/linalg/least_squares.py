"""Least squares: lstsq and legacy_lstsq."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.layout import exceeds
from ..common.values import conj, part_dtype, squared_magnitude
from ..common.verifying import Examples, Rng
from ..shape.padding import zero_padded
from .common.guards import refuse
from .common.householder import Householder
from .common.matrices import (
    MatrixOp,
    System,
    adjoint,
    as_columns,
    check_finite,
    column,
    common_dtype,
    from_columns,
    in_double,
    matrices,
    outer,
    row,
    sample,
)
from .common.spectra import columns_used
from .orthogonal import Qr, complement_pullback, q_pullback
from .pseudoinverse import Pinv, PinvCoupling, Truncated, constant_rank_pullback, cutoff
from .singular import Svd, values_pullback

__all__ = ["legacy_lstsq", "lstsq"]

_EPS = float(np.finfo(np.float64).eps)


@co.register("linalg.lstsq")
class Lstsq(System):
    """X = A^+ B, the squared residuals, the rank and the singular values.

    Backward: with P = A^+ and the residual R = B - A X, gB = P^H G and
              gA = -gB X^H + R (P gB)^H + P^H X (G - P A G)^H,
              which is the rule of pinv for the cotangent G B^H. The squared residuals add
              2 R to gB and -2 R X^H to gA, times their cotangent.
    Edges:    as for pinv, the rank is held fixed and repeated singular values do no harm
    """

    rcond: Any = None

    signature = "(m,n),(m,k?)->(n,k?),(r),(),(p)"

    def __post_init__(self) -> None:
        if self.rcond is not None:
            self.rcond = cutoff(self.rcond)
            if not isinstance(self.rcond, float):
                raise co.InputError(f"rcond must be one number, got shape {self.rcond.shape}.")

    def infer_outputs(self, a: co.Spec, b: co.Spec) -> tuple[co.Spec, ...]:
        x, _, rank, _ = super().infer_outputs(a, b)
        (m, n), k, real = a.shape[-2:], b.shape[-1] if b.ndim > 1 else 1, part_dtype(x.dtype)
        return (
            x,
            co.Spec((*rank.shape, k * exceeds(m, n)), real),
            co.Spec(rank.shape, np.int32),
            co.Spec((*rank.shape, co.dims.minimum(m, n)), real),
        )

    def forward(self, ctx: co.Context, a: Array, b: Array) -> tuple[Array, ...]:
        dtype, (m, n), rcond = common_dtype(a, b), a.shape[-2:], self._cutoff()
        a, columns = (in_double(x.astype(dtype, copy=False)) for x in (a, as_columns(b, b)))
        rcond = _EPS * max(m, n) if rcond is None else rcond
        by_qr = None if isinstance(a, co.Tensor) else _FitByQr.attempt(a, columns, rcond)
        ctx.state = fit = by_qr or _FitBySvd(a, columns, rcond)
        leading, real = fit.x.shape[:-2], part_dtype(dtype)
        return (
            from_columns(fit.x.astype(dtype, copy=False), b),
            (fit.squares if m > n else np.empty((*leading, 0))).astype(real),
            np.broadcast_to(fit.rank, leading).astype(np.int32),
            np.broadcast_to(fit.s, (*leading, min(m, n))).astype(real),
        )

    def backward(
        self, ctx: co.Context, gx: Array, g_squares: Array, _: None, gs: Array
    ) -> tuple[Array, Array]:
        (a, b), (needs_a, _needs_b) = ctx.inputs, ctx.needs_grad
        columns, gx = as_columns(b, b), as_columns(gx, b)
        weights = None
        if ctx.has_grad[1] and g_squares.shape[-1] != 0:
            weights = 2 * row(_padded(g_squares, columns.shape[-1]))
        if ctx.higher_order:
            x = as_columns(ctx.outputs[0], b)
            ga, gb = self._traced_pullback(a, columns, x, gx, weights, needs_a)
        else:
            ga, gb = ctx.state.pullback(gx, weights, needs_a)
        if ctx.has_grad[3] and needs_a:
            gs = co.sum_to(gs, (*a.shape[:-2], gs.shape[-1]))
            if ctx.higher_order:
                u, s, vh = Svd(False)(a)
                ga = ga + values_pullback(u, s, vh, gs, "svdvals")
            else:
                ga = ga + ctx.state.values_pullback(gs)
        return ga, from_columns(gb, b)

    def _traced_pullback(
        self, a: Array, b: Array, x: Array, gx: Array, weights: Array, needs_a: bool
    ) -> tuple[Array, Array]:
        a, rcond = a.astype(x.dtype, copy=False), self._cutoff()
        wide = in_double(a)  # so that the rank is the one that forward found
        return solution_pullback(
            a, b, x, Pinv(rcond)(wide), gx, weights, lambda g: PinvCoupling(rcond)(wide, g), needs_a
        )

    def _cutoff(self) -> float | None:
        """As in LAPACK, a cutoff outside (0, 1) stands for the rounding unit."""
        return self.rcond if self.rcond is None or 0 < self.rcond < 1 else _EPS / 2

    def examples(self, rng: Rng) -> Examples:
        yield sample(rng, 2, 4, 3), rng.normal(size=(4, 2))
        yield sample(rng, 2, 3), rng.normal(size=2)

    @classmethod
    def variants(cls) -> Iterator[Lstsq]:
        yield from (cls(), cls(0.55))


def _padded(g: Array, size: co.dims.Size) -> Array:
    """The cotangent of the residuals, with zeros if symbolic sizes leave it empty."""
    return g if g.shape[-1] == size else zero_padded(g, -1, 0, size)[..., :size]


def solution_pullback(
    a: Array, b: Array, x: Array, p: Array, gx: Array, weights: Array, couple: Any, needs_a: bool
) -> tuple[Array, Array]:
    """The gradients through X = P B and the weighted squared residuals, by the rule of pinv."""
    pull = 0
    if weights is not None:
        pull = (b - a @ x) * weights
        gx = gx - adjoint(a) @ pull
    gb = adjoint(p) @ gx + pull
    if not needs_a:
        return None, gb
    ga = co.sum_to(constant_rank_pullback(a, p, couple(outer(gx, b, a))), a.shape)
    return ga if weights is None else ga - co.sum_to(outer(pull, x, a), a.shape), gb


class _FitBySvd:
    """The general case, on plain arrays: stacks, any shape and any rank."""

    def __init__(self, a: Array, b: Array, rcond: float) -> None:
        self.a, self.b, self.svd = a, b, Truncated(a, rcond)
        self.s, self.rank = self.svd.s, self.svd.kept.sum(axis=-1)
        parts = adjoint(self.svd.u) @ b
        self.x = adjoint(self.svd.vh) @ (column(self.svd.inverses) * parts)
        self.squares = _squares(b - self.svd.u @ (column(self.svd.kept) * parts))

    def pullback(self, gx: Array, weights: Array, needs_a: bool) -> tuple[Array, Array]:
        p = self.svd.pseudoinverse()
        return solution_pullback(self.a, self.b, self.x, p, gx, weights, self.svd.coupled, needs_a)

    def values_pullback(self, gs: Array) -> Array:
        return values_pullback(self.svd.u, self.s, self.svd.vh, gs, "svdvals")


class _FitByQr:
    """One large matrix of full column rank, where P = R^-1 Q^H."""

    def __init__(self, qr: Householder, s: Array, b: Array) -> None:
        self.qr, self.s, self.rank = qr, s, len(s)
        head, self.tail = np.split(qr.rotate(b, back=True), [self.rank])
        self.x, self.squares = qr.solve(head), _squares(self.tail)
        self.values_pullback = qr.values_pullback

    @classmethod
    def attempt(cls, a: Array, b: Array, rcond: float) -> _FitByQr | None:
        """The fit, if this is the case for it."""
        if b.ndim > 2 or not b.size or not (qr := Householder.attempt(a)):
            return None
        s = qr.singular_values()
        return cls(qr, s, b) if s[-1] > rcond * s[0] else None

    def pullback(self, gx: Array, weights: Array, needs_a: bool) -> tuple[Array, Array]:
        n, k = self.x.shape
        rotated = np.zeros((n + len(self.tail), 2 * k), self.x.dtype, order="F")
        rotated[:n, :k] = head = self.qr.solve(gx, back=True)
        rotated[n:, k:] = self.tail
        if weights is not None:
            rotated[n:, :k] = self.tail * weights
        both = self.qr.rotate(rotated)  # gB and the residual, side by side
        if not needs_a:
            return None, both[:, :k]
        partners = np.concatenate([-self.x, self.qr.solve(head)], axis=1)
        return self.qr.product(conj(partners), both.T).T, both[:, :k]


def _squares(residual: Array) -> Array:
    return np.sum(squared_magnitude(residual), axis=-2)


@co.implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution of least norm: `(x, residuals, rank, singular_values)`.

    `a` and `b` may be stacks, and `b` is one vector if it is 1-D. There are squared residuals
    whenever m > n, whatever the rank.
    """
    return Lstsq(rcond)(matrices(a, "lstsq"), b)


@co.register("linalg.legacy_lstsq")
class LegacyLstsq(MatrixOp):
    """LAPACK's gels for an A of full rank: the solution, and the packed QR or LQ factors.

    Forward:  for a tall A = Q R the solution has m rows: X, and below it T = Q2^H B
    Backward: X as for lstsq. T adds Q2 gT to gB, and gives Q2 the cotangent B gT^H.
    Edges:    a cotangent other than zero for the packed factors raises
    """

    signature = "(m,k?),(m,n)->(p,q),(m,n)"

    def infer_outputs(self, b: co.Spec, a: co.Spec) -> tuple[co.Spec, co.Spec]:
        packed = super().infer_outputs(b, a)[1]
        shape = (co.dims.maximum(*a.shape[-2:]), b.shape[-1] if b.ndim > 1 else 1)
        return co.Spec(packed.shape[:-2] + shape, packed.dtype), packed

    def forward(self, ctx: co.Context, b: Array, a: Array) -> tuple[Array, Array]:
        from scipy.linalg import get_lapack_funcs

        check_finite(a)
        specs = self.infer_outputs(co.Spec.of(b), co.Spec.of(a))
        solution, packed = (in_double(np.zeros(spec.shape, spec.dtype)) for spec in specs)
        solution[..., : a.shape[-2], :], packed[...] = as_columns(b, b), a
        gels = get_lapack_funcs("gels", (packed,))
        for i in np.ndindex(packed.shape[:-2]) if packed.size else ():
            k = solution.shape[-1]
            sides = solution[i] if k else np.zeros((solution.shape[-2], 1))
            factors, x, info = gels(packed[i], sides, lwork=64 * sum(sides.shape))
            if info or not factors.any():
                raise co.LinAlgError("a does not have full rank. Use lstsq, which takes any rank.")
            packed[i], solution[i] = factors, x[:, :k]
        return solution.astype(specs[0].dtype), packed.astype(specs[1].dtype)

    def backward(self, ctx: co.Context, g: Array, g_packed: Array) -> tuple[Array, Array]:
        (b, a), solution = ctx.inputs, ctx.outputs[0]
        if ctx.has_grad[1]:
            problem = (
                "linalg.legacy_lstsq: the packed QR factors have no derivative rule. Use "
                "np.linalg.qr(a), or co.stop_gradient on them."
            )
            g = refuse(g, np.any(g_packed != 0, axis=(-2, -1), keepdims=True), problem)
        a, columns, (m, n) = a.astype(g.dtype, copy=False), as_columns(b, b), a.shape[-2:]
        x, gx, g_tail = solution[..., :n, :], g[..., :n, :], g[..., n:, :]
        needs_a = ctx.needs_grad[1]
        ga, gb = solution_pullback(a, columns, x, Pinv(0)(a), gx, None, lambda gp: gp, needs_a)
        if exceeds(m, n) != 0 and (ctx.higher_order or g_tail.any()):
            k, (q, r) = co.dims.minimum(m, n), Qr("complete")(a)
            gb = gb + q[..., k:] @ g_tail
            if needs_a:
                g1 = complement_pullback(q, outer(columns, g_tail, a))
                through_q = q_pullback(q[..., :k], r, g1, columns_used(g1))
                ga = ga + co.sum_to(through_q, a.shape)
        return from_columns(gb, b), ga

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=(2, 4, 2)), sample(rng, 4, 2)
        yield rng.normal(size=2), sample(rng, 2, 3)


def legacy_lstsq(b: Array, a: Array) -> tuple[Array, Array]:
    """`(solution, qr)` as the `torch.lstsq` of old gave them, for an `a` of full rank.

    The first n rows of `solution` solve the problem. For m > n the squares of the others sum to
    each column's residual. `qr` holds LAPACK's packed factors, and has no derivative.
    """
    a, b = matrices(a, "legacy_lstsq"), co.as_value(b, "linalg.legacy_lstsq: b")
    return LegacyLstsq()(as_columns(b, b), a)
