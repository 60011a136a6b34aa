"""Means, variances and covariances."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes, no_out
from ..common.layout import full, with_rank
from ..common.sizes import broadcast_like, count
from ..common.values import cast, conj, floating, part_dtype, root, squared_magnitude
from .reductions import Mean, filled_outside


def _count(a: Array, axes: tuple[int, ...], keepdims: bool, where: Array) -> Any:
    if where is True:
        return count(a, *axes)
    return np.sum(co.broadcast_to(co.as_value(where), a.shape), axes, keepdims=keepdims)


def _divided(total: Array, number: Array) -> Array:
    """`total / number` in the dtype of `total`. A count may not fit in float16."""
    wide = np.result_type(total.dtype, np.float32)
    return cast(cast(total, wide) / cast(number, part_dtype(wide)), total.dtype)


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
    if where is True and a.dtype.kind in "fc":
        return Mean(axes, bool(keepdims))(a)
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
    squares = squared_magnitude(filled_outside(a - mean, where, 0))
    freedom = cast(_count(a, axes, keepdims, where), np.float64) - (correction or ddof)
    return _divided(np.sum(squares, axes, dtype, keepdims=keepdims), np.maximum(freedom, 0))


@co.implements(np.std)
@functools.wraps(_var, assigned=())
def _std(*args: Any, **kwargs: Any) -> Array:
    return root(_var(*args, **kwargs))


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
    return (average, broadcast_like(total, average)) if returned else average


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
    real, size = part_dtype(x.dtype), x.shape[1]
    frequency, trust = (
        full((size,), 1, real) if given is None else _weights(given, size, real)
        for given in (fweights, aweights)
    )
    weights = frequency * trust
    total = np.sum(weights)
    freedom = total - (int(not bias) if ddof is None else ddof) * np.sum(weights * trust) / total
    x = x - np.sum(x * weights, 1, keepdims=True) / total
    return np.squeeze(x @ conj(x * weights).T / np.maximum(freedom, 0))


def _weights(given: Array, size: co.dims.Size, dtype: np.dtype[Any]) -> Array:
    weights = cast(given, dtype)
    if not co.dims.compatible(weights.shape, (size,)):
        raise co.ShapeError(f"cov: expected {size} weights, got shape {weights.shape}.")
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
