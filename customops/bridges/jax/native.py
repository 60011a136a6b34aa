"""Ops and their derivative rules as JAX operations, with no callback.

JAX never differentiates what is traced here: a derivative arrives as an op of its own, and it is
the op's hand-written rule that is traced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...core.arrays import Array
from ...core.calling import hooks
from ...core.calling.context import Context, Deferred
from ...core.op.function import UserFunction
from ...core.op.immutable import attributes_of
from ...core.op.settings import settings_of
from ...core.spec import FLOATING, Spec
from ...grad import derivatives, rules
from ...grad.loops import Mapped
from ...grad.primitives import sum_to
from ...grad.rule_ops import Composite, Pullback, Rule
from ...grad.rules import Derivatives, select, spread
from ..composites import Narrowed
from ..derivative import Derivative
from .functions import ONE_TRIANGLE, canonical, cast
from .numpy_on_jax import JaxTrace, each, naming_the_call, over_rows

__all__: list[str] = []


def run_natively(op: UserFunction, values: Sequence[Array]) -> tuple[Array, ...]:
    """The outputs of `op`, as JAX operations. Raises a TracingError if a hook cannot be traced."""
    with Native() as trace:
        return hooks.as_tuple(trace.call(op, values))


def is_built_in(op: UserFunction) -> bool:
    """Whether an op is one of this package's, and so is every op that it wraps."""
    inner = [value for value in attributes_of(op).values() if isinstance(value, UserFunction)]
    return type(op).__module__.startswith("customops.") and all(map(is_built_in, inner))


class Native(JaxTrace):
    """Traces a user's own hooks, and a built-in op's `reference` where it has one."""

    def counterpart(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return ONE_TRIANGLE.get(function) or super().counterpart(function)

    def call(self, op: UserFunction, values: Sequence[Array]) -> Any:
        if isinstance(op, Derivative):
            size = op.point_size
            mapped = op.mapped(lambda *example: self.rule(op.rule, example), jax.vmap)
            return mapped(*values[: size - 1], *values[size:])
        if isinstance(op, Rule):
            return self.rule(op, values)
        if isinstance(op, Narrowed):  # every value is narrow already
            return hooks.as_tuple(self.call(op.op, values))
        built_in = is_built_in(op)
        result = super().call(op, values) if built_in else self.forward(op, values)
        if not hooks.can_infer(op):
            return result
        inferred = hooks.as_tuple(hooks.infer(op, [Spec.of(x) for x in values]))
        specs = [Spec(spec.shape, canonical(spec.dtype)) for spec in inferred]
        outputs = hooks.as_tuple(result)
        if built_in:  # a reference may promote as JAX does
            outputs = tuple(cast(y, spec.dtype) for y, spec in zip(outputs, specs, strict=True))
        hooks.check_against_specs(op, outputs, specs)
        return outputs if type(result) is tuple else outputs[0]

    def forward(self, op: UserFunction, values: Sequence[Array]) -> Any:
        if isinstance(op, Composite):  # any fault is that of an op inside, which names itself
            return each(lambda y: self.unwrap(op, "forward", y), op.expand(*map(self.wrap, values)))
        return super().forward(op, values)

    def rule(self, rule: Rule, values: Sequence[Array]) -> tuple[Array, ...]:
        op = rule.op
        inputs, outputs, directions = rule.split(values)
        if rule.held is None and (isinstance(op, Mapped) or settings_of(op).loops):
            rows = self._rule_over_rows(rule, values)
            if rows is not None:
                return rows
        wrapped = [list(map(self.wrap, part)) for part in (inputs, outputs, directions)]
        ctx = derivatives.context(op, wrapped[0], wrapped[1], rule.needs_grad)
        if rule.held is not None:
            ctx.state = rule.held.state
        else:  # XLA merges this second forward with the first
            ctx.state = Deferred(
                lambda: self.recorded_forward(op, inputs, rule.needs_grad)[1].state
            )
        given = spread(wrapped[2], rule.takes)
        if isinstance(rule, Pullback) and not (rule.held or isinstance(op, Composite)):
            results = self._backward(op, ctx, given)
        else:
            with naming_the_call(op, "backward" if isinstance(rule, Pullback) else "jvp"):
                results = rule.run(ctx, given)
        likes = rule.sides(inputs, outputs)[1]
        return tuple(
            jnp.zeros_like(like) if result is None else self.unwrap(op, "backward", result)
            for result, like in zip(select(results, rule.produces), likes, strict=True)
        )

    def _backward(self, op: UserFunction, ctx: Context, cotangents: Derivatives) -> Derivatives:
        """Call `backward` on this trace's own Tensors, which can do more than any others."""
        rules.check_differentiable(op, ctx.needs_grad)
        ctx.higher_order = True
        ctx.has_grad = tuple(g is not None for g in cotangents)
        if not settings_of(op).keeps_inputs:
            ctx._inputs = None
        filled = [
            self.wrap(jnp.zeros(shape, dtype)) if g is None and dtype.kind in FLOATING else g
            for g, (shape, dtype) in zip(cotangents, ctx._output_types, strict=True)
        ]
        with naming_the_call(op, "backward"):
            result = op.backward(ctx, *filled)
        return rules.checked_gradients(op, ctx, result)

    def _rule_over_rows(self, rule: Rule, values: Sequence[Array]) -> tuple[Array, ...] | None:
        """The rule of a call that the engine would loop over, under `jax.vmap` instead."""
        op = rule.op
        inputs, outputs, _ = rule.split(values)
        if isinstance(op, Mapped):
            core, leading = op.op, outputs[0].shape[:1]
            ranks = [x.ndim - batched for x, batched in zip(inputs, op.batched, strict=True)]
        else:
            layout = settings_of(op).layout(op, tuple(x.shape for x in inputs))
            core, leading, ranks = op, layout.leading, list(layout.input_ranks)
        if not leading:
            return None
        output_ranks = [y.ndim - len(leading) for y in outputs]
        ranks += output_ranks + rule.sides(ranks, output_ranks)[0]
        of_core = type(rule)(core, rule.needs_grad, rule.has_grad)
        results = over_rows(lambda *row: self.rule(of_core, row), values, ranks, leading)
        pairs = zip(results, rule.sides(inputs, outputs)[1], strict=True)
        return tuple(self.unwrap(op, "", sum_to(self.wrap(y), like.shape)) for y, like in pairs)
