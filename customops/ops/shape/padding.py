"""`np.pad`, one axis at a time: each mode says what goes before and after the entries."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axis, checked_int, is_sequence
from ..common.batching import InAxes
from ..common.layout import Shape, Size, along, arange, sliced, with_size
from ..common.sizes import count, positions
from ..common.values import cast, floating
from ..index.taking import take
from .reshaping import Rearrangement

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "empty": {},
    "edge": {},
    "wrap": {},
    "reflect": {"reflect_type": "even"},
    "symmetric": {"reflect_type": "even"},
    "linear_ramp": {"end_values": 0},
    **{mode: {"stat_length": None} for mode in _STATISTICS},
}


@co.register("pad")
@co.traits(moves=True)
class Pad(Rearrangement):
    """The input between zeros: a number of them before and after each axis."""

    widths: tuple[tuple[Size, ...], ...] = ((0, 0), (1, 2), (1, 0))

    def _padded(self, shape: Shape) -> list[Size]:
        return [size + sum(pair) for size, pair in zip(shape, self.widths, strict=True)]

    def _inside(self, shape: Shape) -> tuple[slice, ...]:
        pairs = zip(shape, self.widths, strict=True)
        return tuple(slice(before, before + size) for size, (before, _) in pairs)

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(self._padded(x.shape), x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        result = np.zeros(self._padded(x.shape), x.dtype)
        result[self._inside(x.shape)] = x
        return result

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g[self._inside(ctx.specs[0].shape)]

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return Pad(((0, 0), *self.widths))(x), 0

    def reference(self, x: Array) -> Array:
        import jax.numpy as jnp

        return jnp.pad(x, self.widths) if self.widths else x


def zero_padded(x: Array, axis: int, before: Size, after: Size) -> Array:
    """`x` between zeros along one axis."""
    return Pad(tuple((before, after) if i == axis % x.ndim else (0, 0) for i in range(x.ndim)))(x)


@co.implements(np.pad)
def _pad(array: Array, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Array:
    if not isinstance(mode, str) or mode not in _OPTIONS:
        raise co.UnsupportedError(f"pad on Tensors has the modes {list(_OPTIONS)}, not {mode!r}.")
    if unknown := kwargs.keys() - _OPTIONS[mode].keys():
        raise co.InputError(f"pad: mode {mode!r} does not take {sorted(unknown)}.")
    option = next(iter((_OPTIONS[mode] | kwargs).values()), 0)
    widths = _widths(pad_width, array.ndim)
    if mode in ("constant", "empty") and type(option) in (int, float) and option == 0:
        return Pad(tuple(widths))(array)

    result = array.copy()
    for axis, pair in enumerate(widths):
        if pair == (0, 0):
            continue
        if mode != "constant" and array.shape[axis] == 0:
            raise co.ShapeError(f"pad: mode {mode!r} cannot extend the empty axis {axis}.")
        if mode in ("edge", "wrap", "reflect", "symmetric"):
            result = _continued(result, axis, pair, mode, option)
        else:
            options = _pairs(option, array.ndim)[axis]
            before, after = (_margin(result, axis, i, pair[i], mode, options[i]) for i in (0, 1))
            result = np.concatenate([before, result, after], axis)
    return result


def _pairs(given: Any, ndim: int) -> list[Any]:
    """A value for before and after each axis, broadcast from nested sequences of them."""

    def spread(entries: Any, count: int) -> list[Any]:
        entries = list(entries) if is_sequence(entries) else [entries]
        if len(entries) not in (1, count):
            raise co.ShapeError(f"pad: {given!r} does not broadcast to {ndim} pairs.")
        return entries * count if len(entries) == 1 else entries

    nested = is_sequence(given) and all(map(is_sequence, given))
    return [spread(row, 2) for row in spread(given if nested else [given], ndim)]


def _widths(pad_width: Any, ndim: int) -> list[tuple[Size, ...]]:
    if isinstance(pad_width, dict):
        named = {checked_axis(axis, ndim, "pad"): pair for axis, pair in pad_width.items()}
        pad_width = [_pairs(named.get(axis, 0), 1)[0] for axis in range(ndim)]
    pairs = _pairs(pad_width, ndim)
    return [tuple(checked_int(width, "pad: a width", 0) for width in pair) for pair in pairs]


def _continued(x: Array, axis: int, pair: tuple[Size, ...], mode: str, kind: Any) -> Array:
    """`x` continued with its own entries."""
    places = positions(x, axis, sum(pair)) - cast(pair[0], np.intp)
    if mode in ("edge", "wrap"):
        return take(x, places, axis, mode="clip" if mode == "edge" else "wrap")
    if kind not in ("even", "odd"):
        raise co.InputError(f"pad: reflect_type must be 'even' or 'odd', got {kind!r}.")
    size, repeats_edge = count(x, axis), int(mode == "symmetric")
    period = np.maximum(2 * (size - 1 + repeats_edge), 1)
    laps, phase = places // period, places % period
    mirrored = phase >= size
    even = take(x, np.where(mirrored, period - repeats_edge - phase, phase), axis)
    if kind == "even":
        return even
    # A mirror image about the last entry, and then about the first, is a shift by twice their gap.
    first, last = sliced(x, axis, None, 1), sliced(x, axis, -1)
    lap = np.where(along(mirrored, axis, x.ndim), 2 * last - even, even)
    return lap + along(cast(2 * laps, x.dtype), axis, x.ndim) * (last - first)


def _margin(x: Array, axis: int, side: int, width: Size, mode: str, option: Any) -> Array:
    """What goes before (side 0) or after (side 1) the entries along an axis."""
    if mode == "constant":
        margin = cast(option, None)
    elif mode == "linear_ramp":
        edge = sliced(x, axis, -1) if side else sliced(x, axis, None, 1)
        share = along(arange(width) / cast(width, np.float64), axis, x.ndim)
        margin = option + (np.flip(share) if side else share) * (floating(edge) - option)
        margin = np.floor(margin) if x.dtype.kind in "iu" else margin
    else:
        near = x if option is None else sliced(np.flip(x, axis) if side else x, axis, None, option)
        margin = _STATISTICS[mode](near, axis, keepdims=True)
        margin = np.rint(margin) if x.dtype.kind in "iu" else margin
    return co.broadcast_to(cast(margin, x.dtype), with_size(x.shape, axis, width))
