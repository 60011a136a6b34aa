"""Sums and their relatives, products of arrays, and Fourier transforms."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ..programs import Result, lowers


@lowers("sum", "mean", "max", "min", "all", "any", "prod")
def _reduction(op: Any, out: Result, x: Tensor) -> Tensor:
    (x,) = out.cast(x)
    if not op.axes:  # PyTorch would take that for all axes
        return x
    if op.method == "prod":
        return functools.reduce(lambda y, axis: y.prod(axis, True), op.axes, x).reshape(out.shape)
    name = {"max": "amax", "min": "amin"}.get(op.method, op.method)
    return getattr(x, name)(op.axes, op.keepdims)


@lowers("sum_to")
def _sum_to(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.sum_to_size(out.shape)


@lowers("cumsum")
def _cumsum(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.cumsum(op.axis, dtype=out.dtype)


@lowers("cumprod")
def _cumprod(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.cumprod(op.axis, dtype=out.dtype)


@lowers("record_holder")
def _record_holder(op: Any, out: Result, x: Tensor) -> Tensor:
    return (x.cummax if op.largest else x.cummin)(op.axis).indices


@lowers("linear_recurrence")
def _linear_recurrence(op: Any, out: Result, a: Tensor, b: Tensor) -> Tensor:
    """Each round composes every step with the one `reach` before it."""
    a, b = (x.expand(out.shape) for x in out.cast(a, b))
    reach = 1
    while reach < out.shape[-1]:
        b = torch.cat([b[..., :reach], a[..., reach:] * b[..., :-reach] + b[..., reach:]], -1)
        a = torch.cat([a[..., :reach], a[..., reach:] * a[..., :-reach]], -1)
        reach *= 2
    return b


@lowers("linalg.norm")
def _norm(op: Any, out: Result, x: Tensor) -> Tensor:
    """Scaled by the entry that dominates, so that no power overflows or vanishes."""
    size = x.abs().to(out.dtype)
    axes = tuple(range(x.ndim)) if op.axes is None else op.axes
    if not axes or any(x.shape[axis] == 0 for axis in axes):
        return size if not axes else out.zeros() ** (1 / op.ord)
    scale = (size.amax if op.ord > 0 else size.amin)(axes, True)
    scale = torch.where((scale > 0) & scale.isfinite(), scale, 1)
    return (scale * ((size / scale) ** op.ord).sum(axes, True) ** (1 / op.ord)).reshape(out.shape)


@lowers("special.logsumexp")
def _logsumexp(op: Any, out: Any, a: Tensor, b: Tensor | None = None) -> Any:
    if b is None:
        return a.to(out.dtype).logsumexp(-1)
    a, b = out[0].cast(a, b)
    a = torch.where(b == 0, -math.inf, a)
    shift = a.real.amax(-1, True).nan_to_num(0, 0, 0) if a.shape[-1] else a.sum(-1, True)
    total = (b * (a - shift).exp()).sum(-1)
    if total.is_complex():
        return total.log() + shift[..., 0], torch.ones_like(total)
    return total.abs().log() + shift[..., 0], total.sign()


@lowers("user_matmul")
def _matmul(op: Any, out: Result, left: Tensor, right: Tensor) -> Tensor:
    left, right = out.cast(left, right)
    if out.dtype.is_floating_point or out.dtype.is_complex:
        return left @ right
    # A GPU has no product of integer matrices.
    rows, columns = torch.atleast_2d(left), right if right.ndim > 1 else right[:, None]
    return (rows[..., None] * columns[..., None, :, :]).sum(-2).reshape(out.shape)


@lowers("convolve")
def _convolve(op: Any, out: Result, a: Tensor, v: Tensor) -> Tensor:
    a, v = out.cast(a, v)
    if a.shape[-1] < v.shape[-1]:
        a, v = v, a
    if not op.valid:
        a = torch.constant_pad_nd(a, [v.shape[-1] - 1] * 2)
    return (a.unfold(-1, v.shape[-1], 1) * v.flip(-1)[..., None, :]).sum(-1)


@lowers("fft.fft", "fft.ifft", "fft.rfft", "fft.irfft")
def _transform(op: Any, out: Result, x: Tensor) -> Tensor:
    name = type(op).function.__name__
    if 0 in out.shape:
        return out.zeros()
    real = out.dtype.to_real() if out.dtype != torch.float16 else torch.float32
    x = x.to(real if name == "rfft" else real.to_complex())
    length = op.n if name == "rfft" else out.shape[op.axis]
    if name == "irfft":  # cuFFT does not ignore the imaginary parts that a real signal cannot have
        places = torch.arange(x.shape[op.axis], device=out.device)
        ends = ((places == 0) | (2 * places == length)).reshape(-1, *[1] * (x.ndim - 1 - op.axis))
        x = torch.where(ends, x.real.to(x.dtype), x)
    return getattr(torch.fft, name)(x, length, op.axis, op.norm)
