"""A call that a derivative will follow, as an op that keeps `ctx.state` and gives its ticket."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, memory_of, read_only
from ..core.calling import hooks
from ..core.calling.call import bind
from ..core.calling.context import Context
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import Spec
from ..core.tracing.tensor import innermost_trace
from ..grad.loops import Mapped
from ..grad.rule_ops import Composite
from . import states

__all__: list[str] = []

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
            return self.run(tuple(map(read_only, inputs)))
        return (*hooks.as_tuple(bind(self.op, inputs)), states.MISSING)

    def run(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        """The outputs and the ticket, from read-only arrays."""
        op = self.op
        loans: list[weakref.ref[Any]] = []
        ctx = Context(op, tuple([_lent(op, x, loans) for x in inputs]), self.needs_grad)
        outputs = hooks.as_tuple(hooks.run_forward(op, ctx))
        state = ctx._state
        if state is None:
            return (*outputs, states.STATELESS)
        del ctx
        # The state may hold an output too, so the framework must not take over its memory.
        outputs = tuple([read_only(y) if _is_numpys(y) else y.copy() for y in outputs])
        if any(loan() is not None for loan in loans):
            _keeps_views.add(type(op))
            return (*outputs, states.MISSING)
        return (*outputs, states.hold(state, sum([x.nbytes for x in (*inputs, *outputs)])))


def _is_numpys(array: Array) -> bool:
    return memory_of(array).base is None


def _lent(op: UserFunction, x: Array, loans: list[weakref.ref[Any]]) -> Array:
    """`x` in memory that may be kept, or else as an array whose views can be watched for."""
    if x.base is None:
        return x
    holds_contexts = settings_of(op).loops or settings_of(op).composite or isinstance(op, Mapped)
    if x.nbytes < SMALL_BYTES or holds_contexts or type(op) in _keeps_views:
        return read_only(x.copy())
    x = np.asarray(memoryview(x))
    loans.append(weakref.ref(x))
    return x
