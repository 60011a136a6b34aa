"""A graph that JAX takes as one op, where its own derivative of the nodes would not do.

JAX has no reverse mode for a `while_loop`, and lets an element that the result does not depend on
put NaN into the gradient. Here our tape differentiates the graph, and JAX runs the result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...core.arrays import Array
from ...core.catalog.lowerings import lowering
from ...core.op.settings import settings_of
from ...core.op.traits import traits
from ...core.spec import FLOATING
from ...grad.recording.liveness import kind_of
from ...graph import Call, While
from ...graph.control.calls import Wrapped, as_one_op
from ...graph.io.text import subgraphs
from ..holding import may_set_state
from .graphs import Translator
from .native import is_primitive
from .primitive import Mode, apply


@traits(primitive=True)
class Whole(Wrapped):
    mode: Mode

    __composite__ = False  # nothing goes inside it but its own rules

    def expand(self, *inputs: Array) -> None:
        return None

    def likewise(self, purpose: Any, function: Callable[..., Any], *args: Any) -> Any:
        return as_one_op(functools.partial(Whole, mode=self.mode), function, *args)


@lowering("jax", Whole)
def _translated(op: Whole, *values: Array) -> Sequence[Array]:
    return tuple(Translator(op.mode).call(Call(op.graph), values))


def translated(call: Call, values: Sequence[Array], mode: Mode) -> Sequence[Array]:
    """A graph's outputs, by one call for each node if that gives the same derivatives."""
    graphs = list(_nested(call.graph))
    ops = [node.op for graph in graphs for node in graph.nodes if node.op]
    # As one op, the graph would compute the state of a call on the host a second time.
    holds = mode is Mode.HOST and any(may_set_state(op) and not is_primitive(op) for op in ops)
    if any(isinstance(op, While) for op in ops) or (not holds and any(map(_needs_masks, graphs))):
        return apply(Whole(call.graph, mode), values, Mode.NATIVE)
    return Translator(mode).call(call, values)


def _nested(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.nodes:
        for _, inner in subgraphs(node.op):
            yield from _nested(inner)


def _needs_masks(graph: Any) -> bool:
    """Whether an op leaves out elements that have come through one whose slope may be NaN."""
    exposed = set()
    for node in graph.nodes:
        if node.op is None:
            kind = "moves"
        elif any(spec.dtype.kind in FLOATING for spec in node.specs):
            kind = kind_of(settings_of(node.op))
        else:
            continue
        reached = any(arg.node in exposed for arg in node.args)
        if reached and node.op is not None and settings_of(node.op).traits.selects:
            return True
        if kind == "nonlinear" or (kind and reached):
            exposed.add(node)
    return False
