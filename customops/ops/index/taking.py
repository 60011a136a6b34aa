"""The functions that index: `take`, `choose`, `delete` and their relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import as_shape, checked_axis, no_out, one_axis
from ..common.layout import along, arange, moved
from ..common.sizes import count, positions
from ..common.values import cast, stacked, weak_or_value
from .gathering import Gather
from .indexing import getitem, index_item, new_values
from .slicing import EVERYTHING


def as_integers(indices: Any) -> Array:
    """Indices for a function that reads booleans as 0 and 1, and not as a mask."""
    indices = cast(index_item(indices), None)
    return indices.astype(np.intp) if indices.dtype == bool else indices


def _by_mode(indices: Array, size: Array, mode: str, what: str) -> Array:
    if mode not in ("raise", "wrap", "clip"):
        raise co.InputError(f"{what}: mode must be 'raise', 'wrap' or 'clip', got {mode!r}.")
    if mode == "raise":
        return indices
    indices, size = cast(indices, np.intp), np.maximum(size, 1)
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@co.implements(np.take)
def take(
    a: Array, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Array:
    """`np.take`, also for a plain array and Tensor indices, on which NumPy does not dispatch."""
    no_out("take", out)
    a, axis = one_axis(co.as_value(a, "take: the array"), axis, "take")
    indices = _by_mode(
        as_integers(indices), None if mode == "raise" else count(a, axis), mode, "take"
    )
    return getitem(a, (EVERYTHING,) * axis + (indices,))


@co.implements(np.take_along_axis)
def _take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, indices = co.as_value(arr), co.as_value(indices, "take_along_axis: indices")
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis)
    axis = checked_axis(axis, arr.ndim, "take_along_axis")
    if indices.dtype.kind not in "iu" or indices.ndim != arr.ndim:
        raise co.IndexingError(
            f"take_along_axis: expected integer indices with {arr.ndim} axes, got "
            f"{indices.dtype} of shape {indices.shape}."
        )
    last = arr.ndim - 1
    result = Gather(last)(moved(arr, [axis], [last]), moved(indices, [axis], [last]))
    return moved(result, [last], [axis])


def _not_negative(indices: Array, size: co.dims.Size) -> Array:
    """The indices with the negative ones out of range, for functions that do not wrap them."""
    return np.where(indices < 0, cast(size, np.intp), cast(indices, np.intp))


@co.implements(np.choose)
def _choose(a: Array, choices: Any, out: None = None, mode: str = "raise") -> Array:
    no_out("choose", out)
    options = [weak_or_value(x, "choose: a choice") for x in choices]
    dtype = np.result_type(*options)
    a = _by_mode(as_integers(a), len(options), mode, "choose")
    a, *options = np.broadcast_arrays(a, *(cast(x, dtype) for x in options))
    a = _not_negative(a, len(options))
    return _take_along_axis(np.stack(options, -1), a[..., None])[..., 0]


@co.implements(np.compress)
def _compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    condition = co.as_value(condition, "compress: the condition")
    if condition.ndim != 1:
        raise co.ShapeError(f"compress: the condition must be 1-D, got shape {condition.shape}.")
    return take(a, np.nonzero(condition)[0], axis)


@co.implements(np.extract)
def _extract(condition: Array, arr: Array) -> Array:
    return _compress(np.ravel(condition), arr)


@co.implements(np.delete)
def _delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = one_axis(co.as_value(arr), axis, "delete")
    kept = co.at(positions(arr, axis) >= 0)[index_item(obj)].set(False)
    return take(arr, np.flatnonzero(kept), axis)


@co.implements(np.insert)
def _insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    """NumPy arranges the entries' numbers, and the entries follow them."""
    arr = co.as_value(arr)
    values = new_values(values, arr.dtype)
    if isinstance(obj, co.Tensor) or not co.dims.is_static(arr.shape + values.shape):
        raise co.UnsupportedError("insert needs known sizes and positions. Use np.concatenate.")
    old = np.arange(arr.size).reshape(arr.shape)
    new = arr.size + np.arange(values.size).reshape(values.shape)
    try:
        numbers = np.insert(old, obj, new, axis)
    except (IndexError, ValueError) as error:
        raise co.IndexingError(f"insert: {error}") from None
    return take(np.concatenate([arr, values], axis=None), numbers)


@co.implements(np.unravel_index)
def _unravel_index(indices: Array, shape: Any, order: str = "C") -> tuple[Array, ...]:
    sizes = as_shape(shape, "unravel_index")
    if order == "F":
        return _unravel_index(indices, sizes[::-1])[::-1]
    rest, found = take(arange(math.prod(sizes)), _not_negative(indices, math.prod(sizes))), []
    for size in reversed(sizes):
        found.append(rest % size)
        rest = rest // size
    return tuple(reversed(found))


@co.implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    sizes = as_shape(dims, "ravel_multi_index")
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    total: Array = 0
    for index, size, how in list(zip(multi_index, sizes, modes, strict=True))[
        :: 1 - 2 * (order == "F")
    ]:
        index = _by_mode(as_integers(index), cast(size, np.intp), how, "ravel_multi_index")
        total = total * size + take(arange(size), _not_negative(index, size))
    return total


@co.implements(np.ix_, views=True)
def _ix(*args: Any) -> tuple[Array, ...]:
    vectors = [stacked(x) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise co.ShapeError(f"ix_: expected vectors, got shapes {[x.shape for x in vectors]}.")
    vectors = [np.flatnonzero(x) if x.dtype == bool or x.size == 0 else x for x in vectors]
    return tuple(along(x, axis, len(args)) for axis, x in enumerate(vectors))
