"""The lowerings of the ONNX back end, which are called writers.

A writer takes the op, the Spec of its result (a tuple of them for several) and its inputs as
Tensors. It returns the results, built from NumPy functions, other ops and `node`, or
NotImplemented if this call has no standard form.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.calling import hooks
from ....core.calling.attempts import Untraceable, attempt
from ....core.calling.rows import rows_of
from ....core.catalog.lowerings import lowering, lowering_of
from ....core.errors import CustomOpsError, label
from ....core.op.function import UserFunction
from ....core.op.settings import settings_of
from ....core.spec import FLOATING, Spec
from ....core.tracing.tensor import Tensor, as_value, broadcast_to, full, symbolic
from ....core.tracing.traces import Trace
from ....grad import vmap
from ....grad.recording.tape import Tape
from ....graph.ir.nodes import Node
from ....graph.tracing.symbolic import GRAPHS, handle
from ....ops.common.values import cast

__all__ = ["STANDARD", "rewritten"]

STANDARD = "onnx"
"""The kind of a node that stands for an ONNX node. Only an export ever holds one."""

writes = functools.partial(lowering, "onnx")


def node(op_type: str, out: Any, *inputs: Array, **attributes: Any) -> Any:
    """An ONNX node. `out` has its result's shape and dtype, or is a tuple with one per result."""
    args = tuple(
        GRAPHS.value_of(x if isinstance(x, Tensor) else np.asarray(x))
        for x in inputs
        if x is not None
    )
    specs = tuple(map(Spec.of, hooks.as_tuple(out)))
    data = op_type, [x is not None for x in inputs], attributes
    results = tuple(map(handle, Node(STANDARD, args, specs, data).values))
    return results if type(out) is tuple else results[0]


def typed(out: Any, dtype: Any) -> Spec:
    """The shape of `out` with another dtype."""
    return Spec(out.shape, dtype)


def wide(x: Array) -> Array:
    """Booleans and short integers as int64. ONNX Runtime has few kernels for them."""
    return cast(x, np.int64) if x.dtype.kind in "biu" and x.dtype != np.int32 else x


def vector(sizes: Sequence[dims.Size]) -> Array:
    """Ints and symbolic sizes as a 1-D int64 input."""
    if dims.is_static(sizes):
        return np.array(sizes, np.int64)
    return np.stack([symbolic(size, np.int64) for size in sizes])


def arange(size: dims.Size) -> Array:
    """One Range node, where the ops' own `arange` gives a constant or a running sum."""
    bounds = (symbolic(value, np.int64) for value in (0, size, 1))
    return node("Range", Spec((size,), np.int64), *bounds)


def rewritten(op: UserFunction, inputs: list[Array], specs: tuple[Spec, ...]) -> Any:
    """The op's results as other nodes, or None."""
    if any(x.dtype.kind == "c" for x in (*inputs, *specs)):
        return None  # runtimes have no complex arithmetic
    writer = lowering_of("onnx", op)
    if writer is None:
        return None if settings_of(op).traits.primitive else _traced(op, inputs, specs)
    results = writer(op, specs if len(specs) > 1 else specs[0], *inputs)
    if results is NotImplemented:
        return None
    results = results if isinstance(results, tuple | list) else [results]
    return [cast(y, spec.dtype) for y, spec in zip(results, specs, strict=True)]


def _traced(op: UserFunction, inputs: list[Array], specs: tuple[Spec, ...]) -> Any:
    """What `forward` does to Tensors, if it runs on them and gives what the op declares."""

    def forward(*xs: Array) -> tuple[Array, ...]:
        # An op that asks for plain arrays stays one node, and so keeps its rule.
        results, _ = hooks.traced_forward(op, xs, (False,) * len(xs), retry=False)
        return tuple(map(as_value, hooks.as_tuple(results)))

    function: Callable[..., Any] = forward
    if rows := rows_of(op, [x.shape for x in inputs]):
        pairs = zip(inputs, rows.core_specs(inputs), strict=True)
        inputs = [broadcast_to(x, (*rows.leading, *core.shape)) for x, core in pairs]
        for _ in rows.leading:
            function = vmap(function)
    with Trace():
        results = attempt(op, "forward", function, inputs)
    if isinstance(results, Untraceable):
        return None
    fits = len(results) == len(specs) and all(
        y.dtype == spec.dtype and dims.compatible(y.shape, spec.shape)
        for y, spec in zip(results, specs, strict=True)
    )
    if fits and "backward" in settings_of(op).hooks and _loses_gradient(op, function, inputs):
        warnings.warn(
            f"to_onnx: {label(op)} is written as the formula in its forward, whose derivative is "
            "not what its backward gives. The values are right, but do not differentiate the "
            f"model. To keep the gradient, pass keep=[{type(op).__name__}].",
            stacklevel=2,
        )
    return results if fits else None


def _loses_gradient(op: UserFunction, forward: Callable[..., Any], inputs: list[Array]) -> bool:
    """Whether `backward` is a surrogate, or `forward` passes no derivative, as a bisection."""
    if op.checks.surrogate:
        return True
    needs = settings_of(op).differentiable(inputs)
    try:
        with Tape() as tape:
            watched = tape.watch_where(inputs, needs)
            outputs = [y for y in forward(*watched) if y.dtype.kind in FLOATING]
        seeds = [full(Spec.of(y), 1) for y in outputs]
        gradients = tape.sweep(outputs, seeds, watched, release=True)
    except CustomOpsError:  # differentiating the model will raise too
        return False
    return bool(outputs) and any(n and g is None for n, g in zip(needs, gradients, strict=True))
