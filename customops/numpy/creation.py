"""New arrays, into which a derivative can be written."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import dims
from ..core.arrays import Array
from ..core.dispatch import implements
from ..core.spec import Spec
from ..core.tracing.constants import Constant, has_derivative, plain, ready
from ..core.tracing.memory import array_under
from ..core.tracing.tensor import Tensor, broadcast_to
from ..core.tracing.traces import scope
from ..core.tracing.views import is_symbolic, stand_in
from .conversion import array, asarray, evenly

Function = Callable[..., Any]


def _making(original: Function, on_tensors: Function | None = None) -> Function:
    """`original`, with a result that can be written to. It also serves `original(like=tensor)`."""

    @functools.wraps(original)
    def make(*args: Any, like: Any = None, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if on_tensors and is_symbolic(plain(given)):
            return on_tensors(*args, **kwargs)
        result = original(*plain(args), **{name: plain(x) for name, x in kwargs.items()})
        if isinstance(like, Tensor) and type(result) is np.ndarray:
            return Constant(result)
        return tuple(map(ready, result)) if type(result) is tuple else ready(result)

    if not original.__name__.endswith(("_like", "space")):  # NumPy hands those over by itself
        implements(original)(functools.partial(make, like=Constant(np.empty(1))))
    return make


def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", device: Any = None
) -> Array:
    value = asarray(fill_value, dtype)
    return broadcast_to(plain(value), Spec(plain(shape)).shape).copy(order)


def _filled(value: int) -> Function:
    def fill(shape: Any, dtype: Any = None, order: str = "C", device: Any = None) -> Array:
        return _full(shape, value, float if dtype is None else dtype, order)

    return fill


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *rest: Any, **options: Any) -> Array:
    a = asarray(a)
    if not has_derivative(a):
        return _full(options.get("shape", a.shape), fill_value, a.dtype if dtype is None else dtype)
    view = a._alias
    if (
        view
        and view.permuted
        and getattr(scope.get(), "eager", False)
        and not has_derivative(fill_value)
    ):
        known = view.memory is not None and view.memory.ordered  # NumPy keeps the order of the axes
        like = stand_in(view.memory.content, view.steps) if known else array_under(a)
        if like is not None:
            return ready(np.full_like(like, fill_value, dtype or a.dtype, *rest, **options))
    return ready(np.full_like(a, fill_value, dtype, shape=options.get("shape")))


def _like(value: int) -> Function:
    return lambda a, dtype=None, *rest, **options: _full_like(a, value, dtype, *rest, **options)


def _arange(*bounds: Any, dtype: Any = None, **named: Any) -> Array:
    given = dict(
        zip(
            ("start", "stop", "step") if len(bounds) + ("stop" in named) > 1 else ("stop",),
            bounds,
            strict=False,
        )
    )
    start, stop, step = operator.itemgetter("start", "stop", "step")(
        {"start": 0, "step": 1} | given | named
    )
    if not isinstance(stop, dims.Dim):
        return asarray(evenly(slice(start, stop, step)), dtype)
    counts = np.cumsum(_full(-((start - stop) // step), 1)) - 1
    return asarray(start + step * counts, dtype)


def _eye(N: Any, M: Any = None, k: int = 0, dtype: Any = float, order: str = "C") -> Array:
    return (arange(N)[:, None] + k == arange(N if M is None else M)).astype(dtype)


zeros, empty = _making(np.zeros, _filled(0)), _making(np.empty, _filled(0))
ones, full = _making(np.ones, _filled(1)), _making(np.full, _full)
zeros_like, empty_like = _making(np.zeros_like, _like(0)), _making(np.empty_like, _like(0))
ones_like, full_like = _making(np.ones_like, _like(1)), _making(np.full_like, _full_like)
arange, linspace = _making(np.arange, _arange), _making(np.linspace, np.linspace)
eye, tri = _making(np.eye, _eye), _making(np.tri)
identity = _making(np.identity, lambda n, dtype=float: _eye(n, dtype=dtype))


@functools.wraps(np.fromfunction)
def fromfunction(function: Function, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    kwargs.pop("like", None)
    return function(*map(ready, map(np.array, np.indices(shape, dtype))), **kwargs)


@functools.wraps(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Array:
    items = list(iter) if count < 0 else [x for _, x in zip(range(count), iter, strict=False)]
    return array(items, dtype) if has_derivative(items) else ready(np.fromiter(items, dtype, count))
