"""The leaves of nested arguments and results, and the objects that a function can reach."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[str, Any], Any], node: Any, path: str = "") -> Any:
    """Rebuild sequences, dicts and dataclasses around `function(path, leaf)`."""
    if isinstance(node, tuple | list):
        items = [map_leaves(function, item, f"{path}[{k}]") for k, item in enumerate(node)]
        return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)
    if isinstance(node, dict):
        rebuilt = copy.copy(node)
        for key, item in node.items():
            rebuilt[key] = map_leaves(function, item, f"{path}[{key!r}]")
        return rebuilt
    is_record = dataclasses.is_dataclass(type(node)) and not callable(node)
    if is_record or isinstance(node, types.SimpleNamespace):
        rebuilt = copy.copy(node)
        names = [field.name for field in dataclasses.fields(node)] if is_record else vars(node)
        for name in names:
            item = map_leaves(function, getattr(node, name), f"{path}.{name}")
            object.__setattr__(rebuilt, name, item)
        return rebuilt
    return function(path, node)


def leaves_of(node: Any, path: str = "") -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []

    def take(path: str, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    map_leaves(take, node, path)
    return found


def reached_by(f: Any) -> list[tuple[str, Any]]:
    """What a function is bound to, closes over or names among its module's variables."""
    if isinstance(f, functools.partial):
        return [*reached_by(f.func), *(("", x) for x in f.args), *f.keywords.items()]
    if isinstance(f, types.MethodType):
        return [("", f.__self__)]
    if isinstance(f, types.FunctionType):
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            variables = inspect.getclosurevars(f)
            return [*variables.nonlocals.items(), *variables.globals.items()]
    return [("", f)]
