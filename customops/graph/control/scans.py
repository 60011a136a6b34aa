"""`scan`: a loop over the first axis that carries values from each step to the next."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ...core import dims
from ...core.arrays import Array, accumulator, read_only
from ...core.calling.call import bind
from ...core.calling.context import Context
from ...core.calling.rules import only
from ...core.catalog.registry import register
from ...core.errors import InputError, ShapeError, TracingError
from ...core.op.traits import traits
from ...core.spec import Spec
from ...core.tracing.tensor import Tensor, as_value, broadcast_to, full
from ...core.tracing.traces import scope
from ...core.trees import Tree
from ...grad import boundary, vmap
from ..building import trace
from ..graph import Graph
from ..ir import nodes
from ..runtime.compiled import runner_of
from ..tracing import symbolic
from . import subgraphs
from .calls import GraphOp, example_inputs
from .carries import Carry, check_same, leaves_of
from .checkpoints import checkpoint, forgetting
from .subgraphs import Stage, as_operands, lent

__all__ = ["Scan", "scan"]

T = TypeVar("T")


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Loop `carry, y = step(carry, x)` over the first axis of `xs`. Returns `(carry, ys)`.

    The carry, `xs` and `y` may be nested containers, and the carry keeps its structure, shapes and
    dtypes. Without `xs`, `length` counts the steps. On arrays `step` is ordinary Python that runs
    once per step; in a graph it is traced once. `unroll` is JAX's hint and changes nothing.
    With `checkpoint`, reverse mode keeps about √n of the n carries and runs each step once more.
    """
    boundary.check_callable(step, "scan")
    loop = _Loop(step, init, Tree(xs), length, bool(reverse), bool(checkpoint))
    concrete = isinstance(loop.length, int) and not symbolic.any_symbolic(loop.init + loop.xs)
    carry, ys = (loop.eager() if concrete and loop.length else None) or loop.staged()
    results = boundary.results([*carry, *ys])
    return loop.carries.rebuild(results[: len(carry)]), loop.ys.rebuild(results[len(carry) :])


class _Loop:
    """One call of `scan`, with its containers taken apart."""

    ys: Tree

    def __init__(
        self, step: Any, init: Any, slices: Tree, length: Any, reverse: bool, checkpoint: bool
    ) -> None:
        self.checkpoint = checkpoint
        self.step, self.slices, self.reverse = step, slices, reverse
        self.xs = boundary.values(slices.leaves, boundary.describing("scan: xs", slices))
        self.length = _length(self.xs, slices, length)
        self.carry = Carry("scan", init, self.xs)
        self.carries, self.init = self.carry.tree, self.carry.init

    def eager(self) -> tuple[list[Array], list[Array]] | None:
        """A Python loop, unless the step turns out to use Tensors of a graph."""
        columns = [list(x) if isinstance(x, Tensor) else _slices(x) for x in self.xs]
        rows = list(zip(*columns, strict=True)) if columns else [()] * self.length
        first, *rest = rows[::-1] if self.reverse else rows
        with self.carry.first:
            carry, y = self.carry.settled(lambda: self._eager_step(self.init, first))
        if symbolic.any_symbolic([*carry, *y]):
            self.carry.first.again()
            return None
        ys = []
        size = math.isqrt(len(rows)) if self.checkpoint else len(rows)
        for start in range(0, len(rest), size):
            with forgetting() if self.checkpoint else contextlib.nullcontext():
                for row in rest[start : start + size]:
                    ys.append([x if isinstance(x, Tensor) else x.copy() for x in y])
                    carry, y = self._eager_step(carry, row)
                    self.carry.check(carry)
                    check_same(
                        y, ys[0], lambda i: f"scan: y{self.ys.path(i)}", "the first step gave"
                    )
        ys.append(y)
        return carry, [np.stack(c) for c in zip(*(ys[::-1] if self.reverse else ys), strict=True)]

    def _eager_step(self, carry: Sequence[Array], row: Sequence[Array]) -> Any:
        inside = scope.get() is not None  # without a transform, a row is a read-only view
        row = [lent(x) if inside or not x.shape else x for x in row]
        return self._call(list(map(lent, carry)), row)

    def staged(self) -> tuple[Sequence[Array], Sequence[Array]]:
        xs = self.xs or [full(Spec((self.length,), bool), 0)]

        def record() -> Any:
            specs = [*map(Spec.of, self.init), *(Spec(x.shape[1:], x.dtype) for x in xs)]
            parameters = list(map(nodes.parameter, specs))
            with Stage().active() as stage:
                tensors, n = list(map(stage.wrap, parameters)), len(self.init)
                carry, y = self._call(tensors[:n], tensors[n:])
                outputs = list(map(stage.value_of, [*carry, *y]))
            return carry, (stage, parameters, outputs)

        _, (stage, parameters, outputs) = self.carry.settled(record)
        if not outputs:
            return [], []
        (body,), constants = stage.close([outputs], parameters)
        op = Scan(body, len(self.init), len(xs), self.reverse)
        results = (op.in_stretches if self.checkpoint else op.bound)(self.init, xs, constants)
        return results[: op.carries], results[op.carries :]

    def _call(self, carry: Sequence[Array], row: Sequence[Array]) -> tuple[list[Any], list[Any]]:
        result = self.step(self.carries.rebuild(carry), self.slices.rebuild(row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(
                f"scan: the step must return a pair (carry, y), got {type(result).__name__}. "
                "Without a y, return (carry, None)."
            )
        if not hasattr(self, "ys"):
            self.ys = Tree(result[1])
        y = leaves_of(self.ys, result[1], "scan: the step's y")
        return self.carry.returned(result[0]), as_operands(y, (), "scan: y")


def _length(xs: Sequence[Array], tree: Tree, length: Any) -> dims.Size:
    if length is not None:
        whole = isinstance(length, int | np.integer) and type(length) is not bool and length >= 0
        if not whole and not isinstance(length, dims.Dim):
            raise InputError(f"scan: length must be an int of at least 0, got {length!r}.")
        length = int(length) if whole else length
    elif not xs:
        raise InputError("scan: without xs, length must say how many steps to take.")
    for i, x in enumerate(xs):
        if not x.shape:
            raise ShapeError(f"scan: xs{tree.path(i)} is a scalar, which has no axis to loop over.")
        if length is not None and not dims.compatible(length, x.shape[0]):
            raise ShapeError(f"scan: xs{tree.path(i)} has {x.shape[0]} steps, expected {length}.")
        length = x.shape[0] if length is None else dims.unify(length, x.shape[0])
    return length


def _slices(x: Array) -> list[Array]:
    return [x[i, ...] for i in range(len(x))]


@register("scan")
@traits(primitive=True, extends=True)
class Scan(GraphOp):
    """Runs `body`, from (*carries, *slices, *constants) to (*carries, *ys), once per step.

    The inputs are (*init, *xs, *constants). Each rule is a scan of the body's rule. Going
    backward keeps the carries alone and computes the rest of each step again.
    """

    body: Graph
    carries: int
    sequences: int
    reverse: bool = False

    inline = GraphOp.inline

    def __post_init__(self) -> None:
        self._check_graphs(self.body)
        inputs, outputs = len(self.body.input_values), len(self.body.output_values)
        n, m = self.carries, self.sequences
        if not (type(n) is type(m) is int and 0 <= n <= outputs and 1 <= m <= inputs - n):
            raise InputError(
                f"a body with {inputs} inputs and {outputs} outputs cannot have {n!r} carries and "
                f"{m!r} sequences."
            )

    def _split(self, values: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        n, m = self.carries, self.carries + self.sequences
        return list(values[:n]), list(values[n:m]), list(values[m:])

    @functools.cached_property
    def extension(self) -> Scan:
        """The same loop, which also gives the carries that each step started from."""
        inputs = self.body.input_values
        outputs = [*self.body.output_values, *inputs[: self.carries]]
        body = Graph(list(map(symbolic.handle, outputs)), list(map(symbolic.handle, inputs)))
        return Scan(body, self.carries, self.sequences, self.reverse)

    def bound(self, *inputs: Sequence[Array]) -> Sequence[Array]:
        return bind(self, [as_value(x) for part in inputs for x in part])

    def in_stretches(self, carry: Any, xs: Sequence[Array], constants: Any) -> Sequence[Array]:
        """The outputs, by a scan of scans of √n steps, which then keeps only its own carries."""
        length, n = xs[0].shape[0], self.carries
        if not isinstance(length, int):
            raise TracingError(
                f"scan: checkpoint=True needs a known number of steps, got {length}."
            )
        size = math.isqrt(length)
        if size < 2:
            return self.bound(carry, xs, constants)

        def stretch(carry: list[Array], rows: list[Array]) -> Any:
            outputs = checkpoint(self.bound)(carry, rows, constants)
            return list(outputs[:n]), list(outputs[n:])

        count, odd = divmod(length, size)
        main, rest = slice(length - odd), slice(length - odd, None)
        if self.reverse:
            main, rest = slice(odd, None), slice(odd)
        rows = [x[main].reshape(count, size, *x.shape[1:]) for x in xs]
        carry, ys = scan(stretch, list(carry), rows, reverse=self.reverse)
        ys = [y.reshape(count * size, *y.shape[2:]) for y in ys]
        if odd:
            carry, last = stretch(carry, [x[rest] for x in xs])
            pairs = zip(*((last, ys) if self.reverse else (ys, last)), strict=True)
            ys = [np.concatenate(pair) for pair in pairs]
        return [*carry, *ys]

    def step_specs(self, inputs: Sequence[Any]) -> tuple[dims.Size, list[Spec]]:
        init, xs, constants = self._split([Spec.of(x) for x in inputs])
        length = _length(xs, Tree(xs), None)
        return length, [*init, *(Spec(x.shape[1:], x.dtype) for x in xs), *constants]

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        length, inner = self.step_specs(specs)
        outputs, n = subgraphs.inferred(self.body, inner), self.carries
        check_same(outputs[:n], specs[:n], "carry {}".format, "init is")
        return *specs[:n], *(Spec((length, *y.shape), y.dtype) for y in outputs[n:])

    def forward(self, ctx: Context, *inputs: Array) -> tuple[Array, ...]:
        (init, xs, constants), n = self._split(inputs), self.carries
        length, specs = self.step_specs(inputs)
        if not length:
            empty = [(y.shape, y.dtype) for y in self.infer_outputs(*ctx.specs)[n:]]
            return *init, *(np.empty([s if type(s) is int else 0 for s in a], b) for a, b in empty)
        body = runner_of(subgraphs.adapted(self.body, specs)).lowered(specs)
        run, static = body.run, all(y.node.static for y in body.graph.output_values)
        carry, ys, firsts = init, None, []
        for i in range(length)[:: -1 if self.reverse else 1]:
            outputs = run(*carry, *[x[i, ...] for x in xs], *constants)
            carry, row = list(outputs[:n]), outputs[n:]
            if ys is None:
                ys, firsts = [np.empty((length, *y.shape), y.dtype) for y in row], [*init, *row]
                check_same(carry, init, "carry {}".format, "init is")
            elif not static:
                check_same(outputs, firsts, "output {}".format, "the first step gave")
            for stacked, y in zip(ys, row, strict=True):
                stacked[i] = y
        return *(read_only(np.asarray(x)) for x in carry), *(ys or ())

    def expand(self, *inputs: Array) -> tuple[Array, ...] | None:
        if symbolic.any_symbolic(inputs) or symbolic.recorder() is not symbolic.GRAPHS:
            return None
        (init, xs, constants), n = self._split(inputs), self.carries
        if not xs[0].shape[0] or not any(isinstance(x, Tensor) for x in inputs):
            return None

        def step(carry: list[Array], row: list[Array]) -> Any:
            outputs = subgraphs.apply(self.body, [*carry, *row, *constants])
            return outputs[:n], outputs[n:]

        return _joined(scan(step, init, xs, reverse=self.reverse))

    def backward(self, ctx: Context, *cotangents: Array) -> tuple[Array | None, ...]:
        (init, xs, constants), n = self._split(ctx.inputs), self.carries
        needs, has = subgraphs.reached(self.body, n, ctx.needs_grad, ctx.has_grad)
        given = only(cotangents, has)
        if not any(needs):
            return (None,) * len(needs)

        def step(state: Any, row: Any) -> Any:
            (g_carry, totals), (carry, x, g_ys) = state, row
            pulled = subgraphs.pull(self.body, [*carry, *x, *constants], needs, g_carry + g_ys)
            g_carry, g_x, g_constants = self._split(pulled)
            totals = [g if g is None else t + g for t, g in zip(totals, g_constants, strict=True)]
            return (g_carry, totals), g_x

        history = list(self.extension.bound(init, xs, constants)[len(cotangents) :])
        zeros = [full(Spec(x.shape, accumulator(x.dtype)), 0) for x in constants]
        start = given[:n], only(zeros, self._split(needs)[2])
        rows = history, xs, given[n:]
        (g_init, g_constants), g_xs = scan(step, start, rows, reverse=not self.reverse)
        return *g_init, *g_xs, *g_constants

    def jvp(self, ctx: Context, *tangents: Array) -> tuple[Array | None, ...]:
        (init, xs, constants), n = self._split(ctx.inputs), self.carries
        moving, wanted = subgraphs.reached(self.body, n, ctx.needs_grad, ctx.has_grad)
        v_init, v_xs, v_constants = self._split(only(tangents, moving))

        def step(state: Any, row: Any) -> Any:
            (carry, v_carry), (x, v_x) = state, row
            inputs, directions = [*carry, *x, *constants], [*v_carry, *v_x, *v_constants]
            outputs, v_outputs = subgraphs.push(self.body, inputs, directions, wanted)
            return (outputs[:n], v_outputs[:n]), v_outputs[n:]

        (_, v_carry), v_ys = scan(step, (init, v_init), (xs, v_xs), reverse=self.reverse)
        return *v_carry, *v_ys

    def batch(self, in_axes: tuple[int | None, ...], *inputs: Array) -> tuple[Any, Any]:
        size, n = inputs[in_axes.index(0)].shape[0], self.carries
        (init, xs, constants), (own, x_axes, shared) = self._split(inputs), self._split(in_axes)
        init = [
            broadcast_to(x, (size, *x.shape)) if axis is None else x
            for x, axis in zip(init, own, strict=True)
        ]
        xs = [x if a is None else np.swapaxes(x, 0, 1) for x, a in zip(xs, x_axes, strict=True)]
        body = vmap(lambda *row: list(subgraphs.apply(self.body, row)), [0] * n + x_axes + shared)

        def step(carry: list[Array], row: list[Array]) -> Any:
            outputs = body(*carry, *row, *constants)
            return outputs[:n], outputs[n:]

        outputs = _joined(scan(step, init, xs, reverse=self.reverse))
        return outputs, [int(i >= n) for i in range(len(outputs))]

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        steps = [self._split(example_inputs(self.body.input_values, rng)) for _ in range(3)]
        xs = map(np.stack, zip(*(rows for _, rows, _ in steps), strict=True))
        yield *steps[0][0], *xs, *steps[0][2]

    @classmethod
    def variants(cls) -> Iterator[Scan]:
        body = trace(lambda h, x, w: (h * w + x, h * x), Spec(2), Spec(2), Spec(()))
        yield from (cls(body, 1, 1), cls(body, 1, 1, reverse=True))


def _joined(result: tuple[Any, Any]) -> tuple[Array, ...]:
    return *result[0], *result[1]
