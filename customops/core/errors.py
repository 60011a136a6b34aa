"""Every exception that customops raises, and the wording that they share."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from .running import scope

__all__ = [
    "CustomOpsError",
    "DefinitionError",
    "HookError",
    "ImmutableError",
    "IndependenceWarning",
    "IndexingError",
    "InputError",
    "LinAlgError",
    "MissingExtraError",
    "NonFiniteError",
    "NonFiniteWarning",
    "NotDifferentiableError",
    "PluginError",
    "SerializationError",
    "ShapeError",
    "TracingError",
    "UnknownOpError",
    "UnsupportedError",
    "VerificationError",
]


class CustomOpsError(Exception):
    """Base of every customops error.

    One that is raised inside a hook gets the names of the op and the hook put in front of its
    message, so a hook need only say what is wrong.
    """

    located: bool = False
    """Whether the message already names an op."""


class DefinitionError(CustomOpsError, TypeError, ValueError):
    """An op class, one of its settings or its registration is malformed."""


class ImmutableError(CustomOpsError, AttributeError):
    """Something assigned to an op."""


class InputError(CustomOpsError, TypeError, ValueError):
    """An op, a transform or a graph was called with something that it cannot take."""


class ShapeError(InputError):
    """Shapes do not fit together."""


class IndexingError(ShapeError, IndexError):
    """An index or an axis is out of range."""


class LinAlgError(CustomOpsError, np.linalg.LinAlgError):
    """A matrix is singular, not finite or not positive definite."""


class HookError(CustomOpsError):
    """A hook broke its contract. `cause` is the verifier's name for the fault."""

    cause: str = "raised"


class NotDifferentiableError(CustomOpsError):
    """The derivative that was asked for is not defined, or no rule gives it."""


class TracingError(NotDifferentiableError, TypeError):
    """A Tensor was used in a way that its transform cannot follow."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if (trace := scope.get()) is not None:
            trace.hear_of(self)


class UnsupportedError(TracingError, NotImplementedError):
    """A function, or one of its arguments, has no implementation for Tensors."""


class NonFiniteError(CustomOpsError, FloatingPointError):
    """Under `co.debug()`, a derivative came out NaN or infinite from finite inputs."""


class NonFiniteWarning(RuntimeWarning):
    """A derivative came out NaN or infinite from finite inputs."""


class IndependenceWarning(UserWarning):
    """A derivative may leave out a way in which the result depends on an argument."""


class UnknownOpError(CustomOpsError, LookupError):
    """No op is registered under a name."""


class PluginError(UnknownOpError):
    """No op is registered under a name, and a plugin that might provide it failed to load."""


class SerializationError(CustomOpsError, ValueError):
    """Something cannot be stored, or stored data cannot be read."""


class MissingExtraError(CustomOpsError, ImportError):
    """An optional dependency is not installed."""


class VerificationError(CustomOpsError, AssertionError):
    """An op did not pass `verify`. `report` has the findings."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


E = TypeVar("E", bound=CustomOpsError)


def registered_name(op: object) -> str | None:
    """The name under which an op, or an op class, is registered. Subclasses do not inherit it."""
    cls = op if isinstance(op, type) else type(op)
    return cls.__dict__.get("_registered_name")


def label(op: object, hook: str = "") -> str:
    """How messages name an op: `Softplus.backward [demo.softplus]`."""
    text = (op if isinstance(op, type) else type(op)).__name__
    if hook:
        text += f".{hook}"
    name = registered_name(op)
    return f"{text} [{name}]" if name else text


def op_error(kind: type[E], op: object, hook: str, message: str) -> E:
    """An error whose message starts with the op and the hook."""
    error = kind(f"{label(op, hook)}: {message}")
    error.located = True
    return error


def hook_error(op: object, hook: str, message: str, cause: str = "raised") -> HookError:
    """A broken contract, with the verifier's name for the fault."""
    error = op_error(HookError, op, hook, message)
    error.cause = cause
    return error


def locate(error: BaseException, op: object, hook: str) -> None:
    """Name the op in an exception that is leaving its hook. Type and traceback stay."""
    if hasattr(op, "__wraps_an_op__") and (
        getattr(error, "located", False) or hasattr(error, "__notes__")
    ):
        return  # the op inside has been named already
    if isinstance(error, CustomOpsError) and not error.located and len(error.args) == 1:
        error.args = (f"{label(op, hook)}: {error.args[0]}",)
        error.located = True
        return
    note = f"Raised in {label(op, hook)}."
    if isinstance(error, ValueError) and "read-only" in str(error):
        note += " Hooks get read-only arrays: work on a copy, or set copy_arguments = True."
    elif isinstance(error, AttributeError) and "'Context' object" in str(error):
        note += " Read ctx.inputs and ctx.outputs, and keep anything else in ctx.state."
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def count(number: int, noun: str) -> str:
    """`1 input`, `2 inputs`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
