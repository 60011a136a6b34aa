"""Keeps the memory of large temporary arrays from going back to the system after every call.

glibc returns freed blocks above a threshold at once, so a loop over arrays of a few megabytes
spends as long on page faults as on arithmetic. The threshold adapts: it rises to the largest block
that has been freed, up to 32 MiB, and twice that stays in the heap. Freeing one such block, which
is never touched, starts a process where a long-running one ends up. It overrides no `MALLOC_*`
setting, and does nothing under other allocators.
"""

import numpy as np

__all__: list[str] = []

_LARGEST_ADAPTIVE_BLOCK = (32 << 20) - (64 << 10)


def warm() -> None:
    np.empty(_LARGEST_ADAPTIVE_BLOCK, np.uint8)
