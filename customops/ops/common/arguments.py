"""Checks of arguments. `what` is the function or argument that an error names."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import customops as co
from customops import Array


def is_sequence(value: Any) -> bool:
    """Whether an argument that may be one value or several is several."""
    return isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0


def checked_axis(axis: Any, ndim: int, what: str) -> int:
    """`axis` counted from the front."""
    try:
        index = operator.index(axis)
    except TypeError:
        raise co.InputError(f"{what}: an axis must be an int, got {axis!r}.") from None
    if not -ndim <= index < ndim:
        raise co.IndexingError(f"{what}: axis {axis} is out of range for {ndim} dimensions.")
    return index % ndim


def listed_axes(axes: Any, ndim: int, what: str) -> tuple[int, ...]:
    """One axis, several, or None for all, counted from the front and in the order given."""
    if axes is None:
        return tuple(range(ndim))
    return tuple(checked_axis(axis, ndim, what) for axis in (axes if is_sequence(axes) else [axes]))


def checked_axes(axes: Any, ndim: int, what: str) -> tuple[int, ...]:
    """`listed_axes`, none of which may be repeated."""
    checked = listed_axes(axes, ndim, what)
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


def checked_int(value: Any, what: str, least: float = -math.inf) -> co.dims.Size:
    """An int of at least `least`, or a symbolic size."""
    if isinstance(value, co.dims.Dim):
        return value
    try:
        number = operator.index(value)
    except TypeError:
        raise co.InputError(f"{what} must be an int, got {value!r}.") from None
    if number < least:
        raise co.InputError(f"{what} must be at least {least}, got {number}.")
    return number


def check_shape(what: str, got: co.dims.Shape, expected: co.dims.Shape, meaning: str) -> None:
    """Refuse a shape that cannot be the expected one. `meaning` says where that comes from."""
    if got != expected and not co.dims.compatible(got, expected):
        raise co.ShapeError(f"{what} has shape {got}, expected {expected}: {meaning}.")


def as_shape(shape: Any, what: str) -> co.dims.Shape:
    """One size or several as a tuple of ints and symbolic sizes."""
    several = is_sequence(shape)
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


def ignoring(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator: take keyword arguments that cannot change a Tensor's values, such as `subok`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def tolerant(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **{k: v for k, v in kwargs.items() if k not in names})

        return tolerant

    return decorate


def no_out(what: str, out: object) -> None:
    """Refuse an `out` argument that came by position."""
    if out is not None:
        raise co.UnsupportedError(f"{what} on Tensors cannot write to out. Use its result.")
