"""The commonest call, made short: CPU tensors under plain autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...core.arrays import Array
from ...core.calling import hooks
from ...core.calling.context import Types
from ...core.calling.specialized import Specialized, types_of
from ...core.op.function import UserFunction
from ...core.spec import Spec
from .. import calls, states
from ..holding import may_leave_state
from . import internals
from .autograd import Point, placeholder
from .tensors import NUMPY_DTYPES, TORCH_DTYPES, to_array, to_tensors

PLAIN = (torch.Tensor, torch.nn.Parameter)
_is_no_weight = internals.is_no_weight
_CPU = torch.device("cpu")
_CACHED_TYPES = 256
_ndarray, _from_numpy = np.ndarray, torch.from_numpy


class NeedsConverting(Exception):
    """An input is not a dense CPU tensor of the dtype that the op takes."""


def _borrowed(tensor: torch.Tensor) -> Array:
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.dtype not in NUMPY_DTYPES:
        raise NeedsConverting
    return to_array(tensor)


class Caller:
    """An op, specialized for each kind of call that has been seen."""

    def __init__(self, op: UserFunction, differentiated: bool) -> None:
        self.op, self.differentiated = op, differentiated
        self.known: dict[Any, Specialized] = {}

    def borrowed(self, tensor: torch.Tensor) -> Array:
        """FSDP frees a weight's memory between the passes, so a state must not refer to it."""
        x = _borrowed(tensor)
        return x.copy() if may_leave_state(self.op) else x

    def specialized(self, input_types: Types, needs_grad: tuple[bool, ...]) -> Specialized:
        dtypes = [dtype for _, dtype in input_types]
        calls.with_arguments(self.op, tuple(dtypes), {})
        # Whether float16 stays depends on autocast.
        if np.dtype(np.float16) in dtypes or calls.input_dtypes(self.op, dtypes) != dtypes:
            raise NeedsConverting
        specs = calls.output_specs(self.op, [Spec(*pair) for pair in input_types])
        if len(self.known) >= _CACHED_TYPES:
            self.known.clear()
        needed = needs_grad[1:] if self.differentiated else (False,) * len(dtypes)
        call = Specialized(self.op, input_types, types_of(specs), needed)
        return self.known.setdefault((input_types, needs_grad), call)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, caller: Caller, *tensors: torch.Tensor) -> Any:
        arrays: Any = ()
        input_types: Any = ()
        for tensor in tensors:
            try:
                x: Any = tensor.numpy() if _is_no_weight(tensor) else caller.borrowed(tensor)
            except (RuntimeError, TypeError):
                raise NeedsConverting from None
            x.setflags(False)
            arrays += (x,)
            input_types += ((x.shape, x.dtype),)
        key = input_types, ctx.needs_input_grad
        call = caller.known.get(key) or caller.specialized(*key)
        y, state = call.forward(arrays)
        if (
            state is None
            and type(y) is _ndarray
            and y.base is None
            and y.flags.carray
            and y.shape == call.output_types[0][0]
        ):
            result = _from_numpy(y)
            outputs: Sequence[torch.Tensor] = (result,)
        else:
            ys = hooks.as_tuple(y)
            outputs = tuple(to_tensors(ys, state is not None))
            call = Specialized(call.op, input_types, types_of(ys), call.needs_grad)
            inferred = calls.infer(call.op, tuple([Spec(*pair) for pair in input_types]))
            result = outputs if type(inferred) is tuple else outputs[0]  # type: ignore[assignment]
            ctx.set_materialize_grads(False)

        # Saving the inputs of a state lets it be computed again, and lets PyTorch notice a write
        # to an input that it refers to.
        settings = call.settings
        inputs = tensors if settings.keeps_inputs or state is not None else ()
        ctx.save_for_backward(*inputs, *(outputs if settings.keeps_outputs else ()))
        ctx.held = call, len(inputs), state
        return result

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        saved, (call, count, state) = ctx.saved_tensors, ctx.held
        if state is not None and not internals.graph_is_retained():
            ctx.held = call, count, states.GONE

        arrays: Any = ()
        try:
            if torch.is_grad_enabled() or not internals.only_autograd_is_watching():
                raise NeedsConverting
            for tensor in saved + cotangents:
                x = (
                    tensor
                    if tensor is None
                    else tensor.numpy()
                    if _is_no_weight(tensor)
                    else _borrowed(tensor)
                )
                if x is not None:
                    x.setflags(False)
                arrays += (x,)
        except (NeedsConverting, RuntimeError, TypeError):  # such as batched or sparse cotangents
            point = _point(call, state, saved[:count], saved[count:])
            return None, *point.pull(call.needs_grad, cotangents)

        kept = len(saved)
        gradients = call.pullback(arrays[:count], arrays[count:kept], state, arrays[kept:])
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


def _point(call: Specialized, state: Any, inputs: Any, outputs: Any) -> Point:
    def stand_ins(types: Any) -> list[torch.Tensor]:
        return [placeholder(shape, TORCH_DTYPES[dtype], _CPU) for shape, dtype in types]

    if state is None or state is states.GONE:
        array = states.STATELESS if state is None else states.MISSING
    else:
        array = states.hold(state, 0)
    ticket = torch.tensor(array)
    states.release_with(ticket.untyped_storage(), array)
    inputs = inputs or stand_ins(call.input_types)
    outputs = outputs or stand_ins(call.output_types)
    return Point(call.op, inputs, outputs, ticket, call.needs_grad)


apply = internals.direct_apply(_Eager)
