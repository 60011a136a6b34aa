"""A scalar function of a Hermitian matrix, differentiable at repeated eigenvalues too."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.verifying import Examples, Rng, checks_on
from .common.guards import hermitian_direction, resolution
from .common.matrices import (
    MatrixOp,
    adjoint,
    check_finite,
    column,
    common_dtype,
    hermitian_part,
    in_double,
    is_complex,
    lapack,
    matrices,
    per_matrix,
    row,
)

__all__ = ["eigh_function"]

Scalar = Callable[[Array], Array]

_ROUNDING = 4 * float(np.finfo(np.float64).eps)
_HIGHEST_ORDER = 2


@co.register("linalg.eigh_function")
class EighFunction(MatrixOp):
    """F(A) = V f(w) V^H for a Hermitian A = V diag(w) V^H, or a derivative of it.

    Forward:  in the eigenvectors, F'(A)[E]_ij = f[w_i, w_j] E_ij and
              F''(A)[E, H]_ij = sum(f[w_i, w_k, w_j] (E_ik H_kj + H_ik E_kj)) over k,
              where f[...] are divided differences, which have limits at repeated values
    Backward: tr(G^H F'[E]) is symmetric in G^H and E, and so on at higher orders. So gA is the
              Hermitian part of the next derivative along G^H, and gE puts G^H in E's place.
    Source:   true for powers by the product rule, and so for every smooth f
    """

    f: Any = np.exp
    df: Any = np.exp
    order: int = 0
    """The order of the derivative, and so the number of directions that follow `a`."""

    keeps = ("inputs",)
    checks = checks_on(a=co.domains.symmetric)

    @property
    def signature(self) -> str:
        return ",".join(["(n,n)"] * (1 + self.order)) + "->(n,n)"

    def __post_init__(self) -> None:
        if not (callable(self.f) and callable(self.df)):
            raise co.InputError(f"f and df must be functions, got {self.f!r} and {self.df!r}.")
        if self.order not in range(_HIGHEST_ORDER + 1):
            raise co.InputError(f"order must be 0, 1 or 2, got {self.order!r}.")

    @cached_property
    def _complex_valued(self) -> bool:
        with np.errstate(all="ignore"):
            return is_complex(_apply(self.f, np.ones(1)))

    def infer_outputs(self, *specs: co.Spec) -> co.Spec:
        spec = super().infer_outputs(*specs)
        return co.Spec(spec.shape, np.result_type(spec.dtype, 1j if self._complex_valued else 1))

    def forward(self, ctx: co.Context, a: Array, *directions: Array) -> Array:
        ctx.state = _Calculus(a, self.f, self.df)
        dtype = self.infer_outputs(*map(co.Spec.of, (a, *directions))).dtype
        return ctx.state.derivative(*directions).astype(dtype, copy=False)

    def formula(self, a: Array, *directions: Array) -> Array:
        """The result in double precision. It takes Tensors too, and then checks no values."""
        return _Calculus(a, self.f, self.df).derivative(*directions)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        (a, *directions), gh = ctx.inputs, adjoint(g)
        gradients = [None] * len(ctx.inputs)
        for i in range(self.order):
            if ctx.needs_grad[i + 1]:
                others = [*directions[:i], *directions[i + 1 :]]
                gradients[i + 1] = adjoint(self._along(ctx, *others, gh))
        if ctx.needs_grad[0]:
            ga = self._along(ctx, *directions, gh)
            gradients[0] = hermitian_direction(ga, a, "eigh_function")
        return tuple(gradients)

    def jvp(self, ctx: co.Context, da: Array, *tangents: Array) -> Array:
        a, *directions = ctx.inputs
        terms = [
            self._along(ctx, *directions[:i], tangent, *directions[i + 1 :])
            for i, tangent in enumerate(tangents)
            if ctx.needs_grad[i + 1]
        ]
        if ctx.needs_grad[0]:
            da = hermitian_direction(da, a, "eigh_function")
            terms.append(self._along(ctx, *directions, da))
        return sum(terms[1:], terms[0])

    def _along(self, ctx: co.Context, *directions: Array) -> Array:
        if len(directions) > _HIGHEST_ORDER:
            raise co.NotDifferentiableError("only the first two derivatives are implemented.")
        if not ctx.higher_order:
            return ctx.state.derivative(*directions)
        return EighFunction(self.f, self.df, len(directions))(ctx.inputs[0], *directions)

    def examples(self, rng: Rng) -> Examples:
        for a in (hermitian_part(rng.normal(size=(2, 3, 3))), np.diag([1.0, 1.0, 2.0])):
            yield a, *rng.normal(size=(self.order, 3, 3))

    @classmethod
    def variants(cls) -> Iterator[EighFunction]:
        yield cls(np.sin, np.cos)


class _Calculus:
    """The eigendecomposition of a matrix, and the divided differences of f on it.

    A difference quotient cancels when its points are close, and a mean of the derivative errs when
    they are far apart. The mean is taken wherever it lies within the quotient's rounding error, or
    the points cannot be told apart, so no step size has to suit f.
    """

    def __init__(self, a: Array, f: Scalar, df: Scalar) -> None:
        with lapack(a):
            if not isinstance(a, co.Tensor):
                check_finite(a)
            self.w, self.v = np.linalg.eigh(in_double(a))
        self.df, self.values = df, _finite(f, self.w, "f", co.LinAlgError)
        self.radius = resolution(np.dtype(float)) * np.abs(self.w).max(-1, initial=0)

    def derivative(self, *directions: Array) -> Array:
        v, vh = self.v, adjoint(self.v)
        rotated = [vh @ e @ v for e in directions]
        if not directions:
            return (v * row(self.values)) @ vh
        return (
            v @ (self._first[0] * rotated[0] if len(rotated) == 1 else self._second(*rotated)) @ vh
        )

    @cached_property
    def _first(self) -> tuple[Array, Array]:
        """f[w_i, w_j], and a bound on its error."""
        w, slopes = self.w, _finite(self.df, self.w, "df", co.NotDifferentiableError)
        sizes = np.abs(self.values) + np.abs(w * slopes)
        with np.errstate(all="ignore"):
            ends, middle = row(slopes) + column(slopes), _apply(self.df, (row(w) + column(w)) / 2)
            gap = row(w) - column(w)
            quotient = (row(self.values) - column(self.values)) / gap
            error = _ROUNDING * (row(sizes) + column(sizes)) / np.abs(gap)
            mean, curve = (ends + 4 * middle) / 6, np.abs(ends - 2 * middle)
            close = self._close(gap, curve, middle) | (np.abs(mean - quotient) <= error)
            error = np.fmin(error, np.where(close, curve, np.inf))
        first = np.where(close, mean, quotient)
        return first, error + _ROUNDING * np.abs(first)

    def _second(self, e: Array, h: Array) -> Array:
        """The sum over k, one k at a time so that it takes the memory of one matrix."""
        w, (first, errors), n = self.w, self._first, self.w.shape[-1]
        curvatures = _finite(self._d2f, w, "the derivative of df", co.NotDifferentiableError)
        total = np.zeros(np.broadcast_shapes(e.shape, h.shape), np.result_type(e, h, first))
        for k in range(n):
            # Dividing by the widest gap cancels least. The eigenvalues ascend with their index.
            low, mid, high = np.sort(np.broadcast_arrays(*np.ogrid[:n, :n], k), axis=0)
            gap = w[..., high] - w[..., low]
            with np.errstate(all="ignore"):
                quotient = (first[..., high, mid] - first[..., mid, low]) / gap
                error = (errors[..., high, mid] + errors[..., mid, low]) / gap
                corners = curvatures[..., low] + curvatures[..., mid] + curvatures[..., high]
                centre = self._d2f((w[..., low] + w[..., mid] + w[..., high]) / 3)
                mean, curve = (corners + 9 * centre) / 24, np.abs(corners - 3 * centre)
                close = self._close(gap, curve, centre) | (np.abs(mean - quotient) <= error)
            pairs = column(e[..., k]) * row(h[..., k, :]) + column(h[..., k]) * row(e[..., k, :])
            total = total + np.where(close, mean, quotient) * pairs
        return total

    def _close(self, gap: Array, curve: Array, derivative: Array) -> Array:
        """Where the gap is rounding, unless f changes on that scale, as log does near zero."""
        smooth = curve <= _ROUNDING**0.5 * np.abs(derivative)
        return (gap == 0) | ((np.abs(gap) <= per_matrix(self.radius)) & smooth)

    def _d2f(self, x: Array) -> Array:
        return co.jvp(lambda x: self.df(x) + 0 * x, (x,), (np.ones_like(x),))[1]  # df may be an int


def _apply(function: Scalar, x: Array) -> Array:
    y = co.as_value(function(x.copy()), "A result of f or df")
    if y.shape not in (x.shape, ()):
        raise co.ShapeError(f"f and df must act elementwise, but {x.shape} became {y.shape}.")
    return co.broadcast_to(y.astype(common_dtype(y, x), copy=False), x.shape)


def _finite(function: Scalar, w: Array, name: str, kind: type[co.CustomOpsError]) -> Array:
    with np.errstate(all="ignore"):
        y = _apply(function, w)
    if not isinstance(y, co.Tensor) and (bad := ~np.isfinite(y)).any():
        raise kind(f"{name} is {y[bad][0]} at the eigenvalue {w[bad][0]:.6g}, expected finite.")
    return y


def eigh_function(a: Array, f: Scalar, df: Scalar) -> Array:
    """`V @ diag(f(w)) @ V^H` for a Hermitian `a` with `w, V = eigh(a)`.

    `f` and its derivative `df` act elementwise on real arrays, and may return complex ones. The
    first two derivatives are right at repeated eigenvalues; the second differentiates `df`.
    """
    return EighFunction(f, df)(matrices(a, "eigh_function", square=True))
