"""Means, variances and quantiles, and the reductions that skip NaNs. All are compositions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ._common import cast, checked_axes, conj, floating, full, is_weak, no_out, with_rank
from .reductions import as_rows, masked

__all__: list[str] = []


def _count(a: Array, axes: tuple[int, ...], keepdims: bool, where: Array) -> Any:
    if where is True:
        return math.prod(a.shape[axis] for axis in axes)
    return np.sum(co.broadcast_to(co.as_value(where), a.shape), axes, keepdims=keepdims)


def _divided(total: Array, count: Any) -> Array:
    """`total / count` in the dtype of `total`. A count may not fit in float16."""
    wide = np.result_type(total.dtype, np.float32)
    return cast(cast(total, wide) / cast(count, np.finfo(wide).dtype), total.dtype)


@co.implements(np.mean)
def _mean(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Array = True,
) -> Array:
    no_out("mean", out)
    a = floating(a) if dtype is None else cast(a, dtype)
    axes = checked_axes(axis, a.ndim, "mean")
    wide = np.float32 if a.dtype == np.float16 else a.dtype
    total = np.sum(a, axes, wide, keepdims=keepdims, where=where)
    return cast(_divided(total, _count(a, axes, keepdims, where)), a.dtype)


@co.implements(np.var)
def _var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Array = True,
    mean: Array = None,
    correction: float | None = None,
) -> Array:
    no_out("var", out)
    if correction is not None and ddof != 0:
        raise co.InputError("var: ddof and correction are the same argument. Pass one of them.")
    a = floating(a)
    axes = checked_axes(axis, a.ndim, "var")
    if mean is None:
        mean = _mean(a, axes, dtype, keepdims=True, where=where)
    deviation = masked(a - mean, where, 0)
    squares = np.real(deviation * conj(deviation)) if a.dtype.kind == "c" else np.square(deviation)
    freedom = cast(_count(a, axes, keepdims, where), np.float64) - (correction or ddof)
    return _divided(np.sum(squares, axes, dtype, keepdims=keepdims), np.maximum(freedom, 0))


def _root(variance: Array) -> Array:
    """The square root, with slope 0 at 0: a standard deviation has a kink there, as `abs` has."""
    flat = variance == 0
    return np.where(flat, 0, np.sqrt(np.where(flat, 1, variance)))


@co.implements(np.std)
@functools.wraps(_var, assigned=())
def _std(*args: Any, **kwargs: Any) -> Array:
    return _root(_var(*args, **kwargs))


@co.implements(np.average)
def _average(
    a: Array,
    axis: Any = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = co.as_value(a)
    axes = checked_axes(axis, a.ndim, "average")
    if weights is None:
        average = _mean(a, axes, keepdims=keepdims)
        total = cast(_count(a, axes, keepdims, True), average.dtype)
    else:
        weights = co.as_value(weights, "average: weights")
        if not co.dims.compatible(weights.shape, a.shape):
            if axis is None or not co.dims.compatible(weights.shape, [a.shape[i] for i in axes]):
                raise co.ShapeError(
                    f"average: weights of shape {weights.shape} fit neither the shape {a.shape} "
                    f"nor its axis {axis}."
                )
            weights = np.moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)
        weights = cast(weights, np.result_type(floating(a).dtype, weights.dtype))
        total = np.sum(weights, axes, keepdims=keepdims)
        if not isinstance(known := co.stop_gradient(total), co.Tensor) and np.any(known == 0):
            raise co.InputError("average: the weights add up to zero.")
        average = np.sum(a * weights, axes, keepdims=keepdims) / total
    return (average, co.broadcast_to(total, average.shape).copy()) if returned else average


@co.implements(np.cov)
def _cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Any = None,
) -> Array:
    parts = [co.as_value(part, "cov: the data") for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise co.ShapeError(f"cov: expected at most two axes, got {[p.shape for p in parts]}.")
    x = np.concatenate([with_rank(part if rowvar else part.T, 2) for part in parts])
    x = cast(x, dtype or np.result_type(x.dtype, np.float64))
    real, count = np.finfo(x.dtype).dtype, x.shape[1]
    frequency, trust = (
        full((count,), 1, real) if given is None else _weights(given, count, real)
        for given in (fweights, aweights)
    )
    weights = frequency * trust
    total = np.sum(weights)
    freedom = total - (int(not bias) if ddof is None else ddof) * np.sum(weights * trust) / total
    x = x - np.sum(x * weights, 1, keepdims=True) / total
    return np.squeeze(x @ conj(x * weights).T / np.maximum(freedom, 0))


def _weights(given: Array, count: co.dims.Size, dtype: np.dtype[Any]) -> Array:
    weights = cast(given, dtype)
    if not co.dims.compatible(weights.shape, (count,)):
        raise co.ShapeError(f"cov: expected {count} weights, got shape {weights.shape}.")
    if not isinstance(known := co.stop_gradient(weights), co.Tensor) and np.any(known < 0):
        raise co.InputError("cov: weights cannot be negative.")
    return weights


@co.implements(np.corrcoef)
def _corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    scale = np.sqrt(np.diagonal(covariance).real)
    r = covariance / scale[:, None] / scale
    # What lies beyond 1 is rounding error. Taking it away must leave the derivative as it is.
    known = co.stop_gradient(r)
    inside = np.clip(known.real, -1, 1)
    if r.dtype.kind == "c":
        inside = inside + 1j * np.clip(known.imag, -1, 1)
    return r - (known - inside)


_QUANTILE_METHODS = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _order_statistic(
    a: Array, q: Array, axis: Any, method: str, keepdims: bool, skip_nan: bool
) -> Array:
    """The quantiles `q` of a floating array, in its dtype. The axes of `q` come first."""
    axes = checked_axes(axis, a.ndim, "quantile")
    rows = np.sort(as_rows(a, axes), -1)
    if rows.shape[-1] == 0:
        rows = full((*rows.shape[:-1], 1), np.nan, a.dtype)
    valid = np.sum(~np.isnan(rows), -1, keepdims=True)
    last = np.maximum(valid - 1, 0)
    place = _QUANTILE_METHODS[method](last * cast(q, np.float64).ravel())
    # At q = 1 the last interval is used, so that the slope by q is the one-sided one.
    below = np.minimum(cast(np.floor(place), np.intp), np.maximum(last - 1, 0))
    low, high = (np.take_along_axis(rows, np.minimum(below + i, last), -1) for i in (0, 1))
    share = cast(place - below, np.finfo(a.dtype).dtype)
    # An infinite neighbour with no share must not turn the result into NaN.
    low, high = (
        np.where((share == unused) & np.isinf(end), 0, end) for end, unused in ((low, 1), (high, 0))
    )
    result = (1 - share) * low + share * high
    if not skip_nan:
        result = np.where(np.isnan(rows[..., -1:]), rows[..., -1:], result)
    kept = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
    return np.moveaxis(result, -1, 0).reshape((*q.shape, *kept))


def _route_quantile(function: Any, scale: int, skip_nan: bool) -> None:
    what = function.__name__

    @co.implements(function)
    def quantile(
        a: Array, q: Array, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Array:
        if method not in _QUANTILE_METHODS:
            raise co.UnsupportedError(
                f"{what} on Tensors has the methods {list(_QUANTILE_METHODS)}, not {method!r}."
            )
        a, weak, q = co.as_value(a), is_weak(q), co.as_value(q, f"{what}: q")
        if a.dtype.kind in "cb":
            raise co.InputError(f"{what}: expected real numbers, got {a.dtype}.")
        known = co.stop_gradient(q)
        if not isinstance(known, co.Tensor) and not np.all((known >= 0) & (known <= scale)):
            raise co.InputError(f"{what}: q must lie between 0 and {scale}, got {known}.")
        if method in ("linear", "midpoint"):
            a = cast(floating(a), None if weak else np.result_type(floating(a).dtype, q.dtype))
        return cast(
            _order_statistic(floating(a), q / scale, axis, method, keepdims, skip_nan), a.dtype
        )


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


def _route_replacing_nan(function: Any, plain: Any, neutral: float) -> None:
    @co.implements(function)
    def skipping(a: Array, *args: Any, **kwargs: Any) -> Array:
        return plain(
            np.where(np.isnan(a), neutral, a) if a.dtype.kind in "fc" else a, *args, **kwargs
        )


def _route_masking_nan(function: Any, plain: Any) -> None:
    @co.implements(function)
    def skipping(a: Array, *args: Any, where: Array = True, **kwargs: Any) -> Array:
        return plain(a, *args, where=~np.isnan(a) & where, **kwargs)


def _route_extreme_without_nan(function: Any, plain: Any, neutral: float) -> None:
    @co.implements(function)
    def skipping(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        if a.dtype.kind not in "fc":
            return plain(a, axis, keepdims=keepdims)
        missing = np.isnan(a)
        extreme = plain(np.where(missing, neutral, a), axis, keepdims=keepdims)
        return np.where(np.all(missing, axis, keepdims=keepdims), np.nan, extreme)


_route_replacing_nan(np.nansum, np.sum, 0)
_route_replacing_nan(np.nanprod, np.prod, 1)
_route_replacing_nan(np.nancumsum, np.cumsum, 0)
_route_replacing_nan(np.nancumprod, np.cumprod, 1)
_route_masking_nan(np.nanmean, np.mean)
_route_masking_nan(np.nanvar, np.var)
_route_masking_nan(np.nanstd, np.std)
_route_extreme_without_nan(np.nanmax, np.max, -np.inf)
_route_extreme_without_nan(np.nanmin, np.min, np.inf)
