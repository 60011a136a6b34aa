"""Average pooling and its transpose."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape, checked_int
from ..common.layout import Shape
from ..common.values import floating_dtype, widened
from ..common.verifying import Examples, Rng
from ._pooling import Pooling, reduce_windows

__all__ = ["avg_pool"]


class _Averaging(Pooling):
    count_include_pad: bool = True
    """Whether padding counts in the divisor. What ceil mode adds beyond it never does."""
    divisor_override: int | None = None

    keeps = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.count_include_pad = bool(self.count_include_pad)
        if self.divisor_override is not None:
            self.divisor_override = checked_int(self.divisor_override, "divisor_override", 1)

    @property
    def _counting(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("count_include_pad", "divisor_override")}

    def divisors(self, shape: Shape, dtype: Any) -> Array:
        """What each window's sum is divided by, for an input of this shape."""
        if self.divisor_override is not None:
            return self.divisor_override
        window, counts = self.geometry(shape)
        if all(p <= 0 for pair in window.reach(shape[2:], counts) for p in pair):
            return math.prod(window.kernel)
        along = []
        for size, count, kernel, stride, (before, after), dilation in zip(
            shape[2:], counts, *window, strict=True
        ):
            taps = np.add.outer(np.arange(count) * stride, np.arange(kernel) * dilation) - before
            low, high = (-before, size + after) if self.count_include_pad else (0, size)
            along.append(np.sum((low <= taps) & (taps < high), axis=1))
        return np.maximum(functools.reduce(np.multiply.outer, along), 1).astype(dtype)


@co.register("nn.avg_pool")
class AvgPool(_Averaging):
    """The mean of each window.

    Backward: each window's cotangent, over its divisor, is added to each of its positions
    """

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(self.pooled_shape(x.shape), floating_dtype(x))

    def forward(self, ctx: co.Context, x: Array) -> Array:
        dtype = floating_dtype(x)
        (x,) = widened(dtype, x)
        y = reduce_windows(np.add, 0, x, *self.geometry(x.shape))
        y /= self.divisors(x.shape, y.dtype)
        return y.astype(dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return self.sibling(AvgPoolTranspose, sizes=ctx.specs[0].shape[2:], **self._counting)(g)

    def reference(self, x: Array) -> Array:
        from jax import lax

        dtype = floating_dtype(x)
        (x,) = widened(dtype, x)
        sums = self.jax_reduce(x, np.zeros((), x.dtype), lax.add)
        return (sums / self.divisors(x.shape, x.dtype)).astype(dtype)


@co.register("nn.avg_pool_transpose")
class AvgPoolTranspose(_Averaging):
    """The transpose of `AvgPool` on an input with the spatial axes `sizes`."""

    sizes: Shape = (5, 4)

    def infer_outputs(self, y: co.Spec) -> co.Spec:
        shape = (*y.shape[:2], *self.sizes)
        check_shape("y", y.shape, self.pooled_shape(shape), "one value for each window")
        return co.Spec(shape, floating_dtype(y))

    def forward(self, ctx: co.Context, y: Array) -> Array:
        spec = self.infer_outputs(y)
        window, counts = self.geometry(spec.shape)
        (y,) = widened(spec.dtype, y)
        y = y / self.divisors(spec.shape, y.dtype)
        for axis in reversed(range(len(counts))):
            lead, size, count = (slice(None),) * (axis + 2), self.sizes[axis], counts[axis]
            x = np.zeros_like(y, shape=(*y.shape[: axis + 2], size, *y.shape[axis + 3 :]))
            parts = window.axis_windows if count < window.kernel[axis] else window.axis_taps
            for windows, data in parts(axis, size, count):
                if window.stride[axis] >= window.extent[axis]:
                    x[*lead, data] = y[*lead, windows]
                else:
                    x[*lead, data] += y[*lead, windows]
            y = x
        return y.astype(spec.dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return self.sibling(AvgPool, **self._counting)(g)

    def reference(self, y: Array) -> Array:
        import jax

        spec = self.infer_outputs(y)
        pool = self.sibling(AvgPool, **self._counting)
        pullback = jax.vjp(pool.reference, jax.numpy.zeros(spec.shape, spec.dtype))[1]
        return pullback(y.astype(spec.dtype))[0]

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=self.pooled_shape((2, 2, *self.sizes))),)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield cls(3, 2, 1, ceil_mode=True, count_include_pad=False)


def avg_pool(
    x: Array,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Any = 1,
) -> Array:
    """The mean of each window of x `(n, c, *sizes)`. The stride defaults to the kernel.

    Padding counts in the divisor unless `count_include_pad` is false. The part of a last window
    that `ceil_mode` lets hang over the padded input never counts.
    """
    if isinstance(ceil_mode, tuple | list) or ceil_mode not in (False, True):
        raise co.InputError(
            f"avg_pool: ceil_mode must be a bool, got {ceil_mode!r}. Pass dilation by keyword."
        )
    op = AvgPool(kernel, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override)
    return op(x)
