"""A call that a derivative will follow, as an op that keeps `ctx.state` and gives its ticket."""

from __future__ import annotations

import dis
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, memory_of, read_only
from ..core.calling import hooks
from ..core.calling.call import bind
from ..core.calling.specialized import Specialized, types_of
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import Spec
from ..core.tracing.tensor import innermost_trace
from ..grad.composite import Composite
from . import states

SMALL_BYTES = 16384
"""Below this, copying an array costs less than finding out whether it has to be copied."""

_keeps_views: weakref.WeakSet[type] = weakref.WeakSet()
"""The op classes whose state has been seen to refer to an input."""


class Holding(Composite):
    """`op`, with the ticket for its state as a last output.

    A framework lends its memory only for the call, so a state must not refer to it. Large inputs
    are lent all the same. If the state then turns out to hold one, it is dropped, and ops of that
    class get copies from there on.
    """

    op: UserFunction
    needs_grad: tuple[bool, ...]

    def infer_outputs(self, *specs: Spec) -> tuple[Spec, ...]:
        return (*hooks.as_tuple(hooks.infer(self.op, specs)), states.TICKET)

    def expand(self, *inputs: Array) -> tuple[Array, ...]:
        if innermost_trace(inputs) is None:
            return self.run(
                tuple(map(read_only, inputs)), self.infer_outputs(*map(Spec.of, inputs))
            )
        return (*hooks.as_tuple(bind(self.op, inputs)), states.MISSING)

    def run(self, inputs: Sequence[Array], specs: Sequence[Spec]) -> tuple[Array, ...]:
        """The outputs and the ticket, from read-only arrays."""
        op = self.op
        loans: list[weakref.ref[Any]] = []
        call = Specialized(op, types_of(inputs), types_of(specs[:-1]), self.needs_grad)
        result, state = call.forward(tuple([_lent(op, x, loans) for x in inputs]))
        outputs = hooks.as_tuple(result)
        if state is None:
            return (*outputs, states.STATELESS)
        del result
        # The state may hold an output too, so the framework must not take over its memory.
        outputs = tuple([read_only(y) if _is_numpys(y) else y.copy() for y in outputs])
        if any(loan() is not None for loan in loans):
            _keeps_views.add(type(op))
            return (*outputs, states.MISSING)
        return (*outputs, states.hold(state, sum([x.nbytes for x in (*inputs, *outputs)])))


def may_leave_state(op: UserFunction) -> bool:
    """False for a `forward` that never names its ctx. Compiled code must know before it runs.

    Such a call needs no ticket and, unless it keeps them, no inputs for its derivative. Under
    `jax.jit` that saves three of a small op's eight buffers, and the memory of those inputs.
    """
    return settings_of(op).loops or may_set_state(op)


def may_set_state(op: UserFunction) -> bool:
    return _names_context(type(op).forward)


@functools.lru_cache(maxsize=1024)
def _names_context(forward: Callable[..., Any]) -> bool:
    code = getattr(forward, "__code__", None)
    if code is None or code.co_argcount < 2 or {"locals", "vars", "eval"} & set(code.co_names):
        return True
    name = code.co_varnames[1]
    operands = (instruction.argval for instruction in dis.get_instructions(code))
    return name in code.co_cellvars or any(
        name in operand if type(operand) is tuple else name == operand for operand in operands
    )


def _is_numpys(array: Array) -> bool:
    return memory_of(array).base is None


def _lent(op: UserFunction, x: Array, loans: list[weakref.ref[Any]]) -> Array:
    """`x` in memory that may be kept, or else as an array whose views can be watched for."""
    if x.base is None:
        return x
    holds_contexts = settings_of(op).loops or settings_of(op).composite
    if x.nbytes < SMALL_BYTES or holds_contexts or type(op) in _keeps_views:
        return read_only(x.copy())
    x = np.asarray(memoryview(x))
    loans.append(weakref.ref(x))
    return x
