"""Ops and their derivative rules as JAX operations, with no callback.

JAX never differentiates what is traced here: a derivative arrives as an op of its own, and it is
the op's hand-written rule that is traced.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...core.arrays import Array
from ...core.calling import hooks
from ...core.calling.context import Deferred
from ...core.calling.rows import Rows, rows_of
from ...core.calling.rules import select, spread
from ...core.catalog.lowerings import lowering_of
from ...core.op.function import UserFunction
from ...core.op.immutable import attributes_of
from ...core.op.settings import settings_of
from ...core.spec import Spec
from ...grad.composite import Composite
from ...grad.primitives import sum_to
from ...grad.rule_ops import Pullback, Rule
from ..composites import Narrowed
from ..derivative import Derivative
from .functions import ONE_TRIANGLE, canonical, cast
from .numpy_on_jax import JaxTrace, by_function, each, naming_the_call, over_rows


def run_natively(op: UserFunction, values: Sequence[Array]) -> tuple[Array, ...]:
    """The outputs of `op`, as JAX operations. Raises a TracingError if a hook cannot be traced."""
    with Native() as trace, jax.default_matmul_precision("highest"):  # a GPU would use TF32
        return hooks.as_tuple(trace.call(op, values))


def is_primitive(op: UserFunction) -> bool:
    """Whether an op belongs in JAX operations unasked, and so does every op that it wraps."""
    settings = settings_of(op)
    inner = [value for value in attributes_of(op).values() if isinstance(value, UserFunction)]
    wrapper = settings.composite and inner
    own = wrapper or settings.traits.primitive or lowering_of("jax", op)
    return bool(own) and all(map(is_primitive, inner))


class Native(JaxTrace):
    """Computes an op by its lowering if it has one, and otherwise traces its `forward`."""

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
        if (lower := lowering_of("jax", op)) and not settings_of(op).composite:
            result = by_function(op, "lowering", functools.partial(self._lower, lower, op), values)
        else:
            result = self.forward(op, values)
        if not hooks.can_infer(op):
            return result
        inferred = hooks.as_tuple(hooks.infer(op, [Spec.of(x) for x in values]))
        specs = [Spec(spec.shape, canonical(spec.dtype)) for spec in inferred]
        outputs = hooks.as_tuple(result)
        if is_primitive(op):  # it may promote as JAX does
            outputs = tuple(cast(y, spec.dtype) for y, spec in zip(outputs, specs, strict=True))
        hooks.check_against_specs(op, outputs, specs)
        return outputs if type(result) is tuple else outputs[0]

    def _lower(self, lower: Callable[..., Any], op: UserFunction, *values: Array) -> Any:
        result = lower(op, *values)
        return self.forward(op, values) if result is NotImplemented else result

    def forward(self, op: UserFunction, values: Sequence[Array]) -> Any:
        # Any fault of a composite is that of an op inside, which names itself.
        if isinstance(op, Composite) and (y := op.expand(*map(self.wrap, values))) is not None:
            return each(lambda y: self.unwrap(op, "forward", y), y)
        return super().forward(op, values)

    def rule(self, rule: Rule, values: Sequence[Array]) -> tuple[Array, ...]:
        op = rule.op
        inputs, outputs, directions = rule.split(values)
        if rule.held is None and (rows := rows_of(op, [x.shape for x in inputs])):
            return self._rule_over_rows(rule, rows, values)
        wrapped = [list(map(self.wrap, part)) for part in (inputs, outputs, directions)]
        ctx = hooks.restored(op, wrapped[0], wrapped[1], rule.needs_grad)
        if rule.held is not None:
            ctx.state = rule.held.state
        else:  # XLA merges this second forward with the first
            ctx.state = Deferred(
                lambda: self.recorded_forward(op, inputs, rule.needs_grad)[1].state
            )
        with naming_the_call(op, "backward" if isinstance(rule, Pullback) else "jvp"):
            results = rule.run(ctx, spread(wrapped[2], rule.takes))
        likes = rule.sides(inputs, outputs)[1]
        return tuple(
            jnp.zeros_like(like) if result is None else self.unwrap(op, "backward", result)
            for result, like in zip(select(results, rule.produces), likes, strict=True)
        )

    def _rule_over_rows(self, rule: Rule, rows: Rows, values: Sequence[Array]) -> tuple[Array, ...]:
        """The rule of a call that the engine would loop over, under `jax.vmap` instead."""
        op, (inputs, outputs, _) = rule.op, rule.split(values)
        output_ranks = [y.ndim - len(rows.leading) for y in outputs]
        ranks = [*rows.ranks, *output_ranks, *rule.sides(rows.ranks, output_ranks)[0]]
        of_core = type(rule)(rows.op, rule.needs_grad, rule.has_grad)
        results = over_rows(lambda *row: self.rule(of_core, row), values, ranks, rows.leading)
        pairs = zip(results, rule.sides(inputs, outputs)[1], strict=True)
        return tuple(self.unwrap(op, "", sum_to(self.wrap(y), like.shape)) for y, like in pairs)
