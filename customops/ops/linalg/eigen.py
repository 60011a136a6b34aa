"""Eigenvalues and eigenvectors: eigh, eigvalsh, eig and eigvals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

import customops as co
from customops import Array

from ..common.values import conj, part_dtype
from ..common.verifying import Examples, Rng, checks_on
from .common.guards import hermitian_direction, refuse, resolution
from .common.matrices import (
    MatrixOp,
    adjoint,
    check_finite,
    common_dtype,
    diagonal,
    diagonal_matrix,
    from_triangle,
    identity,
    lapack,
    matrices,
    per_matrix,
    row,
)
from .common.references import keeping_real, mirrored
from .common.spectra import Spectrum, columns_used, separated, without_phase
from .determinants import slogdet
from .systems import inv, solve

__all__ = ["eig", "eigh", "eigvals", "eigvalsh"]


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class _Hermitian(MatrixOp):
    UPLO: str = "L"
    """The triangle that is read."""

    checks = checks_on(a=co.domains.symmetric)

    def __post_init__(self) -> None:
        if self.UPLO not in ("L", "U", "l", "u"):
            raise co.InputError(f"UPLO must be 'L' or 'U', got {self.UPLO!r}.")
        self.UPLO = self.UPLO.upper()

    def examples(self, rng: Rng) -> Examples:
        for shape in [(2, 3, 3), (1, 1)]:
            q = np.linalg.qr(rng.normal(size=shape)).Q
            a = (q * np.linspace(-1, 2, shape[-1]) ** 3) @ q.mT
            yield ((a + a.mT) / 2,)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls(), cls("U"))


@co.register("linalg.eigh")
class Eigh(_Hermitian):
    """A = V diag(w) V^H for a Hermitian A.

    Backward: gA is the Hermitian part of V (diag(gw) + F * (V^H gV)) V^H, F_ij = 1 / (w_j - w_i)
    Edges:    see `Spectrum` for repeated values and `without_phase` for complex vectors
    Source:   with dV = V W, V^H dA V = diag(dw) + W diag(w) - diag(w) W
    """

    signature = "(n,n)->(n),(n,n)"

    def infer_outputs(self, a: co.Spec) -> tuple[co.Spec, co.Spec]:
        w, v = super().infer_outputs(a)
        return co.Spec(w.shape, part_dtype(w.dtype)), v

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, Array]:
        w, v = _eigh(a, self.UPLO)
        return separated(w, ctx, np.inf), v

    def backward(self, ctx: co.Context, gw: Array, gv: Array) -> Array:
        (a,), (w, v) = ctx.inputs, ctx.outputs
        if not ctx.has_grad[1]:
            return _eigvalsh_pullback(ctx, w, v, gw, "eigh")
        spectrum = Spectrum(w, "eigh")
        gv = spectrum.checked(gv, gw, columns_used(gv))
        gv = without_phase(v, gv, 0 if self.UPLO == "L" else a.shape[-1] - 1, spectrum)
        core = diagonal_matrix(gw) + spectrum.inverse_gaps() * (adjoint(v) @ gv)
        core = spectrum.last_order(core)
        return hermitian_direction(v @ core @ adjoint(v), a, "eigh")

    def reference(self, a: Array) -> tuple[Array, Array]:
        import jax.numpy as jnp

        w, v = jnp.linalg.eigh(mirrored(a, self.UPLO == "U"), self.UPLO)
        return w, v * keeping_real(v[..., :1, :] if self.UPLO == "L" else v[..., -1:, :])


@co.register("linalg.eigh_by_driver")
class EighByDriver(Eigh):
    """eigh by one of SciPy's drivers, whose vectors may have other signs than NumPy's."""

    driver: str = "evr"
    subset: tuple[int, ...] = ()
    """The first and the last of the vectors that get the signs they have when asked for alone."""

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, Array]:
        from scipy.linalg import eigh

        w, v = (np.empty(y.shape, y.dtype) for y in self.infer_outputs(co.Spec.of(a)))
        options = {"lower": self.UPLO == "L", "driver": self.driver}
        for i in np.ndindex(a.shape[:-2]):
            with lapack(a):
                w[i], v[i] = eigh(a[i].astype(v.dtype), **options)
            if self.subset:
                alone = eigh(a[i].astype(v.dtype), subset_by_index=self.subset, **options)[1]
                part = v[i][:, self.subset[0] : self.subset[1] + 1]
                part[:, np.sum(conj(part) * alone, 0).real < 0] *= -1
        return separated(w, ctx, np.inf), v

    reference = MatrixOp.reference

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield cls("U")


@co.register("linalg.hermitian")
class FromTriangle(_Hermitian):
    """The Hermitian matrix that one triangle stands for, with the symmetric derivative of eigh."""

    signature = "(n,n)->(n,n)"
    keeps = ("inputs",)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        return from_triangle(a.astype(common_dtype(a)), self.UPLO == "L")

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return hermitian_direction(g, ctx.inputs[0], "eigh")

    def reference(self, a: Array) -> Array:
        return mirrored(a, self.UPLO == "U")


@co.register("linalg.eigvalsh")
class Eigvalsh(_Hermitian):
    """The eigenvalues of a Hermitian A. Backward: gA = V diag(gw) V^H, as for eigh."""

    signature = "(n,n)->(n)"
    keeps = ("inputs",)

    def infer_outputs(self, a: co.Spec) -> co.Spec:
        w = super().infer_outputs(a)
        return co.Spec(w.shape, part_dtype(w.dtype))

    def forward(self, ctx: co.Context, a: Array) -> Array:
        if ctx.needs_grad[0]:
            ctx.state = _eigh(a, self.UPLO)
            return ctx.state[0]
        with lapack(a, fix="Is the matrix finite?"):
            return np.linalg.eigvalsh(a, "L" if self.UPLO == "L" else "U")

    def backward(self, ctx: co.Context, gw: Array) -> Array:
        w, v = Eigh(self.UPLO)(*ctx.inputs) if ctx.higher_order else ctx.state
        return _eigvalsh_pullback(ctx, w, v, gw, "eigvalsh")

    def reference(self, a: Array) -> Array:
        import jax.numpy as jnp

        return jnp.linalg.eigvalsh(mirrored(a, self.UPLO == "U"))


def _eigh(a: Array, triangle: Any) -> tuple[Array, Array]:
    with lapack(a, fix="Is the matrix finite?"):
        return np.linalg.eigh(a, triangle)


def _eigvalsh_pullback(ctx: co.Context, w: Array, v: Array, gw: Array, what: str) -> Array:
    if ctx.higher_order:
        v = Spectrum(w, what).last_order(v)
    return hermitian_direction((v * row(gw)) @ adjoint(v), ctx.inputs[0], what)


@co.implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix."""
    return EighResult(*Eigh(UPLO)(matrices(a, "eigh", square=True)))


@co.implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    return Eigvalsh(UPLO)(matrices(a, "eigvalsh", square=True))


class _General(MatrixOp):
    def infer_outputs(self, a: co.Spec) -> Any:
        return super().infer_outputs(co.Spec(a.shape, _complex_dtype(a)))

    def examples(self, rng: Rng) -> Examples:
        spiral = np.array([[0.5, -2.0, 0.0], [1.0, 0.5, 0.0], [0.0, 0.0, 3.0]])
        yield (spiral + rng.uniform(0.05, 0.2, size=(2, 3, 3)),)
        yield (rng.normal(size=(1, 1)),)


@co.register("linalg.eig")
class Eig(_General):
    """A V = V diag(w), with unit columns in V. Both are always complex.

    Backward: gA = V^-H (diag(gw) + conj(F) * (V^H h)) V^H, with F_ij = 1 / (w_j - w_i) and
              h = gV - V diag(Re V^H gV), the part of gV that the unit norms let through
    Edges:    as for eigh. A defective A, whose vectors are not independent, is refused.
    Source:   with dV = V W, V^-1 dA V = diag(dw) + W diag(w) - diag(w) W
    """

    signature = "(n,n)->(n),(n,n)"
    keeps = ("outputs",)

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, Array]:
        w, v = _eig(a)
        return separated(w, ctx, np.inf), v

    def backward(self, ctx: co.Context, gw: Array, gv: Array) -> Array:
        w, v = ctx.outputs
        return _eig_pullback(w, v, gw, gv if ctx.has_grad[1] else None, "eig")

    def reference(self, a: Array) -> Any:
        import jax

        parts = jax.lax.linalg.eig(a, compute_left_eigenvectors=False, enable_eigvec_derivs=True)
        return tuple(parts)


@co.register("linalg.eigvals")
class Eigvals(_General):
    """The eigenvalues, always complex. Backward: gA = V^-H diag(gw) V^H, as for eig.

    The vectors are always computed, since without them LAPACK may give another order.
    """

    signature = "(n,n)->(n)"
    keeps = ("inputs",)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        ctx.state = _eig(a)
        return ctx.state[0]

    def backward(self, ctx: co.Context, gw: Array) -> Array:
        w, v = Eig()(*ctx.inputs) if ctx.higher_order else ctx.state
        return _eig_pullback(w, v, gw, None, "eigvals")

    def reference(self, a: Array) -> Array:
        import jax.numpy as jnp

        return jnp.linalg.eigvals(a)


def _conditions(v: Array) -> Array:
    """The condition number of each eigenvalue: the norms of the rows of V^-1."""
    v, eps = co.stop_gradient(v), float(np.finfo(v.dtype).eps)
    singular = per_matrix(slogdet(v).sign == 0)
    inverse = inv(np.where(singular, eps * identity(v.shape[-1], v.dtype), v))
    return np.sqrt(np.sum(np.square(np.fmin(np.abs(inverse), 1 / eps)), axis=-1))


def _complex_dtype(a: Any) -> np.dtype[Any]:
    return np.result_type(common_dtype(a), np.complex64)


def _eig(a: Array) -> tuple[Array, Array]:
    with lapack(a):
        check_finite(a)
        w, v = np.linalg.eig(a)
    return w.astype(_complex_dtype(a), copy=False), v.astype(_complex_dtype(a), copy=False)


def _eig_pullback(w: Array, v: Array, gw: Array, gv: Array, what: str) -> Array:
    conditions = _conditions(v)
    spectrum, limit = Spectrum(w, what, conditions), 1 / resolution(w.dtype)
    # The gradient at a Jordan block needs higher derivatives of the loss, even where gw is zero.
    defective = (spectrum.repeated & (conditions > limit**0.25)) | (conditions > limit)
    problem = (
        f"linalg.{what}: the matrix is defective: the repeated eigenvalues {{}} lack independent "
        "vectors, so the decomposition has no derivative. Write the loss with trace, det, "
        "matrix_power or co.ops.linalg.expm."
    )
    v = refuse(v, row(defective), problem, row(w))
    if gv is None:
        v = spectrum.last_order(v)
        return solve(adjoint(v), adjoint(v * row(conj(gw))))
    gv = spectrum.checked(gv, gw, columns_used(gv))
    gv = without_phase(v, gv, None, spectrum)
    products = adjoint(v) @ gv
    products = products - (adjoint(v) @ v) * row(np.real(diagonal(products)))
    core = diagonal_matrix(gw) + conj(spectrum.inverse_gaps()) * products
    core = spectrum.last_order(core)
    return solve(adjoint(v), core @ adjoint(v))


@co.implements(np.linalg.eig)
def eig(a: Array) -> EigResult:
    """The eigenvalues and unit right eigenvectors, complex at the input's precision."""
    return EigResult(*Eig()(matrices(a, "eig", square=True)))


@co.implements(np.linalg.eigvals)
def eigvals(a: Array) -> Array:
    """The eigenvalues, complex at the input's precision."""
    return Eigvals()(matrices(a, "eigvals", square=True))
