"""det and slogdet, with the first two derivatives of det right at singular matrices too."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

import customops as co
from customops import Array

from ..common.values import conj, part_dtype
from ..common.verifying import Examples, Rng, checks_on
from .common.guards import refuse
from .common.matrices import (
    MatrixOp,
    adjoint,
    column,
    common_dtype,
    diagonal,
    diagonal_matrix,
    identity,
    in_double,
    is_complex,
    lapack,
    matrices,
    per_matrix,
    row,
    sample,
)
from .singular import svdvals
from .systems import inv

__all__ = ["det", "slogdet"]

_SAFE_CONDITION = 1e6
_SAFE_LOG = 600.0


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@co.register("linalg.det")
class Det(MatrixOp):
    """det(A). Expanding along a row shows that its slope by A_ij is the cofactor C_ij."""

    signature = "(n,n)->()"
    keeps = ("inputs",)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        with lapack(a):
            return np.linalg.det(a)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return per_matrix(g) * conj(Cofactors()(ctx.inputs[0]))


@co.implements(np.linalg.det)
def det(a: Array) -> Array:
    """The determinant."""
    return Det()(matrices(a, "det", square=True))


@co.register("linalg.cofactors")
class Cofactors(MatrixOp):
    """The matrix C of cofactors.

    Forward:  det(A) A^-T where that is safe. Otherwise, with A = U S V^H,
              C = det(U V^H) conj(U) diag(p) V^T, and p_i is the product of all s but s_i.
    Backward: the Hessian of det is symmetric, so the transpose of dC is dC itself
    """

    signature = "(n,n)->(n,n)"
    keeps = ("inputs",)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        wide = in_double(a)
        result, safe = np.empty_like(wide), np.zeros(a.shape[:-2], bool)
        with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
            inverse, (sign, log) = np.linalg.inv(wide), np.linalg.slogdet(wide)
            size, spread = (np.abs(x).max((-2, -1), initial=0) for x in (wide, inverse))
            safe = (size * spread < _SAFE_CONDITION) & (np.abs(log) < _SAFE_LOG)
            result = per_matrix(sign * np.exp(log)) * inverse.mT
        if not safe.all():
            factors = _Factors(wide[~safe])
            result[~safe] = factors.restore(diagonal_matrix(diagonal(factors.products(1))))
        return result.astype(common_dtype(a), copy=False)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return conj(CofactorsSlope()(ctx.inputs[0], conj(g)))

    def examples(self, rng: Rng) -> Examples:
        yield (sample(rng, 2, 3, 3),)


@co.register("linalg.cofactors_slope")
class CofactorsSlope(MatrixOp):
    """The derivative of the cofactors of A along E.

    Forward:  for a diagonal A = S, with p_ij the product of all s but s_i and s_j,
              dC_ij = -p_ij E_ji off the diagonal and dC_ii = sum(p_ij E_jj) over j != i.
              Any other A is rotated to its singular vectors.
    Backward: by E, this op again. By A, with B = A^-1, M = B E and N = B conj(G), the conjugate
              of det(A) ((tr M tr N - tr M N) I - N tr M - M tr N + M N + N M) B, transposed.
    Edges:    that last formula cancels near a singular A, and there it is refused
    """

    signature = "(n,n),(n,n)->(n,n)"
    keeps = ("inputs",)

    def forward(self, ctx: co.Context, a: Array, e: Array) -> Array:
        factors = _Factors(in_double(a))
        products, rotated = factors.products(2), factors.rotate(e)
        slope = diagonal_matrix(np.sum(products * row(diagonal(rotated)), axis=-1))
        return factors.restore(slope - products * rotated.mT).astype(common_dtype(a, e))

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (a, e), (needs_a, needs_e) = ctx.inputs, ctx.needs_grad
        return (
            conj(_third_derivative(a, e, conj(g))) if needs_a else None,
            conj(self(a, conj(g))) if needs_e else None,
        )

    def examples(self, rng: Rng) -> Examples:
        yield sample(rng, 3, 3), rng.normal(size=(2, 3, 3))


def _third_derivative(a: Array, e: Array, f: Array) -> Array:
    s = svdvals(co.stop_gradient(a))
    floor = float(np.cbrt(np.finfo(s.dtype).eps)) * np.max(s, axis=-1, keepdims=True, initial=0)
    problem = (
        "linalg.det: the matrix is nearly singular (singular values {}), and there only the "
        "first two derivatives are implemented."
    )
    b = inv(refuse(a, row(s <= floor), problem, row(s)))
    m, n = b @ e, b @ f
    mn = m @ n
    trace_m, trace_n, trace_mn = (per_matrix(np.sum(diagonal(x), axis=-1)) for x in (m, n, mn))
    mixed = (mn + n @ m - trace_m * n - trace_n * m) @ b
    return per_matrix(det(a)) * (mixed + (trace_m * trace_n - trace_mn) * b).mT


class _Factors:
    """A = R U S V^H C, where the diagonal R and C are powers of two that balance A.

    Scales stay in integer exponents until the end, so nothing overflows before the result does.
    """

    def __init__(self, a: Array) -> None:
        self.finite = np.isfinite(a).all((-2, -1), keepdims=True)
        a = np.where(self.finite, a, 0)
        rows = np.frexp(np.abs(a).max(-1, keepdims=True, initial=0))[1]
        columns = np.frexp(np.abs(_ldexp(a, -rows)).max(-2, keepdims=True, initial=0))[1]
        self.exponents = rows + columns
        with lapack(a):
            self.u, s, self.vh = np.linalg.svd(_ldexp(a, -self.exponents))
        self.zero = (s == 0).astype(int)
        self.logs = np.log2(np.where(s == 0, 1, s))
        total = self.logs.sum(-1)
        whole = np.round(total).astype(int)
        self.fraction = per_matrix(total - whole)
        self.scale = per_matrix(whole + diagonal(self.exponents).sum(-1))

    def products(self, count: int) -> Array:
        """The products of all s but s_i and s_j, over 2**scale: for i = j if `count` is 1, and
        for i != j if it is 2. The other entries are zero."""
        same = np.eye(self.logs.shape[-1], dtype=bool)
        logs, zeros = (column(x) + np.where(same, 0, row(x)) for x in (self.logs, self.zero))
        kept = (zeros == per_matrix(self.zero.sum(-1))) & (same == (count == 1))
        return np.exp2(np.where(kept, self.fraction - logs, -np.inf))

    def rotate(self, e: Array) -> Array:
        return adjoint(self.u) @ _ldexp(in_double(e), -self.exponents) @ adjoint(self.vh)

    def restore(self, cofactors: Array) -> Array:
        sign = per_matrix(np.linalg.slogdet(self.u @ self.vh).sign)
        balanced = sign * (conj(self.u) @ cofactors @ conj(self.vh))
        return np.where(self.finite, _ldexp(balanced, self.scale - self.exponents), np.nan)


def _ldexp(x: Array, exponents: Array) -> Array:
    if not is_complex(x):
        return np.ldexp(x, exponents)
    result = np.ldexp(x.real, exponents).astype(x.dtype)
    result.imag = np.ldexp(x.imag, exponents)
    return result


@co.register("linalg.slogdet")
class Slogdet(MatrixOp):
    """The sign z and the logarithm l of the absolute value of det(A).

    Backward: gA = (gl + i Im(conj(z) gz)) A^-H
    Edges:    for a singular A, l is -inf, and a cotangent other than zero raises
    Source:   d log det A = tr(A^-1 dA) = dl + dz / z, of which the second term is imaginary
    """

    signature = "(n,n)->(),()"
    checks = checks_on(a=co.domains.invertible)

    def infer_outputs(self, a: co.Spec) -> tuple[co.Spec, co.Spec]:
        sign, log = super().infer_outputs(a)
        return sign, co.Spec(log.shape, part_dtype(log.dtype))

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, ...]:
        with lapack(a):
            return tuple(np.linalg.slogdet(a))

    def backward(self, ctx: co.Context, g_sign: Array, g_log: Array) -> tuple[Array]:
        (a,), (sign, _) = ctx.inputs, ctx.outputs
        singular, used = per_matrix(sign == 0), per_matrix(g_log != 0)
        if is_complex(a):
            used = used | per_matrix(g_sign != 0)
            g_log = g_log + 1j * np.imag(conj(sign) * g_sign)
        elif not ctx.has_grad[1]:
            return (None,)
        problem = (
            "linalg.slogdet: the matrix is singular, so logabsdet is -inf and has no derivative. "
            "det has one there."
        )
        weight = refuse(per_matrix(g_log), singular & used, problem)
        weight = refuse(weight, singular, problem, stage="nonzero derivative")
        return (weight * adjoint(inv(np.where(singular, identity(a.shape[-1], a.dtype), a))),)


@co.implements(np.linalg.slogdet)
def slogdet(a: Array) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its absolute value."""
    return SlogdetResult(*Slogdet()(matrices(a, "slogdet", square=True)))


@co.lowering("formula", Cofactors)
def _by_svd(op: Cofactors, a: Array) -> Array:
    """The way that is right at singular matrices too, since traced code cannot choose."""
    factors = _Factors(in_double(a))
    return factors.restore(diagonal_matrix(diagonal(factors.products(1)))).astype(common_dtype(a))
