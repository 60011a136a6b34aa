"""The one point at which every transform meets every op: its call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dims
from ..arrays import Array, as_array, read_only, writable
from ..errors import InputError, op_error
from ..spec import FLOATING
from ..tracing.tensor import Tensor, as_value, has_data, innermost_trace, symbolic
from ..tracing.traces import stage
from . import hooks
from .context import Context

if TYPE_CHECKING:
    from ..op.function import UserFunction

_ndarray, _stage = np.ndarray, stage.get
_WEAK = (int, float, complex, dims.Dim)


def call(op: UserFunction, /, *inputs: Any, **named: Any) -> Any:
    """Apply the op to arrays, scalars or Tensors. Returns one array or a tuple, as `forward`."""
    settings = op.__settings__
    if op._sized and inputs and all(map(has_data, inputs)):
        inputs = (_into_graph(as_value(inputs[0])), *inputs[1:])
    trace = None
    ready = not (named or _stage()) and settings.fewest <= len(inputs) <= settings.most
    for x in inputs:
        if isinstance(x, Tensor):
            if trace is None or x._trace.level > trace.level:
                trace = x._trace
        elif type(x) is not _ndarray or x.dtype.kind not in FLOATING:
            ready = False
    # A differentiated Tensor is floating. Any other may be an integer that needs promoting.
    if not ready or not (trace is None or trace.differentiates):
        inputs = prepare(op, positional(op, inputs, named) if named else inputs)
        trace = innermost_trace(inputs)
    if settings.fits_shapes:
        settings.layout(op, tuple([x.shape for x in inputs]))

    result = evaluate(op, inputs) if trace is None else trace.process(op, inputs)
    return result if isinstance(result, Tensor) else _released(result)


def _into_graph(value: Array) -> Array:
    """`value`, with a graph's constant in place of the array that lies under its transforms."""
    if isinstance(value, Tensor):
        return np.where(symbolic(np.array(True), bool), value, value)
    return symbolic(value, value.dtype)


def _released(result: Any) -> Any:
    return tuple(map(writable, result)) if type(result) is tuple else writable(result)


def bind(op: UserFunction, inputs: Sequence[Array]) -> Any:
    """Apply an op to inputs that are already prepared. This is how a trace passes a call down.

    The results may be read-only views of the inputs.
    """
    trace = innermost_trace(inputs)
    return evaluate(op, inputs) if trace is None else trace.process(op, inputs)


def evaluate(op: UserFunction, inputs: Sequence[Array]) -> Any:
    """Run `forward` on plain arrays when no derivative is wanted."""
    ctx = Context(op, tuple(map(read_only, inputs)), (False,) * len(inputs))
    return hooks.run_forward(op, ctx)


def prepare(op: UserFunction, inputs: Sequence[Any]) -> tuple[Array, ...]:
    """Check the inputs' count, and make each an array or a Tensor of the dtype the op gets."""
    settings = op.__settings__
    settings.check_arity(op, len(inputs))
    values = list(inputs)
    weak, free = [], []  # `free`: the inputs that are not declared to be integers
    for i, x in enumerate(inputs):
        if not (settings.integers and settings.holds_integers(i)):
            free.append(i)
        if type(x) in _WEAK:
            weak.append(i)
        elif not isinstance(x, Tensor):
            try:
                values[i] = as_array(x)
            except InputError as error:
                raise op_error(InputError, op, "", f"{settings.describe(i)} {error}") from None

    partners = [values[i].dtype for i in free if i not in weak]
    for i in weak:
        x = values[i]
        is_size = isinstance(x, dims.Dim)
        dtype = weak_dtype(int if is_size else type(x), partners if i in free else ())
        try:
            values[i] = symbolic(x, dtype) if is_size else np.array(x, dtype)
        except OverflowError:
            message = f"{settings.describe(i)} is {x}, which does not fit in {dtype}."
            raise op_error(InputError, op, "", message) from None

    if "infer_outputs" not in settings.hooks and all(v.dtype.kind not in FLOATING for v in values):
        for i in free:
            values[i] = values[i].astype(np.float64)
    return tuple(values)


def weak_dtype(kind: type, partners: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    """The dtype of a Python number beside arrays. It follows the floating ones, if any."""
    floating = [dtype for dtype in partners if dtype.kind in FLOATING]
    return np.result_type(*floating or partners, kind(0))


def positional(op: UserFunction, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
    """A call's inputs, with those that were given by keyword in their places."""
    following = op.__settings__.names[len(inputs) :][: len(named)]
    if named.keys() != set(following):
        raise op_error(
            InputError,
            op,
            "",
            f"cannot take {list(named)} by keyword after {len(inputs)} positional; its inputs "
            f"are {list(op.__settings__.names)}. Attributes go to the constructor.",
        )
    return [*inputs, *(named[name] for name in following)]
