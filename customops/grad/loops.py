"""Derivatives of a call that runs row by row, and the op with which `vmap` falls back on a loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.calling import hooks
from ..core.calling.context import Context
from ..core.calling.rows import Rows
from ..core.catalog.registry import create, register
from ..core.op.checks import Checks
from ..core.op.function import UserFunction
from ..core.spec import Spec
from . import derivatives
from .rules import Derivatives, only

__all__: list[str] = []


def pull_rows(op: UserFunction, ctx: Context, rows: Rows, cotangents: Derivatives) -> Derivatives:
    calls = zip(_contexts(op, ctx, rows), rows.split_outputs(cotangents), strict=True)
    gradients = [derivatives.pull(op, row_ctx, row) for row_ctx, row in calls]
    return [
        rows.join_gradients(i, [row[i] for row in gradients]) if needed else None
        for i, needed in enumerate(ctx.needs_grad)
    ]


def push_rows(
    op: UserFunction, ctx: Context, rows: Rows, tangents: Derivatives, wanted: tuple[bool, ...]
) -> Derivatives:
    calls = zip(_contexts(op, ctx, rows), rows.split_inputs(tangents), strict=True)
    results = [derivatives.push(op, row_ctx, row, wanted) for row_ctx, row in calls]
    return [rows.join([row[i] for row in results]) for i in range(len(wanted))]


def _contexts(op: UserFunction, ctx: Context, rows: Rows) -> Sequence[Context]:
    if not derivatives.is_traced(ctx):
        return ctx.state
    placeholders = [np.broadcast_to(np.zeros((), dtype), s) for s, dtype in ctx._output_types]
    outputs = rows.split_outputs(ctx._outputs or placeholders)
    return [
        derivatives.context(op, row_inputs, row_outputs, ctx.needs_grad)
        for row_inputs, row_outputs in zip(rows.split_inputs(ctx.inputs), outputs, strict=True)
    ]


@register("mapped")
class Mapped(UserFunction):
    """`op` applied to each row of the inputs that `batched` marks, the others being shared."""

    op: UserFunction
    batched: tuple[bool, ...]

    checks = Checks(order=2)

    def infer_outputs(self, *specs: Spec) -> Any:
        size = specs[self.batched.index(True)].shape[0]
        pairs = zip(specs, self.batched, strict=True)
        rows = hooks.infer(self.op, [Spec(s.shape[int(b) :], s.dtype) for s, b in pairs])
        outputs = tuple(Spec((size, *spec.shape), spec.dtype) for spec in hooks.as_tuple(rows))
        return outputs if type(rows) is tuple else outputs[0]

    def forward(self, ctx: Context, *inputs: Array) -> Any:
        return hooks.forward_rows(self.op, ctx, self._rows(ctx))

    def backward(self, ctx: Context, *cotangents: Array) -> tuple[Array | None, ...]:
        given = only(cotangents, ctx.has_grad)
        return tuple(pull_rows(self.op, ctx, self._rows(ctx), given))

    def jvp(self, ctx: Context, *tangents: Array) -> tuple[Array | None, ...]:
        given = only(tangents, ctx.needs_grad)
        return tuple(push_rows(self.op, ctx, self._rows(ctx), given, ctx.has_grad))

    def _rows(self, ctx: Context) -> Rows:
        shapes = [shape for shape, _ in ctx._input_types]
        return Rows(shapes, [len(s) - b for s, b in zip(shapes, self.batched, strict=True)])

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        yield rng.normal(size=(4, 3)), rng.normal(size=3)

    @classmethod
    def variants(cls) -> Iterator[Mapped]:
        yield cls(create("multiply"), (True, False))
