"""A graph as flat data, and back. Files, pickles, equality and ops that hold graphs all use it.

The data holds ops, arrays and symbolic sizes as they are; `core.serialization` makes those JSON.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core import dims
from ...core.arrays import freeze
from ...core.dims.solving import unbound
from ...core.errors import CustomOpsError, SerializationError, registered_name
from ...core.op.function import UserFunction
from ...core.op.immutable import fields_of
from ...core.spec import Spec
from ...core.trees import Tree
from ..ir import nodes
from ..ir.dataflow import Dataflow, G
from ..ir.nodes import Node, Value, type_text
from ..ir.sizes import Sizes, fits, learn, map_sizes, sizes_in, substituted

_DATA = {"constant": "value", "size": "size", "read_value": "variable", "assign": "variable"}
_ARITY = {"parameter": 0, "constant": 0, "size": 0, "named": 1, "read_value": 1, "assign": 1}
_TYPE_NAMES = {list: "a list", dict: "an object", str: "a string", int: "an integer"}


def describe(graph: Dataflow, pack: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """`pack` gets each node's entry as soon as it is made, so that they are not all held."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    ops: dict[UserFunction, int] = {}
    numbered: Sizes = {}  # unknown sizes count from 0, so that equal graphs give equal data

    def canonical(size: dims.Dim) -> dims.Size:
        if not size.is_unknown:
            return size
        for name in sorted(size.names):
            if name not in numbered and dims.named(name).is_unknown:
                numbered[name] = dims.named(f"?{len(numbered)}")
        return dims.substitute(size, numbered)

    @functools.cache
    def dtype_name(dtype: np.dtype[Any]) -> str:
        return dtype.name

    def references(values: tuple[Value, ...]) -> list[list[int]]:
        return [[places[node], port] for node, port in values]

    def output(spec: Spec, name: str) -> dict[str, Any]:
        shape = [size if type(size) is int else canonical(size) for size in spec.shape]
        shape = [str(size) if getattr(size, "name", None) else size for size in shape]
        return {"dtype": dtype_name(spec.dtype), "shape": shape} | ({"name": name} if name else {})

    def entry(node: Node) -> dict[str, Any]:
        data: dict[str, Any] = {"kind": node.kind}
        op, content = node.op, node.data
        if node.sizes:
            op, content = map_sizes((op, content), canonical)
        if op is not None:
            data["op"] = ops.setdefault(op, len(ops))
        if node.kind in _DATA:
            data[_DATA[node.kind]] = content
        data["inputs"] = references(node.args)
        data["outputs"] = list(map(output, node.specs, node.names))
        return data | {"derived": True} if node.derived else data

    entries = [pack(entry(node)) if pack else entry(node) for node in graph.nodes]
    return {
        "name": graph.name,
        "inputs": references(graph.input_values),
        "outputs": references(graph.output_values),
        "sinks": references(graph.sink_values),
        "arguments": graph.nesting,
        "ops": list(ops),
        "nodes": entries,
    }


def rebuild(data: Any, kind: type[G], unpack: Callable[[Any], Any] | None = None) -> G:
    """The graph that `data` describes. Every node is inferred again and must agree.

    With `unpack`, each node's entry passes through that, and is then dropped from `data`.
    """
    reader = _Reader(_field(data, "ops", list), _field(data, "nodes", list), unpack)
    inputs, outputs, sinks = (reader.values(data, key) for key in ("inputs", "outputs", "sinks"))
    if any(value.node.kind != "parameter" for value in inputs):
        raise SerializationError("an input of the graph is not a parameter.")
    graph = kind(outputs, inputs, sinks, _field(data, "name", str))
    if (arguments := data.get("arguments")) is not None:
        places = Tree(_field(data, "arguments", list)).leaves
        if any(type(i) is not int for i in places) or sorted(places) != list(range(len(inputs))):
            raise SerializationError("'arguments' must hold the index of each input once.")
        graph.__dict__["nesting"] = arguments
    return graph


class _Reader:
    def __init__(self, ops: list[Any], entries: list[Any], unpack: Any) -> None:
        self._ops, self._entries = ops, entries
        self._nodes: list[Node] = []
        self._sizes: Sizes = {}
        self._specs: dict[Any, Spec] = {}  # few are distinct, and making one takes long
        for place, entry in enumerate(entries):
            entry = unpack(entry) if unpack else entry
            try:
                self._nodes.append(self._node(entry))
            except Exception as error:
                detail = error if isinstance(error, CustomOpsError) else repr(error)
                raise SerializationError(f"{self._label(place)}: {detail}") from error
            if unpack:
                entries[place] = None

    def _label(self, place: int) -> str:
        entry = self._entries[place]
        what = entry.get("kind") if isinstance(entry, dict) else None
        if what == "op" and type(index := entry.get("op")) is int and 0 <= index < len(self._ops):
            what = registered_name(self._ops[index]) or what
        return f"node {place} ({what})" if isinstance(what, str) else f"node {place}"

    def values(self, data: Any, key: str) -> list[Value]:
        return [self._value(reference, key) for reference in _field(data, key, list)]

    def _value(self, reference: Any, key: str) -> Value:
        if type(reference) is not list or [type(i) for i in reference] != [int, int]:
            raise SerializationError(f"{key!r} holds {reference!r}, expected [node, output].")
        place, port = reference
        if len(self._nodes) <= place < len(self._entries):
            raise SerializationError(
                f"it reads {self._label(place)}, which does not come before it. The nodes form a "
                "cycle, or are out of order."
            )
        if not (0 <= place < len(self._nodes) and 0 <= port < len(self._nodes[place].specs)):
            raise SerializationError(
                f"{key!r} has a dangling reference: there is no output {port} of node {place}."
            )
        return Value(self._nodes[place], port)

    def _node(self, entry: Any) -> Node:
        kind, args = _field(entry, "kind", str), self.values(entry, "inputs")
        outputs = _field(entry, "outputs", list)
        stored = [self._spec(_field(y, "shape", list), _field(y, "dtype", str)) for y in outputs]
        if kind == "op":
            index = _field(entry, "op", int)
            if not 0 <= index < len(self._ops) or not isinstance(self._ops[index], UserFunction):
                raise SerializationError(f"a dangling reference: there is no op {index}.")
            op = self._ops[index]
            node = nodes.call(self._resolved(op) if fields_of(op) else op, args)
        elif kind not in _ARITY:
            raise SerializationError(f"the kind is not one of {['op', *_ARITY]}.")
        elif len(args) != _ARITY[kind] or len(stored) != 1:
            raise SerializationError(f"expected {_ARITY[kind]} inputs and 1 output.")
        else:
            node = self._plain(kind, entry, args, stored[0]).node

        if len(stored) == len(node.specs):
            learn(stored, node.specs, self._sizes)
        pairs = zip(stored, node.specs, strict=False)
        if len(stored) != len(node.specs) or not all(
            old.dtype == new.dtype and fits(old, new, self._sizes) for old, new in pairs
        ):
            was, now = (", ".join(map(type_text, specs)) for specs in (stored, node.specs))
            raise SerializationError(f"its outputs were stored as ({was}), but are ({now}).")
        node.names = tuple(_field(y, "name", str) if "name" in y else "" for y in outputs)
        node.derived = bool(entry.get("derived"))
        return node

    def _spec(self, shape: list[Any], dtype: str) -> Spec:
        key = repr(shape) if dims.is_static(shape) else len(self._specs), dtype
        if key not in self._specs:
            self._specs[key] = Spec(shape, dtype)
        return self._specs[key]

    def _plain(self, kind: str, entry: Any, args: list[Value], spec: Spec) -> Value:
        if kind == "parameter":
            for name in {name for size in sizes_in(spec) for name in size.names}:
                size = dims.named(name)
                self._sizes.setdefault(name, dims.unknown() if size.is_unknown else size)
            return nodes.parameter(substituted(spec, self._sizes))
        if kind == "constant":
            return nodes.constant(freeze(_field(entry, "value", np.ndarray)))
        if kind == "size":
            return nodes.size(self._resolved(_field(entry, "size", dims.Dim)), spec.dtype)
        variable = None if kind == "named" else _field(entry, "variable", str)
        return nodes.passing(kind, args[0], variable)

    def _resolved(self, value: Any) -> Any:
        for size in sizes_in(value):
            if unbound(size, self._sizes):
                raise SerializationError(f"it uses the size {size}, which no earlier node has.")
        return substituted(value, self._sizes)


def _field(data: Any, key: str, kind: type) -> Any:
    if not isinstance(data, dict) or key not in data:
        raise SerializationError(f"expected an object with the key {key!r}.")
    if type(data[key]) is not kind:
        expected = _TYPE_NAMES.get(kind, f"a stored {kind.__name__}")
        raise SerializationError(f"{key!r} must be {expected}, got {type(data[key]).__name__}.")
    return data[key]
