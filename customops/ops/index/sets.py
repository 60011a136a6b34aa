"""Functions whose results have a size that depends on the values. NumPy finds the positions."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import cast, known, stacked
from .taking import take


def _route_unique(function: Any) -> None:
    @co.implements(function)
    def unique(x: Array, /) -> Any:
        plain = known(x, f"{function.__name__}: the size of the result")
        values = np.unique(x, equal_nan=False)
        if function is np.unique_values:
            return values
        return function(plain)._replace(values=values)


for _function in (np.unique_values, np.unique_counts, np.unique_inverse, np.unique_all):
    _route_unique(_function)


def _members(ar: Any, assume_unique: bool) -> Array:
    return stacked(ar).ravel() if assume_unique else np.unique(stacked(ar))


@co.implements(np.union1d)
def _union1d(ar1: Array, ar2: Array) -> Array:
    return np.unique(np.concatenate([ar1, ar2], axis=None))


@co.implements(np.setdiff1d)
def _setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    members = _members(ar1, assume_unique)
    return np.extract(np.isin(members, ar2, invert=True), members)


@co.implements(np.setxor1d)
def _setxor1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    return np.sort(np.concatenate([_setdiff1d(ar1, ar2), _setdiff1d(ar2, ar1)]))


@co.implements(np.intersect1d)
def _intersect1d(
    ar1: Array, ar2: Array, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    first, second = known((ar1, ar2), "intersect1d: the size of the result")
    common, *indices = np.intersect1d(first, second, assume_unique, return_indices=True)
    values = cast(take(stacked(ar1), indices[0]), common.dtype)
    return (values, *indices) if return_indices else values


@co.implements(np.trim_zeros, views="own")
def _trim_zeros(filt: Array, trim: Any = "fb", **options: Any) -> Array:
    kept = known(filt, "trim_zeros: the size of the result") != 0
    numbers = np.where(kept, 1 + np.arange(filt.size).reshape(filt.shape), 0)
    if not (both := np.trim_zeros(numbers, trim, **options)).any():
        return filt[tuple(map(slice, both.shape))]
    place = np.unravel_index(np.argmax(both), both.shape)
    starts = np.subtract(np.unravel_index(both[place] - 1, filt.shape), place).tolist()
    return filt[tuple(slice(i, i + n) for i, n in zip(starts, both.shape, strict=True))]
