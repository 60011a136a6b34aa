"""Elementary and special functions.

ONNX lacks some, and ONNX Runtime has others only in single precision. Those are written as
formulas that keep the dtype's accuracy, also near zero.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.calling.context import Context
from ....core.spec import Spec
from ....ops.common.values import cast
from .elementwise import formula, ufunc
from .table import node, wide, writes


def _sign(x: Array) -> Array:
    """1 or -1, so that `_sign(x) * x` is an absolute value with slope 1 at 0."""
    return cast(np.where(x < 0, -1, 1), x.dtype)


def _log1p(x: Array) -> Array:
    """log(u) for u = 1 + x, less what the rounding of u adds to it."""
    u = 1 + x
    regular = np.isfinite(u) & (u != 0)
    safe = np.where(regular, u, 1)
    return np.log(u) - ((safe - 1) - np.where(regular, x, 0)) / safe


def _expm1(x: Array) -> Array:
    return np.tanh(x / 2) * (np.exp(x) + 1)


def _hypot(x: Array, y: Array) -> Array:
    scale = np.maximum(np.abs(x), np.abs(y))
    scale = np.where((scale == 0) | np.isinf(scale), 1, scale)
    length = scale * np.sqrt(np.square(x / scale) + np.square(y / scale))
    return np.where(np.isinf(x) | np.isinf(y), np.inf, length)


def _logaddexp(x: Array, y: Array) -> Array:
    high: Array = np.where(x < y, y, x)
    low: Array = np.where(x < y, x, y)
    return high + np.log1p(np.exp(np.where(np.isinf(high) & (low == high), -np.inf, low - high)))


def _arctan(x: Array) -> Array:
    """From y in single precision, one step of y + tan(arctan(x) - y) gains the other digits."""
    x = np.clip(x, -1e18, 1e18)
    y = cast(np.arctan(cast(x, np.float32)), x.dtype)
    return y + (x * np.cos(y) - np.sin(y)) / (np.cos(y) + x * np.sin(y))


def _arctan2(y: Array, x: Array) -> Array:
    steep = np.abs(y) > np.abs(x)
    small: Array = np.where(steep, x, y)
    large: Array = np.where(steep, y, x)
    diagonal = np.isinf(x) & np.isinf(y)
    ratio = np.where(diagonal, _sign(x) * _sign(y), small / np.where(large == 0, 1, large))
    angle, half_turn = np.arctan(ratio), cast(np.where(np.signbit(y), -np.pi, np.pi), x.dtype)
    return np.where(steep, half_turn / 2 - angle, angle + np.where(np.signbit(x), half_turn, 0))


def _arcsinh(x: Array) -> Array:
    size = np.minimum(_sign(x) * x, 1e300)
    result = _sign(x) * np.log1p(size + size * (size / (1 + np.hypot(1, size))))
    return np.where(np.isinf(x), x, result)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, from the constant term up."""
    return functools.reduce(
        lambda total, c: total * x + float(c), coefficients[-2::-1], float(coefficients[-1])
    )


_CENTRE = 3.75


@functools.cache
def _erfc_coefficients() -> Array:
    """Of (1 + 2 x) exp(x**2) erfc(x), which is smooth in t = (x - c) / (x + c) on [-1, 1]."""
    from scipy.special import erfcx

    def smooth(t: Array) -> Array:
        x = _CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 23))


def _erfc(x: Array) -> Array:
    x = cast(x, np.float64)
    size = np.minimum(_sign(x) * x, 30)
    smooth = _polynomial(_erfc_coefficients(), (size - _CENTRE) / (size + _CENTRE))
    tail = smooth * np.exp(-size * size) / (1 + 2 * size)
    return np.where(x < 0, 2 - tail, tail)


def _erf(x: Array) -> Array:
    """Taylor's series near zero, where 1 - erfc(x) would cancel."""
    near = np.abs(x) < 0.25
    terms = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(9)]
    small = np.where(near, x, 0)
    return np.where(near, small * _polynomial(terms, small * small), 1 - _erfc(x))


def _standard(op_type: str, in_double: Callable[[Array], Array] | None = None) -> Any:
    def write(out: Spec, x: Array) -> Array:
        return in_double(x) if in_double and x.dtype == np.float64 else node(op_type, out, x)

    return write


_NODES: dict[str, Callable[..., Any]] = {
    "sqrt": _standard("Sqrt"),
    "exp": _standard("Exp"),
    "log": _standard("Log"),
    "sin": _standard("Sin"),
    "cos": _standard("Cos"),
    "tanh": _standard("Tanh"),
    "tan": _standard("Tan", lambda x: np.sin(x) / np.cos(x)),
    "sinh": _standard("Sinh", lambda x: (np.expm1(x) - np.expm1(-x)) / 2),
    "cosh": _standard("Cosh", lambda x: (np.exp(x) + np.exp(-x)) / 2),
    "arcsin": _standard("Asin", lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x)))),
    "arccos": _standard("Acos", lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x)),
    "arctan": _standard("Atan", _arctan),
    "arcsinh": _standard("Asinh", _arcsinh),
    "arccosh": _standard("Acosh", lambda x: np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1))),
    "arctanh": _standard("Atanh", lambda x: (np.log1p(x) - np.log1p(-x)) / 2),
}
for _name, _function in _NODES.items():
    ufunc(_name, _function)

_FORMULAS: dict[str, Callable[..., Any]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "cbrt": lambda x: _sign(x) * np.abs(x) ** (1 / 3),
    "hypot": _hypot,
    "arctan2": _arctan2,
    "logaddexp": _logaddexp,
    "logaddexp2": lambda x, y: _logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
    "ldexp": lambda x, n: x * 2.0 ** cast(n // 2, x.dtype) * 2.0 ** cast(n - n // 2, x.dtype),
}
for _name, _function in _FORMULAS.items():
    formula(_name, _function)


def _expit(out: Spec, x: Array) -> Array:
    """ONNX Runtime's Sigmoid is accurate only in absolute terms, which suits single precision."""
    if x.dtype != np.float64:
        return node("Sigmoid", out, x)
    small = np.exp(-_sign(x) * x)
    return np.where(x < 0, small, 1) / (1 + small)


def _special(name: str, function: Callable[..., Array]) -> None:
    writes(name)(lambda op, out, *xs: function(out, *(cast(x, out.dtype) for x in xs)))


_SPECIAL: dict[str, Callable[..., Any]] = {
    "special.erf": _standard("Erf", _erf),
    "special.erfc": lambda out, x: _erfc(x),
    "special.ndtr": lambda out, x: _erfc(cast(x, np.float64) * -math.sqrt(0.5)) / 2,
    "special.expit": _expit,
    "special.logit": lambda out, x: np.log(x) - np.log1p(-x),
    "special.xlogy": lambda out, x, y: x * np.log(np.where((x == 0) & ~np.isnan(y), 1, y)),
}
for _name, _function in _SPECIAL.items():
    _special(_name, _function)


@writes("sinc")
def _sinc(op: Any, out: Spec, x: Array) -> Array:
    if op.derivative:
        return NotImplemented
    angle = np.pi * np.where(x == 0, 1, cast(x, out.dtype))
    return np.where(x == 0, 1, np.sin(angle) / angle)


@writes("slope")
def _slope(op: Any, out: Spec, x: Array) -> Array:
    return op.forward(Context(op, (x,), (False,)), x)


@writes("nn.relu")
def _relu(op: Any, out: Spec, x: Array) -> Array:
    return node("Relu", out, x) if x.dtype.kind == "f" else np.maximum(wide(x), 0)


@writes("direction")
def _direction(op: Any, out: Any, x: Array, y: Array) -> Any:
    length = np.hypot(x, y)
    length = np.where(length == 0, np.inf, length)
    return x / length, y / length
