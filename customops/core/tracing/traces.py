"""A trace is one run of one transform. Every Tensor belongs to one."""

from __future__ import annotations

import contextvars
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from ..arrays import Array
from ..errors import IndependenceWarning, TracingError
from ..origins import is_users_frame
from ..running import scope as scope

if TYPE_CHECKING:
    from ..op.function import UserFunction

_levels = itertools.count(1)


class Trace:
    """One run of one transform. Used as a context manager, it is dead once the block ends.

    A call goes to the trace of the highest level among its inputs. That trace unwraps its own
    Tensors, passes the call down with `bind`, and wraps the results. A trace that starts later
    lies inside the ones that are still running, so a counter orders them without any global
    stack, and threads need no coordination.
    """

    differentiates = False
    fences = False
    """Whether the code inside runs another number of times than it seems to, as a branch that is
    only recorded or one call for a whole batch does. It then may not write to outer Tensors."""
    hide: Any = None
    """If Python can never see the values of this trace's Tensors: a method that makes one."""
    _refusal: TracingError | None = None
    """The first one that the user's code has caught, or else the latest."""

    def __init__(self) -> None:
        self.level: float = next(_levels)
        self.alive = True
        self.enclosing: Trace | None = None
        """The trace whose function was running when this one began."""
        self.fence: Trace | None = None
        """The innermost trace around this one, or this one, that fences."""
        self.eager = self.differentiates
        """Whether it and the traces around it leave integers and booleans as plain arrays."""

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        """Apply `op`. Returns one value or a tuple, as `forward` does."""
        raise NotImplementedError

    def owns(self, value: object) -> bool:
        return getattr(value, "_trace", None) is self

    def unwrapped(self, value: Any) -> Any:
        """What one of this trace's Tensors wraps, and any other value as it is."""
        return value._value if getattr(value, "_trace", None) is self else value

    def check_alive(self) -> None:
        if not self.alive:
            raise TracingError(
                "A Tensor was used after its transform had returned. It escaped through a list, "
                "a global or an attribute. Return it from the function instead (has_aux=True), "
                "or keep co.stop_gradient(x)."
            )

    def outer_write(self, born: float) -> None:
        """Hears of a write, inside its fence, to a Tensor from outside."""
        raise TracingError(
            "A function under vmap, cond or scan writes to a Tensor from outside it. It does not "
            "run once for each example or step, so the write would not do what it seems to. Write "
            "to a copy, or pass the Tensor in as an operand or a carry and return the result."
        )

    def hear_of(self, refusal: TracingError) -> None:
        if not _is_swallowed(self._refusal):
            self._refusal = refusal

    def __enter__(self) -> Self:
        if (outer := scope.get()) is not None:
            self.enclosing, self.fence, self.eager = outer, outer.fence, self.eager and outer.eager
        if self.fences:
            self.fence = self
        self._token = scope.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        self.alive, self.enclosing = False, None
        scope.reset(self._token)
        del self._token  # it refers to the enclosing trace, and so to all that is on its tape
        refusal, self._refusal = self._refusal, None
        if error is None and refusal is not None and _is_swallowed(refusal):
            _warn_of(refusal)
        elif isinstance(error, TracingError) and (outer := scope.get()) is not None:
            outer.hear_of(error)
        # NumPy reports `array[i] = tensor` as a vague ValueError on top of our explanation.
        if type(error) is ValueError and isinstance(error.__cause__, TracingError):
            raise TracingError(*error.__cause__.args).with_traceback(traceback) from None


def _is_swallowed(refusal: TracingError | None) -> bool:
    """Whether the user's code caught it. A traceback starts at the frame that did."""
    if refusal is None or isinstance(refusal, AttributeError) or not refusal.__traceback__:
        return False
    return is_users_frame(refusal.__traceback__.tb_frame)


def _warn_of(refusal: Any) -> None:
    frame, line = refusal.__traceback__.tb_frame, refusal.__traceback__.tb_lineno
    warnings.warn_explicit(
        "An `except` caught an error that only Tensors cause, so the function went another way "
        "than it does on arrays. Its value and its derivative are those of that other way. The "
        f"error was: {refusal}",
        IndependenceWarning,
        frame.f_code.co_filename,
        line,
        registry=frame.f_globals.setdefault("__warningregistry__", {}),
    )


CONSTANTS = Trace()
"""The trace of the Tensors that hold no derivative yet. No call reaches it: they pass as arrays."""
CONSTANTS.level = -1

stage: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("stage", default=None)
"""The trace that is recording a function's body, such as a branch of `cond`.

Calls on its own Tensors find it through them, in any thread. This variable sends it the calls on
Tensors of older traces that the body closes over, which must be recorded and not run.
"""


def with_plain_arrays(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`f(*args, **kwargs)`, in which `customops.numpy` and `co.traceable` make plain arrays.

    That is faster for code that gets no Tensor, such as a solver's callback. Inside `vmap`, `cond`
    and `scan`, which must hear of every write, it changes nothing.
    """
    running = scope.get()
    token = scope.set(running if running and running.fence else None)
    try:
        return f(*args, **kwargs)
    finally:
        scope.reset(token)


comparisons: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar(
    "compared", default=None
)
"""If someone is counting: an entry for each `<` or `>` of a floating Tensor."""
