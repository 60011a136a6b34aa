"""The modified Bessel functions I0 and I1, plain and scaled by exp(-|x|), and their derivatives.

The recurrence I_n' = (I_{n-1} + I_{n+1}) / 2 divides by nothing, so it holds at 0 to any order.
For x > 0, scaling subtracts I_n from it. Every derivative is therefore a weighted sum of the I_n,
and is evaluated from one of

    I_n(x) = (x / 2)**n sum((x**2 / 4)**k / (k! (k + n)!))              for small x,
    I_n(x) = exp(x) / sqrt(2 pi x) sum(c_k / x**k)                      for large x,

where c_0 = 1 and c_k = c_{k-1} ((2 k - 1)**2 - 4 n**2) / (8 k). The weights are combined with the
c_k in exact arithmetic, so the leading terms of a scaled derivative cancel without error.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

import customops as co
from customops import Array

from ..common.verifying import REAL

__all__ = ["i0", "i0e", "i1", "i1e", "legacy_i0"]

_CROSSOVER = 20
_NEAR_TERMS = ((2, 13), (6, 20), (_CROSSOVER, 34))
"""Up to each size, the terms that give double precision. Derivatives take more."""
_FAR_TERMS = 23
_BLOCK = 49152  # Horner's rule passes over its operands many times, so they should stay in cache
_OVERFLOW = 1400.0  # far past the last finite value, and exp(x / 2) is still finite


class _Bessel(co.UserFunction):
    """A derivative of I_n, or of exp(-|x|) I_n. Where a scaled one jumps at 0, it is 0."""

    which: ClassVar[Any]
    """n, whether the function is scaled, and the order of the derivative."""
    integers_become: ClassVar[type] = np.float64

    signature = "()->()"
    keeps = ("inputs",)
    checks = REAL

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(x.shape, self._dtype(x.dtype))

    def forward(self, ctx: co.Context, x: Array) -> Array:
        flat = x.reshape(-1)
        result = np.empty(flat.shape, self._dtype(x.dtype))
        with np.errstate(over="ignore"):
            for start in range(0, flat.size, _BLOCK):
                block = slice(start, start + _BLOCK)
                result[block] = _evaluate(flat[block].astype(np.float64, copy=False), *self.which)
        return result.reshape(x.shape)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        n, scaled, order = self.which
        return g * BesselDerivative(n, scaled, order + 1)(ctx.inputs[0])

    def _dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        if given.kind == "c":
            raise co.InputError(f"expected real input, got {given}.")
        return given if given.kind == "f" else np.dtype(self.integers_become)


@co.register("special.i0")
class I0(_Bessel):
    """I_0(x)."""

    which = (0, False, 0)


@co.register("special.i1")
class I1(_Bessel):
    """I_1(x)."""

    which = (1, False, 0)


@co.register("special.i0e")
class I0e(_Bessel):
    """exp(-|x|) I_0(x)."""

    which = (0, True, 0)


@co.register("special.i1e")
class I1e(_Bessel):
    """exp(-|x|) I_1(x)."""

    which = (1, True, 0)


@co.register("special.legacy_i0")
class LegacyI0(I0):
    """I_0(x), in float32 for integers and booleans, as in PyTorch."""

    integers_become = np.float32


@co.register("special.bessel_derivative")
class BesselDerivative(_Bessel):
    """The derivative of some order of I_n(x), or of exp(-|x|) I_n(x)."""

    n: int = 0
    scaled: bool = False
    order: int = 1

    def __post_init__(self) -> None:
        if self.n not in (0, 1) or not isinstance(self.order, int) or self.order < 0:
            raise co.InputError(
                f"expected n of 0 or 1 and an order of at least 0, got {self.n}, {self.order}."
            )

    @property
    def which(self) -> tuple[int, bool, int]:
        return self.n, self.scaled, self.order

    @classmethod
    def variants(cls) -> Iterator[BesselDerivative]:
        yield cls(1, False, 2)


def _evaluate(x: Array, n: int, scaled: bool, order: int) -> Array:
    size = np.abs(x)
    far = size > _CROSSOVER
    if far.any():
        result = np.empty_like(size)
        for where, method in ((np.flatnonzero(far), _far), (np.flatnonzero(~far), _near)):
            result[where] = method(size[where], n, scaled, order)
    else:
        result = _near(size, n, scaled, order)
    return result * np.sign(x) if (n + order) % 2 else result


@co.lowering("formula", I0, I1, I0e, I1e, LegacyI0, BesselDerivative)
def _without_branches(op: _Bessel, x: Array) -> Array:
    """Both series at every element, for a back end to fuse."""
    n, _, order = op.which
    size = np.abs(wide := x.astype(np.float64))
    near = _near(np.minimum(size, _CROSSOVER), *op.which)
    result = np.where(size > _CROSSOVER, _far(np.maximum(size, _CROSSOVER), *op.which), near)
    result = result * np.sign(wide) if (n + order) % 2 else result
    return result.astype(op.infer_outputs(co.Spec.of(x)).dtype)  # type: ignore[union-attr]


def _near(x: Array, n: int, scaled: bool, order: int) -> Array:
    even, odd = _power_series(n, scaled, order, _near_terms(x))
    square = x * x
    total = _horner(even, square) if even else 0
    if odd:
        total += x * _horner(odd, square)
    return total * np.exp(-x) if scaled else total


def _near_terms(x: Array) -> int:
    largest = _CROSSOVER if isinstance(x, co.Tensor) else np.max(x, initial=0)
    return next((terms for bound, terms in _NEAR_TERMS if largest <= bound), _NEAR_TERMS[-1][1])


def _far(x: Array, n: int, scaled: bool, order: int) -> Array:
    coefficients = _asymptotic_series(n, scaled, order)
    if scaled:
        return _horner(coefficients, 1 / x) / np.sqrt(x)
    x = np.minimum(x, _OVERFLOW)
    root = np.exp(0.5 * x)  # exp(x) overflows before the result does
    total = _horner(coefficients, 1 / x)
    total /= np.sqrt(x)
    total *= root
    total *= root
    return total


def _horner(coefficients: Sequence[float], x: Array) -> Array:
    total = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total *= x
        total += coefficient
    return total


def _weights(n: int, scaled: bool, order: int) -> dict[int, Fraction]:
    """The derivative as a sum of the I_m, using I_{-1} = I_1."""
    weights = {n: Fraction(1)}
    for _ in range(order):
        previous, weights = weights, collections.defaultdict(Fraction)
        for m, weight in previous.items():
            weights[abs(m - 1)] += weight / 2
            weights[m + 1] += weight / 2
            if scaled:
                weights[m] -= weight
    return weights


@functools.cache
def _power_series(n: int, scaled: bool, order: int, terms: int) -> tuple[Sequence[float], ...]:
    """The coefficients of the even and of the odd powers of x. A part that is zero has none."""
    total = [Fraction(0)] * 2 * (terms + order)
    for m, weight in _weights(n, scaled, order).items():
        for k, power in enumerate(range(m, len(total), 2)):
            total[power] += weight / (2**power * math.factorial(k) * math.factorial(k + m))
    return tuple(tuple(map(float, part)) if any(part) else () for part in (total[::2], total[1::2]))


@functools.cache
def _asymptotic_series(n: int, scaled: bool, order: int) -> Sequence[float]:
    total = [Fraction(0)] * (_FAR_TERMS + 4 * order * scaled)
    for m, term in _weights(n, scaled, order).items():
        for k in range(len(total)):
            total[k] += term
            term *= Fraction((2 * k + 1) ** 2 - 4 * m * m, 8 * (k + 1))
    return tuple(float(term) / math.sqrt(2 * math.pi) for term in _economized(total))


def _economized(series: list[Fraction]) -> list[Fraction]:
    """Fewer powers of 1 / x with the same values beyond the crossover, to double precision.

    Subtracting a multiple of a Chebyshev polynomial removes the highest power and changes the
    values least. Leading zeros stay, and with them the relative accuracy at large x.
    """
    zeros = next(k for k, c in enumerate(series) if c)
    scaled = [c / _CROSSOVER**k for k, c in enumerate(series[zeros:])]  # in crossover / x
    while abs(scaled[-1]) / 4 ** (n := len(scaled) - 1) < 1e-18 * abs(scaled[0]):
        chebyshev = [Fraction((-4) ** k * n * math.comb(n + k, 2 * k), n + k) for k in range(n + 1)]
        top = scaled[-1] / chebyshev[-1]
        scaled = [c - top * t for c, t in zip(scaled[:-1], chebyshev, strict=False)]
    return series[:zeros] + [c * _CROSSOVER**k for k, c in enumerate(scaled)]


i0, i1, i0e, i1e, legacy_i0 = I0(), I1(), I0e(), I1e(), LegacyI0()

co.implements(np.i0, "scipy.special.i0")(i0)
co.implements("scipy.special.i1")(i1)
co.implements("scipy.special.i0e")(i0e)
co.implements("scipy.special.i1e")(i1e)
