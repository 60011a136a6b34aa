"""A call under any of PyTorch's transforms. Each rule is another such call, so they nest."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from ...core.calling.rules import select, spread
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.spec import Spec
from ...grad.rule_ops import Pullback, Pushforward
from .. import calls
from ..derivative import Derivative, derivative
from ..holding import Holding
from . import internals, operators
from .native import programs
from .tensors import device_of, spec_of

Tensors = Sequence[torch.Tensor]
Derivatives = Sequence[torch.Tensor | None]


def apply(op: UserFunction, tensors: Tensors, native: bool = False) -> Tensors:
    """Apply an op to tensors of the dtypes that it takes, keeping its state for a derivative."""
    if native:
        return _NativeCall.apply(op, *tensors)
    needs_grad = tuple(map(_is_differentiated, tensors))
    if not (any(needs_grad) and calls.needs_holding(op)):
        return _Call.apply(op, *tensors)
    return _Call.apply(calls.holding(op, needs_grad), *tensors)[:-1]


def _is_differentiated(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return internals.has_dual_level() and internals.tangent(tensor) is not None


class Point(NamedTuple):
    """A call that has been made, at which derivatives are taken."""

    op: UserFunction
    inputs: Tensors
    outputs: Tensors
    ticket: torch.Tensor | None = None
    held_for: tuple[bool, ...] = ()
    """The `needs_grad` with which the state was computed."""
    native: bool = False

    def pull(self, needs_grad: tuple[bool, ...], cotangents: Derivatives) -> Derivatives:
        """The gradient of each input."""
        op, has_grad = self.op, _present(cotangents)
        if not any(has_grad):
            return [None] * len(needs_grad)
        if isinstance(op, Derivative) and not any(needs_grad[: op.point_size]):
            rule = op.restricted(needs_grad[op.point_size :], has_grad).transposed()
            point = self.inputs[: op.point_size]
        else:
            rule, point = derivative(Pullback, op, needs_grad, has_grad), self._values(needs_grad)
        given = [dense(g) for g in select(cotangents, has_grad)]
        return spread(apply(rule, [*point, *given], self.native), needs_grad)

    def push(self, tangents: Derivatives) -> Derivatives:
        """The tangent of each output."""
        op, needs_grad = self.op, _present(tangents)
        has_grad = tuple(map(is_floating, self.outputs))
        if not (any(has_grad) and any(needs_grad)):
            return [None] * len(has_grad)
        if isinstance(op, Derivative) and not any(needs_grad[: op.point_size]):
            rule, point = op.restricted(needs_grad[op.point_size :]), self.inputs[: op.point_size]
        else:
            rule = derivative(Pushforward, op, needs_grad, has_grad)
            point = self._values(needs_grad)
        return spread(apply(rule, [*point, *select(tangents, needs_grad)], self.native), has_grad)

    def _values(self, needs_grad: tuple[bool, ...]) -> Tensors:
        serves = self.ticket is not None and all(select(self.held_for, needs_grad))
        ticket: Any = self.ticket if serves else _missing_ticket(self.inputs)
        return [*self.inputs, *self.outputs, ticket]


def is_floating(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def dense(cotangent: torch.Tensor) -> torch.Tensor:
    """`embedding(sparse=True)` and others send a sparse cotangent."""
    return cotangent if cotangent.layout == torch.strided else cotangent.to_dense()


def placeholder(shape: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Stands for a value that the op does not keep."""
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


def _present(derivatives: Derivatives) -> tuple[bool, ...]:
    return tuple([d is not None and is_floating(d) for d in derivatives])


def _missing_ticket(like: Tensors) -> torch.Tensor:
    return torch.zeros(2, dtype=torch.int32, device=device_of(like))


def _save(ctx: Any, op: UserFunction, inputs: Tensors, outputs: Tensors) -> Tensors:
    """Arrange for `_saved`. Returns the tensors to save."""
    ctx.set_materialize_grads(False)
    ctx.held_for, ticket = (), None
    if isinstance(op, Holding):
        ctx.held_for, (*outputs, ticket) = op.needs_grad, outputs
        op = op.op
    ctx.op, ctx.input_count = op, len(inputs)
    ctx.output_types = [(y.shape, y.dtype, y.device) for y in outputs]
    # The inputs are saved whatever the op keeps, since its state may have to be computed again.
    return [ticket, *inputs, *(outputs if settings_of(op).keeps_outputs else ())]  # type: ignore[list-item]


def _saved(ctx: Any, saved: Sequence[Any]) -> Point:
    ticket, *values = saved
    inputs, outputs = values[: ctx.input_count], values[ctx.input_count :]
    outputs = outputs or [placeholder(*types) for types in ctx.output_types]
    return Point(ctx.op, inputs, outputs, ticket, ctx.held_for, hasattr(ctx, "native"))


def _backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    point = _saved(ctx, ctx.saved_tensors)
    return None, *point.pull(ctx.needs_input_grad[1:], cotangents[: len(point.outputs)])


def _make_differentiable(operator: Any) -> None:
    """A program that was exported or traced calls the operator itself, and needs its gradient."""

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        ctx.save_for_backward(*_save(ctx, operators.find(inputs[0]).op, inputs[1:], outputs))

    torch.library.register_autograd(operator, _backward, setup_context=setup_context)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(op: UserFunction, *tensors: torch.Tensor) -> Tensors:
        return operators.execute(op, tensors, _make_differentiable)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensors) -> None:
        saved = _save(ctx, inputs[0], inputs[1:], output)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.mark_non_differentiable(*[y for y in output if not is_floating(y)])

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> Derivatives:
        with internals.forward_mode_enabled():
            # There is one level. Under torch.compile, Python does not know that it is open.
            primals = [
                x if x is None else forward_ad.unpack_dual(x, level=0).primal
                for x in ctx.saved_tensors
            ]
            point = _saved(ctx, primals)
            return (*point.push(tangents), *[None] * (point.ticket is not None))

    @staticmethod
    def vmap(info: Any, dims: Any, op: UserFunction, *tensors: torch.Tensor) -> Any:
        return _batched(info, dims, op, tensors, False)


class _NativeCall(_Call):
    @staticmethod
    def forward(op: UserFunction, *tensors: torch.Tensor) -> Tensors:
        return programs.run(op, tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensors) -> None:
        ctx.native = True
        _Call.setup_context(ctx, inputs, output)

    @staticmethod
    def vmap(info: Any, dims: Any, op: UserFunction, *tensors: torch.Tensor) -> Any:
        return _batched(info, dims, op, tensors, True)


def _batched(info: Any, dims: Any, op: UserFunction, tensors: Tensors, native: bool) -> Any:
    in_axes = tuple(None if dim is None else 0 for dim in dims[1:])
    values = [x.movedim(dim, 0) if dim else x for x, dim in zip(tensors, dims[1:], strict=True)]
    specs = [spec_of(x, {}) for x in values]
    examples = [Spec(s.shape[a == 0 :], s.dtype) for s, a in zip(specs, in_axes, strict=True)]
    # If the batch as a whole is differentiated, it is the batched call that keeps a state.
    inner = op.op if isinstance(op, Holding) and any(map(_is_differentiated, values)) else op
    whole, aligned = calls.batched(
        inner, in_axes, values, examples, lambda x: x.expand(info.batch_size, *x.shape)
    )
    outputs = tuple(apply(whole, aligned, native))
    if isinstance(op, Holding) and not calls.gives_tickets(whole):
        return (*outputs, _missing_ticket(values)), (*[0] * len(outputs), None)
    return outputs, (0,) * len(outputs)
