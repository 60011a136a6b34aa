"""A derivative rule in a graph: the nodes that it is made of, or else one node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.arrays import Array
from ...core.errors import HookError
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...grad import rules
from ...grad.loops import Mapped
from ...grad.rule_ops import Pushforward, Rule

if TYPE_CHECKING:
    from .symbolic import Recorder

__all__: list[str] = []


class Structured(UserFunction):
    """An op that holds graphs. Its rules call only ops, so they can always be traced."""

    keeps = ("inputs",)

    def inline(self, inputs: Sequence[Array]) -> Sequence[Array] | None:
        """The outputs, by calling the ops inside one by one, if that is possible for `inputs`.

        A tape then records those calls, and going backward need not compute them again.
        """
        raise NotImplementedError


def traced_rule(trace: Recorder, rule: Rule, inputs: Sequence[Array]) -> tuple[Array, ...]:
    rule.check_exists()
    if _loops(rule, inputs):
        return trace.record(rule, inputs)
    try:
        results = rule.expand(*inputs)
    except HookError:
        raise
    except Exception:  # the rule needs arrays, or has a fault that it will report on them
        if isinstance(rule.op, Structured):
            raise
        if isinstance(rule, Pushforward) and sum(rule.has_grad) > 1:
            return tuple(traced_rule(trace, part, inputs)[0] for part in _for_each_output(rule))
        return trace.record(rule, inputs)
    given = {id(x) for x in inputs}
    return tuple(y if id(y) in given else _derived(trace, y) for y in results)


def _loops(rule: Rule, inputs: Sequence[Array]) -> bool:
    """Whether the op runs row by row, so that tracing would repeat its rule for every row."""
    settings = settings_of(rule.op)
    shapes = tuple(x.shape for x in rule.split(inputs)[0])
    return isinstance(rule.op, Mapped) or bool(
        settings.loops and settings.layout(rule.op, shapes).leading
    )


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
