"""Arrays made after the pattern of others: filled ones, ranges and grids."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import as_shape, checked_int, ignoring
from ..common.layout import along, arange, with_rank
from ..common.sizes import broadcast_like, positions
from ..common.values import cast, holds_tensor, is_weak


@co.implements(np.full_like)
@ignoring("order", "subok", "device")
def _full_like(a: Array, fill_value: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    value = cast(cast(fill_value, None), a.dtype if dtype is None else dtype)
    if shape is not None:
        return co.broadcast_to(value, co.Spec(as_shape(shape, "full_like")).shape).copy()
    filled = broadcast_like(value, a)
    if not co.dims.compatible(filled.shape, a.shape):
        raise co.ShapeError(f"full_like: cannot broadcast {value.shape} to {a.shape}.")
    return filled


@co.implements(np.zeros_like, np.empty_like)
@ignoring("order", "subok", "device")
def _zeros_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return _full_like(a, 0, dtype, shape=shape)


@co.implements(np.ones_like)
@ignoring("order", "subok", "device")
def _ones_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return _full_like(a, 1, dtype, shape=shape)


@co.implements(np.linspace)
@ignoring("device")
def _linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    count = checked_int(num, "linspace: num", 0)
    start, stop = _promoted(start, stop)
    gap = stop - start
    places = along(arange(count), 0, gap.ndim + 1)
    intervals = count - 1 if endpoint else count
    step = gap / co.dims.maximum(intervals, 1)
    points = cast(places, gap.dtype) * step + start
    if endpoint:
        points = np.where((places == intervals) & (places > 0), stop, points)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        points = np.floor(points)
    points = cast(np.moveaxis(points, 0, axis), dtype)
    return (points, np.nan if intervals in (0, -1) else step) if retstep else points


def _promoted(*values: Array) -> list[Array]:
    """The values in one floating dtype."""
    given = [x if is_weak(x) else cast(x, None) for x in values]
    return [cast(x, np.result_type(*given, 1.0)) for x in given]


@co.implements(np.logspace)
def _logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    start, stop = _promoted(start, stop)
    start = with_rank(start, np.ndim(base))
    return cast(np.moveaxis(base ** _linspace(start, stop, num, endpoint), 0, axis), dtype)


@co.implements(np.geomspace)
def _geomspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    start, stop = (cast(x, np.result_type(x.dtype, np.float64)) for x in _promoted(start, stop))
    if not holds_tensor(ends := co.stop_gradient((start, stop))):
        np.geomspace(ends[0], ends[1], 1)  # refuses an end of zero
    ratio = stop / start
    points = start * np.exp(_linspace(np.zeros_like(ratio), np.log(ratio), num, endpoint))
    if endpoint:
        places = along(positions(points, 0), 0, points.ndim)
        points = np.where((places == num - 1) & (places > 0), stop, points)
    return cast(np.moveaxis(points, 0, axis), dtype)


@co.implements(np.meshgrid, views=lambda *_, copy=True, **__: not copy)
def _meshgrid(
    *xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise co.InputError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = [along(co.as_value(x).ravel(), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    return tuple(
        g.copy() if copy else g for g in (grids if sparse else np.broadcast_arrays(*grids))
    )
