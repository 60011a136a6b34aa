"""Turning a graph's nodes into ONNX nodes.

A writer, or a trace of `forward`, rewrites a node as other nodes, until only those are left that
ONNX has: `standard` nodes, constants, sizes, conds and scans.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array, distinct
from ...core.catalog.lowerings import lowering, lowering_of
from ...core.catalog.serialization import to_dict
from ...core.errors import SerializationError, UnsupportedError, label, registered_name
from ...core.op.function import UserFunction
from ...core.spec import Spec
from ...core.tracing.tensor import Tensor
from ...graph import Call, Checkpoint, Cond, Graph, Scan
from ...graph.control import subgraphs
from ...graph.control.calls import GraphOp
from ...graph.ir.nodes import Node, Value
from ...graph.tracing.symbolic import GRAPHS, Symbolic
from . import protos, writers
from .conventions import CODES, DOMAIN
from .measuring import Measurer
from .problems import Problems
from .protos import Body, Name


class _NoStandardFormError(Exception):
    """A rewriting has led to an op that cannot be rewritten."""


class Emitter:
    """Appends the nodes of one graph to a body."""

    def __init__(
        self,
        body: Body,
        problems: Problems,
        kept: Callable[[UserFunction], bool],
        open_calls: tuple[Any, ...] = (),
    ) -> None:
        self._body, self._problems, self._kept = body, problems, kept
        self._open = open_calls
        """The calls that are being rewritten, as pairs of an op and its inputs' Specs."""
        self._names: dict[Value, Name] = {}
        self._sizes = Measurer(body)

    def graph(self, graph: Graph, inputs: Sequence[Name], outermost: bool = False) -> list[Name]:
        """The graph's outputs. Only the outermost graph has weights, and names for its values."""
        self._bind(graph.input_values, inputs)
        for node in graph.nodes[len(inputs) :]:
            if outermost and node.kind == "constant" and node.name:
                weight = Name(node.specs[0], node.name)
                self._body.initializers[weight] = node.data
                self._bind(node.values, [weight])
                continue
            if self._open:
                self._emit(node)
                continue
            with self._problems.at(
                f"node {node.name!r}" if node.name else f"a {node.op_name} node"
            ):
                self._emit(node)
            for value in node.values:
                name = self._names.setdefault(value, Name(value.spec))
                if outermost and not name.text and name not in self._body.inputs:
                    name.text = value.name
        return [self._names[value] for value in graph.output_values]

    def _bind(self, values: Sequence[Value], names: Sequence[Name]) -> None:
        self._names.update(zip(values, names, strict=True))
        self._sizes.learn(values, names)

    def _emit(self, node: Node) -> None:
        for spec in node.specs:
            if spec.dtype not in CODES:
                raise UnsupportedError(f"ONNX has no dtype {spec.dtype}")
        args = [self._names[arg] for arg in node.args]
        if node.kind == "constant":
            results = [self._constant(node.data)]
        elif node.kind == "size":
            results = [self._sizes.scalar(node.data, node.specs[0].dtype)]
        elif node.kind == writers.STANDARD:
            op_type, present, attributes = node.data
            given = iter(args)
            inputs = [next(given) if flag else None for flag in present]
            results = self._add(op_type, inputs, node, attributes)
        elif node.op is None:
            results = args
        elif isinstance(node.op, GraphOp) and (lower := lowering_of("onnx", node.op)):
            results = lower(self, node, node.op, args)
        else:
            results = self._rewritten(node, node.op) or self._custom(node, node.op, args)
        self._bind(node.values, results)

    def _add(
        self, op_type: str, inputs: Sequence[Name | None], node: Node, attributes: dict[str, Any]
    ) -> list[Name]:
        outputs = [Name(spec) for spec in node.specs]
        self._body.calls.append(protos.Call(op_type, inputs, outputs, attributes))
        return outputs

    def _constant(self, array: Array) -> Name:
        part = distinct(array)
        value = self._body.add("Constant", [], Spec.of(part), value=part)
        if part.shape == array.shape:
            return value
        shape = self._constant(np.array(array.shape, np.int64))
        return self._body.add("Expand", [value, shape], Spec.of(array))

    # Subgraphs.

    def _nested(self, body: Body) -> Emitter:
        return Emitter(body, self._problems, self._kept, self._open)

    def _subgraph(self, graph: Graph, own: list[Name], outer: Sequence[Name]) -> Body:
        body = Body(own)
        results = self._nested(body).graph(graph, [*own, *outer])
        for result, value in zip(results, graph.output_values, strict=True):
            body.add_output(result, value.spec)
        return body

    @lowering("onnx", Call, Checkpoint)
    def _call(self, node: Node, op: Call, args: list[Name]) -> list[Name]:
        return self._nested(self._body).graph(subgraphs.adapted(op.graph, node.args), args)

    @lowering("onnx", Cond)
    def _cond(self, node: Node, op: Cond, args: list[Name]) -> list[Name]:
        branches = {
            key: self._subgraph(subgraphs.adapted(getattr(op, key), node.args[1:]), [], args[1:])
            for key in ("then_branch", "else_branch")
        }
        return self._add("If", args[:1], node, branches)

    @lowering("onnx", Scan)
    def _scan(self, node: Node, op: Scan, args: list[Name]) -> list[Name]:
        _, specs = op.step_specs(node.args)
        count, ys = op.carries + op.sequences, len(node.specs) - op.carries
        own = [Name(spec) for spec in specs[:count]]
        body = self._subgraph(subgraphs.adapted(op.body, specs), own, args[count:])
        attributes: dict[str, Any] = {"body": body, "num_scan_inputs": op.sequences}
        if op.reverse:
            attributes["scan_input_directions"] = [1] * op.sequences
            attributes |= {"scan_output_directions": [1] * ys} if ys else {}
        return self._add("Scan", args[:count], node, attributes)

    # Ops.

    def _rewritten(self, node: Node, op: UserFunction) -> list[Name] | None:
        """The op's results in standard nodes, if it has such a form."""
        call = op, [arg.spec for arg in node.args]
        if self._kept(op) or call in self._open:
            return None
        outputs = writers.rewritten(op, [Symbolic(GRAPHS, arg) for arg in node.args], node.specs)
        if outputs is None:
            return None
        calls, names, sizes = len(self._body.calls), len(self._names), self._sizes.copy()
        outer, self._open = self._open, (*self._open, call)
        try:
            values = [y._value if isinstance(y, Tensor) else GRAPHS.value_of(y) for y in outputs]
            for inner in self._new_nodes(values):
                self._emit(inner)
            return [self._names[value] for value in values]
        except _NoStandardFormError:
            del self._body.calls[calls:]
            self._names, self._sizes = dict(list(self._names.items())[:names]), sizes
            return None
        finally:
            self._open = outer

    def _new_nodes(self, values: Sequence[Value]) -> list[Node]:
        found: set[Node] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value not in self._names and value.node not in found:
                if value.node.kind == "parameter":
                    raise _NoStandardFormError
                found.add(value.node)
                pending += value.node.args
        return sorted(found, key=lambda node: node.serial)

    def _custom(self, node: Node, op: UserFunction, args: list[Name]) -> list[Name]:
        if any(_can_be_stored(outer) for outer, _ in self._open):
            raise _NoStandardFormError  # that op becomes the one node, and keeps its backward
        if registered_name(op) is None:
            raise SerializationError(
                f"{label(op)} cannot be traced into standard nodes, and has no name to be stored "
                'under; add @co.register("package.op")'
            )
        data = to_dict(op)
        attributes = {**data, "state": json.dumps(data["state"]), "domain": DOMAIN}
        return self._add(type(op).__name__, args, node, attributes)


def _can_be_stored(op: UserFunction) -> bool:
    try:
        to_dict(op)
    except SerializationError:
        return False
    return True
