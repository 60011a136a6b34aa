"""`explain`: which hooks can be traced, and why the others cannot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..core.calling import hooks
from ..core.calling.attempts import Untraceable, attempt
from ..core.errors import InputError, label
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import FLOATING
from ..grad.rule_ops import Pullback, Rule
from .building import trace
from .graph import Graph
from .io.text import subgraphs
from .tracing.expansion import expanded

__all__ = ["explain"]


def explain(target: UserFunction | Graph, *specs: Any) -> str:
    """Whether an op's `forward` and `backward` can be traced for inputs like `specs`, or why not.

    For a graph there is a line for each derivative rule that stayed one node.
    """
    if isinstance(target, Graph):
        return "\n".join(dict.fromkeys(_rules_in(target))) or "Every derivative rule was traced."
    if not isinstance(target, UserFunction):
        raise InputError(f"explain: expected an instance of an op or a Graph, got {target!r}.")
    node = trace(target, *specs).output_values[0].node
    inputs, outputs = node.inputs, node.outputs
    needs = settings_of(target).differentiable(inputs)
    forward = attempt(
        target, "forward", lambda *xs: hooks.traced_forward(target, xs, needs), inputs
    )
    cotangents = [y for y in outputs if y.dtype.kind in FLOATING]
    rule = Pullback(target, needs, tuple(y.dtype.kind in FLOATING for y in outputs))
    backward = expanded(rule, [*inputs, *outputs, *cotangents])
    return f"{_line(target, 'forward', forward)}\n{_line(target, 'backward', backward)}"


def _rules_in(graph: Any) -> Iterator[str]:
    for node in graph.nodes:
        if isinstance(node.op, Rule):
            hook = "backward" if isinstance(node.op, Pullback) else "jvp"
            yield _line(node.op.op, hook, expanded(node.op, node.inputs))
        for _, inner in subgraphs(node.op):
            yield from _rules_in(inner)


def _line(op: UserFunction, hook: str, outcome: Any) -> str:
    if isinstance(outcome, Untraceable):
        return f"{label(op, hook)} runs on arrays: {outcome.reason}"
    return f"{label(op, hook)} can be traced."
