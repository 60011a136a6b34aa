"""The table that routes NumPy functions and ufuncs on Tensors to their implementations."""

from __future__ import annotations

import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from . import plugins
from .errors import DefinitionError, UnsupportedError

__all__ = ["function_name", "implements", "supported_functions"]

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

_routes: dict[Function, Function] = {}
_by_name: dict[str, Function] = {}  # routes whose module nobody has imported yet
_unchecked: set[str] = set()  # those of them that users gave
_OWN_SYNTAX = ("customops.", "_operator.")  # the routes of Tensor's own methods and operators
may_give_views: dict[Function, bool | str | Function] = {}


def implements(
    *functions: Function | str, views: bool | str | Function = False
) -> Callable[[F], F]:
    """Decorator: route NumPy functions or SciPy ufuncs on Tensors to a wrapper, or to an op.

    The wrapper gets the caller's arguments as they are. A dotted name such as
    "scipy.special.erf" routes a function without importing its module. The latest route wins.
    `views` says that the function may return a view of an argument, always or if this test of the
    arguments holds. Whether it does in a given call is then asked of the function itself.
    "own" says that the wrapper returns a view, or the argument, exactly where the function does.
    """
    for function in functions:
        if not (callable(function) or isinstance(function, str)):
            raise DefinitionError(f"implements: expected a function to route, got {function!r}.")
    is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("customops.")
    for function in () if is_ours else functions:
        if isinstance(function, str) and function.rpartition(".")[0] not in {*sys.modules, ""}:
            _unchecked.add(function)
        elif problem := _never_taken(function):
            raise DefinitionError(problem)

    def route(wrapper: F) -> F:
        if not callable(wrapper) or isinstance(wrapper, type):
            raise DefinitionError(
                f"implements: expected a function or an instance of an op, got {wrapper!r}."
            )
        plugins.load()
        _resolve_names()
        for function in functions:
            if isinstance(function, str):
                _by_name[function] = wrapper
            else:
                _routes[function] = wrapper
                if views:
                    may_give_views[function] = views
        _resolve_names()
        return wrapper

    return route


def _never_taken(target: Function | str) -> str | None:
    """Why no call on a Tensor would ever arrive at a route, if so."""
    function: Any = target
    if isinstance(target, str):
        module, _, attribute = target.rpartition(".")
        if not callable(function := getattr(sys.modules.get(module), attribute, None)):
            return f"implements: there is no function {target!r}."
    name = function_name(function)
    takes_like = name.startswith("numpy.") and "like :" in (function.__doc__ or "")
    if (
        isinstance(getattr(function, "__self__", function), np.ufunc)
        or hasattr(function, "_implementation")  # NumPy's dispatching functions
        or name.startswith(_OWN_SYNTAX)
        or takes_like
    ):
        return None
    return (
        f"implements: {name} does not hand Tensors over, so the route would never be taken. Only "
        "ufuncs and NumPy's dispatching functions do. Call your op in its place, or look for the "
        "function in customops.scipy."
    )


def supported_functions() -> list[Function]:
    """The functions that work on Tensors, sorted by `function_name`."""
    plugins.load()
    for name in list(_by_name):
        importlib.import_module(name.rpartition(".")[0])
    _resolve_names()
    return sorted(
        (function for function in _routes if not function_name(function).startswith(_OWN_SYNTAX)),
        key=function_name,
    )


def function_name(function: Function) -> str:
    """A function's public dotted name, such as `numpy.linalg.svd` or `numpy.add.reduce`."""
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", repr(function))
    if isinstance(owner, np.ufunc):
        return f"{function_name(owner)}.{name}"
    if isinstance(function, np.ufunc):
        for module in ("numpy", "scipy.special"):
            if getattr(sys.modules.get(module), name, None) is function:
                return f"{module}.{name}"
    module_name = getattr(function, "__module__", None)
    if match := re.fullmatch(r"numpy\.lib\._(scimath|stride_tricks)_impl", module_name or ""):
        module_name = f"numpy.lib.{match[1]}"  # as later releases call it
    return f"{module_name}.{name}" if module_name else name


def dispatch(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call the implementation of `function` for Tensors."""
    wrapper = _routes.get(function) or _find(function)
    try:
        return wrapper(*args, **kwargs) if kwargs else wrapper(*args)
    except TypeError as error:
        _check_arguments(function, wrapper, args, kwargs, error)
        raise


def _find(function: Function) -> Function:
    plugins.load()
    _resolve_names()
    if function not in _routes:
        plugins.load_plugins()
        _resolve_names()
    if function not in _routes:
        raise UnsupportedError(
            f"{function_name(function)} has no implementation for Tensors, so its derivative is "
            "not known. Write it with co.supported_functions(), route it to an op of your own "
            "with @co.implements, or call it on co.stop_gradient(x) if it is a constant."
        )
    return _routes[function]


def _resolve_names() -> None:
    for name, wrapper in list(_by_name.items()):
        module, _, attribute = name.rpartition(".")
        function = getattr(sys.modules.get(module), attribute, None)
        if function is not None and name in _unchecked and (problem := _never_taken(name)):
            _by_name.pop(name, None)
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
        elif function is not None:
            _routes[function] = wrapper
            _by_name.pop(name, None)


def _check_arguments(
    function: Function, wrapper: Function, args: Any, kwargs: Any, error: TypeError
) -> None:
    """Turn a wrapper's refusal of an argument into an error that names the NumPy function."""
    if type(error) is not TypeError:
        return
    try:
        inspect.signature(wrapper).bind(*args, **kwargs)
    except TypeError as mismatch:
        raise UnsupportedError(
            f"{function_name(function)} on Tensors does not support this call: {mismatch}."
        ) from None
