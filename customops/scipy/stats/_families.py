"""The formulas of the distributions of one variable."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special as sp

from customops import Array

from ._univariate import Formulas, family

_LOG_ROOT = math.log(2 * math.pi) / 2


def _symmetric(log_density: Any, cdf: Any, ppf: Any, logcdf: Any = None, **rest: Any) -> Formulas:
    """A distribution whose upper tail mirrors its lower one."""
    return Formulas(
        log_density,
        cdf,
        lambda z, *shapes: cdf(-z, *shapes),
        ppf,
        lambda q, *shapes: -ppf(q, *shapes),
        logcdf,
        logcdf and (lambda z, *shapes: logcdf(-z, *shapes)),
        **rest,
    )


def _half_line(*formulas: Any, **rest: Any) -> Formulas:
    rest.setdefault("support", lambda *shapes: (0, np.inf))
    return Formulas(*formulas, **rest)


def _by_hazard(log_density: Any, hazard: Any, inverse: Any, **rest: Any) -> Formulas:
    """A distribution whose survival function is exp(-hazard)."""
    return _half_line(
        log_density,
        lambda *z: -np.expm1(-hazard(*z)),
        lambda *z: np.exp(-hazard(*z)),
        lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
        lambda q, *shapes: inverse(-np.log(q), *shapes),
        logsf=lambda *z: -hazard(*z),
        **rest,
    )


def _if(exists: Array, moment: Array, otherwise: Any = np.inf) -> Array:
    """A moment that exists for some shapes only. For the others its derivative is not finite."""
    return np.where(exists, moment, 1 + np.square(moment)) * np.where(exists, 1, otherwise)


def _laplace_cdf(z: Array) -> Array:
    half = np.exp(np.where(z < 0, z, -z)) / 2
    return np.where(z < 0, half, 1 - half)


def _laplace_ppf(q: Array) -> Array:
    return np.where(q < 0.5, 1, -1) * np.log(2 * np.where(q < 0.5, q, 1 - q))


def _log_mass(a: Array, b: Array) -> Array:
    """log(ndtr(b) - ndtr(a)), computed in the lower tail. Either bound may be infinite."""
    a, b = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    low = np.where(a == -np.inf, -np.inf, sp.log_ndtr(np.where(a == -np.inf, 0, a)))
    high = np.where(b == np.inf, 0, sp.log_ndtr(np.where(b == np.inf, 0, b)))
    return high + np.log1p(-np.exp(low - high))


def _chance(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


norm = family(
    "norm",
    _symmetric(
        lambda z: -z * z / 2 - _LOG_ROOT,
        sp.ndtr,
        sp.ndtri,
        sp.log_ndtr,
        mean=lambda: 0,
        var=lambda: 1,
    ),
)
t = family(
    "t",
    _symmetric(
        lambda z, df: (
            np.log(sp.poch(df / 2, 0.5))
            - np.log(df * np.pi) / 2
            - (df + 1) / 2 * np.log1p(z * z / df)
        ),
        lambda z, df: sp.stdtr(df, z),
        lambda q, df: sp.stdtrit(df, q),
        mean=lambda df: np.where(df > 1, 0, np.inf),
        var=lambda df: _if(df > 2, df / (df - 2), np.where(df > 1, np.inf, np.nan)),
    ),
)
cauchy = family(
    "cauchy",
    _symmetric(
        lambda z: -np.log1p(z * z) - math.log(math.pi),
        lambda z: np.arctan2(1, -z) / np.pi,
        lambda q: -np.cos(np.pi * q) / np.sin(np.pi * q),
    ),
)
laplace = family(
    "laplace",
    _symmetric(
        lambda z: -np.abs(z) - math.log(2),
        _laplace_cdf,
        _laplace_ppf,
        mean=lambda: 0,
        var=lambda: 2,
    ),
)
logistic = family(
    "logistic",
    _symmetric(
        lambda z: sp.log_expit(z) + sp.log_expit(-z),
        sp.expit,
        sp.logit,
        sp.log_expit,
        mean=lambda: 0,
        var=lambda: math.pi**2 / 3,
    ),
)
uniform = family(
    "uniform",
    Formulas(
        lambda z: 0 * z,
        lambda z: z,
        lambda z: 1 - z,
        lambda q: q,
        lambda q: 1 - q,
        mean=lambda: 0.5,
        var=lambda: 1 / 12,
        support=lambda: (0, 1),
    ),
)
gumbel_r = family(
    "gumbel_r",
    Formulas(
        lambda z: -z - np.exp(-z),
        lambda z: np.exp(-np.exp(-z)),
        lambda z: -np.expm1(-np.exp(-z)),
        lambda q: -np.log(-np.log(q)),
        lambda q: -np.log(-np.log1p(-q)),
        lambda z: -np.exp(-z),
        mean=lambda: np.euler_gamma,
        var=lambda: math.pi**2 / 6,
    ),
)
skewnorm = family(
    "skewnorm",
    Formulas(
        lambda z, a: math.log(2) - z * z / 2 - _LOG_ROOT + sp.log_ndtr(a * z), valid=np.isfinite
    ),
)
vonmises = family(
    "vonmises",
    Formulas(
        lambda z, kappa: kappa * sp.cosm1(z) - np.log(2 * np.pi * sp.i0e(kappa)),
        valid=lambda kappa: kappa >= 0,
    ),
)
truncnorm = family(
    "truncnorm",
    Formulas(
        lambda z, a, b: -z * z / 2 - _LOG_ROOT - _log_mass(a, b),
        lambda z, a, b: np.exp(_log_mass(a, z) - _log_mass(a, b)),
        lambda z, a, b: np.exp(_log_mass(z, b) - _log_mass(a, b)),
        support=lambda a, b: (a, b),
        valid=lambda a, b: a < b,
    ),
)
beta = family(
    "beta",
    Formulas(
        lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
        lambda z, a, b: sp.betainc(a, b, z),
        lambda z, a, b: sp.betaincc(a, b, z),
        lambda q, a, b: sp.betaincinv(a, b, q),
        lambda q, a, b: sp.betainccinv(a, b, q),
        mean=lambda a, b: a / (a + b),
        var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
        support=lambda a, b: (0, 1),
    ),
)

expon = family(
    "expon", _by_hazard(lambda z: -z, lambda z: z, lambda h: h, mean=lambda: 1, var=lambda: 1)
)
rayleigh = family(
    "rayleigh",
    _by_hazard(
        lambda z: np.log(z) - z * z / 2,
        lambda z: z * z / 2,
        lambda h: np.sqrt(2 * h),
        mean=lambda: math.sqrt(math.pi / 2),
        var=lambda: 2 - math.pi / 2,
        open_ends=True,
    ),
)
weibull_min = family(
    "weibull_min",
    _by_hazard(
        lambda z, c: np.log(c) + sp.xlogy(c - 1, z) - z**c,
        lambda z, c: z**c,
        lambda h, c: h ** (1 / c),
        mean=lambda c: sp.gamma(1 + 1 / c),
        var=lambda c: sp.gamma(1 + 2 / c) - sp.gamma(1 + 1 / c) ** 2,
    ),
)
pareto = family(
    "pareto",
    _by_hazard(
        lambda z, b: np.log(b) - (b + 1) * np.log(z),
        lambda z, b: b * np.log(z),
        lambda h, b: np.exp(h / b),
        support=lambda b: (1, np.inf),
    ),
)
halfnorm = family(
    "halfnorm",
    _half_line(
        lambda z: math.log(2) - z * z / 2 - _LOG_ROOT,
        lambda z: sp.erf(z / math.sqrt(2)),
        lambda z: 2 * sp.ndtr(-z),
        lambda q: math.sqrt(2) * sp.erfinv(q),
        lambda q: -sp.ndtri(q / 2),
        mean=lambda: math.sqrt(2 / math.pi),
        var=lambda: 1 - 2 / math.pi,
    ),
)
halfcauchy = family(
    "halfcauchy",
    _half_line(
        lambda z: math.log(2 / math.pi) - np.log1p(z * z),
        lambda z: 2 / np.pi * np.arctan(z),
        lambda z: 2 / np.pi * np.arctan2(1, z),
        lambda q: np.tan(np.pi / 2 * q),
        lambda q: 1 / np.tan(np.pi / 2 * q),
    ),
)
lognorm = family(
    "lognorm",
    _half_line(
        lambda z, s: -np.square(np.log(z) / s) / 2 - np.log(s * z) - _LOG_ROOT,
        lambda z, s: sp.ndtr(np.log(z) / s),
        lambda z, s: sp.ndtr(-np.log(z) / s),
        lambda q, s: np.exp(s * sp.ndtri(q)),
        lambda q, s: np.exp(-s * sp.ndtri(q)),
        lambda z, s: sp.log_ndtr(np.log(z) / s),
        lambda z, s: sp.log_ndtr(-np.log(z) / s),
        mean=lambda s: np.exp(s * s / 2),
        var=lambda s: np.exp(s * s) * np.expm1(s * s),
        open_ends=True,
    ),
)
gamma = family(
    "gamma",
    _half_line(
        lambda z, a: sp.xlogy(a - 1, z) - z - sp.gammaln(a),
        lambda z, a: sp.gammainc(a, z),
        lambda z, a: sp.gammaincc(a, z),
        lambda q, a: sp.gammaincinv(a, q),
        lambda q, a: sp.gammainccinv(a, q),
        mean=lambda a: a,
        var=lambda a: a,
    ),
)
chi2 = family(
    "chi2",
    _half_line(
        lambda z, df: sp.xlogy(df / 2 - 1, z / 2) - z / 2 - sp.gammaln(df / 2) - math.log(2),
        lambda z, df: sp.chdtr(df, z),
        lambda z, df: sp.chdtrc(df, z),
        lambda q, df: 2 * sp.gammaincinv(df / 2, q),
        lambda q, df: 2 * sp.gammainccinv(df / 2, q),
        mean=lambda df: df,
        var=lambda df: 2 * df,
    ),
)
invgamma = family(
    "invgamma",
    _half_line(
        lambda z, a: -(a + 1) * np.log(z) - 1 / z - sp.gammaln(a),
        lambda z, a: sp.gammaincc(a, 1 / z),
        lambda z, a: sp.gammainc(a, 1 / z),
        lambda q, a: 1 / sp.gammainccinv(a, q),
        lambda q, a: 1 / sp.gammaincinv(a, q),
        open_ends=True,
    ),
)
f = family(
    "f",
    _half_line(
        lambda z, n, d: (
            n / 2 * np.log(n / d)
            + sp.xlogy(n / 2 - 1, z)
            - (n + d) / 2 * np.log1p(n * z / d)
            - sp.betaln(n / 2, d / 2)
        ),
        lambda z, n, d: sp.betainc(n / 2, d / 2, n * z / (d + n * z)),
        lambda z, n, d: sp.betainc(d / 2, n / 2, d / (d + n * z)),
    ),
)

poisson = family(
    "poisson",
    _half_line(
        lambda k, mu: sp.xlogy(k, mu) - mu - sp.gammaln(k + 1),
        lambda k, mu: sp.gammaincc(k + 1, mu),
        lambda k, mu: sp.gammainc(k + 1, mu),
        mean=lambda mu: mu,
        var=lambda mu: mu,
        valid=lambda mu: mu >= 0,
    ),
)
bernoulli = family(
    "bernoulli",
    Formulas(
        lambda k, p: sp.xlogy(k, p) + sp.xlog1py(1 - k, -p),
        lambda k, p: 1 - p + 0 * k,
        lambda k, p: p + 0 * k,
        mean=lambda p: p,
        var=lambda p: p * (1 - p),
        support=lambda p: (0, 1),
        valid=_chance,
    ),
)
binom = family(
    "binom",
    Formulas(
        lambda k, n, p: (
            sp.xlogy(k, p) + sp.xlog1py(n - k, -p) - sp.betaln(k + 1, n - k + 1) - np.log1p(n)
        ),
        lambda k, n, p: sp.betaincc(k + 1, np.maximum(n - k, 1), p),
        lambda k, n, p: sp.betainc(k + 1, np.maximum(n - k, 1), p),
        mean=lambda n, p: n * p,
        var=lambda n, p: n * p * (1 - p),
        support=lambda n, p: (0, n),
        valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & _chance(p),
    ),
)
nbinom = family(
    "nbinom",
    _half_line(
        lambda k, n, p: n * np.log(p) + sp.xlog1py(k, -p) - sp.betaln(n, k + 1) - np.log(n + k),
        lambda k, n, p: sp.betainc(n, k + 1, p),
        lambda k, n, p: sp.betaincc(n, k + 1, p),
        mean=lambda n, p: n * (1 - p) / p,
        var=lambda n, p: n * (1 - p) / p**2,
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
)
geom = family(
    "geom",
    Formulas(
        lambda k, p: sp.xlog1py(k - 1, -p) + np.log(p),
        lambda k, p: -np.expm1(k * np.log1p(-p)),
        lambda k, p: (1 - p) ** k,
        logsf=lambda k, p: k * np.log1p(-p),
        mean=lambda p: 1 / p,
        var=lambda p: (1 - p) / p**2,
        support=lambda p: (1, np.inf),
        valid=lambda p: (p > 0) & (p <= 1),
    ),
)
