"""Entropies, robust losses, power transforms, and SciPy's forms of the elementary functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import floating
from .from_scipy import POSITIVE, REALS, sp, tabulate


def _ratio(x: Array, y: Array) -> Array:
    """x / y, and 0 where both are 0: these functions are constant along x = 0."""
    return x / np.where((x == 0) & (y == 0), 1, y)


def _inside(slope: Array, value: Array) -> Array:
    """NaN outside a function's domain, where its value is infinite."""
    return slope * np.where(np.isinf(value), np.nan, np.ones((), value.dtype))


def _boxcox_by_power(log: Array, power: Array) -> Array:
    """The transform is log exprel(power log), so its slope does not cancel at a power of 0."""
    return log * log * sp.hyp1f1(2, 3, power * log) / 2


def _pseudo_huber_by_delta(delta: Array, r: Array, y: Array) -> Array:
    """(h - delta)**2 / h with h = hypot(delta, r), where h - delta is y / delta."""
    return np.square(y / delta) / np.hypot(delta, r)


tabulate("entr", lambda x, y: -1 - np.log(x), x=POSITIVE)
tabulate(
    "rel_entr",
    lambda x, y, z: 1 + np.log(x) - np.log(y),
    lambda x, y, z: _inside(-_ratio(x, y), z),
    x=POSITIVE,
    y=POSITIVE,
)
tabulate(
    "kl_div",
    lambda x, y, z: np.log(x) - np.log(y),
    lambda x, y, z: _inside(1 - _ratio(x, y), z),
    x=POSITIVE,
    y=POSITIVE,
)
tabulate(
    "xlog1py",
    lambda x, y, z: np.log1p(y),
    lambda x, y, z: _ratio(x, 1 + y),
    holomorphic=True,
    x=REALS,
    y=POSITIVE,
)
tabulate("log_expit", lambda x, y: sp.expit(-x), x=REALS)
tabulate(
    "huber",
    lambda delta, r, y: _inside(np.maximum(np.abs(r) - delta, 0), y),
    lambda delta, r, y: _inside(np.clip(r, -delta, delta), y),
    delta=POSITIVE,
    r=REALS,
)
tabulate(
    "pseudo_huber",
    lambda delta, r, y: _inside(_pseudo_huber_by_delta(delta, r, y), y),
    lambda delta, r, y: _inside(delta * r / np.hypot(delta, r), y),
    delta=POSITIVE,
    r=REALS,
)

_POWER, _NEAR = co.domains.interval(-1, 1), co.domains.interval(-0.8, 0.8)
for _name, _shift in (("boxcox", 0), ("boxcox1p", 1)):
    _log: Any = np.log1p if _shift else np.log
    tabulate(
        _name,
        lambda x, p, y, shift=_shift: (x + shift) ** (p - 1),
        lambda x, p, y, log=_log: _boxcox_by_power(log(x), p),
        x=POSITIVE,
        lmbda=_POWER,
    )
    tabulate(
        f"inv_{_name}",
        lambda y, p, x, shift=_shift: (x + shift) ** (1 - p),
        lambda y, p, x, s=_shift, log=_log: -((x + s) ** (1 - p)) * _boxcox_by_power(log(x), p),
        y=_NEAR,
        lmbda=_POWER,
    )

_DEGREE = math.pi / 180
tabulate("exprel", lambda x, y: sp.hyp1f1(2, 3, x) / 2, x=REALS)
tabulate("exp10", lambda x, y: y * math.log(10), x=REALS)
tabulate("cosm1", lambda x, y: -np.sin(x), x=REALS)
tabulate(
    "powm1",
    lambda x, y, z: y * x ** np.where((x == 0) & (y == 0), 0, y - 1),
    lambda x, y, z: sp.xlogy(x ** (y / 2), x) * x ** (y / 2),
    x=POSITIVE,
    y=_POWER,
)
tabulate("sindg", lambda x, y: _DEGREE * sp.cosdg(x), x=REALS)
tabulate("cosdg", lambda x, y: -_DEGREE * sp.sindg(x), x=REALS)
tabulate("tandg", lambda x, y: _DEGREE * (1 + y * y), x=REALS)
tabulate("cotdg", lambda x, y: -_DEGREE * (1 + y * y), x=POSITIVE)
for _ufunc in (np.cbrt, np.exp2, np.expm1, np.log1p):
    co.implements(f"scipy.special.{_ufunc.__name__}")(lambda x, f=_ufunc: f(floating(x)))
co.implements("scipy.special.round")(lambda x: np.rint(floating(x)))
