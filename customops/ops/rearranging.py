"""Flipping, rolling and repeating, as compositions of indexing, broadcasting and reshaping."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ._common import (
    Examples,
    Rng,
    arange,
    as_shape,
    as_size,
    cast,
    checked_axes,
    checked_axis,
    checks_on,
    one_axis,
    sliced,
    with_rank,
    with_size,
)
from .indexing import take

__all__: list[str] = []


@co.implements(np.flip)
def _flip(m: Array, axis: Any = None) -> Array:
    axes = checked_axes(axis, m.ndim, "flip")
    return m[tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))]


@co.implements(np.flipud)
def _flipud(m: Array) -> Array:
    return _flip(m, 0)


@co.implements(np.fliplr)
def _fliplr(m: Array) -> Array:
    return _flip(m, 1)


@co.implements(np.rot90)
def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    if len(axes) != 2:
        raise co.InputError(f"rot90: expected two axes, got {axes}.")
    first, second = checked_axes(axes, m.ndim, "rot90")
    turns = as_size(k, "rot90: k") % 4
    flipped = _flip(m, [(), second, (first, second), first][turns])
    return np.swapaxes(flipped, first, second) if turns % 2 else flipped


@co.implements(np.roll)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts = list(shift) if isinstance(shift, tuple | list) or np.ndim(shift) else [shift]
    axes = [checked_axis(i, a.ndim, "roll") for i in as_shape(axis, "roll")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise co.ShapeError(f"roll: got {len(shifts)} shifts for {len(axes)} axes.")
    pairs = zip(shifts * len(axes), axes * len(shifts), strict=True)
    for step, i in list(pairs)[: max(len(shifts), len(axes))]:
        size = a.shape[i]
        if not isinstance(step, co.Tensor):
            step = as_size(step, "roll: a shift")
        if isinstance(step, int) and isinstance(size, int):
            cut = -step % max(size, 1)
            a = np.concatenate([sliced(a, i, cut), sliced(a, i, None, cut)], i)
        else:
            a = take(a, arange(size) - cast(step, np.intp), i, mode="wrap")
    return a


def _repeated(a: Array, outer: co.dims.Shape, inner: co.dims.Shape) -> Array:
    """Along each axis, `outer` copies of the whole with `inner` copies of each entry."""
    triples = list(zip(outer, a.shape, inner, strict=True))
    if any(isinstance(count, int) and count < 0 for count in outer + inner):
        raise co.InputError(f"A number of repeats cannot be negative, got {min(outer + inner)}.")
    axes = [(size, i == 1) for triple in triples for i, size in enumerate(triple) if size != 1]
    spaced = a.reshape([size if own else 1 for size, own in axes])
    spread = np.broadcast_to(spaced, [size for size, _ in axes])
    return spread.reshape([before * size * after for before, size, after in triples])


@co.implements(np.tile)
def _tile(A: Array, reps: Any) -> Array:
    counts = as_shape(reps, "tile")
    a = with_rank(co.as_value(A), len(counts))
    return _repeated(a, (1,) * (a.ndim - len(counts)) + counts, (1,) * a.ndim)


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
    return _repeated(a, (1,) * a.ndim, with_size((1,) * a.ndim, axis, repeats))


@co.implements(np.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    shape = co.Spec(as_shape(new_shape, "resize")).shape
    if a.size == 0:
        return np.zeros_like(a, shape=shape)
    return take(a, arange(math.prod(shape)), mode="wrap").reshape(shape)


@co.implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    what = "sliding_window_view"
    widths = as_shape(window_shape, what)
    axes = range(x.ndim) if axis is None else as_shape(axis, what)
    axes = [checked_axis(i, x.ndim, what) for i in axes]
    if len(widths) != len(axes):
        raise co.ShapeError(f"{what}: got {len(widths)} window sizes for {len(axes)} axes.")
    for width, i in zip(widths, axes, strict=True):
        size = x.shape[i]
        if co.dims.is_static((size, width)) and not 0 <= width <= size:
            raise co.ShapeError(f"{what}: a window of {width} does not fit an axis of {size}.")
        windows = take(x, arange(size - width + 1)[:, None] + arange(width), i)
        x = np.moveaxis(windows, i + 1, -1)
    return x
