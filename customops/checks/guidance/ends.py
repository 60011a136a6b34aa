"""Points very near the ends of an input's domain, where ops clip and guard, and on those ends.

A correct formula may also cancel there, and a series or a solver may take for ever. So each end is
approached in stages, for as long as the op stays smooth and its work stays bounded.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ...core.arrays import Array
from ..inputs.points import Point, relative_noise
from ..measures import replaced
from ..subjects.subject import Arrays
from .guide import Guide, inside, is_scalar
from .special import ROUND

_DISTANCES = (6e-4, 3e-5, 6e-7, 6e-8)
"""As shares of the domain's width. Each lies just inside a round number at which an op may clip."""
_MOST_INPUTS = 3
_MOST_NOISE = 1e-7


def towards_ends(guide: Guide) -> Iterator[Point]:
    """An ordinary point, with one input at a time moved towards each end of its domain."""
    start = guide.start
    if start.precision.narrow or guide.accuracy.declared:
        return
    bounded = [i for i, d in guide.free.items() if d.kind in ("positive", "interval")]
    for i in bounded[:_MOST_INPUTS]:
        domain = guide.free[i]
        width = domain.high - domain.low if math.isfinite(domain.high - domain.low) else 1.0
        for end, inward in ((domain.low, width), (domain.high, -width)):
            if math.isfinite(end):
                yield from _approach(guide, i, end, inward)


def _approach(guide: Guide, index: int, end: float, inward: float) -> Iterator[Point]:
    start = guide.start
    rng, like, name = start.rng("ends"), start.inputs[index], start.subject.name(index)
    for distance in _DISTANCES:
        if abs(distance * inward) < 1e6 * start.unit * abs(end):
            return  # too few numbers lie between here and the end
        x = np.asarray(end + inward * distance * rng.uniform(1, 1.3, like.shape), like.dtype)
        inputs = replaced(start.inputs, [index], [x])
        point = guide.point(inputs, f"values of {name} near {end:g}", "end")
        if point is None or not _is_smooth(point, index):
            return
        point.case = point.case._replace(guided=not guide.is_generated)
        yield point
    if guide.source.is_plain:
        yield from _on_end(guide, index, end, f"{name} at {end:g}, where its domain ends")


def _on_end(guide: Guide, index: int, end: float, label: str) -> Iterator[Point]:
    """An end is closed if `forward` is finite there. Round numbers in other inputs matter most."""
    x = guide.base[index].copy()
    x.flat[0] = end
    base = replaced(guide.base, [index], [x])
    others = [i for i, d in guide.free.items() if i != index and is_scalar(d)][:2]
    values = [[v for v in ROUND if inside(guide.free[i], v)] for i in others]
    rows = [base] + [
        guide.with_values(dict(zip(others, row, strict=True)), base)
        for row in itertools.product(*values)
        if row
    ]
    rows = [*rows[: None if guide.is_elementwise else 3], *_corners(guide, base, index)]
    for case in guide.cases(rows, label):
        if point := guide.point(case.inputs, label, "closed"):
            yield point


def _corners(guide: Guide, base: Arrays, index: int) -> Iterator[Arrays]:
    """A target without a gradient, such as that of a log loss, is often on an end of its own."""
    for i, needed in enumerate(guide.start.needs):
        domain = guide.subject.domain(i)
        ends = domain.low, domain.high - domain.is_integer
        for end in filter(math.isfinite, () if needed or i == index else ends):
            if guide.is_generated and (guide.is_elementwise or base[i].shape == base[index].shape):
                target = base[i].copy()
                target.flat[0] = end
                yield replaced(base, [i], [target])


def _is_smooth(point: Point, index: int) -> bool:
    def results(inputs: tuple[Array, ...]) -> list[Array]:
        return [x for x in point.results(point.run(inputs)) if x is not None]

    if not point.is_finite or not point.has_finite_gradients:
        return False
    direction = {index: point.direction(point.rng("noise"), index)}
    found = relative_noise(lambda step: results(point.moved(direction, step)), 3e-3, quantile=1.0)
    return found is not None and found < _MOST_NOISE
