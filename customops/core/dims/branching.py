"""Stops a traced hook from branching on whether two sizes are equal.

`n == 1` is False for a named size, which suits the code that compares shapes as expressions. A
user's hook was written, and verified, for numbers, and would silently take one branch for them all.
So there the comparison raises, and the caller runs the hook later, on arrays.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
from collections.abc import Iterator

from ..errors import TracingError

__all__ = ["written_for_names"]

_forbidden = contextvars.ContextVar("forbidden", default=False)
_folders: list[str] = []


def written_for_names(folder: str) -> None:
    """Declare that the code in a folder compares sizes as expressions, also in a traced hook."""
    _folders.append(os.path.join(folder, ""))


@contextlib.contextmanager
def forbidden(value: bool = True) -> Iterator[None]:
    """The block in which a hook is traced."""
    token = _forbidden.set(value)
    try:
        yield
    finally:
        _forbidden.reset(token)


def check_comparison(a: object, b: object) -> None:
    """For a method of `Dim` that is about to say `a != b`, although they may be equal."""
    if _forbidden.get() and not sys._getframe(2).f_code.co_filename.startswith(tuple(_folders)):
        raise TracingError(
            f"whether the sizes {a} and {b} are equal is not known until the graph runs. "
            "Trace at fixed sizes, or branch with co.cond on co.dims.as_operand(size)."
        )
