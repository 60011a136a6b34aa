"""Telling the user which op made a derivative NaN or infinite, and on which line."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import linecache
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.errors import NonFiniteError, NonFiniteWarning, label, registered_name
from ..core.tracing.memory import array_under

__all__ = ["debug"]

_OURS = tuple(
    os.path.join(folder, "")
    for folder in (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(np.__file__))
)
_MANY = 1 << 16  # elements whose sum shows them finite in half the time, and with no memory
_debugging = contextvars.ContextVar("debugging", default=False)
is_on = _debugging.get


@contextlib.contextmanager
def debug() -> Iterator[None]:
    """Within the block, a derivative that is NaN or infinite from finite inputs raises.

    The error names the op, your line that called it, and its values. For that, every call's
    inputs are kept. A NaN that the result does not depend on is no error.
    """
    token = _debugging.set(True)
    try:
        yield
    finally:
        _debugging.reset(token)


def callers_frame() -> tuple[FrameType, int]:
    """The innermost frame outside customops and NumPy, and its `stacklevel` for the caller."""
    frame: Any = inspect.currentframe()
    level = 0
    while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        frame, level = frame.f_back, level + 1
    return frame, level


class Site(NamedTuple):
    """Where an op was called, and with what."""

    file: str
    line: int
    inputs: Sequence[Array | None]

    @classmethod
    def here(cls, inputs: Sequence[Array]) -> Site:
        frame, arrays = callers_frame()[0], map(array_under, inputs)
        copies = [x if x is None else np.array(x) for x in arrays]
        return cls(frame.f_code.co_filename, frame.f_lineno, copies)


class Fault(NamedTuple):
    """The first value that was not finite."""

    op: object
    what: str
    """The op's "value" or its "derivative"."""
    found: Array | None = None
    site: Site | None = None

    def report(self) -> None:
        """Raise under `debug`, and else warn."""
        bad = None if self.found is None else ~np.isfinite(self.found)
        place = () if bad is None else np.unravel_index(np.argmax(bad), bad.shape)
        kind = "not finite" if self.found is None else str(self.found[place])
        name = registered_name(self.op) or label(self.op)
        message = (
            f"A derivative came out NaN or infinite from finite inputs. It starts in {name}"
            f"{'' if name == label(self.op) else f' ({type(self.op).__name__})'}, "
            f"whose {self.what} is {kind}"
        )
        if self.site is None or bad is None:
            message += ". Run it inside `with co.debug():` to see the line and the values."
            return warnings.warn(message, NonFiniteWarning, stacklevel=callers_frame()[1])
        file, line, inputs = self.site
        message += f" at index {tuple(map(int, place))}." if place else "."
        message += f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
        for i, x in enumerate(inputs):
            there = (
                f", and there {x[place]}"
                if place and x is not None and x.shape == bad.shape
                else ""
            )
            text = "a value of a graph" if x is None else np.array2string(x, threshold=20)
            message += f"\n  Input {i} is {text}{there}."
        raise NonFiniteError(message)


def is_finite(value: Any) -> bool:
    """Whether an array or a Tensor is. What has no data yet counts as finite."""
    x = value if type(value) is np.ndarray else array_under(value)
    if x is None or x.dtype.kind not in "fc":
        return True
    if not x.ndim and x.dtype.kind == "f":
        return math.isfinite(x)
    # Not a dot product, which would set NumPy's BLAS threads spinning beside those of SciPy.
    if x.size > _MANY and np.isfinite(np.einsum(x, range(x.ndim), ())):
        return True
    return bool(np.isfinite(x).all())


def first_not_finite(values: Iterable[Any]) -> Array | None:
    for value in values:
        if value is not None and not is_finite(value):
            return array_under(value)
    return None
