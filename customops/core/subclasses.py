"""Copies of a subclass of tuple, list or dict around other items.

Its attributes may be other names for its items, may be computed from them, or may have nothing to
do with them. An attribute that went on showing an old item would hide that item's derivative.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .stale import Stale

PLAIN = (tuple, list, dict)


def around(node: Any, items: list[Any]) -> Any:
    """A copy with other items, or values if it is a dict, made without its constructor."""
    if not isinstance(node, tuple):
        twin = copy.copy(node) if isinstance(node, list) else _copy_of_dict(node)
        for key, item in zip(_keys(node), items, strict=True):
            twin[key] = item
        return twin
    try:
        twin = tuple.__new__(type(node), items)
    except TypeError:  # a type that is written in C
        return type(node)(items)
    _attributes(twin).update(_attributes(node))
    return twin


class Attributes(NamedTuple):
    """How the attributes of one container follow its items."""

    construct: Callable[[Any], Any] | None
    """A call of the constructor that gives the container again, attributes and all."""
    aliases: dict[str, Any]
    """For an attribute that is one of the items: its key."""
    stale: list[str]
    constants: tuple[Any, ...]

    @classmethod
    def of(cls, node: Any) -> Attributes | None:
        """None for a container without attributes of its own."""
        if not (own := _attributes(node)) or own is node:
            return None
        numeric = [name for name, value in own.items() if _is_numeric(value)]
        if numeric and (construct := _faithful_constructor(node)):
            return cls(construct, {}, numeric, ())
        items, aliases, stale = [(key, node[key]) for key in _keys(node)], {}, []
        for name in numeric:
            value = own[name]
            same = [key for key, item in items if item is value]
            # Equal literals may be one object by chance.
            if name in same or (len(same) == 1 and not isinstance(value, float | complex)):
                aliases[name] = name if name in same else same[0]
            elif same or any(_overlap(value, item) for _, item in items):
                stale.append(name)
        others = [item for item in own.items() if item[0] not in (*aliases, *stale)]
        return cls(None, aliases, stale, tuple(others))

    def renewed(self, twin: Any) -> Any:
        """For a result of `around`."""
        if self.construct is not None:
            with contextlib.suppress(Exception):  # a gradient, say, need not be a valid instance
                built = self.construct(twin)
                if all(built[key] is twin[key] for key in _keys(twin)):
                    return built
        _attributes(twin).update({name: twin[key] for name, key in self.aliases.items()})
        _attributes(twin).update({n: Stale(f"{type(twin).__name__}.{n}") for n in self.stale})
        return twin


def _faithful_constructor(node: Any) -> Callable[[Any], Any] | None:
    kind = type(node)
    forms: list[Callable[[Any], Any]] = [lambda x: kind(list(x)), lambda x: kind(*x)]
    if isinstance(node, dict):
        forms = [lambda x: kind(dict(x)), lambda x: kind(**x), lambda x: kind(*x.values())]
    for form in forms:
        with contextlib.suppress(Exception):  # it may take other arguments
            twin = form(node)
            if _same(twin, node) and _same(_attributes(twin), _attributes(node)):
                return form
    return None


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, PLAIN):
        return _keys(a) == _keys(b) and all(_same(a[key], b[key]) for key in _keys(a))
    return bool(np.array_equal(a, b))


def _copy_of_dict(node: Any) -> Any:
    twin = copy.copy(node)
    if _attributes(node) is node:
        twin.__dict__ = twin
    return twin


def _attributes(node: Any) -> dict[str, Any]:
    """Past any `__getattr__`, which may look among the items."""
    try:
        return object.__getattribute__(node, "__dict__")
    except AttributeError:
        return {}


def _keys(node: Any) -> list[Any]:
    return list(node if isinstance(node, dict) else range(len(node)))


def _is_numeric(value: Any) -> bool:
    if isinstance(value, PLAIN):
        return any(_is_numeric(value[key]) for key in _keys(value))
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    return isinstance(value, float | complex) or kind in "fc"


def _overlap(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)
