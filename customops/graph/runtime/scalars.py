"""A graph of a few small arrays, as a list of steps on Python floats.

A solver calls such a graph thousands of times. A NumPy call costs as much as twenty operations on
floats, and an op that only moves elements costs nothing here. To find the steps, each op's own
`forward` is run on arrays of objects that note what is done to them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.calling.call import evaluate
from ...core.calling.context import Context
from ...core.calling.hooks import as_tuple
from ...core.catalog.lowerings import lowering_of
from ...core.op.settings import settings_of
from ..ir.dataflow import Dataflow
from ..ir.nodes import Node, Value

Function = Callable[..., Any]

_LARGEST, _STEPS_PER_NODE = 300, 30
_ON_FLOATS: dict[Any, Function] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.absolute: abs,
    np.square: lambda x: x * x,
    **{
        getattr(np, name): getattr(math, name)
        for name in ("exp", "log", "sin", "cos", "sqrt", "tanh")
    },
}


class _Unsuitable(Exception):
    pass


class _Number:
    """A float that is not known yet, in a register."""

    def __init__(self, program: _Floats, register: int) -> None:
        self.program, self.register = program, register

    def __bool__(self) -> bool:
        raise TypeError("not known yet")

    def __eq__(self, other: object) -> bool:
        raise TypeError("not known yet")

    __hash__ = object.__hash__


def _noting(function: Function, order: int) -> Function:
    def method(self: _Number, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return self.program.apply(function, *(self, other)[::order])

    return method


for _name in ("add", "sub", "mul", "truediv", "pow"):
    _function = math.pow if _name == "pow" else getattr(operator, _name)
    setattr(_Number, f"__{_name}__", _noting(_function, 1))
    setattr(_Number, f"__r{_name}__", _noting(_function, -1))


_bare = np.frompyfunc(lambda x: x[()] if isinstance(x, np.ndarray) else x, 1, 1)
"""Assigning an array without axes to one place puts that array there, and not its element."""


class _Floats:
    def __init__(self, graph: Dataflow, fixed: Sequence[Array]) -> None:
        self.initial: list[Any] = [None]  # register 0 stands for no register
        self.steps: list[tuple[Function, int, int, int]] = []
        self._known: dict[Any, _Number] = {}
        self._limit = _STEPS_PER_NODE * len(graph.nodes)
        count = len(graph.input_values) - len(fixed)
        values = dict(zip(graph.input_values[count:], fixed, strict=True))
        values.update((value, self._unknown(value)) for value in graph.input_values[:count])
        self.first = len(self.initial)
        """The first register after those of the inputs."""
        for node in graph.nodes:
            if node.kind == "constant":
                values[Value(node)] = node.data
            elif node.kind != "parameter":
                results = self._run(node, [values[arg] for arg in node.args])
                values.update(zip(node.values, results, strict=True))
        (output,) = graph.output_values
        self.outputs, self.shape = self._registers(values[output]), output.shape

    def _new(self, content: Any = None) -> _Number:
        self.initial.append(content)
        return _Number(self, len(self.initial) - 1)

    def _unknown(self, value: Value) -> Array:
        if value.dtype not in (np.float64, bool) or value.spec.size > _LARGEST:
            raise _Unsuitable
        return np.array([self._new() for _ in range(value.spec.size)]).reshape(value.shape)

    def _register(self, x: Any) -> int:
        if type(x) is not _Number:
            x = x.item() if isinstance(x, np.generic) else x
            if repr(x) not in self._known:
                self._known[repr(x)] = self._new(x)
            x = self._known[repr(x)]
        return x.register

    def _registers(self, array: Array) -> list[int]:
        if array.size > _LARGEST:
            raise _Unsuitable
        return [self._register(x) for x in array.flat]

    def apply(self, function: Function, *args: Any) -> Any:
        """The result of one step. Adding 0, and multiplying by 0 or 1, need none."""
        if function is operator.neg and type(args[0]) is not _Number:
            return -args[0]
        if function is operator.sub and type(args[1]) is not _Number and args[1] == 0:
            return args[0]
        for known, other in (args, args[::-1]) if len(args) == 2 else ():
            if type(known) is not _Number:
                if function is operator.mul and known in (0, 1):
                    return other if known else 0.0
                if function is operator.add and known == 0:
                    return other
        a, b, *_ = *map(self._register, args), 0
        if (function, a, b) not in self._known:
            result = self._known[function, a, b] = self._new()
            self.steps.append((function, a, b, result.register))
            self._limit -= 1
        if self._limit < 0:
            raise _Unsuitable
        return self._known[function, a, b]

    def _run(self, node: Node, args: list[Array]) -> Sequence[Array]:
        op = node.op
        if (
            op is None
            or node.sizes
            or not node.static
            or any(x.size > _LARGEST for x in node.specs)
        ):
            raise _Unsuitable
        if all(x.dtype != object for x in args):
            return as_tuple(evaluate(op, args))
        ufunc: Any = lowering_of("numpy", op)
        if ufunc and len(args) <= 2 and all(x.dtype == float for x in (*node.args, *node.values)):
            function = _ON_FLOATS.get(ufunc, ufunc)
            each = np.frompyfunc(lambda *x: self.apply(function, *x), len(args), 1)
            return [np.asarray(each(*args), object)]
        moves = settings_of(op).traits.primitive and not (ufunc or settings_of(op).loops)
        return (moves and self._on_objects(node, args)) or self._on_arrays(node, args)

    def _on_objects(self, node: Node, args: list[Array]) -> list[Array] | None:
        """The results of an op that only moves, adds and multiplies."""
        op: Any = node.op
        unknown = [value for value, x in zip(node.args, args, strict=True) if x.dtype == object]
        if any(x.dtype != np.float64 for x in [*node.specs, *(value.spec for value in unknown)]):
            return None
        given = tuple(x.astype(object) if x.dtype == np.float64 else x for x in args)
        try:
            results = op.forward(Context(op, given, (False,) * len(args)), *given)
        except (TypeError, ValueError, AttributeError):
            return None
        return [np.asarray(_bare(y), object) for y in as_tuple(results)]

    def _on_arrays(self, node: Node, args: list[Array]) -> list[Array]:
        """One step that makes arrays of its inputs, for any other op."""
        op: Any = node.op
        sources = [
            (self._registers(x), value.dtype, value.shape) if x.dtype == object else x
            for value, x in zip(node.args, args, strict=True)
        ]
        first, results = len(self.initial), list(map(self._unknown, node.values))
        targets = slice(first, len(self.initial))

        def step(r: list[Any]) -> None:
            arrays = [
                np.array([r[i] for i in x[0]], x[1]).reshape(x[2]) if type(x) is tuple else x
                for x in sources
            ]
            r[targets] = [x for y in as_tuple(evaluate(op, arrays)) for x in y.ravel().tolist()]

        self.steps.append((step, 0, 0, 0))
        self._limit -= 4 * _STEPS_PER_NODE
        return results


def on_floats(graph: Dataflow, on_arrays: Function, fixed: Sequence[Array]) -> Function | None:
    """A function of arrays that gives the one output of a pure graph of known shapes.

    It is None if floats would be slower. The last inputs are `fixed`. `on_arrays` does the same,
    and serves where floats raise an exception. A product with a constant zero is zero here, even if
    the other factor is not finite.
    """
    try:
        with np.errstate(all="ignore"):
            program = _Floats(graph, fixed)
    except _Unsuitable:
        return None
    steps, outputs, shape = program.steps, program.outputs, program.shape
    rest = program.initial[program.first :]

    def run(*inputs: Array) -> Array:
        r: list[Any] = [None]
        for x in inputs:
            r += x.ravel().tolist()
        r += rest
        try:
            for function, a, b, out in steps:
                if b:
                    r[out] = function(r[a], r[b])
                elif a:
                    r[out] = function(r[a])
                else:
                    function(r)
        except (ArithmeticError, ValueError):
            return on_arrays(*inputs)
        return np.array([r[i] for i in outputs], np.float64).reshape(shape)

    return run
