"""Ops made of other ops, each of which a framework calls as one op."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.calling import hooks
from ..core.calling.call import bind
from ..core.calling.context import Context
from ..core.errors import hook_error
from ..core.op.function import UserFunction
from ..core.spec import Spec
from ..core.tracing.tensor import Tensor, has_data
from ..grad.batching import Axes, vmap
from ..grad.loops import Mapped
from ..grad.rule_ops import Composite
from ..grad.rules import only
from ..grad.tape import Tape

__all__: list[str] = []


class TapedComposite(Composite):
    """A composite whose state is its tape, so that a gradient does not run its ops again."""

    def forward(self, ctx: Context, *inputs: Array) -> tuple[Array, ...]:
        if not any(ctx.needs_grad):
            return self.expand(*inputs)
        with Tape() as tape:
            watched = tape.watch_where(inputs, ctx.needs_grad)
            outputs = self.expand(*watched)
        ctx.state = tape, watched, outputs
        return tuple(y._value if tape.owns(y) else y for y in outputs)

    def backward(self, ctx: Context, *cotangents: Array) -> tuple[Array | None, ...]:
        if ctx.higher_order:
            return super().backward(ctx, *cotangents)
        tape, watched, outputs = ctx.state
        seeds = only(cotangents, ctx.has_grad)
        return tuple(tape.sweep(outputs, seeds, watched, release=False))


class Vmapped(TapedComposite):
    """`op` under `co.vmap`, for an op that has a `batch` hook."""

    op: UserFunction
    in_axes: Axes

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        batched = tuple(axis == 0 for axis in self.in_axes)
        return hooks.as_tuple(hooks.infer(Mapped(self.op, batched), specs))

    def expand(self, *inputs: Array) -> tuple[Array, ...]:
        return vmap(lambda *xs: hooks.as_tuple(bind(self.op, xs)), self.in_axes)(*inputs)


class Narrowed(TapedComposite):
    """`op`, with its outputs in narrower dtypes, for a framework that lacks the wide ones."""

    op: UserFunction
    dtypes: tuple[np.dtype[Any], ...]

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        wide = hooks.as_tuple(hooks.infer(self.op, specs))
        return tuple(Spec(s.shape, dtype) for s, dtype in zip(wide, self.dtypes, strict=True))

    def expand(self, *inputs: Array) -> tuple[Array, ...]:
        outputs = hooks.as_tuple(bind(self.op, inputs))
        if all(map(has_data, outputs)):  # what JAX traced is narrow already
            specs = hooks.infer(self.op, [Spec.of(x) for x in inputs])
            hooks.check_against_specs(self.op, outputs, hooks.as_tuple(specs))
        pairs = zip(outputs, self.dtypes, strict=True)
        narrow = tuple(y.astype(dtype, copy=False) for y, dtype in pairs)
        for i, (y, cast) in enumerate(zip(outputs, narrow, strict=True)):
            if y.dtype.kind in "iu" and not isinstance(y, Tensor) and (y != cast).any():
                message = f"output {i} does not fit in {cast.dtype}. Turn on jax_enable_x64."
                raise hook_error(self.op, "forward", message, "dtype")
        return narrow
