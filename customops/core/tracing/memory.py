"""Writing to Tensors, beneath every trace.

Traces see only values that never change. A Tensor that is written to *becomes* the result of a
functional update, and those that NumPy would have changed along with it are suspended until they
are next used. The engine holds twins, which nobody else can reach, wherever it keeps a Tensor.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import arrays, dims
from ..arrays import Array, memory_of
from ..errors import TracingError
from .refusals import Refusals
from .traces import scope, stage
from .updates import At, assembled, compute, tensors_in
from .views import (
    PERMUTED,
    Step,
    View,
    ask_numpy,
    concrete,
    is_permuted,
    is_symbolic,
    replay,
    stand_in,
)
from .views import is_basic as is_basic

WHOLE: Any = object()
"""The key of a write whose values have the shape and dtype of what they replace."""


class Memory:
    """What a Tensor and its views stand for together.

    After a write under `grad` or `jvp` nothing else holds the new array. Until it is next read
    whole, parts are read as copies and written in place, at the cost of those parts alone.
    """

    def __init__(self, content: Array, born: float, ordered: bool) -> None:
        self.content = content
        self.original = None if array_under(content) is not None else content
        """What a graph's Tensor was before any write, by which it can still name an input."""
        self.born = born
        self.ordered = ordered
        """Whether NumPy is known to have it in C order."""
        self.private: Array | None = None
        self.rivals: weakref.WeakSet[Memory] | None = None
        """Those that NumPy may or may not have made one with it, depending on strides."""
        self.lost = False
        self.exports: list[weakref.ref[Array]] = []
        self._fresh: list[weakref.ref[Any]] = []
        self._limit = 64

    def link(self, tensor: Any, view: View) -> None:
        tensor._alias = view
        self._fresh.append(weakref.ref(tensor))
        if len(self._fresh) > self._limit:
            self._fresh = [entry for entry in self._fresh if entry() is not None]
            self._limit = 2 * len(self._fresh) + 64

    def read(self, steps: Sequence[Step]) -> Array:
        """A view's present value."""
        self._check()
        if not steps:
            self.private = None
            return self.content
        token = stage.set(None)  # the value outlives the body of a cond that asks for it
        try:
            if (
                len(steps) > 1
                and self.private is not None
                and _can_be_numbered(self.content, steps)
            ):
                steps = [Step.indexing(self._places(steps))]
            value = replay(self.content, steps)
        finally:
            stage.reset(token)
        return value if self.private is None else _detached(value._clone())

    def write(self, steps: tuple[Step, ...], key: Any, values: Array) -> None:
        self.before_write()
        if self.exports and any(export() is not None for export in self.exports):
            raise TracingError(
                "A derivative is written into an array of which np.asarray, or a library, holds a "
                "plain form. That would not see it. Convert a copy, or convert after the write."
            )
        self._store(steps if key is WHOLE else (*steps, Step.indexing(key)), values)
        self._suspend()
        for rival in self.rivals or ():
            if rival is not self:
                rival.lost, rival.private = True, None
                rival._suspend()

    def before_write(self) -> None:
        self._check()
        fence = getattr(scope.get(), "fence", None)
        if fence is not None and self.born < fence.level:
            fence.outer_write(self.born)

    def _check(self) -> None:
        if self.lost:
            raise TracingError(
                "A Tensor is used after a write to a reshaped or raveled form of it, or the other "
                "way round. Whether NumPy would have changed both depends on a memory layout that "
                "is not known here. Reshape x.copy(), which is in C order, and go on with that."
            )

    def _suspend(self) -> None:
        fresh, self._fresh = self._fresh, []
        for entry in fresh:
            if (tensor := entry()) is not None and tensor._alias.memory is self:
                tensor._suspend()

    def _store(self, steps: tuple[Step, ...], values: Array) -> None:
        """Put `values` where `steps` lead. The last may be an index of any kind."""
        if not steps:
            self.content, self.private = values, None
        elif len(steps) == 1 and steps[0].function is operator.getitem:
            self._set(steps[0].args[1], values)
        elif _can_be_numbered(self.content, steps):
            self._set(self._places(steps), values)
        else:
            self._store(steps[:-1], _written_back(self.read(steps[:-1]), steps[-1], values))

    def _set(self, key: Any, values: Array) -> None:
        lent = id(self.private)
        if (
            self.private is not None
            and _is_eager(values)
            and (type(key) in (int, slice) or not any(True for _ in tensors_in(key)))
        ):
            arrays.spare.add(lent)
        try:
            self.content = compute(At.set, self.content, key, values)
        finally:
            arrays.spare.discard(lent)
        array = array_under(self.content) if _is_eager(self.content) else None
        self.private = None if array is None else memory_of(array)

    def _places(self, steps: Sequence[Step]) -> tuple[Array, ...]:
        """The index, into the whole content, of each element that `steps` lead to."""
        return np.unravel_index(replay(self.numbers, steps), self.content.shape)

    @functools.cached_property
    def numbers(self) -> Array:
        return np.arange(self.content.size).reshape(self.content.shape)


def _can_be_numbered(content: Array, steps: Sequence[Step]) -> bool:
    """Whether plain NumPy can find the elements that `steps` lead to."""
    return bool(content.shape and dims.is_static(content.shape)) and not any(
        step.function in (np.real, np.imag) or is_symbolic(step.args) for step in steps
    )


def _written_back(parent: Array, step: Step, values: Array) -> Array:
    """`parent`, with `values` in place of the view that one step takes of it."""
    if step.function is operator.getitem:
        return compute(At.set, parent, step.args[1], values)
    if step.function in (np.real, np.imag):
        real, imag = (values, parent.imag) if step.function is np.real else (parent.real, values)
        return (real + 1j * imag).astype(parent.dtype)
    if not parent.shape:
        return values.reshape(())
    ones = compute(np.ones_like, parent, np.intp)
    places = step(np.cumsum(ones).reshape(parent.shape) - 1)
    return compute(At.set, parent.reshape(-1), places, values).reshape(parent.shape)


def array_under(value: Any) -> Array | None:
    while isinstance(value, Refusals):
        value = value._value
    return value if isinstance(value, np.ndarray | np.generic) else None


def _is_eager(value: Any) -> bool:
    """Whether a value is an array under nothing but `grad` and `jvp`."""
    while isinstance(value, Refusals):
        if not value._trace.differentiates:
            return False
        value = value._value
    return stage.get() is None


def view_of(tensor: Any) -> View:
    """The Tensor's part of its Memory, which is made when it is first needed."""
    view = tensor._alias
    return tensor._view() if view is None or view.memory is None else view


def adopt(tensor: Any) -> View:
    """Give a Tensor a Memory of its own."""
    permuted = tensor._alias is not None and tensor._alias.permuted
    memory = Memory(tensor._twin(), max(tensor._born, tensor._trace.level), not permuted)
    memory.link(tensor, view := View(memory, (), permuted))
    return view


def is_scalar(tensor: Any) -> bool:
    """Whether a Tensor stands for one of NumPy's scalars, which are immutable and have no views."""
    return not tensor.shape and (tensor._alias is None or tensor._alias.memory is None)


def get_item(tensor: Any, key: Any) -> Array:
    if isinstance(key, Refusals) and (selected := key._select_from(tensor)) is not None:
        return selected
    view, basic = tensor._alias, type(key) is slice or is_basic(key)
    shared = None if view is None else view.memory
    if shared is None or shared.private is None or stage.get() is not None:
        result = tensor._compute(operator.getitem, tensor, key)
    elif view.steps or not basic:
        result = shared.read((*view.steps, Step.indexing(key)))
    else:
        result = _detached(shared.content._compute(operator.getitem, shared.content, key))
    if type(key) is slice or (
        basic and (result.shape or _has_ellipsis(key)) and (shared is not None or tensor.shape)
    ):
        return linked(result, view if shared is not None else tensor._view(), Step.indexing(key))
    return unlinked(result, (tensor,))


def _has_ellipsis(key: Any) -> bool:
    return key is ... or (type(key) is tuple and any(item is ... for item in key))


def _detached(value: Any) -> Any:
    """A new Tensor that was read from private memory, around a copy of its array."""
    inner = value
    while isinstance(inner._value, Refusals):
        inner._value = inner._value._clone()
        inner = inner._value
    inner._value = array = inner._value.copy("K")
    array.setflags(False)
    return value


def linked(result: Any, parent: View, step: Step, found: Array | None = None) -> Any:
    """`result` as the view that a step takes. `found` is NumPy's own, of a stand-in."""
    if not isinstance(result, Refusals):
        return result
    permuted, writable = parent.permuted, parent.writable
    if found is not None:
        permuted = is_permuted(found) or not parent.memory.ordered
        repeats = any(
            n > 1 and not stride for n, stride in zip(found.shape, found.strides, strict=True)
        )
        # Reading the flag of what `broadcast_arrays` returns would warn. This calls it read-only.
        writable = writable and not repeats and not found.__array_interface__["data"][1]
    if result._alias is not None or result._frozen is not None:
        result = result._clone()
    view = View(parent.memory, (*parent.steps, step), permuted and result.ndim > 1, writable)
    parent.memory.link(result, view)
    return result


def unlinked(result: Any, given: Any) -> Any:
    """The result of a call that gives no view, as a Tensor that shares nothing with `given`."""
    if isinstance(result, Refusals):
        view = result._alias
        if view is not None and view is not PERMUTED:
            return result._clone()
        for x in given:
            if x is result or (
                type(x) in (tuple, list) and any(y is result for y in tensors_in(x))
            ):
                return result._clone()
        return result
    if isinstance(result, tuple | list):
        items = [unlinked(item, given) for item in result]
        if any(new is not old for new, old in zip(items, result, strict=True)):
            return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    return result


def with_views(function: Any, args: tuple[Any, ...], kwargs: Any, result: Any) -> Any:
    """The result of a function that may give views, each linked to the Tensor that it shows."""
    several = isinstance(result, tuple | list)
    results = [unlinked(y, args) for y in (result if several else [result])]
    for position, source in enumerate(args):
        if not isinstance(source, Refusals) or is_scalar(source):
            continue
        parent, step = view_of(source), Step(function, blank(args), kwargs, position)
        memory = parent.memory
        try:
            array = stand_in(memory.content, parent.steps)
            found = sure = ask_numpy(step, array)
            if not memory.ordered:
                sure = ask_numpy(step, stand_in(memory.content, parent.steps, scrambled=True))
        except (ValueError, TypeError, IndexError, MemoryError):  # as for a named size's stand-in
            array, found, sure = None, [None] * len(results), None
        for i, y in enumerate(results):
            if sure is not None and sure[i] is not None and found[i] is not None:
                own = dataclasses.replace(step, pick=i) if several else step
                results[i] = source if found[i] is array else linked(y, parent, own, found[i])
            elif isinstance(y, Refusals) and (
                sure is None or (not memory.ordered and function in _BY_STRIDES)
            ):
                _make_rivals(memory, view_of(y).memory)
            elif isinstance(y, Refusals) and function in _BY_STRIDES:
                y._alias = PERMUTED if y.ndim > 1 and "F" in (*args[2:], *kwargs.values()) else None
    return type(result)(results) if several else results[0]


_BY_STRIDES = (np.reshape, np.ravel)


def blank(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A call's arguments without its Tensors, which a step must not keep alive."""
    return tuple([concrete(x) if isinstance(x, Refusals) else x for x in args])


def _make_rivals(known: Memory, new: Memory) -> None:
    if known.rivals is None:
        known.rivals = weakref.WeakSet([known])
    known.rivals.add(new)
    new.rivals, new.born = known.rivals, min(new.born, known.born)


def write(tensor: Any, key: Any, values: Any) -> None:
    """`tensor[key] = values`."""
    if tensor._frozen is True:
        raise TracingError("This Tensor is read-only here. Write to a copy of it.")
    view = view_of(tensor)
    if not view.writable:  # NumPy refuses. Here the Tensor stops being a view.
        born = scope.get().level if scope.get() else 0  # type: ignore[union-attr]
        view = adopt(tensor)
        view.memory.born = born
    if isinstance(values, Refusals) and _is_already_there(view, key, values._alias):
        return view.memory.before_write()
    key = _held(key) if type(key) is tuple or isinstance(key, Refusals) else key
    view.memory.write(view.steps, key, _fitted(assembled(values), tensor.dtype))
    if view.memory.private is None and not view.steps:
        tensor._resume()


def _held(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_held, key))
    return key._held() if isinstance(key, Refusals) else key


def _is_already_there(view: View, key: Any, source: View | None) -> bool:
    """Whether this is the assignment that Python makes after `x[key] += y` has written."""
    if (
        source is None
        or source.memory is not view.memory
        or len(source.steps) != len(view.steps) + 1
    ):
        return False
    last, same = source.steps[-1], all(map(operator.is_, source.steps, view.steps))
    return same and last.function is operator.getitem and last.args[1] is key


def _fitted(values: Any, dtype: np.dtype[Any]) -> Array:
    """`values` in the dtype of their target, cast as an assignment does it."""
    if isinstance(values, dims.Dim):
        values = dims.as_operand(values)
    if not isinstance(values, Refusals):
        return (
            np.asarray(values, dtype)
            if type(values) is not np.ndarray
            else values.astype(dtype, copy=False)
        )
    if values.dtype.kind == "c" and dtype.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)
    return (values if values.dtype == dtype else values.astype(dtype))._held()


def private(value: Any) -> Any:
    """A value, or a tuple of them, for code that may write to it without anyone's noticing."""
    if not isinstance(value, Refusals):
        return tuple(map(private, value)) if type(value) is tuple else value
    clone = inner = value._clone()
    while isinstance(inner, Refusals) and inner._alias is None:
        inner = inner._value
    if (isinstance(inner, np.ndarray) and is_permuted(inner)) or (
        isinstance(inner, Refusals) and inner._alias.permuted
    ):
        clone._alias = PERMUTED
    if (trace := scope.get()) is not None:
        clone._born = trace.level
    return clone
