"""A wrong gradient as entries of the Jacobian, which a reader can work out by hand."""

from __future__ import annotations

import contextlib

import numpy as np

from ...core.arrays import Array
from ..findings import Comparison
from ..inputs import sampling
from ..inputs.points import Point
from ..measures import widened
from ..subjects.failures import Failure


def as_entries(point: Point, index: int, pull: int, comparison: Comparison) -> Comparison:
    """The comparison without its random cotangent, or else one that says that it has one."""
    is_real = all(x.dtype.kind != "c" for x in (*point.inputs, *point.outputs))
    found = None
    if is_real and np.any(comparison.excess > 1):
        with contextlib.suppress(Failure):
            found = _divided(point, index, pull, comparison) or _one_row(
                point, index, pull, comparison
            )
    return found or comparison._replace(what=f"{comparison.what}, for a random cotangent,")


def _divided(point: Point, index: int, pull: int, comparison: Comparison) -> Comparison | None:
    """Where each element affects one number alone, the cotangent is a mere factor."""
    x, live = point.inputs[index], [g for g in point.pulls[pull][0] if g is not None]
    rows = x.shape[: x.ndim - point.layout.input_ranks[index]] if point.layout else ()
    is_by_row = point.layout and live[0].shape == rows == point.layout.leading
    if len(live) != 1 or not (live[0].size == 1 or is_by_row):
        return None
    g = widened(live[0])
    g = g.reshape(()) if g.size == 1 else g.reshape(rows + (1,) * (x.ndim - len(rows)))
    _, witness, got, expected, tolerance = comparison
    return Comparison(
        comparison.what, witness, got / g + 0.0, expected / g + 0.0, tolerance / abs(g)
    )


def _one_row(point: Point, index: int, pull: int, comparison: Comparison) -> Comparison | None:
    """The row of the output that adds most to the worst element's error, found by halving."""
    at, x, cotangents = comparison.worst, point.inputs[index], point.pulls[pull][0]
    live = [j for j, g in enumerate(cotangents) if g is not None]
    weights = np.concatenate([widened(cotangents[j]).ravel() for j in live])
    starts = np.cumsum([0, *(point.outputs[j].size for j in live)])
    symmetric = sampling.is_symmetric(point.subject.domain(index), x)
    v = np.zeros(x.shape)
    v[at] = 1
    column = _column(
        point,
        live,
        {index: sampling.hermitian(v) if symmetric else v},
        point.steps[index][at],
        weights,
        comparison,
    )
    if column is None:
        return None
    call = point.run()

    def pulled(flat: Array) -> Array:
        parts = dict(zip(live, np.split(flat, starts[1:-1]), strict=True))
        given = [
            parts[j].reshape(y.shape).astype(y.dtype) if j in parts else None
            for j, y in enumerate(point.outputs)
        ]
        g = widened(call.pull(given)[index])
        return sampling.hermitian(g) if symmetric else g

    low, high, places = 0, weights.size, np.arange(weights.size)
    gap = comparison.got[at] - weights @ column
    while high - low > 1:
        middle = (low + high) // 2
        lower = weights * ((low <= places) & (places < middle))
        own = pulled(lower)[at] - lower @ column
        low, high, gap = (
            (middle, high, gap - own) if abs(gap - own) > abs(own) else (low, middle, own)
        )
    got, expected = pulled(1.0 * (places == low)), np.full(x.shape, np.nan)
    expected[at] = column[low]
    k = int(np.searchsorted(starts, low, "right")) - 1
    place = list(map(int, np.unravel_index(low - starts[k], point.outputs[live[k]].shape)))
    output = list(point.result_names())[live[k]]
    what = f"{comparison.what}, from {output}{f' at {place}' if place else ''} alone,"
    found = Comparison(what, comparison.witness, got, expected, comparison.tolerance)
    return found if found.excess[at] > 1 else None


def _column(
    point: Point,
    live: list[int],
    direction: dict[int, Array],
    unit: float,
    weights: Array,
    comparison: Comparison,
) -> Array | None:
    """The derivative of every output, from a step at which it adds up to the witness's value."""
    at = comparison.worst
    for step in unit * point.unit ** np.array([0.33, 0.2, 0.5]):
        ahead, behind = (
            [y.copy() for y in point.subject.value(point.moved(direction, h))]
            for h in (step, -step)
        )
        if not (point.fits(ahead) and point.fits(behind)):
            continue
        column = np.concatenate([(widened(ahead[j]) - behind[j]).ravel() for j in live]) / (
            2 * step
        )
        column = np.where(weights != 0, column, 0)
        if abs(weights @ column - comparison.expected[at]) <= comparison.tolerance[at]:
            return column
    return None
