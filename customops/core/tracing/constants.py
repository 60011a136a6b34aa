"""Arrays that are ready to take a derivative, such as those of `customops.numpy.zeros`."""

from __future__ import annotations

import dataclasses
import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from . import memory, writers
from .tensor import Tensor
from .traces import CONSTANTS, scope
from .updates import compute, tensors_in
from .views import Step, View, is_permuted

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"


class Constant(Tensor):
    """A plain array in a Tensor's clothes. NumPy itself computes with it and writes to it.

    When a derivative is written into its memory, it and its views become ordinary Tensors.
    """

    _trace = CONSTANTS

    def __init__(self, array: Array) -> None:
        self._value = array
        if (trace := scope.get()) is not None:
            self._born = trace.level
        if not array.shape:  # an array, and not one of NumPy's scalars
            self._view()

    def _view(self) -> View:
        if self._alias is None:
            shared = memory.Memory(self._value, self._born, self._value.flags.c_contiguous)
            shared.link(self, View(shared, (), is_permuted(self._value)))
        return self._alias  # type: ignore[return-value]

    def _held(self) -> Array:
        return self._value

    _twin = _held

    def _clone(self) -> Constant:
        return Constant(self._value.copy("K"))

    def _write(self, key: Any, values: Any) -> None:
        view = self._view()
        if has_derivative((key, values)):
            if not self._value.flags.writeable:
                raise ValueError("assignment destination is read-only")
            return memory.write(self, key, values)
        view.memory.before_write()
        self._value[... if key is memory.WHOLE else plain(key)] = plain(values)

    def _compute(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return compute(function, *plain(args), **{name: plain(x) for name, x in kwargs.items()})

    def _apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        for other in tensors_in(given):
            if type(other) is not Constant:
                kept = 1 if function in writers.WRITERS else 0
                options = {name: x if name == "out" else plain(x) for name, x in kwargs.items()}
                return Tensor._apply(other, function, *args[:kept], *plain(args[kept:]), **options)
        for written in tensors_in(args[:1] if function in writers.WRITERS else kwargs.get("out")):
            written._view().memory.before_write()
        result = self._compute(function, *args, **kwargs)
        if not isinstance(result, tuple | list):
            return _adopted(result, Step(function, args, kwargs), given)
        items = [
            _adopted(y, Step(function, args, kwargs, 0, i), given) for i, y in enumerate(result)
        ]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "at" and type(args[0]) is Constant:
            args[0]._view().memory.before_write()
        if method == "at" and not has_derivative(args):
            return ufunc.at(*plain(args))
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        if has_derivative(key):
            if isinstance(key, Tensor) and (selected := key._select_from(self._value)) is not None:
                return selected
            result = next(x for x in tensors_in(key) if type(x) is not Constant)
            result = result._compute(operator.getitem, self._value, plain(key))
            if result.shape and memory.is_basic(key):
                return memory.linked(result, self._view(), Step.indexing(key))
            return result
        result = self._value[key := plain(key)]
        return (
            _adopted(result, Step.indexing(key), (self,)) if type(result) is np.ndarray else result
        )

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        array = np.array(self._value, dtype, copy=copy)
        if array is not self._value or not array.size:
            return array
        array = np.asarray(memoryview(array))  # its views keep this one alive
        shared = self._view().memory
        shared.exports = [*(e for e in shared.exports if e() is not None), weakref.ref(array)]
        return array

    def __getattr__(self, name: str) -> Any:
        """What only an array has, such as `strides` and `ctypes`."""
        if name.startswith("_") or not hasattr(self._value, name):
            raise AttributeError(name)
        return getattr(self.__array__(), name)

    def copy(self, order: Any = "C") -> Any:
        return Constant(self._value.copy(order))

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        result = self._value.astype(dtype, *args, **kwargs)
        return self if result is self._value else ready(result)

    def __reduce__(self) -> Any:
        return self._value.__reduce__()

    def __repr__(self) -> str:
        return repr(self._value)

    def __str__(self) -> str:
        return str(self._value)


def _of_the_array(name: str) -> Any:
    return lambda self, *args: getattr(self._value, name)(*args)


def _operator(name: str, function: Callable[..., Any], reflected: bool) -> Any:
    """Python's operator on the array, so that a sparse matrix or the like gets its turn."""
    inherited = getattr(Tensor, name)

    def method(self: Constant, other: Any) -> Any:
        if isinstance(other, Tensor) and type(other) is not Constant:
            return inherited(self, other)
        operands = self._value, plain(other)
        return ready(function(*(operands[::-1] if reflected else operands)))

    return method


for _name in "__float__ __int__ __complex__ __index__ __contains__ item tolist".split():  # noqa: SIM905
    setattr(Constant, _name, _of_the_array(_name))
for _name in _OPERATORS.split():
    for _prefix in ("", "r"):
        _full = f"__{_prefix}{_name}__"
        setattr(Constant, _full, _operator(_full, getattr(operator, f"__{_name}__"), bool(_prefix)))


def has_derivative(value: Any) -> bool:
    """Whether arguments hold a Tensor that plain NumPy cannot take."""
    return any(type(x) is not Constant for x in tensors_in(value))


def plain(value: Any) -> Any:
    """Arguments with each Constant's array in its place."""
    if type(value) is Constant:
        return value._value
    return type(value)(map(plain, value)) if type(value) in (tuple, list) else value


def ready(value: Any) -> Any:
    """A new array as a Constant, if a transform is running that could write a Tensor into it."""
    if type(value) is np.ndarray and (trace := scope.get()) is not None:
        kind = value.dtype.kind
        if kind in "fc" or (kind in "biu" and not trace.eager):
            return Constant(value)
    return value


def _adopted(result: Any, step: Step, given: tuple[Any, ...]) -> Any:
    """NumPy's result as a view of the Constant that it shows, or else as a new one."""
    if type(result) is not np.ndarray:
        return result
    for position, x in enumerate(given):
        if isinstance(x, np.ndarray) and np.may_share_memory(x, result):
            return result
        for source in tensors_in(x):
            if source._value is result:
                return source
            if np.may_share_memory(source._value, result):
                parent, view = source._view(), object.__new__(Constant)
                view._value = result
                step = dataclasses.replace(step, args=memory.blank(step.args), position=position)
                steps = (*parent.steps, step)
                parent.memory.link(
                    view, View(parent.memory, steps, is_permuted(result), result.flags.writeable)
                )
                return view
    return ready(result)
