"""An op as the function that compiled code calls back, prepared once for its shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..core.arrays import Array
from ..core.calling.specialized import Specialized, types_of
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import Spec
from ..core.tracing.tensor import full
from ..grad.rule_ops import Pullback, Rule
from . import calls, states
from .derivative import Derivative
from .holding import Holding, may_leave_state

Host = Callable[[tuple[Array, ...]], Sequence[Array]]
"""A function from read-only arrays to arrays."""


def specialized(
    op: UserFunction, inputs: Sequence[Spec], outputs: Sequence[Spec]
) -> tuple[Host, list[bool]]:
    """The host function, and which inputs it takes. The compiler need not keep the others."""
    reads = _read_by(op) if isinstance(op, Derivative) else [True] * len(inputs)
    if not isinstance(op, Derivative | Holding):
        call = Specialized(op, types_of(inputs), types_of(outputs), (False,) * len(inputs))
        return lambda values: y if type(y := call.forward(values)[0]) is tuple else (y,), reads
    if isinstance(op, Derivative) and _is_plain_pullback(op):
        return _pullback(op.rule, inputs), reads
    stand_ins = [(i, full(spec, 0)) for i, spec in enumerate(inputs) if not reads[i]]
    if isinstance(op, Derivative) and not reads[last := op.point_size - 1]:
        stand_ins[-1] = last, np.broadcast_to(states.STATELESS, inputs[last].shape)

    def general(given: tuple[Array, ...]) -> Sequence[Array]:
        values = list(given)
        for index, value in stand_ins:
            values.insert(index, value)
        return calls.run(op, values, outputs)

    return general, reads


def _read_by(derivative: Derivative) -> list[bool]:
    """Of a rule's inputs, outputs, ticket and directions, those whose contents matter."""
    rule = derivative.rule
    settings = settings_of(rule.op)
    return [
        *[settings.keeps_inputs or may_leave_state(rule.op)] * len(rule.needs_grad),
        *[settings.keeps_outputs] * len(rule.has_grad),
        may_leave_state(rule.op),
        *[True] * sum(rule.takes),
    ]


def _is_plain_pullback(derivative: Derivative) -> bool:
    rule = derivative.rule
    one_call = type(rule) is Pullback and not derivative.axes and len(rule.has_grad) == 1
    return one_call and not may_leave_state(rule.op)


def _pullback(rule: Rule, specs: Sequence[Spec]) -> Host:
    """The gradients of a call with one output and no state, from what it keeps and a cotangent."""
    inputs, outputs, _ = rule.split(specs)
    call = Specialized(rule.op, types_of(inputs), types_of(outputs), rule.needs_grad)
    wanted = [(i, full(spec, 0)) for i, spec in enumerate(inputs) if rule.needs_grad[i]]
    count = len(inputs)

    def host(given: tuple[Array, ...]) -> Sequence[Array]:
        found = call.pullback(given[:count], given[-2:-1], None, given[-1:])
        if count == 1 and found[0] is not None:
            return found
        return [zero if found[i] is None else found[i] for i, zero in wanted]

    return host
