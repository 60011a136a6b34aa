"""The one point at which every transform meets every op: its call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dims
from ..arrays import Array, as_array, freeze, read_only, writable
from ..errors import InputError, op_error
from ..spec import FLOATING
from ..tracing.tensor import Tensor, as_value, has_data, innermost_trace, symbolic
from ..tracing.traces import CONSTANTS, Trace, scope
from ..tracing.updates import assembled
from ..tracing.views import PERMUTED, is_permuted
from . import hooks
from .context import Context

if TYPE_CHECKING:
    from ..op.function import UserFunction

_ndarray, _scope = np.ndarray, scope.get
_REAL = (int, float)
_WEAK = (*_REAL, complex, dims.Dim)


def call(op: UserFunction, /, *inputs: Any, **named: Any) -> Any:
    """Apply the op to arrays, scalars or Tensors. Returns one array or a tuple, as `forward`."""
    settings, running = op.__settings__, _scope()
    if len(inputs) == 1 and settings.takes_any_one and not (named or op._sized):
        # What the rest comes to for one differentiated Tensor. It saves 7% on a chain of small ops.
        x = inputs[0]
        if (
            isinstance(x, Tensor)
            and x._trace is running
            and running.differentiates
            and (x._alias is None or not x._alias.permuted)
        ):
            result = running.process(op, inputs)
            if isinstance(result, Tensor) and result._trace is running:
                return result
            return _all_released(result, running, False, False)
    if op._sized and inputs and all(map(has_data, inputs)):
        inputs = (_into_graph(as_value(inputs[0])), *inputs[1:])
    trace = None
    if len(inputs) == 2 and not (named or settings.integers or settings.input_dtypes):
        # A number beside a Tensor, as `prepare` would convert it, in a fifth of the time.
        x, y = inputs
        if type(x) in _REAL and x and isinstance(y, Tensor) and y._trace.differentiates:
            inputs = _number(x, y.dtype), y
        elif type(y) in _REAL and y and isinstance(x, Tensor) and x._trace.differentiates:
            inputs = x, _number(y, x.dtype)
    ready = not (named or settings.input_dtypes) and settings.fewest <= len(inputs) <= settings.most
    permuted = False
    for x in inputs:
        if isinstance(x, Tensor):
            if x._trace is not running:
                ready = False
            trace = running
            if x._alias is not None and x._alias.permuted:
                permuted = True
        elif type(x) is not _ndarray or x.dtype.kind not in FLOATING or not x.dtype.isnative:
            ready = False
        elif x.ndim > 1 and is_permuted(x):
            permuted = True
    # A differentiated Tensor is floating. Any other may be an integer that needs promoting.
    if not ready or not (trace is None or trace.differentiates):
        inputs = prepare(op, positional(op, inputs, named) if named else inputs)
        trace = innermost_trace(inputs)
        inputs = _kept_from(trace, inputs)
    if settings.fits_shapes:
        shapes = (
            (inputs[0].shape, inputs[1].shape)
            if len(inputs) == 2
            else tuple([x.shape for x in inputs])
        )
        if shapes not in settings.layouts:
            settings.layout(op, shapes)

    result = evaluate(op, inputs) if trace is None else trace.process(op, inputs)
    if (
        isinstance(result, Tensor)
        and result._trace is running
        and not (permuted or settings.composite)
    ):
        return result
    return _all_released(result, trace, settings.composite, permuted)


def _all_released(result: Any, trace: Trace | None, shared: bool, permuted: bool) -> Any:
    if type(result) is tuple:
        return tuple([_released(y, trace, shared, permuted) for y in result])
    return _released(result, trace, shared, permuted)


def _kept_from(trace: Trace | None, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
    """The inputs, with twins for the Tensors that `trace` does not unwrap and so may keep."""
    for x in inputs:
        if isinstance(x, Tensor) and x._trace is not trace:
            return tuple(
                [
                    x._twin() if isinstance(x, Tensor) and x._trace is not trace else x
                    for x in inputs
                ]
            )
    return inputs


def _into_graph(value: Array) -> Array:
    """`value`, with a graph's constant in place of the array that lies under its transforms."""
    if isinstance(value, Tensor):
        return np.where(symbolic(np.array(True), bool), value, value)
    return symbolic(value, value.dtype)


def _released(y: Array, trace: Trace | None, shared: bool, permuted: bool) -> Array:
    """A result as the caller's own, to write to."""
    if not isinstance(y, Tensor):
        return writable(y)
    if shared or y._trace is not trace or y._alias is not None or y._frozen is not None:
        y = y._clone()
    if permuted and y.ndim > 1:
        y._alias = PERMUTED
    if (running := _scope()) is not None and running.fence is not None:
        y._born = running.level
    elif running is None:
        y._stray = True
    return y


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
    if not settings.fewest <= len(inputs) <= settings.most:
        settings.check_arity(op, len(inputs))
    values = list(inputs)
    weak, free = [], []  # `free`: the inputs that are not declared to be integers
    for i, x in enumerate(inputs):
        if not (settings.integers and settings.holds_integers(i)):
            free.append(i)
        if type(x) in _WEAK:
            weak.append(i)
        elif isinstance(x := assembled(x), Tensor):
            values[i] = x._value if x._trace is CONSTANTS else x
        else:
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
    for i, x in enumerate(values if settings.input_dtypes else ()):
        if x.dtype.kind in FLOATING and x.dtype not in settings.input_dtypes:
            values[i] = x.astype(_listed_dtype(op, i, x.dtype, i in weak))
    return tuple(values)


@functools.lru_cache(maxsize=256)
def _number(value: float, dtype: np.dtype[Any]) -> Array:
    return freeze(np.array(value, dtype))


def _listed_dtype(op: UserFunction, index: int, given: np.dtype[Any], weak: bool) -> np.dtype[Any]:
    """The narrowest of the op's `input_dtypes` that holds every value of the given dtype."""
    settings = op.__settings__
    for dtype in settings.input_dtypes:
        if np.can_cast(given, dtype, "same_kind" if weak else "safe"):
            return dtype
    listed = [dtype.name for dtype in settings.input_dtypes]
    message = (
        f"{settings.describe(index)} has dtype {given}, which none of input_dtypes = {listed} "
        "holds without loss. If the loss is acceptable, convert it with astype."
    )
    raise op_error(InputError, op, "", message)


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
