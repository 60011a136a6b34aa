"""A derivative rule in a graph: the nodes that it is made of, or else one node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...core.arrays import Array
from ...core.calling import rules
from ...core.calling.attempts import Untraceable
from ...core.calling.rows import rows_of
from ...core.op.settings import settings_of
from ...grad.rule_ops import Pushforward, Rule

if TYPE_CHECKING:
    from .symbolic import Recorder

_LOOPS = Untraceable("the op runs row by row, and a trace would repeat its rule for every row.")


def traced_rule(trace: Recorder, rule: Rule, inputs: Sequence[Array]) -> tuple[Array, ...]:
    results = expanded(rule, inputs)
    if not isinstance(results, Untraceable):
        given = {id(x) for x in inputs}
        return tuple(y if id(y) in given else _derived(trace, y) for y in results)
    if isinstance(rule, Pushforward) and sum(rule.has_grad) > 1 and results is not _LOOPS:
        return tuple(traced_rule(trace, part, inputs)[0] for part in _for_each_output(rule))
    return trace.record(rule, inputs)


def expanded(rule: Rule, inputs: Sequence[Array]) -> Any:
    """The rule's results as symbolic Tensors, or the reason why it stays one node."""
    rule.check_exists()
    if settings_of(rule.op).composite:  # its rules call only ops
        return rule.expand(*inputs)
    if rows_of(rule.op, [x.shape for x in rule.split(inputs)[0]]):
        return _LOOPS
    return rule.attempt(rule.expand, inputs)


def _for_each_output(rule: Pushforward) -> list[Pushforward]:
    """One rule for each tangent, so that one that does not exist matters only if it is used."""
    places = range(len(rule.has_grad))
    return [
        Pushforward(rule.op, rule.needs_grad, tuple(i == j for j in places), rule.held)
        for i in rules.select(places, rule.has_grad)
    ]


def _derived(trace: Recorder, result: Array) -> Array:
    value = trace.value_of(result)
    if not value.node.sealed and value.node.kind != "parameter":
        value.node.derived = True
    return trace.wrap(value)
