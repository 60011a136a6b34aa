"""Operands and their dtypes, for arrays and Tensors alike."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from .squares import magnitude


def is_weak(x: Any) -> bool:
    """Whether `x` is a Python number, which takes its precision from the arrays beside it."""
    return type(x) in (int, float, complex)


def weak_or_value(x: Any, what: str = "an operand") -> Array:
    """A Python number as it is, and anything else as an array or a Tensor."""
    return x if is_weak(x) else co.as_value(x, what)


def cast(x: Any, dtype: Any) -> Array:
    """An array, Tensor, number or symbolic size as an array or Tensor of `dtype`, if not None."""
    if isinstance(x, co.dims.Dim):
        return cast(co.dims.as_operand(x), dtype)
    if is_weak(x):
        return np.array(x, dtype)
    x = co.as_value(x)
    return x if dtype is None else x.astype(dtype, copy=False)


def floating(x: Any) -> Array:
    """`x`, with integers and booleans as float64."""
    x = co.as_value(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def squared_magnitude(x: Array) -> Array:
    """`abs(x)**2`, which unlike `abs` is smooth at 0."""
    return np.real(x * np.conjugate(x)) if x.dtype.kind == "c" else np.square(x)


def root(total: Array, p: float = 2) -> Array:
    """The p-th root of a sum of powers. At zero it has slope 0, as a norm has in PyTorch."""
    if p == 1:
        return total
    safe = np.where(total == 0, 1, total)
    y = np.where(total == 0, 0, np.sqrt(safe) if p == 2 else safe ** (1 / p))
    return magnitude(y, "root", np.positive, total, is_root=True) if p == 2 else y


def conj(x: Array) -> Array:
    """The conjugate, at no cost for a real array."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


def floating_dtype(*values: Any) -> np.dtype[Any]:
    """The promoted dtype of the floating arrays or Specs, or float64 if there are none."""
    return np.result_type(*[v.dtype for v in values if v.dtype.kind in "fc"] or [np.float64])


def part_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of the real and the imaginary part. A dtype that is not complex is its own."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def real_dtype(*values: Any) -> np.dtype[Any]:
    """`floating_dtype` for an op that has no meaning for complex numbers."""
    dtype = floating_dtype(*values)
    if dtype.kind == "c":
        raise co.InputError(f"expected real inputs, got {dtype}.")
    return dtype


def widened(dtype: np.dtype[Any], *arrays: Array) -> list[Array]:
    """The arrays in the dtype that a result of `dtype` is computed in: at least float32."""
    return [x.astype(np.promote_types(dtype, np.float32), copy=False) for x in arrays]


def holds_tensor(value: Any) -> bool:
    """Whether `value` is a Tensor that is no plain array yet, or a container with one inside."""
    if isinstance(value, list | tuple):
        return any(map(holds_tensor, value))
    if isinstance(value, dict):
        return any(map(holds_tensor, value.values()))
    return isinstance(value, co.Tensor) and isinstance(co.as_value(value), co.Tensor)


def unwrapped(value: Any) -> Any:
    """Arguments, with a plain copy of each array that was only ready to take a derivative."""
    if type(value) is dict:
        return {key: unwrapped(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        items = list(map(unwrapped, value))
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    if isinstance(value, co.Tensor) and not holds_tensor(value):
        return co.as_value(value).copy("K")
    return value


def stacked(value: Any) -> Array:
    """`co.as_value`, also for nested lists that hold Tensors."""
    if isinstance(value, list | tuple) and holds_tensor(value):
        return np.stack([stacked(entry) for entry in value])
    return co.as_value(value)


def known(value: Any, what: str) -> Any:
    """The plain values of Tensors, for a result whose shape or dtype depends on them."""
    plain = co.stop_gradient(value)
    if holds_tensor(plain):
        raise co.UnsupportedError(
            f"{what} depends on the data, which vmap and graphs do not have yet. It works under "
            "grad and jvp."
        )
    return plain


def long_sum(x: Array, axis: Any, keepdims: bool = False) -> Array:
    """In float32 for float16, in which NumPy's sum of ones along a leading axis stops at 2048."""
    return np.sum(x.astype(np.float32) if x.dtype == np.float16 else x, axis, keepdims=keepdims)
