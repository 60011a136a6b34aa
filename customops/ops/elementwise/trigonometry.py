"""The trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

import customops as co
from customops import Array

from ..common.ufuncs import Binary, Smooth, Unary, numpy_ufunc, route_ufunc
from ..common.values import conj
from ..common.verifying import COMPLEX, REAL, checks_on
from .piecewise import safe_divisor
from .slopes import ABOVE_ONE, INSIDE_ONE, SLOPES


class _Elementary(Smooth):
    def slope(self, x: Array) -> Array:
        return SLOPES[self.ufunc.__name__](x)


@numpy_ufunc(np.sin)
class Sin(Smooth):
    """sin(x), with slope cos(x)."""

    def slope(self, x: Array) -> Array:
        return np.cos(x)


@numpy_ufunc(np.cos)
class Cos(Smooth):
    """cos(x), with slope -sin(x)."""

    def slope(self, x: Array) -> Array:
        return -np.sin(x)


@numpy_ufunc(np.tan)
class Tan(Smooth):
    """tan(x), with slope 1 + tan(x)**2. Off the real axis that cancels, but tanh's does not."""

    checks = checks_on(x=co.domains.interval(-1.4, 1.4))

    def slope(self, x: Array) -> Array:
        return SLOPES["tanh"](1j * x) if x.dtype.kind == "c" else 1 + np.square(np.tan(x))


@numpy_ufunc(np.sinh)
class Sinh(Smooth):
    """sinh(x), with slope cosh(x)."""

    def slope(self, x: Array) -> Array:
        return np.cosh(x)


@numpy_ufunc(np.cosh)
class Cosh(Smooth):
    """cosh(x), with slope sinh(x)."""

    def slope(self, x: Array) -> Array:
        return np.sinh(x)


@numpy_ufunc(np.tanh)
class Tanh(_Elementary):
    """tanh(x), with slope 1 / cosh(x)**2. As 1 - tanh(x)**2 it would cancel for large x."""


@numpy_ufunc(np.arcsin)
class Arcsin(_Elementary):
    """arcsin(x), with slope 1 / sqrt(1 - x**2)."""

    checks = checks_on(x=INSIDE_ONE)


@numpy_ufunc(np.arccos)
class Arccos(Arcsin):
    """arccos(x) = pi / 2 - arcsin(x)."""

    def slope(self, x: Array) -> Array:
        return -SLOPES["arcsin"](x)


@numpy_ufunc(np.arctan)
class Arctan(_Elementary):
    """arctan(x), with slope 1 / (1 + x**2)."""


@numpy_ufunc(np.arcsinh)
class Arcsinh(_Elementary):
    """arcsinh(x), with slope 1 / sqrt(1 + x**2)."""


@numpy_ufunc(np.arccosh)
class Arccosh(_Elementary):
    """arccosh(x), with slope 1 / (sqrt(x - 1) sqrt(x + 1))."""

    checks = checks_on(x=ABOVE_ONE)


@numpy_ufunc(np.arctanh)
class Arctanh(_Elementary):
    """arctanh(x), with slope 1 / (1 - x**2)."""

    checks = checks_on(x=INSIDE_ONE)


@numpy_ufunc(np.arctan2)
class Arctan2(Binary):
    """The angle of the point whose ordinate is x and whose abscissa is y.

    Backward: the slopes are y / r / r and -x / r / r, with r = hypot(x, y); r**2 may overflow
    Edges:    both are 0 at the origin, where the angle jumps
    """

    keeps = ("inputs",)
    checks = REAL

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (x, y), (needs_x, needs_y) = ctx.inputs, ctx.needs_grad
        r = safe_divisor(np.hypot(x, y))
        return g * (y / r / r) if needs_x else None, -g * (x / r / r) if needs_y else None


@numpy_ufunc(np.deg2rad)
class Deg2rad(Unary):
    """x pi / 180."""

    keeps = ()
    checks = REAL

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return self.ufunc(g)


@numpy_ufunc(np.rad2deg)
class Rad2deg(Deg2rad):
    """x 180 / pi."""


route_ufunc(np.radians, Deg2rad())
route_ufunc(np.degrees, Rad2deg())


@co.register("sinc")
class Sinc(co.UserFunction):
    """A derivative of sinc(x) = f(pi x), where f(t) = sin(t) / t. Its slope is the next one.

    Forward: differentiating t f = sin(t) n times gives t f_n + n f_(n-1) = sin(t + n pi / 2).
             For |t| below n that cancels, and the Taylor series of f_n is summed instead.
    """

    derivative: int = 0
    signature = "()->()"
    keeps = ("inputs",)
    checks = COMPLEX

    def forward(self, ctx: co.Context, x: Array) -> Array:
        n = self.derivative
        if not n and not isinstance(x, co.Tensor):
            return np.sinc(x)
        t = np.pi * x
        is_small = np.abs(t) < max(n, 1)
        near, far = np.where(is_small, t, 0), np.where(is_small, 1, t)
        sine, cosine = np.sin(far), np.cos(far)
        value = sine / far
        for k in range(1, n + 1):
            value = ((sine, cosine, -sine, -cosine)[k % 4] - k * value) / far
        series: Array = 0
        for k in reversed(range(n % 2, 20 + 4 * n, 2)):  # the terms are ±t**k / (k! (n + k + 1))
            series = (-1) ** ((n + k) // 2) / (n + k + 1) + series * near**2 / ((k + 1) * (k + 2))
        return math.pi**n * np.where(is_small, series * near if n % 2 else series, value)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * conj(Sinc(self.derivative + 1)(ctx.inputs[0]))

    @classmethod
    def variants(cls) -> Iterator[Sinc]:
        yield from (cls(0), cls(1))


@co.implements(np.sinc)
def _sinc(x: Array) -> Array:
    return Sinc()(x)
