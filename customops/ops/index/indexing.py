"""NumPy's indexing syntax, as a slice followed by a gather or a scatter."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_int
from ..common.layout import Shape, moved
from ..common.values import cast, is_weak
from .gathering import Gather, Scatter, ScatterAdd
from .slicing import EVERYTHING, Basic, SetSlice, Slice, Unslice, sliced_shape

_BOUNDS = frozenset({int, type(None)})


class _Index(NamedTuple):
    """An index in two steps: `basic` first, and then `arrays` along `axes` of its result."""

    basic: Basic
    arrays: list[Array]
    axes: list[int]
    place: int
    """Where NumPy puts the axes that the arrays broadcast to."""

    @property
    def is_whole(self) -> bool:
        """Whether the first step changes nothing."""
        # By identity, since an unknown size equals None.
        return all(
            isinstance(item, slice) and item.start is item.stop is item.step is None
            for item in self.basic
        )

    @property
    def rank(self) -> int:
        return max(array.ndim for array in self.arrays)


def index_item(item: Any) -> Any:
    """One entry of an index as None, an ellipsis, a slice, a size, an array or a Tensor."""
    if type(item) is int or item is None or item is Ellipsis or isinstance(item, co.dims.Dim):
        return item
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        if any(isinstance(part, co.Tensor) for part in parts):
            raise co.UnsupportedError(
                "The bounds of a slice cannot be Tensors, since its size would depend on their "
                "values. For a window of fixed size write x[start + np.arange(size)]."
            )
        return slice(
            *(None if part is None else checked_int(part, "A slice's bound") for part in parts)
        )
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple) and any(isinstance(entry, co.Tensor) for entry in item):
        item = np.stack(item)
    array = co.as_value(item, "An index")
    if array.dtype.kind in "biu":
        return array
    if isinstance(item, list | tuple | range) and not array.size:
        return array.astype(np.intp)
    raise co.IndexingError(f"An index must be an integer or a boolean, got {array.dtype}.")


def _is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray | co.Tensor)


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if _is_array(item) and item.dtype == bool else 1


def _parsed(index: Any, shape: Shape) -> _Index:
    items = [index_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(_axes_used, items))
    if spare < 0:
        raise co.IndexingError(f"An index into {len(shape) - spare} axes does not fit {shape}.")
    if sum(item is Ellipsis for item in items) > 1:
        raise co.IndexingError("An index can have only one ellipsis.")

    basic: list[Any] = []
    arrays: list[Array] = []
    axes: list[int] = []
    places = {}  # of the items that NumPy calls advanced
    source = target = 0
    for position, item in enumerate(items):
        used = spare if item is Ellipsis else _axes_used(item)
        if item is Ellipsis or item is None or isinstance(item, slice):
            added = [EVERYTHING] * spare if item is Ellipsis else [item]
            basic += added
            target += len(added)
        elif _is_array(item):
            places[position] = target
            found = _unmasked(item, shape[source : source + used])
            basic += [EVERYTHING] * used or [None]
            arrays += found
            axes += range(target, target + len(found))
            target += len(found)
        else:
            places[position] = target
            basic.append(item)
        source += used
    adjacent = places and max(places) - min(places) < len(places)
    return _Index(tuple(basic), arrays, axes, places[min(places)] if adjacent else 0)


def _unmasked(array: Array, sizes: Shape) -> Sequence[Array]:
    """An integer index as it is, and a mask as one integer index for each of its axes."""
    if array.dtype != bool:
        return [array]
    if not co.dims.compatible(array.shape, sizes):
        raise co.IndexingError(f"A mask of shape {array.shape} does not fit axes of sizes {sizes}.")
    if array.shape != sizes:  # so that symbolic sizes are compared when the graph runs
        array = co.create("reshape", shape=sizes)(array)
    return np.nonzero(array if array.ndim else array.reshape(1))


def _plain(key: Any, ndim: int) -> tuple[Any, ...] | None:
    """An index of ints and slices of ints, in a form that can be hashed. Loops are full of them."""
    if type(key) is int:
        return (key,) if ndim else None
    if type(key) is slice and key.step is None and ndim:
        start, stop = key.start, key.stop
        return ((start, stop, None),) if type(start) in _BOUNDS and type(stop) in _BOUNDS else None
    items = key if type(key) is tuple else (key,)
    plain: list[Any] = []
    for item in items:
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not (
                type(item[0]) in _BOUNDS and type(item[1]) in _BOUNDS and type(item[2]) in _BOUNDS
            ):
                return None
        elif type(item) is not int:
            return None
        plain.append(item)
    return tuple(plain) if len(plain) <= ndim else None


@functools.lru_cache(maxsize=4096)
def _slicing(kind: Any, plain: tuple[Any, ...]) -> Any:
    return kind(tuple([item if type(item) is int else slice(*item) for item in plain]))


@co.implements(operator.getitem)
def getitem(x: Array, key: Any) -> Array:
    if (basic := _plain(key, x.ndim)) is not None:
        return _slicing(Slice, basic)(x)
    index = _parsed(key, x.shape)
    if not index.arrays:
        return Slice(index.basic)(x)
    part = x if index.is_whole else x[index.basic]
    result = Gather()(moved(part, index.axes, range(len(index.axes))), *index.arrays)
    return moved(result, range(index.rank), range(index.place, index.place + index.rank))


def new_values(values: Any, dtype: np.dtype[Any]) -> Array:
    """`values` in the dtype of the array that they go into, if that loses no derivative."""
    values = (
        values
        if is_weak(values) or isinstance(values, co.dims.Dim)
        else co.as_value(values, "at: v")
    )
    given = np.result_type(int if isinstance(values, co.dims.Dim) else values)
    if given.kind in "fc" and not np.can_cast(given, dtype, "same_kind"):
        raise co.InputError(
            f"at: {given} values do not fit in an array of {dtype}. Convert one with astype."
        )
    return cast(values, dtype)


def _spread(values: Array, shape: Shape) -> Array:
    """`values` broadcast as an assignment does it, which also drops leading axes of size 1."""
    extra = max(values.ndim - len(shape), 0)
    pairs = zip(reversed(values.shape), reversed((1,) * extra + shape), strict=False)
    if not all(size == 1 or co.dims.compatible(size, wanted) for size, wanted in pairs):
        raise co.ShapeError(f"at: values of shape {values.shape} do not broadcast to {shape}.")
    return co.broadcast_to(values.reshape(values.shape[extra:]) if extra else values, shape)


def _updated(x: Any, key: Any, values: Any, add: bool) -> Array:
    x = co.as_value(x, "at: the array")
    if not (isinstance(values, co.Tensor) and values.dtype == x.dtype):
        values = new_values(values, x.dtype)
    if not add and (basic := _plain(key, x.ndim)) is not None:
        op = _slicing(SetSlice, basic)
        shape = op.selected(x.shape)
        return op(x, values if values.shape == shape else _spread(values, shape))
    if _is_array(key) and key.dtype == bool and key.shape == x.shape[: key.ndim]:
        rest = x.shape[key.ndim :]
        if values.ndim <= len(rest):  # no size depends on the mask, so this works under vmap too
            values, mask = _spread(values, rest), key.reshape(key.shape + (1,) * len(rest))
            return np.where(mask, x + values if add else values, x)

    index = _parsed(key, x.shape)
    shape = sliced_shape(x.shape, index.basic)
    if index.arrays:
        part = None if add else x if index.is_whole else x[(*index.basic, ...)]
        values = _scattered(part, shape, index, values)
        if index.is_whole:
            return x + values if add else values
    values = _spread(values, shape)
    return x + Unslice(index.basic, x.shape)(values) if add else SetSlice(index.basic)(x, values)


def _scattered(part: Array | None, shape: Shape, index: _Index, values: Array) -> Array:
    """`values` written into `part`, or else added to zeros, at the arrays of an index."""
    front, rank, place = range(len(index.axes)), index.rank, index.place
    rest = [size for axis, size in enumerate(shape) if axis not in index.axes]
    moved_shape = (*(shape[axis] for axis in index.axes), *rest)
    selected = Gather().gathered_shape(moved_shape, index.arrays)[:rank]
    values = _spread(values, (*rest[:place], *selected, *rest[place:]))
    values = moved(values, range(place, place + rank), range(rank))
    if part is None:
        result = ScatterAdd(0, moved_shape)(values, *index.arrays)
    else:
        result = Scatter()(moved(part, index.axes, front), values, *index.arrays)
    return moved(result, front, index.axes)


@co.implements(co.at.set)
def _set(x: Array, key: Any, values: Array) -> Array:
    return _updated(x, key, values, add=False)


@co.implements(co.at.add)
def _add(x: Array, key: Any, values: Array) -> Array:
    return _updated(x, key, values, add=True)
