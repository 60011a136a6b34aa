"""Nested tuples, lists and dicts of arrays. None is an empty container, as in JAX."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .errors import InputError

_CONTAINERS = (tuple, list, dict)


class Tree:
    """A nested container, taken apart into its leaves and a copy of its structure."""

    def __init__(self, tree: Any) -> None:
        self.leaves: list[Any] = []
        self._skeleton = _map(self._take, tree)

    def _take(self, leaf: Any) -> int:
        self.leaves.append(leaf)
        return len(self.leaves) - 1

    def rebuild(self, leaves: Iterable[Any]) -> Any:
        """The same structure around other leaves."""
        return _map(list(leaves).__getitem__, self._skeleton)

    def path(self, index: int) -> str:
        """Where a leaf lies, as the subscripts that lead to it: `['w'][0]`."""
        return next(path for path, leaf in _paths(self._skeleton, "") if leaf == index)

    def match(self, other: Any, what: str, prefix: bool = False) -> list[Any]:
        """The part of `other` at the place of each leaf. Raises if the structures differ.

        With `prefix`, a leaf of `other`, None included, may stand for a whole subtree.
        """

        def walk(node: Any, part: Any, path: str) -> Iterator[Any]:
            if type(node) is int and not (prefix and isinstance(part, _CONTAINERS)):
                yield part
            elif prefix and not isinstance(part, _CONTAINERS):
                yield from (part for _ in _paths(node, ""))
            elif _outline(node) == _outline(part):
                for key in _keys(node):
                    yield from walk(node[key], part[key], f"{path}[{key!r}]")
            else:
                raise InputError(f"{what}{path} is {_outline(part)}, expected {_outline(node)}.")

        return list(walk(self._skeleton, other, ""))


def _map(function: Callable[[Any], Any], node: Any) -> Any:
    if not isinstance(node, _CONTAINERS):
        return None if node is None else function(node)
    if isinstance(node, dict):
        mapped = copy.copy(node)
        for key, item in node.items():
            mapped[key] = _map(function, item)
        return mapped
    items = [_map(function, item) for item in node]
    return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)


def _keys(node: Any) -> Iterable[Any]:
    return node if isinstance(node, dict) else range(len(node or ()))


def _paths(node: Any, path: str) -> Iterator[tuple[str, int]]:
    if type(node) is int:
        yield path, node
    else:
        for key in _keys(node):
            yield from _paths(node[key], f"{path}[{key!r}]")


def _outline(node: Any) -> str:
    if isinstance(node, dict):
        return f"a dict with the keys {sorted(node, key=repr)}"
    if isinstance(node, tuple | list):
        return f"a sequence of length {len(node)}"
    return "None" if node is None else "one value"
