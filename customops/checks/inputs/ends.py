"""Points very near the ends of an input's domain, where ops clip and guard.

A correct formula may also cancel there, and a series or a solver may take for ever. So each end is
approached in stages, for as long as the op stays smooth and quick.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

import numpy as np

from ...core.arrays import Array
from .cases import Case
from .points import Point, relative_noise

_DISTANCES = (6e-4, 3e-5, 6e-7, 6e-8)
"""As shares of the domain's width. Each lies just inside a round number at which an op may clip."""
_MOST_INPUTS = 3
_MOST_NOISE = 1e-7
_SLOW_SECONDS = 0.02


def near_ends(point: Point) -> Iterator[Point]:
    """An ordinary point, with one input at a time moved towards each end of its domain."""
    if point.precision.narrow or not point.is_differentiable:
        return
    bounded = [
        i
        for i in point.wanted
        if point.subject.domain(i).kind in ("positive", "interval")
        and point.inputs[i].dtype.kind == "f"
    ]
    for i in bounded[:_MOST_INPUTS]:
        domain = point.subject.domain(i)
        width = domain.high - domain.low if math.isfinite(domain.high - domain.low) else 1.0
        for end, inward in ((domain.low, width), (domain.high, -width)):
            if math.isfinite(end):
                yield from _approach(point, i, end, inward)


def _approach(start: Point, index: int, end: float, inward: float) -> Iterator[Point]:
    rng, like = start.rng("ends"), start.inputs[index]
    patience = _SLOW_SECONDS + 10 * _timed(start, start.case)[1]
    for distance in _DISTANCES:
        if abs(distance * inward) < 1e6 * start.unit * abs(end):
            return  # too few numbers lie between here and the end
        x = np.asarray(end + inward * distance * rng.uniform(1, 1.3, like.shape), like.dtype)
        inputs = tuple(x if i == index else y for i, y in enumerate(start.inputs))
        label = f"values of {start.subject.name(index)} near {end:g}"
        point, seconds = _timed(start, Case(inputs, label, "end"))
        if point is None or seconds > patience or not _is_smooth(point, index):
            return
        yield point


def _timed(start: Point, case: Case) -> tuple[Point | None, float]:
    began = time.thread_time()
    return start.beside(case), time.thread_time() - began


def _is_smooth(point: Point, index: int) -> bool:
    def results(inputs: tuple[Array, ...]) -> list[Array]:
        return [x for x in point.results(point.run(inputs)) if x is not None]

    if not point.is_finite or not point.has_finite_gradients:
        return False
    direction = {index: point.direction(point.rng("noise"), index)}
    found = relative_noise(lambda step: results(point.moved(direction, step)), 3e-3, quantile=1.0)
    return found is not None and found < _MOST_NOISE
