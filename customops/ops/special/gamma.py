"""The gamma and beta functions, their logarithms, and their incomplete forms."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_int
from ..common.ufuncs import Smooth
from ..common.values import conj, real_dtype
from ..common.verifying import REAL_DTYPES, checks_on
from .from_scipy import FRACTION, POSITIVE, REALS, scipy_ufunc, sp, tabulate

__all__ = ["digamma", "gammaln"]

_POSITIVE = checks_on(REAL_DTYPES, x=co.domains.positive)


@scipy_ufunc("gammaln")
class Gammaln(Smooth):
    """log(abs(gamma(x))), with slope digamma(x)."""

    checks = _POSITIVE

    def slope(self, x: Array) -> Array:
        return digamma(x)


@scipy_ufunc("digamma")
class Digamma(Smooth):
    """The slope of gammaln. Its own slope is the first polygamma function."""

    checks = _POSITIVE

    def slope(self, x: Array) -> Array:
        return Polygamma(1)(x)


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
        zeta, s = sp.zeta, self.order + 1
        scale = (-1) ** s * float(math.factorial(self.order))
        if x.dtype.kind == "c":
            return (scale * _complex_zeta(s, x.astype(np.complex128))).astype(x.dtype)
        wide, negative = x.astype(np.float64), x < 0
        with np.errstate(invalid="ignore"):
            total = np.array(zeta(s, np.where(negative, wide - np.floor(wide), wide)))
            left = wide[negative]
            total[negative] += (-1) ** s * (zeta(s, np.floor(left) + 1 - left) - zeta(s, 1 - left))
        return (scale * total).astype(x.dtype)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * conj(Polygamma(self.order + 1)(ctx.inputs[0]))

    @classmethod
    def variants(cls) -> Iterator[Polygamma]:
        yield cls(2)


def _complex_zeta(s: int, q: Array) -> Array:
    """sum((k + q)**-s): terms until the real part is large, then the Euler-Maclaurin formula."""
    total, start = np.zeros_like(q), 20 + s
    for _ in range(math.ceil(start - np.min(q.real, initial=start, where=np.isfinite(q)))):
        near = q.real < start
        total, q = total + np.where(near, q**-s, 0), q + near
    bernoulli = sp.bernoulli(20)
    for k in range(2, 21, 2):
        total = total + bernoulli[k] / math.factorial(k) * sp.poch(s, k - 1) * (1 / q) ** (
            s + k - 1
        )
    return total + (1 / q) ** (s - 1) / (s - 1) + (1 / q) ** s / 2


gammaln, digamma = Gammaln(), Digamma()


@co.register("special.hurwitz_zeta")
class HurwitzZeta(co.UserFunction):
    """sum((k + q)**-s) over k >= 0. Its slope by q is -s zeta(s + 1, q)."""

    signature = "(),()->()"
    nondifferentiable = ("s",)
    keeps = ("inputs",)
    checks = checks_on(REAL_DTYPES, s=co.domains.interval(1.5, 5), q=POSITIVE)

    def forward(self, ctx: co.Context, s: Array, q: Array) -> Array:
        return sp.zeta(s, q).astype(real_dtype(s, q))

    def backward(self, ctx: co.Context, g: Array) -> tuple[None, Array]:
        s, q = ctx.inputs
        return None, -g * s * self(s + 1, q)


def _rgamma_slope(x: Array, y: Array) -> Array:
    """-y digamma(x) is 0 times inf at the poles of gamma, so there the reflection is used."""
    left = x.real < 0.5
    right, mirror = np.where(left, 1, x), np.where(left, 1 - x, 1)
    turn = np.cos(np.pi * x) - np.sin(np.pi * x) * digamma(mirror) / np.pi
    return np.where(left, sp.gamma(mirror) * turn, -y * digamma(right))


def _digamma_gap(x: Array, d: Array) -> Array:
    """digamma(x + d) - digamma(x). For large x that cancels, and its series does not."""
    start = 1000 if np.result_type(x.dtype, d.dtype).itemsize > 4 else 20
    far = (x > start) & (x + d > start)
    a, step = np.where(far, x, start), np.where(far, d, 0)
    u, v = 1 / a, 1 / (a + step)
    series = np.log1p(step * u) + step * u * v * (0.5 + (u + v) * (1 / 12 - (u * u + v * v) / 120))
    return np.where(far, series, digamma(x + d) - digamma(x))


def _binom_by_n(n: Array, k: Array, y: Array) -> Array:
    """With a reciprocal gamma function, so that it holds at the zeros for whole n below k."""
    rest = n - k + 1
    low = rest < 0.5
    n0, k0, rest0 = (np.where(low, x, 1) for x in (n, k, rest))
    edge = sp.gamma(n0 + 1) * sp.rgamma(k0 + 1) * _rgamma_slope(rest0, sp.rgamma(rest0))
    gap = _digamma_gap(np.where(low, 1, rest), np.where(low, 0, k))
    return np.where(low, y * digamma(n + 1) + edge, y * gap)


def _gamma_density(a: Array, x: Array) -> Array:
    return _power_over(x, a - 1, x + gammaln(a))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    end = x > 0.5
    near, a, b = np.where(end, 1 - x, x), np.where(end, b, a), np.where(end, a, b)
    return _power_over(near, a - 1, sp.betaln(a, b) - (b - 1) * np.log1p(-near))


def _power_over(x: Array, p: Array, log_divisor: Array) -> Array:
    """x**p / exp(log_divisor), without overflow, and with the derivatives of a power at 0."""
    zero = x == 0
    inside = np.exp(p * np.log(np.where(zero, 1, x)) - np.where(zero, 0, log_divisor))
    return np.where(
        zero, np.where(zero, x, 1) ** p * np.exp(-np.where(zero, log_divisor, 0)), inside
    )


def _student_density(df: Array, t: Array) -> Array:
    return np.exp(-(df + 1) / 2 * np.log1p(t * t / df) - sp.betaln(df / 2, 0.5)) / np.sqrt(df)


tabulate("gamma", lambda x, y: y * digamma(x), holomorphic=True, x=POSITIVE)
tabulate("loggamma", lambda x, y: digamma(x), holomorphic=True, x=POSITIVE)
tabulate("rgamma", _rgamma_slope, holomorphic=True, x=REALS)
tabulate("gammasgn", lambda x, y: np.zeros_like(y), x=POSITIVE)
tabulate(
    "poch",
    lambda z, m, y: y * _digamma_gap(z, m),
    lambda z, m, y: y * digamma(z + m),
    z=POSITIVE,
    m=POSITIVE,
)
tabulate(
    "binom",
    _binom_by_n,
    lambda n, k, y: _binom_by_n(n, n - k, y) - _binom_by_n(n, k, y),
    n=POSITIVE,
    k=POSITIVE,
)
tabulate(
    "betaln",
    lambda a, b, y: -_digamma_gap(a, b),
    lambda a, b, y: -_digamma_gap(b, a),
    a=POSITIVE,
    b=POSITIVE,
)
tabulate(
    "beta",
    lambda a, b, y: -y * _digamma_gap(a, b),
    lambda a, b, y: -y * _digamma_gap(b, a),
    a=POSITIVE,
    b=POSITIVE,
)

# A distribution function's slope is the density, and that of its inverse is one over the density.
tabulate("gammainc", None, lambda a, x, y: _gamma_density(a, x), a=POSITIVE, x=POSITIVE)
tabulate("gammaincc", None, lambda a, x, y: -_gamma_density(a, x), a=POSITIVE, x=POSITIVE)
tabulate("gammaincinv", None, lambda a, y, x: 1 / _gamma_density(a, x), a=POSITIVE, y=FRACTION)
tabulate("gammainccinv", None, lambda a, y, x: -1 / _gamma_density(a, x), a=POSITIVE, y=FRACTION)
tabulate("chdtr", None, lambda v, x, y: _gamma_density(v / 2, x / 2) / 2, v=POSITIVE, x=POSITIVE)
tabulate("chdtrc", None, lambda v, x, y: -_gamma_density(v / 2, x / 2) / 2, v=POSITIVE, x=POSITIVE)
tabulate("stdtr", None, lambda df, t, y: _student_density(df, t), df=POSITIVE, t=REALS)
_SHAPE = co.domains.interval(1, 6)
tabulate("stdtrit", None, lambda df, p, t: 1 / _student_density(df, t), df=_SHAPE, p=FRACTION)
for _name, _slope in {
    "betainc": lambda a, b, x, y: _beta_density(a, b, x),
    "betaincc": lambda a, b, x, y: -_beta_density(a, b, x),
    "betaincinv": lambda a, b, x, y: 1 / _beta_density(a, b, y),
    "betainccinv": lambda a, b, x, y: -1 / _beta_density(a, b, y),
}.items():
    tabulate(_name, None, None, _slope, a=_SHAPE, b=_SHAPE, x=FRACTION)
