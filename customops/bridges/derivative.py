"""A derivative rule as the op that a framework calls: linear, transposable, and fed by a ticket."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, read_only
from ..core.calling.call import bind
from ..core.calling.context import Context
from ..core.calling.rules import spread
from ..core.calling.specialized import Specialized, types_of
from ..core.op.function import UserFunction
from ..core.spec import Spec
from ..core.tracing.tensor import innermost_trace
from ..grad.batching import Axes, vmap
from ..grad.composite import Composite
from ..grad.loops import Mapped
from ..grad.rule_ops import Pullback, Pushforward, Rule
from . import states

Mask = tuple[bool, ...]


class Derivative(Composite):
    """`rule` under any number of vmaps.

    Its inputs are the point (the call's inputs, its outputs and its ticket), then the directions.
    It is linear in the directions, and they and the results have every batch axis, so that its
    transpose is the other rule at the same point.
    """

    rule: Rule
    axes: tuple[Axes, ...] = ()
    """For each vmap, outermost first: the batch axis, 0 or None, of each value of the point."""

    @functools.cached_property
    def point_size(self) -> int:
        return len(self.rule.needs_grad) + len(self.rule.has_grad) + 1

    def restricted(self, directions: Sequence[bool], results: Sequence[bool] | None = None) -> Any:
        """This derivative with only some of its directions, and only some of its results."""
        rule = self.rule
        takes = _within(rule.takes, directions)
        produces = rule.produces if results is None else _within(rule.produces, results)
        masks = (produces, takes) if isinstance(rule, Pullback) else (takes, produces)
        kind: Any = type(rule)
        return derivative(kind, rule.op, *masks, self.axes)

    def transposed(self) -> Derivative:
        rule = self.rule
        other = Pushforward if isinstance(rule, Pullback) else Pullback
        return derivative(other, rule.op, rule.needs_grad, rule.has_grad, self.axes)

    def in_axes(self, level: int) -> Axes:
        """The batch axis of each of this op's inputs under one of the vmaps."""
        return (*self.axes[level], *[0] * sum(self.rule.takes))

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        batch = specs[-1].shape[: len(self.axes)]
        full = [
            Spec(batch + spec.shape[sum(axes[i] == 0 for axes in self.axes) :], spec.dtype)
            for i, spec in enumerate(specs[: self.point_size - 1])
        ]
        return self.rule.infer_outputs(*full)

    def expand(self, *values: Array) -> tuple[Array, ...]:
        *call, tickets = point = values[: self.point_size]
        rule = self.rule
        if innermost_trace(point) is None and tickets.size:
            rows = tickets.reshape(-1, 2)
            if (rows != rows[0]).any():  # each example has a state of its own
                inner = Derivative(rule, self.axes[1:])
                return bind(Mapped(inner, tuple(a == 0 for a in self.in_axes(0))), values)
            if (state := states.redeem(rows[0])) is not states.GONE:
                held = Context(rule.op, (), rule.needs_grad)
                held.state = state
                rule = type(rule)(rule.op, rule.needs_grad, rule.has_grad, held)
        return self.mapped(rule, vmap)(*call, *values[self.point_size :])

    def mapped(self, function: Callable[..., Any], vmap: Callable[..., Any]) -> Callable[..., Any]:
        """A function of the rule's inputs, under this op's vmaps."""
        for level in reversed(range(len(self.axes))):
            axes = self.in_axes(level)
            function = vmap(function, axes[: self.point_size - 1] + axes[self.point_size :])
        return function

    def run(self, values: Sequence[Array]) -> Sequence[Array]:
        """The results, from read-only arrays."""
        rule = self.rule
        if self.axes or type(rule) is not Pullback:
            return self.expand(*values)
        inputs, outputs, (ticket, *directions) = rule.split(tuple(values))
        call = Specialized(rule.op, types_of(inputs), types_of(outputs), rule.needs_grad)
        state = states.redeem(ticket)
        gradients = call.pullback(inputs, outputs, state, spread(directions, rule.has_grad))
        return [
            np.zeros_like(x) if g is None else read_only(g) if state is not None else g
            for g, x, needed in zip(gradients, inputs, rule.needs_grad, strict=True)
            if needed
        ]


@functools.lru_cache(maxsize=512)
def derivative(
    kind: type[Rule],
    op: UserFunction,
    needs_grad: Mask,
    has_grad: Mask,
    axes: tuple[Axes, ...] = (),
) -> Derivative:
    return Derivative(kind(op, needs_grad, has_grad), axes)


def _within(mask: Mask, kept: Sequence[bool]) -> Mask:
    return tuple(map(bool, spread(kept, mask)))
