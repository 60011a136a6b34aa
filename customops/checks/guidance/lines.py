"""Following the lines of Python that hooks execute.

Their number is a measure of work that, unlike time, is the same in every run.
"""

from __future__ import annotations

import contextlib
import dis
import sys
import types
from collections.abc import Callable, Container, Iterator
from typing import Any

from ..subjects.failures import MACHINERY

Line = tuple[types.CodeType, int]

_LINES_PER_CALL = 20
"""What the call of a Python function counts for."""


class TooMuchWork(BaseException):
    """A hook has run for more lines than it may. No `except Exception` in it can swallow this."""


class Follower:
    """Counts the lines outside this package, and tells `visit` of those in some code.

    The count starts again at each call of the code in `afresh`.
    """

    def __init__(
        self,
        codes: Container[types.CodeType],
        visit: Callable[[Line], object],
        limit: float,
        afresh: Container[types.CodeType] = (),
    ) -> None:
        self._codes, self._visit, self._limit, self._afresh = codes, visit, limit, afresh
        self.count = 0
        self._imports = 0

    @contextlib.contextmanager
    def following(self) -> Iterator[Follower]:
        before = sys.gettrace()
        sys.settrace(self._called)
        try:
            yield self
        finally:
            sys.settrace(before)

    def _called(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if code.co_name == "_find_and_load":  # an import is no work of the hook, and must finish
            self._imports += 1
            return self._importing
        if self._imports or code.co_filename.startswith(MACHINERY):
            return None
        self.count = _LINES_PER_CALL + (0 if code in self._afresh else self.count)
        return self._visited if code in self._codes else self._counted

    def _importing(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        self._imports -= event == "return"
        return self._importing

    def _visited(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            self._visit((frame.f_code, frame.f_lineno))
        self._counted(frame, event, argument)
        return self._visited

    def _counted(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        self.count += 1
        if self.count > self._limit:
            raise TooMuchWork
        return self._counted


def lines_of(code: types.CodeType) -> set[Line]:
    """The lines that compute something. One that raises refuses an input, and is left out."""
    steps = [step for step in dis.get_instructions(code) if step.positions]
    start = next(k for k, step in enumerate(steps) if step.opname == "RESUME")
    lines, refusing = set(), set[int]()
    for step in steps[start + 1 :]:
        assert step.positions is not None
        first, last = step.positions.lineno, step.positions.end_lineno
        if first and step.opname == "RAISE_VARARGS":
            refusing.update(range(first, (last or first) + 1))
        elif first and step.opname.startswith(("CALL", "STORE", "RETURN", "BINARY")):
            lines.add(first)
    return {(code, line) for line in lines - refusing}
