"""A native call under plain autograd, whose backward pass reuses what its forward pass computed."""

# mypy: allow-untyped-calls

from __future__ import annotations

from typing import Any

import torch

from ...core.calling.rules import spread
from ...core.errors import CustomOpsError
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from .. import calls
from ..holding import may_leave_state
from . import autograd, internals
from .autograd import Point, Tensors, dense, is_floating, placeholder
from .native import lowerings as lowerings
from .native import programs
from .native.flattening import in_two_passes


def apply(op: UserFunction, tensors: Tensors) -> Tensors:
    """Apply an op natively to tensors of the dtypes that it takes."""
    needs_grad = tuple([x.requires_grad for x in tensors])
    if any(needs_grad) and torch.is_grad_enabled() and not internals.under_a_transform():
        try:
            passes, sizes = programs.programs(in_two_passes, op, tensors, needs_grad)
        except (CustomOpsError, TypeError, ValueError):
            pass  # a rule that is missing or cannot be traced raises if and when it is needed
        else:
            return _Saving.apply(op, passes, sizes, *tensors)
    return autograd.apply(op, tensors, native=True)


class _Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: UserFunction, passes: Any, sizes: Any, *inputs: torch.Tensor) -> Any:
        first, second = passes
        count = len(calls.output_specs(op, [value.spec for value in first.graph.input_values]))
        results = first(inputs, sizes, count)
        outputs, residuals = tuple(results[:count]), results[count:]
        ctx.held = op, second, sizes, len(residuals)
        ctx.types = [(x.shape, x.dtype, x.device) for x in (*inputs, *outputs)]
        # Any other derivative than the one that was prepared starts from what the op keeps.
        settings = settings_of(op)
        kept = [x if settings.keeps_inputs or may_leave_state(op) else None for x in inputs]
        kept += [y if settings.keeps_outputs else None for y in outputs]
        ctx.save_for_backward(*residuals, *kept)
        ctx.mark_non_differentiable(*[y for y in outputs if not is_floating(y)])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        (op, second, sizes, count), saved = ctx.held, ctx.saved_tensors
        needs_grad, given = (
            ctx.needs_input_grad[3:],
            [dense(g) for g in cotangents if g is not None],
        )
        complete = count + len(given) == len(second.graph.input_values)
        if complete and not (torch.is_grad_enabled() or internals.under_a_transform()):
            gradients = second([*saved[:count], *given], dict(sizes), sum(needs_grad))
            return None, None, None, *spread(gradients, needs_grad)
        pairs = zip(saved[count:], ctx.types, strict=True)
        values = [placeholder(*types) if x is None else x for x, types in pairs]
        point = Point(op, values[: len(needs_grad)], values[len(needs_grad) :], native=True)
        return None, None, None, *point.pull(needs_grad, cotangents)
