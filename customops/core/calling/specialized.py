"""An op's forward and pullback on arrays of known types: how back ends and bridges run hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from sys import getrefcount
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, read_only
from ..errors import NotDifferentiableError, locate
from ..spec import Spec
from . import hooks, rules
from .context import Context, Deferred, Types
from .vetting import ALONE, vetted

if TYPE_CHECKING:
    from ..op.function import UserFunction

GONE: Any = object()
"""Stands for a state that was dropped, and is computed again if it is read."""

_ndarray, _asarray, _new = np.ndarray, np.asarray, object.__new__


class Specialized:
    """`op` for inputs of these shapes and dtypes, held to outputs of those.

    The commonest call has one output and no setting that needs arranging. Running its hook here,
    and not through `run_forward` or `run_backward`, saves a fifth of a small op's time in a bridge.
    """

    def __init__(
        self, op: UserFunction, inputs: Types, outputs: Types, needs_grad: tuple[bool, ...]
    ) -> None:
        self.op, self.needs_grad, self.settings = op, needs_grad, op.__settings__
        self.input_types, self.output_types = tuple(inputs), tuple(outputs)
        self._plain = len(outputs) == 1 and self.settings.plain_backward
        self._hook: Any = op.forward
        self._unary = len(inputs) == 1
        sole: Any = outputs[0] if len(outputs) == 1 else (None, None)
        self._shape, self._dtype = sole
        self._real_input = inputs[0] if self._unary and inputs[0][1].kind == "f" else None

    def _context(self, inputs: tuple[Array, ...] | None) -> Context:
        """`Context(...)`, less the eighth of its time that goes to calling a class."""
        ctx = _new(Context)
        ctx._op = self.op
        ctx._inputs = inputs
        ctx._input_types = self.input_types
        ctx._outputs = ctx._state = None
        ctx.needs_grad = self.needs_grad
        ctx.has_grad = (True,)
        ctx.higher_order = False
        return ctx

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        """The result, which is one array or a tuple, and the state, from read-only arrays."""
        ctx = self._context(inputs)
        if not self._plain:
            y = hooks.run_forward(self.op, ctx)
        else:
            try:  # Python makes a call without a star in half the time
                y = self._hook(ctx, inputs[0]) if self._unary else self._hook(ctx, *inputs)
            except Exception as error:
                locate(error, self.op, "forward")
                raise
        if type(y) is not _ndarray or y.shape != self._shape or y.dtype is not self._dtype:
            y = hooks.checked_outputs(self.op, y)
            specs = [Spec(*pair) for pair in self.output_types]
            hooks.check_against_specs(self.op, hooks.as_tuple(y), specs)
        return y, ctx._state

    def pullback(
        self, inputs: Any, outputs: Any, state: Any, cotangents: rules.Derivatives
    ) -> rules.Derivatives:
        """The gradients, from tuples of read-only arrays. What the op does not keep may be empty.

        Compiled code passes zeros for an output that nothing used, and that output need not have a
        derivative.
        """
        op, settings = self.op, self.settings
        ctx = self._context(inputs if settings.keeps_inputs else None)
        if settings.keeps_outputs:
            ctx._outputs = outputs
        ctx._output_types = self.output_types
        if state is not None:
            ctx._state = Deferred(partial(self._state_of, inputs)) if state is GONE else state
        if self._plain and cotangents[0] is not None:
            try:
                references = getrefcount(g := op.backward(ctx, cotangents[0]))
                fits = type(g) is _ndarray and (g.shape, g.dtype) == self._real_input
                if settings.foreign and not (fits and references == ALONE and g.base is None):
                    g = vetted(g, references, op, ctx)
            except Exception as error:
                locate(error, op, "backward")
                raise
            return (g,) if fits else rules.checked_gradients(op, ctx, g)
        try:
            return rules.run_backward(op, ctx, cotangents)
        except NotDifferentiableError:
            used = [g if g is not None and g.any() else None for g in cotangents]
            if not 0 < sum(g is not None for g in used) < sum(g is not None for g in cotangents):
                raise
        return rules.run_backward(op, ctx, used)

    def _state_of(self, inputs: tuple[Array, ...]) -> Any:
        return self.forward(inputs)[1]

    def unchecked(self) -> Callable[..., Array]:
        """`forward` as a function of arrays, for a plain call of one output that has run before.

        Leaving out the checks, and writing out the call of one input, takes a third off a compiled
        chain of small ops. The caller names the op in an exception.
        """
        op, needs_grad, types = self.op, self.needs_grad, self.input_types
        forward = self._hook

        def general(*arrays: Array) -> Array:
            inputs = tuple([read_only(_asarray(x)) for x in arrays])
            return _asarray(forward(Context(op, inputs, needs_grad, types), *inputs))

        def unary(x: Array) -> Array:
            x.setflags(False)  # the program's own array, and too small for a later copy to matter
            ctx = _new(Context)
            ctx._op = op
            ctx._inputs = (x,)
            ctx._input_types = types
            ctx._outputs = ctx._state = None
            ctx.needs_grad = needs_grad
            ctx.higher_order = False
            y = forward(ctx, x)
            return y if type(y) is _ndarray else _asarray(y)

        return unary if len(types) == 1 and types[0][0] and prod(types[0][0]) < 2048 else general


def types_of(values: Sequence[Any]) -> Types:
    return tuple([(x.shape, x.dtype) for x in values])
