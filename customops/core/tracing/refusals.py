"""What an array can do and a Tensor cannot, because it would drop the derivative."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import TracingError, UnsupportedError

WAY_OUT = "Run the function under co.traceable, which lets such code work as it is."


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

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        self._trace.check_alive()
        raise TracingError(
            f"A Tensor cannot become a NumPy array: that would drop its derivative. {WAY_OUT} Or "
            "import customops.numpy and customops.scipy in place of numpy and scipy. By hand: in "
            "place of np.array([a, b]) use np.stack; of np.r_, np.hstack; of array.dot(t), "
            "array @ t; of table[t], co.at(table)[t].get(); of array[i] = t, "
            "co.at(array)[i].set(t); and leave out np.asarray. Make sparse or C code an op "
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
