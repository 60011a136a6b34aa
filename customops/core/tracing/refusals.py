"""What an array can do and a Tensor cannot, because it would drop the derivative."""

from __future__ import annotations

import importlib
import inspect
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..dispatch import dispatch
from ..errors import TracingError, UnsupportedError

WAY_OUT = "Run the function under co.traceable, which lets such code work as it is."


def beside_sparse(ufunc: Any, left: Any, right: Any) -> Any:
    """An operator between a Tensor and a sparse matrix."""
    importlib.import_module("customops.scipy.stored.matrix")  # which routes this
    return dispatch(beside_sparse, ufunc, left, right)


def for_sparse_operator(tensor: Any) -> Any:
    """What `__array__` gives to an operator of SciPy's sparse matrices, and None to other callers.

    `sparse @ t` converts `t` before it looks at its type. It leaves the work to `t.__rmatmul__`
    only if that gives an array of one object, and no other protocol says so.
    """
    frame = inspect.currentframe()
    frame = frame and frame.f_back and frame.f_back.f_back
    while frame and frame.f_globals.get("__name__", "").startswith("scipy.sparse._"):
        if frame.f_code.co_name in ("__matmul__", "__mul__", "__truediv__"):
            box = np.empty((), object)
            box[()] = tensor
            return box
        frame = frame.f_back
    return None


class _NoSuchAttribute(UnsupportedError, AttributeError):
    """Also an AttributeError, so that `hasattr` answers."""


def _of_arrays_only(name: str) -> Any:
    def refuse(self: object) -> NoReturn:
        raise _NoSuchAttribute(
            f"A Tensor has no .{name}, since it has no memory of its own. Use NumPy's functions, "
            "such as np.ravel and np.astype, or make code that needs an array an op."
        )

    return property(refuse)


class Refusals:
    """The part of Tensor that raises, and says what to write instead.

    The modules that Tensor is built on know a Tensor by this class.
    """

    _trace: Any
    _alias: Any
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    base, ctypes, data, flags = map(_of_arrays_only, ("base", "ctypes", "data", "flags"))
    strides, tobytes, view = map(_of_arrays_only, ("strides", "tobytes", "view"))

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        """Only a Tensor that converts to an array can be exported."""
        options = {"max_version": max_version, "dl_device": dl_device, "copy": copy}
        return self.__array__().__dlpack__(stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        box = for_sparse_operator(self)
        return self._not_an_array() if box is None else box

    def _not_an_array(self) -> Any:
        self._trace.check_alive()
        raise TracingError(
            f"A Tensor cannot become a NumPy array: that would drop its derivative. {WAY_OUT} Or "
            "import customops.numpy and customops.scipy in place of numpy and scipy. By hand: in "
            "place of np.array([a, b]) use np.stack; of np.r_, np.hstack; of array.dot(t), "
            "array @ t; of table[t], co.at(table)[t].get(); of array[i] = t, "
            "co.at(array)[i].set(t); and leave out np.asarray. Make C code an op "
            "(co.UserFunction). For a constant, use co.stop_gradient(t)."
        )

    def _not_a_number(self, *_: object) -> Any:
        self._trace.check_alive()
        raise TracingError(
            f"A Tensor cannot become a Python number: that would drop its derivative. {WAY_OUT} "
            "By hand: use NumPy's functions in place of float() and math.*, and np.stack, "
            "co.at(array)[i].set(t) or an array from customops.numpy in place of writing into a "
            "plain one. For the value alone, use co.stop_gradient(t)."
        )

    __float__ = __int__ = __complex__ = __index__ = item = tolist = _not_a_number

    def __reduce__(self) -> Any:
        raise TracingError("A Tensor cannot be pickled: its derivative cannot follow it.")
