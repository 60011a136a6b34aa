"""Powers, roots, exponentials and logarithms."""

from __future__ import annotations

import functools
import math
import numbers

import numpy as np

import customops as co
from customops import Array

from ..common.squares import is_magnitude, magnitude
from ..common.ufuncs import Binary, Smooth, Unary, numpy_ufunc, route_ufunc
from ..common.values import cast, conj
from ..common.verifying import REAL, REAL_DTYPES, checks_on
from .piecewise import safe_divisor
from .slopes import SLOPES

_POSITIVE = checks_on(x=co.domains.positive)
_MODERATE = checks_on(x=co.domains.interval(-20, 20))
_LN2, _LN10 = math.log(2), math.log(10)


@numpy_ufunc(np.power)
class Power(Binary):
    """z = x**y.

    Backward: the slopes are y x**(y-1) and z log(x)
    Edges:    x**0 is constant, also at x = 0, so a polynomial is right at 0 to every order;
              0**y is constant for y >= 0
    """

    checks = checks_on(x=co.domains.interval(0.1, 10), y=co.domains.interval(-3, 3))

    def forward(self, ctx: co.Context, x: Array, y: Array) -> Array:
        on_integers = self.ufunc is np.power and np.result_type(x.dtype, y.dtype).kind == "i"
        if on_integers and np.any(y < 0):
            raise co.InputError("integers cannot be raised to negative integer powers. Use floats.")
        return self.ufunc(x, y)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (z,) = ctx.outputs
        x, y = (cast(value, z.dtype) for value in ctx.inputs)
        grad_x = grad_y = None
        if ctx.needs_grad[0]:
            constant = y == 0
            if isinstance(y, co.Tensor):  # 0 / x must stay where it is finite, for its slope by y
                constant = constant & (np.abs(x) < np.finfo(z.dtype).tiny)
            grad_x = g * conj(y * x ** np.where(constant, 0, y - 1))
        if ctx.needs_grad[1]:
            logarithm, overflowed = np.log(np.where((x == 0) & (y.real >= 0), 1, x)), np.isinf(z)
            if isinstance(overflowed, co.Tensor) or overflowed.any():  # the slope may be smaller
                overflowed = overflowed & (x.real > 0)
                half = np.where(overflowed, x, 1) ** np.where(overflowed, y / 2, 0)
                z, logarithm = np.where(overflowed, half, z), logarithm * half
            grad_y = g * conj(z * logarithm)
        return grad_x, grad_y


@numpy_ufunc(np.float_power)
class FloatPower(Power):
    """x**y in at least double precision."""


_POWER = Power()


def _power(op: Power, x: Array, y: Array) -> Array:
    if type(y) in (int, float) and y == 2 and x.dtype.kind in "fc" and op is _POWER:
        return np.square(x)
    even = is_magnitude(x) and isinstance(y, numbers.Real) and y in (2, 4, 6, 8)
    if even and op.ufunc(np.empty(0, x.dtype), y).dtype == x.dtype:
        return np.square(x) if y == 2 else np.square(x) ** int(y // 2)
    return op(x, y)


route_ufunc(np.power, functools.partial(_power, _POWER))
route_ufunc(np.float_power, functools.partial(_power, FloatPower()))


@numpy_ufunc(np.sqrt)
class Sqrt(Unary):
    """y = sqrt(x), with slope 1 / (2 y), which is infinite at 0."""

    keeps = ("outputs",)
    checks = _POSITIVE

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g / (2 * conj(ctx.outputs[0]))


@numpy_ufunc(np.cbrt)
class Cbrt(Unary):
    """y = cbrt(x), with slope 1 / (3 y**2), which is infinite at 0."""

    keeps = ("outputs",)
    checks = checks_on(REAL_DTYPES, x=co.domains.positive)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g / (3 * np.square(ctx.outputs[0]))


@numpy_ufunc(np.hypot)
class Hypot(Binary):
    """r = sqrt(x**2 + y**2), with slopes x / r and y / r. Both are 0 at the origin, a kink."""

    keeps = ("inputs",)
    checks = REAL

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        u, v = Direction()(*ctx.inputs)
        return g * u, g * v


_HYPOT = Hypot()


def _hypot(x: Array, y: Array) -> Array:
    r = _HYPOT(x, y)
    dtype = r.dtype
    return magnitude(r, "hypot", lambda *xs: sum(np.square(cast(x, dtype)) for x in xs), x, y)


route_ufunc(np.hypot, _hypot)


@co.register("direction")
class Direction(co.UserFunction):
    """(u, v) = (x, y) / r, where r = hypot(x, y), and (0, 0) at the origin.

    Backward: it only turns, by t = (u dy - v dx) / r, so du = -v t and dv = u t. The quotient
              rule would give (1 - u**2) / r in place of v**2 / r, which cancels.
    """

    signature = "(),()->(),()"
    checks = REAL

    def infer_outputs(self, x: co.Spec, y: co.Spec) -> tuple[co.Spec, co.Spec]:
        return (Hypot().infer_outputs(x, y),) * 2

    def forward(self, ctx: co.Context, x: Array, y: Array) -> tuple[Array, Array]:
        size = safe_divisor(np.maximum(np.abs(x), np.abs(y)))  # r itself may overflow
        x, y = x / size, y / size
        r = safe_divisor(np.hypot(x, y))
        return x / r, y / r

    def backward(self, ctx: co.Context, grad_u: Array, grad_v: Array) -> tuple[Array, Array]:
        u, v = ctx.outputs
        turn = (u * grad_v - v * grad_u) / safe_divisor(np.hypot(*ctx.inputs))
        return -v * turn, u * turn


@numpy_ufunc(np.exp)
class Exp(Unary):
    """y = exp(x), with slope y."""

    keeps = ("outputs",)
    checks = _MODERATE

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * conj(ctx.outputs[0])


@numpy_ufunc(np.exp2)
class Exp2(Smooth):
    """y = 2**x, with slope 2**(x - 1) log(4), which is still finite where y just overflows."""

    checks = _MODERATE

    def slope(self, x: Array) -> Array:
        return np.exp2(x - 1) * (2 * _LN2)


@numpy_ufunc(np.expm1)
class Expm1(Smooth):
    """y = exp(x) - 1, with slope exp(x). As y + 1 it would cancel for negative x."""

    checks = _MODERATE

    def slope(self, x: Array) -> Array:
        return np.exp(x)


class _Logarithm(Unary):
    keeps = ("inputs",)
    checks = _POSITIVE


@numpy_ufunc(np.log)
class Log(_Logarithm):
    """log(x), with slope 1 / x."""

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g / conj(ctx.inputs[0])


@numpy_ufunc(np.log2)
class Log2(_Logarithm):
    """log(x) / log(2), with slope 1 / (x log(2))."""

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g / _LN2 / conj(ctx.inputs[0])


@numpy_ufunc(np.log10)
class Log10(_Logarithm):
    """log(x) / log(10), with slope 1 / (x log(10))."""

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g / _LN10 / conj(ctx.inputs[0])


@numpy_ufunc(np.log1p)
class Log1p(_Logarithm):
    """log(1 + x), with slope 1 / (1 + x)."""

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g / conj(1 + ctx.inputs[0])


@numpy_ufunc(np.logaddexp)
class Logaddexp(Binary):
    """z = log(exp(x) + exp(y)).

    Backward: the slopes are logistic functions of x - y and y - x; exp(x - z) would lose what
              rounding took from a large z
    Edges:    equal infinities get half each
    """

    keeps = ("inputs",)
    checks = REAL
    scale = 1.0

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (x, y), (needs_x, needs_y) = ctx.inputs, ctx.needs_grad
        x, y = cast(x, g.dtype), cast(y, g.dtype)
        undefined = np.isinf(x) & (x == y)
        gap = (np.where(undefined, 0, x) - np.where(undefined, 0, y)) * self.scale
        logistic = SLOPES["softplus"]
        return g * logistic(gap) if needs_x else None, g * logistic(-gap) if needs_y else None


@numpy_ufunc(np.logaddexp2)
class Logaddexp2(Logaddexp):
    """log2(2**x + 2**y), with the slopes of `logaddexp` at x log(2) and y log(2)."""

    scale = _LN2
