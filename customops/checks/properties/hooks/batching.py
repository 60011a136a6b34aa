"""A batch gives what its rows give one by one: by leading axes, and by the `batch` hook."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ....core.arrays import Array
from ....core.calling import hooks
from ....core.op.signature import Layout
from ....core.spec import Spec
from ....grad import vjp, vmap
from ...diagnosis.mistakes import by_values
from ...findings import Finding
from ...inputs.cases import Case
from ...inputs.generation import rows_have_one_size
from ...inputs.points import Point
from ...measures import replaced
from ...subjects.failures import Failure, calling
from ...subjects.ops import op_of
from ...subjects.subject import Arrays, Call, Cotangents
from ...trial import Trial
from ..execution import survey
from .inference import check_inference

_WITNESS = "the rows one by one"
_DIFFERS = "for a batch differs from that for its rows one by one."
_ADVICE = "Make the hooks treat each row alone, or set vectorized = False."
_FEW_ROWS = 9


def check_rows(trial: Trial, points: Sequence[Point]) -> None:
    if trial.apply(_check_outputs, points):
        # The rows of a batch affect each other, so differences taken row by row would mislead.
        trial.judged = [p for p in trial.judged if not (p.layout and p.layout.leading)]
    else:
        # Elementwise ops are left to the finite differences, which say more about them.
        cores = [p for p in points if p in trial.judged and p.layout and any(p.layout.input_ranks)]
        trial.apply(_check_gradients, cores)


def check_stacked(trial: Trial, points: Sequence[Point]) -> None:
    """Hooks that claim to handle leading axes are held to it, even if no example has any."""
    for point in () if trial.given or "batching" in trial.checked else points:
        if stacked := list(_stacked_cases(trial, point)):
            _, sound = survey(trial, [point.case, *stacked])
            if not trial.apply(_check_outputs, sound):
                trial.apply(_check_gradients, sound)
            if not trial.findings:
                trial.apply(check_inference, sound)


def _check_outputs(trial: Trial, point: Point) -> Iterator[Finding]:
    layout = trial.subject.layout(point.inputs)
    if layout is None or not layout.leading or not point.is_finite:
        return
    if point.layout is None:
        shapes = [y.shape for y in point.outputs]
        if any(layout.input_ranks):
            message = f"a batch of shape {layout.leading} gives the shapes {shapes}. {_ADVICE}"
            yield Finding("batching", message)
        return
    expected = [_unknown(y) for y in point.outputs]
    for row, call in _row_calls(point, layout):
        for target, y in zip(expected, call.outputs, strict=True):
            target[row] = y
        trial.checked["batching"] = None
    yield from _compared(trial, point, point.outputs, expected, f"{_DIFFERS} {_ADVICE}")


def _check_gradients(trial: Trial, point: Point) -> Iterator[Finding]:
    layout = point.layout
    if layout is None or not layout.leading or not point.is_finite or not point.pulls:
        return
    sums = {i: np.zeros_like(point.inputs[i]) for i in point.wanted}
    missing = {}  # how many of the rows that read each row of an input are yet to be added
    for i, x in sums.items():
        own = x.shape[: x.ndim - layout.input_ranks[i]]
        missing[i] = np.full(own, math.prod(layout.leading) // max(math.prod(own), 1))
    for row, call in _row_calls(point, layout):
        try:
            gradients = call.pull(
                [None if g is None else np.array(g[row]) for g in point.cotangents]
            )
        except Failure:
            return
        for i, counts in missing.items():
            place = tuple(
                k % n for k, n in zip(row[len(row) - counts.ndim :], counts.shape, strict=True)
            )
            sums[i][place] += gradients[i]
            counts[place] -= 1
    for i, counts in missing.items():
        sums[i][counts > 0] = np.nan
    expected = [*[None] * len(point.outputs), *map(sums.get, range(len(point.inputs)))]
    got = point.results()
    yield from _compared(trial, point, got, expected, f"{_DIFFERS} {_ADVICE}")


def _row_calls(point: Point, layout: Layout) -> Iterator[tuple[tuple[int, ...], Call]]:
    """The call for each row, or for a few of many. The other checks report a row that fails."""
    leading, total = layout.leading, math.prod(layout.leading)
    chosen = list(range(total))
    if total > (1 if point.case.is_large else _FEW_ROWS):
        more = point.rng("rows").integers(total, size=0 if point.case.is_large else 4)
        chosen = list(dict.fromkeys([0, total - 1, *more]))
    spread = [
        np.broadcast_to(x, leading + x.shape[x.ndim - rank :])
        for x, rank in zip(point.inputs, layout.input_ranks, strict=True)
    ]
    for row in (tuple(map(int, np.unravel_index(k, leading))) for k in chosen):
        try:
            call = point.run([np.array(x[row]) for x in spread])
        except Failure:
            return
        if [y.shape for y in call.outputs] == [y.shape[len(leading) :] for y in point.outputs]:
            yield row, call


def _unknown(like: Array) -> Array:
    return np.full(like.shape, np.nan, np.result_type(like, 1.0))


def _compared(
    trial: Trial, point: Point, got: Cotangents, expected: Cotangents, meaning: str
) -> Iterator[Finding]:
    rtol = 10 * trial.tolerance(point)
    found = point.difference(_WITNESS, got, expected, rtol, point.rounding)
    if found and not point.is_ill_conditioned(rtol):
        name, comparison = found
        message = f"{name} {meaning}"
        if comparison is not None and (guess := by_values(comparison)).cause in ("scale", "sign"):
            message += f" There, {guess.message}"
        yield Finding("batching", message, comparison=comparison)


def _stacked_cases(trial: Trial, point: Point) -> Iterator[Case]:
    """Batches of an example that has no leading axes, with its neighbours as the other rows.

    A neighbour may break a constraint that `backward` relies on, such as a sum of one. So these
    cases are only fit to be compared with their own rows.
    """
    layout = point.layout
    if layout is None or layout.leading or layout.missing:
        return
    if not rows_have_one_size(op_of(trial.subject), [Spec.of(x) for x in point.inputs]):
        return

    def runs(row: Arrays) -> bool:
        try:
            return all(np.isfinite(x).all() for x in point.results(point.run(row)) if x is not None)
        except Failure:
            return False

    for batched, rows in _batches(point):
        valid = [row if runs(row) else point.inputs for row in rows]
        yield Case(_stacked(batched, valid), f"a batch made from {point.case.label}")


def _batches(point: Point) -> Iterator[tuple[tuple[bool, ...], list[Arrays]]]:
    """Which inputs are batched, and rows near the point that differ in those inputs alone."""
    count = len(point.inputs)
    patterns = [(True,) * count] if count else []
    if count > 1:
        patterns += [tuple(i == j for j in range(count)) for i in range(min(count, 4))]
    if count > 2:
        patterns += [tuple(i != j for j in range(count)) for i in range(min(count, 4))]
    # A batch as long as an axis of the inputs hides mistakes that another length shows as errors.
    lengths = [3, 2] if not point.case.is_large else [2]
    for batched, length in zip(patterns * (1 + (count == 1)), itertools.cycle(lengths)):
        rows = [point.inputs, *(point.neighbour(f"row {k}") for k in range(1, length))]
        places = [i for i in range(count) if batched[i]]
        yield batched, [replaced(point.inputs, places, [row[i] for i in places]) for row in rows]


def _stacked(batched: Sequence[bool], rows: Sequence[Arrays]) -> tuple[Array, ...]:
    columns = zip(*rows, strict=True)
    return tuple(np.stack(xs) if b else xs[0] for xs, b in zip(columns, batched, strict=True))


def check_batch_hook(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.is_finite:
        return
    for batched, rows in _batches(point):
        try:
            calls = [point.run(row) for row in rows]
            if len({tuple(y.shape for y in call.outputs) for call in calls}) > 1:
                return
            results = [point.results(call) if point.pulls else list(call.outputs) for call in calls]
        except Failure:
            continue
        expected = [
            None if column[0] is None else np.stack(column) if stacked else np.asarray(sum(column))
            for column, stacked in zip(
                zip(*results, strict=True),
                [True] * len(point.outputs) + list(batched),
                strict=False,
            )
        ]
        in_axes = tuple(0 if b else None for b in batched)
        try:
            got = _by_vmap(trial, point, _stacked(batched, rows), in_axes, len(rows))
        except Failure as failure:
            yield Finding("batching", f"under vmap with in_axes {in_axes}, {failure}")
            return
        trial.checked["batch"] = None
        meaning = f"from the batch hook, with in_axes {in_axes}, differs from that of a loop."
        yield from _compared(trial, point, got, expected, meaning)


def _by_vmap(
    trial: Trial, point: Point, inputs: Arrays, in_axes: tuple[int | None, ...], length: int
) -> Cotangents:
    """The outputs as the hook gives them on plain arrays, then the gradients through it."""

    def mapped(*watched: Array) -> tuple[Array, ...]:
        given = replaced(inputs, point.wanted, watched)
        return hooks.as_tuple(vmap(op_of(trial.subject), in_axes)(*given))

    with calling("batch"):
        outputs = mapped()
        if not point.pulls:
            return outputs
        if [y.shape for y in outputs] != [(length, *y.shape) for y in point.outputs]:
            return [*outputs, *[None] * len(inputs)]
        _, pullback = vjp(mapped, *(inputs[i] for i in point.wanted))
        seeds = tuple(None if g is None else np.stack([g] * length) for g in point.cotangents)
        gradients = dict(zip(point.wanted, pullback(seeds), strict=True))
    return [*outputs, *map(gradients.get, range(len(inputs)))]
