"""Arrays from Tensors, and from nested lists that hold them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.dispatch import implements
from ..core.tracing.constants import Constant, has_derivative, plain, ready
from ..core.tracing.memory import is_scalar
from ..core.tracing.tensor import Tensor
from ..core.tracing.updates import assembled


def _converting(original: Callable[..., Any], **defaults: Any) -> Callable[..., Any]:
    @functools.wraps(original)
    def convert(*args: Any, like: Any = None, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("object", kwargs.get("a"))
        if has_derivative(given):
            names = dict(zip(("dtype", "order"), args[1:], strict=False))
            options = {k: v for k, v in (names | kwargs).items() if k not in ("object", "a")}
            return _of_tensors(given, **defaults | options)
        result = original(*plain(args), **{name: plain(x) for name, x in kwargs.items()})
        if result is plain(given):
            return given
        if type(result) is not np.ndarray or (result.base is not None and _shows(result, given)):
            return given.reshape(result.shape) if type(given) is Constant else result
        return Constant(result) if isinstance(like, Tensor) else ready(result)

    implements(original, views="own")(functools.partial(convert, like=Constant(np.empty(1))))
    return convert


def _shows(result: Array, given: Any) -> bool:
    """Whether a conversion gave a view of what it was given, such as of a buffer."""
    return not isinstance(given, list | tuple) and np.may_share_memory(result, plain(given))


def _of_tensors(
    given: Any,
    dtype: Any = None,
    order: str | None = None,
    copy: bool | None = None,
    ndmin: int = 0,
    subok: bool = False,
    device: Any = None,
) -> Array:
    x = assembled(given)
    if dtype is not None:
        x = x.astype(dtype, copy=False)
    if copy and x is given:
        x = x.copy(order or "K")
    elif order in ("C", "F") and x.ndim:  # a view if it has that order, and else a copy
        x = x.ravel().reshape(x.shape) if order == "C" else x.T.ravel().reshape(x.shape[::-1]).T
    if is_scalar(x):
        x = x.copy()
        x._view()  # which makes it an array without axes, that can be written to
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


array = _converting(np.array, copy=True)
asarray, asanyarray = _converting(np.asarray), _converting(np.asanyarray)
ascontiguousarray = _converting(np.ascontiguousarray, order="C", ndmin=1)
asfortranarray = _converting(np.asfortranarray, order="F", ndmin=1)


class _Concatenator:
    """`np.r_` or `np.c_`. NumPy joins the entries' numbers, which says where each one goes."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Array:
        items = key if isinstance(key, tuple) else (key,)
        bounds = [(x.start, x.stop, x.step) for x in items if isinstance(x, slice)]
        if not has_derivative((items, bounds)):
            return ready(self._original[plain(key)])
        parts = [evenly(x) if isinstance(x, slice) else assembled(x) for x in items]
        values = [
            x if np.isscalar(x) or isinstance(x, Tensor) else np.asarray(x)
            for x in parts
            if not isinstance(x, str)
        ]
        dtype = np.result_type(*values)
        ends = iter(np.cumsum([np.size(x) for x in values]))
        numbers = [
            x if isinstance(x, str) else np.arange(-np.size(x), 0).reshape(np.shape(x)) + next(ends)
            for x in parts
        ]
        flat = np.concatenate([asarray(x, dtype).reshape(-1) for x in values])
        return flat[np.asarray(self._original[tuple(numbers)])]


def evenly(part: slice) -> Array:
    """The numbers that a slice stands for. Their count has no derivative."""
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex):
        return np.linspace(start, part.stop, int(abs(part.step)))
    step = 1 if part.step is None else part.step
    known = (x._concrete() if isinstance(x, Tensor) else x for x in (start, part.stop, step))
    return start + step * np.arange(len(np.arange(*known)))


r_, c_ = _Concatenator(np.r_), _Concatenator(np.c_)
