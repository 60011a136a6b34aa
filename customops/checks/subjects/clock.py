"""The time that a verification may take, counted at each call of the code under test."""

from __future__ import annotations

import contextlib
import contextvars
import math
import time
from collections.abc import Callable, Iterator


class OutOfTime(BaseException):
    """Another call would overrun the budget. No hook's `except Exception` can swallow it."""


class Clock:
    """A call cannot be interrupted, so none is started unless the longest so far would fit."""

    def __init__(self, budget: float | None, start: float, tick: Callable[[], None]) -> None:
        self.start, self._tick = start, tick
        self._deadline = math.inf if budget is None else start + budget
        self.calls = 0
        self.longest = 0.0
        """The time of the longest call, apart from each hook's first, which may load or compile."""
        self._warm: set[str] = set()

    @property
    def remaining(self) -> float:
        return self._deadline - time.perf_counter()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _CLOCK.set(self)
        try:
            yield
        finally:
            _CLOCK.reset(token)

    def admit(self) -> float:
        """Count a call that is about to start, and return the time."""
        self._tick()
        if self.remaining <= self.longest:
            raise OutOfTime
        self.calls += 1
        return time.perf_counter()

    def ended(self, hook: str, began: float) -> None:
        if hook in self._warm:
            self.longest = max(self.longest, time.perf_counter() - began)
        self._warm.add(hook)


_CLOCK: contextvars.ContextVar[Clock | None] = contextvars.ContextVar("clock", default=None)
current_clock = _CLOCK.get
