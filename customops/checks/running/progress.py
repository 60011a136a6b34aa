"""Signs of life from a verification that takes long."""

from __future__ import annotations

import contextlib
import contextvars
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import TextIO

from ..diagnosis.markup import printable
from ..report import Report

_PATIENCE_SECONDS = 2.0


class Listener:
    """Hears from a running verification. This one does nothing with the news."""

    keeps_results = False
    """Whether the run may be stopped from outside, so that early findings are worth some calls."""

    def status(self, text: str, seconds: float) -> None:
        """What is being checked, a few times a second."""

    def result(self, so_far: Callable[[], Report]) -> None:
        """Something was found or checked."""

    def close(self) -> None:
        """The run is over."""


class StatusLine(Listener):
    """One line that overwrites itself, and is gone at the end. Short runs never show it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._width = stream, 0

    def status(self, text: str, seconds: float) -> None:
        if seconds >= _PATIENCE_SECONDS:
            line = " ".join(printable(f"Verifying {text}, {seconds:.0f} s").split())
            self._write(line[: shutil.get_terminal_size().columns - 1], "")

    def close(self) -> None:
        if self._width:
            self._write("", "\r")

    def _write(self, line: str, end: str) -> None:
        print(f"\r{line:{self._width}}", end=end, file=self._stream, flush=True)
        self._width = len(line)


_LISTENER: contextvars.ContextVar[Listener | None] = contextvars.ContextVar("heard", default=None)


@contextlib.contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def listener() -> Listener:
    """The one that was set, or else a status line if a notebook or a terminal can show one."""
    if (chosen := _LISTENER.get()) is not None:
        return chosen
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return StatusLine(sys.stdout)
    return StatusLine(sys.stderr) if sys.stderr and sys.stderr.isatty() else Listener()
