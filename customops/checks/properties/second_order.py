"""Second derivatives: the pullback is itself put through the check against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from ...core.arrays import Array
from ...core.errors import NotDifferentiableError
from ...core.op import domains
from ..diagnosis.mistakes import by_values
from ..findings import Finding
from ..inputs.cases import Case
from ..inputs.points import Point, of_kind
from ..measures import largest, replaced, typical
from ..numerics.rounding import first_difference
from ..subjects.failures import Failure
from ..subjects.subject import Arrays, Call, Can, Cotangents, Needs, Subject
from ..tolerances import Precision
from ..trial import Trial
from .gradients import check_gradients
from .large_steps import check_coarsely


class Gradient(Subject):
    """The gradients at a point, as a function of its inputs and then its cotangents."""

    noun = "second derivative"

    def __init__(self, point: Point) -> None:
        self._first, self._count = point.subject, len(point.inputs)
        # A rule such as 1 - tanh(x)**2 cancels, and its tail is a coarse staircase.
        self.negligible = 1e-3 * max(map(typical, point.outputs))
        self.words, self._precision = point.subject.words, point.precision
        self._wanted, self._needs = point.wanted, point.needs
        self._live = [g is not None for g in point.cotangents]

    def name(self, index: int) -> str:
        return self._first.name(index) if index < self._count else f"the {self.words.cotangent}"

    def domain(self, index: int) -> domains.Domain:
        return self._first.domain(index) if index < self._count else domains.real

    def precision(self, inputs: Arrays, outputs: Arrays) -> Precision:
        return self._precision

    def needs(self, inputs: Arrays) -> Needs:
        return (*self._needs, *[True] * sum(self._live))

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        call = self._first.run(inputs[: self._count], self._needs)
        cotangents = self._cotangents(inputs)
        if [y.shape for y, g in zip(call.outputs, self._live, strict=False) if g] != [
            g.shape for g in inputs[self._count :]
        ]:
            raise Failure("forward", "shape", "the outputs' shapes depend on the values.")
        gradients = call.pull(cotangents)
        return tuple(gradients[i] for i in self._wanted)

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        call = self._first.run_gradients(
            inputs[: self._count], self._needs, self._cotangents(inputs)
        )
        watched = [i for i, needed in enumerate(needs) if needed]
        return Call(call.outputs, lambda g: replaced([None] * len(inputs), watched, call.pull(g)))

    def _cotangents(self, inputs: Arrays) -> Cotangents:
        given = iter(inputs[self._count :])
        return [next(given) if live else None for live in self._live]


def check_second_order(trial: Trial, points: Sequence[Point]) -> None:
    """With `order=None` only ordinary points can fail the op. At the others it gets a note."""
    order = trial.subject.checks.order
    seconds: dict[Point, Point] = {}
    for point in filter(_is_fit, points):
        try:
            seconds[point] = _second(point)
        except Failure as failure:
            if point.case.kind != "ordinary" and seconds:
                trial.note(f"there is no second derivative: {_reason(failure)}", point.case)
            elif order == 2:
                trial.add(failure.finding("checks.order is 2, but "), point.case)
                return
            else:
                trial.note(f"second derivatives were not checked: {_reason(failure)}")
                return
    trial.apply(functools.partial(_traced_like_plain, seconds), of_kind(seconds, "ordinary"))
    if trial.findings or Can.BE_DIFFERENCED not in trial.subject.can:
        return

    strict = order == 2 or trial.options.strict
    binding = [s for s in seconds.values() if strict or _is_binding(s, trial.subject)]
    inner = Trial(trial.subject, trial.options._replace(rtol=trial.rtol))
    for group in filter(None, (binding, [s for s in seconds.values() if s not in binding])):
        inner.subject = group[0].subject
        check_gradients(inner, [second for second in group if not second.precision.half])
        if not inner.findings:
            inner.apply(check_coarsely, [second for second in group if second.precision.half])
        for cause, finding in inner.findings.items():
            if _is_noise(finding, group[0]):
                continue
            if group is not binding or (not strict and _is_within_solver_error(trial, finding)):
                trial.note(
                    " ".join(finding.message.splitlines())
                    + " With checks.order = 2 or strict=True this fails."
                )
                break
            if order is None:
                finding.message += f"\n{trial.subject.words.to_stop_at_first_order}"
            finding.inputs = finding.inputs[: len(points[0].inputs)]
            trial.findings.setdefault(cause, finding)
        if trial.findings:
            return
    if inner.compared:
        trial.checked["second derivatives"] = None


def _is_noise(finding: Finding, second: Point) -> bool:
    """Whether it is about the derivative of a gradient that is itself zero but for rounding."""
    if (found := finding.overview) is None or not np.isfinite(found.got).all():
        return False
    rounding = min(1e3 * second.unit, 1e-2) * min(max(map(largest, second.outputs)), 1)
    return max(largest(found.got), largest(found.expected)) < rounding


def _is_within_solver_error(trial: Trial, finding: Finding) -> bool:
    """Each derivative of an adaptive solver's result is much less exact than the one before."""
    found = finding.overview
    if trial.subject.checks.rtol is None or found is None or not np.isfinite(found.got).all():
        return False
    return largest(found.got - found.expected) < 0.1 * largest(found.expected)


def _is_binding(second: Point, subject: Subject) -> bool:
    """A kernel for narrow dtypes alone is seldom meant to be differentiated twice."""
    is_meant = subject.means_to_nest or not second.precision.narrow
    return second.case.kind in ("ordinary", "edge") and is_meant


def _second(point: Point) -> Point:
    cotangents = [g for g in point.cotangents if g is not None]
    case = Case((*point.inputs, *cotangents), point.case.label, point.case.kind)
    second = Point(Gradient(point), case, point.seed)
    second.pulls  # noqa: B018
    return second


def _traced_like_plain(
    seconds: dict[Point, Point], trial: Trial, point: Point
) -> Iterator[Finding]:
    try:
        traced = (seconds.get(point) or _second(point)).outputs
    except Failure:
        return
    got = replaced([None] * len(point.inputs), point.wanted, traced)
    rtol = 10 * trial.tolerance(point)
    found = first_difference(
        point, "the first-order rule", [*point.outputs, *got], point.results(), rtol
    )
    if found and found[1] and (point.precision.narrow or not point.is_ill_conditioned(rtol)):
        yield by_values(found[1]._replace(what=f"{point.subject.words.higher_order}, {found[0]}"))


def _reason(failure: Failure) -> str:
    error = failure.__cause__
    text = str(error if isinstance(error, NotDifferentiableError) else failure)
    return text.splitlines()[0].split(". ")[0].rstrip(".")


def _is_fit(point: Point) -> bool:
    return bool(point.pulls and point.case.size) and point.is_finite and point.has_finite_gradients
