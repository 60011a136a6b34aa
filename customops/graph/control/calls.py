"""A whole graph as one op, which is how bridges and the verifier take it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.calling.hooks import as_tuple
from ...core.catalog.registry import register
from ...core.errors import InputError
from ...core.op.checks import Checks
from ...core.op.immutable import attributes_of
from ...core.op.traits import traits
from ...core.spec import FLOATING, Spec
from ...grad import vmap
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
