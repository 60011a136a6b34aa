"""`np.apply_along_axis`, as one call under `vmap` in place of one for each row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axis


@co.implements(np.apply_along_axis)
def _apply_along_axis(
    func1d: Callable[..., Array], axis: int, arr: Array, *args: Any, **kwargs: Any
) -> Array:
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
