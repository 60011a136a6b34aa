"""Symbolic Tensors: a call on them adds a node and computes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from ...core import dims
from ...core.arrays import Array, snapshot
from ...core.calling.call import weak_dtype
from ...core.dims.branching import note_reading
from ...core.dispatch import implements
from ...core.errors import InputError, TracingError
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.tracing import tensor
from ...core.tracing.refusals import WAY_OUT
from ...core.tracing.tensor import Tensor
from ...core.tracing.traces import Trace, stage
from ...grad.rule_ops import Rule
from ..ir import nodes
from . import expansion


class Symbolic(Tensor):
    """A handle on a value of a graph."""

    _value: nodes.Value

    def __init__(self, trace: Recorder, value: nodes.Value) -> None:
        self._trace, self._value = trace, value

    @Tensor.shape.getter  # type: ignore[attr-defined, untyped-decorator]
    def shape(self) -> dims.Shape:
        note_reading()
        return self._value.shape

    @property
    def name(self) -> str:
        """The value's name, or ""."""
        return self._value.name

    @property
    def node(self) -> nodes.Node:
        """The node that computes the value."""
        return self._value.node

    def _concrete(self) -> NoReturn:
        raise TracingError(
            "Python control flow (if, while, bool) depends on a value that is not known until "
            "the graph runs. Use co.cond, co.scan, co.while_loop or np.where."
        )

    def _no_value(self, *_: object, **__: object) -> NoReturn:
        self._trace.check_alive()
        raise TracingError(
            f"{self!r} is part of a graph and has no value yet, so it cannot become a NumPy array "
            f"or a Python number. {WAY_OUT} By hand: in place of "
            "np.array([a, b]) use np.stack; of table[t], "
            "co.at(table)[t].get(); and leave out np.asarray. Make SciPy or C code an op."
        )

    _not_an_array = __float__ = __int__ = __complex__ = __index__ = item = tolist = _no_value

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        return f"Tensor(shape={self.shape}, {self.dtype}{name})"


class Weak(Symbolic):
    """A Python number that is computed from sizes, such as `1 / n`. It promotes like one."""

    def _apply(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Python's operators on Python numbers give a Python number."""
        result = super()._apply(function, *args, **kwargs)
        numbers = all(type(x) in (Weak, dims.Dim, int, float, complex) for x in args)
        if numbers and type(result) is Symbolic and isinstance(function, np.ufunc):
            return Weak(result._trace, result._value)  # type: ignore[arg-type]
        return result

    def _held(self) -> Array:
        """As an argument of a transform, or written into an array, a number becomes an array."""
        return Symbolic(self._trace, self._value)._held()  # type: ignore[arg-type]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return super()._apply(function, *args, **kwargs)


class Recorder(Trace):
    """Adds a node for each call."""

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()
        if isinstance(op, Rule):
            return expansion.traced_rule(self, op, inputs)
        return self.record(op, inputs)

    def record(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        settings = settings_of(op)
        if Weak in map(type, inputs) and (isinstance(op, Rule) or not settings.composite):
            inputs = _promoted(op, inputs)
        node = nodes.call(op, [self.value_of(x) for x in inputs])
        if settings.traits.labelled_by:
            node.names, node.soft_names = (getattr(op, settings.traits.labelled_by),), True
        return tuple(map(self.wrap, node.values)) if node.several else self.wrap(nodes.Value(node))

    def value_of(self, x: Array) -> nodes.Value:
        """The value that stands for a Tensor or an array."""
        return x._value if isinstance(x, Tensor) else nodes.constant(snapshot(x))

    def wrap(self, value: nodes.Value) -> Symbolic:
        return handle(value)


GRAPHS = Recorder()
"""The trace of every graph under construction. It lies below all transforms and never ends."""
GRAPHS.level = 0


def handle(value: nodes.Value) -> Symbolic:
    """The Tensor for a value: the same object for as long as anyone holds and can use it."""
    found = nodes.HANDLES.get(value)
    if type(found) is not Symbolic or found._value != value or found._trace is not GRAPHS:
        found = nodes.HANDLES[value] = Symbolic(GRAPHS, value)
    return found


def recorder() -> Recorder:
    """Where a new node goes: to the function body that is being recorded, if there is one."""
    return stage.get() or GRAPHS  # type: ignore[return-value]


@contextlib.contextmanager
def recording(trace: Recorder) -> Iterator[None]:
    """Within the block, `trace` takes this thread's calls on Tensors that are older than it."""
    token = stage.set(None if trace is GRAPHS else trace)
    try:
        yield
    finally:
        stage.reset(token)


def value_of(x: Any, what: str) -> nodes.Value:
    """The value behind a symbolic Tensor that a user hands in."""
    if isinstance(x, nodes.Value):
        return x
    if not isinstance(x, Tensor):
        raise InputError(
            f"{what} is of type {type(x).__name__}, expected a symbolic Tensor. Make one with "
            "co.parameter or co.constant."
        )
    x = x._held()
    if isinstance(x, np.ndarray):
        return GRAPHS.value_of(x)
    if not isinstance(x, Symbolic) or (isinstance(x._trace, Recorder) and x._trace.level):
        raise TracingError(
            f"{what} depends on a Tensor of a transform, a cond or a scan, which a graph cannot "
            "hold. Make that Tensor an input of the graph and pass it to the call."
        )
    return x._value


def input_of(x: Any) -> Any:
    """A Tensor that is listed as an input. A parameter stays itself after `x += 1`."""
    view = x._alias if isinstance(x, Tensor) else None
    first = view.memory.original if view and view.memory and not view.steps else None
    return first if isinstance(first, Symbolic) and first.node.kind == "parameter" else x


def innermost(value: Any) -> Any:
    """The array or symbolic Tensor that lies under the Tensors of any transforms."""
    if isinstance(value, Tensor):
        value = value._held() if value._alias else value
    while isinstance(value, Tensor) and not isinstance(value, Symbolic):
        value = value._value
    return value


def any_symbolic(values: Sequence[Any]) -> bool:
    return any(isinstance(innermost(value), Symbolic) for value in values)


def _promoted(op: UserFunction, inputs: Sequence[Array]) -> list[Array]:
    strong = [x.dtype for x in inputs if type(x) is not Weak]
    promoted = list(inputs)
    for i, x in enumerate(inputs):
        if type(x) is Weak and x.dtype != bool and not settings_of(op).holds_integers(i):
            dtype = weak_dtype(type(x.dtype.type(0).item()), strong)
            plain = Symbolic(x._trace, x._value)  # type: ignore[arg-type]
            promoted[i] = plain.astype(dtype, copy=False) if strong else plain
    return promoted


@implements(tensor.symbolic)
def _symbolic(value: dims.Dim | Array, dtype: Any) -> Symbolic:
    if isinstance(value, nodes.Value):
        return handle(value)
    if isinstance(value, dims.Dim):
        return recorder().wrap(nodes.size(value, dtype))
    return recorder().wrap(nodes.constant(snapshot(np.asarray(value, dtype))))


@implements(dims.as_operand)
def _as_operand(size: dims.Dim) -> Weak:
    return Weak(recorder(), nodes.size(size, np.int64))
