"""Symbolic sizes where graphs meet them: in shapes and in the attributes of ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ...core import dims
from ...core.dims import Dim, Size
from ...core.op.function import UserFunction
from ...core.op.immutable import arguments_of, fields_of, given_to
from ...core.op.traits import traits_of
from ...core.spec import Spec

if TYPE_CHECKING:
    from .nodes import Node

from ...core.dims.solving import solve

Sizes = dict[str, Size]
"""What each name stands for."""


class Measured(str):
    """The name of a size that only running a node can tell.

    It refers to the node, so a graph that uses the size but not the node's values still runs it.
    """

    origin: Node

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def sizes_in(value: Any) -> Iterator[Dim]:
    """The symbolic sizes in an op or one of its attributes. A subgraph has sizes of its own."""
    if isinstance(value, Dim):
        yield value
    elif not isinstance(value, int | float | str):
        for part in _parts(value):
            yield from sizes_in(part)


def map_sizes(value: Any, function: Callable[[Dim], Size]) -> Any:
    """`value` with each symbolic size replaced. It is the same object if none changes."""
    if isinstance(value, Dim):
        size = function(value)
        return value if size == value else size
    parts = _parts(value)
    mapped = [map_sizes(part, function) for part in parts]
    if all(new is old for new, old in zip(mapped, parts, strict=True)):
        return value
    if isinstance(value, UserFunction):
        arguments = dict(zip(fields_of(value), mapped, strict=True))
        if given_to(value) and not traits_of(type(value)).primitive:
            arguments = map_sizes(arguments_of(value), function)
        return type(value)(**arguments)
    if isinstance(value, Spec):
        return Spec(mapped, value.dtype)
    if isinstance(value, dict):
        return dict(zip(value, mapped, strict=True))
    spread = isinstance(value, slice) or hasattr(value, "_fields")
    return type(value)(*mapped) if spread else type(value)(mapped)


def substituted(value: Any, sizes: Sizes) -> Any:
    return map_sizes(value, lambda size: dims.substitute(size, sizes))


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, UserFunction):
        return [getattr(value, name) for name in fields_of(value)]
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return value.shape if isinstance(value, Spec) else ()


def learn(declared: Iterable[Any], actual: Iterable[Any], sizes: Sizes) -> Sizes:
    """Add to `sizes` what the shapes of `actual` say about the names in those of `declared`."""
    pairs = [
        (size, value)
        for old, new in zip(declared, actual, strict=True)
        if len(old.shape) == len(new.shape)
        for size, value in zip(old.shape, new.shape, strict=True)
        if type(size) is Dim and str(size) not in sizes
    ]
    for size, value in sorted(pairs, key=lambda pair: len(pair[0].names) + (not pair[0].name)):
        solve(size, value, sizes)
    return sizes


def fits(declared: Any, actual: Any, sizes: Sizes) -> bool:
    """Whether a value may have the declared shape, given what the names stand for."""
    expected = tuple([dims.substitute(size, sizes) for size in declared.shape])
    return expected == actual.shape or dims.compatible(expected, actual.shape)


def with_new_unknowns(spec: Spec) -> Spec:
    """`spec` with each unknown size made distinct from every other."""
    return map_sizes(spec, lambda size: dims.unknown() if size.is_unknown else size)
