"""The error function and the normal distribution."""

from __future__ import annotations

import math

import numpy as np

import customops as co
from customops import Array

from ..common.ufuncs import Smooth, Unary
from ..common.values import conj
from ..common.verifying import COMPLEX, REAL, REAL_DTYPES, Examples, Rng, checks_on
from .from_scipy import FRACTION, POSITIVE, REALS, scipy_ufunc, sp, tabulate

__all__ = ["erf", "erfc", "erfinv", "log_ndtr", "ndtr"]

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_DENSITY = 1 / math.sqrt(2 * math.pi)
_TAIL = 12.0
_FRACTION_DEPTH = 16
_FAR, _FAR_TERMS = 8.0, 20  # the size from which so many terms give double precision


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
            ratio = 2 * _DENSITY / sp.erfcx(-wide / math.sqrt(2))
        tail = wide.real < -_TAIL
        fraction = z = np.where(tail, -wide, _TAIL)
        for level in (
            range(_FRACTION_DEPTH, 1, -1) if isinstance(x, co.Tensor) or tail.any() else ()
        ):
            fraction = z + level / fraction
        with np.errstate(invalid="ignore"):
            excess = np.where(tail, 1 / fraction, wide + ratio)
        return ratio.astype(x.dtype), excess.astype(x.dtype)

    def backward(self, ctx: co.Context, g_ratio: Array, g_excess: Array) -> Array:
        ratio, excess = ctx.outputs
        return g_excess - (g_ratio + g_excess) * conj(ratio * excess)

    def examples(self, rng: Rng) -> Examples:
        yield (np.array([-14.0, -3.0, 0.0, 0.5, 4.0]),)


_MILLS = MillsRatio()
erf, erfc, erfinv, ndtr, log_ndtr = Erf(), Erfc(), Erfinv(), Ndtr(), LogNdtr()


def _far_series(z: Array, far: Array, sign: int = 1) -> Array:
    """The sum of (2 k - 1)!! (sign / (2 z**2))**k over k >= 1, where z is `far` from 0."""
    step = sign / 2 * np.square(1 / np.where(far, z, _FAR))
    total: Array = 0
    for k in range(_FAR_TERMS, 0, -1):
        total = (2 * k - 1) * step * (1 + total)
    return total


def _wofz_slope(z: Array, w: Array) -> Array:
    """2 i / sqrt(pi) - 2 z w, which cancels far out in the upper half plane."""
    far = (np.abs(z) > _FAR) & (z.imag >= 0)
    return np.where(far, -1j * _ERF_SLOPE * _far_series(z, far), 1j * _ERF_SLOPE - 2 * z * w)


def _erfcx_slope(x: Array, y: Array) -> Array:
    """2 x y - 2 / sqrt(pi), which cancels far out in the right half plane."""
    far = (np.abs(x) > _FAR) & (x.real >= 0)
    return np.where(far, _ERF_SLOPE * _far_series(x, far, -1), 2 * x * y - _ERF_SLOPE)


def _dawsn_slope(x: Array, y: Array) -> Array:
    """1 - 2 x y, which cancels far out along the real axis."""
    far = np.square(x).real > _FAR**2
    return np.where(far, -_far_series(x, far), 1 - 2 * x * y)


def _voigt_slope(x: Array, sigma: Array, gamma: Array, by: int) -> Array:
    """The profile is Re w(z) / (sigma sqrt(2 pi)), with z = (x + i gamma) / (sigma sqrt(2))."""
    z = (x + 1j * gamma) / (sigma * math.sqrt(2))
    w = sp.wofz(z)
    slope = _wofz_slope(z, w)
    change = -(w + z * slope) if by == 1 else slope * (1j if by else 1) / math.sqrt(2)
    return _DENSITY * change.real / np.square(sigma)


def _fresnel_slopes(z: Array, *_: Array) -> tuple[Array, Array]:
    return np.sin(np.pi / 2 * z * z), np.cos(np.pi / 2 * z * z)


_SMALL = co.domains.interval(-2, 2)
tabulate("erfcx", _erfcx_slope, holomorphic=True, x=_SMALL)
tabulate("erfi", lambda x, y: _ERF_SLOPE * np.exp(x * x), holomorphic=True, x=_SMALL)
tabulate("wofz", _wofz_slope, holomorphic=True, z=_SMALL)
tabulate("dawsn", _dawsn_slope, holomorphic=True, x=_SMALL)
tabulate("fresnel", _fresnel_slopes, holomorphic=True, outputs=2, z=_SMALL)
tabulate("erfcinv", lambda y, x: -np.exp(x * x) / _ERF_SLOPE, y=FRACTION)
tabulate("ndtri", lambda p, x: np.exp(x * x / 2) / _DENSITY, p=FRACTION)
tabulate("ndtri_exp", lambda y, x: 1 / _MILLS(x)[0], y=co.domains.interval(-8, -0.1))
tabulate(
    "owens_t",
    lambda h, a, y: -_DENSITY / 2 * np.exp(-h * h / 2) * erf(a * h / math.sqrt(2)),
    lambda h, a, y: np.exp(-h * h * (1 + a * a) / 2) / (2 * np.pi * (1 + a * a)),
    h=_SMALL,
    a=_SMALL,
)
tabulate(
    "voigt_profile",
    *(lambda x, sigma, gamma, y, by=by: _voigt_slope(x, sigma, gamma, by) for by in range(3)),
    x=REALS,
    sigma=POSITIVE,
    gamma=POSITIVE,
)
