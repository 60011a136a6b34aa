"""Derivative rules as ops, so that `vmap`, graphs and bridges treat them like any other call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.calling import hooks
from ..core.calling.attempts import Untraceable, attempt
from ..core.calling.call import bind
from ..core.calling.context import REFUSED, Context, Deferred, is_traced
from ..core.calling.rules import Derivatives, check_differentiable, run_backward, select, spread
from ..core.catalog.registry import create, register
from ..core.errors import SerializationError, label
from ..core.op.checks import Checks
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.op.traits import traits
from ..core.spec import Spec
from ..core.tracing.tensor import full
from . import batching, forward, loops
from .composite import Composite


class Rule(Composite):
    """A derivative rule of `op`, as an op.

    Its inputs are the call's inputs, then the call's outputs, then the directions that `takes`
    marks. Its outputs are the derivatives that `produces` marks.
    """

    op: UserFunction
    needs_grad: tuple[bool, ...]
    has_grad: tuple[bool, ...]
    held: Context | None = None
    """The ctx of the call, if it is still at hand. Without it, state is computed again."""

    checks = Checks(order=2)
    __wraps_an_op__ = True

    @property
    def takes(self) -> tuple[bool, ...]:
        raise NotImplementedError

    @property
    def produces(self) -> tuple[bool, ...]:
        raise NotImplementedError

    def sides(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Of facts about the call's inputs and outputs, those of the directions and results."""
        raise NotImplementedError

    def run(self, ctx: Context, directions: Derivatives) -> Derivatives:
        raise NotImplementedError

    def split(self, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        """This op's inputs as the call's inputs, its outputs and the directions."""
        n, m = len(self.needs_grad), len(self.has_grad)
        return values[:n], values[n : n + m], values[n + m :]

    def check_exists(self) -> None:
        """Raise now what running the rule is sure to raise, before it is recorded or compiled."""
        op = self.op
        while isinstance(op, loops.Mapped):
            op = op.op
        check_differentiable(op, self.needs_grad)
        if "backward" not in settings_of(op).hooks:
            op.backward(Context(op, (), ()))  # the default, which says that the hook is missing

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        return tuple(self.sides(*self.split(specs)[:2])[1])

    def expand(self, *values: Array) -> tuple[Array, ...]:
        inputs, outputs, directions = self.split(values)
        ctx = hooks.restored(self.op, inputs, outputs, self.needs_grad)
        if self.held is not None and not is_traced(ctx):
            ctx.state = self.held.state
        results = select(self.run(ctx, spread(directions, self.takes)), self.produces)
        likes = self.sides(inputs, outputs)[1]
        return tuple(
            full(Spec.of(like), 0) if result is None else result
            for result, like in zip(results, likes, strict=True)
        )

    def batch(self, in_axes: tuple[int | None, ...], *values: Array) -> Any:
        stateless = self.held is None or self.held.state is None
        if stateless and (outputs := self._over_leading_axes(in_axes, values)) is not None:
            return outputs, 0
        traced = self.attempt(batching.vmap(self.expand, in_axes), values, in_axes)
        return NotImplemented if isinstance(traced, Untraceable) else (traced, 0)

    def attempt(self, function: Any, values: Sequence[Array], in_axes: Any = None) -> Any:
        """The results of a `function` that traces the rule, or why the rule needs arrays."""

        def on_arrays(*arrays: Array) -> None:
            if in_axes is not None:
                pairs = zip(arrays, in_axes, strict=True)
                arrays = tuple(x if axis is None else x[0, ...] for x, axis in pairs)
            inputs, outputs, directions = self.split(arrays)
            ctx = hooks.restored(self.op, inputs, outputs, self.needs_grad)
            ctx.state = Deferred(
                REFUSED.compute
            )  # `forward` is not run on inputs that were made up
            self.run(ctx, spread(directions, self.takes))

        what = type(self), self.needs_grad, self.has_grad, self.held is None, in_axes
        return attempt(self.op, what, function, values, on_arrays)

    def _over_leading_axes(
        self, in_axes: tuple[int | None, ...], values: Sequence[Array]
    ) -> tuple[Array, ...] | None:
        """One call with the batch as a leading axis, if the op's signature allows that."""
        shapes = [batching.example_shape(*pair) for pair in zip(values, in_axes, strict=True)]
        input_shapes, output_shapes, _ = self.split(shapes)
        layout = batching.layout_for_batching(self.op, input_shapes)
        if layout is None or settings_of(self.op).loops:
            return None
        size = values[in_axes.index(0)].shape[0]
        ranks = [*layout.input_ranks, *layout.output_ranks]
        ranks += self.sides(layout.input_ranks, layout.output_ranks)[0]
        # A differentiated input takes the batch axis too, so that its gradient is not summed.
        full_size = [*self.needs_grad, *[True] * (len(values) - len(self.needs_grad))]
        aligned = [
            batching.align(value, axis, len(layout.leading) + rank, size if widen else None)
            for value, axis, rank, widen in zip(values, in_axes, ranks, full_size, strict=True)
        ]
        result_shapes = self.sides(input_shapes, output_shapes)[1]
        results = zip(bind(self, aligned), result_shapes, strict=True)
        return tuple(result.reshape(size, *shape) for result, shape in results)

    def serialize(self) -> dict[str, Any]:
        keeps_inputs = settings_of(self.op).keeps_inputs
        if self.held is not None and self.held.state is not None and not keeps_inputs:
            raise SerializationError(
                f"the state of {label(self.op)} cannot be computed again, since it keeps no inputs."
            )
        return {"op": self.op, "needs_grad": self.needs_grad, "has_grad": self.has_grad}

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        count = len(self.needs_grad) + len(self.has_grad) + sum(self.takes)
        yield tuple(rng.normal(size=(count, 2, 3)))

    @classmethod
    def variants(cls) -> Iterator[Rule]:
        yield cls(create("multiply"), (True, True), (True,))


@register("pullback")
@traits(primitive=True)
class Pullback(Rule):
    """The `backward` of an op: from the cotangents in `has_grad` to the needed gradients."""

    @property
    def takes(self) -> tuple[bool, ...]:
        return self.has_grad

    @property
    def produces(self) -> tuple[bool, ...]:
        return self.needs_grad

    def sides(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        return select(outputs, self.has_grad), select(inputs, self.needs_grad)

    def run(self, ctx: Context, directions: Derivatives) -> Derivatives:
        return run_backward(self.op, ctx, directions)


@register("pushforward")
@traits(primitive=True)
class Pushforward(Rule):
    """The `jvp` of an op: from the tangents in `needs_grad` to those in `has_grad`."""

    @property
    def takes(self) -> tuple[bool, ...]:
        return self.needs_grad

    @property
    def produces(self) -> tuple[bool, ...]:
        return self.has_grad

    def sides(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        return select(inputs, self.needs_grad), select(outputs, self.has_grad)

    def run(self, ctx: Context, directions: Derivatives) -> Derivatives:
        return forward.push_inline(self.op, ctx, directions, self.has_grad)
