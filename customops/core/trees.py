"""Nested containers of arrays: tuples, lists, dicts, dataclasses and registered classes.

None is an empty container, as in JAX.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .errors import DefinitionError, InputError
from .stale import Stale
from .subclasses import Attributes, around

__all__ = ["register_container"]

_CONTAINERS = (tuple, list, dict)
_registered: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {}


def register_container(
    cls: type,
    flatten: Callable[[Any], tuple[Sequence[Any], Any]],
    unflatten: Callable[[Any, Sequence[Any]], Any],
) -> None:
    """Let transforms look inside the instances of a class, as `jax.tree_util` does.

    `flatten(instance)` gives `(children, static)`, and `unflatten(static, children)` an instance.
    """
    if not (isinstance(cls, type) and callable(flatten) and callable(unflatten)):
        raise DefinitionError("register_container: expected a class, flatten and unflatten.")
    _registered[cls] = flatten, unflatten


@dataclasses.dataclass
class _Box:
    """A dataclass or a registered object, taken apart."""

    original: Any
    children: dict[Any, Any]
    static: Any


class Tree:
    """A nested container, taken apart into its leaves and a copy of its structure."""

    def __init__(self, tree: Any) -> None:
        self.leaves: list[Any] = []
        self.in_objects: set[int] = set()
        """The leaves that lie in a dataclass or a registered object."""
        self._attributes: dict[int, Attributes] = {}
        """For the parts of the skeleton whose containers have any, by `id`."""
        self._skeleton = self._take(tree)

    def _take(self, node: Any) -> Any:
        if type(node) is np.ndarray:
            self.leaves.append(node)
            return len(self.leaves) - 1
        if node is None or (isinstance(node, _CONTAINERS) and type(node) not in _registered):
            part = _map(self._take, node)
            if type(node) not in _CONTAINERS and (attributes := Attributes.of(node)):
                self._attributes[id(part)] = attributes
            return part
        first = len(self.leaves)
        if (parts := _opened(node)) is None:
            self.leaves.append(node)
            return first
        children = {key: self._take(child) for key, child in parts[0].items()}
        self.in_objects.update(range(first, len(self.leaves)))
        return _Box(node, children, parts[1])

    def rebuild(self, leaves: Iterable[Any]) -> Any:
        """The same structure around other leaves. An object whose leaves all stay is kept."""
        return self._build(list(leaves), self._skeleton)

    def _build(self, new: list[Any], node: Any) -> Any:
        """A method, since a recursive closure is a cycle, and would keep the arrays alive."""
        if type(node) is int:
            return new[node]
        if type(node) is tuple:
            return tuple([new[x] if type(x) is int else self._build(new, x) for x in node])
        build = functools.partial(self._build, new)
        if type(node) is not _Box:
            attributes = self._attributes and self._attributes.get(id(node))
            return attributes.renewed(_map(build, node)) if attributes else _map(build, node)
        if self.leaves and all(new[i] is self.leaves[i] for _, i in _paths(node, "")):
            return node.original
        return _closed(node, {key: build(child) for key, child in node.children.items()})

    def outline(self) -> Any:
        """The structure as plain lists and dicts around the leaves' indices, for storing."""

        def plain(node: Any) -> Any:
            if isinstance(node, dict | _Box):
                return {key: plain(child) for key, child in _items(node)}
            return [plain(child) for child in node] if isinstance(node, tuple | list) else node

        return plain(self._skeleton)

    def structure(self, key_of: Callable[[Any], Any]) -> Any:
        """A key that equal structures share. `key_of` gives that of an object's static part."""

        def walk(node: Any) -> Any:
            if node is None or type(node) is int:
                return node
            kind: Any = (
                (type(node.original), key_of(node.static)) if type(node) is _Box else type(node)
            )
            if id(node) in self._attributes:
                kind = kind, key_of(self._attributes[id(node)].constants)
            return kind, *[(key, walk(child)) for key, child in _items(node)]

        return walk(self._skeleton)

    def labels(self) -> list[str]:
        """A dotted path for each leaf."""

        def walk(node: Any, prefix: str) -> Iterator[str]:
            if type(node) is int:
                yield prefix
                return
            names = getattr(type(node), "_fields", ())
            for key, child in _items(node):
                name = str(names[key] if names else key)
                yield from walk(child, f"{prefix}.{name}" if prefix else name)

        return list(walk(self._skeleton, ""))

    def path(self, index: int) -> str:
        """Where a leaf lies, as the subscripts that lead to it: `['w'][0]`."""
        return next(path for path, leaf in _paths(self._skeleton, "") if leaf == index)

    def match(self, other: Any, what: str, prefix: bool = False, same: bool = False) -> list[Any]:
        """The part of `other` at the place of each leaf. Raises if the structures differ.

        With `prefix`, a leaf of `other`, None included, may stand for a whole subtree. With `same`,
        the static parts of objects must be equal too.
        """
        return list(_matched(self._skeleton, other, what, prefix, same))


def _matched(node: Any, part: Any, path: str, prefix: bool, same: bool) -> Iterator[Any]:
    if type(node) is int and not (prefix and is_container(part)):
        yield part
        return
    if prefix and not is_container(part):
        yield from (part for _ in _paths(node, ""))
        return
    if (parts := _opened(part)) is not None:
        if type(node) is _Box and same and not _equal(node.static, parts[1]):
            raise InputError(
                f"{path} has the static fields {parts[1]}, expected {node.static}. "
                "Make what changes a float or an array."
            )
        by_name = type(node) is _Box and type(part) not in _registered
        part = (
            {k: getattr(part, k) for k in node.children if hasattr(part, k)}
            if by_name
            else parts[0]
        )
    elif set(getattr(type(node), "_fields", ())) == set(getattr(type(part), "_fields", "?")):
        part = [getattr(part, name) for name in node._fields]
    elif hasattr(type(node), "_fields") and hasattr(type(part), "_fields"):
        raise InputError(f"{path} has the fields {part._fields}, expected {node._fields}.")
    if _described(node) != _described(part):
        raise InputError(f"{path} is {_described(part)}, expected {_described(node)}.")
    for key, child in _items(node):
        yield from _matched(child, part[key], path + _subscript(node, key), prefix, same)


def is_container(value: Any) -> bool:
    return (
        isinstance(value, _CONTAINERS)
        or type(value) in _registered
        or hasattr(type(value), "__dataclass_fields__")
    )


def _map(function: Callable[[Any], Any], node: Any) -> Any:
    """A tuple, a list, a dict or None around the images of its items."""
    if node is None:
        return None
    kind = type(node)
    if kind is dict:
        return {key: function(item) for key, item in node.items()}
    items = [function(item) for item in (node.values() if isinstance(node, dict) else node)]
    return kind(items) if kind is tuple or kind is list else around(node, items)


def _opened(node: Any) -> tuple[dict[Any, Any], Any] | None:
    """An object's children and its static part, or None if it is no such container."""
    if type(node) in _registered:
        children, static = _registered[type(node)][0](node)
        return dict(enumerate(children)), static
    if not hasattr(type(node), "__dataclass_fields__"):
        return None
    children, static = {}, {}
    for field in dataclasses.fields(node):
        if field.init:
            value = getattr(node, field.name)
            counts = not re.search(r"\b(int|bool)\b", str(field.type)) or "float" in str(field.type)
            (children if _holds_numbers(value, counts) else static)[field.name] = value
    return children, static


def _holds_numbers(value: Any, ints_count: bool) -> bool:
    """Whether a field is differentiated. An int is, unless it is annotated as one."""
    if is_container(value) and not isinstance(value, _CONTAINERS):
        return True
    if isinstance(value, _CONTAINERS):
        return any(_holds_numbers(leaf, False) for leaf in Tree(value).leaves)
    if isinstance(value, bool | np.bool_):
        return False
    if isinstance(value, int | np.integer):
        return ints_count
    return isinstance(value, float | complex) or (
        getattr(getattr(value, "dtype", None), "kind", "O") in "fcibu"
        and hasattr(value, "shape")
        and not hasattr(value, "nnz")
    )


def _closed(box: _Box, children: dict[Any, Any]) -> Any:
    kind = type(box.original)
    if kind in _registered:
        return _registered[kind][1](box.static, list(children.values()))
    instance: Any = object.__new__(kind)
    names = [field.name for field in dataclasses.fields(kind)]
    for name in dict.fromkeys([*names, *getattr(box.original, "__dict__", ())]):
        if name in children or name in box.static:
            value = children[name] if name in children else box.static[name]
        elif isinstance(getattr(kind, name, None), functools.cached_property) or not hasattr(
            box.original, name
        ):
            continue
        else:
            value = getattr(box.original, name)
            if not all(
                isinstance(x, int | str | np.integer | np.dtype) for x in Tree(value).leaves
            ):
                value = Stale(f"{kind.__name__}.{name}")
        object.__setattr__(instance, name, value)
    return instance


def _equal(a: Any, b: Any) -> bool:
    return a is b or bool(a == b)


def _items(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, dict | _Box):
        return (node if isinstance(node, dict) else node.children).items()
    return enumerate(node or ())


def _subscript(node: Any, key: Any) -> str:
    return f".{key}" if type(node) is _Box and isinstance(key, str) else f"[{key!r}]"


def _paths(node: Any, path: str) -> Iterator[tuple[str, int]]:
    if type(node) is int:
        yield path, node
    else:
        for key, child in _items(node):
            yield from _paths(child, path + _subscript(node, key))


def _described(node: Any) -> str:
    if isinstance(node, dict | _Box):
        return f"a dict with the keys {sorted(dict(_items(node)), key=repr)}"
    if isinstance(node, tuple | list):
        return f"a sequence of length {len(node)}"
    return "None" if node is None else "one value"
