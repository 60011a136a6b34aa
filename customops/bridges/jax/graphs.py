"""A graph as a JAX program: primitive ops natively, `cond` and `scan` as JAX's, users' ops bridged.

Each node is one call of the primitive, so JAX differentiates the program by the ops' own rules.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...core.arrays import Array, distinct
from ...core.catalog.lowerings import lowering, lowering_of
from ...core.errors import TracingError
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.spec import Spec
from ...grad.primitives import StopGradient
from ...graph import Call, Checkpoint, Cond, Graph, Scan, While
from ...graph.control import subgraphs
from .. import calls
from .functions import canonical, cast
from .native import is_primitive
from .primitive import Mode, apply

Constant = Callable[[Array], Array]
"""Gives the JAX value of one of a graph's constant arrays."""


def embedded(data: Array) -> Array:
    """A constant as part of the program. A broadcast one stays as small as it is."""
    return jnp.broadcast_to(cast(distinct(data), data.dtype), data.shape)


class Translator:
    """Applies ops to JAX values, going inside those that hold graphs."""

    def __init__(self, mode: Mode, constant: Constant = embedded) -> None:
        self._mode, self._constant = mode, constant

    def call(self, op: UserFunction, values: Sequence[Array]) -> Sequence[Array]:
        if settings_of(op).composite and (lower := lowering_of("jax", op)):
            return lower(op, self._subgraph, *values)
        return apply(op, values, Mode.EITHER if is_primitive(op) else self._mode)

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        """The outputs of a pure graph whose inputs have known sizes."""
        values = dict(zip(graph.input_values, inputs, strict=True))
        for node in graph.nodes[len(inputs) :]:
            args = [values[arg] for arg in node.args]
            if node.op is not None:
                calls.require_known_sizes(node.op, node.specs, "JAX")
                outputs = self.call(node.op, args)
            elif node.kind == "constant":
                outputs = [self._constant(node.data)]
            elif node.kind == "size":
                raise TracingError(f"JAX needs each size beforehand, but {node.data} is unknown.")
            else:
                outputs = args
            values.update(zip(node.values, outputs, strict=True))
        return [values[output] for output in graph.output_values]

    def _subgraph(self, graph: Graph, values: Sequence[Array]) -> list[Array]:
        specs = as_declared(graph, values)
        return self.run(subgraphs.adapted(graph, specs).specialized(specs), values)


# The lowering of a composite gets a function that translates a graph, and JAX differentiates it.


@lowering("jax", Call)
def _call(op: Call, run: Any, *values: Array) -> Sequence[Array]:
    return run(op.graph, values)


@lowering("jax", StopGradient)
def _stop_gradient(op: StopGradient, run: Any, x: Array) -> Sequence[Array]:
    return [jax.lax.stop_gradient(x)]


@lowering("jax", Cond)
def _cond(op: Cond, run: Any, pred: Array, *operands: Array) -> Sequence[Array]:
    branches = (functools.partial(run, graph) for graph in (op.then_branch, op.else_branch))
    return jax.lax.cond(pred, *branches, operands)


@lowering("jax", Scan)
def scan(op: Scan, run: Any, *values: Array, loop: Any = jax.lax.scan) -> Sequence[Array]:
    n, m = op.carries, op.carries + op.sequences

    def step(carry: list[Array], row: list[Array]) -> Any:
        outputs = run(op.body, [*carry, *row, *values[m:]])
        return outputs[:n], outputs[n:]

    # In a long loop of small steps, XLA spends a fifth of its time on handing the carry on.
    is_small = len(op.body.nodes) <= 64 and all(
        node.op is None or (is_primitive(node.op) and not settings_of(node.op).composite)
        for node in op.body.nodes
    )
    unroll = 4 if is_small and len(values[n]) >= 256 else 1
    carry, ys = loop(step, list(values[:n]), list(values[n:m]), reverse=op.reverse, unroll=unroll)
    return [*carry, *ys]


@lowering("jax", Checkpoint)
def _checkpoint(op: Checkpoint, run: Any, *values: Array) -> Sequence[Array]:
    """The barrier keeps XLA from sharing the work with an earlier run of it, and its results."""
    return jax.checkpoint(functools.partial(run, op.graph))(jax.lax.optimization_barrier(values))  # type: ignore[no-untyped-call]


@lowering("jax", While)
def _while(op: While, run: Any, *values: Array) -> Sequence[Array]:
    init, constants = values[: op.carries], values[op.carries :]
    carry, count = jax.lax.while_loop(
        lambda state: run(op.test, [*state[0], *constants])[0],
        lambda state: (run(op.body, [*state[0], *constants]), state[1] + 1),
        (list(init), cast(0, "int64")),
    )
    return [*carry, count]


def as_declared(graph: Graph, values: Sequence[Array]) -> list[Spec]:
    """The values' Specs. Without x64, a 32-bit value stands for the 64-bit one that is declared."""
    return [
        Spec(x.shape, wanted.dtype if canonical(wanted.dtype) == x.dtype else x.dtype)
        for x, wanted in zip(values, graph.input_values, strict=True)
    ]
