"""Checks of arguments. `what` is the function or argument that an error names."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

import customops as co
from customops import Array

__all__: list[str] = []


def checked_axis(axis: Any, ndim: int, what: str) -> int:
    """`axis` counted from the front."""
    try:
        index = operator.index(axis)
    except TypeError:
        raise co.InputError(f"{what}: an axis must be an int, got {axis!r}.") from None
    if not -ndim <= index < ndim:
        raise co.IndexingError(f"{what}: axis {axis} is out of range for {ndim} dimensions.")
    return index % ndim


def checked_axes(axes: Any, ndim: int, what: str) -> tuple[int, ...]:
    """One axis, several, or None for all, counted from the front and in the order given."""
    if axes is None:
        return tuple(range(ndim))
    several = isinstance(axes, tuple | list | range) or np.ndim(axes) > 0
    checked = tuple(checked_axis(axis, ndim, what) for axis in (axes if several else (axes,)))
    if len(set(checked)) < len(checked):
        raise co.ShapeError(f"{what}: {axes} repeats an axis.")
    return checked


def reduced_axes(axes: Any, ndim: int, what: str) -> tuple[int, ...]:
    """`checked_axes`, but 0 and -1 also serve for a 0-d array, as in a ufunc's `reduce`."""
    if not ndim and isinstance(axes, int | np.integer) and axes in (0, -1):
        return ()
    return checked_axes(axes, ndim, what)


def one_axis(a: Array, axis: Any, what: str) -> tuple[Array, int]:
    """`a` and a checked axis of it. For None, and for a 0-d array, `a` is flattened first."""
    if axis is None or not a.ndim:
        a = a if a.ndim == 1 else a.ravel()
    return a, 0 if axis is None else checked_axis(axis, a.ndim, what)


def as_size(size: Any, what: str) -> co.dims.Size:
    """An int or a symbolic size."""
    try:
        return size if isinstance(size, co.dims.Dim) else operator.index(size)
    except TypeError:
        raise co.InputError(f"{what} must be an int, got {size!r}.") from None


def as_shape(shape: Any, what: str) -> co.dims.Shape:
    """One size or several as a tuple of ints and symbolic sizes."""
    several = isinstance(shape, tuple | list) or (isinstance(shape, np.ndarray) and shape.ndim)
    try:
        return tuple(
            size if isinstance(size, co.dims.Dim) else operator.index(size)
            for size in (shape if several else (shape,))
        )
    except TypeError:
        raise co.InputError(f"{what}: a shape is made of ints, got {shape!r}.") from None


def only_default(what: str, **arguments: tuple[Any, Any]) -> None:
    """Refuse arguments, given as `name=(value, default)`, that are not at their default."""
    for name, (value, default) in arguments.items():
        if value is not default and not (isinstance(value, type(default)) and value == default):
            raise co.UnsupportedError(f"{what} on Tensors does not support {name}={value!r}.")


def no_out(what: str, out: object) -> None:
    """Refuse an `out` argument that came by position."""
    if out is not None:
        raise co.UnsupportedError(f"{what} on Tensors cannot write to out. Use its result.")
