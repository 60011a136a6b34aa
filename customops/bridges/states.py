"""Where `ctx.state` waits while a framework runs between an op's forward and its backward.

Compiled code can carry only arrays, so it carries a ticket: a pair of integers that names an entry
of a bounded table. A ticket whose entry is gone costs one more `forward`, never a wrong result.
"""

from __future__ import annotations

import itertools
import secrets
import threading
import weakref
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.calling.specialized import GONE as GONE
from ..core.spec import Spec

__all__ = ["max_bytes", "max_states"]

max_states = 128
"""How many states may wait at once. Beyond that the oldest is dropped."""
max_bytes = 1 << 30
"""How much memory they may take, as far as it can be told. The newest always stays."""

TICKET = Spec((2,), "int32")
MISSING = np.frombuffer(bytes(8), TICKET.dtype)
"""The ticket of a call whose state was not kept. It is zeros, as frameworks make for a gap."""
STATELESS = np.frombuffer((1).to_bytes(8, "little"), TICKET.dtype)
"""The ticket of a call that left no state."""

_STATELESS_KEY = STATELESS.tobytes()
# A random start keeps a ticket that was saved by another process from naming an entry here.
_numbers = itertools.count(2 + secrets.randbits(62))
_lock = threading.RLock()  # a finalizer may run while it is held
_table: dict[bytes, tuple[Any, int]] = {}
_held_bytes = 0


def hold(state: Any, floor: int) -> Array:
    """Keep a state of at least `floor` bytes, and return its ticket."""
    global _held_bytes
    size = max(floor, _size(state, depth=3))
    with _lock:
        key = next(_numbers).to_bytes(8, "little")
        _table[key] = state, size
        _held_bytes += size
        while len(_table) > max_states or (_held_bytes > max_bytes and len(_table) > 1):
            _take(next(iter(_table)))
    return np.frombuffer(key, TICKET.dtype)


def redeem(ticket: Array) -> Any:
    """The state that a ticket names, or GONE. The table lets go of it."""
    key = ticket.tobytes()
    return None if key == _STATELESS_KEY else _take(key)


def release_with(owner: object, tickets: Array) -> None:
    """Drop the states of some tickets once `owner`, the array that carries them, is freed."""
    keys = [key for row in tickets.reshape(-1, 2) if (key := row.tobytes()) in _table]
    if keys:
        weakref.finalize(owner, lambda: list(map(_take, keys)))


def _take(key: bytes) -> Any:
    global _held_bytes
    with _lock:
        state, size = _table.pop(key, (GONE, 0))
        _held_bytes -= size
    return state


def _size(state: Any, depth: int) -> int:
    """The bytes in the arrays, sparse matrices and sparse factors that a state plainly holds."""
    if isinstance(state, np.ndarray):
        return state.nbytes
    if isinstance(entries := getattr(state, "nnz", None), int):
        return 12 * entries
    if not isinstance(state, tuple | list | dict):
        state = getattr(state, "__dict__", ())
    items = state.values() if isinstance(state, dict) else state
    return sum(_size(item, depth - 1) for item in items) if depth else 0
