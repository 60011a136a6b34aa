"""The derivative of one call, whatever encloses it.

With plain arrays a rule simply runs. Under another derivative it is traced. Under anything else
(`vmap`, a graph, a bridge) the rule is itself an op, `pullback` or `pushforward`, so a `backward`
that calls C code or reads `ctx.state` works there too, and no transform needs to know more about
derivatives than how to call an op.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core.arrays import Array, read_only
from ..core.calling import hooks
from ..core.calling.call import bind
from ..core.calling.context import Context, has_state_at_hand, held_inputs, point
from ..core.calling.rules import Derivatives, run_backward, spread
from ..core.catalog import registry
from ..core.op.function import UserFunction
from ..core.tracing.tensor import innermost_trace


def record(
    op: UserFunction, inputs: Sequence[Array], needs_grad: tuple[bool, ...]
) -> tuple[Any, Context]:
    """Apply `op` to arrays or Tensors. Returns the result, and a ctx for `pull` and `push`."""
    if innermost_trace(inputs) is None:
        return hooks.recorded_forward(op, inputs, needs_grad)
    result = bind(op, inputs)
    outputs = tuple(map(read_only, hooks.as_tuple(result)))
    ctx = hooks.restored(op, inputs, outputs, needs_grad)
    return outputs if type(result) is tuple else outputs[0], ctx


def pull(op: UserFunction, ctx: Context, cotangents: Derivatives) -> Derivatives:
    """The gradients of a call's inputs, from the cotangents of its outputs."""
    if runs_inline(ctx, cotangents):
        return run_backward(op, ctx, cotangents)
    return as_op("pullback", op, ctx, cotangents, tuple([g is not None for g in cotangents]))


def runs_inline(ctx: Context, directions: Derivatives) -> bool:
    trace = innermost_trace([*directions, *held_inputs(ctx)])
    return trace is None or trace.differentiates


def as_op(
    name: str, op: UserFunction, ctx: Context, directions: Derivatives, has_grad: tuple[bool, ...]
) -> Derivatives:
    """Call a rule as an op. It is found by name, as it is built on the transforms that call it."""
    kind: Any = registry.get(name)
    rule = kind(op, ctx.needs_grad, has_grad, ctx if has_state_at_hand(ctx) else None)
    inputs, outputs = point(ctx)
    given = [direction for direction in directions if direction is not None]
    return spread(bind(rule, [*inputs, *outputs, *given]), rule.produces)
