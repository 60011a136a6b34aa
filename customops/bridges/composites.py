"""Ops made of other ops, each of which a framework calls as one op."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.calling import hooks
from ..core.calling.call import bind
from ..core.errors import hook_error
from ..core.op.function import UserFunction
from ..core.spec import Spec
from ..core.tracing.tensor import Tensor, has_data
from ..grad.batching import Axes, vmap
from ..grad.composite import Composite
from ..grad.loops import Mapped


class Vmapped(Composite):
    """`op` under `co.vmap`, for an op that has a `batch` hook."""

    op: UserFunction
    in_axes: Axes

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        batched = tuple(axis == 0 for axis in self.in_axes)
        return hooks.as_tuple(hooks.infer(Mapped(self.op, batched), specs))

    def expand(self, *inputs: Array) -> tuple[Array, ...]:
        return vmap(lambda *xs: hooks.as_tuple(bind(self.op, xs)), self.in_axes)(*inputs)


class Narrowed(Composite):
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
