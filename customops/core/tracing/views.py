"""Which results are views, and of what. NumPy is asked, on a stand-in with the same layout."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import dims
from ..arrays import Array, repeated
from .refusals import Refusals
from .updates import compute

_ANY_SIZE = 12  # stands for each named size


@dataclasses.dataclass(slots=True)
class Step:
    """A call that takes a view of the argument at `position`. `pick` chooses among several."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    position: int = 0
    pick: int | None = None

    def on_stand_ins(self) -> Step:
        return Step(self.function, concrete(self.args), self.kwargs, self.position, self.pick)

    @staticmethod
    def indexing(key: Any) -> Step:
        return Step(operator.getitem, (None, key), {})

    def __call__(self, x: Array) -> Array:
        args = (*self.args[: self.position], x, *self.args[self.position + 1 :])
        result = compute(self.function, *args, **self.kwargs)
        return result if self.pick is None else result[self.pick]


@dataclasses.dataclass(slots=True)
class View:
    """A Tensor's part of a Memory. Without a memory it says only that the layout is not known."""

    memory: Any
    steps: tuple[Step, ...] = ()
    permuted: bool = False
    """Whether NumPy might have its axes in another order than C's, which results inherit."""
    writable: bool = True


PERMUTED = View(None, permuted=True)


def is_permuted(array: Array) -> bool:
    """Whether an array's axes lie in memory in another order than C's."""
    if array.ndim < 2 or array.flags.c_contiguous:
        return False
    pairs = zip(array.strides, array.shape, strict=True)
    strides = [abs(stride) for stride, size in pairs if stride and size > 1]
    return strides != sorted(strides, reverse=True)


def is_basic(key: Any) -> bool:
    """Whether an index gives a view. An integer Tensor without axes stands for a NumPy scalar."""
    for item in key if type(key) is tuple else (key,):
        if not (type(item) in (int, slice, dims.Dim) or item is None or item is Ellipsis):
            is_scalar = isinstance(item, np.integer | Refusals)
            if not (is_scalar and not item.shape and item.dtype.kind in "iu"):
                return False
    return True


def is_symbolic(value: Any) -> bool:
    """Whether arguments hold a Tensor or a named size."""
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list):
        return any(map(is_symbolic, value))
    return isinstance(value, Refusals | dims.Dim)


def replay(x: Array, steps: Sequence[Step]) -> Array:
    for step in steps:
        x = step(x)
    return x


def stand_in(like: Any, steps: Sequence[Step] = (), scrambled: bool = False) -> Array:
    """The view that `steps` take of untouched memory with the shape of `like`, in C order.

    With `scrambled`, no two axes of that memory can be merged, so whatever is a view of it is a
    view in every layout.
    """
    shape = _any_shape(like.shape)
    dtype = np.complex64 if like.dtype.kind == "c" else np.int8
    if scrambled:
        array = np.empty([n + 1 for n in shape], dtype, "F")[tuple(map(slice, shape))]
    else:
        array = np.empty(shape, dtype)
    return replay(array, [step.on_stand_ins() for step in steps])


def concrete(value: Any) -> Any:
    """Arguments with numbers for named sizes, and arrays without memory for Tensors."""
    if type(value) is int:
        return value
    if isinstance(value, dims.Dim):
        return dims.substitute(value, dict.fromkeys(value.names, _ANY_SIZE))
    if isinstance(value, Refusals):
        return repeated(np.zeros((), np.int8), _any_shape(value.shape)) if value.shape else 0
    if isinstance(value, slice):
        return slice(*concrete((value.start, value.stop, value.step)))
    return type(value)(map(concrete, value)) if type(value) in (tuple, list) else value


def _any_shape(shape: dims.Shape) -> tuple[int, ...]:
    """A size such as n - 9 would be negative for the number that stands for n."""
    return tuple(map(abs, concrete(shape)))


def ask_numpy(step: Step, source: Array) -> list[Array | None]:
    """For each result of a call on the stand-in `source`: its view, or None if it is a copy."""
    with np.errstate(all="ignore"):
        result = step.on_stand_ins()(source)
    results = result if isinstance(result, tuple | list) else [result]
    return [
        y if isinstance(y, np.ndarray) and np.may_share_memory(y, source) else None for y in results
    ]
