"""Arithmetic, comparisons and selection, with NumPy's promotion and rounding spelled out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.spec import Spec
from ....ops.common.values import cast
from ..conventions import CODES, STOPS_GRADIENT
from .table import node, typed, wide, writes


def ufunc(name: str, function: Callable[..., Any]) -> None:
    """Register `function(out, *inputs)`, which gets the inputs in the dtypes of NumPy's loop."""

    @writes(name)
    def write(op: Any, out: Any, *inputs: Array) -> Any:
        loop = op.ufunc.resolve_dtypes((*(x.dtype for x in inputs), *[None] * op.ufunc.nout))
        return function(out, *map(cast, inputs, loop))


def formula(name: str, function: Callable[..., Any]) -> None:
    """Register a ufunc as a formula in others."""
    ufunc(name, lambda out, *inputs: function(*inputs))


def _arithmetic(op_type: str, on_booleans: str = "") -> Callable[..., Array]:
    def write(out: Spec, *xs: Array) -> Array:
        if on_booleans and out.dtype == bool:
            return node(on_booleans, out, *xs)
        if op_type in ("Max", "Min") and out.dtype.char in "hH":
            return node(op_type, typed(out, np.int64), *map(wide, xs))
        return node(op_type, out, *xs)

    return write


def _on_floats(op_type: str, otherwise: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda out, x: node(op_type, out, x) if x.dtype.kind == "f" else otherwise(x)


def _comparison(op_type: str) -> Callable[..., Array]:
    def write(out: Spec, a: Array, b: Array) -> Array:
        if a.dtype != b.dtype:  # int64 with uint64
            return NotImplemented
        return node(op_type, out, *(wide(x) if x.dtype == bool else x for x in (a, b)))

    return write


def _logical(op_type: str) -> Callable[..., Array]:
    return lambda out, *xs: node(op_type, out, *(cast(x, bool) for x in xs))


def _shift(direction: str) -> Callable[..., Array]:
    def write(out: Spec, x: Array, y: Array) -> Array:
        bits = x.dtype.itemsize * 8
        fill = (
            cast(np.where(x < 0, -1, 0), x.dtype) if direction == "RIGHT" else np.zeros((), x.dtype)
        )
        beyond = (y < 0) | (y >= bits)
        operands = (cast(v, np.uint64) for v in (x ^ fill, np.where(beyond, 0, y)))
        moved = node("BitShift", typed(out, np.uint64), *operands, direction=direction)
        return np.where(beyond, 0, cast(moved, x.dtype)) ^ fill

    return write


def _safe(divisor: Array) -> Array:
    """An integer division by zero gives 0 in NumPy, and stops a runtime."""
    data = divisor.node.data if divisor.node.kind == "constant" and not divisor.name else 0
    return divisor if np.all(data) else np.where(divisor == 0, 1, divisor)


def _fmod(out: Spec, a: Array, b: Array) -> Array:
    if out.dtype.kind == "f":
        return node("Mod", out, a, b, fmod=1)
    return a - node("Div", out, a, _safe(b)) * _safe(b)


def _opposed(rest: Array, divisor: Array) -> Array:
    """Where rounding a quotient down differs from rounding it toward zero."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def _remainder(out: Spec, a: Array, b: Array) -> Array:
    if out.dtype.kind != "f":
        return node("Mod", out, a, _safe(b))
    rest = np.fmod(a, b)
    return np.where(_opposed(rest, b), rest + b, rest)


def _floor_divide(out: Spec, a: Array, b: Array) -> Array:
    if out.dtype.kind == "f":
        rest = np.fmod(a, b)
        return np.where(b == 0, a / b, np.rint((a - rest) / b) - _opposed(rest, b))
    safe = _safe(b)
    quotient = node("Div", out, a - a % safe, safe)
    return quotient if safe is b else np.where(b == 0, 0, quotient)


def _power(out: Spec, x: Array, y: Array) -> Array:
    return node("Pow", typed(out, wide(x).dtype), wide(x), wide(y))


def _trunc(x: Array) -> Array:
    return np.where(x < 0, np.ceil(x), np.floor(x)) if x.dtype.kind == "f" else x


def _signbit(x: Array) -> Array:
    return (x < 0) | (1 / x < 0)


_NODES: dict[str, Callable[..., Any]] = {
    "add": _arithmetic("Add", "Or"),
    "subtract": _arithmetic("Sub"),
    "multiply": _arithmetic("Mul", "And"),
    "divide": _arithmetic("Div"),
    "maximum": _arithmetic("Max", "Or"),
    "minimum": _arithmetic("Min", "And"),
    "absolute": _arithmetic("Abs", "Identity"),
    "fabs": _arithmetic("Abs"),
    "sign": _arithmetic("Sign"),
    "bitwise_and": _arithmetic("BitwiseAnd", "And"),
    "bitwise_or": _arithmetic("BitwiseOr", "Or"),
    "bitwise_xor": _arithmetic("BitwiseXor", "Xor"),
    "invert": _arithmetic("BitwiseNot", "Not"),
    "negative": _on_floats("Neg", lambda x: 0 - x),
    "floor": _on_floats("Floor", lambda x: x),
    "ceil": _on_floats("Ceil", lambda x: x),
    "rint": _on_floats("Round", lambda x: x),
    "reciprocal": _on_floats("Reciprocal", lambda x: np.where(np.abs(x) == 1, x, 0)),
    "isnan": _on_floats("IsNaN", lambda x: x != x),
    "isinf": _on_floats("IsInf", lambda x: x != x),
    "equal": _comparison("Equal"),
    "less": _comparison("Less"),
    "less_equal": _comparison("LessOrEqual"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "logical_and": _logical("And"),
    "logical_or": _logical("Or"),
    "logical_xor": _logical("Xor"),
    "logical_not": _logical("Not"),
    "left_shift": _shift("LEFT"),
    "right_shift": _shift("RIGHT"),
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "power": _power,
    "float_power": _power,
}
for _name, _function in _NODES.items():
    ufunc(_name, _function)

_FORMULAS: dict[str, Callable[..., Any]] = {
    "not_equal": lambda a, b: ~(a == b),
    "isfinite": lambda x: ~(np.isnan(x) | np.isinf(x)),
    "square": lambda x: x * x,
    "trunc": _trunc,
    "modf": lambda x: (np.where(np.isinf(x), 0, x - np.trunc(x)), np.trunc(x)),
    "signbit": _signbit,
    "copysign": lambda x, y: np.where(_signbit(y), -np.abs(x), np.abs(x)),
    "heaviside": lambda x, y: np.where(x == 0, y, np.where(np.isnan(x), x, x > 0)),
    "fmax": lambda x, y: np.where(np.isnan(x), y, np.where(np.isnan(y), x, np.maximum(x, y))),
    "fmin": lambda x, y: np.where(np.isnan(x), y, np.where(np.isnan(y), x, np.minimum(x, y))),
    "deg2rad": lambda x: x * (np.pi / 180),
    "rad2deg": lambda x: x * (180 / np.pi),
}
for _name, _function in _FORMULAS.items():
    formula(_name, _function)


@writes("positive", "conjugate", "real", "fixed_size")
def _unchanged(op: Any, out: Spec, x: Array, *_: Array) -> Array:
    return x


@writes("imag")
def _imag(op: Any, out: Spec, x: Array) -> Array:
    return np.zeros_like(x)


@writes("stop_gradient")
def _stop_gradient(op: Any, out: Spec, x: Array) -> Array:
    return node("Identity", out, x, doc_string=STOPS_GRADIENT)


@writes("astype")
def _astype(op: Any, out: Spec, x: Array) -> Array:
    return x if x.dtype == out.dtype else node("Cast", out, x, to=CODES[out.dtype])


@writes("round")
def _round(op: Any, out: Spec, x: Array) -> Array:
    if x.dtype.kind != "f" and op.decimals >= 0:
        return x
    factor = 10.0 ** abs(op.decimals)
    return np.rint(x * factor) / factor if op.decimals >= 0 else np.rint(x / factor) * factor


@writes("where")
def _where(op: Any, out: Spec, condition: Array, x: Array, y: Array) -> Array:
    condition, x, y = cast(condition, bool), cast(x, out.dtype), cast(y, out.dtype)
    if out.dtype == bool:
        return condition & x | ~condition & y
    return node("Where", typed(out, wide(x).dtype), condition, wide(x), wide(y))
