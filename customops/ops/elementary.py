"""Exponentials, logarithms, roots, and the trigonometric and hyperbolic functions."""

from __future__ import annotations

import numpy as np

import customops as co
from customops import Array

from ._common import ALL_DTYPES, Unary, conj, numpy_ufunc

__all__: list[str] = []

_POSITIVE = co.Checks(domain={"x": co.domains.positive}, dtypes=ALL_DTYPES, order=2)


@numpy_ufunc(np.exp)
class Exp(Unary):
    """y = exp(x), with slope y."""

    keeps = ("outputs",)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * conj(ctx.outputs[0])


@numpy_ufunc(np.log)
class Log(Unary):
    """log(x), with slope 1 / x."""

    keeps = ("inputs",)
    checks = _POSITIVE

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g / conj(ctx.inputs[0])


@numpy_ufunc(np.sqrt)
class Sqrt(Unary):
    """y = sqrt(x), with slope 1 / (2 y), which is infinite at 0."""

    keeps = ("outputs",)
    checks = _POSITIVE

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g / (2 * conj(ctx.outputs[0]))


@numpy_ufunc(np.sin)
class Sin(Unary):
    """sin(x), with slope cos(x)."""

    keeps = ("inputs",)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * conj(np.cos(ctx.inputs[0]))


@numpy_ufunc(np.cos)
class Cos(Unary):
    """cos(x), with slope -sin(x)."""

    keeps = ("inputs",)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return -g * conj(np.sin(ctx.inputs[0]))


@numpy_ufunc(np.tanh)
class Tanh(Unary):
    """y = tanh(x), with slope 1 - y**2."""

    keeps = ("outputs",)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (y,) = ctx.outputs
        return g * conj(1 - y * y)
