"""NumPy's functions that write into an argument, each as an assignment."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import dims
from ..arrays import Array
from ..dispatch import function_name
from ..errors import InputError, ShapeError, UnsupportedError
from . import memory
from .refusals import Refusals
from .traces import CONSTANTS
from .updates import At, assembled, compute, tensors_in

OUT_POSITIONS = {np.dot: 2, np.outer: 2, np.round: 2, np.clip: 3, np.cumsum: 3, np.sum: 3}
"""Where `out` stands, for the functions that are often given it by position."""


def target(array: Any, function: Callable[..., Any]) -> Any:
    if not isinstance(array, Refusals):
        raise UnsupportedError(
            f"{function_name(function)} would write a Tensor into a plain array (through out= or "
            "an operator such as +=), which drops its derivative. Make the array with "
            "customops.numpy, run the function under co.traceable, or write a = a + t."
        )
    return array


def replace(tensor: Any, result: Array, what: str, casting: Any = "same_kind") -> None:
    """Write the result of an in-place operator, or of a call with `out`, over all of `tensor`."""
    if result.dtype != tensor.dtype and not np.can_cast(result.dtype, tensor.dtype, casting):
        raise InputError(f"{what} cannot put {result.dtype} in {tensor.dtype}.")
    if result.shape != tensor.shape and not dims.compatible(
        dims.broadcast_shapes(result.shape, tensor.shape), tensor.shape
    ):
        raise ShapeError(f"{what} cannot turn {tensor.shape} into {result.shape}.")
    if (
        isinstance(result, Refusals)
        and result._trace is not CONSTANTS
        and result.shape == tensor.shape
    ):
        tensor._write(memory.WHOLE, result)
    else:
        tensor[...] = result


def with_out(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    is_ufunc = isinstance(function, np.ufunc)
    mask = kwargs.pop("where", True) if is_ufunc else True
    casting: Any = kwargs.pop("casting", "same_kind") if is_ufunc else "same_kind"
    with np.errstate(all=None if mask is True else "ignore"):
        result = function(*args, **kwargs)
    targets, results = (x if isinstance(x, tuple) else (x,) for x in (out, result))
    given = []
    for array, y in zip(targets, results, strict=True):
        if array is not None and not isinstance(y, Refusals) and mask is True:
            np.copyto(array, y, casting)  # a result without a derivative fits anywhere
        elif array is not None:
            y = y if mask is True else np.where(mask, y, array.astype(y.dtype, copy=False))
            replace(target(array, function), y, "out=", casting)
        given.append(y if array is None else array)
    return tuple(given) if len(given) > 1 else given[0]


def ufunc_at(ufunc: np.ufunc, a: Any, key: Any, *operands: Any) -> None:
    """`ufunc.at`, which applies to an element as often as the index names it."""
    a, operands = target(a, ufunc.at), tuple(map(assembled, operands))
    if any(True for _ in tensors_in(key)) or not dims.is_static(a.shape):
        if ufunc not in (np.add, np.subtract):
            raise UnsupportedError(f"{function_name(ufunc.at)} needs an index that is known now.")
        values = operands[0] if ufunc is np.add else -operands[0]
        return replace(a, compute(At.add, a, key, values), "ufunc.at")
    view = memory.view_of(a)
    numbers = view.memory.numbers if not view.steps else np.arange(a.size).reshape(a.shape)
    places = np.asarray(numbers[key])
    values = [np.broadcast_to(x, places.shape).reshape(-1) for x in operands]
    distinct, group = np.unique(places.reshape(-1), return_inverse=True)
    if ufunc in (np.add, np.subtract):
        rounds = [(distinct, [At(np.zeros(len(distinct), values[0].dtype))[group].add(values[0])])]
    else:
        order = np.argsort(group, kind="stable")
        turn = np.arange(len(order)) - np.searchsorted(group[order], group[order])
        chosen = (order[turn == i] for i in range(turn.max(initial=-1) + 1))
        rounds = [(distinct[group[i]], [x[i] for x in values]) for i in chosen]
    for flat, given in rounds:
        index = np.unravel_index(flat, a.shape)
        a[index] = ufunc(a[index], *given)


def _array(values: Any) -> Array:
    values = assembled(values)
    return values if isinstance(values, Refusals) else np.asarray(values)


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = np.asarray(src, np.result_type(dst.dtype, src)) if np.isscalar(src) else _array(src)
    replace(dst, src if where is True else np.where(where, src, dst), "numpy.copyto", casting)


def _cycled(values: Any, count: Any) -> Array:
    values = _array(values).reshape(-1)
    return values[np.arange(count) % values.shape[0]]


def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    ind = _array(ind).reshape(-1)
    ind = {"raise": ind, "wrap": ind % a.size, "clip": np.clip(ind, 0, a.size - 1)}[mode]
    a.flat[ind] = _cycled(v, ind.shape[0])


def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    a[...] = np.where(np.reshape(mask, a.shape), _cycled(values, a.size).reshape(a.shape), a)


def _place(arr: Any, mask: Any, vals: Any) -> None:
    mask, vals = np.reshape(mask, -1) != 0, _array(vals).reshape(-1)
    _putmask(arr, mask, At(vals)[(np.cumsum(mask) - 1) % vals.shape[0]].get())


def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    index = np.nonzero(marks)
    a[index] = _cycled(val, len(index[0]))


def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        arr.flat[indices] = values
    else:
        index: list[Any] = list(np.indices(arr.shape, sparse=True))
        index[axis] = indices
        arr[tuple(index)] = values


WRITERS: dict[Any, Callable[..., None]] = {
    np.copyto: _copyto,
    np.fill_diagonal: _fill_diagonal,
    np.place: _place,
    np.put: _put,
    np.put_along_axis: _put_along_axis,
    np.putmask: _putmask,
}


class Flat:
    """`tensor.flat`: its elements in C order, to read and to assign."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __len__(self) -> int:
        return self._tensor.size

    def __iter__(self) -> Any:
        return iter(self._tensor.flatten())

    def __getitem__(self, key: Any) -> Array:
        return self._tensor.flatten()[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        tensor = self._tensor
        places = At(np.arange(tensor.size))[key].get().reshape(-1)
        index: list[Any] = []
        for size in reversed(tensor.shape):
            places, place = divmod(places, size)
            index.insert(0, place)
        tensor[tuple(index)] = _cycled(values, places.shape[0])
