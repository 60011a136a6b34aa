"""A whole graph as one op, which is how bridges and the verifier take it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.calling.call import bind
from ...core.calling.context import Context
from ...core.calling.hooks import as_tuple
from ...core.calling.rules import only
from ...core.catalog.registry import register
from ...core.errors import InputError
from ...core.op.checks import Checks
from ...core.op.immutable import attributes_of
from ...core.op.traits import traits
from ...core.spec import FLOATING, NUMERIC, Spec
from ...core.tracing.tensor import Tensor, as_value
from ...core.trees import Tree
from ...grad import boundary, vmap
from ...grad.composite import Composite
from ..building import trace
from ..graph import Graph, rebuild
from ..io import description
from ..ir.nodes import Value
from ..ir.sizes import map_sizes
from ..runtime.compiled import runner_of
from . import subgraphs

__all__ = ["Call"]


class GraphOp(Composite):
    """An op whose Graph attributes are stored as data."""

    checks = Checks(dtypes=("float64",), order=2)

    def serialize(self) -> dict[str, Any]:
        return {
            name: description.describe(value) if isinstance(value, Graph) else value
            for name, value in attributes_of(self).items()
        }

    @classmethod
    def deserialize(cls, state: Mapping[str, Any], version: int) -> Self:
        return cls(**{k: rebuild(v) if isinstance(v, dict) else v for k, v in state.items()})

    def inline(self, inputs: Sequence[Array]) -> Sequence[Array] | None:
        """`expand`, from a sequence of inputs to a sequence of outputs."""
        return None if (result := self.expand(*inputs)) is None else as_tuple(result)

    def _check_graphs(self, *graphs: Any) -> None:
        for graph in graphs:
            if not isinstance(graph, Graph):
                raise InputError(f"expected a Graph, got {type(graph).__name__}.")
            if graph.variables:
                raise InputError(
                    f"the graph has the state {list(graph.variables)}, and an op must be pure. "
                    "Use graph.compile(), or cut the graph at its read_value Tensors."
                )


@register("call")
@traits(primitive=True)
class Call(GraphOp):
    """Runs `graph`. Its derivatives are those of the ops inside."""

    graph: Graph

    forward, backward, jvp, inline = GraphOp.forward, GraphOp.backward, GraphOp.jvp, GraphOp.inline

    def __post_init__(self) -> None:
        self._check_graphs(self.graph)

    def infer_outputs(self, *specs: Spec) -> Any:
        runner_of(self.graph).check(specs, (), ())
        if all(dims.is_static(spec.shape) for spec in specs):
            return _packed(subgraphs.inferred(self.graph.specialized(specs), specs))
        return _packed(subgraphs.inferred(self.graph, specs))

    def expand(self, *inputs: Array) -> Any:
        return _packed(runner_of(self.graph).apply(inputs))

    def batch(self, in_axes: tuple[int | None, ...], *inputs: Array) -> tuple[Any, int]:
        return vmap(self.expand, in_axes)(*inputs), 0

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        yield example_inputs(self.graph.input_values, rng)

    @classmethod
    def variants(cls) -> Iterator[Call]:
        yield cls(trace(lambda x, y: np.sum(x * y * x, axis=0), Spec(("n", 2)), Spec(2)))


class Wrapped(GraphOp):
    """Runs `graph` in a special way. Each rule is the graph's own rule, run in the same way."""

    graph: Graph

    def __post_init__(self) -> None:
        self._check_graphs(self.graph)

    def likewise(self, purpose: Any, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, run as the graph is. Functions with an equal `purpose` are equal."""
        raise NotImplementedError

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        return subgraphs.inferred(self.graph, specs)

    def forward(self, ctx: Context, *inputs: Array) -> tuple[Array, ...]:
        return tuple(subgraphs.apply(self.graph, inputs))

    def backward(self, ctx: Context, *cotangents: Array) -> tuple[Array | None, ...]:
        needs_grad, graph = ctx.needs_grad, self.graph

        def pull(xs: list[Array], gs: list[Array]) -> Any:
            return subgraphs.pull(graph, xs, needs_grad, gs)

        given = only(cotangents, ctx.has_grad)
        return tuple(self.likewise(("backward", needs_grad), pull, list(ctx.inputs), given))

    def jvp(self, ctx: Context, *tangents: Array) -> tuple[Array | None, ...]:
        wanted, graph = ctx.has_grad, self.graph

        def push(xs: list[Array], vs: list[Array]) -> Any:
            return subgraphs.push(graph, xs, vs, wanted)[1]

        given = only(tangents, ctx.needs_grad)
        return tuple(self.likewise(("jvp", wanted), push, list(ctx.inputs), given))

    def batch(self, in_axes: tuple[int | None, ...], *inputs: Array) -> tuple[Any, int]:
        graph = self.graph
        mapped = vmap(lambda *row: tuple(subgraphs.apply(graph, row)), in_axes)
        return self.likewise(("batch", in_axes), mapped, *inputs), 0

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        yield example_inputs(self.graph.input_values, rng)


def is_array(x: Any) -> bool:
    return isinstance(x, Tensor) or (type(x) is np.ndarray and x.dtype.kind in NUMERIC)


def as_one_op(wrap: Callable[[Graph], Wrapped], f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`f(*args, **kwargs)`, traced to a graph and called as the op that `wrap` makes of it."""
    arguments = Tree((args, kwargs))
    with subgraphs.Stage().active() as stage:
        args, kwargs = arguments.rebuild(
            stage.wrap(stage.capture(x)) if is_array(x) else x for x in arguments.leaves
        )
        result = Tree(f(*args, **kwargs))
        leaves = dict(enumerate(result.leaves))
        found = {i: stage.value_of(as_value(y)) for i, y in leaves.items() if is_array(y)}
    if found:
        (graph,), operands = stage.close([list(found.values())])
        leaves.update(zip(found, boundary.results(bind(wrap(graph), operands)), strict=True))
    return result.rebuild(leaves.values())


def example_inputs(declared: Sequence[Value], rng: np.random.Generator) -> tuple[Array, ...]:
    """Arrays for the verifier: random where floating, zeros elsewhere, and 3 for each name."""
    specs = [
        map_sizes(v.spec, lambda n: dims.substitute(n, dict.fromkeys(n.names, 3))) for v in declared
    ]
    return tuple(
        np.asarray(rng.normal(size=s.shape) * (s.dtype.kind in FLOATING), s.dtype) for s in specs
    )


def _packed(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
