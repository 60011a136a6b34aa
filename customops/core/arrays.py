"""Plain arrays: what passes for one, and who may write to it."""

from __future__ import annotations

import sys
import weakref
from typing import Any, TypeAlias

import numpy as np

from .errors import InputError, TracingError
from .spec import NUMERIC

__all__ = ["Array", "freeze", "overwritable"]

Array: TypeAlias = Any
"""What hooks and transforms pass around: a NumPy array, or a Tensor that stands for one."""

_SHARED_COPY_BYTES = 4096
_SINGLE = np.dtype(np.float32)
_copies: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()


class _FrozenMemory(np.ndarray[Any, Any]):
    """Owns memory that nothing writes to again. Only plain views of it are handed out."""


def as_array(value: Any) -> Array:
    """`value` as a plain numeric array. The error continues a sentence that names the value."""
    if type(value) is np.ndarray and value.dtype.kind in NUMERIC and value.dtype.isnative:
        return value
    kind = type(value)
    if _is_masked(value) or (kind in (list, tuple) and value and _is_masked(value[0])):
        raise InputError("is a masked array, whose mask would be lost. Use its filled().")
    if getattr(value, "requires_grad", None) is True:
        raise InputError(
            "is a PyTorch tensor that requires a gradient, which would be lost. Pass it as an "
            "input of co.to_torch(op), or use its detach()."
        )
    try:
        array = np.asarray(value)
    except TracingError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        framework = kind.__module__.partition(".")[0]
        fix = f" Use co.to_{framework}(op)." if framework in ("jax", "torch") else ""
        raise InputError(f"is a {kind.__name__} that is not an array: {error}{fix}") from None
    if array.dtype.kind not in NUMERIC:
        what = f"an array of {array.dtype}" if kind is np.ndarray else f"a {kind.__name__}"
        fix = " Make a sparse matrix an attribute of an op." if hasattr(value, "nnz") else ""
        raise InputError(f"is {'None' if value is None else what}, expected numbers.{fix}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _is_masked(value: Any) -> bool:
    return isinstance(value, np.ndarray) and hasattr(value, "mask")


def has_own_arithmetic(value: Any) -> bool:
    """Whether a subclass of ndarray computes something else, as `np.matrix` and units do."""
    kind = type(value)
    if kind is np.ndarray or not isinstance(value, np.ndarray):
        return False
    own = any(
        getattr(kind, n) is not getattr(np.ndarray, n) for n in ("__mul__", "__array_ufunc__")
    )
    return own and not kind.__module__.startswith("customops.")


def refuse_own_arithmetic(value: Any, what: str) -> None:
    """For an argument that a Tensor is about to stand for."""
    if has_own_arithmetic(value):
        raise InputError(
            f"{what} is a {type(value).__name__}, whose arithmetic a Tensor would not keep. Pass "
            "np.asarray of it, and write the function for plain arrays, with @ between matrices."
        )


def freeze(array: Any) -> Array:
    """A copy of `array` that can never change, or `array` itself if it already is one.

    The tape copies every other constant that it meets, so freezing a large one beforehand saves
    a copy on each call. A broadcast array stays as small as it is. A masked array or an
    `np.matrix` stays one, so it means what it did.
    """
    if type(array) is not np.ndarray and has_own_arithmetic(array):
        copy = array.copy()
        for part in (copy, getattr(copy, "_mask", None)):
            if isinstance(part, np.ndarray):
                part.setflags(write=False)
        return copy
    array = np.asarray(array)
    if is_frozen(array):
        return array
    if 0 in array.strides and (part := distinct(array)).size < array.size:
        return np.broadcast_to(freeze(part), array.shape)
    memory = array.view(_FrozenMemory).copy("K")
    memory.setflags(False)
    return memory.view(np.ndarray)


def repeated(array: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, in a quarter of its time for one number, as for the gradient of a sum."""
    if type(array) is not np.ndarray or array.size != 1 or array.ndim > len(shape):
        return np.broadcast_to(array, shape)
    view: Array = np.ndarray(shape, array.dtype, array, 0, (0,) * len(shape))
    view.setflags(False)
    return view


def distinct(array: Array) -> Array:
    """The smallest part of an array that broadcasts to it."""
    return array[*(slice(None if stride else 1) for stride in array.strides), ...]


def snapshot(array: Array) -> Array:
    """`freeze`, but a large array that is met again and again, unchanged, is held only once."""
    if type(array.base) is _FrozenMemory:
        return array
    if array.nbytes < _SHARED_COPY_BYTES or 0 in array.strides or is_frozen(array):
        return freeze(array)
    key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    copy = _copies.get(key)
    if copy is None or not same_bits(array, copy):
        copy = _copies[key] = freeze(array)
    return copy


def same_bits(a: Array, b: Array) -> bool:
    if a.itemsize not in (1, 2, 4, 8) or a.nbytes < _SHARED_COPY_BYTES:
        return a.shape == b.shape and a.tobytes() == b.tobytes()
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


def is_frozen(array: Array) -> bool:
    return type(memory_of(array)) is _FrozenMemory


def memory_of(array: Array) -> Array:
    """The outermost array of which `array` is a view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


spare: set[int] = set()
"""The ids of the memory that the call under way may overwrite, since nothing will read it again."""


def overwritable(x: Array) -> Array:
    """An array with the contents of `x` that a hook may write to and return.

    It is a copy, unless the engine knows that nothing else will read `x`. That makes the update of
    a few elements cost no more than those elements. See the trait `overwrites`.
    """
    if spare and type(x) is np.ndarray and id(memory := memory_of(x)) in spare:
        spare.discard(id(memory))
        if (x.shape, x.strides) == (memory.shape, memory.strides) and memory.flags.writeable:
            return memory
    return x.copy()


def read_only(value: Array) -> Array:
    """A view that cannot be written through. Tensors and None pass as they are."""
    if type(value) is np.ndarray:
        value = value.view()
        value.setflags(False)
    return value


def writable(value: Array) -> Array:
    """A result that is the caller's to overwrite.

    Whatever the engine holds or was lent is read-only, so a writable array is a fresh one.
    """
    if type(value) is np.ndarray and not value.flags.writeable:
        return owned_copy(value)
    return value


def reclaim(view: Array) -> bool:
    """Make a view that is the caller's alone writable, if nothing else refers to its memory."""
    if type(view.base) is not np.ndarray or sys.getrefcount(view.base) > 2:
        return False
    is_dense = view.transpose(np.argsort(view.strides)).flags.f_contiguous
    if not (is_dense and view.base.flags.owndata):
        return False
    view.base.setflags(write=True)
    view.setflags(write=True)
    return True


def owned_copy(array: Array) -> Array:
    """A copy that keeps the order of the axes in memory, unless the array is broadcast."""
    pairs = zip(array.strides, array.shape, strict=True)
    return array.copy("C" if any(not stride and size > 1 for stride, size in pairs) else "K")


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which to add up many values. A sum of ones stops at 2048 in float16."""
    return _SINGLE if dtype.char == "e" else dtype
