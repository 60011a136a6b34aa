"""Branches and loops, which Python runs where it has values.

A compiler gets each step of a scan, and both branches unless one holds a loop that may not end.
"""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .....core.errors import TracingError
from .....graph import Call, Checkpoint, Cond, Graph, Scan, While
from .....graph.control import subgraphs
from .....graph.io import text
from ... import internals
from ...tensors import spec_of
from ..flattening import flattened
from ..programs import Result, lowers, programs


def _function(graph: Graph, specs: Sequence[Tensor]) -> Callable[..., Sequence[Tensor]]:
    op = Call(subgraphs.adapted(graph, [spec_of(x, {}) for x in specs]))
    (program,), sizes = programs(flattened, op, specs)
    return lambda *tensors: program(tensors, dict(sizes))


@lowers(Checkpoint)
def _checkpoint(op: Checkpoint, out: Any, *inputs: Tensor) -> Sequence[Tensor]:
    return _function(op.graph, inputs)(*inputs)


@lowers(Cond)
def _cond(op: Cond, out: Sequence[Result], pred: Tensor, *operands: Tensor) -> Sequence[Tensor]:
    def taken(graph: Graph) -> Sequence[Tensor]:
        return [y.to(pred.device) for y in _function(graph, operands)(*operands)]

    if internals.may_be_read(pred):
        return taken(op.then_branch if pred else op.else_branch)
    if any(size is None for result in out for size in result.shape):
        raise TracingError("the branches' results differ in size, which a compiler cannot follow.")
    if _may_not_end(op) and not internals.only_shapes_matter(pred):
        branches = (functools.partial(_apart, graph) for graph in (op.then_branch, op.else_branch))
        return internals.cond(pred.bool(), *branches, _in_c_order(operands))
    pairs = zip(taken(op.then_branch), taken(op.else_branch), strict=True)
    return [torch.where(pred, a, b) for a, b in pairs]


@lowers(Scan)
def _scan(op: Scan, out: Sequence[Result], *inputs: Tensor) -> Sequence[Tensor]:
    n, m, order = op.carries, op.carries + op.sequences, -1 if op.reverse else 1
    carry, rows = inputs[:n], list(zip(*(x.unbind() for x in inputs[n:m]), strict=True))
    if not rows:
        return [*carry, *(result.zeros() for result in out[n:])]
    step, ys = _function(op.body, [*carry, *rows[0], *inputs[m:]]), []
    for row in rows[::order]:
        outputs = tuple(step(*carry, *row, *inputs[m:]))
        carry = outputs[:n]
        ys.append(outputs[n:])
    return [*carry, *map(torch.stack, zip(*ys[::order], strict=True))]


@lowers(While)
def _while(op: While, out: Sequence[Result], *inputs: Tensor) -> Sequence[Tensor]:
    carry, constants = inputs[: op.carries], inputs[op.carries :]
    if all(map(internals.may_be_read, inputs)):
        test, body, steps = _function(op.test, inputs), _function(op.body, inputs), 0
        while test(*carry, *constants)[0]:
            carry, steps = tuple(body(*carry, *constants)), steps + 1
        return [*carry, out[-1].zeros() + steps]
    if any(map(internals.only_shapes_matter, inputs)):
        return [result.zeros() for result in out]

    def holds(count: Tensor, *values: Tensor) -> Tensor:
        return _apart(op.test, *values)[0].bool()

    def step(count: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
        return count + 1, *_apart(op.body, *values)

    start = out[-1].zeros(), *_in_c_order(carry)
    count, *results = internals.while_loop(holds, step, start, _in_c_order(constants))
    return [*results, count]


def _apart(graph: Graph, *inputs: Tensor) -> tuple[Tensor, ...]:
    """A graph as a part of one of PyTorch's loops or branches, which it traces by itself."""
    return _in_c_order(_function(graph, inputs)(*inputs))


def _in_c_order(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Those take no two tensors that share memory, and no change of strides."""
    return tuple([x.clone(memory_format=torch.contiguous_format) for x in tensors])


def _may_not_end(op: Any) -> bool:
    inner = (node.op for _, graph in text.subgraphs(op) for node in graph.nodes)
    return isinstance(op, While) or any(map(_may_not_end, inner))
