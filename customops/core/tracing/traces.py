"""A trace is one run of one transform. Every Tensor belongs to one."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from ..arrays import Array
from ..errors import TracingError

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
    hide: Any = None
    """If Python can never see the values of this trace's Tensors: a method that makes one."""

    def __init__(self) -> None:
        self.level: float = next(_levels)
        self.alive = True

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        self.alive = False
        # NumPy reports `array[i] = tensor` as a vague ValueError on top of our explanation.
        if type(error) is ValueError and isinstance(error.__cause__, TracingError):
            raise TracingError(*error.__cause__.args).with_traceback(traceback) from None


stage: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("stage", default=None)
"""The trace that is recording a function's body, such as a branch of `cond`.

Calls on its own Tensors find it through them, in any thread. This variable sends it the calls on
Tensors of older traces that the body closes over, which must be recorded and not run.
"""
