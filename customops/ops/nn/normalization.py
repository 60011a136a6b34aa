"""Batch and layer normalization."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import as_shape, check_shape, checked_int
from ..common.batching import InAxes, merged, unmerged, with_batch_axis
from ..common.layout import Shape, along, full
from ..common.values import real_dtype, widened
from ..common.verifying import REAL, REAL_DTYPES, Examples, Rng, checks_on
from ._numbers import checked_float

__all__ = ["batch_norm", "layer_norm"]


class _Normalization(co.UserFunction):
    eps: float = 1e-5
    """Added to the variance."""

    keeps = ("inputs",)
    checks = REAL

    def __post_init__(self) -> None:
        self.eps = checked_float(self.eps, "eps")


class _PerChannel(_Normalization):
    """An op on x `(n, c, ...)` whose other inputs have a value for each channel."""

    def _result(self, x: co.Spec, **vectors: co.Spec) -> co.Spec:
        for name, vector in vectors.items():
            check_shape(name, vector.shape, _channels(x.shape), "one value for each channel")
        return co.Spec(x.shape, real_dtype(x, *vectors.values()))

    def batch(self, in_axes: InAxes, *inputs: Array) -> tuple[Array, int]:
        x, *vectors = with_batch_axis(in_axes, *inputs)
        self.infer_outputs(*(co.Spec(v.shape[1:], v.dtype) for v in (x, *vectors)))
        return unmerged(self(merged(x, 1), *map(merged, vectors)), x.shape[0], x.shape[2], 1)


class _Standardizing(_Normalization):
    """y = weight * z + bias, with z = (x - mean) * s and s = 1 / sqrt(variance + eps).

    Backward: with h = g * weight, dx = s * (h - mean(h) - z * mean(h * z));
              dweight sums g * z, and dbias sums g
    Source:   d mean = mean(dx) and d variance = 2 mean((x - mean) dx), put into dz
    """

    def _axes(self, ndim: int) -> tuple[int, ...]:
        """The axes that the mean and the variance run over."""
        raise NotImplementedError

    def _aligned(self, parameter: Array, ndim: int) -> Array:
        raise NotImplementedError

    def _standardized(self, x: Array) -> tuple[Array, Array]:
        axes = self._axes(x.ndim)
        centred = x - _mean(x, axes)
        scale = 1 / (_mean(centred * centred, axes) + self.eps) ** 0.5
        return centred * scale, scale

    def _apply(self, x: Array, weight: Array, bias: Array) -> tuple[Array, Any]:
        dtype = self.infer_outputs(x, weight, bias).dtype
        x, weight, bias = widened(dtype, x, weight, bias)
        z, scale = self._standardized(x)
        y = z * self._aligned(weight, x.ndim)
        y += self._aligned(bias, x.ndim)
        return y.astype(dtype, copy=False), (z, scale)

    def forward(self, ctx: co.Context, x: Array, weight: Array, bias: Array) -> Array:
        y, ctx.state = self._apply(x, weight, bias)
        return y

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array, Array]:
        x, weight, g = widened(g.dtype, *ctx.inputs[:2], g)
        z, scale = self._standardized(x) if ctx.higher_order else ctx.state
        axes, aligned = self._axes(x.ndim), self._aligned(weight, x.ndim)
        dx = dweight = dbias = None
        if ctx.needs_grad[0]:
            h = g * aligned
            dx = scale * (h - _mean(h, axes) - z * _mean(h * z, axes))
        if ctx.needs_grad[1]:
            dweight = co.sum_to(g * z, aligned.shape).reshape(weight.shape)
        if ctx.needs_grad[2]:
            dbias = co.sum_to(g, aligned.shape).reshape(weight.shape)
        return dx, dweight, dbias

    def reference(self, x: Array, weight: Array, bias: Array) -> Array:
        return self._apply(x, weight, bias)[0]


@co.register("nn.layer_norm")
class LayerNorm(_Standardizing):
    """Standardize over the last `rank` axes, whose shape the weight and the bias have."""

    rank: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rank = checked_int(self.rank, "rank", 1)

    def _axes(self, ndim: int) -> tuple[int, ...]:
        return tuple(range(ndim - self.rank, ndim))

    def _aligned(self, parameter: Array, ndim: int) -> Array:
        return parameter

    def infer_outputs(self, x: co.Spec, weight: co.Spec, bias: co.Spec) -> co.Spec:
        if x.ndim < self.rank:
            raise co.ShapeError(f"x has shape {x.shape}, expected at least {self.rank} axes.")
        for name, parameter in (("weight", weight), ("bias", bias)):
            check_shape(name, parameter.shape, x.shape[-self.rank :], "the normalized axes of x")
        return co.Spec(x.shape, real_dtype(x, weight, bias))

    def batch(self, in_axes: InAxes, x: Array, weight: Array, bias: Array) -> tuple[Array, int]:
        inputs = with_batch_axis(in_axes, x, weight, bias)
        spec = self.infer_outputs(*(co.Spec(v.shape[1:], v.dtype) for v in inputs))
        if 0 not in in_axes[1:]:
            return self(x, weight, bias), 0
        shape = spec.shape[-self.rank :]
        aligned = (inputs[0].shape[0], *[1] * (spec.ndim - self.rank), *shape)
        z = self(x, full(shape, 1, spec.dtype), full(shape, 0, spec.dtype))
        weight, bias = (v.astype(spec.dtype, copy=False).reshape(aligned) for v in inputs[1:])
        return z * weight + bias, 0

    def examples(self, rng: Rng) -> Examples:
        x = rng.normal(size=(2, 3, 4))
        yield x, *rng.normal(size=(2, *x.shape[-self.rank :]))

    @classmethod
    def variants(cls) -> Iterator[LayerNorm]:
        yield from (cls(), cls(0.1, rank=2))


@co.register("nn.batch_norm_training")
class BatchNormTraining(_PerChannel, _Standardizing):
    """Standardize each channel of x `(n, c, ...)` by the batch's own mean and variance."""

    def _axes(self, ndim: int) -> tuple[int, ...]:
        return _other_axes(ndim)

    def _aligned(self, parameter: Array, ndim: int) -> Array:
        return along(parameter, 1, ndim)

    def infer_outputs(self, x: co.Spec, weight: co.Spec, bias: co.Spec) -> co.Spec:
        spec = self._result(x, weight=weight, bias=bias)
        if math.prod(x.shape[:1] + x.shape[2:]) == 1:
            raise co.ShapeError(
                f"x of shape {x.shape} has one value for each channel, so it has no variance. "
                "Use a larger batch, or running statistics."
            )
        return spec

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=(3, 2, 4)), *rng.normal(size=(2, 2))


@co.register("nn.batch_norm")
class BatchNorm(_PerChannel):
    """y = weight * (x - mean) * s + bias for each channel, with s = 1 / sqrt(variance + eps).

    Backward: dx = g * weight * s; dbias sums g; dmean = -dbias * weight * s;
              dweight = s * sum(g * (x - mean)); dvariance = -dweight * weight * s**2 / 2
    """

    checks = checks_on(REAL_DTYPES, variance=co.domains.positive)

    def infer_outputs(
        self, x: co.Spec, mean: co.Spec, variance: co.Spec, weight: co.Spec, bias: co.Spec
    ) -> co.Spec:
        return self._result(x, running_mean=mean, running_var=variance, weight=weight, bias=bias)

    def forward(
        self, ctx: co.Context, x: Array, mean: Array, variance: Array, weight: Array, bias: Array
    ) -> Array:
        if not isinstance(variance, co.Tensor) and np.any(variance + self.eps < 0):
            raise co.InputError(
                f"running_var holds {variance.min()}, but a variance is never negative. The order "
                "is batch_norm(x, running_mean, running_var, weight, bias)."
            )
        return self.reference(x, mean, variance, weight, bias)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        x, mean, variance, weight, g = widened(g.dtype, *ctx.inputs[:4], g)
        needs_x, needs_mean, needs_variance, needs_weight, needs_bias = ctx.needs_grad
        scale, axes = 1 / np.sqrt(variance + self.eps), _other_axes(x.ndim)
        dmean = dvariance = dweight = dbias = None
        if needs_mean or needs_bias:
            dbias = np.sum(g, axis=axes)
            dmean = -dbias * weight * scale
        if needs_variance or needs_weight:
            dweight = scale * np.sum(g * (x - along(mean, 1, x.ndim)), axis=axes)
            dvariance = -0.5 * dweight * weight * scale * scale
        dx = g * along(weight * scale, 1, x.ndim) if needs_x else None
        return dx, dmean, dvariance, dweight, dbias

    def reference(self, *inputs: Array) -> Array:
        dtype = self.infer_outputs(*inputs).dtype
        x, mean, variance, weight, bias = widened(dtype, *inputs)
        y = x - along(mean, 1, x.ndim)
        y *= along(weight / (variance + self.eps) ** 0.5, 1, x.ndim)
        y += along(bias, 1, x.ndim)
        return y.astype(dtype, copy=False)

    def examples(self, rng: Rng) -> Examples:
        mean, weight, bias = rng.normal(size=(3, 2))
        yield rng.normal(size=(3, 2, 4)), mean, rng.uniform(0.5, 2, 2), weight, bias


def layer_norm(
    x: Array, normalized_shape: Any, weight: Array = None, bias: Array = None, eps: float = 1e-5
) -> Array:
    """Standardize `x` over its trailing axes, which have `normalized_shape`; scale and shift it."""
    x, shape = co.as_value(x, "layer_norm: x"), as_shape(normalized_shape, "layer_norm")
    if not shape or not co.dims.compatible(x.shape[-len(shape) :], shape):
        raise co.ShapeError(
            f"layer_norm: x has shape {x.shape}, which does not end in normalized_shape, {shape}."
        )
    return LayerNorm(eps, len(shape))(x, *_affine(weight, bias, shape, x))


def batch_norm(
    x: Array,
    running_mean: Array = None,
    running_var: Array = None,
    weight: Array = None,
    bias: Array = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    return_stats: bool = False,
) -> Any:
    """Standardize each channel of x `(n, c, ...)`, then scale and shift it.

    It uses the batch's own statistics when `training` or when there are no running ones. Nothing
    is updated in place: with `return_stats` the result is `(y, running_mean, running_var)`, which
    training moves by `momentum` toward the batch's mean and unbiased variance, taken as constants.
    """
    x = co.as_value(x, "batch_norm: x")
    channels = _channels(x.shape, "batch_norm: ")
    momentum = checked_float(momentum, "batch_norm: momentum", 1)
    missing = [running_mean is None, running_var is None]
    if any(missing) and (return_stats or not all(missing)):
        reason = "for return_stats" if return_stats else "or neither"
        raise co.InputError(f"batch_norm: give both running_mean and running_var, {reason}.")
    affine = _affine(weight, bias, channels, x)
    if all(missing):
        return BatchNormTraining(eps)(x, *affine)

    running = [co.as_value(v, "batch_norm: a statistic") for v in (running_mean, running_var)]
    if not training:
        y = BatchNorm(eps)(x, *running, *affine)
        return (y, *running) if return_stats else y
    for name, value in zip(("running_mean", "running_var"), running, strict=True):
        check_shape(f"batch_norm: {name}", value.shape, channels, "one value for each channel")
    y = BatchNormTraining(eps)(x, *affine)
    if not return_stats:
        return y
    if 0 in x.shape:
        return y, *running
    (x,), axes = widened(y.dtype, co.stop_gradient(x)), _other_axes(x.ndim)
    current = np.mean(x, axis=axes), np.var(x, axis=axes, ddof=1)
    return y, *(
        (old + momentum * (new - old)).astype(real_dtype(old), copy=False)
        for old, new in zip(running, current, strict=True)
    )


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    return x.sum(axis=axes, keepdims=True) / (1 if count == 0 else count)


def _channels(shape: Shape, prefix: str = "") -> Shape:
    if len(shape) < 2:
        raise co.ShapeError(f"{prefix}x has shape {shape}, expected (batch, channels, ...).")
    return shape[1:2]


def _other_axes(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim))


def _affine(weight: Array, bias: Array, shape: Shape, x: Array) -> tuple[Array, Array]:
    return (
        full(shape, 1, x.dtype) if weight is None else weight,
        full(shape, 0, x.dtype) if bias is None else bias,
    )
