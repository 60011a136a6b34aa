"""Folding constants and sharing repeated work. Dead nodes drop out of any Graph by themselves."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ...core import dims
from ...core.arrays import distinct, freeze, read_only
from ...core.calling import hooks
from ...core.calling.call import evaluate
from ...core.op.settings import settings_of
from ...core.spec import Spec
from ...core.tracing.tensor import full
from ..ir import nodes, structure
from ..ir.dataflow import Dataflow
from ..ir.nodes import Node, Value
from ..ir.rewriting import Rewriter

_SMALL_BYTES = 256  # constants up to this size are compared by content
_LARGEST_GROWTH = 1 << 20  # bytes by which a folded constant may exceed what it is made from


class _Optimizer(Rewriter):
    def __init__(self, order: Sequence[Node]) -> None:
        super().__init__()
        self.extensible = {(node.op, node.args): node for node in order if _is_extensible(node)}
        self._seen: dict[Any, Node | list[Value]] = {}

    def copy(self, node: Node) -> None:
        args = self[node.args]
        if node.kind in ("named", "read_value", "assign"):
            self.map(node.values, args)
            return
        source = node
        if _is_extensible(node):
            source = self.extensible.get((node.op.extension, node.args), node)  # type: ignore[union-attr]
        new = self.rebuilt(source, args)[0].node
        self._follow(node, args if _is_identity(new) else self._shared(new)[: len(node.specs)])

    def _shared(self, node: Node) -> list[Value]:
        key: Any
        if node.kind != "constant":
            key = node.op, node.data, node.args, node.specs[0].dtype
        elif (part := distinct(node.data)).nbytes <= _SMALL_BYTES:
            key = node.data.dtype, node.data.shape, part.shape, part.tobytes()
        else:
            key = id(node.data)
        if (found := self._seen.get(key)) is None:
            found = self._seen[key] = self._folded(node) if _foldable(node) else node
        return found.values if isinstance(found, Node) else found

    def _folded(self, node: Node) -> list[Value]:
        assert node.op is not None
        inputs = [a.node.data if a.node.kind == "constant" else full(a.spec, 0) for a in node.args]
        outputs = hooks.as_tuple(evaluate(node.op, inputs))
        hooks.check_against_specs(node.op, outputs, node.specs)
        return [self._shared(nodes.constant(freeze(read_only(y))).node)[0] for y in outputs]


def _is_extensible(node: Node) -> bool:
    return node.op is not None and settings_of(node.op).traits.extends


def _is_identity(node: Node) -> bool:
    """Whether a node converts its argument to the shape and dtype that it already has."""
    if node.op is None or not settings_of(node.op).traits.converts:
        return False
    return (node.args[0].shape, node.args[0].dtype) == (node.specs[0].shape, node.specs[0].dtype)


def _foldable(node: Node) -> bool:
    if node.op is None or node.sizes:
        return False
    shape_only = settings_of(node.op).traits.shape_only
    for i, arg in enumerate(node.args):
        if arg.node.kind != "constant" and not (i == shape_only and arg.node.static):
            return False
    if shape_only is not None:
        return True
    made = sum(s.size * s.dtype.itemsize for s in node.specs if dims.is_static(s.shape))
    return made <= sum(arg.node.data.nbytes for arg in node.args) + _LARGEST_GROWTH


def pure(graph: Dataflow, weights: Sequence[str], held: Collection[str], state: bool) -> Dataflow:
    """The optimized graph in which whatever varies between calls is an input or an output.

    After the graph's own inputs come these `weights` and the `held` variables. With `state`, the
    next value of every variable follows the graph's own outputs.
    """
    varying = [
        *(graph.weight_values[name] for name in weights),
        *(graph.variables[k] for k in held),
    ]
    inputs = [*graph.input_values, *varying]
    outputs = list(graph.output_values)
    if state:
        assigned = {node.data: Value(node) for node in graph.nodes if node.kind == "assign"}
        outputs += (graph.variables | assigned).values()
    return _optimized(graph, outputs, inputs, [value.spec for value in inputs])


def specialized(graph: Dataflow, specs: Sequence[Spec]) -> Dataflow:
    """An optimized graph, for inputs that have been checked to fit its named sizes."""
    if all(value.node.static for value in graph.input_values):
        return graph
    return _optimized(graph, graph.output_values, graph.input_values, specs)


def _optimized(
    graph: Dataflow, outputs: Sequence[Value], inputs: Sequence[Value], specs: Sequence[Spec]
) -> Dataflow:
    parameters = [nodes.parameter(spec, v.name) for v, spec in zip(inputs, specs, strict=True)]
    for _ in range(2):  # only the first pass shows which calls have the same inputs
        optimizer = _Optimizer(order := structure.upstream(outputs, inputs)[0])
        optimizer.map(inputs, parameters)
        for node in order:
            optimizer.copy(node)
        outputs, inputs = optimizer[outputs], parameters
        if len(optimizer.extensible) < 2:
            break
    return graph.edited(outputs, parameters, ())
