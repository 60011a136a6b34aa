"""Everything that is wrong with a model, gathered for one error."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...core.errors import CustomOpsError, SerializationError, UnknownOpError, UnsupportedError
from ...graph.io.text import printable

_NAMED_PLACES = 8


class AlreadyReportedError(Exception):
    """A value cannot be computed, for a reason that is on the list."""


class Problems:
    """Each problem, with the places at which it was met."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._places: dict[str, dict[str, None]] = {}
        self._errors: list[Exception] = []

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Note what the block raises, and go on after it."""
        try:
            yield
        except AlreadyReportedError:
            pass
        except Exception as error:  # a file's numbers can make NumPy raise anything
            self.add(place, error)

    def add(self, place: str, error: Exception) -> None:
        text = str(error).rstrip(".")
        if not isinstance(error, CustomOpsError):
            text = f"{type(error).__name__}: {text}"
        self._places.setdefault(printable(text), {})[printable(place)] = None
        self._errors.append(error)

    def check(self, advice: str = "") -> None:
        """Raise if there are any. `advice` is for those that are about missing support."""
        if not self._errors:
            return
        lines = [f"{self._subject}:"]
        for text, places in self._places.items():
            listed = ", ".join(list(places)[:_NAMED_PLACES])
            more = len(places) - _NAMED_PLACES
            lines.append(f"- {text}: {listed}" + f" and {more} more" * (more > 0))
        kind: type[CustomOpsError] = SerializationError
        if any(isinstance(error, UnsupportedError) for error in self._errors):
            kind = UnsupportedError
            lines += filter(None, [advice])
        elif any(isinstance(error, UnknownOpError) for error in self._errors):
            kind = UnknownOpError
        foreign = (error for error in self._errors if not isinstance(error, CustomOpsError))
        raise kind("\n".join(lines)) from next(foreign, None)
