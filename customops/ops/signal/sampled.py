"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes, checked_axis, checked_int
from ..common.layout import along, sliced, with_size
from ..common.sizes import count
from ..common.values import cast, floating, is_weak
from ..index.taking import take
from ..reduce.quantiles import blend
from ..shape.padding import zero_padded


@co.implements(np.diff, views=lambda a, n=1, *_, **__: n == 0)
def _diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    a = co.as_value(a)
    if checked_int(n, "diff: n", 0) == 0:
        return a
    axis = checked_axis(axis, a.ndim, "diff")
    parts = [co.as_value(part) for part in (prepend, a, append) if part is not None]
    if len(parts) > 1:
        edge = with_size(a.shape, axis, 1)
        a = np.concatenate([x if x.ndim else co.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = sliced(a, axis, 1), sliced(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@co.implements(np.ediff1d)
def _ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    steps = _diff(co.as_value(ary).ravel())
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, axis=None, dtype=steps.dtype)


@co.implements(np.gradient)
def _gradient(f: Array, *varargs: Array, axis: Any = None, edge_order: int = 1) -> Any:
    f = floating(f)
    axes = checked_axes(axis, f.ndim, "gradient")
    spacings = [cast(spacing, None) for spacing in varargs or (1.0,)]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise co.InputError(
            f"gradient: expected one spacing or {len(axes)}, and an edge_order of 1 or 2; got "
            f"{len(varargs)} and {edge_order!r}."
        )
    pairs = zip(axes, spacings, strict=True)
    slopes = tuple(_slope(f, i, floating(spacing), edge_order) for i, spacing in pairs)
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: Array, axis: int, spacing: Array, edge_order: int) -> Array:
    """The slope of the parabola through each three neighbours, in Newton's form."""
    size = f.shape[axis]
    if isinstance(size, int) and size <= edge_order:
        raise co.ShapeError(f"gradient: axis {axis} of {f.shape} needs {edge_order + 1} entries.")
    if spacing.ndim:
        if not co.dims.compatible(spacing.shape, (size,)):
            raise co.ShapeError(f"gradient: expected {size} coordinates, got {spacing.shape}.")
        step = along(_diff(spacing), axis, f.ndim)
        before, after = sliced(step, axis, None, -1), sliced(step, axis, 1)
    else:
        step = before = after = spacing
    secant = _diff(f, axis=axis) / step
    left, right = sliced(secant, axis, None, -1), sliced(secant, axis, 1)
    first, last = sliced(secant, axis, None, 1), sliced(secant, axis, -1)
    if edge_order == 2:
        bend = (right - left) / (before + after)
        first, last = (
            first - sliced(bend * before, axis, None, 1),
            last + sliced(bend * after, axis, -1),
        )
    if spacing.ndim:
        inner = (left * after + right * before) / (before + after)
    else:  # the middle entry has no weight, so it must not round the others away or bring a NaN
        inner = (sliced(f, axis, 2) - sliced(f, axis, None, -2)) / (2 * step)
    return cast(np.concatenate([first, inner, last], axis), f.dtype)


@co.implements(np.trapezoid)
def _trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = co.as_value(y)
    checked_axis(axis, y.ndim, "trapezoid")
    if x is not None:
        dx = along(_diff(x), axis, y.ndim) if np.ndim(x) == 1 else _diff(x, axis=axis)
    return np.sum(dx * (sliced(y, axis, 1) + sliced(y, axis, None, -1)) / 2.0, axis)


@co.implements(np.unwrap)
def _unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    if p.dtype.kind != "f" and not isinstance(period, float):
        raise co.UnsupportedError("unwrap on Tensors needs a floating array or a float period.")
    step = _diff(floating(p), axis=axis)
    turns = np.sign(step) * np.ceil(np.abs(step) / period - 0.5)
    turns = np.where(np.abs(step) < (0 if discont is None else discont), 0, turns)
    return p - period * zero_padded(np.cumsum(turns, axis), axis, 1, 0)


@co.implements(np.interp)
def _interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    """At a knot the slope by x is that of the next interval, and at the last one the previous."""
    x, xp, fp = (co.as_value(value, "interp: an argument") for value in (x, xp, fp))
    if xp.ndim != 1 or xp.shape == (0,) or not co.dims.compatible(xp.shape, fp.shape):
        raise co.ShapeError(
            f"interp: xp and fp must be vectors of one length above 0, got {xp.shape}, {fp.shape}."
        )
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise co.InputError(f"interp: x and xp must be real, got {x.dtype} and {xp.dtype}.")
    x, xp = cast(x, np.float64), cast(xp, np.float64)
    fp = cast(fp, np.complex128 if fp.dtype.kind == "c" else np.float64)
    if period is not None:
        if is_weak(period) and period == 0:
            raise co.InputError("interp: the period cannot be zero.")
        x, xp = x % abs(period), xp % abs(period)
        xp, fp = np.sort(xp), take(fp, np.argsort(xp))
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])

    below, above = x < xp[0], x > xp[-1]
    upper = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), count(xp, 0) - 1)
    lower = np.maximum(upper - 1, 0)
    start, stop = take(xp, lower), take(xp, upper)
    # An interval without width is met only beyond the ends, or at a repeated last knot.
    degenerate = below | above | (start == stop)
    share = np.where(degenerate, 1, x - start) / np.where(degenerate, 1, stop - start)
    inside = blend(take(fp, lower), take(fp, upper), share)
    before = fp[0] if left is None else cast(left, fp.dtype)
    return np.where(
        below, before, np.where(above, fp[-1] if right is None else cast(right, fp.dtype), inside)
    )
