"""Whether two objects hold the same data, for those that have no key to compare by."""

from __future__ import annotations

import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .attributes import Value, identity


def same_content(a: Any, b: Any, assumed: tuple[Any, Any] = (None, None)) -> bool:
    """Compares what pickling would store, and a function's code and closure.

    Whatever cannot be looked into, such as a handle of a C library, equals only itself. The
    `assumed` pair counts as equal.
    """
    pending, seen = [(a, b)], {(id(assumed[0]), id(assumed[1])): assumed}
    left: Sequence[Any] | None
    right: Sequence[Any] | None
    while pending:
        a, b = pair = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen[id(a), id(b)] = pair
        if type(a) is not type(b):
            return False
        if isinstance(a, tuple | list) and not hasattr(a, "__dict__"):
            left, right = a, b
        elif type(a) is dict:
            left, right = [*a, *a.values()], [*b, *b.values()]
        elif isinstance(a, Value) or (key := identity(a))[0] is not object:
            if a != b if isinstance(a, Value) else key != identity(b):
                return False
            continue
        else:
            left, right = _parts(a), _parts(b)
        if left is None or right is None or len(left) != len(right):
            return False
        pending += zip(left, right, strict=True)
    return True


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, type | types.ModuleType):
        return None
    try:
        if isinstance(value, types.FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [
                value.__code__,
                id(value.__globals__),
                value.__defaults__,
                value.__kwdefaults__,
                cells,
            ]
        reduced = value.__reduce_ex__(4)
    except Exception:  # an object may refuse in any way
        return None
    if isinstance(reduced, str):  # the name of a global
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def is_data(value: Any) -> bool:
    """Whether a value is floating numbers: one, an array, a sparse matrix or a tuple of those."""
    if isinstance(value, tuple):
        return any(map(is_data, value)) and all(
            is_data(item) or isinstance(item, int | np.ndarray) for item in value
        )
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "tocsr"):
        return getattr(getattr(value, "dtype", None), "kind", "O") in "fc"
    return isinstance(value, float | complex)


def alike(a: Any, b: Any) -> bool:
    """`same_content`, but floating numbers may differ by rounding."""
    if same_content(a, b):
        return True
    if not (is_data(a) and type(a) is type(b)):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(alike, a, b))
    if np.shape(a) != np.shape(b):
        return False
    rounding = 1e3 * float(np.finfo(getattr(a, "dtype", float)).eps)
    return bool(np.max(abs(a - b)) <= min(rounding, 1e-2) * np.max(abs(a)))
