"""Reductions along axes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import customops as co
from customops import Array

from ._common import COMPLEX, Examples, InAxes, Rng, checked_axes

__all__: list[str] = []


class Reduction(co.UserFunction):
    """An op that removes `axes`, counted from the front, or leaves them with size 1."""

    axes: tuple[int, ...] = ()
    keepdims: bool = False

    def dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        return given

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        axes = checked_axes(self.axes, x.ndim, "axes")
        sizes = [1 if i in axes else size for i, size in enumerate(x.shape)]
        kept = [size for i, size in enumerate(sizes) if self.keepdims or i not in axes]
        return co.Spec(kept, self.dtype(x.dtype))

    def restored(self, y: Array, shape: co.dims.Shape) -> Array:
        """A result, or its cotangent, with size 1 along the axes that were reduced."""
        return y.reshape([1 if i in self.axes else size for i, size in enumerate(shape)])

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return type(self)(tuple(axis + 1 for axis in self.axes), self.keepdims)(x), 0

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(2, 3, 4)),)
        yield (rng.normal(size=(3, 1, 2, 2)),)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls((1,)), cls((0, 2), keepdims=True))


@co.register("sum")
class Sum(Reduction):
    """The sum. Its gradient is the cotangent, broadcast back."""

    keeps = ()
    checks = COMPLEX

    def dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        return np.add.reduce(np.empty(0, given)).dtype

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.sum(x, axis=self.axes, keepdims=self.keepdims)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        shape = ctx.specs[0].shape
        return np.broadcast_to(self.restored(g, shape), shape)


@co.implements(np.sum)
def _sum(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    total = Sum(checked_axes(axis, a.ndim, "sum"), bool(keepdims))
    return total(a) if dtype is None else total(a.astype(dtype)).astype(dtype, copy=False)


@co.implements(np.mean)
def _mean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    axes = checked_axes(axis, a.ndim, "mean")
    if dtype is None:
        dtype = a.dtype if a.dtype.kind in "fc" else np.float64
    wide = np.float32 if np.dtype(dtype) == np.float16 else dtype
    total = np.sum(a.astype(wide, copy=False), axis=axes, keepdims=keepdims)
    return (total / math.prod(a.shape[i] for i in axes)).astype(dtype, copy=False)
