"""The commonest call, made short: CPU tensors under plain autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ...core import hooks
from ...core.context import Context
from ...core.function import UserFunction
from ...core.spec import Spec
from .. import calls, states
from ..derivative import pull
from . import internals
from .autograd import Point, placeholder
from .tensors import NUMPY_DTYPES, TORCH_DTYPES, to_array, to_tensors

__all__: list[str] = []

PLAIN = (torch.Tensor, torch.nn.Parameter)
_CPU = torch.device("cpu")


class Call:
    """What is the same for every call of an op on tensors of the same shapes and dtypes."""

    def __init__(self, op: UserFunction, tensors: Sequence[torch.Tensor]) -> None:
        self.op = op
        self.input_types = [(tuple(x.shape), NUMPY_DTYPES[x.dtype]) for x in tensors]
        inferred = calls.infer(op, tuple([Spec(*pair) for pair in self.input_types]))
        self.several = type(inferred) is tuple
        self.specs = hooks.as_tuple(inferred)
        self.output_types = [(spec.shape, spec.dtype) for spec in self.specs]
        self.differentiated = torch.is_grad_enabled()
        self.keeps_inputs, self.keeps_outputs = op._plan.keeps_inputs, op._plan.keeps_outputs


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: torch.Tensor) -> Any:
        op = call.op
        needs_grad = ctx.needs_input_grad[1:] if call.differentiated else (False,) * len(tensors)
        context = Context(op, tuple(map(to_array, tensors)), needs_grad, call.input_types)
        result = hooks.run_forward(op, context)
        arrays = result if type(result) is tuple else (result,)
        types = [(y.shape, y.dtype) for y in arrays]
        if types != call.output_types:
            hooks.check_against_specs(op, arrays, call.specs)
        state = context._state
        outputs = to_tensors(arrays, state is not None)
        if True in needs_grad:
            # Saving the inputs of a state lets it be computed again, and lets PyTorch notice a
            # write to an input that it refers to.
            saved = tensors if call.keeps_inputs or state is not None else ()
            if call.keeps_outputs:
                ctx.save_for_backward(*saved, *outputs)
            else:
                ctx.save_for_backward(*saved)
            ctx.record = [call, types, len(saved), state]
            if len(outputs) > 1:
                ctx.set_materialize_grads(False)
        return tuple(outputs) if call.several else outputs[0]

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        call, output_types, input_count, state = record = ctx.record
        saved, needs_grad = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if state is not None and not internals.graph_is_retained():
            record[3] = states.GONE
        try:
            if torch.is_grad_enabled() or not internals.only_autograd_is_watching():
                raise RuntimeError
            given = [None if g is None else to_array(g) for g in cotangents]
        except RuntimeError:  # the gradient is itself differentiated, or has a batch of cotangents
            point = _point(call, output_types, saved[:input_count], saved[input_count:], state)
            return None, *point._replace(held_for=needs_grad).pull(needs_grad, cotangents)

        op, arrays = call.op, tuple(map(to_array, saved))
        context = Context(op, arrays[:input_count], needs_grad, call.input_types)
        if state is states.GONE:
            state = hooks.recorded_forward(op, context.inputs, needs_grad)[1].state
        if not call.keeps_inputs:
            context._inputs = None
        context._outputs = arrays[input_count:] or None
        context._output_types, context._state = output_types, state
        return None, *to_tensors(pull(op, context, given), state is not None)


def _point(call: Call, output_types: Any, inputs: Any, outputs: Any, state: Any) -> Point:
    def stand_ins(types: Any) -> list[torch.Tensor]:
        return [placeholder(shape, TORCH_DTYPES[dtype], _CPU) for shape, dtype in types]

    if state is None or state is states.GONE:
        array = states.STATELESS if state is None else states.MISSING
    else:
        array = states.hold(state, 0)
    ticket = torch.tensor(array)
    states.release_with(ticket.untyped_storage(), array)
    inputs, outputs = inputs or stand_ins(call.input_types), outputs or stand_ins(output_types)
    return Point(call.op, inputs, outputs, ticket)


apply = internals.direct_apply(_Eager)
