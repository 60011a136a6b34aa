"""What each back end runs in the place of an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import DefinitionError
from . import registry

__all__ = ["lowering"]

F = TypeVar("F", bound=Callable[..., Any])

_tables: dict[str, dict[type, Any]] = {"numpy": {}, "jax": {}, "onnx": {}}


def lowering(backend: str, *ops: type | str) -> Callable[[F], F]:
    """Decorator: how a back end computes these ops, given as classes or registered names.

    A lowering gives values alone: derivatives still come from the op's rules. It serves exactly
    these classes, since a subclass may compute something else. The latest one wins.
    """
    if backend not in _tables:
        raise DefinitionError(f"lowering: backend must be one of {list(_tables)}, got {backend!r}.")
    classes = [op if isinstance(op, type) else registry.get(op) for op in ops]

    def add(function: F) -> F:
        _tables[backend].update(dict.fromkeys(classes, function))
        return function

    return add


def lowering_of(backend: str, op: object) -> Any:
    """The op's lowering, or None."""
    return _tables[backend].get(type(op))
