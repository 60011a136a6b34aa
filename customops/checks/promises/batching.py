"""A batch gives what its rows give one by one: by leading axes, and by the `batch` hook."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ...core import hooks
from ...core.arrays import Array
from ...grad import vjp, vmap
from ..measures import first_difference
from ..points import Point
from ..report import Finding
from ..subjects import Arrays, Cotangents, Failure, calling
from ..trial import Trial

__all__: list[str] = []

_WITNESS = "the rows one by one"
_FEW_ROWS = 12


def check_leading_axes(trial: Trial, point: Point) -> Iterator[Finding]:
    layout = trial.subject.layout(point.inputs)
    if layout is None or not layout.leading or trial.op._plan.loops or not point.is_finite:
        return
    advice = "Make the hooks treat each row alone, or set vectorized = False."
    if point.layout is None:
        shapes = [y.shape for y in point.outputs]
        if any(layout.input_ranks):
            yield Finding(
                "batching", f"a batch of shape {layout.leading} gives the shapes {shapes}. {advice}"
            )
        return
    leading, total = layout.leading, math.prod(layout.leading)
    chosen = list(range(total))
    if total > _FEW_ROWS:
        more = 1 if point.case.is_large else 4
        chosen = [0, total - 1, *point.rng("rows").integers(total, size=more)]
    spread = [
        np.broadcast_to(x, leading + x.shape[x.ndim - rank :])
        for x, rank in zip(point.inputs, layout.input_ranks, strict=True)
    ]
    # For elementwise ops the finite differences judge each gradient, and say more about it.
    with_gradients = any(layout.input_ranks) and _has_gradients(point)
    batch = point.results(point.run()) if with_gradients else list(point.outputs)
    expected = [
        None if y is None else np.full(y.shape, np.nan, np.result_type(y, 1.0)) for y in batch
    ]
    totals = {i: np.zeros_like(point.inputs[i]) for i in point.wanted if with_gradients}
    for row in (np.unravel_index(k, leading) for k in dict.fromkeys(chosen)):
        try:
            call = point.run([np.array(x[row]) for x in spread])
            if [y.shape for y in call.outputs] != [y.shape[len(leading) :] for y in point.outputs]:
                return  # the check of infer_outputs says which of the two is wrong
            if with_gradients:
                gradients = call.pull(
                    [None if g is None else np.array(g[row]) for g in point.cotangents]
                )
        except Failure:
            return
        for target, y in zip(expected, call.outputs, strict=False):
            target[row] = y  # type: ignore[index]
        for i, summed in totals.items():
            own = summed.shape[: summed.ndim - layout.input_ranks[i]]
            place = tuple(k % n for k, n in zip(row[len(row) - len(own) :], own, strict=True))
            summed[place] += gradients[i]
            if total <= _FEW_ROWS or own == leading:
                expected[len(point.outputs) + i][place] = summed[place]  # type: ignore[index]
    trial.checked["batching"] = None
    rtol = 10 * trial.tolerance(point)
    found = first_difference(point.result_names(), _WITNESS, batch, expected, rtol, point.rounding)
    if found and not point.is_ill_conditioned(rtol):
        message = f"{found[0]} for a batch differs from that for its rows one by one. {advice}"
        yield Finding("batching", message, comparison=found[1])


def check_batch_hook(trial: Trial, point: Point) -> Iterator[Finding]:
    if "batch" not in trial.op._plan.hooks or not point.is_finite or not point.inputs:
        return
    count = len(point.inputs)
    patterns = [(True,) * count]
    if count > 1:
        patterns += [tuple(i == j for j in range(count)) for i in range(min(count, 4))]
    if count > 2:
        patterns += [tuple(i != j for j in range(count)) for i in range(min(count, 4))]
    # A batch as long as an axis of the inputs hides mistakes that another length shows as errors.
    lengths = [3, 2] if not point.case.is_large else [2]
    for batched, length in zip(patterns * (1 + (count == 1)), itertools.cycle(lengths)):
        rows = [point.inputs, *(point.neighbour(f"row {k}") for k in range(1, length))]
        rows = [
            tuple(x if b else y for x, y, b in zip(row, point.inputs, batched, strict=True))
            for row in rows
        ]
        try:
            calls = [point.run(row) for row in rows]
            if len({tuple(y.shape for y in call.outputs) for call in calls}) > 1:
                return
            results = [
                point.results(call) if _has_gradients(point) else list(call.outputs)
                for call in calls
            ]
        except Failure:
            continue
        expected = [
            None if column[0] is None else np.stack(column) if stacked else np.asarray(sum(column))  # type: ignore[arg-type]
            for column, stacked in zip(
                zip(*results, strict=True),
                [True] * len(point.outputs) + list(batched),
                strict=False,
            )
        ]
        inputs = [
            np.stack(xs) if b else xs[0]
            for xs, b in zip(zip(*rows, strict=True), batched, strict=True)
        ]
        in_axes = tuple(0 if b else None for b in batched)
        try:
            got = _by_vmap(trial, point, inputs, in_axes, length)
        except Failure as failure:
            yield Finding("batching", f"under vmap with in_axes {in_axes}, {failure}")
            return
        trial.checked["batch"] = None
        rtol = 10 * trial.tolerance(point)
        found = first_difference(
            point.result_names(), _WITNESS, got, expected, rtol, point.rounding
        )
        if found and not point.is_ill_conditioned(rtol):
            message = (
                f"{found[0]} from the batch hook, with in_axes {in_axes}, differs from a loop's."
            )
            yield Finding("batching", message, comparison=found[1])
            return


def _has_gradients(point: Point) -> bool:
    try:
        return bool(point.pulls)
    except Failure:
        return False


def _by_vmap(
    trial: Trial, point: Point, inputs: Arrays, in_axes: tuple[int | None, ...], length: int
) -> Cotangents:
    """The outputs as the hook gives them on plain arrays, then the gradients through it."""

    def mapped(*watched: Array) -> tuple[Array, ...]:
        given = dict(enumerate(inputs)) | dict(zip(point.wanted, watched, strict=False))
        return hooks.as_tuple(vmap(trial.op, in_axes)(*given.values()))

    with calling("batch"):
        outputs = mapped()
        if not _has_gradients(point):
            return outputs
        if [y.shape for y in outputs] != [(length, *y.shape) for y in point.outputs]:
            return [*outputs, *[None] * len(inputs)]
        _, pullback = vjp(mapped, *(inputs[i] for i in point.wanted))
        seeds = tuple(None if g is None else np.stack([g] * length) for g in point.cotangents)
        gradients = dict(zip(point.wanted, pullback(seeds), strict=True))
    return [*outputs, *map(gradients.get, range(len(inputs)))]
