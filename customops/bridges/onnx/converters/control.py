"""If, Scan and Loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.errors import ShapeError, UnsupportedError
from ....core.tracing.tensor import symbolic
from ....graph import cond, scan
from ....ops.common.layout import arange, full
from ..folding import known, sizes
from ._table import converts

Subgraph = Callable[..., list[Array]]
_MOST_STEPS = 2**31 - 2  # exporters write more for a loop that only its condition ends


@converts("If")
def _if(condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Array]:
    """A condition that is known, as one on sizes often is, leaves only its branch."""
    if (decided := known(condition)) is not None:
        return then_branch() if decided[0] else else_branch()
    predicate = condition.reshape(())
    try:
        return cond(predicate, then_branch, else_branch)
    except ShapeError:
        raise UnsupportedError(
            "branches whose results differ in rank are not supported; if a size decides between "
            "them, as for PyTorch's squeeze, fix that size with shapes="
        ) from None


@converts("Scan")
def _scan(
    *inputs: Array,
    opset: int,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    if opset < 9:
        raise UnsupportedError("op type Scan is not supported in opset 8")
    count = len(inputs) - num_scan_inputs
    xs = list(inputs[count:])
    for i, axis in enumerate(scan_input_axes):
        xs[i] = np.moveaxis(xs[i], axis, 0)
    for i, backward in enumerate(scan_input_directions):
        xs[i] = xs[i][::-1] if backward else xs[i]

    def step(carries: list[Array], items: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body(*carries, *items)
        return results[:count], results[count:]

    carries, ys = scan(step, list(inputs[:count]), xs)
    for i, backward in enumerate(scan_output_directions):
        ys[i] = ys[i][::-1] if backward else ys[i]
    for i, axis in enumerate(scan_output_axes):
        ys[i] = np.moveaxis(ys[i], 0, axis)
    return [*carries, *ys]


@converts("Loop")
def _loop(
    limit: Array = None, condition: Array = None, *initial: Array, body: Subgraph
) -> list[Array]:
    """A scan over all the steps that are allowed, which skips the body once the loop has ended."""
    if limit is None or (known(limit) or [0])[0] > _MOST_STEPS:
        raise UnsupportedError("a Loop without a trip count is not supported")
    count, steps = len(initial), arange(sizes(np.maximum(limit, 0))[0])
    steps = steps + symbolic(np.array(0), np.int64)

    def run(i: Array, carries: list[Array]) -> tuple[Array, list[Array], list[Array]]:
        going, *results = body(i, symbolic(np.array(True), bool), *carries)
        return going, results[:count], results[count:]

    def plain(carries: list[Array], i: Array) -> Any:
        return run(i, carries)[1:]

    def guarded(state: tuple[Array, list[Array]], i: Array) -> Any:
        active, carries = state
        blanks: list[Array] = []

        def proceed() -> Any:
            going, new, ys = run(i, carries)
            blanks.extend(ys)
            return going.reshape(()), new, ys

        def rest() -> Any:
            return active, carries, [full(y.shape, 0, y.dtype) for y in blanks]

        going, new, ys = cond(active, proceed, rest)
        return (going, new), (active, ys)

    if condition is None:
        carries, ys = scan(plain, list(initial), steps)
        return [*carries, *ys]
    (_, carries), (ran, ys) = scan(guarded, (condition.reshape(()), list(initial)), steps)
    return [*carries, *(y[ran] for y in ys)]
