"""A call as a graph of ops that have a PyTorch lowering, with the hooks of the others traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from ....core.arrays import Array
from ....core.calling import attempts, hooks
from ....core.calling.call import bind
from ....core.calling.context import Deferred
from ....core.calling.rows import Rows, rows_of
from ....core.calling.rules import select, spread
from ....core.catalog.lowerings import lowering_of
from ....core.errors import TracingError, UnsupportedError, label
from ....core.op.function import UserFunction
from ....core.op.settings import settings_of
from ....core.spec import FLOATING, Spec
from ....core.tracing.tensor import as_value, broadcast_to, full
from ....grad import vmap
from ....grad.composite import Composite
from ....grad.primitives import sum_to
from ....grad.recording.tape import Tape
from ....grad.rule_ops import Pullback, Rule
from ....graph import Graph
from ....graph.control import subgraphs
from ....graph.ir import nodes, structure
from ....graph.runtime.compiled import runner_of

Specs = tuple[Spec, ...]
_KEPT = ("parameter", "op")  # a constant or a size is made again


class _Flattener(subgraphs.Stage):
    """Records the ops that have a lowering, and goes inside the others."""

    def __init__(self, around: tuple[Any, ...] = ()) -> None:
        super().__init__()
        self._open = around
        """The primitive calls that are being traced. One that meets itself has no other form."""

    def graph(self, function: Callable[..., Sequence[Array]], specs: Sequence[Spec]) -> Graph:
        parameters = list(map(nodes.parameter, specs))
        with self.active():
            results = function(*map(self.wrap, parameters))
            outputs = [self.value_of(as_value(y)) for y in results]
        (graph,), outer = self.close([outputs], parameters)
        if outer:
            raise UnsupportedError("A hook uses a Tensor from outside. Pass it as an input.")
        return cast(Graph, runner_of(graph).variant())

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()
        if isinstance(op, Rule):
            return self._rule(op, inputs)
        if rows := rows_of(op, [x.shape for x in inputs]):
            return self._over_rows(op, rows, inputs)
        if lowering_of("torch", op):
            return self.record(op, inputs)
        if isinstance(op, Composite) and (result := op.expand(*inputs)) is not None:
            return result
        result = self._forward(op, inputs, (False,) * len(inputs))[0]
        outputs = tuple(as_value(y, f"{label(op)}: a result") for y in _each(result))
        if hooks.can_infer(op):
            specs = hooks.as_tuple(hooks.infer(op, list(map(Spec.of, inputs))))
            if settings_of(op).traits.primitive:
                outputs = tuple(y.astype(s.dtype) for y, s in zip(outputs, specs, strict=True))
            hooks.check_against_specs(op, outputs, specs)
        return outputs if isinstance(result, tuple) else outputs[0]

    def _forward(self, op: UserFunction, inputs: Sequence[Array], needs_grad: Any) -> Any:
        if not settings_of(op).traits.primitive:
            with attempts.required(op, "forward", "PyTorch tensors"):
                return hooks.traced_forward(op, inputs, needs_grad)
        call, around = (op, *map(Spec.of, inputs)), self._open
        problem = UnsupportedError(f"PyTorch has no counterpart of {label(op)}.")
        if call in around:
            raise problem
        self._open = (*around, call)
        try:
            return hooks.traced_forward(op, inputs, needs_grad)
        except (TracingError, TypeError, ValueError) as error:
            problem.add_note(f"Its forward cannot be traced: {attempts.stopped(error)}")
            raise problem from None
        finally:
            self._open = around

    def _rule(self, rule: Rule, values: Sequence[Array]) -> tuple[Array, ...]:
        rule.check_exists()
        op, (inputs, outputs, directions) = rule.op, rule.split(values)
        if isinstance(op, Composite):
            return rule.expand(*values)
        likes = rule.sides(inputs, outputs)[1]
        if rows := rows_of(op, [x.shape for x in inputs]):
            output_ranks = [y.ndim - len(rows.leading) for y in outputs]
            ranks = [*rows.ranks, *output_ranks, *rule.sides(rows.ranks, output_ranks)[0]]
            core = type(rule)(rows.op, rule.needs_grad, rule.has_grad)
            results = self._mapped(core, values, ranks, rows.leading)
            return tuple(sum_to(y, like.shape) for y, like in zip(results, likes, strict=True))
        ctx = hooks.restored(op, inputs, outputs, rule.needs_grad)
        # The optimizer merges this second forward with the first.
        ctx.state = Deferred(lambda: self._forward(op, inputs, rule.needs_grad)[1].state)
        hook = "backward" if isinstance(rule, Pullback) else "jvp"
        with attempts.required(op, hook, "PyTorch tensors"):
            found = select(rule.run(ctx, spread(directions, rule.takes)), rule.produces)
        return tuple(
            full(Spec.of(like), 0) if y is None else y for y, like in zip(found, likes, strict=True)
        )

    def _over_rows(self, op: UserFunction, rows: Rows, inputs: Sequence[Array]) -> Any:
        if lowering_of("torch", rows.op):  # `vmap` has found no way to batch it
            each = [hooks.as_tuple(bind(rows.op, row)) for row in rows.split_inputs(inputs)]
            outputs = tuple(map(rows.join, zip(*each, strict=True)))
        else:
            outputs = self._mapped(rows.op, inputs, rows.ranks, rows.leading)
        return outputs if type(hooks.infer(op, list(map(Spec.of, inputs)))) is tuple else outputs[0]

    def _mapped(self, op: UserFunction, values: Any, ranks: Sequence[int], leading: Any) -> Any:
        """One core call, flattened and then mapped over the leading axes."""
        cores = [Spec(x.shape[x.ndim - r :], x.dtype) for x, r in zip(values, ranks, strict=True)]
        graph = _Flattener(self._open).graph(functools.partial(_called, op), cores)
        axes = [None if x.ndim == rank else 0 for x, rank in zip(values, ranks, strict=True)]

        def function(*row: Array) -> tuple[Array, ...]:
            return tuple(subgraphs.apply(graph, row))

        for _ in leading:
            function = vmap(function, axes)
        pairs = zip(values, axes, cores, strict=True)
        return function(
            *(x if a is None else broadcast_to(x, leading + s.shape) for x, a, s in pairs)
        )


def _each(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _called(op: UserFunction, *inputs: Array) -> tuple[Array, ...]:
    return hooks.as_tuple(bind(op, inputs))


def flattened(op: UserFunction, specs: Specs) -> tuple[Graph]:
    """The graph of one call."""
    return (_Flattener().graph(functools.partial(_called, op), specs),)


def in_two_passes(
    op: UserFunction, specs: Specs, needs_grad: Sequence[bool]
) -> tuple[Graph, Graph]:
    """A call and its pullback, as two graphs that share no work.

    The first gives the outputs and then the residuals: what the second needs of its values. The
    second takes the residuals, and a cotangent for each floating output.
    """
    outputs = [value.spec for value in flattened(op, specs)[0].output_values]
    floating = [spec.dtype.kind in FLOATING for spec in outputs]

    def both(*values: Array) -> list[Array]:
        with Tape() as tape:
            watched = tape.watch_where(values[: len(specs)], needs_grad)
            results = _called(op, *watched)
        seeds = spread(values[len(specs) :], floating)
        gradients = select(tape.sweep(results, seeds, watched, release=True), needs_grad)
        pairs = zip(gradients, select(specs, needs_grad), strict=True)
        return [*map(tape.unwrapped, results), *(full(s, 0) if g is None else g for g, s in pairs)]

    joint = _Flattener().graph(both, [*specs, *select(outputs, floating)])
    inputs, cotangents = joint.input_values[: len(specs)], joint.input_values[len(specs) :]
    values, gradients = joint.output_values[: len(outputs)], joint.output_values[len(outputs) :]
    early = {*structure.upstream(values, inputs)[0], *(value.node for value in inputs)}
    used = [*(arg for node in joint.nodes if node not in early for arg in node.args), *gradients]
    residuals = [v for v in dict.fromkeys(used) if v.node in early and v.node.kind in _KEPT]
    return Graph([*values, *residuals], inputs), Graph(gradients, [*residuals, *cotangents])
