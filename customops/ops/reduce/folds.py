"""`reduce`, `accumulate` and `reduceat` of any ufunc of two inputs, from calls of that ufunc.

The commonest reductions have ops of their own. These need the size of the axis as an int.
"""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axis, reduced_axes
from ..common.layout import full, with_size
from ..common.values import cast, known
from ..index.taking import take
from .reductions import as_rows, filled_outside

_OWN_ACCUMULATE = ["add", "multiply", "maximum", "minimum"]
_OWN_REDUCE = [*_OWN_ACCUMULATE, "logical_and", "logical_or", "logaddexp"]
_ASSOCIATIVE = [
    *_OWN_REDUCE,
    *[
        "fmax",
        "fmin",
        "hypot",
        "logaddexp2",
        "logical_xor",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
        "gcd",
        "lcm",
    ],
]
_OTHERS = [
    "subtract",
    "divide",
    "floor_divide",
    "remainder",
    "fmod",
    "power",
    "float_power",
    "arctan2",
    "copysign",
]


def _operand(ufunc: Any, a: Array, dtype: Any) -> Array:
    """`a` in the dtype in which NumPy folds it."""
    a = co.as_value(a)
    return cast(a, ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype)


def _running(ufunc: Any, rows: Array) -> Array:
    """`accumulate` along the last axis. An associative ufunc doubles its reach with each call."""
    if ufunc.__name__ not in _ASSOCIATIVE:
        steps = list(itertools.accumulate(np.unstack(rows, axis=-1), ufunc))
        return np.stack(steps, -1) if steps else rows
    for power in range(max(operator.index(rows.shape[-1]) - 1, 0).bit_length()):
        reach = 2**power
        rows = np.concatenate([rows[..., :reach], ufunc(rows[..., :-reach], rows[..., reach:])], -1)
    return rows


def _route(ufunc: Any) -> None:
    name = ufunc.__name__

    def accumulate(array: Array, axis: int = 0, dtype: Any = None) -> Array:
        axis = checked_axis(axis, array.ndim, f"{name}.accumulate")
        rows = np.moveaxis(_operand(ufunc, array, dtype), axis, -1)
        return np.moveaxis(_running(ufunc, rows), -1, axis)

    def reduce(
        array: Array,
        axis: Any = 0,
        dtype: Any = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        a = _operand(ufunc, array, dtype)
        axes = reduced_axes(axis, a.ndim, f"{name}.reduce")
        if len(axes) > 1 and name not in _ASSOCIATIVE:
            raise co.InputError(f"{name}.reduce depends on the order, so it takes one axis.")
        if where is not True:
            if ufunc.identity is None:
                raise co.UnsupportedError(f"{name}.reduce on Tensors does not support where=.")
            a = filled_outside(a, where, np.array(ufunc.identity))
        rows, first = as_rows(a, axes), ufunc.identity if initial is None else initial
        if first is not None:
            first = co.broadcast_to(cast(cast(first, None), a.dtype), with_size(rows.shape, -1, 1))
            rows = np.concatenate([first, rows], -1)
        if rows.shape[-1] == 0:
            raise co.ShapeError(f"{name}.reduce: there is no entry to start from. Pass initial=.")
        total = _running(ufunc, rows)[..., -1]
        return np.expand_dims(total, axes) if keepdims else total

    def reduceat(array: Array, indices: Any, axis: int = 0, dtype: Any = None) -> Array:
        axis = checked_axis(axis, array.ndim, f"{name}.reduceat")
        a = np.moveaxis(_operand(ufunc, array, dtype), axis, 0)
        starts = np.asarray(known(indices, f"{name}.reduceat: the length of each run"), np.intp)
        if starts.ndim != 1 or np.any((starts < 0) | (starts >= len(a))):
            raise co.IndexingError(f"{name}.reduceat: expected a vector of indices below {len(a)}.")
        lengths = np.maximum(np.diff(starts, append=len(a)), 1)
        totals = full((len(starts), *a.shape[1:]), 0, a.dtype)
        for length in np.unique(lengths):  # the runs of one length are reduced together
            (runs,) = np.nonzero(lengths == length)
            entries = take(a, starts[runs, None] + np.arange(length), 0)
            totals = co.at(totals)[runs].set(ufunc.reduce(entries, 1))
        return np.moveaxis(totals, 0, axis)

    co.implements(ufunc.reduceat)(reduceat)
    if name not in _OWN_REDUCE:
        co.implements(ufunc.reduce)(reduce)
    if name not in _OWN_ACCUMULATE:
        co.implements(ufunc.accumulate)(accumulate)


for _name in (*_ASSOCIATIVE, *_OTHERS):
    _route(getattr(np, _name))
