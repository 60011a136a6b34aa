"""Ops that find positions. Their results are integers, so they need no backward."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import one_axis
from ..common.batching import AxisOp
from ..common.layout import reduced_shape, with_size
from ..common.values import cast
from ..common.verifying import REAL, Examples, Rng


class _ArgExtreme(AxisOp):
    method: ClassVar[str]
    keeps = ()
    checks = REAL

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        self._check(x.shape)
        return co.Spec(reduced_shape(x.shape, [self.axis], keepdims=False), np.intp)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        self._check(x.shape)
        return getattr(x, self.method)(self.axis)

    def _check(self, shape: co.dims.Shape) -> None:
        if shape[self.axis] == 0:
            raise co.ShapeError(f"shape {shape} has no entries along axis {self.axis}.")

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(3, 4)),)


@co.register("argmax")
class Argmax(_ArgExtreme):
    """The index of the first largest entry."""

    method = "argmax"


@co.register("argmin")
class Argmin(_ArgExtreme):
    """The index of the first smallest entry."""

    method = "argmin"


def _route_extreme(function: Any, op: type[_ArgExtreme]) -> None:
    @co.implements(function)
    def position(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        rows, axis = one_axis(a, axis, function.__name__)
        found = op(axis)(rows)
        if not keepdims:
            return found
        return found.reshape(with_size(a.shape, axis, 1) if rows is a else (1,) * a.ndim)


_route_extreme(np.argmax, Argmax)
_route_extreme(np.argmin, Argmin)


@co.register("searchsorted")
class Searchsorted(co.UserFunction):
    """Where each of `values` would go in the sorted `edges`."""

    side: Any = "left"
    signature = "(n),(m)->(m)"
    vectorized = True
    keeps = ()
    checks = REAL

    def __post_init__(self) -> None:
        if self.side not in ("left", "right"):
            raise co.InputError(f"side must be 'left' or 'right', got {self.side!r}.")

    def infer_outputs(self, edges: co.Spec, values: co.Spec) -> co.Spec:
        return co.Spec(super().infer_outputs(edges, values).shape, np.intp)

    def forward(self, ctx: co.Context, edges: Array, values: Array) -> Array:
        if edges.ndim == 1:
            return np.searchsorted(edges, values, self.side)
        # In a stable sort of both together, count the edges that come before each value.
        leading = np.broadcast_shapes(edges.shape[:-1], values.shape[:-1])
        parts = [np.broadcast_to(x, (*leading, x.shape[-1])) for x in (values, edges)]
        count, left = values.shape[-1], self.side == "left"
        order = np.argsort(np.concatenate(parts if left else parts[::-1], -1), stable=True)
        is_edge = order >= count if left else order < edges.shape[-1]
        before = np.take_along_axis(np.cumsum(is_edge, -1), np.argsort(order), -1)
        return before[..., :count] if left else before[..., edges.shape[-1] :]

    def examples(self, rng: Rng) -> Examples:
        yield np.sort(rng.normal(size=5)), rng.normal(size=(2, 4))
        yield np.sort(rng.normal(size=(2, 5))), rng.normal(size=4)

    @classmethod
    def variants(cls) -> Iterator[Searchsorted]:
        yield from (cls("left"), cls("right"))


@co.implements(np.searchsorted)
def _searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Array:
    a, v = co.as_value(a), co.as_value(v)
    if a.ndim != 1:
        raise co.ShapeError(f"searchsorted: expected a 1-D array to search, got shape {a.shape}.")
    a = a if sorter is None else np.take_along_axis(a, co.as_value(sorter), 0)
    return Searchsorted(side)(a, v.ravel()).reshape(v.shape)


@co.implements(np.digitize)
def _digitize(x: Array, bins: Array, right: bool = False) -> Array:
    x, bins = co.stop_gradient((co.as_value(x), co.as_value(bins)))
    if not isinstance(bins, co.Tensor):
        np.digitize(0, bins)  # refuses bins that are not monotonic
    side = "left" if right else "right"
    rising, falling = (_searchsorted(edges, x, side) for edges in (bins, bins[::-1]))
    return np.where(np.any(bins[:1] > bins[-1:]), cast(bins.shape[0], np.intp) - falling, rising)


@co.register("argwhere")
class Argwhere(co.UserFunction):
    """The indices of the entries that are not zero, one row each. Their number is not known."""

    keeps = ()
    checks = REAL

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec((None, x.ndim), np.intp)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.argwhere(x)

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(2, 3)) * [1, 0, 1],)


@co.implements(np.argwhere)
def _argwhere(a: Array) -> Array:
    return Argwhere()(a)


@co.implements(np.nonzero)
def _nonzero(a: Array) -> tuple[Array, ...]:
    if not a.ndim:
        raise co.ShapeError("nonzero: expected at least one axis. Use np.atleast_1d.")
    return np.unstack(_argwhere(a), axis=1)


@co.implements(np.flatnonzero)
def _flatnonzero(a: Array) -> Array:
    return _argwhere(a.ravel())[:, 0]
