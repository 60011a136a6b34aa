"""A verdict on the gradients from a dozen calls, for a run that may not get much further.

The full search estimates its error from some forty calls for each dispute. Here a gradient is wrong
only if steps of very different lengths agree with each other and not with it.
"""

from __future__ import annotations

import contextlib
import itertools

import numpy as np

from ...core.arrays import Array
from ..diagnosis.mistakes import by_values
from ..findings import Comparison, Finding
from ..inputs.cases import Case, widened_case
from ..inputs.points import Direction, Point
from ..measures import finite_part, typical
from ..numerics.accuracy import Accuracy
from ..numerics.directional import Rows
from ..numerics.search import WITNESS
from ..subjects.failures import Failure
from ..subjects.subject import Can
from ..tolerances import precision_of
from ..trial import Trial
from .large_steps import glance_by_large_steps

_MOST_ALONE = 4
"""Beyond this many inputs, they move together first."""


def glance(trial: Trial, case: Case) -> None:
    """What it finds stands only if the run is cut short, since the full search says more."""
    if Can.BE_DIFFERENCED not in trial.subject.can:
        return
    if Can.RUN_NATIVELY in trial.subject.can:  # its dtype says too little about its rounding
        return glance_by_large_steps(trial, case)
    if precision_of(case.inputs).narrow and trial.subject.widens(case.inputs):
        case = widened_case(case)
    with contextlib.suppress(Failure):  # the survey reports it
        point = trial.point(case)
        if not point.is_finite or point.precision.half or not point.pulls:
            return
        wanted = [i for i in point.wanted if point.inputs[i].size]
        trial.glanced = set(wanted), set()
        if len(wanted) > _MOST_ALONE and _Slope(trial, point, wanted, 0).agrees():
            trial.glanced[1].update(wanted)
            return
        for i in wanted:
            slope = _Slope(trial, point, [i], 0)
            if slope.agrees():
                trial.glanced[1].add(i)
            elif finding := _finding(trial, slope, i):
                trial.suspect(finding, case)
                return


class _Slope:
    """The slope along a random direction in each cell: as claimed, and by central differences."""

    def __init__(self, trial: Trial, point: Point, moving: list[int], draw: int) -> None:
        self.point, self.rtol = point, trial.rtol or point.precision.rtol
        accuracy = Accuracy(self.rtol, trial.rtol is not None, point.unit, [], [], [], [])
        self.rows = Rows(point, accuracy, moving[0] if len(moving) == 1 else None)
        rng = point.rng(f"glance {moving} {draw}")
        self.direction: Direction = {i: self._direction(rng, i, len(moving)) for i in moving}
        self.claim = self.rows.claims(self.direction)
        self.scale = abs(finite_part(self.claim)) + typical(self.claim)
        self.steps = np.geomspace(point.unit ** (1 / 3), 0.1 if point.precision.narrow else 0.01, 3)
        self.estimates: list[Array] = []
        self.bend: Array = None

    def _direction(self, rng: np.random.Generator, index: int, count: int) -> Array:
        """Among several inputs, one with a large effect must not drown the others."""
        v = self.point.direction(rng, index)
        if count == 1:
            return v
        effects = [
            typical(self.point.pulls[0][1][i] * self.point.steps[i]) for i in self.point.wanted
        ]
        own = effects[self.point.wanted.index(index)]
        return v * max(min(filter(None, effects)) / own, 1e-3) if own else v

    def refine(self) -> Array:
        step = self.steps[len(self.estimates)]
        ahead, behind = (self.rows.change(self.direction, h) for h in (step, -step))
        if not self.estimates:
            self.bend = abs(ahead + behind) / step
        self.estimates.append((ahead - behind) / (2 * step))
        return self.estimates[-1]

    def agrees(self) -> bool:
        """Whether each cell agrees at some step. A slope of zero everywhere shows nothing."""
        close = max(self.rtol, 1e-4) * (10 if self.rows.accuracy.declared else 1) * self.scale
        agreed = np.zeros(self.claim.size, bool)
        while len(self.estimates) < len(self.steps) and not agreed.all():
            agreed |= abs(self.refine() - self.claim) <= close
        noise = self.rows.noise / self.steps[-1]
        return bool(agreed.all() and np.any(noise < 1e-2 * self.scale))

    def contradiction(self) -> tuple[Array, Array]:
        """The slope on which two neighbouring steps agree, or NaN, and its tolerance."""
        gaps = np.nan_to_num(abs(np.array(self.estimates) - self.claim), nan=np.inf)
        found, error = np.full(self.claim.size, np.nan), np.zeros(self.claim.size)
        for k, (fine, coarse) in reversed(list(enumerate(itertools.pairwise(self.estimates)))):
            spread = abs(fine - coarse) + self.rows.noise / self.steps[k]
            sure = (10 * spread < gaps[k]) & (3 * gaps.min(axis=0) > gaps[k])
            sure &= (4 * self.bend < gaps[k]) & (fine != 0)
            found, error = np.where(sure, fine, found), np.where(sure, spread, error)
        slack = 50 if self.rows.accuracy.declared else 2
        return found, 3 * error + slack * self.rtol * (abs(finite_part(found)) + typical(found))


def _finding(trial: Trial, slope: _Slope, index: int) -> Finding | None:
    point, rows = slope.point, slope.rows
    expected, tolerance = slope.contradiction()
    what = f"for a random direction and cotangent, {point.subject.gradient_name(index)}"
    comparison = Comparison(what, WITNESS, slope.claim, expected, tolerance)
    if not np.any(comparison.excess > 1):
        return None
    # A kink or a fast oscillation shows in the gradients beside the point.
    pull, row = divmod(comparison.worst[0], rows.count)
    call = point.run(point.moved(point.random_direction(point.rng("glance")), slope.steps[0]))
    beside = rows.claim(call.pull(point.pulls[pull][0]), slope.direction)[row]
    claim, true = slope.claim[comparison.worst], expected[comparison.worst]
    if abs(beside - claim) > abs(claim - true) / 4:
        return None
    if np.sum(comparison.excess > 1) == 1:  # one number cannot show a factor
        other = _Slope(trial, point, [index], 1)
        more = other.claim, other.refine(), tolerance
        comparison = Comparison(what, WITNESS, *map(np.append, comparison[2:], more))
    return by_values(comparison)
