"""Ops that stand for ufuncs, and the routing of a ufunc's calls and methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

import customops as co
from customops import Array

from .arguments import only_default
from .values import cast, conj, is_weak, weak_or_value
from .verifying import COMPLEX, REAL

_OUTER_KEEPS_NUMBERS_WEAK = np.add.outer(np.ones(1, np.float32), 1.0).dtype == np.float32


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


class Smooth(Unary):
    """A holomorphic function whose slope is computed from its input."""

    keeps = ("inputs",)

    def slope(self, x: Array) -> Array:
        raise NotImplementedError

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * conj(self.slope(ctx.inputs[0]))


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
        if cls.forward in (Unary.forward, Binary.forward):
            co.lowering("numpy", cls)(ufunc)
        return cls

    return define


def route_ufunc(ufunc: Any, function: Callable[..., Any]) -> None:
    """Route a ufunc, with its `dtype` argument and its `outer` method, to a function of inputs."""

    @co.implements(ufunc)
    def call(
        *inputs: Array,
        dtype: Any = None,
        casting: Any = "same_kind",
        order: Any = "K",
        subok: bool = True,
    ) -> Any:
        if dtype is not None:
            return function(*_cast_for(ufunc, inputs, dtype, casting))
        if casting not in ("same_kind", "unsafe"):
            only_default(co.function_name(ufunc), casting=(casting, "same_kind"))
        return function(*inputs)

    def outer(x: Array, y: Array, /, *, dtype: Any = None) -> Any:
        if _OUTER_KEEPS_NUMBERS_WEAK and (is_weak(x) or is_weak(y)):
            return call(x, y, dtype=dtype)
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


def _cast_for(ufunc: Any, inputs: Sequence[Array], dtype: Any, casting: Any) -> list[Array]:
    """The inputs in the dtypes of the loop that gives results of `dtype`."""
    values = [weak_or_value(x) for x in inputs]
    given = [type(x) if is_weak(x) else x.dtype for x in values]
    try:
        loop = ufunc.resolve_dtypes(
            (*given, *[None] * ufunc.nout),
            signature=(*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout),
            casting=casting,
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
