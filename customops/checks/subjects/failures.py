"""What the code under test does wrong while it is called, caught as a Failure."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import traceback
from collections.abc import Sequence
from pathlib import Path

from ...core.arrays import Array
from ...core.errors import CustomOpsError, HookError, ImmutableError
from ..findings import Finding
from ..measures import same_bits
from .clock import current_clock

MACHINERY = (
    *(f"{Path(__file__).parents[2] / part}{os.sep}" for part in ("core", "grad", "checks")),
    *(contextlib.__file__, str(Path(importlib.__file__).parent), "<frozen"),
)
_READ_ONLY = re.compile(r"read-?only|not writ(e)?able|must (have flags.*|be )writ(e)?able", re.I)


class Failure(Exception):
    """A hook raised, or did something that it must never do. It becomes a finding."""

    def __init__(self, hook: str, cause: str, message: str) -> None:
        super().__init__(message)
        self.hook, self.cause = hook, cause

    @property
    def headline(self) -> str:
        return str(self).splitlines()[0].rstrip(".")

    def finding(self, prefix: str = "") -> Finding:
        return Finding(self.cause, f"{prefix}{self}")


class calling:
    """Turn whatever the user's code raises into a Failure, whose `__cause__` it is.

    It also catches writes to `arrays` that get past the read-only flag, as those of C code do,
    and undoes them.
    """

    def __init__(self, hook: str, **arrays: Sequence[Array | None]) -> None:
        self._hook, self._arrays = hook, arrays

    def __enter__(self) -> None:
        self._clock = clock = current_clock()
        self._began = clock.admit() if clock else 0.0
        self._saved = [
            (noun, i, x, x.copy())
            for noun, group in self._arrays.items()
            for i, x in enumerate(group)
            if x is not None
        ]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            if changed := [entry for entry in self._saved if not same_bits(*entry[2:])]:
                raise _undone(self._hook, changed)
            if self._clock:
                self._clock.ended(self._hook, self._began)
        elif isinstance(error, Exception | SystemExit) and not isinstance(error, Failure):
            raise _failure(self._hook, error) from error


def user_line(error: BaseException) -> str:
    """The last line of the user's own code that led to an error, after a newline, or else ""."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(MACHINERY)
    ]
    # If the op itself is installed, every line is a library's, and the first is the hook's.
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames[:1]
    return f"\n{own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""


def _failure(hook: str, error: BaseException) -> Failure:
    where = user_line(error)
    text = f"{hook} raised {type(error).__name__}: {error}"
    if isinstance(error, HookError):
        return Failure(hook, error.cause, str(error))
    if isinstance(error, ImmutableError):
        return Failure(hook, "shared_state", text + where)
    if _READ_ONLY.search(str(error)) and not isinstance(error, CustomOpsError):
        message = (
            f"{hook} writes to an array that it was given ({error}). Work on a copy, or set "
            "copy_arguments = True."
        )
        return Failure(hook, "mutation", message + where)
    return Failure(hook, "raised", text + where)


def _undone(hook: str, changed: list[tuple[str, int, Array, Array]]) -> Failure:
    for _, _, x, old in changed:
        if x.flags.writeable:
            x[...] = old
    noun, index, *_ = changed[0]
    message = (
        f"{hook} overwrites {noun} {index}, although it is read-only. Work on a copy, or "
        "set copy_arguments = True."
    )
    return Failure(hook, "mutation", message)
