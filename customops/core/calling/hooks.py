"""Running `forward` and `infer_outputs`, and holding them to their contracts."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dims, heap
from ..arrays import Array, as_array, read_only
from ..dims import branching
from ..dispatch import dispatch
from ..errors import InputError, TracingError, count, hook_error, locate, op_error
from ..spec import NUMERIC, Spec
from ..tracing.constants import plain, ready
from ..tracing.memory import private
from ..tracing.tensor import Tensor, as_value, innermost_trace
from ..tracing.traces import comparisons
from .context import REFUSED, Context, Deferred, is_traced, point, rows_in
from .lowered import lowering_of
from .rows import Rows

if TYPE_CHECKING:
    from ..op.function import UserFunction

_ndarray = np.ndarray
_SEARCH = 12  # comparisons, which is more than a formula with several cases has


def as_tuple(result: Any) -> tuple[Any, ...]:
    """The outputs of a hook or a call, whether it gave one or a tuple."""
    return result if type(result) is tuple else (result,)


def run_forward(op: UserFunction, ctx: Context) -> Any:
    """Call `forward` on the read-only arrays in `ctx`. Returns one array or a tuple."""
    settings = op.__settings__
    inputs: Any = ctx._inputs
    if settings.loops and (rows := rows_in(ctx)):
        return _forward_rows(rows.op, ctx, rows)
    if settings.copies:
        inputs = [np.array(x, order="C") for x in inputs]
    try:  # Python makes a call without a star in half the time
        if len(inputs) == 1:
            result = op.forward(ctx, inputs[0])
        elif len(inputs) == 2:
            result = op.forward(ctx, inputs[0], inputs[1])
        else:
            result = op.forward(ctx, *inputs)
    except Exception as error:
        locate(error, op, "forward")
        raise
    if settings.may_give_one:
        if type(result) is _ndarray and result.dtype.kind in NUMERIC:
            return result
        if isinstance(result, np.inexact):
            return np.array(result)
    return checked_outputs(op, result)


def recorded_forward(
    op: UserFunction, inputs: Sequence[Array], needs_grad: tuple[bool, ...]
) -> tuple[Any, Context]:
    """Run `forward` on plain arrays, and return its result with a ctx that can go backward."""
    ctx = Context(op, tuple(map(read_only, inputs)), needs_grad)
    return kept_result(ctx, run_forward(op, ctx)), ctx


def kept_result(ctx: Context, result: Any) -> Any:
    """Record what `forward` gave in its ctx. Returns it read-only, since the ctx may hold it."""
    outputs = tuple(map(read_only, as_tuple(result)))
    ctx._keep(outputs)
    heap.expect(outputs[0].nbytes)
    return outputs if type(result) is tuple else outputs[0]


def unedited(hook: Any) -> Any:
    """A hook as `co.traceable` would run it, or None if it is not the user's own code."""
    importlib.import_module("customops.unedited")  # which routes this
    return dispatch(unedited, hook)


def run_traced(hook: Any, run: Callable[[Any], Any], retry: bool = True) -> Any:
    """`run(hook)` on Tensors. A hook that needs arrays gets a second try under `co.traceable`."""
    try:
        with branching.forbidden():
            return run(hook)
    except (TypeError, ValueError, AttributeError):
        if not retry or (hook := unedited(hook)) is None:
            raise
    token = comparisons.set(seen := list[Any]())
    try:
        with branching.forbidden():
            result = run(hook)
    finally:
        comparisons.reset(token)
    if len(seen) > _SEARCH:
        raise TracingError(
            "It works on plain arrays and compares values again and again, as a bisection does. "
            "The trace of a search does not show how its result depends on the inputs. Make the "
            "search an op of its own, or use co.ops.implicit.root."
        )
    return result


def traced_forward(
    op: UserFunction, inputs: Sequence[Array], needs_grad: tuple[bool, ...], retry: bool = True
) -> tuple[Any, Context]:
    """What one core call of `forward`, or of the op's formula, gives on Tensors, and its ctx."""
    formula = lowering_of("formula", op)

    def run(forward: Any) -> tuple[Any, Context]:
        ctx = Context(op, private(tuple(map(read_only, inputs))), needs_grad)
        result = forward(
            ctx, *(private(x) if isinstance(x, Tensor) else ready(x.copy()) for x in inputs)
        )
        return plain(result), ctx

    if formula is None:
        return run_traced(op.forward, run, retry)
    result, ctx = run_traced(formula, lambda f: run(lambda _, *xs: f(op, *xs)))
    ctx._state = REFUSED
    return result, ctx


def restored(
    op: UserFunction, inputs: Sequence[Array], outputs: Sequence[Array], needs: tuple[bool, ...]
) -> Context:
    """A ctx for a call that was made elsewhere. Reading its state runs `forward` again."""
    ctx = Context(op, tuple(map(read_only, inputs)), needs)
    given = ctx._inputs
    ctx._keep(tuple(map(read_only, outputs)))
    if innermost_trace(inputs) is None:
        ctx._state = Deferred(lambda: recorded_forward(op, inputs, needs)[1].state)
    else:  # wherever the rule ends up running, it may need the inputs to recompute the state
        ctx._state, ctx._inputs = REFUSED, given
    return ctx


def row_contexts(ctx: Context, rows: Rows) -> Sequence[Context]:
    """The ctx of each core call."""
    if not is_traced(ctx):
        return ctx.state
    inputs, outputs = point(ctx)
    pairs = zip(rows.split_inputs(inputs), rows.split_outputs(outputs), strict=True)
    return [restored(rows.op, *pair, ctx.needs_grad) for pair in pairs]


def _forward_rows(op: UserFunction, ctx: Context, rows: Rows) -> Any:
    """Call `op` once for each row. The rows' contexts become `ctx.state`."""
    if 0 in rows.leading:
        inferred = infer(op, rows.core_specs(ctx.specs))
        empty = tuple(
            np.empty(rows.leading + tuple(s if type(s) is int else 0 for s in o.shape), o.dtype)
            for o in as_tuple(inferred)
        )
        ctx.state = []
        return empty if type(inferred) is tuple else empty[0]

    results, contexts = [], []
    for inputs in rows.split_inputs(ctx.inputs):
        result, row_ctx = recorded_forward(op, inputs, ctx.needs_grad)
        results.append(result)
        if any(ctx.needs_grad):
            contexts.append(row_ctx)
    ctx.state = contexts
    kinds = dict.fromkeys(tuple(y.shape for y in as_tuple(result)) for result in results)
    if len(kinds) > 1:
        first, second, *_ = kinds
        raise hook_error(
            op,
            "forward",
            f"the output shapes differ between rows of a batch ({list(first)} and {list(second)})"
            ", so they cannot be stacked. Pad the outputs, or call the op on one row at a time.",
            "shape",
        )
    outputs = tuple(map(rows.join, zip(*map(as_tuple, results), strict=True)))
    return outputs if type(results[0]) is tuple else outputs[0]


def can_infer(op: UserFunction) -> bool:
    return op.__settings__.signature is not None or "infer_outputs" in op.__settings__.hooks


def infer(op: UserFunction, specs: Sequence[Spec]) -> Any:
    """Call `infer_outputs`. Returns one Spec or a tuple."""
    try:
        with branching.forbidden(False):  # a wrong branch here is caught when the op runs
            result = op.infer_outputs(*specs)
    except Exception as error:
        locate(error, op, "infer_outputs")
        raise
    if isinstance(result, list | tuple):
        result = tuple(result)
    if result == () or not all(isinstance(spec, Spec) for spec in as_tuple(result)):
        message = f"returned {result!r}, expected a co.Spec(shape, dtype) or a tuple of them."
        raise hook_error(op, "infer_outputs", message, "shape")
    return result


def check_against_specs(op: UserFunction, outputs: Sequence[Array], specs: Sequence[Spec]) -> None:
    """Raise unless `forward` gave what `infer_outputs` promised. Nothing is ever cast."""
    if len(outputs) != len(specs):
        message = f"returned {count(len(outputs), 'output')}, but infer_outputs gives {len(specs)}."
        raise hook_error(op, "forward", message, "shape")
    for i, (output, spec) in enumerate(zip(outputs, specs, strict=True)):
        if output.shape != spec.shape and not dims.compatible(output.shape, spec.shape):
            what = "shape"
        elif output.dtype != spec.dtype:
            what = "dtype"
        else:
            continue
        got, expected = getattr(output, what), getattr(spec, what)
        raise hook_error(
            op,
            "forward",
            f"output {i} has {what} {got}, but infer_outputs gives {expected}. Make forward "
            "agree with infer_outputs (by default: the signature and the inputs' floating dtype).",
            what,
        )


def plain_result(op: UserFunction, hook: str, what: str, value: Any) -> Array:
    """One result of a hook that was given plain arrays, as an array."""
    if isinstance(value, Tensor) and isinstance(value := as_value(value), Tensor):
        raise op_error(
            TracingError,
            op,
            hook,
            f"{what} is a Tensor, which must have reached the op through an attribute or a "
            "closure, where no derivative can follow it. Pass it as an input.",
        )
    try:
        return as_array(value)
    except InputError as error:
        raise hook_error(op, hook, f"{what} {error}", "dtype") from None


def checked_outputs(op: UserFunction, result: Any) -> Any:
    several = isinstance(result, tuple)
    if result is None or isinstance(result, list) or (several and not result):
        got = "a list" if isinstance(result, list) else repr(result)
        raise hook_error(op, "forward", f"returned {got}, expected an array or a tuple of arrays.")
    outputs = tuple(
        [
            plain_result(op, "forward", f"output {i}", y)
            for i, y in enumerate(result if several else (result,))
        ]
    )
    expected = op.__settings__.output_count
    if expected is not None and len(outputs) != expected:
        raise hook_error(
            op,
            "forward",
            f"returned {count(len(outputs), 'output')}, but signature {op.signature} has "
            f"{expected}.",
            "shape",
        )
    return outputs if several else outputs[0]
