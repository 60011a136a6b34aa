"""Objects that an op holds and that may change between `forward` and `backward`.

Arrays are frozen when an op is made. A sparse matrix or an object of the user's stays as it is,
since programs change those between steps on purpose. So the tape notes the numbers in them, and if
any has changed, `backward` gets a twin of the op with the numbers that `forward` saw.
"""

from __future__ import annotations

import copy
import types
from typing import Any

import numpy as np

from ...core.arrays import same_bits, snapshot
from ...core.op.attributes import Value
from ...core.op.immutable import Immutable, data_of

Numbers = dict[Any, Any]
"""For each key of a holder: a float, a copy of an array, or an object with its own Numbers."""

_DEEPEST = 4
_MOST_ITEMS = 64
_MOST_BYTES = 1 << 24
"""A larger dense array may be a table of which a call reads little, and is not compared."""
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, Value)


def noted(op: Immutable) -> Numbers:
    """The numbers in what an op holds, as they are now. Most ops have none that can change."""
    if op.__dict__.get("_is_fixed"):
        return {}
    numbers = _noted(op, 0)
    op.__dict__["_is_fixed"] = not numbers
    return numbers


def as_noted(holder: Any, numbers: Numbers, unchanged: set[tuple[int, int]]) -> Any:
    """The holder itself if its numbers are still these, and else a shallow copy that has them.

    `unchanged` remembers the pairs of arrays that have been compared.
    """
    now, restored, changed = _items(holder), {}, False
    for key, then in numbers.items():
        if type(then) is tuple:
            then = as_noted(then[0], then[1], unchanged)
        elif isinstance(then, np.ndarray) and (
            (pair := (id(now.get(key)), id(then))) in unchanged or _is_unchanged(now.get(key), then)
        ):
            unchanged.add(pair)
            continue
        restored[key] = then
        changed |= now.get(key) is not then
    return _with_items(holder, restored) if changed else holder


def _noted(holder: Any, depth: int) -> Numbers:
    numbers: Numbers = {}
    is_fixed, is_sparse = isinstance(holder, Immutable | tuple), hasattr(type(holder), "tocsr")
    for key, item in _items(holder).items():
        if type(item) is np.ndarray:
            can_change = item.flags.writeable or not is_fixed
            if (
                can_change
                and (is_sparse or item.nbytes <= _MOST_BYTES)
                and not item.dtype.hasobject
            ):
                numbers[key] = snapshot(item)
        elif isinstance(item, np.ndarray):
            if item.nbytes <= _MOST_BYTES and not item.dtype.hasobject:
                numbers[key] = item.copy()
        elif isinstance(item, float | complex | np.inexact):
            if not is_fixed:
                numbers[key] = item
        elif depth < _DEEPEST and (inner := _noted(item, depth + 1)):
            numbers[key] = item, inner
    return numbers


def _items(holder: Any) -> dict[Any, Any]:
    """An object with a finalizer is left alone, since a copy would free its resources twice."""
    if isinstance(holder, Immutable):
        return data_of(holder)
    if hasattr(type(holder), "__del__") or isinstance(holder, _NOT_DATA):
        return {}
    if isinstance(holder, tuple | list | dict):
        if len(holder) > _MOST_ITEMS:
            return {}
        return holder if isinstance(holder, dict) else dict(enumerate(holder))
    if hasattr(type(holder), "__dataclass_fields__") and not hasattr(holder, "__dict__"):
        return {name: getattr(holder, name, None) for name in holder.__dataclass_fields__}
    cls: Any = type(holder)
    is_python = cls.__new__ is object.__new__ or cls is types.SimpleNamespace
    return getattr(holder, "__dict__", {}) if is_python else {}


def _with_items(holder: Any, items: dict[Any, Any]) -> Any:
    if isinstance(holder, tuple | list):
        values = (dict(enumerate(holder)) | items).values()
        return list(values) if isinstance(holder, list) else tuple.__new__(type(holder), values)
    if isinstance(holder, dict):
        twin = copy.copy(holder)
        twin.update(items)
        if getattr(holder, "__dict__", None) is holder:
            twin.__dict__ = twin
        return twin
    cls: Any = type(holder)
    twin = cls.__new__(cls)
    whole = vars(holder) if hasattr(holder, "__dict__") else _items(holder)
    for name, item in (whole | items).items():
        # A sparse matrix remembers whether its indices are sorted, and the old ones may not be.
        if not (name.startswith("_has_") and hasattr(holder, "tocsr")):
            object.__setattr__(twin, name, item)
    if isinstance(twin, Immutable):
        vars(twin).pop("_hash", None)
    return twin


def _is_unchanged(now: Any, then: Any) -> bool:
    if type(now) is not type(then) or (now.shape, now.dtype) != (then.shape, then.dtype):
        return False
    is_masked_alike = np.array_equal(getattr(now, "mask", 0), getattr(then, "mask", 0))
    return is_masked_alike and (now is then or same_bits(np.asarray(now), np.asarray(then)))
