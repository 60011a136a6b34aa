"""Watches what a user's code asks about sizes while it is traced.

`n == 1` is False for a named size, which suits the code that compares shapes as expressions. A
user's hook was written, and verified, for numbers, and would silently take one branch for them all.
So there the comparison raises, and the caller runs the hook later, on arrays. In a function that
becomes a graph, it is noted, and so is the reading of a shape.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
from collections.abc import Iterator
from typing import Any

from ..errors import TracingError

__all__ = ["written_for_names"]

_ON_THE_WAY = frozenset(
    {"shape", "size", "_size", "__len__", "__iter__", "<genexpr>", "<listcomp>"}
    | {"__array_function__", "_apply", "_compute", "dispatch"}
)
"""The functions through which a user's question about a shape reaches a Tensor."""


class Notes:
    """What a traced function has learnt about sizes."""

    def __init__(self) -> None:
        self.has_read = False
        self.unequal: list[tuple[Any, Any, str]] = []
        """Pairs of sizes that it was told are not equal, with the place where it asked."""


_mode = contextvars.ContextVar[bool | Notes]("sizes", default=False)
"""True where comparing is forbidden."""
_folders: list[str] = []


def written_for_names(folder: str) -> None:
    """Declare that the code in a folder compares sizes as expressions, also in a traced hook."""
    _folders.append(os.path.join(folder, ""))


@contextlib.contextmanager
def forbidden(value: bool = True) -> Iterator[None]:
    """The block in which a hook is traced."""
    token = _mode.set(value)
    try:
        yield
    finally:
        _mode.reset(token)


@contextlib.contextmanager
def noted() -> Iterator[Notes]:
    """The block in which a function is traced. Inside a hook, comparing stays forbidden."""
    notes = Notes()
    token = _mode.set(_mode.get() is True or notes)
    try:
        yield notes
    finally:
        _mode.reset(token)


def note_reading() -> None:
    """For the property that gives a symbolic Tensor's shape."""
    notes = _mode.get()
    if isinstance(notes, Notes) and not notes.has_read:
        frame: Any = sys._getframe(2)
        while frame.f_code.co_name in _ON_THE_WAY and frame.f_back:
            frame = frame.f_back
        notes.has_read = not frame.f_code.co_filename.startswith(tuple(_folders))


def check_comparison(a: object, b: object) -> None:
    """For a method of `Dim` that is about to say `a != b`, although they may be equal."""
    mode = _mode.get()
    if not mode or (frame := sys._getframe(2)).f_code.co_filename.startswith(tuple(_folders)):
        return
    if mode is True:
        raise TracingError(
            f"whether the sizes {a} and {b} are equal is not known until the graph runs. "
            "Trace at fixed sizes, or branch with co.cond on co.dims.as_operand(size)."
        )
    mode.unequal.append((a, b, f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"))
