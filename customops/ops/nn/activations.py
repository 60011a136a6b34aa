"""ReLU, softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axis, checked_int
from ..common.batching import InAxes
from ..common.values import long_sum, real_dtype, widened
from ..common.verifying import REAL, Examples, Rng
from ._numbers import masked

__all__ = ["log_softmax", "relu", "softmax"]


@co.register("nn.relu")
class Relu(co.UserFunction):
    """max(x, 0).

    Backward: the cotangent, with zeros where x <= 0. It is selected, not multiplied
    Edges:    the slope at 0 is 0; NaN stays NaN, and passes its cotangent on, as in PyTorch
    """

    signature = "()->()"
    keeps = ("outputs",)
    checks = REAL

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        real_dtype(x)
        return x

    def forward(self, ctx: co.Context, x: Array) -> Array:
        real_dtype(x)
        return np.maximum(x, x.dtype.type(0))

    def backward(self, ctx: co.Context, g: Array) -> Array:
        passes = ctx.outputs[0] != 0
        return np.where(passes, g, 0) if ctx.higher_order else masked(passes, g)

    def reference(self, x: Array) -> Array:
        import jax

        return jax.nn.relu(x).astype(x.dtype)


class _AlongAxis(co.UserFunction):
    axis: int = -1

    keeps = ("outputs",)
    checks = REAL

    def __post_init__(self) -> None:
        self.axis = checked_int(self.axis, "axis")

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        checked_axis(self.axis, x.ndim, "x")
        return co.Spec(x.shape, real_dtype(x))

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return type(self)(checked_axis(self.axis, x.ndim - 1, "x") + 1)(x), 0

    def examples(self, rng: Rng) -> Examples:
        yield (3 * rng.normal(size=(2, 3, 4)),)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls(), cls(0))


@co.register("nn.softmax")
class Softmax(_AlongAxis):
    """y = exp(x) / sum(exp(x)) along `axis`.

    Backward: dx = y * (g - sum(g * y)). That would cancel where y is near 1, so the cotangent of
              that entry is first taken from all, which changes nothing else.
    Edges:    an entry of -inf gets probability and gradient 0; if all are -inf, the result is NaN
    """

    def forward(self, ctx: co.Context, x: Array) -> Array:
        dtype = self.infer_outputs(x).dtype
        y = below_peak(x, self.axis)
        np.exp(y, out=y)
        y /= y.sum(self.axis, keepdims=True)
        return y.astype(dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (y,) = ctx.outputs
        if (peak := _dominant(y)) is not None:
            g = g - np.sum(np.where(peak, g, 0), axis=self.axis, keepdims=True)
        return y * (g - long_sum(g * y, self.axis, keepdims=True))

    def reference(self, x: Array) -> Array:
        import jax

        return jax.nn.softmax(x.astype(real_dtype(x)), self.axis)


@co.register("nn.log_softmax")
class LogSoftmax(_AlongAxis):
    """y = x - log(sum(exp(x))) along `axis`.

    Backward: dx = g - exp(y) * sum(g). Where exp(y) is near 1, that entry's own g (1 - exp(y)) is
              formed apart, from the sum of the other probabilities.
    Edges:    an entry of -inf stays -inf; if all are -inf, the result is NaN
    """

    def forward(self, ctx: co.Context, x: Array) -> Array:
        dtype = self.infer_outputs(x).dtype
        y = below_peak(x, self.axis)
        if y.size:
            y -= np.log1p(excess(np.exp(y), self.axis))
        return y.astype(dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (y,), total = ctx.outputs, long_sum(g, self.axis, keepdims=True)
        p = np.exp(y)
        if (peak := _dominant(p)) is None:
            return g - p * total
        rest, others = (np.sum(np.where(peak, 0, x), self.axis, keepdims=True) for x in (p, g))
        return np.where(peak, g * rest - p * others, g - p * total)

    def reference(self, x: Array) -> Array:
        import jax

        return jax.nn.log_softmax(x.astype(real_dtype(x)), self.axis)


def _dominant(p: Array) -> Array | None:
    """Where a probability is so near 1 that 1 - p loses digits. None if that is nowhere."""
    limit = 0.9 if p.itemsize < 4 else 0.99
    return p > limit if isinstance(p, co.Tensor) or not p.max(initial=0) <= limit else None


_RELU = Relu()


def relu(x: Array) -> Array:
    """`max(x, 0)`, with slope 0 at 0."""
    return _RELU(x)


def softmax(x: Array, axis: int = -1) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, at any magnitude. Mask an entry with -inf."""
    return Softmax(axis)(x)


def log_softmax(x: Array, axis: int = -1) -> Array:
    """`log(softmax(x))`, finite even where the probability underflows."""
    return LogSoftmax(axis)(x)


def below_peak(x: Array, axis: int) -> Array:
    """A new array of `x` less its maximum along `axis`, so that no exponential overflows."""
    (x,) = widened(real_dtype(x), x)
    with np.errstate(over="ignore", invalid="ignore"):
        return x - x.max(axis, keepdims=True, initial=-np.inf)


def excess(exponentials: Array, axis: int) -> Array:
    """The sum of `exp(below_peak(x))` less 1, found without rounding small terms away against 1."""
    ones = exponentials == 1
    others = (exponentials - ones).sum(axis, keepdims=True)
    return others + (ones.sum(axis, exponentials.dtype, keepdims=True) - 1)
