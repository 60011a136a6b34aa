"""Axes that may be known only when the model runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.errors import ShapeError, UnsupportedError
from ....core.tracing.tensor import At
from ....graph import cond
from ....ops.common.arguments import checked_axes
from ....ops.index.taking import take
from ..folding import entries, known

_MOST_BRANCHES = 128


def with_axes(
    axes: Any,
    ndim: int,
    function: Callable[[tuple[int, ...]], Array],
    possible: Callable[[int], bool] = lambda axis: True,
) -> Array:
    """`function` of some of `ndim` axes, in rising order.

    Axes that arrive at run time choose among branches, one for each set of `possible` axes.
    """
    if (given := known(axes)) is not None:
        return function(tuple(sorted(checked_axes(given, ndim, "axes"))))
    count, candidates = len(entries(axes)), list(filter(possible, range(ndim)))
    if count > len(candidates):
        raise ShapeError(f"it names {count} axes, but only {len(candidates)} are possible")
    if math.comb(len(candidates), count) > _MOST_BRANCHES:
        raise UnsupportedError("its axes are not known until the model runs")
    sets = list(itertools.combinations(candidates, count))
    masks = np.array([sum(1 << axis for axis in chosen) for chosen in sets])
    mask = np.sum(take(1 << np.arange(ndim), axes))
    # Repeated or impossible axes match no set, which gives an index that is out of range.
    matches = np.concatenate([mask == masks, [True]])
    index = take(np.arange(len(sets)), np.argmax(matches))

    def among(low: int, high: int) -> Array:
        if high - low == 1:
            return function(sets[low])
        middle = (low + high) // 2
        return cond(index < middle, lambda: among(low, middle), lambda: among(middle, high))

    return among(0, len(sets)) if len(sets) > 1 else _checked(index, function, sets[0])


def _checked(index: Array, function: Callable[..., Array], axes: tuple[int, ...]) -> Array:
    """`function(axes)`, in a graph that still computes `index`, and so checks it."""
    return cond(index < 1, lambda: function(axes), lambda: function(axes))


def spread(values: Array, axes: Array, defaults: Array) -> Array:
    """A vector with an entry for every axis: `values` at `axes`, and `defaults` elsewhere."""
    return At(defaults)[axes].set(values.astype(defaults.dtype, copy=False))
