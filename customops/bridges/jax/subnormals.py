"""XLA's threads flush subnormal numbers to zero. A hook must compute as NumPy does."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence

from ...core.arrays import Array
from ..hosts import Host

_C = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
_get, _set = _C.fegetenv, _C.fesetenv
_SMALLEST = 5e-324

_ordinary, _flushing = ctypes.create_string_buffer(64), ctypes.create_string_buffer(64)
_get(_ordinary)  # that of the thread that imports this, which is not one of XLA's


def kept(host: Host, inputs: tuple[Array, ...]) -> Sequence[Array]:
    """`host(inputs)`, in the floating-point mode of an ordinary thread."""
    if _SMALLEST + _SMALLEST:
        return host(inputs)
    _get(_flushing)  # the same in all of XLA's threads
    _set(_ordinary)
    try:
        return host(inputs)
    finally:
        _set(_flushing)
