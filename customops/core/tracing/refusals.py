"""What an array can do and a Tensor cannot, because it would drop the derivative."""

from __future__ import annotations

from typing import Any, NoReturn

from ..errors import TracingError, UnsupportedError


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
    """The part of Tensor that raises, and says what to write instead."""

    __slots__ = ()
    _trace: Any

    base, ctypes, data, flags = map(_of_arrays_only, ("base", "ctypes", "data", "flags"))
    flat, strides, tobytes, view = map(_of_arrays_only, ("flat", "strides", "tobytes", "view"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._trace.check_alive()
        raise TracingError(
            "A Tensor cannot become a NumPy array: that would drop its derivative. In place of "
            "np.array([a, b]) use np.stack; of np.r_, np.hstack; of array.dot(t), array @ t; of "
            "table[t], co.at(table)[t].get(); of array[i] = t, co.at(array)[i].set(t); and leave "
            "out np.asarray. For SciPy's logsumexp, softmax, expm and solve_triangular, see "
            "co.ops; make other SciPy, sparse or C code an op (co.UserFunction). For a constant, "
            "use co.stop_gradient(t)."
        )

    def _not_a_number(self, *_: object) -> NoReturn:
        self._trace.check_alive()
        raise TracingError(
            "A Tensor cannot become a Python number: that would drop its derivative. Use NumPy's "
            "functions in place of float() and math.*, and np.stack or co.at(array)[i].set(t) in "
            "place of writing into an array. For the value alone, use co.stop_gradient(t)."
        )

    __float__ = __int__ = __complex__ = __index__ = item = tolist = _not_a_number

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TracingError(
            "A Tensor cannot be written to. x = x.at[i].set(v) and x = x.at[i].add(v) give an "
            "updated copy with the right derivative."
        )

    def sort(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError("A Tensor cannot be sorted in place. Use x = np.sort(x).")

    def fill(self, value: Any) -> NoReturn:
        raise UnsupportedError("A Tensor cannot be filled in place. Use np.full_like(x, value).")

    def __reduce__(self) -> NoReturn:
        raise TracingError("A Tensor cannot be pickled: its derivative cannot follow it.")
