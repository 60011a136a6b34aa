"""What the built-in ops share. All of it is written against the public API."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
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


def checks_on(dtypes: Sequence[str] = ALL_DTYPES, **domain: co.domains.Domain) -> co.Checks:
    """Second-order checks, with the domains of some inputs."""
    return co.Checks(domain, dtypes, order=2)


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
        route_ufunc(ufunc, cls())
        return cls

    return define


def route_ufunc(ufunc: Any, function: Callable[..., Any]) -> None:
    """Route a ufunc, with its `dtype` argument and its `outer` method, to a function of inputs."""

    @co.implements(ufunc)
    def call(*inputs: Array, dtype: Any = None) -> Any:
        return function(*(inputs if dtype is None else _cast_for(ufunc, inputs, dtype)))

    def outer(x: Array, y: Array, /, *, dtype: Any = None) -> Any:
        x, y = co.as_value(x), co.as_value(y)
        return call(x[(..., *[None] * y.ndim)], y, dtype=dtype)

    if ufunc.nin == 2:
        co.implements(ufunc.outer)(outer)


def route_method(method: Any, function: Callable[..., Array]) -> None:
    """Route a ufunc's `reduce` or `accumulate` to the function that differs in its default axis."""

    @co.implements(method)
    @functools.wraps(function)
    def along_first_axis(a: Array, axis: Any = 0, **options: Any) -> Array:
        return function(a, axis, **options)


def _cast_for(ufunc: Any, inputs: Sequence[Array], dtype: Any) -> list[Array]:
    """The inputs in the dtypes of the loop that gives results of `dtype`."""
    values = [x if is_weak(x) else co.as_value(x) for x in inputs]
    given = [type(x) if is_weak(x) else x.dtype for x in values]
    try:
        loop = ufunc.resolve_dtypes(
            (*given, *[None] * ufunc.nout),
            signature=(*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout),
        )
    except TypeError as error:
        raise co.InputError(f"{ufunc.__name__} with dtype={dtype!r}: {error}") from None
    return [cast(x, wanted) for x, wanted in zip(values, loop, strict=False)]


def stepwise(module: dict[str, Any], *ufuncs: Any, checks: co.Checks = REAL) -> None:
    """Define, in a module's globals, the ops of ufuncs that are constant between their jumps."""

    def backward(self: Ufunc, ctx: co.Context, g: Array) -> tuple[None, ...]:
        return (None,) * len(ctx.needs_grad)

    for ufunc in ufuncs:
        name = ufunc.__name__.title().replace("_", "")
        body = {
            "__module__": module["__name__"],
            "__doc__": f"numpy.{ufunc.__name__}, which is constant between its jumps.",
            "keeps": (),
            "checks": checks,
            "backward": backward,
        }
        cls: Any = type(name, (Unary if ufunc.nin == 1 else Binary,), body)
        module[name] = numpy_ufunc(ufunc)(cls)  # where pickle looks for it


def is_weak(x: Any) -> bool:
    """Whether `x` is a Python number, which takes its precision from the arrays beside it."""
    return type(x) in (int, float, complex)


def cast(x: Any, dtype: Any) -> Array:
    """An array, Tensor, number or symbolic size as an array or Tensor of `dtype`, if not None."""
    if isinstance(x, co.dims.Dim):
        return cast(co.dims.as_operand(x), dtype)
    if is_weak(x):
        return np.array(x, dtype)
    x = co.as_value(x)
    return x if dtype is None else x.astype(dtype, copy=False)


def floating(x: Any) -> Array:
    """`x`, with integers and booleans as float64."""
    x = co.as_value(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def full(shape: Sequence[co.dims.Size], value: complex, dtype: Any) -> Array:
    """A read-only constant whose shape may be symbolic."""
    return co.broadcast_to(np.array(value, dtype), tuple(shape))


def arange(size: co.dims.Size) -> Array:
    """`np.arange` for a size that may be symbolic."""
    if isinstance(size, co.dims.Dim):
        return np.cumsum(full((size,), 1, np.intp)) - 1
    return np.arange(size)


def along(vector: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one of `ndim` axes."""
    return vector.reshape(with_size((1,) * ndim, axis, -1))


def with_size(shape: Sequence[co.dims.Size], axis: int, size: co.dims.Size) -> co.dims.Shape:
    """`shape` with another size along one axis."""
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def with_rank(x: Array, ndim: int) -> Array:
    """`x` with leading axes of size 1, so that it has at least `ndim`."""
    return x if x.ndim >= ndim else x[(None,) * (ndim - x.ndim)]


def sliced(x: Array, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Array:
    """`x[start:stop:step]` along an axis."""
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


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


def with_batch_axis(in_axes: InAxes, *values: Array) -> list[Array]:
    """For `batch` hooks: the inputs, with the shared ones broadcast along a batch axis."""
    size = values[in_axes.index(0)].shape[0]
    return [
        co.broadcast_to(value, (size, *value.shape)) if axis is None else value
        for value, axis in zip(values, in_axes, strict=True)
    ]


def aligned_batches(in_axes: InAxes, *values: Array) -> list[Array]:
    """For `batch` hooks: the inputs at one rank, the shared ones with a batch axis of size 1."""
    batches = [x[None] if axis is None else x for x, axis in zip(values, in_axes, strict=True)]
    ndim = max(x.ndim for x in batches)
    return [x if x.ndim == ndim else x[(slice(None), *[None] * (ndim - x.ndim))] for x in batches]


def only_default(what: str, **arguments: tuple[Any, Any]) -> None:
    """Refuse arguments, given as `name=(value, default)`, that are not at their default."""
    for name, (value, default) in arguments.items():
        if value is not default and not (isinstance(value, type(default)) and value == default):
            raise co.UnsupportedError(f"{what} on Tensors does not support {name}={value!r}.")


def no_out(what: str, out: object) -> None:
    """Refuse an `out` argument that came by position."""
    if out is not None:
        raise co.UnsupportedError(f"{what} on Tensors cannot write to out. Use its result.")
