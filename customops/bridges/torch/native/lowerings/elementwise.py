"""Ufuncs, computed in the dtypes that NumPy would choose, and the other elementwise ops."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...tensors import NUMPY_DTYPES, TORCH_DTYPES
from ..programs import Result, constant, lowers, number

_SAME_NAME = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or
    bitwise_xor copysign cos cosh deg2rad divide exp exp2 expm1 fmax fmin fmod gcd greater
    greater_equal hypot isfinite isinf isnan lcm less less_equal log log10 log1p log2 logaddexp
    logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum multiply negative
    nextafter not_equal rad2deg signbit sin sinh sqrt subtract tan tanh
"""


def _whole(rounding: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def rounded(x: Tensor) -> Tensor:
        if x.is_complex():
            return torch.complex(rounding(x.real), rounding(x.imag))
        return rounding(x) if x.is_floating_point() else x

    return rounded


def _dividing(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """An integer that is divided by zero gives 0 in NumPy."""

    def divided(x: Tensor, y: Tensor) -> Tensor:
        if x.is_floating_point():
            return function(x, y)
        return torch.where(y == 0, 0, function(x, torch.where(y == 0, 1, y)))

    return divided


def _power(x: Tensor, y: Tensor) -> Tensor:
    exponent = number(y)
    return x**y if exponent is None or y.ndim else x**exponent


def _cbrt(x: Tensor) -> Tensor:
    y = x.abs() ** (1 / 3)
    refined = y + (x.abs() / (y * y) - y) / 3  # 1 / 3 is rounded, which shows far from 1
    return torch.copysign(torch.where(refined.isfinite(), refined, y), x)


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.copysign(torch.where(x.isinf(), 0, x - x.trunc()), x), x.trunc()


def _ldexp(x: Tensor, n: Tensor) -> Tensor:
    half = n // 2  # 2**n may overflow although the result does not
    return x * torch.exp2(half.to(x.dtype)) * torch.exp2((n - half).to(x.dtype))


def _spacing(x: Tensor) -> Tensor:
    away = torch.where(x < 0, -math.inf, math.inf).to(x.dtype)
    return torch.where(x.isinf(), math.nan, torch.nextafter(x, away) - x)


def _bitwise_count(x: Tensor) -> Any:
    return sum((x.abs() >> bit) & 1 for bit in range(8 * x.element_size()))


_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{name: _whole(getattr(torch, name)) for name in ("ceil", "floor", "trunc")},
    **{name: _dividing(getattr(torch, name)) for name in ("floor_divide", "fmod", "remainder")},
    "bitwise_count": _bitwise_count,
    "cbrt": _cbrt,
    "conjugate": lambda x: x.conj().resolve_conj(),
    "equal": torch.eq,
    "fabs": torch.abs,
    "float_power": _power,
    "frexp": torch.frexp,
    "heaviside": lambda x, y: torch.where(
        x.isnan(), x, torch.where(x == 0, y, (x > 0).to(x.dtype))
    ),
    "invert": torch.bitwise_not,
    "ldexp": _ldexp,
    "left_shift": torch.bitwise_left_shift,
    "modf": _modf,
    "positive": lambda x: x,
    "power": _power,
    "reciprocal": lambda x: x.reciprocal().nan_to_num(0, 0, 0) if _is_integer(x) else 1 / x,
    "right_shift": torch.bitwise_right_shift,
    "rint": _whole(torch.round),
    "sign": lambda x: x.sgn() if x.is_complex() else torch.where(x.isnan(), x, x.sign()),
    "spacing": _spacing,
    "square": lambda x: x * x,
}


def _is_integer(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex())


@functools.lru_cache(maxsize=1024)
def _loop_dtypes(ufunc: np.ufunc, *given: torch.dtype) -> list[torch.dtype]:
    dtypes = ufunc.resolve_dtypes((*map(NUMPY_DTYPES.__getitem__, given), *[None] * ufunc.nout))
    return [TORCH_DTYPES[np.dtype(dtype.name)] for dtype in dtypes[: ufunc.nin]]


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    if x.dtype == dtype:
        return x
    value = number(x)
    if value is None or x.ndim:
        return x.to(dtype)
    return constant(np.array(value).astype(NUMPY_DTYPES[dtype]), x.device)


def as_ufunc(function: Callable[..., Any], op: Any, out: Any, *inputs: Tensor) -> Any:
    return function(*map(_cast, inputs, _loop_dtypes(op.ufunc, *[x.dtype for x in inputs])))


for _name, _function in _UFUNCS.items():
    lowers(_name)(functools.partial(as_ufunc, _function))


@lowers("real")
def _real(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.real if x.is_complex() else x


@lowers("imag")
def _imag(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.imag if x.is_complex() else torch.zeros_like(x)


@lowers("round")
def _round(op: Any, out: Result, x: Tensor) -> Tensor:
    scale = 10.0 ** abs(op.decimals)
    if op.decimals < 0:
        return _whole(torch.round)((x.double() if _is_integer(x) else x) / scale) * scale
    return x if _is_integer(x) else _whole(torch.round)(x * scale) / scale


@lowers("where")
def _where(op: Any, out: Result, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(condition.bool(), *out.cast(x, y))  # type: ignore[return-value]


@lowers("astype")
def _astype(op: Any, out: Result, x: Tensor) -> Tensor:
    keeps_all = out.dtype.is_complex or out.dtype == torch.bool
    return (x.real if x.is_complex() and not keeps_all else x).to(out.dtype)


@lowers("stop_gradient", "fixed_size")
def _identity(op: Any, out: Result, x: Tensor, *_: Tensor) -> Tensor:
    return x


@lowers("nn.relu")
def _relu(op: Any, out: Result, x: Tensor) -> Tensor:
    return x if x.dtype == torch.bool else x.relu()
