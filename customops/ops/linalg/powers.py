"""Integer powers and the exponential of a matrix."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.layout import full
from ..common.verifying import Examples, Rng
from .common.matrices import (
    MatrixOp,
    adjoint,
    check_finite,
    common_dtype,
    in_double,
    lapack,
    largest_entry,
    matrices,
    sample,
)
from .systems import inv

__all__ = ["expm", "matrix_power"]


@co.register("linalg.matrix_power")
class MatrixPower(MatrixOp):
    """A**n.

    Backward: gA = sum(B**i G B**(n - 1 - i)) with B = A^H, built by repeated squaring along with
              B**n. A negative n is a power of the inverse.
    Source:   the product rule
    """

    n: int = 2

    signature = "(n,n)->(n,n)"
    keeps = ("inputs",)

    def __post_init__(self) -> None:
        try:
            self.n = operator.index(self.n)
        except TypeError:
            raise co.InputError(f"the exponent must be an integer, got {self.n!r}.") from None

    def infer_outputs(self, a: co.Spec) -> co.Spec:
        return co.Spec(a.shape, a.dtype if self.n >= 0 else common_dtype(a))

    def forward(self, ctx: co.Context, a: Array) -> Array:
        if self.n >= 0:
            return np.linalg.matrix_power(a, self.n)
        with lapack(a, fix="A negative power needs an inverse."):
            return np.linalg.matrix_power(a, self.n)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array]:
        if self.n == 0:
            return (None,)
        base = adjoint(ctx.inputs[0] if self.n > 0 else inv(ctx.inputs[0]))
        power, total = base, g
        digits = bin(abs(self.n))[3:]
        for remaining, digit in zip(range(len(digits), 0, -1), digits, strict=True):
            total = power @ total + total @ power
            if digit == "1" or remaining > 1:
                power = power @ power
            if digit == "1":
                total = total @ base + power @ g
                power = power @ base if remaining > 1 else None
        return (total if self.n > 0 else -(base @ total @ base),)

    def examples(self, rng: Rng) -> Examples:
        yield (sample(rng, 2, 3, 3),)

    @classmethod
    def variants(cls) -> Iterator[MatrixPower]:
        yield from (cls(5), cls(-2))


@co.implements(np.linalg.matrix_power, views=lambda a, n: n == 1)
def matrix_power(a: Array, n: int) -> Array:
    """A square matrix to an integer power."""
    return MatrixPower(n)(matrices(a, "matrix_power", square=True))


@co.register("linalg.expm")
class Expm(MatrixOp):
    """exp(A). Its derivative L(A, E) along E is a power series in A, so gA = L(A^H, G)."""

    signature = "(n,n)->(n,n)"
    keeps = ("inputs",)

    def forward(self, ctx: co.Context, a: Array) -> Array:
        import scipy.linalg

        check_finite(a)
        wide = in_double(a)
        return (scipy.linalg.expm(wide) if a.size else wide).astype(common_dtype(a), copy=False)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return ExpmFrechet()(adjoint(ctx.inputs[0]), g)

    def jvp(self, ctx: co.Context, da: Array) -> Array:
        return ExpmFrechet()(ctx.inputs[0], da)

    def reference(self, a: Array) -> Any:
        import jax.scipy.linalg

        return jax.scipy.linalg.expm(a)

    def examples(self, rng: Rng) -> Examples:
        yield (sample(rng, 2, 3, 3),)


@co.register("linalg.expm_frechet")
class ExpmFrechet(MatrixOp):
    """L(A, E), the derivative of exp at A along E.

    Backward: gE = L(A^H, G), and gA is the derivative of that by A^H along E^H
    Source:   L(A, E) is the upper right block of exp([[A, E], [0, A]]), and the second
              derivative of a power series is symmetric under the trace
    """

    signature = "(n,n),(n,n)->(n,n)"
    keeps = ("inputs",)

    def forward(self, ctx: co.Context, a: Array, e: Array) -> Array:
        from scipy.linalg import expm_frechet

        check_finite(a)
        dtype = common_dtype(a, e)
        a, e = np.broadcast_arrays(*(in_double(x.astype(dtype, copy=False)) for x in (a, e)))
        result = np.empty(a.shape, dtype)
        for i in np.ndindex(a.shape[:-2]) if a.size else ():
            finite = np.isfinite(e[i]).all()
            result[i] = expm_frechet(a[i], e[i], compute_expm=False) if finite else np.nan
        return result

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (a, e), (needs_a, needs_e) = ctx.inputs, ctx.needs_grad
        return (
            self._second(adjoint(a), adjoint(e), g) if needs_a else None,
            self(adjoint(a), g) if needs_e else None,
        )

    def _second(self, a: Array, e: Array, f: Array) -> Array:
        # E goes into the matrix whose norm decides the scaling and squaring, so it is normalized.
        size = largest_entry(e)
        size = np.where(size == 0, 1, size)
        zeros, n = full(f.shape, 0, f.dtype), f.shape[-1]

        def blocks(diagonal: Array, corner: Array) -> Array:
            diagonal, corner = (co.broadcast_to(x, f.shape) for x in (diagonal, corner))
            rows = [[diagonal, corner], [zeros, diagonal]]
            return np.concatenate([np.concatenate(pair, axis=-1) for pair in rows], axis=-2)

        return self(blocks(a, e / size), blocks(f, zeros))[..., :n, n:] * size

    def examples(self, rng: Rng) -> Examples:
        yield sample(rng, 2, 2), rng.normal(size=(2, 2, 2))


def expm(a: Array) -> Array:
    """The matrix exponential, as `scipy.linalg.expm`."""
    return Expm()(matrices(a, "expm", square=True))


@co.lowering("formula", ExpmFrechet)
def _by_blocks(op: ExpmFrechet, a: Array, e: Array) -> Array:
    """The upper right block of exp([[A, E], [0, A]]), with E scaled so that A decides the work."""
    dtype, n = common_dtype(a, e), a.shape[-1]
    a, e = np.broadcast_arrays(a.astype(dtype), e.astype(dtype))
    scale = np.abs(e).max((-2, -1), keepdims=True, initial=0)
    scale = np.where(scale == 0, 1, scale)
    top, bottom = np.concatenate([a, e / scale], -1), np.concatenate([np.zeros_like(a), a], -1)
    return Expm()(np.concatenate([top, bottom], -2))[..., :n, n:] * scale


@co.lowering("formula", MatrixPower)
def _by_squaring(op: MatrixPower, a: Array) -> Array:
    if not op.n:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)
    result = a = a if op.n > 0 else np.linalg.inv(a)
    for bit in f"{abs(op.n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result
