"""The commonest call, made short: CPU tensors under plain autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...core.calling import hooks
from ...core.calling.context import Context, Types
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.spec import Spec
from .. import calls, states
from ..derivative import pull
from . import internals
from .autograd import Point, placeholder
from .tensors import TORCH_DTYPES, to_tensors

__all__: list[str] = []

PLAIN = (torch.Tensor, torch.nn.Parameter)
_CPU = torch.device("cpu")
_CACHED_TYPES = 256
_ndarray, _from_numpy = np.ndarray, torch.from_numpy


class NeedsConverting(Exception):
    """An input is not a dense CPU tensor of the dtype that the op takes."""


class Caller:
    """An op, and the shapes and dtypes of its outputs for those of the inputs seen so far."""

    def __init__(self, op: UserFunction, differentiated: bool) -> None:
        self.op, self.settings, self.differentiated = op, settings_of(op), differentiated
        self.known: dict[Types, Types] = {}

    def output_types(self, input_types: Types) -> Types:
        dtypes = [dtype for _, dtype in input_types]
        calls.with_arguments(self.op, tuple(dtypes), {})
        # Whether float16 stays depends on autocast.
        if np.dtype(np.float16) in dtypes or calls.input_dtypes(self.op, dtypes) != dtypes:
            raise NeedsConverting
        specs = calls.output_specs(self.op, [Spec(*pair) for pair in input_types])
        if len(self.known) >= _CACHED_TYPES:
            self.known.clear()
        self.known[input_types] = types = tuple([(spec.shape, spec.dtype) for spec in specs])
        return types


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, caller: Caller, *tensors: torch.Tensor) -> Any:
        arrays: Any = ()
        input_types: Any = ()
        for tensor in tensors:
            try:
                x: Any = tensor.numpy()
            except (RuntimeError, TypeError):
                raise NeedsConverting from None
            x.setflags(False)
            arrays += (x,)
            input_types += ((x.shape, x.dtype),)
        output_types = caller.known.get(input_types) or caller.output_types(input_types)

        op, settings = caller.op, caller.settings
        needs_grad = ctx.needs_input_grad[1:] if caller.differentiated else (False,) * len(arrays)
        context = Context(op, arrays, needs_grad, input_types)
        y = hooks.run_forward(op, context)
        state = context._state
        if (
            type(y) is _ndarray
            and ((y.shape, y.dtype),) == output_types
            and state is None
            and y.base is None
            and y.flags.carray
        ):
            result = _from_numpy(y)
            outputs: Sequence[torch.Tensor] = (result,)
        else:
            ys = hooks.as_tuple(y)
            hooks.check_against_specs(op, ys, [Spec(*pair) for pair in output_types])
            outputs = tuple(to_tensors(ys, state is not None))
            output_types = [(y.shape, y.dtype) for y in ys]
            inferred = calls.infer(op, context.specs)
            result = outputs if type(inferred) is tuple else outputs[0]  # type: ignore[assignment]
            ctx.set_materialize_grads(False)

        # Saving the inputs of a state lets it be computed again, and lets PyTorch notice a write
        # to an input that it refers to.
        inputs = tensors if settings.keeps_inputs or state is not None else ()
        ctx.save_for_backward(*inputs, *(outputs if settings.keeps_outputs else ()))
        context._inputs, context._output_types = None, output_types
        ctx.context = context
        return result

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        saved, context = ctx.saved_tensors, ctx.context
        op, state = context._op, context._state
        settings = settings_of(op)
        count = len(context.needs_grad) if settings.keeps_inputs or state is not None else 0
        if state is not None:
            context = context._clone()
            if not internals.graph_is_retained():
                ctx.context._state = states.GONE

        arrays: Any = ()
        try:
            if torch.is_grad_enabled() or not internals.only_autograd_is_watching():
                raise NeedsConverting
            for tensor in saved + cotangents:
                x = tensor if tensor is None else tensor.numpy()
                if x is not None:
                    x.setflags(False)
                arrays += (x,)
        except (NeedsConverting, RuntimeError):  # such as a batch of cotangents
            point = _point(context, saved[:count], saved[count:])
            return None, *point.pull(context.needs_grad, cotangents)

        if state is states.GONE:
            context._state = hooks.recorded_forward(op, arrays[:count], context.needs_grad)[1].state
        context._inputs = arrays[:count] if settings.keeps_inputs else None
        context._outputs = arrays[count : len(saved)] or None
        try:
            gradients = pull(op, context, arrays[len(saved) :])
        finally:
            context._inputs = context._outputs = None
        g = gradients[0]
        if (
            len(gradients) == 1
            and state is None
            and g is not None
            and g.base is None
            and g.flags.carray
        ):
            return None, _from_numpy(g)
        return None, *to_tensors(gradients, state is not None)


def _point(context: Context, inputs: Any, outputs: Any) -> Point:
    def stand_ins(types: Any) -> list[torch.Tensor]:
        return [placeholder(shape, TORCH_DTYPES[dtype], _CPU) for shape, dtype in types]

    state = context._state
    if state is None or state is states.GONE:
        array = states.STATELESS if state is None else states.MISSING
    else:
        array = states.hold(state, 0)
    ticket = torch.tensor(array)
    states.release_with(ticket.untyped_storage(), array)
    inputs = inputs or stand_ins(context._input_types)
    outputs = outputs or stand_ins(context._output_types)
    return Point(context._op, inputs, outputs, ticket, context.needs_grad)


apply = internals.direct_apply(_Eager)
