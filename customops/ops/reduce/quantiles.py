"""Medians and quantiles, read off the sorted entries."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape, checked_axes, no_out
from ..common.layout import full, with_rank
from ..common.values import cast, floating, floating_dtype, is_weak, part_dtype, stacked
from .reductions import as_rows


def _plotted(alpha: float, beta: float) -> Any:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest(n: Array, q: Array) -> Array:
    place = n * q - 1.5
    return np.floor(place) + ((place != np.floor(place)) | (np.floor(place) % 2 == 0))


# Each method gives the place of the quantile q among n sorted entries.
_SELECTING: dict[str, Any] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest,
}
_BLENDING: dict[str, Any] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(0.5, 0.5),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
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


def _weighted_place(a: Array, axes: tuple[int, ...], weights: Array, shares: Array) -> Array:
    """How many sorted entries come before the one at which the weights reach each share."""
    if not co.dims.compatible(weights.shape, a.shape):
        check_shape(
            "quantile: weights", weights.shape, tuple(a.shape[i] for i in axes), "the axis's"
        )
        weights = np.moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)
    if not isinstance(weights, co.Tensor) and np.any(weights < 0):
        raise co.InputError("quantile: weights cannot be negative.")
    rows = as_rows(np.where(np.isnan(a), 0.0, cast(weights, np.float64)), axes)
    totals = np.cumsum(np.take_along_axis(rows, np.argsort(as_rows(a, axes), -1), -1), -1)
    reached = (totals / totals[..., -1:])[..., None, :]
    return np.sum((reached < shares[:, None]) | (reached == 0), -1)


def _order_statistic(
    a: Array,
    q: Array,
    axis: Any,
    method: str,
    keepdims: bool,
    skip_nan: bool,
    weights: Array = None,
) -> Array:
    """The quantiles `q`, whose axes come first, in the dtype of `a`: floating, if it blends."""
    axes = checked_axes(axis, a.ndim, "quantile")
    rows = np.sort(as_rows(a, axes), -1)
    if rows.shape[-1] == 0:
        rows = full((*rows.shape[:-1], 1), np.nan, floating_dtype(a))
    valid = np.sum(~np.isnan(rows), -1, keepdims=True)
    last = np.maximum(valid - 1, 0)
    shares = cast(q, np.float64).ravel()
    if weights is None:
        place = _METHODS[method](last + 1, shares)
    else:
        place = _weighted_place(a, axes, co.stop_gradient(stacked(weights)), shares)
    place = np.where(place < 0, 0, np.where(place > last, last, place))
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
        a: Array,
        q: Array,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Array = None,
    ) -> Array:
        no_out(what, out)
        if weights is not None and method != "inverted_cdf":
            raise co.InputError(f"{what}: only method='inverted_cdf' takes weights.")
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
        return _order_statistic(a, q / scale, axis, method, keepdims, skip_nan, weights)


def _route_median(function: Any, skip_nan: bool) -> None:
    @co.implements(function)
    def median(
        a: Array,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Array:
        no_out(function.__name__, out)
        return _order_statistic(floating(a), np.array(0.5), axis, "linear", keepdims, skip_nan)


_route_quantile(np.quantile, 1, skip_nan=False)
_route_quantile(np.percentile, 100, skip_nan=False)
_route_quantile(np.nanquantile, 1, skip_nan=True)
_route_quantile(np.nanpercentile, 100, skip_nan=True)
_route_median(np.median, skip_nan=False)
_route_median(np.nanmedian, skip_nan=True)
