"""Counting into bins. Weights and edges have derivatives, and which bin a value is in has none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape, checked_int, is_sequence
from ..common.layout import along, full, with_rank
from ..common.values import cast, floating, known, stacked
from ..index.taking import as_integers


@co.implements(np.bincount)
def _bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    x = co.stop_gradient(as_integers(x))
    if isinstance(x, co.Tensor):
        raise co.UnsupportedError(
            "bincount: the number of bins depends on the values of a Tensor. Write "
            "co.at(np.zeros(bins))[x].add(weights)."
        )
    if np.any(x < 0):
        raise co.IndexingError(f"bincount: x cannot be negative, got {x.min()}.")
    if weights is None:
        return np.bincount(x, minlength=minlength)
    weights = stacked(weights)
    if x.ndim != 1 or not co.dims.compatible(x.shape, weights.shape):
        raise co.ShapeError(f"bincount: expected equal vectors, got {x.shape} and {weights.shape}.")
    return co.at(np.zeros(len(np.bincount(x, minlength=minlength))))[x].add(weights)


@co.implements(np.histogram_bin_edges)
def _edges(a: Array, bins: Any = 10, range: Any = None, weights: Array = None) -> Array:
    a = stacked(a)
    if isinstance(bins, str):
        plain = known((a, range), f"histogram: the number of bins by {bins!r}")
        bins = len(np.histogram_bin_edges(plain[0], bins, plain[1])) - 1
    if is_sequence(bins):
        edges = stacked(bins)
        if not isinstance(plain := co.stop_gradient(edges), co.Tensor):
            np.histogram_bin_edges([], plain)  # refuses edges that do not rise
        return edges
    low, high = (np.min(a), np.max(a)) if range is None and a.size != 0 else range or (0, 1)
    if not any(isinstance(end, co.Tensor) for end in co.stop_gradient((low, high))):
        np.histogram_bin_edges([], 1, co.stop_gradient((low, high)))  # refuses a bad range
    low, high = (cast(end, np.result_type(floating(a), end)) for end in (low, high))
    margin = cast(low == high, low.dtype) / 2
    return np.linspace(low - margin, high + margin, checked_int(bins, "histogram: bins", 1) + 1)


def _counted(columns: Sequence[Array], edges: Sequence[Array], weights: Any, density: Any) -> Array:
    """The total weight in each cell. Values beyond the edges go to a margin that is cut off."""
    places = [
        np.searchsorted(e, x, "right") - cast(x == e[-1], np.intp)
        for x, e in zip(columns, edges, strict=True)
    ]
    weights = np.array(1, np.intp) if weights is None else stacked(weights).ravel()
    cells = full([e.shape[0] + 1 for e in edges], 0, weights.dtype)
    totals = co.at(cells)[tuple(places)].add(weights)[(slice(1, -1),) * len(edges)]
    if not density:
        return totals
    widths = [along(cast(np.diff(e), np.float64), i, len(edges)) for i, e in enumerate(edges)]
    return totals / math.prod(widths) / np.sum(totals)


@co.implements(np.histogram)
def _histogram(
    a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> tuple[Array, Array]:
    a, edges = stacked(a), _edges(a, bins, range)
    if weights is not None:
        check_shape("histogram: weights", stacked(weights).shape, a.shape, "that of a")
    return _counted([a.ravel()], [edges], weights, density), edges


@co.implements(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> tuple[Array, list[Array]]:
    by_rows = getattr(sample, "ndim", 0) == 2
    columns = np.unstack(stacked(sample).T if by_rows else with_rank(stacked(sample), 2))
    each = bins if is_sequence(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(each) == len(ranges) == len(columns):
        raise co.ShapeError(f"histogramdd: expected bins and a range for {len(columns)} axes.")
    edges = list(map(_edges, columns, each, ranges))
    return cast(_counted(columns, edges, weights, density), np.float64), edges


@co.implements(np.histogram2d)
def _histogram2d(
    x: Array,
    y: Array,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Array = None,
) -> tuple[Array, ...]:
    each = [bins, bins] if is_sequence(bins) and len(bins) != 2 else bins
    totals, edges = _histogramdd([x, y], each, range, density, weights)
    return totals, *edges
