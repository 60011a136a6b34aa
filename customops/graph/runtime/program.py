"""The NumPy back end: a graph for one input shape, as a list of steps on numbered registers.

The first run checks every node against its inferred outputs. Later runs call an op's lowering,
which is a ufunc, or else its `forward`, unchecked. No source is generated, so no text in a graph
can become code.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import dims, heap
from ...core.arrays import Array, read_only
from ...core.calling import hooks
from ...core.calling.call import evaluate
from ...core.calling.specialized import Specialized, types_of
from ...core.catalog.lowerings import lowering_of
from ...core.dims.solving import unbound
from ...core.errors import ShapeError, locate
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...grad.rule_ops import Rule
from ..ir.dataflow import Dataflow
from ..ir.nodes import Node, Value
from ..ir.sizes import learn, substituted

Registers = list[Any]
Step = tuple[Callable[..., Any], int, int, int, int, int, Node]
"""(function, a, b, out, x, y, node): `r[out] = function(r[a], r[b])`, then x and y are freed.
Without `b` the function takes one value. Without `a` it takes the registers and does the rest."""

_NONE = 0  # the register that stands for no register
_NO_REGISTERS = (_NONE,) * 5
_SIZES = 1  # holds the values of the sizes that depend on the data
_IN_PLACE_BYTES = 1 << 14
_asarray = np.asarray


class Program:
    """Runs a pure graph. The results may be read-only, NumPy scalars, or the inputs themselves."""

    def __init__(self, graph: Dataflow) -> None:
        self._graph = graph
        self._slots: dict[Value | Node, int] = {}
        self._initial: Registers = [None, None]
        for node in graph.nodes:
            for value in node.values:
                self._allocate(value, node.data if node.kind == "constant" else None)
        self._body = [n for n in graph.nodes if n.kind not in ("parameter", "constant")]
        self._outputs = [self._slots[value] for value in graph.output_values]
        self._dynamic = any(not node.static or node.sizes for node in self._body)

        # A rule that stayed one node gets the state of its call, which then runs only once.
        self._sources: dict[Node, Node] = {}
        self._recorded: dict[Node, tuple[tuple[bool, ...], Node]] = {}
        for node in self._body:
            if isinstance(rule := node.op, Rule) and (source := _call_of(node, rule)):
                if source not in self._recorded:
                    self._allocate(source, None)
                elif self._recorded[source][0] != rule.needs_grad:
                    continue
                self._sources[node], self._recorded[source] = source, (rule.needs_grad, node)

        self._checked = False
        self._steps: list[Step] | None = None

    def _allocate(self, key: Value | Node, content: Any) -> None:
        self._slots[key] = len(self._initial)
        self._initial.append(content)

    def __call__(self, *inputs: Array) -> list[Array]:
        r = self._initial.copy()
        r[2 : 2 + len(inputs)] = inputs
        if self._dynamic:
            r[_SIZES] = {}
        if self._steps is None:
            if not self._checked:
                for node in self._body:
                    self._checked_step(node)(r)
                self._checked = True
                return [r[slot] for slot in self._outputs]
            self._steps = self._fast_steps()
        try:
            for function, a, b, out, x, y, node in self._steps:  # noqa: B007
                if b:
                    r[out] = function(r[a], r[b])
                elif a:
                    r[out] = function(r[a])
                else:
                    function(r)
                r[x] = r[y] = None
        except Exception as error:
            if a and node.op is not None:
                locate(error, node.op, "forward")
            raise
        return [r[slot] for slot in self._outputs]

    def _dying(self, node: Node) -> list[int]:
        slots = [self._slots[value] for value in self._graph.last_uses[node]]
        if node in self._sources and self._recorded[self._sources[node]][1] is node:
            slots.append(self._slots[self._sources[node]])
        return slots

    def _checked_step(self, node: Node) -> Callable[[Registers], None]:
        """Runs any node, with every check."""
        args = [self._slots[arg] for arg in node.args]
        outs = [self._slots[value] for value in node.values]
        dying = self._dying(node)
        source = self._slots[self._sources[node]] if node in self._sources else _NONE
        kept = self._slots.get(node, _NONE)
        needs_grad = self._recorded[node][0] if kept else ()

        def step(r: Registers) -> None:
            op: Any = node.op
            inputs = tuple([read_only(_asarray(r[slot])) for slot in args])
            if node.sizes:
                op, size = _resolved(node, r[_SIZES])
            if op is None:
                outputs = (np.array(size, node.specs[0].dtype),)
            else:
                if source:
                    op = type(op)(op.op, op.needs_grad, op.has_grad, r[source])
                if settings_of(op).fits_shapes:
                    settings_of(op).layout(op, tuple([x.shape for x in inputs]))
                if kept:
                    result, r[kept] = hooks.recorded_forward(op, inputs, needs_grad)
                else:
                    result = evaluate(op, inputs)
                outputs = hooks.as_tuple(result)
                specs = node.specs if node.static else substituted(node.specs, r[_SIZES])
                hooks.check_against_specs(op, outputs, specs)
                if not node.static:
                    learn(node.specs, outputs, r[_SIZES])
            for slot, output in zip(outs, outputs, strict=True):
                r[slot] = output
            for slot in dying:
                r[slot] = None

        return step

    def _fast_steps(self) -> list[Step]:
        specs = [spec for node in self._body if node.static for spec in node.specs]
        heap.expect(max((spec.size * spec.dtype.itemsize for spec in specs), default=0))
        ufuncs = {
            node: lowering_of("numpy", node.op) for node in self._body if self._is_simple(node)
        }
        # A ufunc's result is its own memory, and stays so while only ufuncs read it.
        shared = {arg for node in self._body if not ufuncs.get(node) for arg in node.args}
        steps: list[Step] = []
        for node in self._body:
            if node not in ufuncs:
                steps.append((self._checked_step(node), *_NO_REGISTERS, node))
                continue
            assert node.op is not None
            function, dying = ufuncs[node], self._dying(node)
            args = [self._slots[arg] for arg in node.args]
            out = self._slots[Value(node)]
            if function is None and _only_reshapes(node):
                function = operator.methodcaller("reshape", node.specs[0].shape)
            if function is None:
                types = types_of(node.args), types_of(node.specs)
                function = Specialized(node.op, *types, (False,) * len(args)).unchecked()
            if len(args) not in (1, 2):
                steps.append((_wide_step(node, function, args, out, dying), *_NO_REGISTERS, node))
                continue
            if (
                ufuncs[node]
                and node.specs[0].size * node.specs[0].dtype.itemsize >= _IN_PLACE_BYTES
            ):
                for i, arg in enumerate(node.args):
                    private = ufuncs.get(arg.node) and arg not in shared
                    if private and args[i] in dying and arg.spec == node.specs[0]:
                        function = _in_place(function, i)
                        break
            first, second, *_ = *dying, _NONE, _NONE
            steps.append((function, args[0], (*args, _NONE)[1], out, first, second, node))
        return steps

    def _is_simple(self, node: Node) -> bool:
        """Whether the first run has shown all that a check of the node could."""
        if node.op is None or node.several or node.sizes or not node.static:
            return False
        settings = settings_of(node.op)
        static = all(dims.is_static(arg.shape) for arg in node.args)
        return static and not (settings.loops or settings.copies or node in self._recorded)


def _resolved(node: Node, sizes: dict[str, int]) -> tuple[UserFunction | None, Any]:
    for size in node.sizes:
        if unbound(size, sizes):
            raise ShapeError(f"{node!r} needs the size {size}, which the inputs do not determine.")
    return substituted((node.op, node.data), sizes)


def _call_of(node: Node, rule: Rule) -> Node | None:
    """The node whose derivative `node` is, if the rule could use its state."""
    inputs, outputs, _ = rule.split(node.args)
    source = outputs[0].node
    same = source.op == rule.op and source.args == inputs and source.values == list(outputs)
    return source if same and rule.held is None else None


def _only_reshapes(node: Node) -> bool:
    (y,) = node.specs
    same = [(x.dtype, x.spec.size) for x in node.args] == [(y.dtype, y.size)]
    return same and bool(y.shape and node.op and settings_of(node.op).traits.converts)


def _in_place(ufunc: Callable[..., Any], index: int) -> Callable[..., Any]:
    return lambda *args: ufunc(*args, out=args[index])


def _wide_step(
    node: Node, function: Callable[..., Any], args: Sequence[int], out: int, dying: Sequence[int]
) -> Callable[[Registers], None]:
    def step(r: Registers) -> None:
        try:
            r[out] = function(*[r[slot] for slot in args])
        except Exception as error:
            locate(error, node.op, "forward")
            raise
        for slot in dying:
            r[slot] = None

    return step
