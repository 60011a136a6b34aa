"""Normalization layers."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ....core.arrays import Array
from ....core.errors import UnsupportedError
from ....ops import nn
from ....ops.common.arguments import checked_axis
from ....ops.common.layout import along
from ....ops.common.values import root
from ..conventions import dtype_of
from ..formulas import at_least_single, beyond_half, standardized
from ._table import converts


@converts("BatchNormalization")
def _batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: int = 0,
) -> Any:
    if outputs > 1 and not training_mode:
        raise UnsupportedError("running statistics are supported only with training_mode=1")
    batch = x[:, None] if x.ndim == 1 else x  # a vector has one channel
    given_mean, given_variance = (None, None) if training_mode else (mean, variance)
    y = nn.batch_norm(batch, given_mean, given_variance, scale, bias, eps=epsilon)
    y = y if batch is x else y[:, 0]
    if not training_mode:
        return y
    x, axes = beyond_half(x), (0, *range(2, x.ndim))
    return (
        y,
        mean * momentum + np.mean(x, axes) * (1 - momentum),
        variance * momentum + np.var(x, axes) * (1 - momentum),
    )


@converts("InstanceNormalization")
def _instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    z, _, _ = standardized(x, tuple(range(2, x.ndim)), epsilon)
    return z * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@converts("LayerNormalization")
def _layer_normalization(
    x: Array,
    scale: Array,
    bias: Array = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    """As in ONNX Runtime, `stash_type` never lowers the precision of the computation."""
    axis, stash = checked_axis(axis, x.ndim, "axis"), dtype_of(stash_type)
    wide = x.astype(np.promote_types(x.dtype, stash), copy=False)
    shape = x.shape[axis:]
    if outputs == 1 and all(v is None or v.shape == shape for v in (scale, bias)):
        return nn.layer_norm(wide, shape, scale, bias, epsilon)
    z, mean, inverse = standardized(wide, tuple(range(axis, x.ndim)), epsilon)
    y = z * scale if bias is None else z * scale + bias
    return y, mean.astype(stash, copy=False), inverse.astype(stash, copy=False)


@converts("LpNormalization")
def _lp_normalization(x: Array, *, axis: int = -1, p: Literal[1, 2] = 2) -> Array:
    x = beyond_half(x)
    norm = root(np.sum(np.abs(x) if p == 1 else np.square(x), axis, keepdims=True), p)
    return x / np.where(norm == 0, 1, norm)


@converts("LRN")
def _lrn(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    x, rest = at_least_single(x), x.ndim - 2
    padding = ((size - 1) // 2, size // 2), *[(0, 0)] * rest
    means = nn.avg_pool(np.square(x)[:, None], (size, *[1] * rest), 1, padding)[:, 0]
    return x / (bias + alpha * means) ** beta
