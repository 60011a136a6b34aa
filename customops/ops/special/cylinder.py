"""Bessel functions of any order, their spherical forms, and the Airy functions.

Each slope is a sum of the neighbouring orders. That divides by nothing, so it holds at 0 wherever
the function is smooth there. No derivative by the order is known.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import conj, floating_dtype
from ..common.verifying import checks_on
from .from_scipy import DEGREE, POSITIVE, REALS, sp, tabulate

_ORDER = co.domains.interval(0, 3)
_SIGNS = {"j": (1, -1), "y": (1, -1), "h": (1, -1), "i": (1, 1), "k": (-1, -1)}
"""For each kind, the signs of the orders below and above in its slope."""


def _neighbours(name: str, v: Array, z: Array) -> Array:
    function, (below, above) = getattr(sp, name), _SIGNS[name[0]]
    return (below * function(v - 1, z) + above * function(v + 1, z)) / 2


def _of_any_order(name: str, scaling: Any = None, holomorphic: bool = True) -> None:
    """`scaling` is the slope of the logarithm of the factor that a scaled form has."""

    def slope(v: Array, z: Array, y: Array) -> Array:
        return _neighbours(name, v, z) + (0 if scaling is None else scaling(z) * y)

    tabulate(name, None, slope, holomorphic=holomorphic, v=_ORDER, z=POSITIVE)


for _name in ("jv", "yv", "iv", "kv", "hankel1", "hankel2"):
    _of_any_order(_name)
_of_any_order("kve", lambda z: 1)
_of_any_order("hankel1e", lambda z: -1j)
_of_any_order("hankel2e", lambda z: 1j)
_of_any_order("ive", lambda z: -np.sign(z), holomorphic=False)
_of_any_order("jve", holomorphic=False)
_of_any_order("yve", holomorphic=False)

tabulate("j0", lambda x, y: -sp.j1(x), x=REALS)
tabulate("j1", lambda x, y: _neighbours("jv", 1, x), x=REALS)
tabulate("y0", lambda x, y: -sp.y1(x), x=POSITIVE)
tabulate("y1", lambda x, y: sp.y0(x) - y / x, x=POSITIVE)
tabulate("k0", lambda x, y: -sp.k1(x), x=POSITIVE)
tabulate("k1", lambda x, y: -sp.k0(x) - y / x, x=POSITIVE)
tabulate("k0e", lambda x, y: y - sp.k1e(x), x=POSITIVE)
tabulate("k1e", lambda x, y: y - sp.k0e(x) - y / x, x=POSITIVE)
tabulate("yn", None, lambda n, x, y: _neighbours("yv", np.trunc(1.0 * n), x), n=DEGREE, x=POSITIVE)
tabulate("kn", None, lambda n, x, y: _neighbours("kv", np.trunc(1.0 * n), x), n=DEGREE, x=POSITIVE)
tabulate(
    "airy",
    lambda z, ai, aip, bi, bip: (aip, z * ai, bip, z * bi),
    holomorphic=True,
    outputs=4,
    z=REALS,
)


@co.register("special.spherical_bessel")
class SphericalBessel(co.UserFunction):
    """`scipy.special.spherical_<kind>n`, whose slope mixes the orders n - 1 and n + 1."""

    kind: str = "j"

    signature = "(),()->()"
    nondifferentiable = ("n",)
    keeps = ("inputs",)
    checks = checks_on(n=DEGREE, z=POSITIVE)

    def __post_init__(self) -> None:
        if self.kind not in ("j", "y", "i", "k"):
            raise co.InputError(f"kind must be 'j', 'y', 'i' or 'k', got {self.kind!r}.")

    def forward(self, ctx: co.Context, n: Array, z: Array) -> Array:
        return getattr(sp, f"spherical_{self.kind}n")(n, z).astype(floating_dtype(n, z))

    def slope(self, n: Array, z: Array) -> Array:
        below, above = _SIGNS[self.kind]
        lower, higher = self(np.maximum(n, 1) - 1, z), self(n + 1, z)
        return (below * (n * lower) + above * ((n + 1) * higher)) / (2 * n + 1)

    def backward(self, ctx: co.Context, g: Array) -> tuple[None, Array]:
        return None, g * conj(self.slope(*ctx.inputs))

    @classmethod
    def variants(cls) -> Iterator[SphericalBessel]:
        return map(cls, "jyik")
