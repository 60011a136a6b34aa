"""What the built-in ops share. All of it is written against the public API."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

import numpy as np

import customops as co
from customops import Array

__all__: list[str] = []

InAxes = tuple[int | None, ...]
Examples = Iterator[tuple[Array, ...]]
Rng = np.random.Generator

REAL_DTYPES = ("float32", "float64")
ALL_DTYPES = ("float32", "float64", "complex64", "complex128")
REAL = co.Checks(order=2)
"""The checks of an op on any real values."""
COMPLEX = co.Checks(dtypes=ALL_DTYPES, order=2)
"""The checks of an op on any real or complex values."""


class Ufunc(co.UserFunction):
    """An op whose values, shapes and dtypes are those of a ufunc."""

    ufunc: ClassVar[Any]
    checks = COMPLEX

    def infer_outputs(self, *specs: co.Spec) -> Any:
        ufunc = type(self).ufunc
        shape = co.dims.broadcast_shapes(*(spec.shape for spec in specs))
        try:
            dtypes = ufunc.resolve_dtypes((*(s.dtype for s in specs), *[None] * ufunc.nout))
        except TypeError:
            listed = ", ".join(spec.dtype.name for spec in specs)
            raise co.InputError(f"inputs of dtype {listed} are not supported.") from None
        outputs = tuple(co.Spec(shape, dtype) for dtype in dtypes[ufunc.nin :])
        return outputs if ufunc.nout > 1 else outputs[0]


class Unary(Ufunc):
    signature = "()->()"

    def forward(self, ctx: co.Context, x: Array) -> Any:
        return self.ufunc(x)


class Binary(Ufunc):
    signature = "(),()->()"

    def forward(self, ctx: co.Context, x: Array, y: Array) -> Any:
        return self.ufunc(x, y)


U = TypeVar("U", bound=type[Ufunc])


def numpy_ufunc(ufunc: Any) -> Callable[[U], U]:
    """Class decorator: register an op under a ufunc's name, and route the ufunc to it."""

    def define(cls: U) -> U:
        cls.ufunc = ufunc
        co.register(ufunc.__name__)(cls)
        co.implements(ufunc)(cls())
        return cls

    return define


def conj(x: Array) -> Array:
    """The conjugate, at no cost for a real array."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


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


def with_batch_axis(in_axes: InAxes, *values: Array) -> list[Array]:
    """For `batch` hooks: the inputs, with the shared ones broadcast along a batch axis."""
    size = values[in_axes.index(0)].shape[0]
    return [
        co.broadcast_to(value, (size, *value.shape)) if axis is None else value
        for value, axis in zip(values, in_axes, strict=True)
    ]


def only_default(what: str, **arguments: tuple[Any, Any]) -> None:
    """Refuse arguments, given as `name=(value, default)`, that are not at their default."""
    for name, (value, default) in arguments.items():
        if value is not default and not (isinstance(value, type(default)) and value == default):
            raise co.UnsupportedError(f"{what} on Tensors does not support {name}={value!r}.")
