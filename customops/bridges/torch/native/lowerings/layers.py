"""Activations, lookups, convolutions and pooling."""

# mypy: allow-untyped-calls

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...tensors import NUMPY_DTYPES
from ..programs import Result, constant, lowers
from .shapes import padded


@lowers("nn.softmax")
def _softmax(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.to(out.dtype).softmax(op.axis)


@lowers("nn.log_softmax")
def _log_softmax(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.to(out.dtype).log_softmax(op.axis)


@lowers("nn.one_hot")
def _one_hot(op: Any, out: Result, labels: Tensor) -> Tensor:
    return labels.unsqueeze(-1) == torch.arange(out.shape[-1], device=out.device)


@lowers("nn.cross_entropy")
def _cross_entropy(op: Any, out: Result, logits: Tensor, labels: Tensor) -> Tensor:
    counted = (labels != op.ignore_index).expand(out.shape)
    logs = logits.to(out.dtype).log_softmax(-1).expand(*out.shape, -1)
    chosen = logs.gather(-1, torch.where(counted, labels, 0).long().unsqueeze(-1))
    return torch.where(counted, -chosen.squeeze(-1), 0)


def _table_rows(op: Any, ids: Tensor, shape: Sequence[Any]) -> tuple[Tensor, Any]:
    """The ids as rows of all the stacked tables, and where they are not the padding's."""
    *stack, rows, _ = shape
    tables = torch.arange(math.prod(stack), device=ids.device)
    flat = ids.long() + rows * tables.reshape([*stack, *[1] * (ids.ndim - len(stack))])
    return flat, None if op.padding_idx is None else (ids != op.padding_idx % rows).unsqueeze(-1)


@lowers("nn.embedding")
def _embedding(op: Any, out: Result, ids: Tensor, weights: Tensor) -> Tensor:
    rows, real = _table_rows(op, ids, weights.shape)
    y = functional.embedding(rows, weights.flatten(0, -2))
    return y if real is None else torch.where(real, y, 0)


@lowers("nn.embedding_transpose")
def _embedding_transpose(op: Any, out: Result, ids: Tensor, values: Tensor) -> Tensor:
    rows, real = _table_rows(op, ids, out.shape)
    values = (values if real is None else torch.where(real, values, 0)).to(out.dtype)
    flat = values.reshape(rows.numel(), out.shape[-1])
    return out.zeros().flatten(0, -2).index_add(0, rows.reshape(-1), flat).reshape(out.shape)


def _bilinear(function: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """A product of two tensors by a function that takes real ones alone."""
    if not a.is_complex():
        return function(a, b)
    real = function(a.real, b.real) - function(a.imag, b.imag)
    return torch.complex(real, function(a.real, b.imag) + function(a.imag, b.real))


def _options(op: Any, window: Any, sides: Any = None, transposed: bool = False) -> tuple[Any, ...]:
    none = [0] * len(window.kernel)
    return window.stride, sides or none, window.dilation, transposed, none, op.groups


def _biased(y: Tensor, bias: Sequence[Tensor]) -> Tensor:
    return y + bias[0].reshape(-1, *[1] * (y.ndim - 2)) if bias else y


@lowers("nn.conv")
def _conv(op: Any, out: Result, *inputs: Tensor) -> Tensor:
    x, w, *bias = out.cast(*inputs)
    window = op.window(tuple(map(int, w.shape[2:])))
    even = all(before == after for before, after in window.padding)
    options = _options(op, window, even and [before for before, _ in window.padding])
    x = x if even else padded(x, window.padding)
    return _biased(_bilinear(lambda x, w: torch.convolution(x, w, None, *options), x, w), bias)


@lowers("nn.conv_transpose")
def _conv_transpose(op: Any, out: Result, *inputs: Tensor) -> Tensor:
    x, w, *bias = out.cast(*inputs)
    window = op.window(tuple(map(int, w.shape[2:])))
    options = _options(op, window, transposed=True)
    y = _bilinear(lambda x, w: torch.convolution(x, w, None, *options), x, w)
    return _biased(_cropped(y, window, out.shape[2:]), bias)


def _cropped(y: Tensor, window: Any, sizes: Sequence[Any]) -> Tensor:
    """All that some windows cover, without the padding and filled up to the input's `sizes`."""
    triples = zip(y.shape[2:], sizes, window.padding, strict=True)
    y = padded(y, [(0, size + before - covered) for covered, size, (before, _) in triples])
    return padded(y, [(-before, 0) for before, _ in window.padding])


@lowers("nn.conv_weight_gradient")
def _conv_weight_gradient(op: Any, out: Result, x: Tensor, y: Tensor) -> Tensor:
    x, y = out.cast(x, y)
    window = op.window(tuple(map(int, out.shape[2:])))
    options = None, *_options(op, window), (False, True, False)

    def gradient(y: Tensor, x: Tensor) -> Tensor:
        return torch.ops.aten.convolution_backward(y, x, x.new_zeros(out.shape), *options)[1]

    return _bilinear(gradient, y, padded(x, window.padding))


def _taps(op: Any, x: Tensor, fill: Any) -> Tensor:
    """The entries of each window, along a last axis."""
    sizes = tuple(map(int, x.shape[2:]))
    window, counts = op.geometry((1, 1, *sizes))
    x = padded(x, window.reach(sizes, counts), fill)
    for axis, (extent, stride) in enumerate(zip(window.extent, window.stride, strict=True)):
        x = x.unfold(2 + axis, extent, stride)
    taps: Any = ..., *[slice(None, None, step) for step in window.dilation]
    return x[taps].flatten(-len(sizes))


def _spread(op: Any, out: Result, taps: Tensor) -> Tensor:
    """The transpose of `_taps`."""
    size = math.prod(out.shape[2:])
    places = torch.arange(size, device=out.device).reshape(1, 1, *out.shape[2:])
    total = torch.zeros((*out.shape[:2], size + 1), dtype=out.dtype, device=out.device)
    total = total.index_add(2, _taps(op, places, size).reshape(-1), taps.flatten(2))
    return total[..., :size].reshape(out.shape)


def _lowest(x: Tensor) -> Any:
    return -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min


def _divisors(op: Any, out: Result, sizes: Sequence[Any]) -> Any:
    divisors = op.divisors((1, 1, *map(int, sizes)), NUMPY_DTYPES[out.dtype])
    return constant(divisors, out.device) if isinstance(divisors, np.ndarray) else divisors


@lowers("nn.avg_pool")
def _avg_pool(op: Any, out: Result, x: Tensor) -> Tensor:
    return _taps(op, x.to(out.dtype), 0).sum(-1) / _divisors(op, out, x.shape[2:])


@lowers("nn.avg_pool_transpose")
def _avg_pool_transpose(op: Any, out: Result, y: Tensor) -> Tensor:
    shares = y.to(out.dtype) / _divisors(op, out, out.shape[2:])
    count = math.prod(op.window(y.ndim - 2).kernel)
    return _spread(op, out, shares.unsqueeze(-1).expand(*y.shape, count))


@lowers("nn.max_pool")
def _max_pool(op: Any, out: Result, x: Tensor) -> Tensor:
    return _taps(op, x, _lowest(x)).amax(-1)


@lowers("nn.pool_winners")
def _pool_winners(op: Any, out: Result, x: Tensor) -> Tensor:
    taps, real = (
        _taps(op, x, _lowest(x)),
        _taps(op, torch.ones_like(x[:1, :1], dtype=torch.bool), 0),
    )
    return (((taps == taps.amax(-1, True)) | taps.isnan()) & real).to(torch.uint8).argmax(-1)


@lowers("nn.pool_gather")
def _pool_gather(op: Any, out: Result, winners: Tensor, x: Tensor) -> Tensor:
    return _taps(op, x, 0).gather(-1, winners.long().unsqueeze(-1)).squeeze(-1)


@lowers("nn.pool_scatter")
def _pool_scatter(op: Any, out: Result, winners: Tensor, y: Tensor) -> Tensor:
    taps = torch.arange(math.prod(op.window(y.ndim - 2).kernel), device=out.device)
    return _spread(op, out, torch.where(winners.unsqueeze(-1) == taps, y.unsqueeze(-1), 0))
