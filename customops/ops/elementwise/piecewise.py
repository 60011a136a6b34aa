"""Elementwise functions with kinks or jumps.

At a kink the slope is the mean of the two one-sided slopes. At a jump it is the slope beside it.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_int, no_out
from ..common.squares import magnitude
from ..common.ufuncs import Binary, Unary, numpy_ufunc, route_ufunc, stepwise
from ..common.values import cast, conj, floating, squared_magnitude
from ..common.verifying import COMPLEX, REAL, REAL_DTYPES, checks_on

_DIVISOR = checks_on(REAL_DTYPES, y=co.domains.interval(0.5, 4))

stepwise(globals(), np.floor, np.ceil, np.trunc, np.rint, np.spacing)
stepwise(globals(), np.floor_divide, checks=_DIVISOR)


def safe_divisor(x: Array) -> Array:
    """`x` with infinity in place of zero, so that a quotient by it vanishes to every order."""
    return np.where(x == 0, np.inf, x)


@numpy_ufunc(np.absolute)
class Absolute(Unary):
    """|x|, whose gradient is sign(x): 0 at 0, and x / |x| for a complex x."""

    keeps = ("inputs",)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * np.sign(ctx.inputs[0])


@numpy_ufunc(np.fabs)
class Fabs(Absolute):
    """|x| for real x, always floating."""

    checks = REAL


def _magnitude(op: Absolute, x: Array) -> Array:
    return magnitude(op(x), "abs", lambda x: squared_magnitude(floating(x)), x)


route_ufunc(np.absolute, functools.partial(_magnitude, Absolute()))
route_ufunc(np.fabs, functools.partial(_magnitude, Fabs()))


@numpy_ufunc(np.sign)
class Sign(Unary):
    """s = x / |x|, and 0 at 0. It changes only with the phase: ds = i s Im(conj(s) dx) / |x|."""

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array]:
        (x,), (s,) = ctx.inputs, ctx.outputs
        if x.dtype.kind != "c":
            return (None,)
        return (1j * s * (np.imag(conj(s) * g) / safe_divisor(np.abs(x))),)


class _Choice(Binary):
    """One of two inputs. It gets the cotangent, and where they tie each gets half."""

    checks = REAL

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        (z,) = ctx.outputs
        chosen = [x == z for x in ctx.inputs]
        if ctx.higher_order or np.any(chosen[0] == chosen[1]):  # a tie, or a NaN
            pairs = zip(chosen, ctx.inputs, strict=True)
            chosen = [mask | np.isnan(x) & np.isnan(z) for mask, x in pairs]
            g = np.where(chosen[0] & chosen[1], g / 2, g)
        pairs = zip(chosen, ctx.needs_grad, strict=True)
        return tuple(np.where(mask, g, 0) if needed else None for mask, needed in pairs)


@numpy_ufunc(np.maximum)
@co.traits(selects=True)
class Maximum(_Choice):
    """The larger input, or the one that is NaN. At a tie each gets half of the cotangent."""


@numpy_ufunc(np.minimum)
@co.traits(selects=True)
class Minimum(_Choice):
    """The smaller input, or the one that is NaN. At a tie each gets half of the cotangent."""


@numpy_ufunc(np.fmax)
@co.traits(selects=True)
class Fmax(_Choice):
    """The larger input, or the one that is not NaN. At a tie each gets half of the cotangent."""


@numpy_ufunc(np.fmin)
@co.traits(selects=True)
class Fmin(_Choice):
    """The smaller input, or the one that is not NaN. At a tie each gets half of the cotangent."""


@co.implements(np.clip)
def _clip(
    a: Array,
    a_min: Array = None,
    a_max: Array = None,
    out: None = None,
    *,
    min: Array = None,
    max: Array = None,
    dtype: Any = None,
) -> Array:
    no_out("clip", out)
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise co.InputError("clip: pass the bounds as a_min and a_max or as min and max, not both.")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = co.as_value(a)
    if a.dtype.kind in "iu":  # a Python int that the dtype cannot hold is no bound
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    if low is None and high is None:
        return cast(a, dtype).copy()
    a = a if low is None else np.maximum(a, low)
    return cast(a if high is None else np.minimum(a, high), dtype)


@numpy_ufunc(np.copysign)
class Copysign(Binary):
    """|x| with the sign of y. The slope by x is sign(x) times that sign, and y has none."""

    keeps = ("inputs",)
    checks = REAL

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None]:
        x, y = ctx.inputs
        return np.where(np.signbit(y), -g, g) * np.sign(x) if ctx.needs_grad[0] else None, None


@numpy_ufunc(np.heaviside)
class Heaviside(Binary):
    """0 for x < 0, 1 for x > 0, and y at 0. The only slope is that by y, which is 1 at x = 0."""

    keeps = ("inputs",)
    checks = REAL

    def backward(self, ctx: co.Context, g: Array) -> tuple[None, Array]:
        return None, np.where(ctx.inputs[0] == 0, g, 0)


@numpy_ufunc(np.nextafter)
class Nextafter(Binary):
    """The neighbour of x in the direction of y. It follows x with slope 1."""

    keeps = ()
    checks = REAL

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None]:
        return g, None


@numpy_ufunc(np.remainder)
class Remainder(Binary):
    """z = x - q y, where the whole number q is x / y rounded down. The slopes are 1 and -q."""

    checks = _DIVISOR

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (x, y), (z,) = ctx.inputs, ctx.outputs
        return g, -g * np.rint((x - z) / y) if ctx.needs_grad[1] else None


@numpy_ufunc(np.fmod)
class Fmod(Remainder):
    """z = x - q y, where the whole number q is x / y rounded toward zero."""


@co.implements(np.divmod)
def _divmod(x: Array, y: Array, /) -> tuple[Array, Array]:
    return np.floor_divide(x, y), np.remainder(x, y)


@numpy_ufunc(np.modf)
class Modf(Unary):
    """The fractional part, with slope 1, and the whole part."""

    signature = "()->(),()"
    keeps = ()
    checks = REAL

    def backward(self, ctx: co.Context, g: Array, _: Array) -> Array:
        return g


@numpy_ufunc(np.frexp)
class Frexp(Unary):
    """The m and the integer e of x = m 2**e. The slope of m is 2**-e."""

    signature = "()->(),()"
    keeps = ("outputs",)
    checks = checks_on(REAL_DTYPES, x=co.domains.positive)

    def backward(self, ctx: co.Context, g: Array, _: None) -> Array:
        return np.ldexp(g, -ctx.outputs[1])


@numpy_ufunc(np.ldexp)
class Ldexp(Binary):
    """x 2**y for an integer y, with slope 2**y."""

    keeps = ("inputs",)
    checks = checks_on(REAL_DTYPES, y=co.domains.integers(-4, 5))

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None]:
        return np.ldexp(g, ctx.inputs[1]), None


@co.register("round")
class Round(co.UserFunction):
    """The nearest multiple of 10**-decimals, which is constant between its jumps."""

    decimals: int = 0
    signature = "()->()"
    keeps = ()
    checks = COMPLEX

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(x.shape, np.round(np.empty(0, x.dtype), self.decimals).dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.round(x, self.decimals)

    def backward(self, ctx: co.Context, g: Array) -> tuple[None]:
        return (None,)


@co.implements(np.round, np.around)
def _round(a: Array, decimals: int = 0) -> Array:
    return Round(checked_int(decimals, "round: decimals"))(a)


@co.implements(np.fix)
def _fix(x: Array) -> Array:
    return np.trunc(x)
