"""Calling a graph: the checks and lowering that are done once per input shape, and state."""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...core import dims
from ...core.arrays import Array, freeze, read_only
from ...core.errors import InputError, TracingError
from ...core.spec import Spec
from ...core.tracing.tensor import Tensor
from ...grad import boundary
from ..ir import nodes
from ..ir.dataflow import Dataflow, UnknownNameError
from ..passes import optimizing
from ..tracing import symbolic
from . import arguments
from .interpreting import interpret
from .program import Program

__all__ = ["Compiled", "State"]

_BACKENDS = {"numpy": None, "jax": "customops.bridges.jax.backend"}
_CACHED_SHAPES = 64

Names = tuple[str, ...]
Function = Callable[..., Sequence[Array]]


class Lowered:
    """The graph for one input shape, and the back end's function for it."""

    def __init__(self, graph: Dataflow, lower: Callable[[Dataflow], Function]) -> None:
        self.graph, self._lower = graph, lower

    @functools.cached_property
    def run(self) -> Function:
        return self._lower(self.graph)


class Runner:
    """Runs one graph on one back end. With `state`, the variables' next values are outputs."""

    def __init__(self, graph: Dataflow, backend: str, state: bool = False) -> None:
        module = _BACKENDS[backend]
        self._lower = Program if module is None else importlib.import_module(module).lower
        self._graph, self._state = graph, state
        self._variants: dict[tuple[Names, Names], Dataflow] = {}
        self._lowered: dict[Any, Lowered] = {}

    def variant(self, weights: Names = (), held: Names = ()) -> Dataflow:
        """The pure graph, with symbolic sizes still. All shapes share its folded constants."""
        if (weights, held) not in self._variants:
            self._variants[weights, held] = optimizing.pure(self._graph, weights, held, self._state)
        return self._variants[weights, held]

    def lowered(self, values: Sequence[Any], weights: Names = (), held: Names = ()) -> Lowered:
        """What runs for the inputs, then the weights, then the variables: arrays or Specs."""
        key = weights, held, *[(x.shape, x.dtype) for x in values]
        found = self._lowered.get(key)
        if found is None:
            self.check(values, weights, held)
            specs = [Spec.of(value) for value in values]
            found = Lowered(optimizing.specialized(self.variant(weights, held), specs), self._lower)
            if len(self._lowered) >= _CACHED_SHAPES:
                self._lowered = dict(list(self._lowered.items())[1:])
            self._lowered[key] = found
        return found

    def specialized(self, specs: Sequence[Spec]) -> Any:
        return self.lowered(specs).graph

    def check(self, values: Sequence[Any], weights: Names, held: Names) -> None:
        graph = self._graph
        declared = [*graph.input_values, *(graph.weight_values[name] for name in weights)]
        declared += (graph.variables[key] for key in held)
        labels = [arguments.input_label(graph, i) for i in range(len(graph.input_values))]
        labels += (f"weight {name!r}" for name in weights)
        labels += (f"the state {key!r}, which reset() forgets," for key in held)
        if len(values) != len(declared):
            raise InputError(f"{graph.label} expects {len(declared)} inputs, got {len(values)}.")
        arguments.check(graph.label, labels, declared, values)

    def gather(
        self, inputs: Sequence[Any], named: Mapping[str, Any], weights: Any
    ) -> tuple[list[Array], Names]:
        """A call's inputs and weights as arrays or Tensors, and the weights' names."""
        declared = self._graph.input_values
        if (
            named
            or len(inputs) != len(declared)
            or not all(type(x) is np.ndarray and x.dtype.isnative for x in inputs)
        ):
            inputs = arguments.positional(self._graph, inputs, named)
        given = {} if weights is None else arguments.overrides(self._graph, weights)
        return [*map(read_only, inputs), *map(read_only, given.values())], tuple(given)

    def call(self, inputs: Sequence[Any], named: Mapping[str, Any], weights: Any) -> Any:
        values, names = self.gather(inputs, named, weights)
        return returned(self.apply(values, names))

    def run(self, values: Sequence[Array], weights: Names = (), held: Names = ()) -> list[Array]:
        """The back end's outputs for arrays."""
        return [np.asarray(y) for y in self.lowered(values, weights, held).run(*values)]

    def apply(self, values: Sequence[Array], weights: Names = ()) -> Sequence[Array]:
        """The outputs for arrays or Tensors. They may be read-only, or the inputs themselves."""
        if not any(isinstance(x, Tensor) for x in values):
            return self.run(values, weights)
        graph = self._graph
        if any(symbolic.GRAPHS.owns(symbolic.innermost(x)) for x in values):
            self.check(values, weights, ())
            if graph.variables:
                raise TracingError(
                    f"{graph.label} has state, which calling it inside another graph would lose. "
                    "Build on its outputs, and pass its sinks on."
                )
            varying = [*graph.input_values, *(graph.weight_values[name] for name in weights)]
            given = {old: symbolic.handle(new) for old, new in self._exported_weights.items()}
            return interpret(graph, given | dict(zip(varying, values, strict=True)))
        if all(dims.is_static(x.shape) for x in values):
            graph = self.lowered(values, weights).graph
        else:
            self.check(values, weights, ())
            graph = self.variant(weights)
        return interpret(graph, dict(zip(graph.input_values, values, strict=True)))

    @functools.cached_property
    def _exported_weights(self) -> dict[nodes.Value, nodes.Value]:
        """The weights as another graph holds them: once for all its calls of this one."""
        exported = {}
        for name, value in self._graph.weight_values.items():
            exported[value] = new = nodes.constant(value.node.data, name)
            new.node.soft_names = new.node.sealed = True
        return exported


def runner_of(graph: Dataflow) -> Runner:
    """The graph's own Runner on NumPy, which lives as long as it does."""
    return graph.__dict__.get("_runner") or graph.__dict__.setdefault(
        "_runner", Runner(graph, "numpy")
    )


def returned(outputs: Sequence[Array], are_own: bool = False) -> Any:
    results = outputs if are_own else boundary.results(outputs)
    return results[0] if len(results) == 1 else tuple(results)


class State(Mapping[str, Any]):
    """The variables of one compiled graph, by id. Reading gives read-only arrays.

    A variable whose initial value depends on the inputs reads as None until the first call.
    """

    def __init__(self, graph: Dataflow) -> None:
        self._graph = graph
        self.held: dict[str, Array] = {}
        self.lock = threading.RLock()

    def __iter__(self) -> Iterator[str]:
        return iter(self._graph.variables)

    def __len__(self) -> int:
        return len(self._graph.variables)

    def __getitem__(self, id: str) -> Array | None:
        initial = self._variable(id).node.args[0]
        if id in self.held:
            return self.held[id]
        try:
            source = self._graph.edited([initial], (), ())
        except InputError:  # it needs the inputs
            return None
        return freeze(runner_of(source).apply(())[0])

    def __setitem__(self, id: str, value: Any) -> None:
        self.update({id: value})

    def update(self, values: Mapping[str, Any]) -> None:
        """Set several variables, or none of them if one does not fit."""
        checked = {}
        for id, value in values.items():
            declared, what = self._variable(id), f"the value for {id!r}"
            array = arguments.converted(value, declared, f"state: {what}")
            arguments.check("state", [what], [declared], [array])
            checked[id] = freeze(array)
        with self.lock:
            self.held = self.held | checked

    def __repr__(self) -> str:
        return f"State({dict(self)!r})"

    def reset(self, id: str | None = None) -> None:
        """Forget one variable, or all, so that the next call starts from the initial value."""
        if id is not None:
            self._variable(id)
        with self.lock:
            self.held = {k: v for k, v in self.held.items() if id not in (None, k)}

    def _variable(self, id: str) -> nodes.Value:
        if id not in self._graph.variables:
            raise UnknownNameError(f"state: there is no id {id!r}. The ids are {list(self)}.")
        return self._graph.variables[id]


class Compiled:
    """A graph that is ready to run. Call it like the graph; `state` lasts between the calls."""

    def __init__(self, graph: Any, backend: str) -> None:
        if not isinstance(backend, str) or backend not in _BACKENDS:
            raise InputError(f"compile: backend must be one of {list(_BACKENDS)}, got {backend!r}.")
        self.graph, self.backend = graph, backend
        self._state = State(graph)
        self._runner = Runner(graph, backend, state=True)
        self._runner.variant()

    @property
    def state(self) -> State:
        return self._state

    @property
    def optimized(self) -> Any:
        """What runs: the graph with constants folded and repeated work shared."""
        return self._runner.variant()

    def reset(self, id: str | None = None) -> None:
        """Forget one variable, or all."""
        self._state.reset(id)

    def __call__(self, /, *inputs: Any, weights: Any = None, **named: Any) -> Any:
        values, names = self._runner.gather(inputs, named, weights)
        ids = self.graph.variables
        if any(isinstance(x, Tensor) for x in values):
            if not ids:
                return returned(self._runner.apply(values, names))
            raise TracingError(
                "A compiled graph with state cannot be called inside a transform, since no "
                "derivative can follow the state. Make the state an input, or call the graph."
            )
        are_own = self.backend == "jax"  # it hands its buffers over
        if not ids:
            return returned(self._runner.run(values, names), are_own)
        state = self._state
        with state.lock:
            held = tuple(key for key in ids if key in state.held)
            values += (state.held[key] for key in held)
            outputs = self._runner.run(values, names, held)
            updated = dict(zip(ids, map(freeze, outputs[-len(ids) :]), strict=True))
            result = returned(outputs[: -len(ids)], are_own)
            state.held = updated
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.graph, self.backend), self._state.held

    def __setstate__(self, held: dict[str, Array]) -> None:
        self._state.update(held)

    def __repr__(self) -> str:
        return f"<Compiled for {self.backend}: {self.graph!r}>"
