"""The gradients against differences over large steps, which also work in half precision.

They resolve an error that many elements share far better than small steps do in float32.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..diagnosis.mistakes import by_values, diagnose, factor_hint
from ..findings import Comparison, Finding
from ..inputs.cases import Case
from ..inputs.points import Point
from ..measures import finite_part, replaced, widened
from ..numerics.evidence import Evidence
from ..numerics.segments import Segments, Step, Style
from ..subjects.failures import Failure
from ..subjects.frameworks.base import native
from ..tolerances import precision_of
from ..trial import Trial

_WITNESS = "differences over large steps"
_MOST_ELEMENTS = 48
"""How many elements of a wrong gradient are worked out, to name the mistake."""
_ELEMENTS_TO_MOVE = 3_000_000
"""Over all the segments that sharpen one verdict."""


class _Part(NamedTuple):
    """Segments of one kind."""

    style: Style = "signed"
    among: Array = None
    where: str = ""


def check_large_steps(trial: Trial, point: Point) -> Iterator[Finding]:
    """In a wide dtype they are asked only about inputs that small steps could not judge."""
    is_usual = point.case.kind == "ordinary"
    for i in _real_inputs(point):
        if i in trial.referenced or (i in trial.compared and not point.precision.narrow):
            continue
        sharp = []
        for pull in range(len(point.pulls)):
            inquiry = _Inquiry(trial, point, i, pull, sharpen=is_usual and i not in trial.sharp)
            if finding := inquiry.finding(thorough=point.precision.narrow):
                yield finding
                return
            sharp.append(inquiry.is_sharp)
            if is_usual and not inquiry.is_sharp and i not in trial.sharp:
                trial.blurred[i] = inquiry.reason
        if all(sharp):
            trial.checked[_WITNESS] = None
            trial.sharp.add(i)
            trial.compared.add(i)
        elif i not in trial.sharp and point.precision.narrow and is_usual:
            trial.compared.discard(i)  # small steps alone would let an error of 1% pass


def check_coarsely(trial: Trial, point: Point) -> Iterator[Finding]:
    """A few segments for each input, which find only a clear error."""
    for i, pull in itertools.product(_real_inputs(point), range(len(point.pulls))):
        inquiry = _Inquiry(trial, point, i, pull, sharpen=False)
        if finding := inquiry.finding(thorough=False):
            yield finding
            return
        if inquiry.resolution < 0.1:
            trial.compared.add(i)


def glance_by_large_steps(trial: Trial, case: Case) -> None:
    """The quickest verdict, for a run that may not get much further."""
    with contextlib.suppress(Failure):  # the survey reports it
        point = trial.point(case)
        wanted = _real_inputs(point)
        trial.glanced = {i for i in point.wanted if point.inputs[i].size}, set()
        for i in wanted if native(trial.subject).reference is None else ():
            inquiries = [_Inquiry(trial, point, i, k, False) for k in range(len(point.pulls))]
            for inquiry in inquiries:
                if finding := inquiry.finding(thorough=False, hastily=True):
                    return trial.suspect(finding, case)
            if all(inquiry.is_sharp for inquiry in inquiries):
                trial.glanced[1].add(i)


def _real_inputs(point: Point) -> list[int]:
    live = [y for y, g in zip(point.outputs, point.cotangents, strict=False) if g is not None]
    if not live or any(y.dtype.kind == "c" for y in live):
        return []
    return [i for i in point.wanted if point.inputs[i].size and point.inputs[i].dtype.kind != "c"]


class _Inquiry:
    """One input's gradient for the outputs of one pull."""

    def __init__(self, trial: Trial, point: Point, index: int, pull: int, sharpen: bool) -> None:
        self._point, self._index, self._pull, self._sharpen = point, index, pull, sharpen
        self._precision = precision = point.precision
        if trial.rtol or point.case.kind != "ordinary":
            bias = max(precision.bias, 10 * trial.rtol if trial.rtol else 0.05)
            self._precision = precision._replace(
                bias=bias, resolution=max(precision.resolution, 3 * bias)
            )
        self._large, self._hastily = point.case.is_large, False
        self.resolution = math.inf
        self.reason = "the outputs are not smooth, or not finite, at any step"

    @property
    def is_sharp(self) -> bool:
        return self.resolution < self._precision.resolution

    def finding(self, thorough: bool = True, hastily: bool = False) -> Finding | None:
        point, self._hastily = self._point, hastily
        cotangents = point.pulls[self._pull][0]
        if not any(g is not None and g.size for g in cotangents):
            self.resolution = 0.0
            return None
        self._segments = Segments(point, self._index, self._pull)
        x, step = point.inputs[self._index], None
        for own in (True, False):
            is_enough = self.is_sharp if self._sharpen or hastily else self.resolution < 0.3
            is_covered = is_enough and (x.all() or not thorough)
            if not is_covered and (found := self._segments.best_step(own)):
                if finding := self._judged(found, _Part(), is_main=True):
                    return finding
                step = found if step is None or self._is_best else step
        if step is None or not thorough:
            return None
        findings = (self._judged(step, part) for part in self._parts())
        return next(filter(None, findings), None) or self._not_finite(step)

    def _parts(self) -> Iterator[_Part]:
        """A fault in a few elements is lost among all, so the usual places are tried alone."""
        point, x = self._point, self._point.inputs[self._index]
        yield from (_Part("positive"), _Part("aligned"), _Part("still"))
        if x.size < 16 or point.case.kind not in ("ordinary", "edge"):
            return
        zero = point.pulls[self._pull][1][self._index] == 0
        if zero.any() and not zero.all():
            yield _Part(among=zero, where=" where it is zero")
        ends = np.zeros((x.ndim, *x.shape), bool)
        for axis in range(x.ndim):
            np.moveaxis(ends[axis], axis, 0)[-1] = x.shape[axis] > 3
        if self._large:
            yield _Part(among=ends.any(axis=0), where=" at the ends of its axes")
            return
        for axis in (axis for axis in range(x.ndim) if x.shape[axis] > 3):
            yield _Part(among=ends[axis], where=f" at the last index of axis {axis}")
            yield _Part(among=np.flip(ends[axis], axis), where=f" at index 0 of axis {axis}")
        values, name = widened(x), point.subject.name(self._index)
        low, high = np.quantile(finite_part(values), [0.03, 0.97])
        yield _Part(among=values <= low, where=f" where {name} is at most {low:.3g}")
        yield _Part(among=values >= high, where=f" where {name} is at least {high:.3g}")

    def _judged(self, step: Step, part: _Part, is_main: bool = False) -> Finding | None:
        evidence = self._gathered(step, part, is_main)
        if evidence.is_wrong and not evidence.claim.any() and self._is_staircase(step):
            self._is_best, self.reason = True, "its outputs are a staircase, as rounded ones are"
            if self._point.unit == precision_of(self._point.inputs).unit:
                self.resolution = 0.0
            return None
        if evidence.is_wrong or (self._hastily and evidence.is_blatant):
            if self._is_only_rounding(evidence, step):
                self._is_best, self.resolution = True, 0.0
                return None
            shorter = Evidence(self._precision)
            for _ in range(0 if self._hastily else 3 if self._large else 6):
                if measured := self._segments.measure(step._replace(size=step.size / 4), *part[:2]):
                    shorter.add(measured)
            if not shorter.contradicts(evidence):
                return self._explained(evidence, step, part)
            evidence = shorter
        if is_main:
            resolution = 0.0 if self._is_nothing(evidence, step) else evidence.resolution
            self._is_best = resolution <= self.resolution
            self.resolution = min(self.resolution, resolution)
            self.reason = "rounding hides its effect on the outputs"
            if self.resolution < 0.5:
                self.reason = f"rounding leaves an error of {self.resolution:.2%} possible"
        return None

    def _gathered(self, step: Step, part: _Part, is_main: bool) -> Evidence:
        evidence = Evidence(self._precision)
        affordable = min(max(_ELEMENTS_TO_MOVE // self._point.case.size, 6), 160)
        most = affordable if self._sharpen or self._hastily else 2
        for count in range(1, max(most, 6 if self._large else 10) + 1):
            if measured := self._segments.measure(step, *part[:2]):
                evidence.add(measured)
            if evidence.is_wrong or (self._hastily and evidence.is_blatant):
                break
            # The error falls with the root of the count, so some cases cannot get there.
            reachable = (
                evidence.resolution * math.sqrt(count / most) < 2 * self._precision.resolution
            )
            wants_more = (
                is_main and count < most and not evidence.is_sharp and (reachable or count < 3)
            )
            if not (wants_more or evidence.is_suspect):
                break
        return evidence

    def _is_staircase(self, step: Step) -> bool:
        """Treads that are narrower than the input's rounding show in double precision alone."""
        point, index = self._point, self._index
        if self._segments.is_staircase(step):
            return True
        wide = [widened(x) for x in point.inputs]
        try:
            here, *sides = (
                point.subject.value(replaced(wide, [index], [np.asarray(k * wide[index])]))
                for k in (1, 1 - 1e-5, 1 + 1e-5)
            )
            far = point.subject.value(replaced(wide, [index], [np.asarray(1.3 * wide[index])]))
        except Failure:
            return False
        if precision_of(here).narrow or not all(map(point.fits, (here, far, *sides))):
            return False
        groups = list(zip(here, far, *sides, strict=True))
        moving = sum(np.count_nonzero(y != z) for y, z, _, _ in groups)
        sloped = sum(np.count_nonzero((y != a) & (y != b)) for y, _, a, b in groups)
        return bool(2 * sloped < moving)

    def _is_only_rounding(self, evidence: Evidence, step: Step) -> bool:
        """Where an input has no effect, the few outputs that seem to move have rounded smoothly.

        In a narrow dtype, a few that do move could hide among the rounding of the rest. So there
        the gradient has to be rounding too, which one that was left out is not.
        """
        if self._precision.half or (self._precision.narrow and not evidence.claim.any()):
            return False
        is_faint = bool(np.all(abs(evidence.claim) < evidence.noise))
        return is_faint and self._segments.has_no_effect(step)

    def _is_nothing(self, evidence: Evidence, step: Step) -> bool:
        """Whether the input has no effect, and its gradient is zero but for rounding."""
        if evidence.resolution < 0.3 or evidence.is_wrong:
            return False
        return self._segments.has_no_effect(step)

    def _not_finite(self, step: Step) -> Finding | None:
        point, index = self._point, self._index
        gradient = widened(point.pulls[self._pull][1][index])
        broken = np.flatnonzero(~np.isfinite(gradient) & np.isfinite(point.inputs[index]))
        if not broken.size or not point.is_finite or point.case.kind == "extreme":
            return None
        comparison = self._elements(step, broken[:4])
        if not np.any(comparison.excess > 1):
            return None
        return by_values(comparison, point.inputs[index], point.subject.name(index))

    def _elements(self, step: Step, elements: Array) -> Comparison:
        point, index = self._point, self._index
        got = widened(point.pulls[self._pull][1][index])
        expected, tolerance = np.full(got.shape, np.nan), np.zeros(got.shape)
        for k in elements:
            own = step if point.inputs[index].flat[k] else Step(step.size / 2, False)
            expected.flat[k], tolerance.flat[k] = self._segments.slope(own, int(k))
        return Comparison(point.subject.gradient_name(index), _WITNESS, got, expected, tolerance)

    def _explained(self, evidence: Evidence, step: Step, part: _Part) -> Finding:
        point, index = self._point, self._index
        what = point.subject.gradient_name(index)
        if len(point.pulls) > 1:
            live = [j for j, g in enumerate(point.pulls[self._pull][0]) if g is not None]
            what += f" from output {', '.join(map(str, live))}"
        pool = (
            np.arange(point.inputs[index].size)
            if part.among is None
            else np.flatnonzero(part.among)
        )
        count = 0 if self._hastily else 2 if self._large else _MOST_ELEMENTS
        elements = np.unique(pool[np.linspace(0, len(pool) - 1, count).astype(int)])
        comparison = self._elements(step, elements)
        shown = comparison if np.any(comparison.excess > 1) else None
        named = shown and diagnose(point, index, self._pull, shown)
        if named and len(elements) < point.inputs[index].size:
            named.message = named.message.replace("] alone", f"], of {len(elements)} compared")
        if named and named.cause in ("ignores_cotangent", "swapped", "transpose", "zero"):
            return named
        if not evidence.claim.any():
            message = f"{what} is zero{part.where.removesuffix(' where it is zero')}"
            return Finding("zero", f"{message}, but the true one is not.", comparison=shown)
        ratio, error, _ = evidence.ratio
        factor, error = 1 / ratio, error / ratio**2
        is_shared = evidence.is_proportional and part.style == "signed"
        if is_shared and shown and np.nanmax(shown.excess) > 3:
            # Single elements may show that only some are wrong.
            after, before = (np.nansum(abs(shown.got / k - shown.expected)) for k in (factor, 1))
            is_shared = after < before / 2
        if is_shared and abs(factor + 1) < 4 * error + self._precision.bias:
            return Finding("sign", f"{what} has the wrong sign{part.where}.", comparison=shown)
        if is_shared and (named is None or named.cause == "scale" or abs(factor - 1) < 0.2):
            digits = min(max(1 - math.floor(math.log10(error / abs(factor))), 2), 6)
            message = f"{what} is {factor:.{digits}g} times the true one{part.where}"
            hint = factor_hint(
                point, index, factor, 3 * error / abs(factor) + self._precision.bias / 4
            )
            return Finding("scale", f"{message}{hint}.", comparison=shown)
        if named and named.cause != "mismatch":
            return named
        noun = point.subject.words.cotangent
        when = {
            "positive": f" for a positive {noun}, so a term such as its mean may be missing",
            "aligned": f" for a {noun} with the output's signs, so a term may be missing",
            "still": " for outputs that do not depend on it",
        }.get(part.style, "")
        gap = (
            np.median(
                abs(evidence.claim - evidence.change) / (abs(evidence.claim) + abs(evidence.change))
            )
            * 2
        )
        message = (
            f"{what} differs from that of {_WITNESS}{part.where}{when} (by {gap:.2%} along them)."
        )
        return Finding("mismatch", message, comparison=shown)
