"""Ops that move or convert elements without changing them. Each backward undoes its forward."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import as_shape, checked_axes, checked_axis, only_default, reduced_axes
from ..common.batching import FromFront, InAxes
from ..common.layout import Shape, reduced_shape, with_rank
from ..common.sizes import broadcast_like
from ..common.verifying import COMPLEX, Examples, Rng

__all__ = ["reshape"]


class Rearrangement(FromFront):
    """A linear op of one input that needs only shapes to go backward."""

    keeps = ()
    checks = COMPLEX

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(2, 3, 4)),)


@co.register("reshape")
@co.traits(converts=True, moves=True, linear="together")
class Reshape(Rearrangement):
    """The same elements in C order. One size may be -1; with `special_zero`, 0 copies an axis."""

    shape: Shape = (-1,)
    special_zero: bool = False

    def resolved(self, given: Shape) -> Shape:
        """The output's shape for an input of shape `given`."""
        problem = f"cannot reshape {given} into {self.shape}"
        sizes = list(self.shape)
        if self.special_zero:
            if 0 in sizes[len(given) :]:
                raise co.ShapeError(f"{problem}: a 0 has no input axis to copy.")
            sizes = [given[i] if size == 0 else size for i, size in enumerate(sizes)]
        total = math.prod(given)
        free = [i for i, size in enumerate(sizes) if isinstance(size, int) and size < 0]
        if free:
            known = math.prod(size for i, size in enumerate(sizes) if i not in free)
            if len(free) > 1 or known == 0:
                raise co.ShapeError(f"{problem}: the size of -1 is ambiguous.")
            sizes[free[0]] = total // known
        if not co.dims.compatible(math.prod(sizes), total):
            raise co.ShapeError(f"{problem}: the numbers of elements differ.")
        return tuple(sizes)

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(self.resolved(x.shape), x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return x.reshape(self.resolved(x.shape))

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g.reshape(ctx.specs[0].shape)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return x.reshape(x.shape[0], *self.resolved(x.shape[1:])), 0

    @classmethod
    def variants(cls) -> Iterator[Reshape]:
        yield from (cls((4, 6)), cls((0, -1), special_zero=True))


def reshape(x: Array, shape: Any, special_zero: bool = False) -> Array:
    """`x` in another shape. One size may be -1. With `special_zero`, 0 copies the input's axis."""
    return Reshape(as_shape(shape, "reshape"), bool(special_zero))(x)


@co.implements(np.reshape, views=True)
def _reshape(a: Array, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    only_default("numpy.reshape", copy=(copy, None))
    if order == "F":
        return reshape(a.T, as_shape(shape, "reshape")[::-1]).T
    only_default("numpy.reshape", order=(order, "C"))
    return reshape(a, shape)


@co.register("transpose")
@co.traits(moves=True, linear="together")
class Transpose(Rearrangement):
    """The input's axes in the order `axes`."""

    axes: tuple[int, ...] = (1, 0)

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        if sorted(self.axes) != list(range(x.ndim)):
            raise co.ShapeError(f"{self.axes} is not an order of the {x.ndim} axes of {x.shape}.")
        return co.Spec([x.shape[axis] for axis in self.axes], x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return x.transpose(self.axes)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g.transpose([self.axes.index(axis) for axis in range(len(self.axes))])

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return x.transpose([0, *(axis + 1 for axis in self.axes)]), 0

    @classmethod
    def variants(cls) -> Iterator[Transpose]:
        yield cls((1, 2, 0))


@co.implements(np.transpose, views=True)
def _transpose(a: Array, axes: Any = None) -> Array:
    order = range(a.ndim)[::-1] if axes is None else checked_axes(axes, a.ndim, "transpose")
    if len(order) != a.ndim:
        raise co.ShapeError(f"transpose: {axes} is not an order of the axes of shape {a.shape}.")
    return Transpose(tuple(order))(a)


@co.implements(np.moveaxis, views=True)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    sources = checked_axes(source, a.ndim, "moveaxis")
    destinations = checked_axes(destination, a.ndim, "moveaxis")
    if len(sources) != len(destinations):
        raise co.ShapeError(f"moveaxis: {source} and {destination} differ in length.")
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return _transpose(a, order)


@co.implements(np.rollaxis, views=True)
def _rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis = checked_axis(axis, a.ndim, "rollaxis")
    start = a.ndim if start == a.ndim else checked_axis(start, a.ndim, "rollaxis")
    return _moveaxis(a, axis, start - (axis < start))


@co.implements(np.swapaxes, views=True)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = (checked_axis(axis, a.ndim, "swapaxes") for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return _transpose(a, order)


@co.implements(np.matrix_transpose, np.linalg.matrix_transpose, views=True)
def _matrix_transpose(x: Array, /) -> Array:
    return _swapaxes(x, -1, -2)


@co.implements(np.ravel, views=True)
def _ravel(a: Array, order: str = "C") -> Array:
    return _reshape(a, -1, order)


@co.implements(np.expand_dims, views=True)
def _expand_dims(a: Array, axis: Any) -> Array:
    ndim = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    axes = checked_axes((axis,) if axis is None else axis, ndim, "expand_dims")
    return a[tuple(None if i in axes else slice(None) for i in range(ndim))]


@co.register("squeeze")
@co.traits(moves=True, linear="together")
class Squeeze(Rearrangement):
    """The input without `axes`, which have size 1."""

    axes: tuple[int, ...] = (1,)

    def squeezed(self, shape: Shape) -> Shape:
        if not all(co.dims.compatible(shape[axis], 1) for axis in self.axes):
            raise co.ShapeError(f"axes {self.axes} of shape {shape} do not all have size 1.")
        return reduced_shape(shape, self.axes, keepdims=False)

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(self.squeezed(x.shape), x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return x.reshape(self.squeezed(x.shape))

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g.reshape(ctx.specs[0].shape)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return Squeeze(tuple(axis + 1 for axis in self.axes))(x), 0

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(2, 1, 3)),)


@co.implements(np.squeeze, views=True)
def _squeeze(a: Array, axis: Any = None) -> Array:
    axes = reduced_axes(axis, a.ndim, "squeeze")
    return Squeeze(tuple(i for i in axes if axis is not None or a.shape[i] == 1))(a)


@co.register("broadcast_to")
@co.traits(converts=True, moves=True, linear="together")
class BroadcastTo(Rearrangement):
    """The input, repeated along new and size-1 axes. The gradient sums over them."""

    shape: Shape = ()

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        if not co.dims.compatible(co.dims.broadcast_shapes(x.shape, self.shape), self.shape):
            raise co.ShapeError(f"cannot broadcast {x.shape} to {self.shape}.")
        return co.Spec(self.shape, x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        try:
            return np.broadcast_to(x, self.shape)
        except ValueError:
            raise co.ShapeError(f"cannot broadcast {x.shape} to {self.shape}.") from None

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return co.sum_to(g, ctx.specs[0].shape)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        size, *own = x.shape
        self.infer_outputs(co.Spec(own, x.dtype))
        padded = x.reshape(size, *[1] * (len(self.shape) - len(own)), *own)
        return np.broadcast_to(padded, (size, *self.shape)), 0

    def examples(self, rng: Rng) -> Examples:
        yield from ((rng.normal(size=shape),) for shape in [(3, 1), (), (2, 3, 4)])

    @classmethod
    def variants(cls) -> Iterator[BroadcastTo]:
        yield cls((2, 3, 4))


@co.implements(np.broadcast_to, views=True)
def _broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    sizes = as_shape(shape, "broadcast_to")
    return array if array.shape == sizes else BroadcastTo(sizes)(array)


@co.register("astype")
@co.traits(converts=True)
class Astype(Rearrangement):
    """A cast. The engine casts the gradient back, and an integer result has none."""

    dtype: str = "float64"
    signature = "()->()"

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(x.shape, self.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        if x.dtype.kind == "c" and np.dtype(self.dtype).kind not in "cb":
            x = np.real(x)
        return x.astype(self.dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g

    @classmethod
    def variants(cls) -> Iterator[Astype]:
        yield from (cls("float64"), cls("complex128"))


@co.implements(np.astype, views="own")
def _astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    target = co.Spec((), dtype).dtype
    return x if x.dtype == target and not copy else Astype(target.name)(x)


@co.implements(np.copy)
def _copy(a: Array, order: str = "K", subok: bool = False) -> Array:
    """A Tensor has no memory order to observe."""
    return _astype(a, a.dtype)


@co.implements(np.broadcast_arrays, views=True)
def _broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    arrays = [co.as_value(x, "broadcast_arrays: an argument") for x in args]
    whole = functools.reduce(broadcast_like, arrays, np.array(False))
    return tuple(broadcast_like(x, whole) for x in arrays)


def _each(function: Callable[[Array], Array], arrays: Sequence[Array]) -> Any:
    results = tuple(function(co.as_value(x)) for x in arrays)
    return results[0] if len(results) == 1 else results


@co.implements(np.atleast_1d, views=True)
def _atleast_1d(*arys: Array) -> Any:
    return _each(lambda x: with_rank(x, 1), arys)


@co.implements(np.atleast_2d, views=True)
def _atleast_2d(*arys: Array) -> Any:
    return _each(lambda x: with_rank(x, 2), arys)


@co.implements(np.atleast_3d, views=True)
def _atleast_3d(*arys: Array) -> Any:
    return _each(lambda x: x if x.ndim > 2 else with_rank(x, 2)[..., None], arys)
