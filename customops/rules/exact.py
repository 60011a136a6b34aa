"""Gradients from a `forward` that can be traced, from a Jacobian, and from a `jvp`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.calling import rules
from ..core.calling.attempts import Untraceable, attempt
from ..core.calling.context import Context, held_inputs, is_traced
from ..core.calling.hooks import as_tuple
from ..core.errors import DefinitionError, hook_error
from ..core.op.function import UserFunction
from ..core.tracing.tensor import Tensor, full
from ..grad import vjp
from ..grad.forward import TRANSPOSE_AT
from ..grad.primitives import sum_to
from .columns import Columns

Backward = Callable[..., Any]


def _pulled(
    f: Callable[..., Sequence[Array]],
    values: Sequence[Array],
    ctx: Context,
    cotangents: Sequence[Array],
) -> Any:
    """The gradients of `f`, from the needed `values` to the outputs that have a cotangent."""
    pullback = vjp(lambda *x: list(f(*x)), *rules.select(values, ctx.needs_grad))[1]
    return tuple(rules.spread(pullback(rules.select(cotangents, ctx.has_grad)), ctx.needs_grad))


def traced() -> Backward:
    """A `backward` that differentiates `forward`, which must work on Tensors, to any order."""

    def backward(self: UserFunction, ctx: Context, *cotangents: Array) -> Any:
        def forward(*moving: Array) -> list[Array]:
            pairs = zip(rules.spread(moving, ctx.needs_grad), ctx.inputs, strict=True)
            inputs = tuple(x if new is None else new for new, x in pairs)
            outputs = self.forward(Context(self, inputs, ctx.needs_grad), *inputs)
            return rules.select(as_tuple(outputs), ctx.has_grad)

        return _pulled(forward, ctx.inputs, ctx, cotangents)

    return backward


def jacobian(function: Callable[..., Any]) -> Backward:
    """A `backward` from `function(self, *inputs)`, which gives the Jacobian by each input.

    With several inputs that is a tuple, and with several outputs a tuple of those. A Jacobian has
    the shape `output.shape + input.shape`, or is a dense or sparse matrix with as many entries.
    Under a signature it may have the leading axes once, followed by the two core shapes.
    """
    if not callable(function):
        raise DefinitionError(f"rules.jacobian: expected a function, got {function!r}.")

    def backward(self: UserFunction, ctx: Context, *cotangents: Array) -> Any:
        found, columns = function(self, *ctx.inputs), Columns(self, ctx)
        gradients: list[Any] = [None] * len(ctx.inputs)
        each = _one_each(self, found, len(cotangents), "output") if len(cotangents) > 1 else [found]
        for blocks, g in rules.select(list(zip(each, cotangents, strict=True)), ctx.has_grad):
            for i, block in enumerate(_one_each(self, blocks, len(gradients), "input")):
                if ctx.needs_grad[i] and block is not None:
                    term = sum_to(_applied(self, columns, i, block, g), ctx.specs[i].shape)
                    gradients[i] = term if gradients[i] is None else gradients[i] + term
        return tuple(gradients)

    return backward


def _one_each(op: UserFunction, found: Any, count: int, per: str) -> Sequence[Any]:
    if count == 1 and found is not None and not (isinstance(found, tuple) and len(found) == 1):
        return [found]
    if not isinstance(found, tuple | list) or len(found) != count:
        message = f"the Jacobian function must return a tuple of {count}, one for each {per}."
        raise hook_error(op, "backward", message, "shape")
    return found


def _applied(op: UserFunction, columns: Columns, index: int, block: Any, g: Array) -> Array:
    """The conjugate transpose of one Jacobian, applied to a cotangent."""
    shape, core, leading = columns.specs[index].shape, columns.cores[index], columns.leading
    matrix = (g.size, math.prod(shape))
    if hasattr(block, "tocsr"):
        if block.shape == matrix:
            return (block.conj().T @ g.ravel()).reshape(shape)
    else:
        block = np.conjugate(block if isinstance(block, Tensor) else np.asarray(block))
        if block.shape == g.shape + core:
            terms = g.reshape(g.shape + (1,) * len(core)) * block
            return np.sum(terms, axis=tuple(range(len(leading), g.ndim)))
        if block.shape in (g.shape + shape, matrix):
            return (g.ravel() @ block.reshape(matrix)).reshape(shape)
    message = (
        f"the Jacobian by input {index} has shape {block.shape}, expected {g.shape + core} or the "
        f"matrix {matrix}, with the output's axes first."
    )
    raise hook_error(op, "backward", message, "shape")


def _transposed_jvp(op: UserFunction, ctx: Context, cotangents: Sequence[Array]) -> Any:
    """The `backward` of an op that has only a `jvp`, which is linear in its tangents."""

    def pushed(*moving: Array) -> list[Array]:
        changes = rules.run_jvp(op, ctx, rules.spread(moving, ctx.needs_grad), ctx.has_grad)
        pairs = rules.select(list(zip(changes, cotangents, strict=True)), ctx.has_grad)
        return [np.zeros(g.shape, g.dtype) if change is None else change for change, g in pairs]

    def by_tracing(*_: Array) -> Any:
        with np.errstate(all="ignore"):
            return _pulled(
                pushed,
                [
                    full(spec, TRANSPOSE_AT) if need else None
                    for spec, need in zip(ctx.specs, ctx.needs_grad, strict=True)
                ],
                ctx,
                cotangents,
            )

    inputs = held_inputs(ctx)
    if is_traced(ctx) or any(isinstance(x, Tensor) for x in inputs):
        return by_tracing()
    result = attempt(
        op, ("transpose", ctx.needs_grad, ctx.has_grad), by_tracing, inputs, lambda *_: None
    )
    if not isinstance(result, Untraceable):
        return result

    def column(index: int, direction: Array) -> Sequence[Array | None]:
        spec, tangents = ctx.specs[index], [None] * len(ctx.specs)
        tangents[index] = np.broadcast_to(direction, spec.shape).astype(spec.dtype, order="C")  # type: ignore[call-overload]
        return rules.run_jvp(op, on_arrays, tangents, ctx.has_grad)

    on_arrays = copy.copy(ctx)
    on_arrays.higher_order = False
    return Columns(op, ctx).gradients(column, cotangents)


UserFunction.__transpose__ = _transposed_jvp
