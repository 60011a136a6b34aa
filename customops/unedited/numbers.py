"""Python's functions of numbers, and its questions about types, for Tensors."""

from __future__ import annotations

import cmath
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.tracing.constants import has_derivative
from ..core.tracing.memory import is_scalar
from ..core.tracing.tensor import Tensor, has_data, is_concrete
from ..core.tracing.traces import scope
from ..numpy import asarray

Function = Callable[..., Any]

REPLACEMENTS: dict[Any, Function] = {}


def number(x: Any, dtype: Any = None) -> Any:
    """A Tensor of one element as the Python number that it would convert to."""
    if not isinstance(x, Tensor) or not has_derivative(x):
        return x
    if x.size != 1:
        raise TypeError("only length-1 arrays can be converted to Python scalars")
    widest = {"f": np.float64, "c": np.complex128}.get(x.dtype.kind, x.dtype)
    return x.astype(dtype or widest).reshape(())[()]


def to_list(x: Tensor) -> Any:
    return [to_list(row) for row in x] if x.ndim else number(x)


def item(x: Tensor, *index: Any) -> Any:
    index = index[0] if len(index) == 1 else index
    return number(x.flat[index] if isinstance(index, int) else x[index])


METHODS: dict[str, Function] = {"item": item, "tolist": to_list}


def _replace(original: Function, on_tensors: Function) -> None:
    def either(*args: Any, **kwargs: Any) -> Any:
        for x in args:
            if type(x) is not float and has_derivative(x):
                return on_tensors(*args, **kwargs)
        return original(*args, **kwargs)

    REPLACEMENTS[original] = either


def _known(x: Any) -> Any:
    return x._concrete() if isinstance(x, Tensor) else x


def shown(x: Any) -> Any:
    """The right side of `%` on a string, with the values of its Tensors."""
    if type(x) in (tuple, dict):
        return tuple(map(shown, x)) if type(x) is tuple else {k: shown(v) for k, v in x.items()}
    return _known(x)[()] if isinstance(x, Tensor) and is_concrete(x) else x


def _smooth(original: Function, function: Function, dtype: type) -> None:
    def on_tensors(*args: Any) -> Any:
        args = tuple(number(x, dtype) for x in args)
        if getattr(scope.get(), "eager", False) and all(map(has_data, args)):
            original(*map(_known, args))  # raises outside the domain, where NumPy gives NaN
        return function(*args)

    _replace(original, on_tensors)


def _stepwise(original: Function, function: Function | None = None) -> None:
    """A function that is constant between its jumps, so that its plain value is all there is."""

    def on_tensors(*args: Any, **kwargs: Any) -> Any:
        if function is None or getattr(scope.get(), "eager", False):
            return original(
                *(_known(x)[()] if isinstance(x, Tensor) else x for x in args), **kwargs
            )
        return function(*args, **kwargs)

    _replace(original, on_tensors)


def _special(name: str) -> Function:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


_SAME = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh exp sqrt log10".split()  # noqa: SIM905
_REAL = "atan2 cbrt copysign degrees radians exp2 expm1 fabs fmod log1p log2 pow".split()  # noqa: SIM905
for _name in _SAME + _REAL:
    _smooth(getattr(math, _name), getattr(np, _name), np.float64)
for _name in _SAME:
    _smooth(getattr(cmath, _name), getattr(np, _name), np.complex128)
for _name, _other in {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}.items():
    _smooth(getattr(math, _name), _special(_other), np.float64)
_smooth(math.log, _log, np.float64)
_smooth(cmath.log, _log, np.complex128)
_smooth(cmath.phase, np.angle, np.complex128)
_smooth(math.hypot, lambda *xs: functools.reduce(np.hypot, xs, 0.0), np.float64)
_replace(math.dist, lambda p, q: np.linalg.norm(asarray(p, float) - asarray(q, float)))
_replace(math.ldexp, lambda x, i: number(x) * 2.0**i)
_ROUNDINGS: dict[Any, Any] = {
    math.floor: np.floor,
    math.ceil: np.ceil,
    math.trunc: np.trunc,
    int: np.trunc,
}
for _function, _rounding in _ROUNDINGS.items():
    _stepwise(_function, lambda x, f=_rounding: f(number(x)).astype(np.int64))
for _name in "isnan", "isinf", "isfinite":
    _stepwise(getattr(math, _name), getattr(np, _name))
_stepwise(math.isclose)
_stepwise(round, lambda x, n=None: np.round(x).astype(np.int64) if n is None else np.round(x, n))
_replace(float, lambda x: number(x, np.float64))
_replace(complex, lambda real, imag=0: number(real) + 1j * number(imag))
for _kind in np.float16, np.float32, np.float64, np.complex64, np.complex128, np.int32, np.int64:
    _replace(_kind, lambda x, dtype=_kind: asarray(x).astype(dtype)[()])


def _fsum(items: Any) -> Any:
    items = list(items)
    return number(sum(items), np.float64) if has_derivative(items) else math.fsum(items)


def _stands_for(x: Tensor) -> type:
    return x.dtype.type if is_scalar(x) else np.ndarray


def _isinstance(x: Any, kinds: Any, /) -> bool:
    return isinstance(x, kinds) or (isinstance(x, Tensor) and issubclass(_stands_for(x), kinds))


def _type(x: Any, /, *rest: Any, **options: Any) -> Any:
    return _stands_for(x) if isinstance(x, Tensor) else type(x, *rest, **options)


REPLACEMENTS |= {math.fsum: _fsum, isinstance: _isinstance, type: _type}
