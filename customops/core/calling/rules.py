"""Running `backward` and `jvp`, and holding them to their contracts: once, for every op."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from sys import getrefcount
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dims
from ..arrays import Array, accumulator, read_only
from ..errors import CustomOpsError, NotDifferentiableError, count, hook_error, locate, op_error
from ..spec import FLOATING, Spec
from ..tracing.memory import private
from ..tracing.tensor import Tensor, full, innermost_trace, unbroadcast
from ..tracing.views import is_basic
from .context import Context, Types, is_traced, rows_in
from .guard import Guard, Guarded
from .hooks import plain_result, row_contexts, run_traced
from .vetting import vetted

if TYPE_CHECKING:
    from ..op.function import UserFunction

Derivatives = Sequence[Array | None]
"""One tangent or cotangent for each of several values. None is zero."""


@dataclasses.dataclass(slots=True)
class Patch:
    """A gradient that is zero except for `values`, which are added at a NumPy index.

    A `backward` that reads a few elements of a large input can return one for it, unless
    `ctx.higher_order` is set. The tape then adds it at the cost of those elements alone.
    """

    index: Any
    values: Array

    def add_to(self, total: Array) -> Array:
        if is_basic(self.index):
            total[self.index] += self.values
        else:
            wide = total.astype(accumulator(total.dtype), copy=False)
            np.add.at(wide, self.index, self.values)
            if wide is not total:
                total[...] = wide
        return total


_TRACING_HINT = (
    "The hook is being traced, for forward mode or a higher derivative, so it gets Tensors. "
    "Write it with NumPy functions and other ops; for forward mode, a jvp hook also serves."
)


def spread(values: Sequence[Array], mask: Sequence[bool]) -> list[Array | None]:
    """`values` at the places where `mask` is true, and None at the others."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in mask]


def select(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    """The inverse of `spread`."""
    return [value for value, flag in zip(values, mask, strict=True) if flag]


def only(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    """`values` with None where `mask` is false, such as for the zeros that a hook was given."""
    return [value if flag else None for value, flag in zip(values, mask, strict=True)]


def run_backward(op: UserFunction, ctx: Context, cotangents: Derivatives) -> list[Array | None]:
    """The checked gradient of each input that needs one, from the op's `backward`."""
    if op.__settings__.loops and (rows := rows_in(ctx)):
        calls = zip(row_contexts(ctx, rows), rows.split_outputs(cotangents), strict=True)
        each = [run_backward(rows.op, *call) for call in calls]
        return [
            rows.join_gradients(i, [row[i] for row in each]) if needed else None
            for i, needed in enumerate(ctx.needs_grad)
        ]
    check_differentiable(op, ctx.needs_grad)
    ctx = _as_seen(ctx, cotangents)
    ctx.has_grad = tuple([g is not None for g in cotangents])
    references = getrefcount(result := _call(op, "backward", ctx, cotangents, ctx._output_types))
    if op.__settings__.foreign:
        result = vetted(result, references, op, ctx)
    return checked_gradients(op, ctx, result)


def run_jvp(
    op: UserFunction, ctx: Context, tangents: Derivatives, wanted: tuple[bool, ...]
) -> list[Array | None]:
    """The checked tangent of each `wanted` output, from the op's own `jvp`."""
    ctx = _as_seen(ctx, tangents)
    ctx.has_grad = wanted
    result = _call(op, "jvp", ctx, tangents, ctx._input_types)
    checked: list[Array | None] = []
    for i, tangent in enumerate(_one_each(op, "jvp", result, len(ctx._output_types))):
        if tangent is None or not ctx.has_grad[i]:
            checked.append(None)
            continue
        what = f"tangent for output {i}"
        shape, dtype = ctx._output_types[i]
        tangent = _as_value(op, "jvp", ctx, what, tangent)
        if tangent.shape != shape:
            if not _spreads(op, ctx, i, tangent.shape):
                message = f"{what} has shape {tangent.shape}, expected {shape}."
                raise hook_error(op, "jvp", message, "shape")
            tangent = np.broadcast_to(tangent, shape)
        checked.append(_cast(tangent, dtype))
    return checked


def _as_seen(ctx: Context, directions: Derivatives) -> Context:
    """The ctx that a rule sees: marked as higher order if any Tensor is about to reach it."""
    if not is_traced(ctx) and innermost_trace([*directions, *(ctx._inputs or ())]) is None:
        return ctx
    ctx = ctx._clone()
    ctx.higher_order = True
    if not ctx._op.__settings__.keeps_inputs:
        ctx._inputs = None
    return ctx


def check_differentiable(op: UserFunction, needs_grad: Sequence[bool]) -> None:
    settings = op.__settings__
    for i, needed in enumerate(needs_grad if settings.nondifferentiable else ()):
        if needed and settings.name(i) in settings.nondifferentiable:
            raise op_error(
                NotDifferentiableError,
                op,
                "",
                f"{settings.describe(i)} is declared nondifferentiable, but its derivative is "
                "needed. If it is meant as a constant, pass it through co.stop_gradient.",
            )


def checked_gradients(
    op: UserFunction, ctx: Context, result: Any, patches: bool = False
) -> list[Array | None]:
    """What `backward` returned, with each needed gradient in its input's shape and dtype."""
    types = ctx._input_types
    if type(result) is not tuple or len(result) != len(types):
        result = _one_each(op, "backward", result, len(types))
    gradients: list[Array | None] = []
    for g, needed, (shape, dtype) in zip(result, ctx.needs_grad, types, strict=True):
        if not needed:
            g = None
        elif g is None:
            _check_zero_is_meant(op, len(gradients))
        elif type(g) is Patch:
            g = g if patches else g.add_to(np.zeros(shape, dtype))
        elif type(g) is dtype.type and not shape:
            g = np.array(g)
        elif type(g) is not np.ndarray or g.shape != shape or g.dtype != dtype:
            g = _cast(_fitted(op, ctx, len(gradients), g), dtype)
        gradients.append(g)
    return gradients


def _check_zero_is_meant(op: UserFunction, index: int) -> None:
    """For an input that is meant to be an integer, None says "no derivative" and not "zero"."""
    if op.__settings__.holds_integers(index):
        message = (
            f"there is no gradient for {op.__settings__.describe(index)}, which is declared to "
            "hold integers but got floats that are being differentiated. Return its gradient, or "
            "pass it as integers or through co.stop_gradient."
        )
        raise op_error(NotDifferentiableError, op, "backward", message)


def _call(op: UserFunction, hook: str, ctx: Context, given: Derivatives, types: Types) -> Any:
    """Call a hook on tangents or cotangents, with zeros for the floating ones that are missing."""
    arguments = [
        full(Spec(shape, dtype), 0)
        if value is None and dtype.kind in FLOATING
        else read_only(value)
        for value, (shape, dtype) in zip(given, types, strict=True)
    ]
    if op.__settings__.copies:
        ctx = ctx._clone()
        ctx._inputs = ctx._inputs and tuple(map(_private, ctx._inputs))
        ctx._outputs = ctx._outputs and tuple(map(_private, ctx._outputs))
        arguments = list(map(_private, arguments))
    try:
        if not ctx.higher_order:
            return getattr(op, hook)(ctx, *arguments)
        return run_traced(getattr(op, hook), functools.partial(_guarded, ctx, arguments))
    except Exception as error:
        if ctx.higher_order and _comes_from_tracing(error):
            reason = str(error).replace(Guarded.__name__, "Tensor")
            message = f"{type(error).__name__}: {reason}\n{_TRACING_HINT}"
            raise op_error(NotDifferentiableError, op, hook, message) from error
        locate(error, op, hook)
        if ctx.higher_order and _TRACING_HINT not in getattr(error, "__notes__", ()):
            error.add_note(_TRACING_HINT)
        raise


def _guarded(ctx: Context, arguments: Derivatives, hook: Any) -> Any:
    """A rule on Tensors of its own, which it may write to, with the directions behind a Guard."""
    with Guard() as guard:
        ctx = ctx._clone()
        ctx._inputs, ctx._outputs = private((ctx._inputs, ctx._outputs))
        hide = getattr(innermost_trace(arguments), "hide", None) or guard.hide
        result = hook(ctx, *[x if x is None else private(hide(x)) for x in arguments])
        if isinstance(result, tuple | list):
            return tuple([_unguarded(guard, value) for value in result])
        return _unguarded(guard, result)


def _unguarded(guard: Guard, value: Any) -> Any:
    if isinstance(value, Tensor):
        value._trace.check_alive()
        value = value._held()
    return guard.unwrapped(value)


def _comes_from_tracing(error: Exception) -> bool:
    """Whether foreign code failed because it got a Tensor where it needs an array."""
    if isinstance(error, CustomOpsError):
        return False
    return (
        isinstance(error, TypeError | AttributeError)
        or type(error).__module__ == "ctypes"
        or isinstance(error.__cause__ or error.__context__, NotDifferentiableError)
    )


def _private(value: Array | None) -> Array | None:
    if value is None:
        return None
    return value.copy() if isinstance(value, Tensor) else np.array(value, order="C")


def _one_each(op: UserFunction, hook: str, result: Any, expected: int) -> Sequence[Any]:
    noun, per = ("gradient", "input") if hook == "backward" else ("tangent", "output")
    if result is None:
        message = f"returned None. Is a return missing? For a zero {noun}, put None in a tuple."
        raise hook_error(op, hook, message, "shape")
    results = result if isinstance(result, tuple | list) else (result,)
    if len(results) != expected:
        raise hook_error(
            op,
            hook,
            f"returned {count(len(results), noun)}, expected {expected}. Return a tuple with one "
            f"{noun} for each {per}, and None for an integer {per} or a zero {noun}.",
            "shape",
        )
    return results


def _as_value(op: UserFunction, hook: str, ctx: Context, what: str, value: Any) -> Array:
    if ctx.higher_order and isinstance(value, Tensor):
        return value
    return plain_result(op, hook, what, value)


def _fitted(op: UserFunction, ctx: Context, index: int, g: Any) -> Array:
    """A gradient in its input's shape. Only an op with a signature may leave a sum to us."""
    settings = op.__settings__
    what = f"gradient for {settings.describe(index)}"
    g = _as_value(op, "backward", ctx, what, g)
    shape = expected = ctx._input_types[index][0]
    if g.shape == shape:
        return g
    if settings.signature is not None:
        layout = settings.layout(op, tuple([shape for shape, _ in ctx._input_types]))
        expected = layout.leading + shape[len(shape) - layout.input_ranks[index] :]
        if g.shape == expected or dims.compatible(g.shape, expected):
            return unbroadcast(g, shape)
    if dims.compatible(g.shape, shape):  # they differ only in how a symbolic size is written
        return g.reshape(shape)
    alternative = f" or the broadcast shape {expected}" if expected != shape else ""
    message = f"{what} has shape {g.shape}, expected {shape}{alternative}. {_fix(g.shape, shape)}"
    raise hook_error(op, "backward", message, "shape")


def _fix(got: dims.Shape, expected: dims.Shape) -> str:
    extra = len(got) - len(expected)
    if extra >= 0 and all(size in (1, got[extra + i]) for i, size in enumerate(expected)):
        axes = [i for i, size in enumerate(got) if i < extra or expected[i - extra] != size]
        return f"Sum over broadcast {'axis' if len(axes) == 1 else 'axes'} {str(axes)[1:-1]}."
    if extra == 0 and sorted(got, key=str) == sorted(expected, key=str):
        return "Is a transpose missing, or are the gradients in the wrong order?"
    return "Return the gradients in the order of the inputs, each in its input's shape."


def _spreads(op: UserFunction, ctx: Context, index: int, shape: dims.Shape) -> bool:
    """Whether a tangent lacks only leading axes, which a signature lets it broadcast over."""
    expected = ctx._output_types[index][0]
    if op.__settings__.signature is None:
        return dims.compatible(shape, expected)
    layout = op.__settings__.layout(op, tuple([shape for shape, _ in ctx._input_types]))
    core = expected[len(layout.leading) :]
    return any(
        dims.compatible(shape, given[: len(given) - rank] + core)
        for (given, _), rank in zip(ctx._input_types, layout.input_ranks, strict=True)
    ) or dims.compatible(shape, expected)


def _cast(value: Array, dtype: np.dtype[Any]) -> Array:
    if value.dtype.kind == "c" and dtype.kind != "c":
        value = np.real(value)
    return value if value.dtype == dtype else value.astype(dtype)
