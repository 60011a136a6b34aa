"""Sums, products and quotients, and the parts of a complex number.

For a holomorphic f the gradient is `g * conj(f'(x))`. The engine sums over broadcast axes and
takes the real part for a real input.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.squares import scaled, squared
from ..common.ufuncs import Binary, Unary, numpy_ufunc, route_ufunc
from ..common.values import conj, part_dtype
from ..common.verifying import COMPLEX, checks_on


@numpy_ufunc(np.add)
@co.traits(linear="together")
class Add(Binary):
    """x + y."""

    keeps = ()

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        return g, g


@numpy_ufunc(np.subtract)
@co.traits(linear="together")
class Subtract(Binary):
    """x - y."""

    keeps = ()

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        return g, -g if ctx.needs_grad[1] else None


@numpy_ufunc(np.multiply)
@co.traits(multilinear=True, linear="each")
class Multiply(Binary):
    """x * y."""

    keeps = ("inputs",)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (x, y), (needs_x, needs_y) = ctx.inputs, ctx.needs_grad
        return g * conj(y) if needs_x else None, g * conj(x) if needs_y else None


@numpy_ufunc(np.divide)
class Divide(Binary):
    """z = x / y. The slope by y is -z / y, which does not overflow where y**2 would."""

    checks = checks_on(y=co.domains.positive)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (_, y), (z,) = ctx.inputs, ctx.outputs
        grad_x = g / conj(y)
        return grad_x, -grad_x * conj(z) if ctx.needs_grad[1] else None


_MULTIPLY, _DIVIDE = Multiply(), Divide()


def _multiply(x: Array, y: Array) -> Array:
    if getattr(x, "note", None) or getattr(y, "note", None):
        return scaled(_MULTIPLY, x, y, commutes=True)
    return _MULTIPLY(x, y)


def _divide(x: Array, y: Array) -> Array:
    return scaled(_DIVIDE, x, y, commutes=False) if getattr(x, "note", None) else _DIVIDE(x, y)


route_ufunc(np.multiply, _multiply)
route_ufunc(np.divide, _divide)


@numpy_ufunc(np.negative)
@co.traits(linear="together")
class Negative(Unary):
    """-x."""

    keeps = ()

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return -g


@numpy_ufunc(np.positive)
class Positive(Unary):
    """+x."""

    keeps = ()

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g


@numpy_ufunc(np.reciprocal)
class Reciprocal(Unary):
    """y = 1 / x, with slope -y**2."""

    keeps = ("outputs",)
    checks = checks_on(x=co.domains.positive)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        y = conj(ctx.outputs[0])
        return -g * y * y


@numpy_ufunc(np.square)
class Square(Unary):
    """x * x."""

    keeps = ("inputs",)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return 2 * conj(ctx.inputs[0]) * g


route_ufunc(np.square, functools.partial(squared, Square()))


@numpy_ufunc(np.conjugate)
@co.traits(linear="together")
class Conjugate(Unary):
    """The complex conjugate, which is its own transpose."""

    keeps = ()

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return conj(g)


class _Part(co.UserFunction):
    signature = "()->()"
    keeps = ()
    checks = COMPLEX

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(x.shape, part_dtype(x.dtype))


@co.register("real")
@co.traits(linear="together")
class Real(_Part):
    """The real part."""

    def forward(self, ctx: co.Context, x: Array) -> Any:
        return np.real(x)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g


@co.register("imag")
@co.traits(linear="together")
class Imag(_Part):
    """The imaginary part."""

    def forward(self, ctx: co.Context, x: Array) -> Any:
        return np.imag(x)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array]:
        return (1j * g if ctx.specs[0].dtype.kind == "c" else None,)


@co.implements(np.real, views=True)
def _real(val: Array) -> Array:
    return Real()(val) if val.dtype.kind == "c" else val


@co.implements(np.imag, views=True)
def _imag(val: Array) -> Array:
    return Imag()(val)


@co.implements(np.angle)
def _angle(z: Array, deg: bool = False) -> Array:
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians
