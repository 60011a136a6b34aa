"""A callback as a pure function: its graph, and the outer Tensors that it uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array, read_only
from ...core.catalog.registry import register
from ...core.errors import (
    CustomOpsError,
    NotDifferentiableError,
    TracingError,
    label,
    registered_name,
)
from ...core.op.immutable import attributes_of
from ...core.op.traits import traits_of
from ...core.spec import FLOATING, Spec
from ...core.tracing.memory import private
from ...core.tracing.tensor import Tensor, as_value
from ...grad import boundary, stop_gradient
from ..graph import Graph
from ..ir import nodes
from ..ir.nodes import Node, Value
from ..runtime.compiled import runner_of
from ..runtime.scalars import on_floats
from ..tracing import symbolic
from ..tracing.symbolic import Symbolic, handle
from .calls import GraphOp, example_inputs
from .subgraphs import Stage, apply, inferred

__all__ = ["closure"]

_MOST_BRANCHES, _MOST_PATHS, _SMALL = 24, 128, 1000
_NEEDS_VALUES = (
    "A solver's callback loops on a value, converts one to an int or has very many branches. That "
    "needs values, which vmap, a graph and an enclosing solver do not have yet. Use np.where, "
    "np.interp or co.while_loop."
)
_STEPS: dict[str | None, Callable[..., Array]] = {
    **{
        name: getattr(np, name)
        for name in ("floor", "ceil", "trunc", "rint", "sign", "floor_divide")
    },
    "heaviside": lambda x, y: np.sign(x),
    "remainder": np.floor_divide,
    "fmod": lambda x, y: np.trunc(x / y),
    "modf": np.trunc,
    "copysign": lambda x, y: np.signbit(y),
    "arctan2": lambda x, y: np.signbit(x),
}
"""For each op whose floating result can jump: a function of its inputs that changes there."""


@register("recorded")
class Recorded(GraphOp):
    """A pure function of a callback's arguments and then of the Tensors that it closed over."""

    graph: Graph
    outcomes: tuple[Array, ...] = ()
    """What each `if` and `int()` of the callback got from a Tensor when it was recorded."""

    def __post_init__(self) -> None:
        self._check_graphs(self.graph)

    def infer_outputs(self, *specs: Spec) -> Spec:
        return inferred(self.graph, specs)[0]

    def expand(self, *inputs: Array) -> Array:
        return self.checked(*inputs)[0]

    __call__ = expand  # a solver calls it very often, and never as one node

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        yield example_inputs(self.graph.input_values, rng)

    @classmethod
    def variants(cls) -> Iterator[Recorded]:
        yield closure(lambda x: x * np.sin(x), Spec(2))[0]

    def checked(self, *inputs: Array) -> tuple[Array, Array]:
        """The result, and whether the callback would take the recorded path for these inputs."""
        result, *found = apply(self.graph, [read_only(as_value(x)) for x in inputs])
        same: Array = True
        for value, outcome in zip(found, self.outcomes, strict=True):
            same = same & np.all(value == outcome)
        return boundary.results([result])[0], same

    def repeated(self, *likes: Array | Spec, fixed: Sequence[Array] = ()) -> Callable[..., Array]:
        """The same function for plain arrays of these types, unchecked, to be called very often.

        Its last inputs are `fixed`, and what depends on those alone is computed once.
        """
        specs, fixed = list(map(Spec.of, likes)), [read_only(np.asarray(x)) for x in fixed]
        lowered = runner_of(self.graph).lowered([*specs, *map(Spec.of, fixed)])

        def on_arrays(*inputs: Array) -> Array:
            return np.array(lowered.run(*map(read_only, inputs), *fixed)[0])

        fastest = None if self.outcomes else on_floats(lowered.graph, on_arrays, fixed)
        if fastest is None and (fixed or self.outcomes):
            return closure(lambda *x: self(*x, *fixed), *specs)[0].repeated(*specs)
        run = fastest or on_arrays
        return lambda *inputs: run(*map(np.asarray, inputs))

    @property
    def is_small(self) -> bool:
        """Whether it is cheap to compare and to keep, and holds nothing that could change."""
        return (
            len(self.graph.nodes) <= _SMALL
            and all(
                traits_of(type(node.op)).primitive if node.op else node.specs[0].size <= _SMALL
                for node in self.graph.nodes
            )
            and not any(isinstance(node.op, GraphOp) for node in self.graph.nodes)
        )

    def switches(self, moving: Sequence[bool]) -> Callable[..., Sequence[Array]] | None:
        """A function of the same inputs, whose results change wherever this one can jump.

        It covers the comparisons and roundings that depend on the `moving` inputs. If there are
        none, it is None.
        """
        pairs = zip(self.graph.input_values, moving, strict=True)
        found = list(_switches(self.graph, {value for value, flag in pairs if flag}))
        graph = Graph(found, self.graph.inputs) if found else None
        return graph and (lambda *inputs: apply(graph, [read_only(np.asarray(x)) for x in inputs]))


def _switches(graph: Graph, moving: set[Value]) -> Iterator[Symbolic]:
    for node in graph.nodes:
        if not moving.intersection(node.args):
            continue
        moving.update(value for value in node.values if value.dtype.kind in FLOATING)
        yield from (handle(value) for value in node.values if value not in moving)
        name = registered_name(node.op) if node.op else None
        if name in _STEPS:
            yield _STEPS[name](*map(handle, node.args))
        elif name == "round":
            yield handle(Value(node))
        _check_inside(node)


def _check_inside(node: Node) -> None:
    for inner in attributes_of(node.op).values() if node.op else ():
        if isinstance(inner, Graph) and any(True for _ in _switches(inner, {*inner.input_values})):
            raise NotDifferentiableError(
                f"{label(node.op)} compares or rounds values inside, where a jump would go unseen. "
                "Write that part of the callback with np.where."
            )


class _Followed(Symbolic):
    """A value of a callback that is being recorded at known inputs, so Python can branch on it."""

    __slots__ = ()
    _trace: _Following

    def __bool__(self) -> bool:
        return bool(self._trace.outcome(self != 0 if self.dtype != bool else self))

    def __int__(self) -> int:  # type: ignore[override]
        return int(self._trace.outcome(self.astype(np.intp)))

    def __index__(self) -> int:  # type: ignore[override]
        return self._trace.outcome(self).__index__()


class _Following(Stage):
    def __init__(self, args: Sequence[Any], script: Sequence[bool] | None) -> None:
        """The `script` gives the first outcomes where there are no values. The others are True."""
        super().__init__()
        self.script = script
        self.args, self.parameters = args, [nodes.parameter(Spec.of(x)) for x in args]
        self.conditions: list[Value] = []
        self.outcomes: list[Array] = []

    def wrap(self, value: Value) -> Symbolic:
        return _Followed(self, value)

    def outer_write(self, born: float) -> None:
        raise TracingError(
            "A solver's callback writes to an array from outside it. The callback is recorded once "
            "for its derivative, so the write would not do what it seems to. Make that array "
            "inside the callback, or write to a copy."
        )

    def outcome(self, condition: Symbolic) -> Array:
        if self.script is None:
            found = self._evaluated(condition)
        elif condition.dtype != bool or condition.size != 1 or len(self.outcomes) == _MOST_BRANCHES:
            raise TracingError(_NEEDS_VALUES)
        else:
            found = np.array([*self.script, True][min(len(self.outcomes), len(self.script))])
        self.conditions.append(self.value_of(condition))
        self.outcomes.append(found)
        return found

    def _evaluated(self, condition: Symbolic) -> Array:
        (graph,), captured = self.close([[self.value_of(condition)]], self.parameters)
        with symbolic.recording(symbolic.GRAPHS):
            inputs = [*self.args, *stop_gradient(captured)]
        if any(isinstance(x, Spec | Tensor) for x in inputs):
            raise _NoValues
        return apply(graph, [read_only(as_value(x)) for x in inputs])[0]

    def follow(self, f: Callable[..., Array]) -> tuple[Recorded, list[Array]]:
        with self.active():
            result = f(*private(tuple(map(self.wrap, self.parameters))))
            value = self.value_of(as_value(result, "The result"))
        (graph,), captured = self.close([[value, *self.conditions]], self.parameters)
        return Recorded(graph, tuple(self.outcomes)), captured


class _NoValues(BaseException):
    """A callback branches where its values are not known. No handler of its own catches this."""


def _every_path(f: Callable[..., Array], specs: Sequence[Spec]) -> tuple[Recorded, list[Array]]:
    """`f` with both sides of each branch. A path on which it raises gives NaN."""
    paths: list[Any] = []
    failures: list[Any] = []
    scripts: list[list[bool]] = [[]]
    while scripts:
        if len(paths) + len(failures) == _MOST_PATHS:
            raise TracingError(_NEEDS_VALUES)
        stage = _Following(specs, script := scripts.pop())
        try:
            paths.append(stage.follow(f))
        except (ArithmeticError, AssertionError, RuntimeError, ValueError) as error:
            if isinstance(error, CustomOpsError) or isinstance(error.__cause__, CustomOpsError):
                raise
            failures.append(error)
        taken = list(map(bool, stage.outcomes))
        scripts += [[*taken[:i], False] for i in range(len(script), len(taken))]
    if not paths:
        raise failures[0]

    def merged(*args: Array) -> Array:
        found = [function.checked(*args, *captured) for function, captured in paths]
        if len({value.shape for value, _ in found}) > 1:
            raise TracingError("The shape of a callback's result depends on its branches.")
        total = found[0][0] if not failures else np.nan
        for value, applies in found[not failures :]:
            total = np.where(applies, value, total)
        return total

    return _Following(specs, None).follow(merged)


def closure(f: Callable[..., Array], *args: Array | Spec) -> tuple[Recorded, list[Array]]:
    """Record `f`, which returns one array, as `(function, captured)`.

    `function(*args, *captured)` is `f(*args)`. It is pure and holds no Tensor, so an op can keep
    it as an attribute and take `captured`, the outer Tensors that `f` uses, as inputs. Where
    `args` are arrays and not Specs, `f` may branch on values, and its path there is recorded.
    Without values, both sides of each `if` are.
    """
    try:
        return _Following(args, None).follow(f)
    except _NoValues:
        pass
    return _every_path(f, list(map(Spec.of, args)))
