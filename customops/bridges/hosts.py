"""An op as the function that compiled code calls back, prepared once for its shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.calling import hooks
from ..core.calling.context import Context
from ..core.errors import locate
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import Spec
from ..core.tracing.tensor import full
from ..grad import rules
from ..grad.rule_ops import Pullback
from . import calls, states
from .derivative import Derivative

__all__: list[str] = []

Host = Callable[[list[Array]], Sequence[Array]]
"""A function from read-only arrays to arrays."""

_ndarray = np.ndarray


def specialized(
    op: UserFunction, inputs: Sequence[Spec], outputs: Sequence[Spec]
) -> tuple[Host, list[bool]]:
    """The host function, and which inputs it takes. The compiler need not keep the others."""
    reads = _read_by(op) if isinstance(op, Derivative) else [True] * len(inputs)
    if isinstance(op, Derivative) and _is_plain_pullback(op):
        return _backward(op.rule, inputs), reads
    stand_ins = [(i, full(spec, 0)) for i, spec in enumerate(inputs) if not reads[i]]
    if isinstance(op, Derivative) and not reads[last := op.point_size - 1]:
        stand_ins[-1] = last, np.broadcast_to(states.STATELESS, inputs[last].shape)

    def general(values: list[Array]) -> Sequence[Array]:
        for index, value in stand_ins:
            values.insert(index, value)
        return calls.run(op, values, outputs)

    settings = settings_of(op)
    if len(outputs) > 1 or settings.composite or settings.uses_context or settings.copies:
        return general, reads
    return _forward(op, outputs[0]), reads


def _read_by(derivative: Derivative) -> list[bool]:
    """Of a rule's inputs, outputs, ticket and directions, those whose contents matter."""
    rule = derivative.rule
    settings = settings_of(rule.op)
    return [
        *[settings.keeps_inputs or settings.uses_context] * len(rule.needs_grad),
        *[settings.keeps_outputs] * len(rule.has_grad),
        settings.uses_context,
        *[True] * sum(rule.takes),
    ]


def _is_plain_pullback(derivative: Derivative) -> bool:
    rule, settings = derivative.rule, settings_of(derivative.rule.op)
    one_call = type(rule) is Pullback and not derivative.axes and len(rule.has_grad) == 1
    return one_call and settings.plain_backward and not settings.uses_context


def _forward(op: UserFunction, spec: Spec) -> Host:
    """A `forward` with one output and no use for its ctx."""
    forward: Any = op.forward
    shape, dtype = spec.shape, spec.dtype

    def host(values: list[Array]) -> Sequence[Array]:
        try:
            y = forward(None, *values)
        except Exception as error:
            locate(error, op, "forward")
            raise
        if type(y) is _ndarray and y.shape == shape and y.dtype == dtype:
            return (y,)
        return calls.checked(op, hooks.checked_outputs(op, y), (spec,))

    return host


def _backward(rule: Any, specs: Sequence[Spec]) -> Host:
    """The `backward` of a call with one output and no state."""
    op, needs_grad = rule.op, rule.needs_grad
    inputs, outputs, _ = rule.split([(spec.shape, spec.dtype) for spec in specs])
    keeps_inputs, keeps_outputs, count = (
        settings_of(op).keeps_inputs,
        settings_of(op).keeps_outputs,
        len(inputs),
    )
    (shape, dtype), zeros = inputs[0], [full(spec, 0) for spec in specs[:count]]

    def host(values: list[Array]) -> Sequence[Array]:
        ctx = Context(op, (), needs_grad, inputs)
        ctx._inputs = tuple(values[:count]) if keeps_inputs else None
        ctx._outputs = (values[-2],) if keeps_outputs else None
        ctx._output_types = outputs
        try:
            g = op.backward(ctx, values[-1])
        except Exception as error:
            locate(error, op, "backward")
            raise
        if count == 1 and type(g) is _ndarray and g.shape == shape and g.dtype == dtype:
            return (g,)
        pairs = zip(rules.checked_gradients(op, ctx, g), zeros, needs_grad, strict=True)
        return [zero if g is None else g for g, zero, needed in pairs if needed]

    return host
