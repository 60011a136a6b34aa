"""Tensors, which stand for arrays inside a transform, and helpers that take either."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from .. import dims
from ..arrays import Array, accumulator, as_array, repeated
from ..dispatch import dispatch, may_give_views
from ..errors import InputError, TracingError
from ..spec import Spec
from . import memory, writers
from .deferring import USUAL, opts_out, overrides_functions, turn_of
from .refusals import Refusals, beside_sparse
from .traces import CONSTANTS, Trace, comparisons, stage
from .updates import At as At
from .updates import assembled, tensors_in
from .views import PERMUTED, Step, View

__all__ = ["Tensor"]


def symbolic(value: dims.Dim | Array, dtype: Any) -> Array:
    """A size, a constant array or a node's value as a graph's Tensor. Graphs route this."""
    return dispatch(symbolic, value, dtype)


def selection(x: Array, mask: Tensor) -> Tensor | None:
    """`x[mask]` in a form that needs no size, where sizes must be fixed. Graphs route this."""
    return dispatch(selection, x, mask) if mask.dtype == bool and mask.ndim else None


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
        if type(other) not in USUAL:
            if is_star and isinstance(other, np.matrix):
                _refuse_matrix()
            if opts_out(other):
                return NotImplemented
            if (own := turn_of(other, ufunc, "__call__", (self, other), {})) is not NotImplemented:
                return own
        try:
            return self._apply(ufunc, self, other)
        except InputError:
            if not hasattr(other, "tocsr"):
                raise
        return beside_sparse(ufunc, self, other)

    def reflected(self: Tensor, other: Any) -> Any:
        if is_star and isinstance(other, np.matrix):
            _refuse_matrix()
        try:
            return self._apply(ufunc, other, self)
        except InputError:
            if not hasattr(other, "tocsr"):
                raise
        return beside_sparse(ufunc, other, self)

    def in_place(self: Tensor, other: Any) -> Any:
        result = direct(self, other)
        if type(other) not in USUAL and not isinstance(result, Tensor | np.ndarray | np.generic):
            return result
        if type(self) not in USUAL and self._become(result):
            return self
        if memory.is_scalar(self):  # NumPy's scalars are immutable too
            return result
        writers.replace(self, result, "An in-place operator")
        return self

    return direct, reflected, in_place


def _equality(ufunc: np.ufunc) -> Any:
    direct = _operators(ufunc)[0]

    def compare(self: Tensor, other: Any) -> Any:
        if other is None or isinstance(other, str) or other is Ellipsis:
            return NotImplemented
        return direct(self, other)

    return compare


def _ordering(ufunc: np.ufunc) -> Any:
    operator = _operators(ufunc)[0]

    def compare(self: Tensor, other: Any) -> Any:
        if (seen := comparisons.get()) is not None and self.dtype.kind == "f":
            seen.append(ufunc)
        return operator(self, other)

    return compare


class Tensor(Refusals):
    """An array inside a transform or a graph. Use it with NumPy's own functions."""

    __array_priority__ = 1000.0

    _trace: Trace
    _value: Any
    """What the Tensor wraps: an array, or a Tensor of an enclosing transform."""
    _alias: View | None = None
    """Its part of the memory that it shares with others, once it has a view or is written to."""
    _frozen: Any = None
    """Its twin, once it has one. True for a twin."""
    note: Any = None
    """A fact about the present values, which one routed function leaves for another. A write to
    the Tensor removes it."""
    _born: float = 0
    """The level of the trace inside which it was made, if that is not its own and matters."""
    _stray = False
    """Whether a thread made it that knew of no trace, as a worker of a pool does not."""

    def __init_subclass__(cls) -> None:
        USUAL.add(cls)

    @property
    def shape(self) -> dims.Shape:
        return self._value.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._reshape_in_place(shape)

    def _reshape_in_place(self, shape: Any) -> None:
        shaped = self.reshape(shape)
        view = memory.view_of(shaped)
        self.__class__, self.__dict__ = type(shaped), dict(shaped.__dict__)
        view.memory.link(self, view)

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

    # What `memory` needs in order to let a Tensor change.

    def _clone(self) -> Any:
        """Another Tensor for the present value, which no write to this one reaches."""
        clone = object.__new__(type(self))
        clone.__dict__ = self.__dict__.copy()
        if (view := self._alias) is not None:
            clone._alias = PERMUTED if view.permuted else None
        if self._frozen is True:
            clone._frozen = self
        return clone

    def _twin(self) -> Any:
        """A Tensor for the present value that never changes."""
        if self._frozen is None:
            self._frozen = self._clone()
            self._frozen._frozen = True
        return self if self._frozen is True else self._frozen

    def snapshot(self) -> Any:
        """A read-only Tensor for the present values. It is the same one until the next write."""
        return self._twin()

    def _held(self) -> Array:
        """What the engine keeps of it."""
        return self._twin()

    def _view(self) -> View:
        return memory.adopt(self)

    def _suspend(self) -> None:
        known = {"_alias": self._alias, "_shape": self.shape, "_dtype": self.dtype}
        self.__class__, self.__dict__ = Suspended, known

    def _resume(self) -> None:
        """Take on the present value, if a write has changed it."""

    def _select_from(self, x: Array) -> Tensor | None:
        return selection(x, self)

    def _write(self, key: Any, values: Any) -> None:
        memory.write(self, key, values)

    # NumPy's protocols.

    def _compute(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The value of a call. Who is a view of whom is `_apply`'s business."""
        if self.note is not None:
            return self.note.compute(dispatch, function, args, kwargs)
        return dispatch(function, *args, **kwargs) if kwargs else dispatch(function, *args)

    def _apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Every operator, method and NumPy function on a Tensor comes through here."""
        is_ufunc = type(function) is np.ufunc
        if not is_ufunc:
            if function in writers.WRITERS:
                writers.target(args[0] if args else self, function)
                return writers.WRITERS[function](*args, **kwargs)
            if len(args) - 1 == writers.OUT_POSITIONS.get(function):
                args, kwargs["out"] = args[:-1], args[-1]
        if kwargs and (out := kwargs.pop("out", None)) is not None:
            return writers.with_out(function, args, kwargs, out)
        compute = self._compute  # an empty ** would copy a dict
        result = compute(function, *args, **kwargs) if kwargs else compute(function, *args)
        if (
            is_ufunc
            and type(result) is type(self)
            and result._alias is None
            and result is not args[0]
            and result is not args[-1]
        ):
            return result
        if type(result) is np.ndarray:
            # An index or a count is a scalar in NumPy, which `+=` does not change for others.
            immutable = not result.shape and result.dtype.kind in "biu"
            return result[()] if immutable and not function.__name__.endswith("_like") else result
        views = may_give_views.get(function)
        if views is True or (callable(views) and views(*args, **kwargs)):
            return memory.with_views(function, args, kwargs, result)
        return result if views == "own" else memory.unlinked(result, args)

    __getitem__ = memory.get_item

    def __setitem__(self, key: Any, values: Any) -> None:
        if type(values) not in USUAL and isinstance(values, Tensor):
            return values._assign_to(self, key)
        self._write(key, values)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "at":
            return writers.ufunc_at(ufunc, *args)
        for x in args:
            if (
                type(x) not in USUAL
                and type(self) in USUAL
                and ((own := turn_of(x, ufunc, method, args, kwargs)) is not NotImplemented)
            ):
                return own
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._apply(function, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if len(types) > 1 and any(map(overrides_functions, types)):
            return NotImplemented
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
    __lt__, __le__ = _ordering(np.less), _ordering(np.less_equal)
    __gt__, __ge__ = _ordering(np.greater), _ordering(np.greater_equal)
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __hash__ = object.__hash__
    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__, __invert__ = _method(np.absolute), _method(np.invert)
    __round__ = round = _method(np.round)

    all, any, nonzero = _method(np.all), _method(np.any), _method(np.nonzero)
    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    dot, trace, diagonal = _method(np.dot), _method(np.trace), _method(np.diagonal)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    take, repeat, put = _method(np.take), _method(np.repeat), _method(np.put)
    searchsorted = _method(np.searchsorted)
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    real = property(_method(np.real), lambda self, values: self.real._write(..., values))
    imag = property(_method(np.imag), lambda self, values: self.imag._write(..., values))
    flat = property(writers.Flat, lambda self, values: self.flat.__setitem__(slice(None), values))
    choose, argpartition = _method(np.choose), _method(np.argpartition)

    @property
    def at(self) -> At:
        """`x.at[i].set(v)` and `x.at[i].add(v)` return an updated copy."""
        return At(self)

    @property
    def nbytes(self) -> dims.Size:
        return self.size * self.itemsize

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
        if not copy and self.dtype == dtype:
            return self
        result = self._apply(np.astype, self, dtype)
        return result if order == "K" else result.copy(order)

    def copy(self, order: str = "C") -> Any:
        result = self._apply(np.copy, self)
        if order in "CF" and isinstance(result, Tensor):
            result._alias = PERMUTED if order == "F" and result.ndim > 1 else None
        return result

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return np.compress(condition, self, axis)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **options: Any) -> None:
        self[...] = np.sort(self, axis, **options)

    def partition(self, kth: Any, axis: int = -1) -> None:
        self[...] = np.partition(self, kth, axis)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return dispatch(Tensor.__array_namespace__, api_version)

    device = "cpu"

    def to_device(self, device: Any, /, *, stream: None = None) -> Any:
        np.empty(0).to_device(device, stream=stream)  # refuses what NumPy refuses
        return self

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._apply(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return self._apply(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def conjugate(self) -> Any:
        return self._apply(np.conjugate, self) if self.dtype.kind == "c" else self

    conj = conjugate

    def flatten(self, order: str = "C") -> Any:
        return self.copy().ravel(order)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return self._apply(np.clip, self, min, max, out)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d Tensor")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return self._rows(self._compute(np.unstack, self) if len(self) else ())

    def _rows(self, rows: Any) -> Iterator[Any]:
        """The rows that one call took apart, for as long as the loop does not write to them."""
        view, value = memory.view_of(self), self._twin()
        for i, row in enumerate(rows):
            if self._frozen is not value and self is not value:
                yield self[i]
            else:
                yield memory.linked(row, view, Step.indexing(i)) if row.shape else row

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


def resuming(name: str) -> Any:
    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        self._resume()
        return getattr(self, name)(*args, **kwargs)

    return method


class Suspended(Tensor):
    """A Tensor whose memory has been written to. Any use but indexing makes it a Tensor again."""

    _alias: View

    def _resume(self) -> None:
        view = self._alias
        value = view.memory.read(view.steps)._twin()
        self.__class__, self.__dict__ = type(value), value.__dict__ | {"_frozen": value}
        view.memory.link(self, view)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._resume()
        return getattr(self, name)

    shape: Any = property(operator.attrgetter("_shape"), Tensor._reshape_in_place)
    dtype: Any = property(operator.attrgetter("_dtype"))
    _clone, _twin, _compute, _concrete, __repr__ = (
        resuming(name) for name in ("_clone", "_twin", "_compute", "_concrete", "__repr__")
    )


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


def is_stray(value: Any) -> bool:
    return isinstance(value, Tensor) and value._stray


def is_concrete(value: Any) -> bool:
    """Whether Python may branch on a value: it has data, and the same for every example."""
    try:
        return not isinstance(value, Tensor) or value._concrete() is not None
    except TracingError:
        return False


def as_value(value: Any, what: str = "The argument") -> Array:
    """A Tensor as it is, and anything else as a numeric array: `np.asarray` for wrappers."""
    if isinstance(value, Tensor):
        return value._value if value._trace is CONSTANTS else value
    if isinstance(value, list | tuple) and any(True for _ in tensors_in(value)):
        return as_value(assembled(value))
    try:
        return as_array(value)
    except InputError as error:
        raise InputError(f"{what} {error}") from None


def broadcast_to(value: Array, shape: dims.Shape) -> Array:
    """`np.broadcast_to`, which also takes a plain array to a symbolic shape."""
    if isinstance(value, Tensor):
        return np.broadcast_to(value, shape)
    if not dims.is_static(shape):
        return np.broadcast_to(symbolic(value, value.dtype), shape)
    return repeated(value, shape)


def full(spec: Spec, value: float) -> Array:
    """A read-only constant that takes no memory. Its shape may be symbolic."""
    return broadcast_to(np.array(value, spec.dtype), spec.shape)


def unbroadcast(x: Array, shape: dims.Shape) -> Array:
    """Sum `x` over the axes along which `shape` is known to broadcast to it."""
    return dispatch(unbroadcast, x, shape) if isinstance(x, Tensor) else summed(x, shape)


def summed(x: Array, shape: dims.Shape) -> Array:
    extra = x.ndim - len(shape)
    axes = tuple(i for i, size in enumerate(x.shape) if i < extra or shape[i - extra] != size)
    if axes:
        x = np.add.reduce(x, axes, accumulator(x.dtype), keepdims=True).astype(x.dtype, copy=False)
    return x.reshape(shape)


def added(total: Array, term: Array) -> Array:
    """One step of a long sum, which is left in the accumulator's dtype for the caller to round."""
    wide = accumulator(total.dtype)
    return (total if wide == total.dtype else total.astype(wide)) + term
