"""The reductions that skip NaNs, each from its plain form. A NaN gets no gradient.

The medians and quantiles that do so are in `quantiles`, since sorting sets NaNs aside.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import root


def _route_replacing(function: Any, plain: Any, neutral: float) -> None:
    @co.implements(function)
    def skipping(a: Array, *args: Any, **kwargs: Any) -> Array:
        return plain(
            np.where(np.isnan(a), neutral, a) if a.dtype.kind in "fc" else a, *args, **kwargs
        )


@co.implements(np.nanmean)
def _nanmean(a: Array, *args: Any, where: Array = True, **kwargs: Any) -> Array:
    return np.mean(a, *args, where=~np.isnan(a) & where, **kwargs)


def _route_spread(function: Any, finish: Any) -> None:
    variance: Any = np.var

    @co.implements(function)
    def skipping(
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
        """Without a degree of freedom the result is NaN, where the plain form may give inf."""
        counted = ~np.isnan(a) & where
        spread = variance(
            a, axis, dtype, out, ddof, keepdims, where=counted, mean=mean, correction=correction
        )
        if a.dtype.kind not in "fc":
            return finish(spread)
        too_few = np.sum(counted, axis, keepdims=keepdims) <= (correction or ddof)
        return finish(np.where(too_few, np.nan, spread))


def _route_extreme(function: Any, plain: Any, neutral: float) -> None:
    @co.implements(function)
    def skipping(
        a: Array,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        if a.dtype.kind not in "fc":
            return plain(a, axis, out, keepdims, initial, where)
        missing = np.isnan(a)
        extreme = plain(np.where(missing, neutral, a), axis, out, keepdims, initial, where)
        if initial is not None:
            return extreme
        return np.where(np.all(missing, axis, keepdims=keepdims), np.nan, extreme)


def _route_position(function: Any, extreme: Any) -> None:
    @co.implements(function)
    def position(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        a = co.stop_gradient(a)
        if not isinstance(a, co.Tensor):
            return function(a, axis, keepdims=keepdims)
        a = co.stop_gradient(a)
        return np.argmax(a == extreme(a, axis, keepdims=True), axis, keepdims=keepdims)


_route_replacing(np.nansum, np.sum, 0)
_route_replacing(np.nanprod, np.prod, 1)
_route_replacing(np.nancumsum, np.cumsum, 0)
_route_replacing(np.nancumprod, np.cumprod, 1)
_route_spread(np.nanvar, lambda variance: variance)
_route_spread(np.nanstd, root)
_route_extreme(np.nanmax, np.max, -np.inf)
_route_extreme(np.nanmin, np.min, np.inf)
_route_position(np.nanargmax, np.nanmax)
_route_position(np.nanargmin, np.nanmin)
