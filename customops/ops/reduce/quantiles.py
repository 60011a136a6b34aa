"""Medians and quantiles, read off the sorted entries."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes
from ..common.layout import full
from ..common.values import cast, floating, floating_dtype, is_weak, part_dtype
from .reductions import as_rows

# Each method moves the place of a quantile among the sorted entries.
_SELECTING: dict[str, Any] = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
_BLENDING: dict[str, Any] = {
    "linear": lambda place: place,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}
_METHODS = _BLENDING | _SELECTING


def blend(low: Array, high: Array, share: Array) -> Array:
    """`low` at share 0 and `high` at share 1, whatever the other is, and a line in between."""
    low = np.where((share == 1) & ~np.isfinite(low), 0, low)
    high = np.where((share == 0) & ~np.isfinite(high), 0, high)
    return (1 - share) * low + share * high


def _between(rows: Array, place: Array, last: Array) -> Array:
    """The line through the entries of `rows` up to the index `last`, at fractional places."""
    # At q = 1 the last interval is used, so that the slope by q is the one-sided one.
    below = np.minimum(cast(np.floor(place), np.intp), np.maximum(last - 1, 0))
    low, high = (np.take_along_axis(rows, np.minimum(below + i, last), -1) for i in (0, 1))
    share = cast(place - below, part_dtype(rows.dtype))
    return blend(low, high, share)


def _order_statistic(
    a: Array, q: Array, axis: Any, method: str, keepdims: bool, skip_nan: bool
) -> Array:
    """The quantiles `q`, whose axes come first, in the dtype of `a`: floating, if it blends."""
    axes = checked_axes(axis, a.ndim, "quantile")
    rows = np.sort(as_rows(a, axes), -1)
    if rows.shape[-1] == 0:
        rows = full((*rows.shape[:-1], 1), np.nan, floating_dtype(a))
    valid = np.sum(~np.isnan(rows), -1, keepdims=True)
    last = np.maximum(valid - 1, 0)
    place = _METHODS[method](last * cast(q, np.float64).ravel())
    if method in _SELECTING:
        result = np.take_along_axis(rows, cast(place, np.intp), -1)
    else:
        result = _between(rows, place, last)
    if not skip_nan:
        result = np.where(np.isnan(rows[..., -1:]), rows[..., -1:], result)
    result = np.moveaxis(np.expand_dims(result, axes) if keepdims else result, -1, 0)
    return result.reshape((*q.shape, *result.shape[1:])) if q.ndim else result[0]


def _route_quantile(function: Any, scale: int, skip_nan: bool) -> None:
    what = function.__name__

    @co.implements(function)
    def quantile(
        a: Array, q: Array, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Array:
        if method not in _METHODS:
            raise co.UnsupportedError(
                f"{what} on Tensors has the methods {list(_METHODS)}, not {method!r}."
            )
        a, weak, q = co.as_value(a), is_weak(q), co.as_value(q, f"{what}: q")
        if a.dtype.kind == "c":
            raise co.InputError(f"{what}: expected real numbers, got {a.dtype}.")
        known = co.stop_gradient(q)
        if not isinstance(known, co.Tensor) and not np.all((known >= 0) & (known <= scale)):
            raise co.InputError(f"{what}: q must lie between 0 and {scale}, got {known}.")
        if method == "linear" and scale == 1 and q.dtype.kind in "iu":
            method = "lower"  # q is 0 or 1, for which NumPy keeps the dtype of `a`
        if method in _BLENDING:
            if a.dtype == bool:
                raise co.InputError(
                    f"{what}: method {method!r} cannot blend booleans. Use 'lower'."
                )
            a = cast(floating(a), None if weak else np.result_type(floating(a).dtype, q.dtype))
        return _order_statistic(a, q / scale, axis, method, keepdims, skip_nan)


def _route_median(function: Any, skip_nan: bool) -> None:
    @co.implements(function)
    def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        return _order_statistic(floating(a), np.array(0.5), axis, "linear", keepdims, skip_nan)


_route_quantile(np.quantile, 1, skip_nan=False)
_route_quantile(np.percentile, 100, skip_nan=False)
_route_quantile(np.nanquantile, 1, skip_nan=True)
_route_quantile(np.nanpercentile, 100, skip_nan=True)
_route_median(np.median, skip_nan=False)
_route_median(np.nanmedian, skip_nan=True)
