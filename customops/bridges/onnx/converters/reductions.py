"""Reductions, running sums, extremes and the softmax family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.errors import ShapeError
from ....ops import nn, special
from ....ops.common.arguments import checked_axis
from ....ops.common.layout import along, sliced
from ....ops.common.sizes import count, positions
from ....ops.common.values import root
from ..folding import entries, sizes
from ..formulas import at_least_single, beyond_half, limits
from ._axes import with_axes
from ._table import converts
from .shapes import flatten


def _extreme(function: Callable[..., Array]) -> Callable[..., Array]:
    """`np.max` or `np.min`, with ONNX's result for no entries: the value that loses to all."""

    def reduce(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        if all(x.shape[axis] != 0 for axis in axes):
            return function(x, axes, keepdims=keepdims)
        lowest, highest = limits(x.dtype)
        return function(
            x, axes, keepdims=keepdims, initial=lowest if function is np.max else highest
        )

    return reduce


def log_sum_exp(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    return special.logsumexp(at_least_single(x), axes, keepdims=keepdims) if axes else x


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "ReduceSum": lambda x, axes, keep: np.sum(x, axes, keepdims=keep),
    "ReduceProd": lambda x, axes, keep: np.prod(x, axes, keepdims=keep),
    "ReduceMean": lambda x, axes, keep: np.mean(x, axes, keepdims=keep),
    "ReduceMax": _extreme(np.max),
    "ReduceMin": _extreme(np.min),
    "ReduceL1": lambda x, axes, keep: np.sum(np.abs(x), axes, keepdims=keep),
    "ReduceL2": lambda x, axes, keep: root(np.sum(x * x, axes, keepdims=keep)),
    "ReduceSumSquare": lambda x, axes, keep: np.sum(x * x, axes, keepdims=keep),
    "ReduceLogSum": lambda x, axes, keep: np.log(np.sum(x, axes, keepdims=keep)),
    "ReduceLogSumExp": log_sum_exp,
}
_SAFE_IN_HALF = ("ReduceSum", "ReduceMax", "ReduceMin")


def _reduction(reduce: Callable[..., Array], widens: bool) -> Callable[..., Array]:
    def convert(
        x: Array, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        if not entries(axes):
            axes = () if noop_with_empty_axes else tuple(range(x.ndim))
        wide = beyond_half(x) if widens else x
        return with_axes(axes, x.ndim, lambda chosen: reduce(wide, chosen, bool(keepdims)))

    return convert


for _name, _reduce in _REDUCTIONS.items():
    converts(_name)(_reduction(_reduce, _name not in _SAFE_IN_HALF))


def _position(function: Callable[..., Array]) -> Callable[..., Array]:
    def convert(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if select_last_index:
            found = count(x, axis) - 1 - function(np.flip(x, axis), axis)
        else:
            found = function(x, axis)
        return np.expand_dims(found, axis) if keepdims else found

    return convert


converts("ArgMax")(_position(np.argmax))
converts("ArgMin")(_position(np.argmin))


def _running(function: Callable[..., Array], identity: int) -> Callable[..., Array]:
    def convert(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        def run(axes: tuple[int, ...]) -> Array:
            (i,) = axes
            y = np.flip(x, i) if reverse else x
            if exclusive:
                widths = [(int(j == i), 0) for j in range(x.ndim)]
                y = sliced(np.pad(y, widths, constant_values=identity), i, None, -1)
            y = function(beyond_half(y), i)
            return np.flip(y, i) if reverse else y

        return with_axes(axis, x.ndim, run)

    return convert


converts("CumSum")(_running(np.cumsum, 0))
converts("CumProd")(_running(np.cumprod, 1))


@converts("TopK")
def _top_k(x: Array, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """Of equal entries the first comes first. A sorted result also serves for `sorted=0`."""
    (size,), axis = sizes(k), checked_axis(axis, x.ndim, "axis")
    if dims.is_static((size, x.shape[axis])) and not 0 <= size <= x.shape[axis]:
        raise ShapeError(f"k is {size}, but the axis has {x.shape[axis]} entries")
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    order = sliced(np.argsort(keys, axis), axis, None, size)
    return np.take_along_axis(x, order, axis), order


def _hardmax(x: Array, axis: int) -> Array:
    winners = np.expand_dims(np.argmax(x, axis), axis)
    return along(positions(x, axis), axis, x.ndim) == winners


def _normalizing(function: Callable[..., Array]) -> Callable[..., Array]:
    def convert(x: Array, *, opset: int, axis: int | None = None) -> Array:
        """Before opset 13, all the axes from `axis` on count as one."""
        axis = checked_axis((-1 if opset >= 13 else 1) if axis is None else axis, x.ndim, "axis")
        if opset >= 13 and function is nn.softmax and x.dtype == np.float16:
            return NotImplemented  # the standard's definition says where it rounds
        if opset >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        return function(flatten(x, axis=axis), 1).reshape(x.shape)

    return convert


converts("Softmax")(_normalizing(nn.softmax))
converts("LogSoftmax")(_normalizing(nn.log_softmax))
converts("Hardmax")(_normalizing(_hardmax))
