"""An array's sizes as values. A graph that uses these stays right when it is given other sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from .batching import FromFront, InAxes
from .layout import full
from .verifying import COMPLEX, REAL, Examples, Rng


class _OfShape(FromFront):
    keeps = ()
    checks = REAL

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(2, 3)),)


@co.register("size")
@co.traits(shape_only=0)
class Count(_OfShape):
    """The product of the input's sizes along `axes`."""

    axes: tuple[int, ...] = (0,)

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec((), np.intp)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.array(math.prod(x.shape[axis] for axis in self.axes), np.intp)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, None]:
        return Count(tuple(axis + 1 for axis in self.axes))(x), None


@co.register("positions")
@co.traits(shape_only=0)
class Positions(_OfShape):
    """`np.arange(x.shape[axis] + extra)`."""

    axis: int = 0
    extra: co.dims.Size = 0

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec((co.dims.maximum(x.shape[self.axis] + self.extra, 0),), np.intp)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.arange(x.shape[self.axis] + self.extra)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, None]:
        return Positions(self.axis + 1, self.extra)(x), None


@co.register("broadcast_like")
@co.traits(shape_only=1, moves=True)
class BroadcastLike(co.UserFunction):
    """`value`, broadcast against `like`, of which only the shape matters."""

    signature = "(),()->()"
    keeps = ()
    checks = COMPLEX

    def infer_outputs(self, value: co.Spec, like: co.Spec) -> co.Spec:
        return co.Spec(co.dims.broadcast_shapes(value.shape, like.shape), value.dtype)

    def forward(self, ctx: co.Context, value: Array, like: Array) -> Array:
        return np.broadcast_to(value, np.broadcast_shapes(value.shape, like.shape))

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None]:
        return g, None

    def batch(self, in_axes: InAxes, value: Array, like: Array) -> Any:
        if in_axes[0] is not None or isinstance(like, co.Tensor):
            return NotImplemented
        return self(value, full(like.shape[1:], 0, bool)), None


def broadcast_like(value: Array, like: Array) -> Array:
    """`value` broadcast against the shape of `like`. A constant stays one under `grad`."""
    return BroadcastLike()(value, co.stop_gradient(like))


def count(x: Array, *axes: int) -> Array:
    """The number of entries along some axes of `x`."""
    return Count(tuple(axis % x.ndim for axis in axes))(x)


def positions(x: Array, axis: int, extra: co.dims.Size = 0) -> Array:
    """The indices along an axis of `x`, and `extra` more."""
    return Positions(axis % x.ndim, extra)(x)
