"""What each back end runs in the place of an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..calling.lowered import TABLES
from ..calling.lowered import lowering_of as lowering_of
from ..errors import DefinitionError
from . import registry

__all__ = ["lowering"]

F = TypeVar("F", bound=Callable[..., Any])


def lowering(backend: str, *ops: type | str) -> Callable[[F], F]:
    """Decorator: how a back end computes these ops, given as classes or registered names.

    A lowering gives values alone: derivatives still come from the op's rules. It serves exactly
    these classes, since a subclass may compute something else. The latest one wins.
    """
    if backend not in TABLES:
        raise DefinitionError(f"lowering: backend must be one of {list(TABLES)}, got {backend!r}.")
    classes = [op if isinstance(op, type) else registry.get(op) for op in ops]

    def add(function: F) -> F:
        TABLES[backend].update(dict.fromkeys(classes, function))
        return function

    return add
