"""Ops that change only where elements are, or read only a shape."""

# mypy: allow-untyped-calls

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..programs import Result, lowers


@lowers("reshape", "squeeze")
def _reshape(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.reshape(out.shape)


@lowers("broadcast_to", "broadcast_like")
def _broadcast(op: Any, out: Result, x: Tensor, *_: Tensor) -> Tensor:
    return x.expand(out.shape)


@lowers("transpose")
def _transpose(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.permute(op.axes)


@lowers("diagonal")
def _diagonal(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.diagonal(op.offset, -2, -1)


@lowers("linalg.diagonal_matrix")
def _diagonal_matrix(op: Any, out: Result, x: Tensor) -> Tensor:
    return torch.diag_embed(x)


@lowers("concatenate")
def _concatenate(op: Any, out: Result, *xs: Tensor) -> Tensor:
    return torch.cat(out.cast(*xs), op.axis)


@lowers("stack")
def _stack(op: Any, out: Result, *xs: Tensor) -> Tensor:
    return torch.stack(out.cast(*xs), op.axis)


@lowers("split")
def _split(op: Any, out: Sequence[Result], x: Tensor) -> Sequence[Tensor]:
    return x.split([part.shape[op.axis] for part in out], op.axis)


@lowers("unstack")
def _unstack(op: Any, out: Any, x: Tensor) -> Sequence[Tensor]:
    return x.unbind(op.axis)


@lowers("pad")
def _pad(op: Any, out: Result, x: Tensor) -> Tensor:
    return padded(x, op.widths)


def padded(x: Tensor, widths: Sequence[Sequence[Any]], value: Any = 0) -> Tensor:
    """`x` with a pair of widths for each of its last axes. A negative one cuts."""
    flat = [width for pair in reversed(widths) for width in pair]
    return torch.constant_pad_nd(x, flat, value) if flat else x


@lowers("repeat_indices")
def _repeat_indices(op: Any, out: Result, counts: Tensor) -> Tensor:
    return torch.repeat_interleave(counts.long())


@lowers("positions")
def _positions(op: Any, out: Result, x: Tensor) -> Tensor:
    return torch.arange(out.shape[0], device=out.device)


@lowers("size")
def _size(op: Any, out: Result, x: Tensor) -> Tensor:
    size = math.prod(x.shape[axis] for axis in op.axes)
    return torch.full((), size, dtype=out.dtype, device=out.device)
