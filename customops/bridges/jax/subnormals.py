"""XLA's threads flush subnormal numbers to zero. A hook must compute as NumPy does."""

from __future__ import annotations

import ctypes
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
_flushing = b""  # the same in all of XLA's threads


def kept(host: Host, inputs: tuple[Array, ...]) -> Sequence[Array]:
    """`host(inputs)`, in the floating-point mode of an ordinary thread."""
    global _flushing
    if _SMALLEST + _SMALLEST:
        return host(inputs)
    _flushing = _flushing or _present()
    _set(_ordinary)
    try:
        return host(inputs)
    finally:
        _set(_flushing)
