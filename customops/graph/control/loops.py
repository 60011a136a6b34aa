"""`while_loop`: a loop that runs for as long as a test of its carry holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array, accumulator, read_only
from ...core.calling.call import bind
from ...core.calling.context import Context
from ...core.calling.rules import only
from ...core.catalog.registry import register
from ...core.errors import InputError
from ...core.op.traits import traits
from ...core.spec import Spec
from ...core.tracing.tensor import At, as_value, broadcast_to, full, is_concrete
from ...grad import boundary, vmap
from ...grad.batching import Axes
from ..building import trace
from ..graph import Graph
from ..ir import nodes
from ..tracing import symbolic
from . import subgraphs
from .calls import GraphOp
from .carries import Carry, check_same
from .conditionals import check_predicate, cond, decided
from .subgraphs import Stage, lent

__all__ = ["While", "while_loop"]

_DEPTH = 34
"""How many carries the backward pass of a traced loop holds: enough for 2**32 steps."""
_COUNT = Spec((), np.int64)


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """Loop `carry = body_fn(carry)` while `cond_fn(carry)` is true, and return the last carry.

    The carry may be a nested container, and keeps its structure, shapes and dtypes. On arrays this
    is Python's `while`. In a graph or under `vmap`, both functions are traced once.
    """
    boundary.check_callable(cond_fn, "while_loop")
    boundary.check_callable(body_fn, "while_loop")
    loop = _Loop(cond_fn, body_fn, init)
    return loop.carry.tree.rebuild(boundary.results(loop.run()))


class _Loop:
    """One call of `while_loop`."""

    def __init__(self, cond_fn: Any, body_fn: Any, init: Any) -> None:
        self._cond_fn, self._body_fn, self.carry = cond_fn, body_fn, Carry("while_loop", init)

    def run(self) -> Sequence[Array]:
        """Python's loop for as long as the test has a value, and then one op for the rest."""
        carry = self.carry.init
        while not symbolic.any_symbolic(carry) and (go := decided(self._test(carry))) is not None:
            if not go:
                return carry
            if carry is self.carry.init:
                with self.carry.first:
                    carry, _ = self.carry.settled(lambda: (self._step(self.carry.init), None))
            else:
                self.carry.check(carry := self._step(carry))
        return self.staged(carry)

    def _test(self, carry: Sequence[Array]) -> Array:
        pred = self._cond_fn(self.carry.tree.rebuild(map(lent, carry)))
        check_predicate(pred := as_value(pred, "while_loop: the predicate"), "while_loop: ")
        return pred

    def _step(self, carry: Sequence[Array]) -> list[Array]:
        return self.carry.returned(self._body_fn(self.carry.tree.rebuild(map(lent, carry))))

    def staged(self, start: Sequence[Array]) -> Sequence[Array]:
        def record() -> Any:
            parameters = [nodes.parameter(Spec.of(x)) for x in start]
            with Stage().active() as stage:
                tensors = list(map(stage.wrap, parameters))
                pred, carry = self._test(tensors), self._step(tensors)
                bodies = [stage.value_of(pred)], list(map(stage.value_of, carry))
            return carry, (stage, parameters, bodies)

        _, (stage, parameters, bodies) = self.carry.settled(record)
        (test, body), constants = stage.close(bodies, parameters)
        return bind(While(test, body), [*start, *constants])[:-1]


@register("while_loop")
@traits(primitive=True)
class While(GraphOp):
    """Runs `body` while `test` holds. Both take (*carries, *constants), which are also its inputs.

    The outputs are the last carries and the number of steps. A compiler needs every size
    beforehand, so the traced backward pass cannot keep one carry for each of the n steps. It keeps
    a stack of carries that halve the distance to the step it needs, and computes the others again,
    which takes about n log2(n) / 2 steps in all.
    """

    test: Graph
    body: Graph

    keeps = ("inputs", "outputs")  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self._check_graphs(self.test, self.body)
        if len(self.test.output_values) != 1 or self.carries > len(self.body.input_values):
            raise InputError("expected a test with one output, and a body that takes its carries.")

    @property
    def carries(self) -> int:
        return len(self.body.output_values)

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        check_predicate(subgraphs.inferred(self.test, specs)[0])
        carry = specs[: self.carries]
        check_same(subgraphs.inferred(self.body, specs), carry, "carry {}".format, "init is")
        return *carry, _COUNT

    def forward(self, ctx: Context, *inputs: Array) -> tuple[Array, ...]:
        return tuple(map(read_only, self._looped(inputs)))

    def expand(self, *inputs: Array) -> tuple[Array, ...] | None:
        eager = all(map(is_concrete, inputs)) and symbolic.recorder() is symbolic.GRAPHS
        return self._looped(inputs) if eager else None

    def _looped(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        carry, constants, count = inputs[: self.carries], inputs[self.carries :], 0
        while self._holds(carry, constants):
            carry, count = self._next(carry, constants), count + 1
        return *carry, np.array(count, _COUNT.dtype)

    def _holds(self, carry: Sequence[Array], constants: Sequence[Array]) -> Array:
        return subgraphs.apply(self.test, [*carry, *constants])[0]

    def _next(self, carry: Sequence[Array], constants: Sequence[Array]) -> list[Array]:
        return list(subgraphs.apply(self.body, [*carry, *constants]))

    def backward(self, ctx: Context, *cotangents: Array) -> tuple[Array | None, ...]:
        n = self.carries
        if not ctx.higher_order:
            tape, watched, outputs = self._taped(ctx.inputs, ctx.needs_grad)
            return tuple(tape.sweep(outputs, only(cotangents, ctx.has_grad), watched, release=True))
        needs, has = subgraphs.reached(self.body, n, ctx.needs_grad, ctx.has_grad[:n])
        if not any(needs):
            return (None,) * len(needs)
        init, constants = ctx.inputs[:n], ctx.inputs[n:]

        def undo(state: Any) -> Any:
            step, stack, g_carry, totals = state
            top, steps, carries = self._reach(step - 1, stack, constants)
            carry = [x[top] for x in carries]
            pulled = subgraphs.pull(self.body, [*carry, *constants], needs, g_carry)
            totals = [g if g is None else t + g for t, g in zip(totals, pulled[n:], strict=True)]
            return step - 1, (top - 1, steps, carries), pulled[:n], totals

        stack = 0, np.zeros(_DEPTH, np.int64), [broadcast_to(x, (_DEPTH, *x.shape)) for x in init]
        zeros = only([full(Spec(x.shape, accumulator(x.dtype)), 0) for x in constants], needs[n:])
        start = ctx.outputs[n], stack, only(cotangents[:n], has), zeros
        *_, g_init, g_constants = _traced_loop(lambda state: state[0] > 0, undo, start)
        return *g_init, *g_constants

    def _reach(self, step: Array, stack: Any, constants: Sequence[Array]) -> Any:
        """The stack, grown until the carry before `step` is on top."""

        def halve(stack: Any) -> Any:
            top, steps, carries = stack
            middle = (steps[top] + step + 1) // 2
            _, carry = _traced_loop(
                lambda state: state[0] < middle,
                lambda state: (state[0] + 1, self._next(state[1], constants)),
                (steps[top], [x[top] for x in carries]),
            )
            pushed = [At(x)[top + 1].set(new) for x, new in zip(carries, carry, strict=True)]
            return top + 1, At(steps)[top + 1].set(middle), pushed

        return _traced_loop(lambda stack: stack[1][stack[0]] < step, halve, stack)

    def jvp(self, ctx: Context, *tangents: Array) -> tuple[Array | None, ...]:
        n = self.carries
        moving, wanted = subgraphs.reached(self.body, n, ctx.needs_grad, ctx.has_grad[:n])
        given, constants = only(tangents, moving), ctx.inputs[n:]

        def step(state: Any) -> Any:
            inputs, directions = [*state[0], *constants], [*state[1], *given[n:]]
            return subgraphs.push(self.body, inputs, directions, wanted)

        start = list(ctx.inputs[:n]), given[:n]
        return *_traced_loop(lambda s: self._holds(s[0], constants), step, start)[1], None

    def batch(self, in_axes: Axes, *inputs: Array) -> tuple[Any, int]:
        """Loop while any example goes on. The body does not run on those that have ended."""
        size, n = inputs[in_axes.index(0)].shape[0], self.carries
        pairs = zip(inputs[:n], in_axes, strict=False)
        init = [broadcast_to(x, (size, *x.shape)) if axis is None else x for x, axis in pairs]
        axes, constants = (0, in_axes[n:]), tuple(inputs[n:])

        def holds(state: list[Array], shared: Any) -> Array:
            return self._holds(state[:-1], shared)

        def advance(state: list[Array], shared: Any) -> list[Array]:
            return [*self._next(state[:-1], shared), state[-1] + 1]

        def step(state: list[Array], shared: Any) -> list[Array]:
            return cond(holds(state, shared), advance, lambda state, _: state, state, shared)

        outputs = while_loop(
            lambda state: np.any(vmap(holds, axes)(state, constants)),
            lambda state: vmap(step, axes)(state, constants),
            [*init, full(Spec((size,), _COUNT.dtype), 0)],
        )
        return tuple(outputs), 0

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        for steps in (0, 3):
            yield np.array(steps), rng.normal(size=2), rng.normal(size=2)

    @classmethod
    def variants(cls) -> Iterator[While]:
        specs = _COUNT, Spec(2), Spec(2)
        body = trace(lambda left, x, w: (left - 1, np.sin(x * w)), *specs)
        yield cls(trace(lambda left, x, w: left > 0, *specs), body)


def _traced_loop(cond_fn: Any, body_fn: Any, init: Any) -> Any:
    """`while_loop` as one op, even where its first tests have a value."""
    loop = _Loop(cond_fn, body_fn, init)
    return loop.carry.tree.rebuild(loop.staged(loop.carry.init))
