"""Branches and loops, which Python runs. A compiler sees both branches, and every step."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .....core.errors import TracingError
from .....graph import Call, Checkpoint, Cond, Graph, Scan, While
from .....graph.control import subgraphs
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

    if internals.has_data(pred):
        return taken(op.then_branch if pred else op.else_branch)
    if any(size is None for result in out for size in result.shape):
        raise TracingError("the branches' results differ in size, which a compiler cannot follow.")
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
    if not all(map(internals.has_data, inputs)):
        raise TracingError(
            "the number of steps depends on values that PyTorch does not have while it compiles. "
            "Use co.scan, or leave this module out of torch.compile."
        )
    test, body = _function(op.test, inputs), _function(op.body, inputs)
    carry, constants, count = inputs[: op.carries], inputs[op.carries :], 0
    while test(*carry, *constants)[0]:
        carry, count = tuple(body(*carry, *constants)), count + 1
    return [*carry, out[-1].zeros() + count]
