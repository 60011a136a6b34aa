"""Lets the allocator learn how much memory a gradient takes, so that the next one finds it there.

A tape frees all its arrays at once. glibc then hands the pages back, and the next call faults them
in again: with arrays of a few megabytes, that doubles its time. The heap keeps twice the largest
block that the program has freed, up to 64 MiB, so it is enough to free one block of the tape's
size. That block is never touched. No setting changes, and a `MALLOC_*_` threshold overrides it.
"""

from __future__ import annotations

import ctypes
import sys

_LARGE_BYTES = 1 << 17
"""The size from which glibc maps an array by itself at first. Smaller ones need nothing."""
_ARRAYS_HELD = 16
_LARGEST_BLOCK = (32 << 20) - (64 << 10)  # glibc learns from none above 32 MiB

_freed = 0


def expect(nbytes: int) -> None:
    """Prepare for a computation that holds many arrays of this size."""
    global _freed
    if nbytes < _LARGE_BYTES or sys.platform != "linux":
        return
    if (size := min(_ARRAYS_HELD * nbytes, _LARGEST_BLOCK)) > _freed:
        _freed, c = size, ctypes.CDLL(None)
        c.malloc.restype = ctypes.c_void_p
        c.free(ctypes.c_void_p(c.malloc(ctypes.c_size_t(size))))
