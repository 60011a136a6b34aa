"""Evaluating the nodes behind a small Tensor entry by entry, on numbers and symbolic sizes."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.calling import hooks
from ...core.calling.call import evaluate
from ...core.dims import Dim
from ...core.errors import TracingError
from ...graph.ir.nodes import Node, Value
from ...graph.tracing.symbolic import recorder

_MOST_ENTRIES = 256
_MOVES = {"broadcast_to", "concatenate", "reshape", "slice", "split", "squeeze", "stack"}
_MOVES |= {"gather", "pad", "tile", "transpose"}


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """A number, a symbolic size or None for unknown, and the fixed sizes it was computed from."""

    value: Any = None
    reads: frozenset[Node] = frozenset()

    @property
    def is_number(self) -> bool:
        return self.value is not None and not isinstance(self.value, Dim)


class Evaluator:
    """The entries of the values of one model."""

    def __init__(self) -> None:
        self._entries: dict[Value, Array] = {}
        self._outer: dict[Value, Value] = {}
        self._sizes: set[Dim] = set()
        self.sources: dict[Node, tuple[Array, int]] = {}
        """The Tensor and the axis whose fixed size a node reads."""
        self.baked: set[Node] = set()
        """Those of them that the current converter has taken as ints."""

    def follow(self, x: Array) -> None:
        """Keep what is known about `x` when it enters a branch or a loop's body."""
        inner = recorder().value_of(x)
        if inner != x._value:
            self._outer[inner] = x._value

    def entries(self, root: Value) -> Array:
        """An array of the value's Entries, or None for a large one."""
        pending = [root]
        while pending:
            value = pending[-1]
            needs = [arg for arg in self._arguments(value) if arg not in self._entries]
            if needs:
                pending += needs
            elif pending.pop() not in self._entries:
                self._entries[value] = self._computed(value) if _is_small(value) else None
        return self._entries[root]

    def _arguments(self, value: Value) -> Sequence[Value]:
        if value in self._outer:
            return [self._outer[value]]
        return value.node.args if _is_small(value) and value.node.op_name != "size" else ()

    def _computed(self, value: Value) -> Array:
        node, name = value.node, value.node.op_name
        args = [self._entries[arg] for arg in self._arguments(value)]
        if node.kind == "constant":
            return _each(Entry, node.data)
        if node.kind == "size":
            self._sizes.add(node.data)
            return np.array(Entry(node.data))
        if node in self.sources:
            source, axis = self.sources[node]
            return np.array(Entry(source.shape[axis], frozenset([node])))
        if value in self._outer or name in ("named", "fixed_size"):
            return args[0]
        if args and not node.sizes and all(arg is not None for arg in args):
            found = _moved(value, args) if name in _MOVES else self._calculated(value, args)
            if found is not None:
                return found
        return np.full(value.shape, Entry())

    def _calculated(self, value: Value, args: list[Array]) -> Array:
        node = value.node
        assert node.op is not None
        elementwise = node.op_name in _RULES
        if all(entry.is_number for arg in args for entry in arg.flat):
            arrays = [_numbers(arg, v.dtype) for arg, v in zip(args, node.args, strict=True)]
            with np.errstate(all="ignore"):
                result = hooks.as_tuple(evaluate(node.op, arrays))[value.port]
            if elementwise:
                return _each(lambda y, *xs: Entry(y, _reads(xs)), result, *args)
            reads = _reads([entry for arg in args for entry in arg.flat])
            return _each(lambda y: Entry(y, reads), result)
        if not elementwise or not all(v.dtype.kind in "ib" for v in (value, *node.args)):
            return None
        return _each(lambda *xs: self._symbolic(value, xs), *args)

    def _symbolic(self, value: Value, args: Sequence[Entry]) -> Entry:
        name, sizes = value.node.op_name, [arg.value for arg in args]
        if name == "where" and args[0].is_number:
            chosen = args[1 if sizes[0] else 2]
            return Entry(chosen.value, _reads([args[0], chosen]))
        if any(size is None for size in sizes):
            return Entry()
        if name == "astype" and value.dtype.itemsize < 4:
            return Entry()
        # A size is never negative, which its expression, such as `n - 2`, may not show.
        if name in _ORDERS and any(size in self._sizes for size in sizes):
            floor = [0 if size in self._sizes else size for size in sizes]
            if dims.is_static(floor) and min(floor) < 0:
                sizes = floor
        try:
            if name == "fmod" and not all(size in self._sizes or size >= 0 for size in sizes):
                return Entry()
            return Entry(_RULES[name](*sizes), _reads(args))
        except (TracingError, ZeroDivisionError):  # it depends on the sizes' values
            return Entry()


_ORDERS: dict[str, Callable[..., Any]] = {
    "equal": lambda a, b: a == b or not (a < b or a > b),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_RULES: dict[str, Callable[..., Any]] = {
    **_ORDERS,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": operator.mod,
    "minimum": dims.minimum,
    "maximum": dims.maximum,
    "absolute": lambda a: dims.maximum(a, -a),
    "astype": operator.pos,
    "logical_not": operator.not_,
    "where": lambda condition, a, b: a if condition else b,
}


def _is_small(value: Value) -> bool:
    return dims.is_static(value.shape) and math.prod(value.shape) <= _MOST_ENTRIES


def _each(function: Callable[..., Entry], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _reads(entries: Sequence[Entry]) -> frozenset[Node]:
    return frozenset().union(*(entry.reads for entry in entries))


def _numbers(entries: Array, dtype: Any) -> Array:
    return np.array([entry.value for entry in entries.flat], dtype).reshape(entries.shape)


def _moved(value: Value, args: list[Array]) -> Array:
    """The result of an op that only moves entries: the op moves their numbers. 0 is padding."""
    node, pool, inputs = value.node, [Entry(0)], []
    assert node.op is not None
    for i, arg in enumerate(args):
        if i and node.op_name == "gather":
            if not all(entry.is_number and not entry.reads for entry in arg.flat):
                return None
            inputs.append(_numbers(arg, np.int64))
        else:
            inputs.append(len(pool) + np.arange(arg.size).reshape(arg.shape))
            pool += arg.flat
    return _each(pool.__getitem__, hooks.as_tuple(evaluate(node.op, inputs))[value.port])
