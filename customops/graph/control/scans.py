"""`scan`: a loop over the first axis that carries values from each step to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ...core import dims
from ...core.arrays import Array, accumulator, read_only
from ...core.calling.call import bind
from ...core.calling.context import Context
from ...core.calling.rules import only
from ...core.catalog.registry import register
from ...core.errors import InputError, ShapeError
from ...core.op.traits import traits
from ...core.spec import Spec
from ...core.tracing.tensor import Tensor, broadcast_to, full
from ...core.tracing.traces import Trace, scope
from ...core.trees import Tree
from ...grad import boundary, vmap
from ..building import trace
from ..graph import Graph
from ..ir import nodes
from ..ir.nodes import type_text
from ..runtime.compiled import runner_of
from ..tracing import symbolic
from . import subgraphs
from .calls import GraphOp, example_inputs
from .subgraphs import NUMBERS, Stage, as_operands, lent

__all__ = ["Scan", "scan"]

T = TypeVar("T")


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Loop `carry, y = step(carry, x)` over the first axis of `xs`. Returns `(carry, ys)`.

    The carry, `xs` and `y` may be nested containers, and the carry keeps its structure, shapes and
    dtypes. Without `xs`, `length` counts the steps. On arrays `step` is ordinary Python that runs
    once per step; in a graph it is traced once. `unroll` is JAX's hint and changes nothing.
    """
    boundary.check_callable(step, "scan")
    loop = _Loop(step, Tree(init), Tree(xs), length, bool(reverse))
    concrete = isinstance(loop.length, int) and not symbolic.any_symbolic(loop.init + loop.xs)
    carry, ys = (loop.eager() if concrete and loop.length else None) or loop.staged()
    results = boundary.results([*carry, *ys])
    return loop.carries.rebuild(results[: len(carry)]), loop.ys.rebuild(results[len(carry) :])


class _FirstStep(Trace):
    """Around the first step of a Python loop, which may turn out to need a second try."""

    fences = True
    _wrote = False

    def __enter__(self) -> Any:
        self._around = getattr(scope.get(), "fence", None)
        self._running = scope.get() is not None
        self.eager = True
        return super().__enter__() if self._running else self

    def __exit__(self, *details: Any) -> None:
        if self._running:
            super().__exit__(*details)

    def outer_write(self, born: float) -> None:
        self._wrote = True
        if self._around is not None and born < self._around.level:
            self._around.outer_write(born)

    def again(self) -> None:
        if self._wrote:
            super().outer_write(0)


class _Loop:
    """One call of `scan`, with its containers taken apart."""

    ys: Tree
    _first = _FirstStep()

    def __init__(self, step: Any, carries: Tree, slices: Tree, length: Any, reverse: bool) -> None:
        self.step, self.carries, self.slices, self.reverse = step, carries, slices, reverse
        self.xs = boundary.values(slices.leaves, boundary.describing("scan: xs", slices))
        self.length = _length(self.xs, slices, length)
        self._partners = [*carries.leaves, *self.xs]
        self.init = as_operands(carries.leaves, self._partners, "scan: init")

    def eager(self) -> tuple[list[Array], list[Array]] | None:
        """A Python loop, unless the step turns out to use Tensors of a graph."""
        columns = [list(x) if isinstance(x, Tensor) else _slices(x) for x in self.xs]
        rows = list(zip(*columns, strict=True)) if columns else [()] * self.length
        first, *rest = rows[::-1] if self.reverse else rows
        with _FirstStep() as self._first:
            (carry, y), _ = self._settled(lambda: (self._eager_step(self.init, first), 0))
        if symbolic.any_symbolic([*carry, *y]):
            self._first.again()
            return None
        ys = []
        for row in rest:
            ys.append([value if isinstance(value, Tensor) else value.copy() for value in y])
            carry, y = self._eager_step(carry, row)
            self._check_carry(carry)
            _check_same(y, ys[0], lambda i: f"scan: y{self.ys.path(i)}", "the first step gave")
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
            return (carry, y), (stage, parameters, outputs)

        _, (stage, parameters, outputs) = self._settled(record)
        if not outputs:
            return [], []
        (body,), constants = stage.close([outputs], parameters)
        op = Scan(body, len(self.init), len(xs), self.reverse)
        results = bind(op, [*self.init, *xs, *constants])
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
        new = _leaves(self.carries, result[0], "scan: the step's carry")
        new = [
            np.array(x, np.result_type(old.dtype, x)) if type(x) in NUMBERS else x
            for x, old in zip(new, self.init, strict=True)
        ]
        y = _leaves(self.ys, result[1], "scan: the step's y")
        return as_operands(new, (), "scan: the carry"), as_operands(y, (), "scan: y")

    def _settled(self, first_step: Callable[[], tuple[Any, T]]) -> tuple[Any, T]:
        """The first step, redone until each Python number in `init` has the dtype it comes to."""
        numbers = [(i, x) for i, x in enumerate(self.carries.leaves) if type(x) in NUMBERS]
        for _ in range(2 * len(numbers) + 1):
            result = first_step()
            carry = result[0][0]
            changed = [(i, x) for i, x in numbers if carry[i].dtype != self.init[i].dtype]
            for i, x in changed:
                if self.init[i].dtype.kind == "i" and carry[i].dtype.kind == "f":
                    (self.init[i],) = as_operands([float(x)], self._partners, "scan: init")
                else:
                    self.init[i] = np.array(x, np.result_type(carry[i].dtype, x))
            if not changed:
                break
            self._first.again()
        self._check_carry(carry)
        return result

    def _check_carry(self, carry: Sequence[Array]) -> None:
        _check_same(carry, self.init, lambda i: f"scan: the carry{self.carries.path(i)}", "init is")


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


def _leaves(tree: Tree, other: Any, what: str) -> list[Any]:
    leaves = tree.match(other, what, same=True)
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, tuple | list | dict | None):
            raise InputError(f"{what}{tree.path(i)} is a {type(leaf).__name__}, expected an array.")
    return leaves


def _slices(x: Array) -> list[Array]:
    return [x[i, ...] for i in range(len(x))]


def _check_same(
    values: Sequence[Any], likes: Sequence[Any], describe: Callable[[int], str], source: str
) -> None:
    for i, (x, like) in enumerate(zip(values, likes, strict=True)):
        fits = x.shape == like.shape or dims.compatible(x.shape, like.shape)
        if not fits or x.dtype != like.dtype:
            raise (InputError if fits else ShapeError)(
                f"{describe(i)} is {type_text(x)} after a step, but {source} {type_text(like)}. "
                "It must keep its shape and dtype."
            )


@register("scan")
@traits(primitive=True)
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

    def step_specs(self, inputs: Sequence[Any]) -> tuple[dims.Size, list[Spec]]:
        init, xs, constants = self._split([Spec.of(x) for x in inputs])
        length = _length(xs, Tree(xs), None)
        return length, [*init, *(Spec(x.shape[1:], x.dtype) for x in xs), *constants]

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        length, inner = self.step_specs(specs)
        outputs, n = subgraphs.inferred(self.body, inner), self.carries
        _check_same(outputs[:n], specs[:n], "carry {}".format, "init is")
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
                _check_same(carry, init, "carry {}".format, "init is")
            elif not static:
                _check_same(outputs, firsts, "output {}".format, "the first step gave")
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

    def _reached(self, needs_grad: Sequence[bool], has_grad: Sequence[bool]) -> Any:
        """The body's inputs and outputs that lie on a path from `needs_grad` to `has_grad`."""
        sources, n = subgraphs.dependencies(self.body), self.carries
        moving = {i for i, needed in enumerate(needs_grad) if needed}
        wanted = {i for i, has in enumerate(has_grad) if has}
        for _ in range(n):  # a carry links each step's output to the next one's input
            moving |= {i for i in range(n) if sources[i] & moving}
            wanted |= {i for j in wanted for i in sources[j] if i < n}
        useful = {i for j in wanted for i in sources[j]} | (wanted & set(range(n)))
        inputs = [i in moving and i in useful for i in range(len(needs_grad))]
        others = [i in wanted and bool(sources[i] & moving) for i in range(n, len(sources))]
        return inputs, inputs[:n] + others

    def backward(self, ctx: Context, *cotangents: Array) -> tuple[Array | None, ...]:
        (init, xs, constants), n = self._split(ctx.inputs), self.carries
        needs, has = self._reached(ctx.needs_grad, ctx.has_grad)
        given = only(cotangents, has)
        if not any(needs):
            return (None,) * len(needs)

        def remember(carry: list[Array], row: list[Array]) -> Any:
            return subgraphs.apply(self.body, [*carry, *row, *constants])[:n], carry

        def step(state: Any, row: Any) -> Any:
            (g_carry, totals), (carry, x, g_ys) = state, row
            pulled = subgraphs.pull(self.body, [*carry, *x, *constants], needs, g_carry + g_ys)
            g_carry, g_x, g_constants = self._split(pulled)
            totals = [g if g is None else t + g for t, g in zip(totals, g_constants, strict=True)]
            return (g_carry, totals), g_x

        history = scan(remember, init, xs, reverse=self.reverse)[1]
        zeros = [full(Spec(x.shape, accumulator(x.dtype)), 0) for x in constants]
        start = given[:n], only(zeros, self._split(needs)[2])
        rows = history, xs, given[n:]
        (g_init, g_constants), g_xs = scan(step, start, rows, reverse=not self.reverse)
        return *g_init, *g_xs, *g_constants

    def jvp(self, ctx: Context, *tangents: Array) -> tuple[Array | None, ...]:
        (init, xs, constants), n = self._split(ctx.inputs), self.carries
        moving, wanted = self._reached(ctx.needs_grad, ctx.has_grad)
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
