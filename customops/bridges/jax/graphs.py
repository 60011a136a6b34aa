"""A graph as a JAX program: built-in ops natively, `cond` and `scan` as JAX's, users' ops bridged.

Each node is one call of the primitive, so JAX differentiates the program by the ops' own rules.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...core.arrays import Array, distinct
from ...core.errors import TracingError
from ...core.op.function import UserFunction
from ...core.spec import Spec
from ...grad.primitives import StopGradient
from ...graph import Call, Cond, Graph, Scan
from ...graph.control import subgraphs
from .. import calls
from .functions import canonical, cast
from .native import is_built_in
from .primitive import Mode, apply

__all__: list[str] = []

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
        if isinstance(op, Call):
            return self._subgraph(op.graph, values)
        if isinstance(op, Cond):
            return self._cond(op, *values)
        if isinstance(op, Scan):
            return self._scan(op, values)
        if isinstance(op, StopGradient):
            return [jax.lax.stop_gradient(values[0])]
        native = self._mode is Mode.HOST and is_built_in(op)
        return apply(op, values, Mode.EITHER if native else self._mode)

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

    def _cond(self, op: Cond, pred: Array, *operands: Array) -> Sequence[Array]:
        return jax.lax.cond(
            pred,
            lambda *xs: self._subgraph(op.then_branch, xs),
            lambda *xs: self._subgraph(op.else_branch, xs),
            *operands,
        )

    def _scan(self, op: Scan, values: Sequence[Array]) -> Sequence[Array]:
        n, m = op.carries, op.carries + op.sequences

        def step(carry: list[Array], row: list[Array]) -> Any:
            outputs = self._subgraph(op.body, [*carry, *row, *values[m:]])
            return outputs[:n], outputs[n:]

        carry, ys = jax.lax.scan(step, list(values[:n]), list(values[n:m]), reverse=op.reverse)
        return [*carry, *ys]


def as_declared(graph: Graph, values: Sequence[Array]) -> list[Spec]:
    """The values' Specs. Without x64, a 32-bit value stands for the 64-bit one that is declared."""
    return [
        Spec(x.shape, wanted.dtype if canonical(wanted.dtype) == x.dtype else x.dtype)
        for x, wanted in zip(values, graph.input_values, strict=True)
    ]
