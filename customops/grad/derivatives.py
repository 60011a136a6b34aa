"""The derivative of one call, whatever encloses it.

`pull` and `push` choose how a rule runs. With plain arrays it simply runs. Under another
derivative it is traced. Under anything else (`vmap`, a graph, a bridge) the rule is itself an
op, `Pullback` or `Pushforward`, so a `backward` that calls C code or reads `ctx.state` works there
too, and no transform needs to know more about derivatives than how to call an op.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..core.arrays import Array, read_only
from ..core.calling import hooks
from ..core.calling.call import bind
from ..core.calling.context import Context, Deferred, Types
from ..core.errors import NotDifferentiableError
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import FLOATING, Spec
from ..core.tracing.tensor import full, innermost_trace
from . import loops, rule_ops, rules, tape
from .rules import Derivatives, spread

__all__: list[str] = []

_TRANSPOSE_AT = 2.0**-14
"""Any cotangent would do for a linear rule. A small one that is not zero also suits the rules that
mask zero cotangents, and those that clip large ones."""


def record(
    op: UserFunction, inputs: Sequence[Array], needs_grad: tuple[bool, ...]
) -> tuple[Any, Context]:
    """Apply `op` to arrays or Tensors. Returns the result, and a ctx for `pull` and `push`."""
    if innermost_trace(inputs) is None:
        return hooks.recorded_forward(op, inputs, needs_grad)
    result = bind(op, inputs)
    outputs = tuple(map(read_only, hooks.as_tuple(result)))
    ctx = context(op, inputs, outputs, needs_grad)
    return outputs if type(result) is tuple else outputs[0], ctx


def context(
    op: UserFunction, inputs: Sequence[Array], outputs: Sequence[Array], needs: tuple[bool, ...]
) -> Context:
    """A ctx for a call that was made elsewhere. Reading its state runs `forward` again."""

    def recompute() -> Any:
        return hooks.recorded_forward(op, inputs, needs)[1].state

    ctx = Context(op, tuple(map(read_only, inputs)), needs)
    traced = innermost_trace(inputs) is not None
    ctx._state = Deferred(_refuse_state if traced else recompute)
    ctx._keep(tuple(map(read_only, outputs)))
    if traced:  # wherever the rule ends up running, it may need the inputs to recompute the state
        ctx._inputs = tuple(inputs)
    return ctx


def is_traced(ctx: Context) -> bool:
    """Whether the call had Tensors among its inputs, so that it has no state to read."""
    return type(ctx._state) is Deferred and ctx._state.compute is _refuse_state


def _refuse_state() -> NoReturn:
    raise NotDifferentiableError(
        "ctx.state cannot be read while the rule is itself being differentiated, because nothing "
        "says how the state depends on the inputs. Branch on ctx.higher_order, and there compute "
        "what you need from ctx.inputs and ctx.outputs with NumPy functions or other ops."
    )


def pull(op: UserFunction, ctx: Context, cotangents: Derivatives) -> Derivatives:
    """The gradients of a call's inputs, from the cotangents of its outputs."""
    if _runs_inline(ctx, cotangents):
        return pull_inline(op, ctx, cotangents)
    has_grad = tuple([g is not None for g in cotangents])
    return _through(rule_ops.Pullback(op, ctx.needs_grad, has_grad, _held(ctx)), ctx, cotangents)


def push(
    op: UserFunction, ctx: Context, tangents: Derivatives, wanted: tuple[bool, ...]
) -> Derivatives:
    """The tangents of a call's `wanted` outputs, from the tangents of its inputs."""
    if _runs_inline(ctx, tangents):
        return push_inline(op, ctx, tangents, wanted)
    return _through(rule_ops.Pushforward(op, ctx.needs_grad, wanted, _held(ctx)), ctx, tangents)


def _runs_inline(ctx: Context, directions: Derivatives) -> bool:
    trace = innermost_trace([*directions, *(ctx._inputs or ())])
    return trace is None or trace.differentiates


def _for_rule(ctx: Context, directions: Derivatives) -> Context:
    """The ctx that a rule sees: marked as higher order if any Tensor is about to reach it."""
    if not is_traced(ctx) and innermost_trace(directions) is None:
        return ctx
    ctx = ctx._clone()
    ctx.higher_order = True
    if not settings_of(ctx._op).keeps_inputs and not settings_of(ctx._op).loops:
        ctx._inputs = None
    return ctx


def pull_inline(op: UserFunction, ctx: Context, cotangents: Derivatives) -> Derivatives:
    if settings_of(op).loops and (rows := hooks.rows_of(op, ctx)):
        return loops.pull_rows(op, ctx, rows, cotangents)
    return rules.run_backward(op, _for_rule(ctx, cotangents), cotangents)


def push_inline(
    op: UserFunction, ctx: Context, tangents: Derivatives, wanted: tuple[bool, ...]
) -> Derivatives:
    rules.check_differentiable(op, ctx.needs_grad)
    if settings_of(op).loops and (rows := hooks.rows_of(op, ctx)):
        return loops.push_rows(op, ctx, rows, tangents, wanted)
    if "jvp" in settings_of(op).hooks:
        ctx = _for_rule(ctx, tangents)
        ctx.has_grad = wanted
        return rules.run_jvp(op, ctx, tangents)

    # `backward` is linear in its cotangents, and its transpose is the jvp.
    with tape.Tape() as trace:
        cotangents = [
            trace.watch(full(Spec(*pair), _TRANSPOSE_AT)) if want else None
            for pair, want in zip(ctx._output_types, wanted, strict=True)
        ]
        with np.errstate(all="ignore"):
            gradients = pull_inline(op, ctx, cotangents)
    return trace.sweep(gradients, tangents, cotangents, release=True)


def _held(ctx: Context) -> Context | None:
    return None if type(ctx._state) is Deferred else ctx


def _through(rule: rule_ops.Rule, ctx: Context, directions: Derivatives) -> Derivatives:
    """Call a rule as an op. What the tape let go of is replaced by placeholders."""

    def kept(values: Sequence[Array] | None, types: Types) -> Sequence[Array]:
        return values if values is not None else [full(Spec(*pair), 0) for pair in types]

    inputs, outputs = kept(ctx._inputs, ctx._input_types), kept(ctx._outputs, ctx._output_types)
    given = [direction for direction in directions if direction is not None]
    return spread(bind(rule, [*inputs, *outputs, *given]), rule.produces)


def floating(ctx: Context) -> tuple[bool, ...]:
    """Which of a call's outputs have derivatives."""
    return tuple([dtype.kind in FLOATING for _, dtype in ctx._output_types])
