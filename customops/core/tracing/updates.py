"""Updates that leave the array alone and return a changed copy. Every write ends in one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..dispatch import dispatch
from .refusals import Refusals


class At:
    """Functional updates: `at(x)[i].set(v)` and `.add(v)` return a changed copy of `x`.

    On a Tensor this is also `x.at[i]`. The function form takes plain arrays too, so one hook
    serves both. `add` accumulates over repeated indices. `co.implements(co.at.set)` routes
    `(x, index, values)`, and likewise for `add`.
    """

    def __init__(self, x: Array, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> At:
        return At(self._x, index)

    def get(self) -> Array:
        """`x[index]`, also where `x` is a plain array and the index a Tensor."""
        return dispatch(
            operator.getitem,
            self._x if isinstance(self._x, Refusals) else np.asarray(self._x),
            self._index,
        )

    def set(self, values: Array) -> Array:
        return dispatch(At.set, self._x, self._index, values)

    def add(self, values: Array) -> Array:
        return dispatch(At.add, self._x, self._index, values)


def tensors_in(value: Any) -> Iterator[Any]:
    """The Tensors in an argument, an index or a tuple of arguments."""
    if isinstance(value, Refusals):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            if type(item) is not int:
                yield from tensors_in(item)


def compute(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A NumPy function, or `At.set`, on arrays or Tensors. The result is nobody's view."""
    for tensor in args[:1] if args and isinstance(args[0], Refusals) else tensors_in(args):
        return tensor._compute(function, *args, **kwargs)
    return dispatch(function, *args) if function is At.set else function(*args, **kwargs)


def assembled(value: Any) -> Array:
    """Nested lists that hold Tensors as one Tensor. Anything else passes as it is."""
    if isinstance(value, tuple | list) and any(True for _ in tensors_in(value)):
        return np.stack([assembled(item) for item in value])
    return value
