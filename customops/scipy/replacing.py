"""How a function stands in for SciPy's: it runs only when an argument holds a Tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..core.tracing.constants import ready
from ..ops.common.values import holds_tensor, stacked, unwrapped
from .stored.matrix import Sparse, is_sparse

Function = Callable[..., Any]


def involves_tensors(value: Any) -> bool:
    """Whether `value` is a Tensor or a sparse matrix of Tensors, or a container with one inside."""
    if isinstance(value, list | tuple | dict):
        return any(map(involves_tensors, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Sparse) or holds_tensor(
        vars(value).get("data") if is_sparse(value) else value
    )


def on_arrays(original: Function, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own function. Inside a transform, a Tensor can be written into its result."""
    result = original(*unwrapped(args), **unwrapped(kwargs))
    given = (*args, *kwargs.values())
    if type(result) is np.ndarray and any(isinstance(x, co.Tensor) for x in given):
        return ready(result.copy("K"))
    return result


def stand_in(original: type, is_instance: Function = lambda x: False) -> Callable[[Function], Any]:
    """Decorator: a function that makes objects, as a class that stands in for one of SciPy's."""

    def decorate(construct: Function) -> Any:
        class StandIn(type(original)):  # type: ignore[misc]
            def __call__(cls, *args: Any, **kwargs: Any) -> Any:
                return construct(*args, **kwargs)

            def __instancecheck__(cls, x: Any) -> bool:
                return isinstance(x, original) or is_instance(x)

            def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
                if original in bases:
                    return super().__new__(cls, name, bases, body)
                # A user's subclass extends SciPy's class itself.
                return type(name, tuple(original if type(x) is cls else x for x in bases), body)

        return StandIn(original.__name__, (original,), {"__doc__": original.__doc__})

    return decorate


def replaces(module: ModuleType) -> Callable[[Function], Function]:
    """Decorator: use a function in place of its namesake in `module`, for Tensors alone."""

    def decorate(function: Function) -> Function:
        original = getattr(module, function.__name__)

        @functools.wraps(function)
        def either(*args: Any, **kwargs: Any) -> Any:
            if involves_tensors((args, kwargs)):
                return function(*args, **kwargs)
            return on_arrays(original, *args, **kwargs)

        either.__doc__ = original.__doc__
        return either

    return decorate


def falling_back_on(module: ModuleType) -> Callable[[str], Any]:
    """A module's `__getattr__`, which gives `module`'s object for any public name that it lacks."""

    def fallback(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"customops.{module.__name__} has no attribute {name!r}")
        return getattr(module, name)

    return fallback


def array(value: Any, check_finite: bool = False) -> Array:
    """`np.asarray` for Tensors and nested lists that hold them. Known values may be checked."""
    value = stacked(value)
    if check_finite and not isinstance(plain := co.stop_gradient(value), co.Tensor):
        np.asarray_chkfinite(plain)
    return value
