"""What is known about small Tensors while a model loads.

ONNX passes shapes and axes as tensors, and computes them with ordinary nodes. Every node becomes
a node here too. A converter that needs a Tensor as sizes asks here, and gets ints and symbolic
sizes. An entry that stays unknown is measured when the graph runs.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.dims import Dim, Size
from ...core.errors import UnsupportedError
from ...core.tracing.tensor import Tensor, symbolic
from ...graph.tracing.symbolic import Symbolic
from ...ops.common.sizes import count
from ...ops.shape.pinning import FixedSize
from ...ops.shape.rearranging import RepeatIndices
from .evaluating import Evaluator


@dataclasses.dataclass(frozen=True, eq=False)
class TensorList:
    """A sequence whose length is known: one value of the model, and several of the graph."""

    items: tuple[Array, ...] = ()


_current: contextvars.ContextVar[Evaluator] = contextvars.ContextVar("evaluator")


@contextlib.contextmanager
def folding() -> Iterator[None]:
    """The block in which one model is converted."""
    token = _current.set(Evaluator())
    try:
        yield
    finally:
        _current.reset(token)


def pinned(convert: Callable[[], list[Array]], inputs: Sequence[Array]) -> list[Array]:
    """A converter's results, tied to the fixed sizes that it took as ints."""
    evaluator = _current.get()
    for x in inputs:
        if isinstance(x, Tensor):
            evaluator.follow(x)
    outer, evaluator.baked = evaluator.baked, set()
    try:
        results = convert()
        read = sorted(evaluator.baked, key=lambda node: node.serial)
    finally:
        evaluator.baked = outer
    for source, axis in (evaluator.sources[node] for node in read):
        results = [_pin(y, source, axis) for y in results]
    return results


def _pin(y: Any, source: Array, axis: int) -> Any:
    if isinstance(y, TensorList):
        return TensorList(tuple(_pin(item, source, axis) for item in y.items))
    return y if y is None else FixedSize(axis - source.ndim, source.shape[axis])(y, source)


def size_of(x: Array, axis: int) -> Array:
    """The size of an axis as a Tensor, which follows `graph.reshape`."""
    size = x.shape[axis]
    if isinstance(size, Dim) or x.node.kind == "constant":
        return symbolic(size, np.int64)
    result = count(x, axis)
    _current.get().sources[result.node] = x, axis % x.ndim
    return result


def shape_of(x: Array, axes: Sequence[int] | None = None) -> Array:
    """The sizes of some axes, or of all, as a Tensor."""
    parts = [size_of(x, axis) for axis in (range(x.ndim) if axes is None else axes)]
    return np.stack(parts) if parts else symbolic(np.zeros(0), np.int64)


def fixed(x: Array, axis: int) -> Size:
    """The size of an axis, for use in an attribute."""
    return entries(size_of(x, axis))[0]


def entries(x: Any, copying: Array = None) -> list[Any]:
    """The flat entries of a Tensor or an attribute: numbers, symbolic sizes, or None if unknown.

    An entry that is the fixed size of the same axis of `copying` comes as 0.
    """
    if not isinstance(x, Tensor):
        return list(x) if isinstance(x, tuple | list) else [x]
    if not dims.is_static(x.shape):
        raise UnsupportedError("the number of axes or sizes is not known until the model runs")
    evaluator, value = _current.get(), x._value
    if value.node.kind == "constant":
        return value.node.data.ravel().tolist()
    found = evaluator.entries(value)
    if found is None:
        return [None] * x.size
    values = []
    for axis, entry in enumerate(found.flat):
        sources = [evaluator.sources[node] for node in entry.reads]
        copies = len(sources) == 1 and sources[0][0] is copying and sources[0][1] == axis
        if copies and entry.value == copying.shape[axis]:
            values.append(0)
        else:
            evaluator.baked |= entry.reads
            values.append(entry.value)
    return values


def known(x: Any) -> list[Any] | None:
    """The flat entries, if all are numbers."""
    values = entries(x)
    return None if any(v is None or isinstance(v, Dim) for v in values) else values


def literal(x: Any) -> list[Any] | None:
    """The flat entries of an attribute or a Constant node, which no derivative can reach."""
    return (
        known(x)
        if not isinstance(x, Symbolic) or (x.node.kind == "constant" and not x.name)
        else None
    )


def required(x: Any, what: str) -> list[Any]:
    """The flat entries, which have to be numbers."""
    values = known(x)
    if values is None:
        raise UnsupportedError(f"{what} must be constant, but is not known until the model runs")
    return values


def sizes(x: Any, signed: bool = False) -> list[Size]:
    """The flat entries as sizes. One that is not known becomes a size that running measures."""
    found = entries(x)
    for i, size in enumerate(found):
        if size is None:
            entry = x.reshape(-1)[i : i + 1].astype(np.int64, copy=False)
            if signed:
                found[i] = _measured(np.maximum(entry, 0)) - _measured(np.maximum(-entry, 0))
            else:
                found[i] = _measured(entry)
        elif not isinstance(size, Dim):
            found[i] = int(size)
    return found


def _measured(length: Array) -> Size:
    return RepeatIndices()(length).shape[0]
