"""The error function and the normal distribution."""

from __future__ import annotations

import math

import numpy as np

import customops as co
from customops import Array

from ..common.ufuncs import Smooth, Unary
from ..common.values import conj
from ..common.verifying import COMPLEX, REAL, REAL_DTYPES, Examples, Rng, checks_on
from .from_scipy import scipy_special, scipy_ufunc

__all__ = ["erf", "erfc", "erfinv", "log_ndtr", "ndtr"]

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_DENSITY = 1 / math.sqrt(2 * math.pi)
_TAIL = 12.0
_FRACTION_DEPTH = 16


@scipy_ufunc("erf")
class Erf(Smooth):
    """erf(x), with slope 2 exp(-x**2) / sqrt(pi)."""

    def slope(self, x: Array) -> Array:
        return _ERF_SLOPE * np.exp(-np.square(x))


@scipy_ufunc("erfc")
class Erfc(Erf):
    """1 - erf(x)."""

    def slope(self, x: Array) -> Array:
        return -super().slope(x)


@scipy_ufunc("erfinv")
class Erfinv(Unary):
    """y = erfinv(x), with slope 1 / erf'(y), which is infinite at -1 and 1."""

    keeps = ("outputs",)
    checks = checks_on(REAL_DTYPES, x=co.domains.interval(-1, 1))

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * (np.exp(np.square(ctx.outputs[0])) / _ERF_SLOPE)


@scipy_ufunc("ndtr")
class Ndtr(Smooth):
    """The standard normal distribution function. Its slope is the density."""

    def slope(self, x: Array) -> Array:
        return _DENSITY * np.exp(-0.5 * np.square(x))


@scipy_ufunc("log_ndtr")
class LogNdtr(Smooth):
    """log(ndtr(x)). Its slope is density / ndtr, both of which underflow in the lower tail."""

    checks = REAL

    def slope(self, x: Array) -> Array:
        return _MILLS(x)[0]


@co.register("special.mills_ratio")
class MillsRatio(co.UserFunction):
    """The inverse Mills ratio r = density(x) / ndtr(x), and h = x + r.

    Forward:  r = sqrt(2 / pi) / erfcx(-x / sqrt(2)). In the lower tail x + r cancels, and there
              h = 1 / (z + 2 / (z + 3 / (z + ...))) with z = -x.
    Backward: r' = -r h, by the quotient rule with density' = -x density; h' = 1 - r h
    """

    signature = "()->(),()"
    keeps = ("outputs",)
    checks = COMPLEX

    def forward(self, ctx: co.Context, x: Array) -> tuple[Array, Array]:
        wide = x.astype(np.result_type(x.dtype, np.float64))
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = 2 * _DENSITY / scipy_special().erfcx(-wide / math.sqrt(2))
            excess = np.array(wide + ratio)
        tail = wide.real < -_TAIL
        fraction = z = -wide[tail]
        for level in range(_FRACTION_DEPTH, 1, -1):
            fraction = z + level / fraction
        excess[tail] = 1 / fraction
        return ratio.astype(x.dtype), excess.astype(x.dtype)

    def backward(self, ctx: co.Context, g_ratio: Array, g_excess: Array) -> Array:
        ratio, excess = ctx.outputs
        return g_excess - (g_ratio + g_excess) * conj(ratio * excess)

    def examples(self, rng: Rng) -> Examples:
        yield (np.array([-14.0, -3.0, 0.0, 0.5, 4.0]),)


_MILLS = MillsRatio()
erf, erfc, erfinv, ndtr, log_ndtr = Erf(), Erfc(), Erfinv(), Ndtr(), LogNdtr()
