"""NumPy's functions that apply a function of the caller's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axis, listed_axes
from ..common.values import cast, stacked


@co.implements(np.apply_along_axis)
def _apply_along_axis(
    func1d: Callable[..., Array], axis: int, arr: Array, *args: Any, **kwargs: Any
) -> Array:
    """One call under `vmap`, in place of one for each row."""
    axis = checked_axis(axis, arr.ndim, "apply_along_axis")

    def on_row(row: Array) -> Array:
        result = func1d(row, *args, **kwargs)
        return np.stack(result) if isinstance(result, tuple | list) else result

    mapped: Callable[..., Array] = on_row
    for _ in range(arr.ndim - 1):
        mapped = co.vmap(mapped)
    result = mapped(np.moveaxis(arr, axis, -1))
    own = range(arr.ndim - 1, result.ndim)
    return np.moveaxis(result, own, range(axis, axis + len(own)))


@co.implements(np.apply_over_axes)
def _apply_over_axes(func: Callable[..., Array], a: Array, axes: Any) -> Array:
    for axis in listed_axes(axes, a.ndim, "apply_over_axes"):
        result = func(a, axis)
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise co.ShapeError(f"apply_over_axes: func took shape {a.shape} to {result.shape}.")
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


@co.implements(np.piecewise)
def _piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    x, conditions = stacked(x), co.stop_gradient(cast(stacked(condlist), bool))
    masks = list(conditions if conditions.ndim > x.ndim else conditions[None])
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(np.logical_or, masks))
    if len(funclist) != len(masks):
        raise co.InputError(f"piecewise: got {len(funclist)} pieces for {len(masks)} conditions.")
    y = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            y = np.where(mask, cast(piece, x.dtype), y)
        elif isinstance(mask, co.Tensor):
            values = _on_every_entry(
                lambda x, f=piece: f(x, *args, **kw), np.where(mask, x, co.stop_gradient(x))
            )
            y = np.where(mask, cast(values, x.dtype), y)
        elif mask.any():
            y = co.at(y)[mask].set(cast(piece(x[mask], *args, **kw), x.dtype))
    return y


def _on_every_entry(piece: Callable[..., Array], x: Array) -> Array:
    """For a mask that is not known yet. It stands for `piece(x[mask])` if that is elementwise."""

    def spread(x: Array) -> Array:
        return co.broadcast_to(co.as_value(piece(x)), x.shape)

    with np.errstate(all="ignore"):
        together = spread(x.ravel())
        apart = co.vmap(spread)(co.stop_gradient(x).reshape(-1, 1))[:, 0]
    problem = "piecewise: under vmap and in graphs each function must act on each entry alone."
    differs = ~np.isclose(together, apart, equal_nan=True)
    return co.create("linalg.refuse", problem=problem)(together, differs, 0.0).reshape(x.shape)
