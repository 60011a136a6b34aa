"""The singular value decomposition: svd, legacy_svd and svdvals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

import customops as co
from customops import Array

from ..common.layout import exceeds, full
from ..common.values import part_dtype
from ..common.verifying import Examples, Rng
from .common.guards import hermitian_direction, noise, refuse
from .common.householder import Householder
from .common.matrices import (
    MatrixOp,
    adjoint,
    check_finite,
    column,
    common_dtype,
    diagonal_matrix,
    in_double,
    is_complex,
    lapack,
    matrices,
    reciprocal,
    row,
    sample,
    skew_part,
)
from .common.references import completed, keeping_real, mirrored
from .common.spectra import (
    Spectrum,
    columns_used,
    phase_slope,
    separated,
    significant,
    without_phase,
)
from .orthogonal import Qr, basis_pullback, can_turn, q_pullback, turn

__all__ = ["legacy_svd", "svd", "svdvals"]

_WORTH_QR = 1.5  # the ratio of the sides from which it pays to start with QR
_ZERO = (
    "linalg.svd: the singular values {} are zero to working precision, so the vectors that the "
    "loss uses have no derivative. A loss of the other vectors has a gradient in reverse mode. "
    "Otherwise use svdvals, pinv or lstsq, or co.ops.linalg.eigh_function of a^H a."
)
_BASIS = (
    "linalg.svd: with full_matrices=True the extra vectors are an arbitrary basis of a null "
    "space, whose derivative is not known for this matrix. Pass full_matrices=False, or use "
    "reverse mode and a loss of their span, such as one of u2 @ u2.T."
)


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class _Singular(MatrixOp):
    def examples(self, rng: Rng) -> Examples:
        for shape in [(5, 3), (2, 2, 3)]:
            yield (sample(rng, *shape),)


@co.register("linalg.svd")
class Svd(_Singular):
    """A = U S V^H. Below, U and V hold the first k = min(m, n) vectors.

    Backward: with J and K the skew parts of U^H gU and V^H gV,
              gA = U (diag(gs) + (J + K) / (s_j - s_i) + (J - K) / (s_j + s_i)) V^H
                   + (I - U U^H) gU S^-1 V^H + U S^-1 gV^H (I - V V^H).
              Extra columns U2 stay orthogonal to U, which adds -U2 gU2^H U to gU; likewise V2.
    Edges:    see `Spectrum` for repeated values and `without_phase` for complex vectors. The
              vector of a zero value has no derivative on the longer side of A.
    Source:   U^H dA V = dS + (U^H dU) S - S (V^H dV), whose entries ij and ji are solved together
    """

    full_matrices: bool = True
    hermitian: bool = False

    signature = "(m,n)->(m,p),(k),(q,n)"

    def infer_outputs(self, a: co.Spec) -> tuple[co.Spec, ...]:
        (*leading, m, n), dtype = a.shape, common_dtype(a)
        s = Svdvals().infer_outputs(a)
        p, q = (m, n) if self.full_matrices else s.shape[-1:] * 2
        return co.Spec((*leading, m, p), dtype), s, co.Spec((*leading, q, n), dtype)

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, ...]:
        u, s, vh = factor(a, self.full_matrices, self.hermitian)
        return u, separated(s, ctx, 0), vh

    def backward(self, ctx: co.Context, gu: Array, gs: Array, gvh: Array) -> Array:
        return self._pullback(ctx.inputs[0], ctx.outputs, (gu, gs, gvh), ctx.has_grad)

    def jvp(self, ctx: co.Context, da: Array) -> Sequence[Array]:
        return self._pushforward(ctx.inputs[0], ctx.outputs, da, ctx.has_grad)

    def _pullback(
        self, a: Array, outputs: Sequence[Array], g: Sequence[Array], wanted: Sequence[bool]
    ) -> Array:
        (u, s, vh), (gu, gs, gvh) = outputs, g
        k = s.shape[-1]
        if wanted[0] or wanted[2]:
            left = _Side(a, u, gu, wanted[0])
            right = _Side(adjoint(a), adjoint(vh), adjoint(gvh), wanted[2])
            ga = _vectors_pullback(left, s, right, gs)
        else:
            ga = values_pullback(u[..., :k], s, vh[..., :k, :], gs, "svd")
        return hermitian_direction(ga, a, "svd") if self.hermitian else ga

    def _pushforward(
        self, a: Array, outputs: Sequence[Array], da: Array, wanted: Sequence[bool]
    ) -> Sequence[Array]:
        """The pullback, transposed. Unlike a loss, a tangent always shows the turn of a basis."""
        ones = [full(y.shape, 1, y.dtype) for y in outputs]
        _, transposed = co.vjp(lambda *g: self._pullback(a, outputs, g, wanted), *ones)
        du, ds, dvh = transposed(da)
        k = outputs[1].shape[-1]
        if wanted[0] and can_turn(u2 := outputs[0][..., k:]) != 0:
            du = refuse(du, _Completion(a, u2).unknown, _BASIS)
        if wanted[2] and can_turn(v2 := adjoint(outputs[2][..., k:, :])) != 0:
            dvh = refuse(dvh, _Completion(adjoint(a), v2).unknown, _BASIS)
        return du, ds, dvh

    def reference(self, a: Array) -> tuple[Array, ...]:
        import jax.numpy as jnp

        (m, n), a = a.shape[-2:], mirrored(a, False) if self.hermitian else a
        u, s, vh = jnp.linalg.svd(a, False, hermitian=self.hermitian)
        v = vh.conj().mT
        turn = keeping_real((v if m >= n else u)[..., :1, :])
        u, v = u * turn, v * turn
        if self.full_matrices:
            u, v = completed(u, a), completed(v, a.conj().mT)
        return u, s, v.conj().mT

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls(True), cls(False))


class _Completion:
    """The complete QR of A, whose extra columns LAPACK also takes for U2 if A is tall enough."""

    def __init__(self, a: Array, u2: Array) -> None:
        q, self.r = Qr("complete")(a)
        k = co.dims.minimum(*a.shape[-2:])
        self.q1, self.q2 = q[..., :k], q[..., k:]
        differs = np.abs(co.stop_gradient(self.q2 - u2)) > noise(a.dtype)
        self.unknown = np.any(differs, axis=(-2, -1), keepdims=True) * can_turn(u2) != 0


class _Side:
    """The left vectors of `a` with their cotangent. The right ones are the left ones of a^H."""

    def __init__(self, a: Array, u: Array, g: Array, wanted: bool) -> None:
        m, k = a.shape[-2], co.dims.minimum(*a.shape[-2:])
        self.a, self.longer = a, exceeds(m, k)
        self.u, self.g, self.u2, self.g2 = u[..., :k], g[..., :k], u[..., k:], g[..., k:]
        self.used = columns_used(self.g)
        self.extra = wanted and self.u2.shape[-1] != 0
        if self.extra and not isinstance(g, co.Tensor) and not isinstance(u, co.Tensor):
            self.extra = bool(self.g2.any())

    def outside(self, products: Array, other: Array, spectrum: Spectrum) -> Array:
        """The part of the gradient that comes from vectors leaving the span of U."""
        g, used = self.g - self.u @ products, self.used
        if self.extra:
            g = g - self.u2 @ (adjoint(self.g2) @ self.u)
            used = used | np.any(self.g2 != 0, axis=(-2, -1))[..., None]
        g = refuse(g, row((spectrum.zero & used) * self.longer != 0), _ZERO, row(spectrum.w))
        ga = (g * row(reciprocal(spectrum.w, spectrum.zero) * self.longer)) @ adjoint(other)
        if not self.extra or can_turn(self.u2) == 0:
            return ga
        qr, (k, turns) = _Completion(self.a, self.u2), turn(self.u2, self.g2)
        k = np.where(qr.unknown, 0, refuse(k, qr.unknown & turns, _BASIS))
        g1 = basis_pullback(qr.q1, qr.q2, k, turns & ~qr.unknown)
        return ga + q_pullback(qr.q1, qr.r, g1, turns[..., 0])


def _vectors_pullback(left: _Side, s: Array, right: _Side, gs: Array) -> Array:
    spectrum, m = Spectrum(s, "svd"), left.u.shape[-2]
    left.g = spectrum.checked(left.g, gs, left.used | right.used)
    # Only in a real square matrix does a single singular value pass smoothly through zero.
    kink = spectrum.zero * (is_complex(left.u) + left.longer + right.longer) != 0
    hidden = kink & (np.abs(gs) > significant(gs))
    if is_complex(left.u):  # a pair of vectors shares one phase: V's first row is real, or U's
        vectors = np.concatenate([left.u, right.u], axis=-2)
        g = np.concatenate([left.g, right.g], axis=-2)
        g = without_phase(vectors, g, m * (1 - right.longer), spectrum)
        left.g, right.g = g[..., :m, :], g[..., m:, :]
        opposite = np.concatenate([left.u, -right.u], axis=-2)
        hidden = hidden | (kink & phase_slope(opposite, g)[1])

    on_left, on_right = adjoint(left.u) @ left.g, adjoint(right.u) @ right.g
    j, k = skew_part(on_left), skew_part(on_right)
    inverse_sums = reciprocal(row(s) + column(s), row(spectrum.zero) & column(spectrum.zero))
    core = diagonal_matrix(gs) + (j + k) * spectrum.inverse_gaps() + (j - k) * inverse_sums
    core = spectrum.last_order(refuse(core, row(hidden), _ZERO, row(s)), kink)

    ga = left.u @ core @ adjoint(right.u)
    if left.longer != 0:
        ga = ga + left.outside(on_left, right.u, spectrum)
    if right.longer != 0:
        ga = ga + adjoint(right.outside(on_right, left.u, spectrum))
    return ga


def values_pullback(u: Array, s: Array, vh: Array, gs: Array, what: str) -> Array:
    """U diag(gs) V^H. A singular value has a kink at 0, like abs, and its slope there is 0."""
    if isinstance(u, co.Tensor):
        spectrum = Spectrum(s, what)
        u = spectrum.last_order(u, spectrum.zero)
    return (u * row(np.where(s == 0, 0, gs))) @ vh


def factor(a: Array, full_matrices: bool = False, hermitian: bool = False) -> tuple[Array, ...]:
    """The SVD of a plain array."""
    with lapack(a):
        check_finite(a)  # LAPACK may never return otherwise
        return tuple(np.linalg.svd(a, full_matrices, hermitian=hermitian))


@co.register("linalg.legacy_svd")
class LegacySvd(Svd):
    """The same decomposition as (s, U, V)."""

    full_matrices: bool = False

    signature = "(m,n)->(k),(m,p),(n,q)"

    def infer_outputs(self, a: co.Spec) -> tuple[co.Spec, ...]:
        u, s, vh = super().infer_outputs(a)
        return s, u, co.Spec((*vh.shape[:-2], vh.shape[-1], vh.shape[-2]), vh.dtype)

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, ...]:
        return _swapped(super().forward(ctx, a))

    def backward(self, ctx: co.Context, *g: Array) -> Array:
        s, u, v = ctx.has_grad
        return self._pullback(ctx.inputs[0], _swapped(ctx.outputs), _swapped(g), (u, s, v))

    def jvp(self, ctx: co.Context, da: Array) -> Sequence[Array]:
        s, u, v = ctx.has_grad
        return _swapped(self._pushforward(ctx.inputs[0], _swapped(ctx.outputs), da, (u, s, v)))

    def reference(self, a: Array) -> tuple[Array, ...]:
        u, s, vh = super().reference(a)
        return s, u, vh.conj().mT

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield cls()


def _swapped(parts: Sequence[Array]) -> tuple[Array, ...]:
    """(U, s, V^H) as (s, U, V), and back."""
    return parts[1], parts[0], adjoint(parts[2])


@co.register("linalg.svdvals")
class Svdvals(_Singular):
    """The singular values. Backward: gA = U diag(gs) V^H, as for svd."""

    signature = "(m,n)->(k)"
    keeps = ("inputs",)

    def infer_outputs(self, a: co.Spec) -> co.Spec:
        k = co.dims.minimum(*a.shape[-2:])
        return co.Spec((*a.shape[:-2], k), part_dtype(common_dtype(a)))

    def forward(self, ctx: co.Context, a: Array) -> Array:
        if not ctx.needs_grad[0]:
            with lapack(a):
                check_finite(a)
                return np.linalg.svdvals(a)
        short, long = sorted(a.shape[-2:])
        tall = in_double(a if long == a.shape[-2] else a.mT)
        if long >= _WORTH_QR * short and (qr := Householder.attempt(tall)):
            ctx.state = qr
            return qr.svd[1].astype(part_dtype(common_dtype(a)), copy=False)
        ctx.state = factor(a)
        return ctx.state[1]

    def backward(self, ctx: co.Context, gs: Array) -> Array:
        (a,) = ctx.inputs
        factors = Svd(False)(a) if ctx.higher_order else ctx.state
        if isinstance(factors, Householder):
            ga = factors.values_pullback(gs)
            return ga if ga.shape == a.shape else ga.T
        u, s, vh = factors
        return values_pullback(u, s, vh, gs, "svdvals")

    def reference(self, a: Array) -> Array:
        import jax.numpy as jnp

        return jnp.linalg.svdvals(a)


@co.implements(np.linalg.svd)
def svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """The singular value decomposition `(U, S, Vh)`, or without `compute_uv` S alone."""
    a = matrices(a, "svd", square=hermitian)
    if not (compute_uv or hermitian):
        return Svdvals()(a)
    result = SVDResult(*Svd(bool(full_matrices), bool(hermitian))(a))
    return result if compute_uv else result.S


def legacy_svd(a: Array, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """`(s, u, v)` with `a = u @ diag(s) @ v^H`, or without `compute_uv` s alone."""
    a = matrices(a, "legacy_svd")
    return LegacySvd(bool(full_matrices))(a) if compute_uv else Svdvals()(a)


@co.implements(np.linalg.svdvals)
def svdvals(x: Array, /) -> Array:
    """The singular values, in descending order."""
    return Svdvals()(matrices(x, "svdvals"))


def thin_factors(a: Array, hermitian: bool = False) -> tuple[Array, Array, Array]:
    """The thin SVD for another op's `forward`, which a back end may trace."""
    return Svd(False, hermitian)(a) if isinstance(a, co.Tensor) else factor(a, hermitian=hermitian)
