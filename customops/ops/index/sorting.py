"""Sorting. It gathers by the indices of `argsort`, so it needs no rule of its own."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import as_shape, checked_axis, one_axis
from ..common.batching import AxisOp
from ..common.values import cast
from ..common.verifying import REAL, Examples, Rng


@co.register("argsort")
class Argsort(AxisOp):
    """The indices that sort the input. Equal entries keep their order."""

    keeps = ()
    checks = REAL

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(x.shape, np.intp)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.argsort(x, self.axis, stable=True)

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(3, 4)),)


@co.implements(np.argsort)
def _argsort(
    a: Array,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    """A stable sort is a right answer to every `kind` and `stable`."""
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise co.InputError(f"sort: {kind!r} is not a kind of sort.")
    a, axis = one_axis(a, axis, "argsort")
    if descending:  # NaN stays last
        a = -a if a.dtype.kind in "fc" else ~a
    return Argsort(axis)(a)


@co.implements(np.sort)
def _sort(
    a: Array,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    a, axis = (a.ravel(), 0) if axis is None else (a, checked_axis(axis, a.ndim, "sort"))
    return np.take_along_axis(a, _argsort(a, axis, kind, descending=descending), axis)


@co.implements(np.sort_complex)
def _sort_complex(a: Array) -> Array:
    return cast(_sort(a), np.sort_complex(np.ones(1, a.dtype)).dtype)


def _route_partition(function: Any, sort: Any) -> None:
    @co.implements(function)
    def partition(
        a: Array,
        kth: Any,
        axis: int | None = -1,
        kind: str = "introselect",
        *,
        descending: bool | None = None,
    ) -> Array:
        """A sorted array is partitioned at every place."""
        result = sort(a, axis, descending=descending)
        size = result.shape[axis or 0]
        if isinstance(size, int) and not all(-size <= k < size for k in as_shape(kth, "kth")):
            raise co.IndexingError(f"{function.__name__}: kth={kth} is out of range for {size}.")
        return result


_route_partition(np.partition, _sort)
_route_partition(np.argpartition, _argsort)


@co.implements("numpy.top_k")
def _top_k(
    a: Array, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    a, axis = one_axis(a, axis, "top_k")
    size = a.shape[axis]
    if mode not in ("largest", "smallest") or k < 0 or (isinstance(size, int) and k > size):
        raise co.InputError(f"top_k: cannot take the {k} {mode!r} of {size} entries.")
    places = np.take(_argsort(a, axis, descending=mode == "largest"), np.arange(k), axis)
    return np.take_along_axis(a, places, axis), places


@co.implements(np.unique)
def _unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The first of several equal entries gets their gradient."""
    known = co.stop_gradient(ar)
    if isinstance(known, co.Tensor):
        raise co.UnsupportedError(
            "unique: the size of the result depends on the data, which vmap and graphs do not "
            "have yet. Use np.sort, with np.diff for a mask."
        )
    _, *found = np.unique(known, True, True, True, axis, equal_nan=equal_nan)
    values = np.take(ar, found[0], axis)
    extras = tuple(itertools.compress(found, (return_index, return_inverse, return_counts)))
    return (values, *extras) if extras else values


@co.implements(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Array:
    first, *others = map(co.as_value, keys)
    order = np.argsort(first, axis, stable=True)
    for key in others:
        refinement = np.argsort(np.take_along_axis(key, order, axis), axis, stable=True)
        order = np.take_along_axis(order, refinement, axis)
    return order
