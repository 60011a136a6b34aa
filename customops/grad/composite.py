"""The base of every op that holds a function."""

from __future__ import annotations

from typing import Any

from ..core.arrays import Array
from ..core.calling.context import Context
from ..core.calling.hooks import as_tuple
from ..core.calling.rules import only, select, spread
from ..core.op.function import UserFunction
from .forward import Duals
from .recording.tape import Tape


class Composite(UserFunction):
    """An op that is made of other ops. To differentiate it is to differentiate its `expand`.

    The tape and forward mode record the ops inside one by one. Where it runs as one op, as in a
    bridge, its state is a tape of its own, so that a gradient does not run those ops again.
    """

    keeps = ("inputs",)
    __composite__ = True

    def expand(self, /, *inputs: Any, **_: Any) -> Any:
        """The outputs, computed with NumPy functions and ops from arrays or Tensors.

        None if that cannot be done for these inputs. An op that may say so writes its own rules.
        """
        raise NotImplementedError

    def forward(self, ctx: Context, *inputs: Array) -> Any:
        if not any(ctx.needs_grad):
            return self.expand(*inputs)
        tape, _, result = ctx.state = self._taped(inputs, ctx.needs_grad)
        return (
            tuple(map(tape.unwrapped, result)) if type(result) is tuple else tape.unwrapped(result)
        )

    def backward(self, ctx: Context, *cotangents: Array) -> tuple[Array | None, ...]:
        anew = ctx.higher_order
        tape, watched, result = self._taped(ctx.inputs, ctx.needs_grad) if anew else ctx.state
        seeds = only(cotangents, ctx.has_grad)
        return tuple(tape.sweep(as_tuple(result), seeds, watched, release=anew))

    def jvp(self, ctx: Context, *tangents: Array) -> tuple[Array | None, ...]:
        with Duals() as trace:
            outputs = self.expand(*map(trace.wrap, ctx.inputs, only(tangents, ctx.needs_grad)))
        wanted = select(as_tuple(outputs), ctx.has_grad)
        return tuple(spread([trace.tangent(y) for y in wanted], ctx.has_grad))

    def _taped(self, inputs: Any, needs_grad: tuple[bool, ...]) -> tuple[Tape, list[Array], Any]:
        with Tape() as tape:
            watched = tape.watch_where(inputs, needs_grad)
            return tape, watched, self.expand(*watched)
