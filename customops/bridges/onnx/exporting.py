"""`to_onnx`: a model's inputs, outputs and weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import onnx

from ... import __version__
from ...core.catalog.registry import get
from ...core.errors import InputError, UnsupportedError, registered_name
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...graph import Graph
from ...graph.tracing.symbolic import GRAPHS, recording
from . import protos
from .conventions import DOMAIN
from .emitting import Emitter
from .problems import Problems
from .protos import Body, Name

__all__ = ["to_onnx"]

_OPSET, _IR_VERSION = 22, 10  # the first in which ceil mode drops a window beyond the data


def to_onnx(graph: Graph, *, keep: bool | Iterable[Any] = ()) -> onnx.ModelProto:
    """The graph as an ONNX model, in standard nodes wherever it can be.

    A user's op whose `forward` can be traced becomes the nodes of that trace, so a graph that is
    loaded from the model differentiates those and not the op's own `backward`. Any other op
    becomes a node in the domain "customops", which only `from_onnx` can run. `keep` lists ops,
    classes or registered names to write in that way too; True stands for all but primitive ops.
    """
    if not isinstance(graph, Graph):
        raise InputError(
            f"to_onnx: expected a Graph, got {type(graph).__name__}. Make one with co.trace."
        )
    if graph.variables:
        raise UnsupportedError(
            f"to_onnx: the graph has the state {list(graph.variables)}, and ONNX has none. Cut "
            "the graph at its read_value Tensors, and make the assigned values outputs."
        )
    problems = Problems("to_onnx cannot write this graph")
    body = Body([Name(value.spec, value.name) for value in graph.input_values])
    emitter = Emitter(body, problems, _kept(keep))
    with recording(GRAPHS):
        results = emitter.graph(graph, body.inputs, outermost=True)
    problems.check()
    for result, value in zip(results, graph.output_values, strict=True):
        body.add_output(result, value.spec, value.name)

    model = onnx.ModelProto(
        ir_version=_IR_VERSION, producer_name="customops", producer_version=__version__
    )
    domains = protos.fill(model.graph, body, graph.name or "graph")
    model.opset_import.add(domain="", version=_OPSET)
    if DOMAIN in domains:
        model.opset_import.add(domain=DOMAIN, version=1)
    return model


def _kept(keep: Any) -> Callable[[UserFunction], bool]:
    if isinstance(keep, bool):
        return lambda op: keep and not settings_of(op).traits.primitive
    classes = set()
    for item in keep if isinstance(keep, list | tuple | set | frozenset) else [keep]:
        cls = get(item) if isinstance(item, str) else item if isinstance(item, type) else type(item)
        if not issubclass(cls, UserFunction) or registered_name(cls) is None:
            raise InputError(f"to_onnx: keep lists {item!r}, which is not a registered op.")
        classes.add(cls)
    return lambda op: type(op) in classes
