"""Flipping, rolling and repeating."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import (
    as_shape,
    checked_axes,
    checked_int,
    ignoring,
    is_sequence,
    listed_axes,
    one_axis,
)
from ..common.batching import InAxes
from ..common.layout import Shape, Size, arange, sliced, with_rank, with_size
from ..common.sizes import positions
from ..common.values import cast
from ..common.verifying import Examples, Rng, checks_on
from ..index.taking import take
from .reshaping import Rearrangement


@co.implements(np.flip, views=True)
def _flip(m: Array, axis: Any = None) -> Array:
    axes = checked_axes(axis, m.ndim, "flip")
    return m[tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))]


@co.implements(np.flipud, views=True)
def _flipud(m: Array) -> Array:
    return _flip(m, 0)


@co.implements(np.fliplr, views=True)
def _fliplr(m: Array) -> Array:
    return _flip(m, 1)


@co.implements(np.rot90, views=True)
def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    if len(axes) != 2:
        raise co.InputError(f"rot90: expected two axes, got {axes}.")
    first, second = checked_axes(axes, m.ndim, "rot90")
    turns = checked_int(k, "rot90: k") % 4
    flipped = _flip(m, [(), second, (first, second), first][turns])
    return np.swapaxes(flipped, first, second) if turns % 2 else flipped


@co.implements(np.roll)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts = list(shift) if is_sequence(shift) else [shift]
    axes = listed_axes(axis, a.ndim, "roll")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise co.ShapeError(f"roll: got {len(shifts)} shifts for {len(axes)} axes.")
    pairs = zip(shifts * len(axes), axes * len(shifts), strict=True)
    for step, i in list(pairs)[: max(len(shifts), len(axes))]:
        if not isinstance(step, co.Tensor):
            step = checked_int(step, "roll: a shift")
        if isinstance(step, int) and abs(step) == 1:  # right for every size, and faster
            a = np.concatenate([sliced(a, i, -step), sliced(a, i, None, -step)], i)
        else:
            a = take(a, positions(a, i) - cast(step, np.intp), i, mode="wrap")
    return a


@co.register("tile")
@co.traits(moves=True)
class Tile(Rearrangement):
    """Along each axis, `outer` copies of the whole with `inner` copies of each entry.

    Backward: sum over the copies
    """

    outer: Shape = (2, 1, 1)
    inner: Shape = (1, 3, 1)

    def __post_init__(self) -> None:
        if any(isinstance(n, int) and n < 0 for n in self.outer + self.inner):
            raise co.InputError("a number of repeats cannot be negative.")

    def _unmerged(self, shape: Shape) -> tuple[list[Size], list[Size]]:
        """The input's and the output's shape, with an axis of its own for each set of copies."""
        triples = zip(self.outer, shape, self.inner, strict=True)
        axes = [(n, i == 1) for triple in triples for i, n in enumerate(triple) if n != 1]
        return [n if own else 1 for n, own in axes], [n for n, _ in axes]

    def _merged(self, shape: Shape) -> list[Size]:
        return list(map(math.prod, zip(self.outer, shape, self.inner, strict=True)))

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(self._merged(x.shape), x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        spaced, spread = self._unmerged(x.shape)
        return np.broadcast_to(x.reshape(spaced), spread).reshape(self._merged(x.shape))

    def backward(self, ctx: co.Context, g: Array) -> Array:
        spaced, spread = self._unmerged(ctx.specs[0].shape)
        return co.sum_to(g.reshape(spread), tuple(spaced)).reshape(ctx.specs[0].shape)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return Tile((1, *self.outer), (1, *self.inner))(x), 0


@co.implements(np.tile)
def _tile(A: Array, reps: Any) -> Array:
    counts = as_shape(reps, "tile")
    a = with_rank(co.as_value(A), len(counts))
    return Tile((1,) * (a.ndim - len(counts)) + counts, (1,) * a.ndim)(a)


@co.register("repeat_indices")
class RepeatIndices(co.UserFunction):
    """Each index of `counts`, as many times as its entry says."""

    signature = "(n)->(total)"
    keeps = ()
    checks = checks_on(["float64"], counts=co.domains.integers(0, 3))

    def infer_outputs(self, counts: co.Spec) -> co.Spec:
        return co.Spec((*counts.shape[:-1], None), np.intp)

    def forward(self, ctx: co.Context, counts: Array) -> Array:
        if np.any(counts < 0):
            raise co.InputError(f"a number of repeats cannot be negative, got {counts.min()}.")
        return np.repeat(np.arange(len(counts)), counts)

    def examples(self, rng: Rng) -> Examples:
        yield (np.array([2, 0, 1]),)


@co.implements(np.repeat)
def _repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = one_axis(a, axis, "repeat")
    if not isinstance(repeats, co.dims.Dim):
        counts = co.as_value(repeats, "repeat: repeats")
        fits = counts.shape in ((), (1,)) or co.dims.compatible(counts.shape, (a.shape[axis],))
        if not fits or (counts.dtype.kind in "fc" and counts.size != 0):
            raise co.ShapeError(
                f"repeat: expected one int or {a.shape[axis]} of them, got {counts.dtype} of "
                f"shape {counts.shape}."
            )
        if isinstance(counts, co.Tensor) or counts.size != 1:
            counts = co.broadcast_to(cast(counts, np.intp), (a.shape[axis],))
            return take(a, RepeatIndices()(counts), axis)
        repeats = int(counts.item())
    return Tile((1,) * a.ndim, with_size((1,) * a.ndim, axis, repeats))(a)


@co.implements(np.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    shape = co.Spec(as_shape(new_shape, "resize")).shape
    if a.size == 0:
        return np.zeros_like(a, shape=shape)
    return take(a, arange(math.prod(shape)), mode="wrap").reshape(shape)


@co.implements(np.lib.stride_tricks.sliding_window_view, views=True)
@ignoring("subok")
def _sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    what = "sliding_window_view"
    widths = as_shape(window_shape, what)
    axes = listed_axes(axis, x.ndim, what)
    if len(widths) != len(axes):
        raise co.ShapeError(f"{what}: got {len(widths)} window sizes for {len(axes)} axes.")
    for width, i in zip(widths, axes, strict=True):
        size = x.shape[i]
        if co.dims.is_static((size, width)) and not 0 <= width <= size:
            raise co.ShapeError(f"{what}: a window of {width} does not fit an axis of {size}.")
        windows = take(x, positions(x, i, 1 - width)[:, None] + arange(width), i)
        x = np.moveaxis(windows, i + 1, -1)
    return x
