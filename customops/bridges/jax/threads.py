"""Running hooks in XLA's threads, which flush subnormal numbers and turn exceptions into text."""

from __future__ import annotations

import collections
import contextlib
import copy
import ctypes
import functools
import sys
from collections.abc import Sequence

from ...core.arrays import Array
from ..hosts import Host

_C = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
_PART = "mode" if hasattr(_C, "fesetmode") else "env"  # C23 can leave out the slow status flags
_get, _set = _C[f"feget{_PART}"], _C[f"feset{_PART}"]
_set.restype = None
_SMALLEST = 5e-324


def _present() -> bytes:
    _get(mode := ctypes.create_string_buffer(64))
    return mode.raw


_ordinary = _present()  # that of the thread that imports this, which is not one of XLA's
_flushing = functools.cache(_present)  # the same in all of XLA's threads
_failures: collections.deque[Exception] = collections.deque(maxlen=8)


def run(host: Host, inputs: tuple[Array, ...]) -> Sequence[Array]:
    """`host(inputs)`, in the floating-point mode of an ordinary thread. An exception is kept."""
    if mode := None if _SMALLEST + _SMALLEST else _flushing():
        _set(_ordinary)
    try:
        return host(inputs)
    except Exception as error:
        with contextlib.suppress(Exception):  # a copy has no traceback to hold XLA's buffers
            _failures.append(copy.copy(error))
        raise
    finally:
        if mode:
            _set(mode)


def original_error(error: Exception) -> Exception | None:
    """The exception of a hook, if that is what XLA reports in `error` as text."""
    for failure in reversed(list(_failures)):
        if f"{type(failure).__name__}: {failure}" in str(error):
            return copy.copy(failure)
    return None
