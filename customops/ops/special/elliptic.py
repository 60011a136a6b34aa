"""Elliptic integrals and Jacobi's functions.

The textbook slopes are differences that vanish at m = 0 or at equal arguments. Here each is
differentiated under its integral sign, which gives another integral of a positive function.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import real_dtype
from ..common.verifying import REAL_DTYPES, checks_on
from .from_scipy import FRACTION, POSITIVE, REALS, sp, tabulate

_STEP = 0.3
_BLOCK = 1 << 16
_REACH = 38.0  # exp(-38) is below the rounding unit


def _integral(powers: Sequence[float], values: Sequence[Array]) -> Array:
    """The integral of prod((t + z)**-b) over t > 0, for real z >= 0.

    In log(t) the integrand is analytic in a wide strip and decays exponentially at both ends, so
    the trapezoidal rule reaches double precision.
    """
    zs = np.stack(np.broadcast_arrays(*values), -1).astype(np.float64)
    with np.errstate(all="ignore"):
        logs, b = np.log(zs), np.array(powers)
        rise = 1 - np.sum(np.where(zs == 0, b, 0), -1)
        known = logs[np.isfinite(logs)]
        low = known.min(initial=0) - _REACH / np.min(rise, initial=1, where=rise > 0)
        high = known.max(initial=0) + _REACH / (b.sum() - 1)
        total = np.zeros(zs.shape[:-1])
        nodes = _STEP * np.arange(math.floor(low / _STEP), math.ceil(high / _STEP))
        for u in np.array_split(nodes, 1 + total.size * len(nodes) // _BLOCK):
            total += np.exp(u - b @ np.logaddexp(u, logs[..., None])).sum(-1)
    return np.where(rise > 0, _STEP * total, np.inf)


@co.register("special.carlson_integral")
class CarlsonIntegral(co.UserFunction):
    """The integral of prod((t + z_i)**-b_i) over t > 0. The slope by z_i raises b_i by one."""

    powers: tuple[float, ...] = (0.5, 1.5)

    keeps = ("inputs",)
    checks = checks_on(REAL_DTYPES, z=POSITIVE)

    @property
    def signature(self) -> str:
        return ",".join(["()"] * len(self.powers)) + "->()"

    def forward(self, ctx: co.Context, *z: Array) -> Array:
        return _integral(self.powers, z).astype(real_dtype(*z))

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        needs = enumerate(ctx.needs_grad)
        return tuple(g * self.slope(i, *ctx.inputs) if needed else None for i, needed in needs)

    def slope(self, by: int, *z: Array) -> Array:
        raised = tuple(b + (i == by) for i, b in enumerate(self.powers))
        return -self.powers[by] * CarlsonIntegral(raised)(*z)


@co.register("special.legendre_integral")
class LegendreIntegral(co.UserFunction):
    """The integral of sin(t)**(2 k) (1 - m sin(t)**2)**-p from 0 to phi.

    Forward:  sin(t)**2 = sin(phi)**2 / (1 + s) makes it Carlson's, for each quarter period
    Backward: the slope by phi is the integrand, and that by m is p times the integral for k + 1
              and p + 1
    """

    k: int = 1
    p: float = 0.5

    signature = "(),()->()"
    keeps = ("inputs",)
    checks = checks_on(REAL_DTYPES, phi=REALS, m=FRACTION)

    def forward(self, ctx: co.Context, phi: Array, m: Array) -> Array:
        dtype, powers = real_dtype(phi, m), (0.5, self.p, self.k + 1 - self.p)
        phi, m = phi.astype(np.float64), m.astype(np.float64)
        turns = np.rint(phi / np.pi)
        sine, square = np.sin(phi - np.pi * turns), np.cos(phi) ** 2
        rest = square + (1 - m) * sine**2
        total = sine ** (2 * self.k + 1) / 2 * _integral(powers, (square, rest, 1))
        if turns.any():
            total = total + turns * _integral(powers, (0, np.where(turns == 0, 1, 1 - m), 1))
        return total.astype(dtype)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (phi, m), (needs_phi, needs_m) = ctx.inputs, ctx.needs_grad
        return (
            g * np.sin(phi) ** (2 * self.k) * _delta(phi, m) ** -self.p if needs_phi else None,
            g * self.p * LegendreIntegral(self.k + 1, self.p + 1)(phi, m) if needs_m else None,
        )


def _delta(phi: Array, m: Array) -> Array:
    return 1 - m * np.square(np.sin(phi))


def _carlson(name: str, factor: float, **powers: float) -> None:
    integral = CarlsonIntegral(tuple(powers.values()))
    slopes = [lambda *z, i=i: factor * integral.slope(i, *z[:-1]) for i in range(len(powers))]
    domains: dict[str, Any] = dict.fromkeys(powers, POSITIVE)
    tabulate(name, *slopes, **domains)


def _rg_slope(x: Array, y: Array, z: Array) -> Array:
    """The slope by x: the integral of t (t + x)**-1.5 (t + y)**-0.5 (t + z)**-0.5 over 8."""
    return (sp.elliprf(x, y, z) - x * sp.elliprd(y, z, x) / 3) / 4


def _jacobi_by_m(u: Array, m: Array, sn: Array, cn: Array, dn: Array, ph: Array) -> Any:
    """The amplitude ph solves ellipkinc(ph, m) = u, and the others are functions of it."""
    turn = -LegendreIntegral(1, 1.5)(ph, m) / 2
    return cn * dn * turn, -sn * dn * turn, -m * sn * cn * turn - sn * sn / (2 * dn), dn * turn


_carlson("elliprc", 0.5, x=0.5, y=1)
_carlson("elliprf", 0.5, x=0.5, y=0.5, z=0.5)
_carlson("elliprd", 1.5, x=0.5, y=0.5, z=1.5)
_carlson("elliprj", 1.5, x=0.5, y=0.5, z=0.5, p=1)
tabulate(
    "elliprg",
    lambda x, y, z, _: _rg_slope(x, y, z),
    lambda x, y, z, _: _rg_slope(y, z, x),
    lambda x, y, z, _: _rg_slope(z, x, y),
    x=POSITIVE,
    y=POSITIVE,
    z=POSITIVE,
)
tabulate("ellipk", lambda m, y: sp.elliprd(0, 1, 1 - m) / 6, m=FRACTION)
tabulate("ellipkm1", lambda p, y: -sp.elliprd(0, 1, p) / 6, p=FRACTION)
tabulate("ellipe", lambda m, y: -sp.elliprd(0, 1 - m, 1) / 6, m=FRACTION)
tabulate(
    "ellipkinc",
    lambda phi, m, y: 1 / np.sqrt(_delta(phi, m)),
    lambda phi, m, y: LegendreIntegral(1, 1.5)(phi, m) / 2,
    phi=REALS,
    m=FRACTION,
)
tabulate(
    "ellipeinc",
    lambda phi, m, y: np.sqrt(_delta(phi, m)),
    lambda phi, m, y: -LegendreIntegral(1, 0.5)(phi, m) / 2,
    phi=REALS,
    m=FRACTION,
)
tabulate(
    "ellipj",
    lambda u, m, sn, cn, dn, ph: (cn * dn, -sn * dn, -m * sn * cn, dn),
    _jacobi_by_m,
    outputs=4,
    u=REALS,
    m=FRACTION,
)
