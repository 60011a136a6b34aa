"""What the JAX and PyTorch bridges do alike: prepare a call, batch it, and run it on the host.

A framework sees one kind of call, which has an op as its parameter. Its transforms change only
that op: a call that is differentiated becomes `Holding`, a derivative is `Derivative`, and a batch
is `Mapped` or `Vmapped`. Since those are ops too, transforms nest in any order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import dims
from ..core.arrays import Array
from ..core.calling import call, hooks
from ..core.calling.specialized import Specialized, types_of
from ..core.errors import InputError, TracingError, op_error
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import FLOATING, Spec
from ..grad.batching import Axes, align, layout_for_batching
from ..grad.loops import Mapped
from ..graph import Call, Graph
from .composites import Narrowed, Vmapped
from .derivative import Derivative
from .graphs import Function, Inlined
from .holding import Holding, may_leave_state


def as_op(target: Any, bridge: str) -> UserFunction:
    """What was given to a bridge, as an op that can say what its outputs are."""
    if isinstance(target, Graph | Call):
        return Inlined(target if isinstance(target, Call) else target.as_op())
    if isinstance(target, type) or not callable(target):
        fix = (
            f"Make an instance: {bridge}({target.__name__}())."
            if isinstance(target, type)
            else "For a registered name, pass co.create(name)."
        )
        raise InputError(f"{bridge}: expected an op, a Graph or a function, got {target!r}. {fix}")
    if not isinstance(target, UserFunction):
        return Function.of(target)
    if not hooks.can_infer(target):
        target.infer_outputs()  # the default raises, and says which hook to write
    return target


def current(op: UserFunction) -> UserFunction:
    """The op to trace. That of a function is renewed when what the function reads has changed."""
    return op.current() if isinstance(op, Function) else op


def with_arguments(
    op: UserFunction, inputs: tuple[Any, ...], named: dict[str, Any]
) -> tuple[UserFunction, Sequence[Any]]:
    """The op to call, and its inputs with those that were given by keyword in their places."""
    if isinstance(op, Inlined):
        return op.with_arguments(inputs, named)
    if isinstance(op, Function) and named:
        raise InputError(
            f"A bridged function takes arrays by position, got the keywords {list(named)}. "
            "Bind options beforehand, with a lambda or functools.partial."
        )
    return op, call.positional(op, inputs, named) if named else inputs


def input_dtypes(op: UserFunction, given: Sequence[Any]) -> list[np.dtype[Any]]:
    """The dtypes in which `op` takes its inputs, each given as a dtype or a Python scalar."""
    if isinstance(op, Inlined):
        return op.input_dtypes(given)
    stand_ins = [np.zeros((), x) if isinstance(x, np.dtype) else x for x in given]
    return [x.dtype for x in call.prepare(op, stand_ins)]


@functools.lru_cache(maxsize=1024)
def infer(op: UserFunction, specs: tuple[Spec, ...]) -> Any:
    """One Spec or a tuple, as the op returns one array or a tuple."""
    if settings_of(op).signature is not None:
        settings_of(op).layout(op, tuple(spec.shape for spec in specs))
    return hooks.infer(op, specs)


def output_specs(op: UserFunction, specs: Sequence[Spec]) -> tuple[Spec, ...]:
    return hooks.as_tuple(infer(op, tuple(specs)))


def floating(specs: Sequence[Any]) -> tuple[bool, ...]:
    return tuple([spec.dtype.kind in FLOATING for spec in specs])


def subject(op: UserFunction) -> UserFunction:
    """The op inside the bridges' wrappers, which is the one that a message should name."""
    while isinstance(op, Holding | Inlined | Mapped | Narrowed | Vmapped):
        op = op.op
    return op


def require_known_sizes(op: UserFunction, outputs: Sequence[Spec], user: str) -> None:
    if any(isinstance(n, dims.Dim) and n.is_unknown for spec in outputs for n in spec.shape):
        message = (
            f"the size of an output depends on the data, and {user} needs every shape beforehand. "
            "In place of x[mask], write np.where(mask, x, 0). In an op, pad the output to a fixed "
            "size, and return a mask or a count with it."
        )
        raise op_error(TracingError, subject(op), "", message)


def needs_holding(op: UserFunction) -> bool:
    """Whether a call of `op` that is differentiated should keep a state for its derivative."""
    return may_leave_state(op) and not (isinstance(op, Derivative) or gives_tickets(op))


@functools.lru_cache(maxsize=512)
def holding(op: UserFunction, needs_grad: tuple[bool, ...]) -> Holding:
    return Holding(op, needs_grad)


def gives_tickets(op: UserFunction) -> bool:
    while isinstance(op, Mapped):
        op = op.op
    return isinstance(op, Holding)


def run(op: UserFunction, inputs: Sequence[Array], specs: Sequence[Spec]) -> Sequence[Array]:
    """Apply an op to read-only arrays, and hold its outputs to `specs`."""
    if type(op) is Derivative:
        return op.run(inputs)
    if type(op) is Holding:
        return op.run(inputs, specs)
    call = Specialized(op, types_of(inputs), types_of(specs), (False,) * len(inputs))
    return hooks.as_tuple(call.forward(tuple(inputs))[0])


def batched(
    op: UserFunction,
    in_axes: Axes,
    values: Sequence[Any],
    examples: Sequence[Spec],
    repeat: Callable[[Any], Any],
) -> tuple[UserFunction, Sequence[Any]]:
    """The call that applies `op` to a batch, with every output batched along axis 0.

    `values` are the framework's arrays, `examples` the Specs of one example, and `repeat` gives
    a shared array the batch axis. A `Holding` that is not run row by row loses its ticket, since
    its derivative may be batched another way.
    """
    if isinstance(op, Derivative):
        size = op.point_size
        pairs = zip(values[size:], in_axes[size:], strict=True)
        directions = [repeat(value) if axis is None else value for value, axis in pairs]
        return Derivative(op.rule, (in_axes[:size], *op.axes)), [*values[:size], *directions]

    require_known_sizes(op, output_specs(op, examples), "vmap")
    inner = op.op if isinstance(op, Holding) else op
    if "batch" in settings_of(inner).hooks:
        return Vmapped(inner, in_axes), values
    layout = layout_for_batching(inner, [spec.shape for spec in examples])
    if layout is None or (settings_of(inner).loops and inner is not op):
        return Mapped(op, tuple(axis == 0 for axis in in_axes)), values
    ranks = [len(layout.leading) + rank for rank in layout.input_ranks]
    return inner, list(map(align, values, in_axes, ranks))
