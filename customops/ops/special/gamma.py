"""The logarithm of the gamma function, and its derivatives."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_int
from ..common.ufuncs import Smooth, Unary
from ..common.verifying import REAL_DTYPES, checks_on
from .from_scipy import scipy_special, scipy_ufunc

__all__ = ["digamma", "gammaln"]

_POSITIVE = checks_on(REAL_DTYPES, x=co.domains.positive)


@scipy_ufunc("gammaln")
class Gammaln(Smooth):
    """log(abs(gamma(x))), with slope digamma(x)."""

    checks = _POSITIVE

    def slope(self, x: Array) -> Array:
        return digamma(x)


@scipy_ufunc("digamma")
class Digamma(Unary):
    """The slope of gammaln. Its own slope is the first polygamma function."""

    keeps = ("inputs",)
    checks = _POSITIVE

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (x,) = ctx.inputs
        if x.dtype.kind == "c":
            raise co.NotDifferentiableError(
                f"the derivative is implemented for real input only, got {x.dtype}."
            )
        return g * Polygamma(1)(x)


@co.register("special.polygamma")
class Polygamma(co.UserFunction):
    """The derivative of digamma of order n: (-1)**s n! zeta(s, x), with s = n + 1.

    SciPy's zeta takes a step for each negative term of sum((x + k)**-s). Those terms are summed
    here as a difference of two zeta values, so that the time does not grow with -x.
    """

    order: int = 1

    signature = "()->()"
    keeps = ("inputs",)
    checks = _POSITIVE

    def __post_init__(self) -> None:
        self.order = checked_int(self.order, "order", 1)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        zeta, s = scipy_special().zeta, self.order + 1
        wide, negative = x.astype(np.float64), x < 0
        with np.errstate(invalid="ignore"):
            total = np.array(zeta(s, np.where(negative, wide - np.floor(wide), wide)))
            left = wide[negative]
            total[negative] += (-1) ** s * (zeta(s, np.floor(left) + 1 - left) - zeta(s, 1 - left))
        return ((-1) ** s * float(math.factorial(self.order)) * total).astype(x.dtype)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * Polygamma(self.order + 1)(ctx.inputs[0])

    @classmethod
    def variants(cls) -> Iterator[Polygamma]:
        yield cls(2)


gammaln, digamma = Gammaln(), Digamma()
