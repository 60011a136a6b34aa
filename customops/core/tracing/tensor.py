"""Tensors, which stand for arrays inside a transform, and helpers that take either."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from .. import dims
from ..arrays import Array, as_array
from ..dispatch import dispatch
from ..errors import InputError, TracingError
from ..spec import Spec
from . import aliases
from .refusals import Refusals
from .traces import Trace, stage

__all__ = ["Tensor"]


def symbolic(value: dims.Dim | Array, dtype: Any) -> Array:
    """A size, a constant array or a node's value as a graph's Tensor. Graphs route this."""
    return dispatch(symbolic, value, dtype)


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
        return dispatch(operator.getitem, as_value(self._x), self._index)

    def set(self, values: Array) -> Array:
        return dispatch(At.set, self._x, self._index, values)

    def add(self, values: Array) -> Array:
        return dispatch(At.add, self._x, self._index, values)


def _method(function: Callable[..., Any]) -> Any:
    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(function, self, *args, **kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


def _refuse_matrix() -> NoReturn:
    raise InputError(
        "* with an np.matrix is a matrix product in NumPy, but elementwise for a Tensor. "
        "Use np.asarray(matrix), then @ or *."
    )


def _operators(ufunc: Callable[..., Any]) -> tuple[Any, Any, Any]:
    is_star = ufunc is np.multiply

    def direct(self: Tensor, other: Any) -> Any:
        if is_star and isinstance(other, np.matrix):
            _refuse_matrix()
        return self._apply(ufunc, self, other)

    def reflected(self: Tensor, other: Any) -> Any:
        if is_star and isinstance(other, np.matrix):
            _refuse_matrix()
        return self._apply(ufunc, other, self)

    def in_place(self: Tensor, other: Any) -> Any:
        return self._replaced_by(direct(self, other))

    return direct, reflected, in_place


def _equality(ufunc: np.ufunc) -> Any:
    def compare(self: Tensor, other: Any) -> Any:
        if other is None or isinstance(other, str) or other is Ellipsis:
            return NotImplemented
        return self._apply(ufunc, self, other)

    return compare


class Tensor(Refusals):
    """An array inside a transform or a graph. Use it with NumPy's own functions."""

    __slots__ = ("__weakref__", "_aliases", "_trace", "_value")
    __array_priority__ = 1000.0

    _trace: Trace
    _value: Any
    """What the Tensor wraps: an array, or a Tensor of an enclosing transform."""
    _aliases: list[weakref.ref[Tensor]]
    """The Tensors that would share this one's memory in NumPy. Set by the first view."""

    @property
    def shape(self) -> dims.Shape:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> dims.Size:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def _concrete(self) -> Array:
        """The array that this Tensor stands for. Raises where control flow must not see it."""
        self._trace.check_alive()
        return self._value._concrete() if isinstance(self._value, Tensor) else self._value

    # NumPy's protocols.

    def _apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Every operator, method and NumPy function on a Tensor comes through here."""
        result = dispatch(function, *args, **kwargs)
        if aliases.gives_views(function, args):
            for view in result if isinstance(result, list | tuple) else (result,):
                if isinstance(view, Tensor):
                    aliases.link(self, view)
        return result

    def _replaced_by(self, result: Array) -> Array:
        """What an in-place operator returns."""
        if not self.shape:  # NumPy's scalars are immutable too
            return result
        result = aliases.fitted(result, self)
        aliases.retire(self, keep=[result])
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._apply(function, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._apply(function, *args, **kwargs)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __lt__, __le__ = _method(np.less), _method(np.less_equal)
    __gt__, __ge__ = _method(np.greater), _method(np.greater_equal)
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __hash__ = object.__hash__
    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__, __invert__ = _method(np.absolute), _method(np.invert)
    __getitem__ = _method(operator.getitem)
    __round__ = round = _method(np.round)

    all, any, nonzero = _method(np.all), _method(np.any), _method(np.nonzero)
    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    dot, trace, diagonal = _method(np.dot), _method(np.trace), _method(np.diagonal)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    take, repeat, copy = _method(np.take), _method(np.repeat), _method(np.copy)
    searchsorted = _method(np.searchsorted)
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    real, imag = property(_method(np.real)), property(_method(np.imag))

    @property
    def at(self) -> At:
        """`x.at[i].set(v)` and `x.at[i].add(v)` return an updated copy."""
        return At(self)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return self._apply(np.astype, self, dtype, copy=copy)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._apply(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return self._apply(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def conjugate(self) -> Any:
        return self._apply(np.conjugate, self) if self.dtype.kind == "c" else self

    conj = conjugate

    def flatten(self, order: str = "C") -> Any:
        return self.copy().ravel(order)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return self._apply(np.clip, self, min, max)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d Tensor")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._apply(np.unstack, self) if len(self) else ())

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __bool__(self) -> bool:
        return bool(self._concrete())

    def __format__(self, format_spec: str) -> str:
        return format(self._concrete(), format_spec) if format_spec else repr(self)

    def __repr__(self) -> str:
        try:
            return f"Tensor({np.array2string(self._concrete(), prefix='Tensor(')}, {self.dtype})"
        except TracingError:
            return f"Tensor(shape={self.shape}, {self.dtype})"


def innermost_trace(values: Iterable[object]) -> Trace | None:
    trace = None
    for value in values:
        if isinstance(value, Tensor) and (trace is None or value._trace.level > trace.level):
            trace = value._trace
    if trace is not None and (body := stage.get()) and body.level > trace.level:
        return body
    return trace


def has_data(value: Any) -> bool:
    """False for a Tensor under which lies a graph's node or another framework's tracer."""
    if not isinstance(value, Tensor):
        return True
    while isinstance(value, Tensor):
        value = value._value
    return isinstance(value, np.ndarray)


def as_value(value: Any, what: str = "The argument") -> Array:
    """A Tensor as it is, and anything else as a numeric array: `np.asarray` for wrappers."""
    if isinstance(value, Tensor):
        return value
    try:
        return as_array(value)
    except InputError as error:
        raise InputError(f"{what} {error}") from None


def broadcast_to(value: Array, shape: dims.Shape) -> Array:
    """`np.broadcast_to`, which also takes a plain array to a symbolic shape."""
    if not isinstance(value, Tensor) and not dims.is_static(shape):
        value = symbolic(value, value.dtype)
    return np.broadcast_to(value, shape)


def full(spec: Spec, value: float) -> Array:
    """A read-only constant that takes no memory. Its shape may be symbolic."""
    return broadcast_to(np.array(value, spec.dtype), spec.shape)


def unbroadcast(x: Array, shape: dims.Shape) -> Array:
    """Sum `x` over the axes along which `shape` is known to broadcast to it."""
    return dispatch(unbroadcast, x, shape) if isinstance(x, Tensor) else summed(x, shape)


def summed(x: Array, shape: dims.Shape) -> Array:
    extra = x.ndim - len(shape)
    axes = tuple(i for i, size in enumerate(x.shape) if i < extra or shape[i - extra] != size)
    return (np.add.reduce(x, axes, x.dtype, keepdims=True) if axes else x).reshape(shape)
