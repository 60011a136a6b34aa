"""Ops for wave optics. Importing the package registers them."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import scipy.special

import customops as co

__all__ = ["BesselJ"]


@co.register("waveops.bessel_j")
class BesselJ(co.UserFunction):
    """The Bessel function of the first kind, of integer order n.

    Its slope is (J[n-1] - J[n+1]) / 2. That is made of this same op, so every higher derivative
    follows.
    """

    n: int = 0

    signature = "()->()"
    keeps = ("inputs",)
    checks = co.Checks(order=2)

    def forward(self, ctx: co.Context, x: co.Array) -> co.Array:
        return scipy.special.jv(self.n, x.astype(np.float64)).astype(x.dtype)

    def backward(self, ctx: co.Context, g: co.Array) -> co.Array:
        (x,) = ctx.inputs
        return g * (BesselJ(self.n - 1)(x) - BesselJ(self.n + 1)(x)) / 2

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls(0), cls(3))
