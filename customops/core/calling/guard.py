"""Keeps Python control flow away from the cotangents of a `backward` that is being traced.

Tracing follows one path through the code. If that path depends on the cotangent, as in an adjoint
loop that stops at once on a zero residual, the trace is not the linear map that it stands for,
and its derivative would be silently wrong.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..arrays import Array
from ..errors import TracingError
from ..tracing.tensor import Tensor
from ..tracing.traces import Trace
from .call import bind

if TYPE_CHECKING:
    from ..op.function import UserFunction


class Guarded(Tensor):
    """A value that comes from a cotangent or a tangent."""

    def __init__(self, trace: Guard, value: Array) -> None:
        self._trace, self._value = trace, value

    def _concrete(self) -> NoReturn:
        raise TracingError(
            "Python control flow (if, while, bool) depends on a value that comes from a "
            "cotangent, so the rule cannot be differentiated. Make that part, such as an adjoint "
            "loop with a stopping test, an op of its own, or use np.where."
        )


class Guard(Trace):
    """Marks everything that is computed from its Tensors, booleans included."""

    def hide(self, value: Array) -> Guarded:
        return value if self.owns(value) else Guarded(self, value)

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()
        result = bind(op, list(map(self.unwrapped, inputs)))
        return tuple(map(self.hide, result)) if type(result) is tuple else self.hide(result)
