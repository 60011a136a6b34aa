"""Graphs inside ops: recording a function body as one, and running and differentiating it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core import dims
from ...core.arrays import Array, refuse_own_arithmetic
from ...core.calling.rules import Derivatives
from ...core.dims.solving import unbound
from ...core.errors import InputError, TracingError, count
from ...core.spec import FLOATING, Spec
from ...core.tracing.constants import ready
from ...core.tracing.memory import private
from ...core.tracing.tensor import Tensor, as_value, full, is_stray
from ...grad import forward
from ...grad.primitives import StopGradient
from ...grad.recording import tape
from ..graph import Graph
from ..ir import nodes, structure
from ..ir.nodes import Value
from ..ir.sizes import fits, learn, map_sizes
from ..passes import editing
from ..runtime.compiled import runner_of
from ..tracing import symbolic
from ..tracing.symbolic import Recorder, Symbolic

NUMBERS = (int, float, complex)


class Stage(Recorder):
    """Records a function body. Each outer Tensor that it uses becomes one more parameter."""

    fences = True

    def __init__(self) -> None:
        super().__init__()
        self._captured: dict[Any, tuple[Array, Value]] = {}
        self._start = nodes.parameter(Spec(())).node.serial

    @contextlib.contextmanager
    def active(self) -> Iterator[Stage]:
        with self, symbolic.recording(self):
            yield self

    def check_alive(self) -> None:
        if not self.alive:
            raise TracingError(
                "A Tensor from inside a cond or a scan was used after it had returned, or one from "
                "inside a while_loop, a checkpoint or a jit. Return it from that function instead."
            )

    def wrap(self, value: Value) -> Symbolic:
        return Symbolic(self, value)

    def value_of(self, x: Array) -> Value:
        return self.capture(x) if isinstance(x, Tensor) else super().value_of(x)

    def capture(self, x: Array) -> Value:
        """The value that stands for a Tensor, or for an array that must stay an operand."""
        if isinstance(x, Tensor):
            x._trace.check_alive()
            x = x._held()
        if self.owns(x):
            return x._value
        key = x._value if isinstance(x, Symbolic) else id(x)
        if key not in self._captured:
            self._captured[key] = x, nodes.parameter(Spec.of(x))
        return self._captured[key][1]

    def has_missed(self, x: Array) -> bool:
        """Whether an outer Tensor may have been computed by the body, in a thread of its own."""
        inner = symbolic.innermost(x)
        return is_stray(x) and (not isinstance(inner, Symbolic) or inner.node.serial > self._start)

    def close(
        self, bodies: Sequence[Sequence[Value]], parameters: Sequence[Value] = ()
    ) -> tuple[list[Graph], list[Array]]:
        """A graph for each list of outputs, and the outer values that follow `parameters`.

        An outer size that no argument has comes in as the shape of an array that takes no memory.
        """
        pairs = list(self._captured.values())
        walks = [structure.upstream(body, parameters, self._start)[0] for body in bodies]
        used = {node for walk in walks for node in walk}
        pairs = [(x, value) for x, value in pairs if value.node in used]
        inputs = [*parameters, *(value for _, value in pairs)]
        missing = set().union(*(structure.upstream(b, inputs, self._start)[1] for b in bodies))
        carriers = [Spec((dims.named(name),), bool) for name in sorted(missing)]
        inputs += map(nodes.parameter, carriers)
        operands = [*(x for x, _ in pairs), *(full(spec, 0) for spec in carriers)]
        return [Graph(body, inputs) for body in bodies], operands


def as_operands(leaves: Sequence[Any], partners: Sequence[Any], what: str) -> list[Array]:
    """Arrays or Tensors. A Python float takes the precision of the floating `partners`."""
    for x in leaves:
        refuse_own_arithmetic(x, what)
    values = [x for x in partners if isinstance(x, np.ndarray | np.generic | Tensor)]
    floating = [np.empty(0, x.dtype).real.dtype for x in values if x.dtype.kind in FLOATING]
    return [
        np.array(x, np.result_type(*floating, x))
        if type(x) in (float, complex)
        else _held(as_value(dims.as_operand(x) if isinstance(x, dims.Dim) else x, what))
        for x in leaves
    ]


def _held(value: Array) -> Array:
    return value._held() if isinstance(value, Tensor) else value


def lent(value: Array) -> Array:
    """An operand for a user's function, which may write to it without touching the caller's."""
    return private(value) if isinstance(value, Tensor) else ready(value.copy("K"))


def adapted(graph: Graph, specs: Sequence[Any]) -> Graph:
    """`graph`, or its copy for inputs that an edit of the outer graph has changed."""
    declared = graph.input_values
    if len(specs) != len(declared):
        raise InputError(f"the graph takes {count(len(declared), 'input')}, got {len(specs)}.")
    key = tuple([(x.shape, x.dtype) for x in specs])
    cache: dict[Any, Graph | None] = graph.__dict__.setdefault("_adapted", {})
    found = cache.get(key, ...)
    if found is ...:
        sizes = learn(declared, specs, {})
        pairs = zip(declared, specs, strict=True)
        suits = all(old.dtype == new.dtype and fits(old, new, sizes) for old, new in pairs)
        found = None if suits else editing.retyped(graph, list(map(Spec.of, specs)), "a subgraph")
        if len(cache) >= 64:
            cache.clear()
        cache[key] = found
    return graph if found is None else found


def inferred(graph: Graph, specs: Sequence[Spec]) -> tuple[Spec, ...]:
    """The outputs' Specs. No node is looked at, so a branch may suit only the sizes it runs at."""
    graph = adapted(graph, specs)
    sizes = learn(graph.input_values, specs, {})

    def outside(size: dims.Dim) -> dims.Size:
        return dims.unknown() if unbound(size, sizes) else dims.substitute(size, sizes)

    return tuple(map_sizes(value.spec, outside) for value in graph.output_values)


def apply(graph: Graph, values: Sequence[Array]) -> Sequence[Array]:
    """The outputs, for arrays or Tensors."""
    return runner_of(adapted(graph, values)).apply(list(map(_held, values)))


def dependencies(graph: Graph) -> list[set[int]]:
    """For each output, the inputs from which a derivative can reach it."""
    masks = {value: 1 << i for i, value in enumerate(graph.input_values)}
    for node in graph.nodes[len(masks) :]:
        mask = 0
        for arg in () if isinstance(node.op, StopGradient) else node.args:
            mask |= masks[arg] if arg.dtype.kind in FLOATING else 0
        masks.update(dict.fromkeys(node.values, mask))
    places = range(len(graph.input_values))
    return [
        {i for i in places if masks[y] >> i & 1 and y.dtype.kind in FLOATING}
        for y in graph.output_values
    ]


def reached(body: Graph, n: int, needs_grad: Sequence[bool], has_grad: Sequence[bool]) -> Any:
    """Of a loop with `n` carries: the body's inputs and outputs between the two masks."""
    sources = dependencies(body)
    moving = {i for i, needed in enumerate(needs_grad) if needed}
    wanted = {i for i, has in enumerate(has_grad) if has}
    for _ in range(n):  # a carry links each step's output to the next one's input
        moving |= {i for i in range(n) if sources[i] & moving}
        wanted |= {i for j in wanted for i in sources[j] if i < n}
    useful = {i for j in wanted for i in sources[j]} | (wanted & set(range(n)))
    inputs = [i in moving and i in useful for i in range(len(needs_grad))]
    others = [i in wanted and bool(sources[i] & moving) for i in range(n, len(sources))]
    return inputs, inputs[:n] + others


def pull(
    graph: Graph, inputs: Sequence[Array], needs_grad: Sequence[bool], cotangents: Derivatives
) -> list[Array | None]:
    """The gradient of each input that needs one, and None for the others."""
    with tape.Tape() as trace:
        watched = trace.watch_where(list(map(_held, inputs)), needs_grad)
        outputs = apply(graph, watched)
    seeds = [
        g if g is None or g.shape == y.shape else g.reshape(y.shape)
        for g, y in zip(map(_held, cotangents), outputs, strict=True)
    ]
    gradients = trace.sweep(outputs, seeds, watched, release=True)
    return _filled(gradients, inputs, needs_grad)


def push(
    graph: Graph, inputs: Sequence[Array], tangents: Derivatives, wanted: Sequence[bool]
) -> tuple[list[Array], list[Array | None]]:
    """The outputs, and the tangent of each that is wanted."""
    with forward.Duals() as trace:
        duals = apply(graph, list(map(trace.wrap, map(_held, inputs), map(_held, tangents))))
    outputs = list(map(trace.unwrapped, duals))
    found = [trace.tangent(y) if want else None for y, want in zip(duals, wanted, strict=True)]
    return outputs, _filled(found, outputs, wanted)


def _filled(
    found: Derivatives, likes: Sequence[Array], wanted: Sequence[bool]
) -> list[Array | None]:
    return [
        full(Spec.of(like), 0) if want and value is None else value
        for value, like, want in zip(found, likes, wanted, strict=True)
    ]
