"""The pseudoinverse. Its rules use no singular vectors, so repeated values do them no harm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import known
from ..common.verifying import Examples, Rng
from .common.guards import hermitian_direction
from .common.matrices import (
    MatrixOp,
    adjoint,
    column,
    common_dtype,
    in_double,
    largest_entry,
    matrices,
    reciprocal,
    row,
    sample,
)
from .singular import thin_factors

__all__ = ["pinv"]

_UNSET: Any = object()


class Truncated:
    """The SVD of a matrix in double precision, and which values lie above the cutoff.

    `rcond` is the cutoff relative to the largest value. None is max(m, n) times the dtype's eps.
    """

    def __init__(self, a: Array, rcond: Any, hermitian: bool = False) -> None:
        if rcond is None:
            rcond = max(a.shape[-2:]) * np.finfo(common_dtype(a)).eps
        self.u, self.s, self.vh = thin_factors(in_double(a), hermitian)
        largest = self.s.max(axis=-1, keepdims=True, initial=0)
        self.kept = self.s > np.maximum(np.asarray(rcond)[..., None] * largest, 0)
        self.inverses = reciprocal(self.s, ~self.kept)

    def pseudoinverse(self) -> Array:
        return adjoint(self.vh) @ (column(self.inverses) * adjoint(self.u))

    def coupled(self, w: Array) -> Array:
        """The W' that solves W' = W + P W'^H N^H + N^H W'^H P. See `PinvCoupling`."""
        dropped = np.where(self.kept, 0, self.s)
        if not isinstance(dropped, co.Tensor) and not dropped.any():
            return w
        ratio = column(self.inverses) * row(dropped)
        ratio = ratio + ratio.mT
        rotated = self.vh @ w @ self.u
        change = ratio * (adjoint(rotated) + ratio * rotated) / ((1 - ratio) * (1 + ratio))
        return w + adjoint(self.vh) @ change @ adjoint(self.u)


class _Cutoff(MatrixOp):
    rcond: Any = 1e-15

    def __post_init__(self) -> None:
        if self.rcond is not None:
            self.rcond = cutoff(self.rcond)


@co.register("linalg.pinv")
class Pinv(_Cutoff):
    """P = A^+, with the singular values up to `rcond` times the largest taken as zero.

    Backward: gA = -P^H G P^H + (I - A P) G^H P P^H + P^H P G^H (I - P A), after G has passed
              through `PinvCoupling`
    Edges:    the rank is held fixed, as the cutoff holds it under small changes
    Source:   differentiate P A P = P and the symmetry of A P and P A
    """

    hermitian: bool = False

    signature = "(m,n)->(n,m)"

    def forward(self, ctx: co.Context, a: Array) -> Array:
        ctx.state = Truncated(a, self.rcond, self.hermitian)
        return ctx.state.pseudoinverse().astype(common_dtype(a), copy=False)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (a,), (p,) = ctx.inputs, ctx.outputs
        g = PinvCoupling(self.rcond)(a, g) if ctx.higher_order else ctx.state.coupled(g)
        ga = constant_rank_pullback(a, p, g)
        return hermitian_direction(ga, a, "pinv") if self.hermitian else ga

    def examples(self, rng: Rng) -> Examples:
        for shape in [(2, 4, 3), (2, 3)]:
            yield (sample(rng, *shape),)

    @classmethod
    def variants(cls) -> Iterator[Pinv]:
        yield from (cls(), cls(0.55))


def constant_rank_pullback(a: Array, p: Array, g: Array) -> Array:
    """The rule of `Pinv`, with every square product on the shorter side of A."""
    m, n = a.shape[-2:]
    if co.dims.is_static((m, n)) and m < n:
        return adjoint(constant_rank_pullback(adjoint(a), adjoint(p), adjoint(g)))
    ph, gh = adjoint(p), adjoint(g)
    pg = p @ gh
    # P P^H may overflow although the gradient does not, so one factor's scale goes elsewhere.
    scale = largest_entry(p)
    scale = np.where(scale == 0, 1, scale)
    off_range = ((gh - a @ pg) * scale) @ ((p / scale) @ ph)
    return off_range + ph @ (pg - pg @ (p @ a) - adjoint(pg))


@co.register("linalg.pinv_coupling")
class PinvCoupling(_Cutoff):
    """Corrects the derivative of P = A^+ for singular values that are cut off but not zero.

    Forward:  X solves X = W + T(X), with T(X) = P X^H N^H + N^H X^H P and N = A - A P A, the part
              of A that is cut off. In the singular vectors T swaps the entries ij and ji of a
              kept i and a dropped j and scales them by s_j / s_i, which is below 1.
    Backward: T is self-adjoint, so gW = Y is this op of G, and gA comes from <Y, dT(X)>
    Source:   P = V f(S) U^H with f(s) = 1 / s or 0; compare its divided differences with the
              derivative at constant rank
    """

    signature = "(m,n),(n,m)->(n,m)"

    def forward(self, ctx: co.Context, a: Array, w: Array) -> Array:
        shape = np.broadcast_shapes(a.mT.shape, w.shape)
        x = Truncated(a, self.rcond).coupled(w).astype(common_dtype(a, w), copy=False)
        return np.broadcast_to(x, shape)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        a, (x,) = ctx.inputs[0], ctx.outputs
        y = self(a, g)
        if not ctx.needs_grad[0]:
            return None, y
        p = Pinv(self.rcond)(a)
        pa = p @ a
        cut, xh, yh = a - a @ pa, adjoint(x), adjoint(y)
        gn = yh @ (p @ xh) + xh @ (p @ yh)
        gp = (y @ cut) @ x + (x @ cut) @ y - (adjoint(a) @ gn) @ adjoint(a)
        ga = gn - gn @ adjoint(pa) - adjoint(p) @ (adjoint(a) @ gn)
        return ga + constant_rank_pullback(a, p, self(a, gp)), y

    def examples(self, rng: Rng) -> Examples:
        yield sample(rng, 4, 3), rng.normal(size=(2, 3, 4))

    @classmethod
    def variants(cls) -> Iterator[PinvCoupling]:
        yield cls(0.55)


def cutoff(rcond: Any) -> Any:
    """`rcond` as a float, or as an array with one for each matrix."""
    array = None if isinstance(rcond, co.Tensor) else np.asarray(rcond)
    if array is None or array.dtype.kind not in "fiu" or np.isnan(array).any():
        raise co.InputError(f"rcond must be a constant real number, got {rcond!r}.")
    return array.astype(float) if array.ndim else float(array)


@co.implements(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Array:
    """The pseudoinverse. The cutoff is `rcond` or `rtol` times the largest singular value.

    It is 1e-15 by default, and max(m, n) times the dtype's eps for `rtol=None`.
    """
    a = matrices(a, "pinv", square=hermitian)
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else rtol
    elif rtol is not _UNSET:
        raise co.InputError("linalg.pinv: rcond and rtol are one setting. Pass only one.")
    op = Pinv(known(rcond, "linalg.pinv: the cutoff"), bool(hermitian))
    if np.ndim(op.rcond):
        a = co.broadcast_to(a, co.dims.broadcast_shapes(a.shape, (*op.rcond.shape, 1, 1)))
    return op(a)
