"""Reading and writing at slices and at integer indices, and searching."""

# mypy: allow-untyped-calls

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...tensors import NUMPY_DTYPES, TORCH_DTYPES
from ..programs import Result, lowers


def _forward_index(index: Sequence[Any]) -> tuple[tuple[Any, ...], list[int]]:
    """An index without negative steps, which PyTorch lacks, and the axes to flip beforehand."""
    items, flipped, axis = [], [], 0
    for item in index:
        if isinstance(item, slice) and item.step is not None and item.step < 0:
            start, stop = (None if end is None else -1 - end for end in (item.start, item.stop))
            item = slice(start, stop, -item.step)
            flipped.append(axis)
        items.append(item)
        axis += item is not None
    return tuple(items), flipped


def _dense(x: Tensor) -> Tensor:
    """The result of a scatter has its input's strides, which must not repeat an element."""
    return x.clone() if any(type(step) is int and not step for step in x.stride()) else x


def _flip(x: Tensor, axes: list[int]) -> Tensor:
    return x.flip(axes) if axes else x


@lowers("slice")
def _slice(op: Any, out: Result, x: Tensor) -> Tensor:
    index, flipped = _forward_index(op.index)
    x, axis = _flip(x, flipped), 0
    for item in index:
        x = _part(x, axis, item)
        axis += item is None or isinstance(item, slice)
    return x


def _part(x: Tensor, axis: int, item: Any) -> Tensor:
    """One item of an index. Python's brackets would need a real device, which a fake one is not."""
    if isinstance(item, slice):
        return torch.ops.aten.slice(x, axis, item.start, item.stop, item.step or 1)
    return x.unsqueeze(axis) if item is None else x.select(axis, item)


@lowers("set_slice")
def _set_slice(op: Any, out: Result, x: Tensor, values: Tensor) -> Tensor:
    def written(x: Tensor, index: tuple[Any, ...], axis: int) -> Tensor:
        if not index:
            return values.to(out.dtype).reshape(x.shape)
        item, rest = index[0], index[1:]
        if item is None or (
            isinstance(item, slice) and item.start is item.stop is item.step is None
        ):
            return written(x, rest, axis + (item is not None))
        part = _part(x, axis, item)
        if not isinstance(item, slice):
            return x.select_scatter(written(part, rest, axis), axis, item)
        new = written(part, rest, axis + 1)
        return x.slice_scatter(new, axis, item.start, item.stop, item.step or 1)

    index, flipped = _forward_index(op.index)
    return _flip(written(_dense(_flip(x, flipped)), index, 0), flipped)


@lowers("unslice")
def _unslice(op: Any, out: Result, values: Tensor) -> Tensor:
    return _set_slice(op, out, out.zeros(), values)


def _completed(op: Any, shape: Sequence[Any], indices: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The indices, with one for each paired axis. Each has an axis, lest the host read it."""
    ndim, device = max(index.ndim for index in indices), indices[0].device
    paired = [
        torch.arange(shape[i], device=device).reshape(-1, *[1] * (ndim - 1 - i))
        for i in range(op.paired)
    ]
    return *paired, *(
        index.long() if index.ndim else index.long().unsqueeze(0) for index in indices
    )


@lowers("gather")
def _gather(op: Any, out: Result, x: Tensor, *indices: Tensor) -> Tensor:
    return torch.ops.aten.index(x, _completed(op, x.shape, indices)).reshape(out.shape)


@lowers("scatter_add")
def _scatter_add(op: Any, out: Result, values: Tensor, *indices: Tensor) -> Tensor:
    return out.zeros().index_put(_completed(op, out.shape, indices), values, accumulate=True)


@lowers("scatter")
def _scatter(op: Any, out: Result, x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    """PyTorch lets any of several writes to one place win, so each gets the values of the last."""
    index, values = _completed(op, x.shape, indices), values.to(out.dtype)
    if not all(type(n) is int and n == 1 for i in indices for n in i.shape):
        places = torch.zeros((), dtype=torch.int64, device=out.device)
        for i, size in zip(index, x.shape, strict=False):
            places = places * size + torch.where(i < 0, i + size, i)
        flat = places.reshape(-1)
        order = torch.arange(flat.shape[0], device=out.device)
        last = flat.new_zeros(math.prod(x.shape[: len(index)])).scatter_reduce(
            0, flat, order, "amax"
        )
        rest = x.shape[len(index) :]
        values = values.reshape(flat.shape[0], *rest).index_select(0, last.index_select(0, flat))
        values = values.reshape(*places.shape, *rest)
    return x.index_put(index, values)


def _ordered(x: Tensor) -> Tensor:
    return x.to(torch.uint8) if x.dtype == torch.bool else x


@lowers("argmax", "argmin")
def _arg_extreme(op: Any, out: Result, x: Tensor) -> Tensor:
    return getattr(_ordered(x), op.method)(op.axis)


@lowers("argsort")
def _argsort(op: Any, out: Result, x: Tensor) -> Tensor:
    if not x.is_complex():
        return _ordered(x).argsort(dim=op.axis, stable=True)
    order = x.imag.argsort(dim=op.axis, stable=True)
    return order.gather(op.axis, x.real.gather(op.axis, order).argsort(dim=op.axis, stable=True))


@lowers("argwhere")
def _argwhere(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.nonzero()


@lowers("searchsorted")
def _searchsorted(op: Any, out: Result, edges: Tensor, values: Tensor) -> Tensor:
    dtype = TORCH_DTYPES[np.result_type(*(NUMPY_DTYPES[x.dtype] for x in (edges, values)))]
    edges = edges if edges.ndim == 1 else edges.expand(*out.shape[:-1], edges.shape[-1])
    edges, values = (x.to(dtype).contiguous() for x in (edges, values.expand(out.shape)))
    return torch.searchsorted(edges, values, side=op.side)
