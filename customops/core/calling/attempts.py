"""The one attempt to trace a hook, which gives its results or the reason why it needs arrays."""

from __future__ import annotations

import contextlib
import os
import sysconfig
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import dims
from ..arrays import Array, read_only
from ..errors import HookError, NotDifferentiableError, TracingError, locate, op_error
from ..spec import FLOATING
from ..tracing.tensor import Tensor


class Untraceable(NamedTuple):
    reason: str


_failures: weakref.WeakKeyDictionary[Any, dict[Any, Untraceable]] = weakref.WeakKeyDictionary()
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_PARTS = "core", "grad", "graph", "bridges", "numpy", "unedited"
_ENGINE = tuple(os.path.join(_PACKAGE, part, "") for part in _PARTS)


def attempt(
    op: object,
    what: object,
    function: Callable[..., Any],
    inputs: Sequence[Array],
    on_arrays: Callable[..., Any] | None = None,
) -> Any:
    """`function(*inputs)`, which runs a hook of `op` on Tensors, or else an Untraceable.

    An error that has nothing to do with Tensors is raised if arrays of the same types, given to
    `on_arrays` or else to `function`, stop at the same line. A failure is not tried again.
    """
    key = what, *[(type(x), x.shape, x.dtype) for x in inputs]
    if (known := _failures.get(op, {}).get(key)) is not None:
        return known
    try:
        return function(*inputs)
    except HookError:
        raise
    except Exception as error:
        if not _is_about_tensors(_root(error)):
            _raise_if_arrays_fail_alike(error, on_arrays or function, inputs)
        failure = _failures.setdefault(op, {})[key] = Untraceable(stopped(error))
        return failure


@contextlib.contextmanager
def required(op: object, hook: str, values: str, branching: Any = ()) -> Iterator[None]:
    """Turn whatever stops a hook that must be traced into a TracingError that quotes its line.

    `branching` is the exception with which a framework refuses to show its `values` to Python.
    """
    try:
        yield
    except Exception as error:
        refused = type(error) is NotDifferentiableError and error.__cause__ is None
        if refused or hasattr(error, "quotes_the_call"):
            locate(error, op, hook)
            raise
        branches = isinstance(error.__cause__ or error, branching)
        reason = "Python control flow or a shape depends on the values in an array."
        message = f"cannot run on {values}: {stopped(error, reason * branches)}"
        failure = op_error(TracingError, op, hook, message)
        if (frame := _frame(error)) and frame.filename.startswith(_libraries()):
            # The user's hook, if it made this call, adds its own line.
            raise failure from None
        failure.quotes_the_call = True  # type: ignore[attr-defined]
        raise failure from error


def _root(error: BaseException) -> BaseException:
    """The exception behind those in which NumPy or the engine reworded it."""
    while error.__cause__ and (
        isinstance(error, NotDifferentiableError)
        or isinstance(error.__cause__, NotDifferentiableError)
    ):
        error = error.__cause__
    return error


def _is_about_tensors(error: BaseException) -> bool:
    names = ["Tensor", *(kind.__name__ for kind in Tensor.__subclasses__())]
    return (
        isinstance(error, NotDifferentiableError)
        or isinstance(error.__context__, NotDifferentiableError)
        or type(error).__module__ == "ctypes"
        or any(name in str(error) for name in names)
    )


def _raise_if_arrays_fail_alike(
    error: Exception, function: Callable[..., Any], inputs: Sequence[Array]
) -> None:
    def stand_in(x: Tensor) -> Array:
        shape = [dims.substitute(n, dict.fromkeys(getattr(n, "names", ()), 3)) for n in x.shape]
        return read_only(np.full(shape, x.dtype.kind in FLOATING, x.dtype))

    try:
        with np.errstate(all="ignore"):
            function(*(stand_in(x) if isinstance(x, Tensor) else x for x in inputs))
    except Exception as again:
        if type(again) is type(_root(error)) and _place(again) == _place(error):
            raise again from None


def stopped(error: BaseException, reason: str = "") -> str:
    """Where and why a traced hook stopped, as a sentence."""
    cause = _root(error)
    if not reason:
        reason = str(cause).strip().partition("\n")[0]
        if not isinstance(cause, NotDifferentiableError):
            reason = f"{type(cause).__name__}: {reason}"
    return f"it stopped{_place(error)}. {reason}"


def _libraries() -> tuple[str, ...]:
    return "<", _PACKAGE + os.sep, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))


def _outside_engine(stack: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    return [f for f in stack if not f.filename.startswith((*_ENGINE, contextlib.__file__))]


def _frame(error: BaseException) -> traceback.FrameSummary | None:
    """The last line of a traceback that is the hook's own, or else that of a helper of its."""
    stack = list(traceback.extract_tb(error.__traceback__))
    while error.__cause__ and (error is not _root(error) or not _outside_engine(stack)):
        error = error.__cause__
        stack += traceback.extract_tb(error.__traceback__)
    frames = _outside_engine(stack)
    if not frames:
        return None
    first, libraries = frames[0].filename, _libraries()
    return [f for f in frames if f.filename == first or not f.filename.startswith(libraries)][-1]


def _place(error: BaseException) -> str:
    if (frame := _frame(error)) is None:
        return ""
    line = f"at `{frame.line}` " if frame.line else f"in {frame.name} "
    return f" {line}({os.path.basename(frame.filename)}, line {frame.lineno})"
