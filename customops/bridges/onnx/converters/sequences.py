"""Sequences whose length is known while the model loads. They leave no trace in the graph."""

from __future__ import annotations

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.errors import IndexingError, UnsupportedError
from ....ops.common.arguments import checked_axis
from ....ops.common.layout import sliced
from ....ops.shape.joining import Split
from ..folding import TensorList, fixed, required, sizes
from ._table import converts


def _place(sequence: TensorList, position: Array, beyond: int = 0) -> int:
    """A position counted from the front. `beyond=1` allows the one after the last item."""
    (index,), length = required(position, "a position in a sequence"), len(sequence.items)
    if not -length <= index < length + beyond:
        raise IndexingError(f"position {index} is out of range for {length} items")
    return index + length if index < 0 else index


@converts("SequenceEmpty")
def _empty(*, dtype: int = 1) -> TensorList:
    """The dtype is that of the items to come."""
    return TensorList()


@converts("SequenceConstruct")
def _construct(*items: Array) -> TensorList:
    return TensorList(items)


@converts("SequenceLength")
def _length(sequence: TensorList) -> Array:
    return np.array(len(sequence.items), np.int64)


@converts("SequenceAt")
def _at(sequence: TensorList, position: Array) -> Array:
    return sequence.items[_place(sequence, position)]


@converts("SequenceInsert")
def _insert(sequence: TensorList, item: Array, position: Array = None) -> TensorList:
    i = len(sequence.items) if position is None else _place(sequence, position, beyond=1)
    return TensorList((*sequence.items[:i], item, *sequence.items[i:]))


@converts("SequenceErase")
def _erase(sequence: TensorList, position: Array = None) -> TensorList:
    i = len(sequence.items) - 1 if position is None else _place(sequence, position)
    return TensorList(sequence.items[:i] + sequence.items[i + 1 :])


@converts("ConcatFromSequence")
def _concat(sequence: TensorList, *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(sequence.items, axis) if new_axis else np.concatenate(sequence.items, axis)


@converts("SplitToSequence")
def _split(x: Array, split: Array = None, *, axis: int = 0, keepdims: int = 1) -> TensorList:
    """The standard has `keepdims` matter only without `split`."""
    axis = checked_axis(axis, x.ndim, "axis")
    if split is not None and split.ndim:
        return TensorList(Split(tuple(sizes(split)), axis)(x))
    length, (step,) = fixed(x, axis), [1] if split is None else sizes(split)
    if not dims.is_static((length, step)):
        raise UnsupportedError("the length of the sequence is not known until the model runs")
    if split is None and not keepdims:
        return TensorList(np.unstack(x, axis=axis))
    return TensorList(tuple(sliced(x, axis, i, i + step) for i in range(0, length, step)))
