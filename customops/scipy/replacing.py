"""How a function stands in for SciPy's: it runs only when an argument holds a Tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..ops.common.values import holds_tensor, stacked

Function = Callable[..., Any]


def replaces(module: ModuleType) -> Callable[[Function], Function]:
    """Decorator: use a function in place of its namesake in `module`, for Tensors alone."""

    def decorate(function: Function) -> Function:
        original = getattr(module, function.__name__)

        @functools.wraps(function)
        def either(*args: Any, **kwargs: Any) -> Any:
            return (function if holds_tensor((args, kwargs)) else original)(*args, **kwargs)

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
