"""Reductions along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes, no_out, reduced_axes
from ..common.batching import FromFront, InAxes
from ..common.layout import moved, reduced_shape, with_size
from ..common.ufuncs import route_method
from ..common.values import cast, conj
from ..common.verifying import COMPLEX, REAL, Examples, Rng
from .cumulative import shifted


class Reduction(FromFront):
    """An op that removes `axes`, counted from the front, or leaves them with size 1."""

    axes: tuple[int, ...] = ()
    keepdims: bool = False

    method: ClassVar[str]
    """The method of an array that computes it."""
    checks = COMPLEX

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        axes = checked_axes(self.axes, x.ndim, "axes")
        dtype = getattr(np.ones(1, x.dtype), self.method)().dtype
        return co.Spec(reduced_shape(x.shape, axes, self.keepdims), dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return getattr(x, self.method)(axis=self.axes, keepdims=self.keepdims)

    def restored(self, y: Array, shape: co.dims.Shape) -> Array:
        """A result, or its cotangent, with size 1 along the axes that were reduced."""
        return y.reshape(reduced_shape(shape, self.axes, keepdims=True))

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return type(self)(tuple(axis + 1 for axis in self.axes), self.keepdims)(x), 0

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(2, 3, 4)),)
        yield (rng.normal(size=(3, 1, 2, 2)),)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls((1,)), cls((0, 2), keepdims=True))


@co.register("sum")
@co.traits(moves=True, linear="together")
class Sum(Reduction):
    """The sum. Its gradient is the cotangent, broadcast back."""

    method = "sum"
    keeps = ()

    def forward(self, ctx: co.Context, x: Array) -> Array:
        if x.dtype.char == "e":  # along a leading axis, NumPy's sum of ones stops at 2048
            return super().forward(ctx, x.astype(np.float32)).astype(x.dtype)
        return x.sum(axis=self.axes, keepdims=self.keepdims)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        shape = ctx.specs[0].shape
        return co.broadcast_to(self.restored(g, shape), shape)


@co.register("mean")
@co.traits(moves=True, linear="together")
class Mean(Reduction):
    """The mean. Its gradient is the cotangent over the number of entries, broadcast back."""

    method = "mean"
    keeps = ()

    def backward(self, ctx: co.Context, g: Array) -> Array:
        shape = ctx.specs[0].shape
        number = co.dims.maximum(math.prod(shape[axis] for axis in self.axes), 1)
        wide = cast(g, np.result_type(g.dtype, np.float32))  # the number may not fit in float16
        return np.broadcast_to(self.restored(wide / number, shape), shape)


@co.register("prod")
class Prod(Reduction):
    """The product.

    Backward: the slope by an entry is the product of the entries before it, times the product of
              those after it. That has no division, so it is right at zeros to every order.
    """

    method = "prod"

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (x,), (y,) = ctx.inputs, ctx.outputs
        g = self.restored(g, x.shape)
        if not ctx.higher_order and _all_normal(y):
            return g * conj(self.restored(y, x.shape) / x)
        rows = as_rows(x, self.axes)
        before = np.cumprod(shifted(rows, 1), -1)
        after = np.cumprod(shifted(rows[..., ::-1], 1), -1)[..., ::-1]
        order = [*(axis for axis in range(x.ndim) if axis not in self.axes), *self.axes]
        slope = (before * after).reshape([x.shape[axis] for axis in order])
        return g * conj(slope.transpose([order.index(axis) for axis in range(x.ndim)]))

    def examples(self, rng: Rng) -> Examples:
        x = rng.normal(size=(2, 3, 2))
        yield (x,)
        yield (x * [[[0, 1], [0, 0], [1, 1]], [[1, 1], [1, 1], [1, 0]]],)


def _all_normal(products: Array) -> bool:
    """Whether no product is zero, subnormal or not finite, so that factors can be divided out."""
    size = np.abs(products)
    return bool(np.all((size >= np.finfo(size.dtype).tiny) & (size < np.inf)))


def as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with `axes` merged into one last axis."""
    rows = moved(x, axes, range(x.ndim - len(axes), x.ndim))
    if len(axes) == 1:
        return rows
    kept = reduced_shape(x.shape, axes, keepdims=False)
    return rows.reshape([*kept, math.prod(x.shape[axis] for axis in axes)])


class _Extreme(Reduction):
    checks = REAL

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        self._check(x.shape)
        return super().infer_outputs(x)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        self._check(x.shape)
        return super().forward(ctx, x)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (x,), (y,) = ctx.inputs, ctx.outputs
        chosen = (x == self.restored(y, x.shape)) | np.isnan(x)
        ties = np.sum(chosen, axis=self.axes, keepdims=True).astype(g.dtype)
        return np.where(chosen, self.restored(g, x.shape) / ties, 0)

    def _check(self, shape: co.dims.Shape) -> None:
        if any(shape[axis] == 0 for axis in checked_axes(self.axes, len(shape), "axes")):
            raise co.ShapeError(
                f"shape {shape} has no entries along axes {self.axes}. Pass initial=."
            )


@co.register("max")
@co.traits(selects=True)
class Max(_Extreme):
    """The largest entry. Entries that tie share the cotangent equally, and so do NaNs."""

    method = "max"


@co.register("min")
@co.traits(selects=True)
class Min(_Extreme):
    """The smallest entry. Entries that tie share the cotangent equally, and so do NaNs."""

    method = "min"


class _Truth(Reduction):
    keeps = ()
    checks = REAL


@co.register("any")
class AnyTrue(_Truth):
    """Whether some entry is not zero."""

    method = "any"


@co.register("all")
class AllTrue(_Truth):
    """Whether no entry is zero."""

    method = "all"


def filled_outside(a: Array, where: Array, fill: Array) -> Array:
    """`a`, with `fill` for the entries that a reduction's `where` argument leaves out."""
    if where is True:
        return a
    where = co.as_value(where, "where")
    if where.dtype != bool:
        raise co.InputError(f"a reduction's where= must be boolean, got {where.dtype}.")
    return np.where(co.broadcast_to(where, a.shape), a, cast(fill, a.dtype))


def _accumulation(op: type[Reduction], function: Any, ufunc: Any) -> None:
    what, made = function.__name__, functools.lru_cache(maxsize=64)(op)

    @co.implements(function)
    def reduce(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        no_out(what, out)
        a = filled_outside(cast(a, dtype), where, ufunc.identity)
        total = made(reduced_axes(axis, a.ndim, what), bool(keepdims))(a)
        if initial is not None:
            total = ufunc(total, cast(initial, total.dtype))
        return cast(total, dtype)

    route_method(ufunc.reduce, reduce)


def _extremum(op: type[Reduction], functions: tuple[Any, ...], ufunc: Any, loser: float) -> None:
    what = functions[0].__name__

    @co.implements(*functions)
    def reduce(
        a: Array,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        no_out(what, out)
        a = co.as_value(a)
        axes = reduced_axes(axis, a.ndim, what)
        if initial is None:
            if where is not True:
                raise co.InputError(f"{what}: where= needs initial=, for rows with no entry.")
            return op(axes, bool(keepdims))(a)
        # Copies of `initial` would each take a share of the cotangent from an entry that ties.
        rows = as_rows(filled_outside(a, where, loser if a.dtype.kind == "f" else initial), axes)
        first = co.broadcast_to(cast(initial, a.dtype), with_size(rows.shape, -1, 1))
        result = op((rows.ndim - 1,))(np.concatenate([first, rows], -1))
        return np.expand_dims(result, axes) if keepdims else result

    route_method(ufunc.reduce, reduce)


def _truth(op: type[Reduction], function: Any, ufunc: Any) -> None:
    what = function.__name__

    @co.implements(function)
    def reduce(
        a: Array, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Array = True
    ) -> Array:
        no_out(what, out)
        a = filled_outside(co.as_value(a), where, ufunc.identity)
        return op(reduced_axes(axis, a.ndim, what), bool(keepdims))(a)

    route_method(ufunc.reduce, reduce)


_accumulation(Sum, np.sum, np.add)
_accumulation(Prod, np.prod, np.multiply)
_extremum(Max, (np.max, np.amax), np.maximum, -np.inf)
_extremum(Min, (np.min, np.amin), np.minimum, np.inf)
_truth(AnyTrue, np.any, np.logical_or)
_truth(AllTrue, np.all, np.logical_and)


@co.implements(np.ptp)
def _ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@co.implements("numpy.minmax")
def _minmax(a: Array, axis: Any = None, *, initial: Any = None, **options: Any) -> Any:
    starts = initial if isinstance(initial, tuple) else (initial, initial)
    return tuple(
        f(a, axis, **options | ({} if start is None else {"initial": start}))
        for f, start in zip((np.min, np.max), starts, strict=True)
    )


@co.implements(np.count_nonzero)
def _count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.sum(a != 0, axis, np.intp, keepdims=keepdims)
