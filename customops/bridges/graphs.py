"""A graph, or a plain function of ops, as the op that a bridge calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..core.arrays import Array
from ..core.calling import hooks
from ..core.errors import InputError
from ..core.spec import Spec
from ..core.surroundings import Surroundings
from ..core.tracing.memory import private
from ..core.tracing.tensor import as_value, has_data
from ..grad.batching import Axes, vmap
from ..grad.composite import Composite
from ..graph import Call, Graph, trace
from ..graph.runtime.compiled import runner_of
from ..graph.tracing.selections import for_a_compiler
from . import editions


class Model(Composite):
    """A program of any ops, batched by batching each of them."""

    def batch(self, in_axes: Axes, *inputs: Array) -> tuple[Any, int]:
        return vmap(self.expand, in_axes)(*inputs), 0


class Function(Model):
    """A plain function of ops, from arrays to one array or a tuple. Tracing gives its shapes."""

    function: Callable[..., Any]
    edition: int = 0
    """Differs once something in the function's closure or globals has changed, as its traces do."""

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Function:
        return cls(function, next(editions.numbers))

    def current(self) -> Function:
        """This op, or a later edition if what the function reads has changed since its trace."""
        latest = self._latest[0] if self._latest else self
        if latest.is_stale():
            self._latest[:] = [latest := Function.of(self.function)]
        return latest

    def is_stale(self) -> bool:
        if not self._surroundings:
            self._surroundings.append(Surroundings(self.function))
        return not self._surroundings[0].unchanged()

    @functools.cached_property
    def _latest(self) -> list[Function]:
        return []

    @functools.cached_property
    def _surroundings(self) -> list[Surroundings]:
        return []

    def traced(self, specs: Sequence[Spec]) -> Call:
        return trace(lambda *inputs: self.expand(*inputs), *specs).as_op()

    def infer_outputs(self, *specs: Spec) -> Any:
        several = []

        def noted(*inputs: Array) -> tuple[Array, ...]:
            result = self.function(*inputs)
            several.append(isinstance(result, tuple | list))
            return _arrays(result)

        outputs = tuple(value.spec for value in trace(noted, *specs).output_values)
        return outputs if several[0] else outputs[0]

    def expand(self, *inputs: Array) -> tuple[Array, ...]:
        return _arrays(self._called(private(inputs)))

    def _called(self, inputs: Sequence[Array]) -> Any:
        if all(map(has_data, inputs)):
            return self.function(*inputs)
        token = for_a_compiler.set(True)
        try:
            result, surroundings = Surroundings.of(lambda: self.function(*inputs), self.function)
        finally:
            for_a_compiler.reset(token)
        self._surroundings[:] = [surroundings]
        return result


def _arrays(result: Any) -> tuple[Array, ...]:
    outputs = result if isinstance(result, tuple | list) else (result,)
    return tuple(as_value(y, "A result of the function") for y in outputs)


class Inlined(Model):
    """A graph's `Call` that also takes inputs by name, and weights."""

    op: Call

    def infer_outputs(self, *specs: Spec) -> Any:
        return hooks.infer(self.op, specs)

    def expand(self, *inputs: Array) -> tuple[Array, ...]:
        return hooks.as_tuple(self.op.expand(*inputs))

    def with_arguments(
        self, inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Inlined, list[Any]]:
        """The op and the inputs for a call such as `f(x, y=y, weights={"w": w})`."""
        graph, named = self.op.graph, dict(named)
        weights = named.pop("weights", None)
        following = [value.name for value in graph.input_values[len(inputs) :]]
        if len(inputs) > len(graph.input_values) or named.keys() != set(following):
            expected = [value.name or i for i, value in enumerate(graph.input_values)]
            raise InputError(
                f"{graph.label} expects the inputs {expected}, got {len(inputs)} by position "
                f"and {list(named)} by name."
            )
        inputs = [*inputs, *(named[name] for name in following)]
        if weights is None:
            return self, inputs
        if not isinstance(weights, Mapping) or not weights.keys() <= graph.weights.keys():
            got = list(weights) if isinstance(weights, Mapping) else type(weights).__name__
            raise InputError(
                f"{graph.label}: weights must be a dict with keys from {list(graph.weights)}, "
                f"got {got}."
            )
        names = tuple(name for name in graph.weights if name in weights)
        return _with_weights(graph, names), [*inputs, *(weights[name] for name in names)]

    def input_dtypes(self, given: Sequence[Any]) -> list[np.dtype[Any]]:
        """A Python number takes the dtype that the graph declares, if it is of that kind."""
        return [
            x if isinstance(x, np.dtype) else np.result_type(declared.dtype, x)
            for x, declared in zip(given, self.op.graph.input_values, strict=True)
        ]


@functools.lru_cache(maxsize=16)
def _with_weights(graph: Graph, names: tuple[str, ...]) -> Inlined:
    return Inlined(Call(cast(Graph, runner_of(graph).variant(names))))
