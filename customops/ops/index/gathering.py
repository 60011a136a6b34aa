"""Reading and writing at integer indices. Gathering and scattering are each other's transposes.

The array's axes are `paired` ones, then one for each index, then the rest. The indices broadcast
together, and their first `paired` axes go with the array's, as in `np.take_along_axis`. So `vmap`
only has to pair one more axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape
from ..common.batching import InAxes, aligned_batches, with_batch_axis
from ..common.layout import Shape, along, full
from ..common.verifying import Examples, Rng, checks_on

_BLOCK = 1 << 15  # elements whose places are worked out at a time, so that they stay in the cache


class _Indexed(co.UserFunction):
    paired: int = 0
    keeps = ("inputs",)
    checks = checks_on(indices=co.domains.integers(0, 2))

    def gathered_shape(self, shape: Shape, indices: Sequence[Any]) -> Shape:
        """The shape of what `indices` select from an array of `shape`."""
        used = self.paired + len(indices)
        if used > len(shape):
            raise co.IndexingError(f"too many indices for shape {shape}.")
        shapes = [index.shape for index in indices]
        pairs = shape[: self.paired] + (1,) * (max(map(len, shapes)) - self.paired)
        try:
            return co.dims.broadcast_shapes(pairs, *shapes) + shape[used:]
        except co.ShapeError:
            listed = " and ".join(map(str, [pairs, *shapes] if self.paired else shapes))
            raise co.IndexingError(f"indices of shapes {listed} do not broadcast.") from None

    def _check_fit(self, shape: Shape, values: Any, indices: Sequence[Any]) -> None:
        expected = self.gathered_shape(shape, indices)
        check_shape("values", values.shape, expected, "that of what the indices select")

    def _complete(self, shape: Shape, indices: Sequence[Array]) -> tuple[Array, ...]:
        """The NumPy index that does the same."""
        ndim = max(index.ndim for index in indices)
        return (*(along(np.arange(shape[i]), i, ndim) for i in range(self.paired)), *indices)

    def _rows(self, shape: Shape, indices: Sequence[Array]) -> tuple[Array, tuple[int, int]]:
        """The row of each selection if the array is seen as a matrix, and that matrix's shape."""
        used = self.paired + len(indices)
        rows: Array = np.zeros((), np.intp)
        for index, size in zip(self._complete(shape, indices), shape, strict=False):
            rows = rows * size + _from_front(index, size)
        return rows, (math.prod(shape[:used]), math.prod(shape[used:]))

    def _example_indices(self) -> tuple[Array, ...]:
        first = np.array([[1, -1, 0, 1], [0, 2, 2, 1]])
        return (first,) if self.paired else (first // 2, np.array([2, 0, -1, 2]))

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls(0), cls(1))


def _from_front(index: Array, size: int) -> Array:
    """An index, checked and without negative entries."""
    low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
    if low < -size or high >= size:
        worst = low if low < -size else high
        raise co.IndexingError(f"index {worst} is out of range for an axis of size {size}.")
    index = index.astype(np.intp, copy=False)
    return np.where(index < 0, index + size, index) if low < 0 else index


@co.register("gather")
@co.traits(selects=True)
class Gather(_Indexed):
    """`x[indices]`. An entry that is read several times gets the sum of their cotangents."""

    def infer_outputs(self, x: co.Spec, *indices: co.Spec) -> co.Spec:
        return co.Spec(self.gathered_shape(x.shape, indices), x.dtype)

    def forward(self, ctx: co.Context, x: Array, *indices: Array) -> Array:
        try:
            return x[self._complete(x.shape, indices)]
        except IndexError:
            self.gathered_shape(x.shape, indices)
            self._rows(x.shape, indices)
            raise

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        x, *indices = ctx.inputs
        if not ctx.higher_order and 8 * g.size < x.size:  # for more, one flat pass is faster
            return co.Patch(self._complete(x.shape, indices), g), *[None] * len(indices)
        return ScatterAdd(self.paired, x.shape)(g, *indices), *[None] * len(indices)

    def batch(self, in_axes: InAxes, x: Array, *indices: Array) -> tuple[Array, int]:
        x = x[None] if in_axes[0] is None else x
        return Gather(self.paired + 1)(x, *aligned_batches(in_axes[-len(indices) :], *indices)), 0

    def reference(self, x: Array, *indices: Array) -> Array:
        import jax.numpy as jnp

        return jnp.asarray(x)[self._complete(x.shape, indices)]

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=(2, 3, 2)), *self._example_indices()


def _added_up(rows: Array, terms: Array, count: int) -> Array:
    """A matrix of `count` rows, to which each row of `terms` has been added."""
    result = np.zeros((count, terms.shape[1]), terms.dtype)
    target = result
    if terms.dtype.char in "fd" and terms.size and terms.shape[1] % 2 == 0:
        # As complex numbers, two elements take the time of one.
        pair = terms.dtype.char.upper()
        target, terms = result.view(pair), np.ascontiguousarray(terms).view(pair)
    width = terms.shape[1]
    for start in range(0, len(rows), step := _BLOCK // (width + 1) + 1):
        part = rows[start : start + step]
        places = part if width == 1 else part[:, None] * width + np.arange(width)
        # Only the 1-D form of `at` is fast.
        np.add.at(target.ravel(), places.ravel(), terms[start : start + step].ravel())
    return result


@co.register("scatter_add")
@co.traits(moves=True)
class ScatterAdd(_Indexed):
    """Zeros of `shape`, with `values` added at the indices."""

    shape: Shape = (2, 3, 2)

    def infer_outputs(self, values: co.Spec, *indices: co.Spec) -> co.Spec:
        self._check_fit(self.shape, values, indices)
        return co.Spec(self.shape, values.dtype)

    def forward(self, ctx: co.Context, values: Array, *indices: Array) -> Array:
        self._check_fit(self.shape, values, indices)
        rows, (count, width) = self._rows(self.shape, indices)
        terms = values.astype(np.float32) if values.dtype == np.float16 else values
        result = _added_up(rows.ravel(), terms.reshape(rows.size, width), count)
        return result.reshape(self.shape).astype(values.dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        indices = ctx.inputs[1:]
        return Gather(self.paired)(g, *indices), *[None] * len(indices)

    def batch(self, in_axes: InAxes, values: Array, *indices: Array) -> tuple[Array, int]:
        values = with_batch_axis(in_axes, values, *indices)[0]
        op = ScatterAdd(self.paired + 1, (values.shape[0], *self.shape))
        return op(values, *aligned_batches(in_axes[-len(indices) :], *indices)), 0

    def reference(self, values: Array, *indices: Array) -> Array:
        import jax.numpy as jnp

        index, start = self._complete(self.shape, indices), jnp.zeros((), values.dtype)
        if jnp.issubdtype(values.dtype, jnp.inexact):  # JAX drops what is out of range
            for i, size in zip(indices, self.shape[self.paired :], strict=False):
                wide = jnp.asarray(i).astype(int)
                start = jnp.where(jnp.any((wide < -size) | (wide >= size)), jnp.nan, start)
        return jnp.broadcast_to(start, self.shape).at[index].add(values)

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=(2, 4, 2)), *self._example_indices()


@co.register("scatter")
@co.traits(selects=True, overwrites=True)
class Scatter(_Indexed):
    """`x`, with `values` written at the indices. Of several writes to one place the last stays.

    Backward: scatter each write's own number; the writes that read theirs back get the cotangent
    """

    def infer_outputs(self, x: co.Spec, values: co.Spec, *indices: co.Spec) -> co.Spec:
        self._check_fit(x.shape, values, indices)
        return x

    def forward(self, ctx: co.Context, x: Array, values: Array, *indices: Array) -> Array:
        self._check_fit(x.shape, values, indices)
        rows, (count, width) = self._rows(x.shape, indices)
        result = np.asarray(co.overwritable(x), order="C")
        # NumPy writes in memory order, which for contiguous 1-D indices is their own order.
        result.reshape(count, width)[rows.ravel()] = np.ascontiguousarray(values).reshape(
            rows.size, width
        )
        return result

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        x, values, *indices = ctx.inputs
        if not ctx.higher_order:
            return *self._on_arrays(g, values.shape, indices), *[None] * len(indices)
        grad_x = grad_values = None
        if ctx.needs_grad[0]:
            grad_x = self(g, full(values.shape, 0, g.dtype), *indices)
        if ctx.needs_grad[1]:
            read, places = Gather(self.paired), x.shape[: self.paired + len(indices)]
            writes = self.gathered_shape(places, indices)
            numbers = np.cumsum(full(writes, 1, np.intp)).reshape(writes)
            stays = read(self(full(places, 0, np.intp), numbers, *indices), *indices) == numbers
            stays = stays.reshape(writes + (1,) * (x.ndim - len(places)))
            grad_values = np.where(stays, read(g, *indices), 0)
        return grad_x, grad_values, *[None] * len(indices)

    def _on_arrays(self, g: Array, shape: Shape, indices: Sequence[Array]) -> tuple[Array, Array]:
        """Both gradients, at the cost of the written elements if `g` may be overwritten."""
        rows, (count, width) = self._rows(g.shape, indices)
        rest = np.asarray(co.overwritable(g), order="C")
        matrix, written = rest.reshape(count, width), np.zeros((rows.size, width), g.dtype)
        places, from_end = np.unique(rows.ravel()[::-1], return_index=True)
        written[rows.size - 1 - from_end] = matrix[places]
        matrix[places] = 0
        return rest, written.reshape(shape)

    def batch(self, in_axes: InAxes, x: Array, values: Array, *indices: Array) -> tuple[Array, int]:
        x, values = with_batch_axis(in_axes, x, values, *indices)[:2]
        aligned = aligned_batches(in_axes[-len(indices) :], *indices)
        return Scatter(self.paired + 1)(x, values, *aligned), 0

    def reference(self, x: Array, values: Array, *indices: Array) -> Array:
        import jax.numpy as jnp

        if not values.size:
            return x
        if all(index.size == 1 for index in indices):  # so that no place is written twice
            return jnp.asarray(x).at[self._complete(x.shape, indices)].set(values)
        numbers = jnp.arange(values.size).reshape(values.shape)
        last = jnp.full(x.shape, -1).at[self._complete(x.shape, indices)].max(numbers)
        return jnp.where(last < 0, x, jnp.ravel(values)[last])

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=(2, 3, 2)), rng.normal(size=(2, 4, 2)), *self._example_indices()
