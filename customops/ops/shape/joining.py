"""Joining arrays and taking them apart. Each op's backward is its opposite."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axis, checked_int, is_sequence
from ..common.batching import AxisOp, InAxes
from ..common.layout import Shape, sliced, with_rank, with_size
from ..common.values import cast
from ..common.verifying import COMPLEX, Examples, Rng
from ..index.slicing import slice_length
from .reshaping import Rearrangement


def _entries(arrays: Any, what: str, dtype: Any = None, casting: Any = "same_kind") -> list[Array]:
    values = [co.as_value(array, f"{what}: an entry") for array in arrays]
    if not values:
        raise co.InputError(f"{what}: expected at least one array.")
    for given in {x.dtype for x in values}:
        target = np.result_type(*{x.dtype for x in values}) if dtype is None else np.dtype(dtype)
        if not np.can_cast(given, target, casting):
            raise co.InputError(f"{what}: cannot cast {given} to {target} by the rule {casting!r}.")
    return [cast(x, dtype) for x in values]


@co.register("stack")
@co.traits(moves=True, linear="together")
class Stack(AxisOp):
    """Inputs of one shape, along a new axis."""

    keeps = ()
    checks = COMPLEX

    def infer_outputs(self, *xs: co.Spec) -> co.Spec:
        shape = list(_common_shape(xs))
        shape.insert(self.axis, len(xs))
        return co.Spec(shape, np.result_type(*{x.dtype for x in xs}))

    def forward(self, ctx: co.Context, *xs: Array) -> Array:
        _common_shape(xs)
        return np.stack(xs, self.axis)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        return np.unstack(g, axis=self.axis)

    def examples(self, rng: Rng) -> Examples:
        yield tuple(rng.normal(size=(3, 2, 4)))

    @classmethod
    def variants(cls) -> Iterator[Stack]:
        yield from (cls(0), cls(2))


def _common_shape(xs: Sequence[Any]) -> Shape:
    shape: Shape = xs[0].shape
    for i, x in enumerate(xs):
        if x.shape != shape:
            if not co.dims.compatible(x.shape, shape):
                raise co.ShapeError(f"input {i} has shape {x.shape}, but input 0 has {shape}.")
            shape = tuple(map(co.dims.unify, shape, x.shape))
    return shape


@co.implements(np.stack)
def _stack(
    arrays: Sequence[Array], axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    values = _entries(arrays, "stack", dtype, casting)
    return Stack(checked_axis(axis, values[0].ndim + 1, "stack"))(*values)


@co.register("unstack")
@co.traits(selects=True)
class Unstack(AxisOp, Rearrangement):
    """The slices along an axis of known size, one output each."""

    def infer_outputs(self, x: co.Spec) -> tuple[co.Spec, ...]:
        row = co.Spec(x.shape[: self.axis] + x.shape[self.axis + 1 :], x.dtype)
        return tuple(row for _ in range(x.shape[self.axis]))

    def forward(self, ctx: co.Context, x: Array) -> tuple[Array, ...]:
        return np.unstack(x, axis=self.axis)

    def backward(self, ctx: co.Context, *gs: Array) -> Array:
        return np.stack(gs, self.axis)


@co.implements(np.unstack, views=True)
def _unstack(x: Array, /, *, axis: int = 0) -> Any:
    axis = checked_axis(axis, x.ndim, "unstack")
    return () if x.shape[axis] == 0 else Unstack(axis)(x)


@co.register("concatenate")
@co.traits(moves=True, linear="together")
class Concatenate(AxisOp):
    """The inputs, one after the other along an axis that they have."""

    keeps = ()
    checks = COMPLEX

    def infer_outputs(self, *xs: co.Spec) -> co.Spec:
        shape = xs[0].shape
        for i, x in enumerate(xs):
            fitted = with_size(x.shape, self.axis, shape[self.axis]) if x.ndim == len(shape) else ()
            if not co.dims.compatible(fitted, shape):
                raise co.ShapeError(
                    f"input {i} has shape {x.shape}, but input 0 has {xs[0].shape}. They may "
                    f"differ only along axis {self.axis}."
                )
            shape = tuple(map(co.dims.unify, shape, fitted))
        total = sum(x.shape[self.axis] for x in xs)
        return co.Spec(with_size(shape, self.axis, total), np.result_type(*{x.dtype for x in xs}))

    def forward(self, ctx: co.Context, *xs: Array) -> Array:
        try:
            return np.concatenate(xs, self.axis)
        except (ValueError, IndexError):
            self.infer_outputs(*ctx.specs)
            raise

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        return Split(tuple(x.shape[self.axis] for x in ctx.specs), self.axis).pieces(g)

    def examples(self, rng: Rng) -> Examples:
        yield tuple(rng.normal(size=with_size((2, 3), self.axis, size)) for size in (2, 0, 1))


@co.implements(np.concatenate)
def _concatenate(
    arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    values = _entries(arrays, "concatenate", dtype, casting)
    if axis is None:
        values, axis = [x.ravel() for x in values], 0
    return Concatenate(checked_axis(axis, values[0].ndim, "concatenate"))(*values)


@co.implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    values = [with_rank(x, 1) for x in _entries(tup, "hstack", dtype, casting)]
    return _concatenate(values, 0 if values[0].ndim == 1 else 1)


@co.implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    return _concatenate([with_rank(x, 2) for x in _entries(tup, "vstack", dtype, casting)])


@co.implements(np.dstack)
def _dstack(tup: Any) -> Array:
    return _concatenate([np.atleast_3d(x) for x in _entries(tup, "dstack")], 2)


@co.implements(np.column_stack)
def _column_stack(tup: Any) -> Array:
    values = _entries(tup, "column_stack")
    return _concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in values], 1)


@co.implements(np.append)
def _append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return _concatenate([arr, values], axis)


@co.implements(np.block)
def _block(arrays: Any) -> Array:
    def depth(item: Any) -> int:
        depths = {depth(child) + 1 for child in item} if type(item) is list else {0}
        if len(depths) != 1 or isinstance(item, tuple):
            raise co.InputError("block: expected lists, none empty, that are nested equally deep.")
        return depths.pop()

    def rank(item: Any) -> int:
        return max(map(rank, item)) if type(item) is list else np.ndim(item)

    def joined(item: Any, level: int) -> Array:
        if not level:
            return with_rank(co.as_value(item, "block: an entry"), ndim)
        return _concatenate([joined(child, level - 1) for child in item], -level)

    levels = depth(arrays)
    ndim = max(levels, rank(arrays))
    return joined(arrays, levels) if levels else arrays.copy()


@co.register("split")
@co.traits(selects=True)
class Split(Rearrangement):
    """Consecutive pieces along an axis, whose `sizes` add up to its length."""

    sizes: Shape = ()
    axis: int = 0

    def infer_outputs(self, x: co.Spec) -> tuple[co.Spec, ...]:
        self._check(x.shape)
        return tuple(co.Spec(with_size(x.shape, self.axis, size), x.dtype) for size in self.sizes)

    def forward(self, ctx: co.Context, x: Array) -> tuple[Array, ...]:
        self._check(x.shape)
        return self._views(x)

    def backward(self, ctx: co.Context, *gs: Array) -> Array:
        return np.concatenate(gs, self.axis)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[tuple[Array, ...], int]:
        return Split(self.sizes, self.axis + 1).pieces(x), 0

    def pieces(self, x: Array) -> tuple[Array, ...]:
        """The op's result, without the copies that calling it on a read-only array makes."""
        return self(x) if isinstance(x, co.Tensor) else self._views(x)

    def _views(self, x: Array) -> tuple[Array, ...]:
        bounds = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return tuple(sliced(x, self.axis, start, stop) for start, stop in bounds)

    def _check(self, shape: Shape) -> None:
        if not co.dims.compatible(sum(self.sizes), shape[self.axis]):
            raise co.ShapeError(
                f"axis {self.axis} of shape {shape} cannot be split into pieces of {self.sizes}."
            )

    @classmethod
    def variants(cls) -> Iterator[Split]:
        yield cls((1, 0, 3), 2)


def _pieces(ary: Array, cuts: Any, axis: int, what: str, equal: bool = True) -> list[Array]:
    """`ary` cut at a sequence of indices, or into a number of sections."""
    axis = checked_axis(axis, ary.ndim, what)
    length = ary.shape[axis]
    if is_sequence(cuts):
        indices = [checked_int(index, f"{what}: an index") for index in cuts]
        bounds = list(itertools.pairwise([None, *indices, None]))
        sizes = [slice_length(slice(*pair), length) for pair in bounds]
        if sum(sizes) != length:  # the pieces overlap, or may once the sizes are known
            return [sliced(ary, axis, *pair) for pair in bounds]
    else:
        count = checked_int(cuts, f"{what}: the number of sections", 1)
        sizes = [(length + (0 if equal else count - 1 - i)) // count for i in range(count)]
    return list(Split(tuple(sizes), axis)(ary))


@co.implements(np.split, views=True)
def _split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    return _pieces(ary, indices_or_sections, axis, "split")


@co.implements(np.array_split, views=True)
def _array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    return _pieces(ary, indices_or_sections, axis, "array_split", equal=False)


@co.implements(np.hsplit, views=True)
def _hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _pieces(ary, indices_or_sections, 1 if ary.ndim > 1 else 0, "hsplit")


@co.implements(np.vsplit, views=True)
def _vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    if ary.ndim < 2:
        raise co.ShapeError(f"vsplit: expected at least two axes, got shape {ary.shape}.")
    return _pieces(ary, indices_or_sections, 0, "vsplit")


@co.implements(np.dsplit, views=True)
def _dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _pieces(ary, indices_or_sections, 2, "dsplit")
