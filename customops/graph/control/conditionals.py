"""`cond`: one of two functions, chosen by a boolean. The other is not run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.calling.call import bind
from ...core.calling.context import Context
from ...core.calling.rules import only
from ...core.catalog.registry import register
from ...core.errors import InputError, ShapeError, TracingError
from ...core.op.traits import traits
from ...core.spec import FLOATING, Spec
from ...core.tracing.tensor import Tensor, as_value, broadcast_to, full
from ...core.trees import Tree
from ...grad import boundary, stop_gradient, vmap
from ...grad.batching import Axes
from ..building import trace
from ..graph import Graph
from ..ir.nodes import type_text
from ..tracing import symbolic
from . import subgraphs
from .calls import GraphOp, example_inputs
from .subgraphs import NUMBERS, Stage, as_operands, lent

__all__ = ["Cond", "cond"]


def cond(
    pred: Any, then_fn: Callable[..., Any], else_fn: Callable[..., Any], *operands: Any
) -> Any:
    """`then_fn(*operands)` if the boolean scalar `pred` is true, else `else_fn(*operands)`.

    Operands and results may be nested containers, and the functions may use outer Tensors. Where
    `pred` has no single value yet, in a graph or under `vmap`, both are traced and must return
    the same structure, dtypes and ranks.
    """
    boundary.check_callable(then_fn, "cond")
    boundary.check_callable(else_fn, "cond")
    pred = as_value(pred, "cond: the predicate")
    check_predicate(pred, "cond: ")
    arguments = Tree(operands)
    values = as_operands(arguments.leaves, arguments.leaves, "cond: an operand")

    taken = decided(pred)
    if taken is not None:
        tree = Tree((then_fn if taken else else_fn)(*arguments.rebuild(map(lent, values))))
        return tree.rebuild(boundary.results(as_operands(tree.leaves, values, "cond: a result")))

    with Stage().active() as stage:
        captured = [stage.capture(x) for x in values]
        tree = Tree(then_fn(*arguments.rebuild(map(stage.wrap, captured))))
        other = else_fn(*arguments.rebuild(map(stage.wrap, captured)))
        results = tree.leaves, tree.match(other, "cond: the else branch's result", same=True)
        if len(Tree(other).leaves) != len(tree.leaves):
            raise InputError("cond: the branches must return containers of the same structure.")
        bodies = [
            [stage.value_of(_beside(y, peer, values)) for y, peer in zip(own, peers, strict=True)]
            for own, peers in (results, results[::-1])
        ]
    if not tree.leaves:
        return other
    branches, outer = stage.close(bodies)
    for i, x in enumerate(outer):
        if stage.has_missed(x) and x.dtype.kind in FLOATING:
            # It was computed whichever branch is taken. This keeps it out of the other's gradient.
            wanted = [_uses(branch, i) for branch in branches]
            if not all(wanted):
                outer[i] = np.where(pred if wanted[0] else ~pred, x, stop_gradient(x))
    return tree.rebuild(boundary.results(bind(Cond(*branches), [pred, *outer])))


def _uses(branch: Graph, index: int) -> bool:
    return any(index in sources for sources in subgraphs.dependencies(branch))


def _beside(result: Any, peer: Any, operands: Sequence[Array]) -> Array:
    """A branch's result as a value. A Python number takes its dtype from the other branch."""
    what = "cond: a result"
    if type(result) not in NUMBERS:
        return as_operands([result], operands, what)[0]
    if type(peer) in NUMBERS:
        return as_operands([type(result + peer)(result)], operands, what)[0]
    return np.array(result, np.result_type(as_operands([peer], (), what)[0].dtype, result))


def check_predicate(pred: Any, prefix: str = "") -> None:
    if pred.dtype != bool or pred.shape != ():
        fix = "Compare it, as in x != 0." if pred.dtype != bool else "Use np.where, any() or all()."
        raise (InputError if pred.dtype != bool else ShapeError)(
            f"{prefix}the predicate must be a boolean scalar, got {type_text(pred)}. {fix}"
        )


def decided(pred: Array) -> bool | None:
    """The predicate's value, if it has a single one now."""
    if isinstance(pred, Tensor):
        pred._trace.check_alive()
    try:
        return bool(pred)
    except TracingError:
        return None


@register("cond")
@traits(primitive=True)
class Cond(GraphOp):
    """Runs one of two graphs, which take the same inputs, on the operands.

    Each rule is a `cond` of the branches' rules, so nothing of the other branch enters it.
    """

    then_branch: Graph
    else_branch: Graph

    inline = GraphOp.inline

    def __post_init__(self) -> None:
        self._check_graphs(self.then_branch, self.else_branch)
        if len(self.then_branch.output_values) != len(self.else_branch.output_values):
            raise InputError("the branches must have the same number of outputs.")

    def infer_outputs(self, pred: Spec, *operands: Spec) -> tuple[Spec, ...]:
        check_predicate(pred)
        specs = []
        both = (subgraphs.inferred(graph, operands) for graph in self._branches)
        for i, (a, b) in enumerate(zip(*both, strict=True)):
            if a.dtype != b.dtype or a.ndim != b.ndim:
                raise (InputError if a.ndim == b.ndim else ShapeError)(
                    f"result {i} is {type_text(a)} in the then branch and {type_text(b)} in the "
                    "else branch. They must have the same dtype and number of axes."
                )
            sizes = zip(a.shape, b.shape, strict=True)
            specs.append(Spec([m if m == n else None for m, n in sizes], a.dtype))
        return tuple(specs)

    def forward(self, ctx: Context, pred: Array, *operands: Array) -> tuple[Array, ...]:
        check_predicate(pred)
        return tuple(subgraphs.apply(self._branches[not pred], operands))

    def expand(self, *inputs: Array) -> tuple[Array, ...] | None:
        taken = decided(inputs[0])
        return (
            None if taken is None else tuple(subgraphs.apply(self._branches[not taken], inputs[1:]))
        )

    def backward(self, ctx: Context, *cotangents: Array) -> tuple[Array | None, ...]:
        pred, *operands = ctx.inputs
        given = only(cotangents, ctx.has_grad)

        def pull(graph: Graph, xs: list[Array], gs: list[Array]) -> Any:
            return subgraphs.pull(graph, xs, ctx.needs_grad[1:], gs)

        return None, *self._choose(pred, pull, operands, given)

    def jvp(self, ctx: Context, *tangents: Array) -> tuple[Array | None, ...]:
        pred, *operands = ctx.inputs
        given = only(tangents, ctx.needs_grad)[1:]

        def push(graph: Graph, xs: list[Array], vs: list[Array]) -> Any:
            return subgraphs.push(graph, xs, vs, ctx.has_grad)[1]

        return tuple(self._choose(pred, push, operands, given))

    def batch(self, in_axes: Axes, pred: Array, *operands: Array) -> tuple[Any, int]:
        axes = in_axes[1:]
        if in_axes[0] is None:
            return tuple(self._choose(pred, lambda g, xs: _mapped(g, axes, xs), operands)), 0

        rows = [Spec(x.shape[a == 0 :], x.dtype) for x, a in zip(operands, axes, strict=True)]
        specs = self.infer_outputs(Spec((), pred.dtype), *rows)
        known = {name for row in rows for size in row.shape for name in getattr(size, "names", ())}
        if any(isinstance(n, dims.Dim) and n.names - known for s in specs for n in s.shape):
            raise TracingError("the branches' results differ in size, so vmap cannot stack them.")
        stacked = [Spec((pred.shape[0], *spec.shape), spec.dtype) for spec in specs]
        if isinstance(pred, Tensor) or symbolic.any_symbolic(operands):
            return self._masked(pred, axes, operands, stacked), 0
        return self._partitioned(pred, axes, operands, stacked), 0

    def _partitioned(
        self, pred: Array, axes: Axes, operands: Sequence[Array], specs: list[Spec]
    ) -> tuple[Array, ...]:
        """Each branch runs on its own examples."""
        groups = np.flatnonzero(pred), np.flatnonzero(~pred)
        parts = [
            _mapped(graph, axes, _rows(operands, axes, rows), len(rows))
            for graph, rows in zip(self._branches, groups, strict=True)
            if len(rows)
        ]
        if len(parts) < 2:
            return tuple(parts[0] if parts else (full(spec, 0) for spec in specs))
        order = np.argsort(np.concatenate(groups))
        return tuple(np.concatenate(pair)[order] for pair in zip(*parts, strict=True))

    def _masked(
        self, pred: Array, axes: Axes, operands: Sequence[Array], specs: list[Spec]
    ) -> tuple[Array, ...]:
        """For groups not yet known: a branch sees one of its examples in place of the rest."""

        def run(graph: Graph, mask: Array) -> Any:
            def on_own_examples(mask: Array, xs: list[Array]) -> Any:
                first = np.argmax(mask)
                safe = [
                    x if axis is None else _select(mask, x, np.take(stop_gradient(x), first, 0))
                    for x, axis in zip(xs, axes, strict=True)
                ]
                return _mapped(graph, axes, safe, mask.shape[0])

            def zeros(mask: Array, xs: list[Array]) -> Any:
                return [full(spec, 0) for spec in specs]

            return cond(np.any(mask), on_own_examples, zeros, mask, list(operands))

        pairs = zip(run(self.then_branch, pred), run(self.else_branch, ~pred), strict=True)
        return tuple(_select(pred, a, b) for a, b in pairs)

    @property
    def _branches(self) -> tuple[Graph, Graph]:
        return self.then_branch, self.else_branch

    def _choose(self, pred: Array, function: Callable[..., Any], *operands: Any) -> Any:
        """`function(branch, *operands)` for the branch that `pred` chooses."""
        return cond(
            pred,
            lambda *xs: function(self.then_branch, *xs),
            lambda *xs: function(self.else_branch, *xs),
            *operands,
        )

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        for pred in (True, False):
            yield np.array(pred), *example_inputs(self.then_branch.input_values, rng)

    @classmethod
    def variants(cls) -> Iterator[Cond]:
        specs = Spec("n"), Spec("n")
        yield cls(trace(lambda x, y: x * y * x, *specs), trace(lambda x, y: y - x * x, *specs))


def _mapped(graph: Graph, axes: Axes, xs: Sequence[Array], size: dims.Size = None) -> list[Array]:
    """The graph's outputs for a batch. `size` is needed only if no operand is batched."""
    if 0 in axes:
        return vmap(lambda *row: list(subgraphs.apply(graph, row)), axes)(*xs)
    return [broadcast_to(y, (size, *y.shape)) for y in subgraphs.apply(graph, xs)]


def _rows(operands: Sequence[Array], axes: Axes, rows: Array) -> list[Array]:
    return [x if axis is None else x[rows] for x, axis in zip(operands, axes, strict=True)]


def _select(mask: Array, x: Array, y: Array) -> Array:
    """For each example, its part of `x` where `mask` holds and of `y` elsewhere."""
    return np.where(np.expand_dims(mask, tuple(range(1, x.ndim))), x, y)
