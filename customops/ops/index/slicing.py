"""Basic indexing: ints, slices and new axes. Reading and writing are each other's transposes.

An `index` attribute is a tuple of ints, slices and None, without an ellipsis. Its ints may be
symbolic sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape
from ..common.batching import InAxes, with_batch_axis
from ..common.layout import Shape, Size, exceeds
from ..common.verifying import COMPLEX, Examples, Rng

Basic = tuple[Any, ...]
EVERYTHING = slice(None)


def slice_length(part: slice, length: Size) -> Size:
    """How many of `length` entries a slice selects. Equal counts get equal expressions."""
    start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
    if step == 0:
        raise co.IndexingError("the step of a slice cannot be zero.")
    if start is stop is None and step in (1, -1):
        return length
    if co.dims.is_static((start, stop, step, length)):
        return len(range(*part.indices(length)))
    if step < 0:  # the same entries, counted from the other end
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
        step = -step
    skipped, start_at_end = (0, False) if start is None else _distance(start, length)
    reach, stop_at_end = (0, True) if stop is None else _distance(stop, length)
    match start_at_end, stop_at_end:
        case False, False:
            span = co.dims.minimum(reach, length) - skipped
        case False, True:
            span = length - reach - skipped
        case True, True:
            span = co.dims.minimum(skipped, length) - reach
        case _:
            span = co.dims.minimum(reach, length) - co.dims.maximum(length - skipped, 0)
    return (co.dims.maximum(span, 0) + step - 1) // step


def _distance(bound: Size, length: Size) -> tuple[Size, bool]:
    """How far a slice's bound is from an end of the axis, and whether that is the far end."""
    try:
        return (bound, False) if bound >= 0 else (-bound, True)
    except co.TracingError:  # its sign is known only when the graph runs
        return co.dims.maximum(bound + exceeds(0, bound) * length, 0), False


def sliced_shape(shape: Shape, index: Basic) -> Shape:
    """The shape of `x[index]`."""
    result, axis = [], 0
    for item in index:
        if item is None:
            result.append(1)
            continue
        if axis == len(shape):
            raise co.IndexingError(f"too many indices for shape {shape}.")
        size = shape[axis]
        if isinstance(item, slice):
            result.append(slice_length(item, size))
        elif (
            not isinstance(item, co.dims.Dim)
            and not isinstance(size, co.dims.Dim)
            and not -size <= item < size
        ):
            raise co.IndexingError(f"index {item} is out of range for axis {axis} of {shape}.")
        axis += 1
    return (*result, *shape[axis:])


class _Sliced(co.UserFunction):
    index: Basic = ()
    keeps = ()
    checks = COMPLEX

    def _check_fit(self, shape: Shape, values: Shape) -> None:
        if values != (expected := self.selected(shape)):
            check_shape("values", values, expected, "that of what the index selects")

    def selected(self, shape: Shape) -> Shape:
        """The shape of `x[index]`. A loop asks for the same one again and again."""
        if not co.dims.is_static(shape):
            return sliced_shape(shape, self.index)
        if shape not in self._shapes:
            self._shapes[shape] = sliced_shape(shape, self.index)
        return self._shapes[shape]

    @functools.cached_property
    def _shapes(self) -> dict[Shape, Shape]:
        return {}

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield cls((-1, None, slice(None, None, -2)))


@co.register("slice")
@co.traits(selects=True, linear="together")
class Slice(_Sliced):
    """`x[index]`. The gradient is the cotangent, written into zeros."""

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(sliced_shape(x.shape, self.index), x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        try:
            return x[(*self.index, ...)]
        except (IndexError, ValueError):
            sliced_shape(x.shape, self.index)
            raise

    def backward(self, ctx: co.Context, g: Array) -> Array:
        if not ctx.higher_order:
            return co.Patch(self.index, g)
        return Unslice(self.index, ctx.specs[0].shape)(g)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        sliced_shape(x.shape[1:], self.index)
        return x[(EVERYTHING, *self.index)], 0

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(2, 3, 4)),)


@co.register("unslice")
@co.traits(moves=True, linear="together")
class Unslice(_Sliced):
    """Zeros of `shape`, with `values` at `index`."""

    shape: Shape = (2, 3)

    def infer_outputs(self, values: co.Spec) -> co.Spec:
        self._check_fit(self.shape, values.shape)
        return co.Spec(self.shape, values.dtype)

    def forward(self, ctx: co.Context, values: Array) -> Array:
        result = np.zeros(self.shape, values.dtype)
        result[self.index] = values
        return result

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g[self.index]

    def batch(self, in_axes: InAxes, values: Array) -> tuple[Array, int]:
        return Unslice((EVERYTHING, *self.index), (values.shape[0], *self.shape))(values), 0

    def reference(self, values: Array) -> Array:
        import jax.numpy as jnp

        return jnp.zeros(self.shape, values.dtype).at[self.index].set(values)

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=sliced_shape(self.shape, self.index)),)


@co.register("set_slice")
@co.traits(selects=True, overwrites=True)
class SetSlice(_Sliced):
    """`x`, with `values` in place of `x[index]`. What was overwritten gets no gradient."""

    def infer_outputs(self, x: co.Spec, values: co.Spec) -> co.Spec:
        self._check_fit(x.shape, values.shape)
        return x

    def forward(self, ctx: co.Context, x: Array, values: Array) -> Array:
        self._check_fit(x.shape, values.shape)
        result = co.overwritable(x)
        result[self.index] = values
        return result

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        if ctx.higher_order or not ctx.needs_grad[0]:
            return co.at(g)[self.index].set(0) if ctx.needs_grad[0] else None, g[self.index]
        written, rest = g[(*self.index, ...)].copy(), co.overwritable(g)
        rest[self.index] = 0
        return rest, written

    def batch(self, in_axes: InAxes, x: Array, values: Array) -> tuple[Array, int]:
        return SetSlice((EVERYTHING, *self.index))(*with_batch_axis(in_axes, x, values)), 0

    def reference(self, x: Array, values: Array) -> Array:
        import jax.numpy as jnp

        return jnp.asarray(x).at[self.index].set(values)

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=(2, 3)), rng.normal(size=sliced_shape((2, 3), self.index))
