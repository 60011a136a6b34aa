"""Running a graph on Tensors: each node is a call, which the enclosing transforms see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.calling import hooks
from ...core.calling.call import bind
from ...core.tracing.tensor import symbolic
from ..ir.dataflow import Dataflow
from ..ir.nodes import Value
from ..ir.sizes import learn, substituted


def interpret(graph: Dataflow, given: Mapping[Value, Array]) -> list[Array]:
    """The outputs, from a value for each input and for any constants that are to be replaced."""
    values = dict(given)
    outputs: Sequence[Array]
    sizes = learn(given, given.values(), {})
    for node in graph.nodes[len(graph.input_values) :]:
        args = [values[arg] for arg in node.args]
        op, data = substituted((node.op, node.data), sizes) if node.sizes else (node.op, node.data)
        if op is not None:
            # With symbolic sizes, even a call on constants joins the graph.
            outputs = hooks.as_tuple(op(*args) if node.sizes else bind(op, args))
            hooks.check_against_specs(op, outputs, node.specs)
        elif node.kind == "constant":
            outputs = [values.get(Value(node), data)]
        elif node.kind == "size":
            make = symbolic if isinstance(data, dims.Dim) else np.array
            outputs = [make(data, node.specs[0].dtype)]
        else:
            outputs = args
        values.update(zip(node.values, outputs, strict=True))
        if not node.static:
            learn(node.specs, outputs, sizes)
        for value in graph.last_uses[node]:
            del values[value]
    return [values[value] for value in graph.output_values]
