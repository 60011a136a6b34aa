"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ....core.arrays import Array
from ....core.errors import UnsupportedError
from ....core.tracing.tensor import broadcast_to
from ....ops import nn, special
from ..conventions import dtype_of
from ..folding import known, literal
from ._table import converts

_PLAIN: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Sign": np.sign,
    "Reciprocal": np.reciprocal,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Erf": special.erf,
    "Sigmoid": special.expit,
    "Relu": nn.relu,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "IsNaN": np.isnan,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Not": np.logical_not,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "BitwiseNot": np.invert,
    "Identity": lambda x: x,
    "Sum": lambda *xs: functools.reduce(np.add, xs),
    "Max": lambda *xs: functools.reduce(np.maximum, xs),
    "Min": lambda *xs: functools.reduce(np.minimum, xs),
    "Mean": lambda *xs: functools.reduce(np.add, xs) / len(xs),
}


def _without_attributes(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *inputs: function(*inputs)


for _name, _function in _PLAIN.items():
    converts(_name)(_without_attributes(_function))


@converts("Div")
def _div(a: Array, b: Array) -> Array:
    """Integers round toward zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@converts("Mod")
def _mod(a: Array, b: Array, *, fmod: Literal[0, 1] = 0) -> Array:
    return np.fmod(a, b) if fmod else a % b


@converts("Pow")
def _pow(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        exact = y.dtype.kind != "f"
        return _integer_power(x, y) if exact else x.astype(np.float64) ** y.astype(np.float64)
    if not y.shape and literal(y) == [2]:
        return np.square(x)
    return x ** y.astype(x.dtype, copy=False)


def _integer_power(x: Array, y: Array) -> Array:
    """NumPy refuses a negative exponent. It leaves something only of 1 and -1."""
    power = x ** np.abs(y).astype(x.dtype, copy=False)
    return np.where((y < 0) & (np.abs(x) > 1), 0, power)


@converts("BitShift")
def _bit_shift(x: Array, y: Array, *, direction: Literal["LEFT", "RIGHT"]) -> Array:
    return x << y if direction == "LEFT" else x >> y


@converts("IsInf")
def _is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return (x == -np.inf) & bool(detect_negative) | (x == np.inf) & bool(detect_positive)


@converts("Clip")
def _clip(x: Array, min: Any = None, max: Any = None, *, opset: int) -> Array:
    if opset < 11 and x.dtype != np.float16:  # the attributes' defaults are finite
        largest = float(np.finfo(np.float32).max)
        min, max = -largest if min is None else min, largest if max is None else max
    return np.clip(x, min, max)


# The standard defines the activations below by formulas that overflow in the branch that is not
# taken, which would make their gradients NaN.


@converts("Softplus")
def softplus(x: Array) -> Array:
    return np.logaddexp(x, 0)


@converts("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


@converts("Selu")
def _selu(x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Any:
    return gamma * elu(x, alpha=alpha)


@converts("Celu")
def _celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x) / alpha))


@converts("LeakyRelu", "PRelu")
def leaky_relu(x: Array, alpha: Any = 0.01) -> Array:
    return np.where(x > 0, x, alpha * x)


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.


@converts("Cast")
def _cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return x.astype(dtype_of(to), copy=False)


@converts("CastLike")
def _cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return x.astype(like.dtype, copy=False)


@converts("Dropout")
def _dropout(x: Array, ratio: Any = None, training_mode: Array = None, *, seed: int = 0) -> Any:
    training = training_mode is not None and known(training_mode) != [False]
    if training and (ratio is None or known(ratio) != [0]):
        raise UnsupportedError("Dropout in training mode is random; export the model for inference")
    return x, broadcast_to(np.array(True), x.shape)
