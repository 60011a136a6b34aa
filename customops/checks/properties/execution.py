"""The first pass: whether `forward` and `backward` run at all on each case."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError, LinAlgError, NotDifferentiableError
from ..diagnosis import remedies
from ..findings import CAUSES, Finding, Premise
from ..inputs.cases import Case, widened_case
from ..inputs.points import Point
from ..measures import largest
from ..subjects.failures import Failure
from ..subjects.ops import OpSubject
from ..subjects.subject import Can
from ..tolerances import precision_of
from ..trial import Trial

_NUMERICAL_ERRORS = (np.linalg.LinAlgError, RuntimeError, NotDifferentiableError)


def survey(trial: Trial, cases: Sequence[Case]) -> tuple[list[Point], list[Point]]:
    """The points at which `forward` runs, and those of them at which `backward` runs too."""
    points, failures = [], []
    for case in cases:
        try:
            points.append(trial.point(case))
        except Failure as failure:
            failures.append((case, failure))
    for case, problem in failures:
        _forward_failed(trial, case, problem, points)
    if trial.findings and any(_is_outside_domain(*failure, points) for failure in failures):
        return [], []

    sound = []
    for point in points:
        if not point.is_finite:
            advice = ". Declare its domain in checks" if point.case.kind == "ordinary" else ""
            trial.note(f"forward is not finite, or nearly overflows{advice}", point.case)
        try:
            if point.pulls or not point.is_differentiable:
                sound.append(point)
        except Failure as failure:
            if _is_excused(point, failure):
                trial.note(failure.headline, point.case)
            elif failure.cause not in trial.findings:
                trial.apply(backward_runs, [point])
        for j, refusal in point.refusals.items() if point in sound[-1:] else ():
            trial.note(f"output {j} has no derivative: {refusal.headline}", point.case)
    return points, sound


def note_allowed_writes(trial: Trial, points: Sequence[Point]) -> None:
    """Say whether an op that was given copies needed them."""
    subject = trial.subject
    if isinstance(subject, OpSubject) and subject.in_place is not None:
        try:
            Point(OpSubject(subject.in_place), points[0].case, points[0].seed).pulls  # noqa: B018
        except Failure as failure:
            trial.add(failure.finding(), points[0].case)


def choose_judged(trial: Trial, points: Sequence[Point]) -> None:
    """Differences are far sharper in double precision, so that is where they are taken."""
    trial.narrow = [
        p for p in points if precision_of(p.inputs).narrow and p.subject.widens(p.inputs)
    ]
    trial.judged = [point for point in points if point not in trial.narrow]
    if trial.given:
        trial.judged += survey(trial, [widened_case(point.case) for point in trial.narrow])[1]
    trial.judged.sort(key=lambda point: not point.case.sets_scale)
    for point in trial.judged:
        trial.accuracy(point)


def _forward_failed(trial: Trial, case: Case, failure: Failure, points: Sequence[Point]) -> None:
    ordinary = [point for point in points if point.case.kind == "ordinary"]
    dtypes = [x.dtype for x in case.inputs]
    alike = [point for point in ordinary if [x.dtype for x in point.inputs] == dtypes]
    refused = isinstance(failure.__cause__, InputError) and alike
    harmless = CAUSES[failure.cause].refutes > Premise.REPEATABLE
    if harmless and (case.kind != "ordinary" or refused):
        if ordinary:
            trial.note(failure.headline, case)
        return
    cause, remedy = failure.cause, ""
    if cause == "raised" and Can.RUN_HOOKS in trial.subject.can:
        layout = trial.subject.layout(case.inputs)
        unbatched = any(point.layout and not point.layout.leading for point in alike)
        if layout and layout.leading and unbatched and Can.TAKE_BATCHES in trial.subject.can:
            cause = "batching"
            remedy = "The hooks must handle leading axes, or set vectorized = False."
        elif (
            ordinary
            and not alike
            and precision_of(case.inputs) > min(p.precision for p in ordinary)
        ):
            remedy = remedies.DOUBLE_PRECISION
        elif case.generated:
            remedy = remedies.for_generated_inputs(failure)
    trial.add(Finding(cause, f"{failure}\n{remedy}".rstrip()), case)


def _is_outside_domain(case: Case, failure: Failure, points: Sequence[Point]) -> bool:
    """Whether the op has a domain that it did not declare, so that no generated point is valid."""
    if not case.generated or case.kind != "ordinary":
        return False
    return remedies.is_bad_matrix(failure) or all(p.case.kind != "ordinary" for p in points)


def backward_runs(trial: Trial, point: Point) -> Iterator[Finding]:
    try:
        point.pulls  # noqa: B018
    except Failure as failure:
        if not _is_excused(point, failure):
            yield failure.finding()


def _is_excused(point: Point, failure: Failure) -> bool:
    """Whether `backward` may raise here, since there may be no derivative to give."""
    if failure.cause != "raised" or point.case.kind == "ordinary":
        return False
    if isinstance(failure.__cause__, NotDifferentiableError) or not point.is_finite:
        return True
    if point.case.guided and isinstance(failure.__cause__, LinAlgError):
        return True  # one of our own routines refuses a singular matrix, and says so
    if point.case.kind == "edge" and not isinstance(failure.__cause__, np.linalg.LinAlgError):
        return False
    cotangents = point.random_cotangents(point.rng("cotangents"))

    def measure(gradients: list[Array]) -> Array:
        return np.concatenate([gradients[i].ravel() for i in point.wanted])

    try:
        nearby = measure(
            point.run(point.moved(point.random_direction(point.rng("nearby")), 1e-2)).pull(
                cotangents
            )
        )
    except Failure as again:
        # An adjoint solver may break down at extreme values. A typo in a branch is a fault.
        return again.hook == "forward" or isinstance(again.__cause__, _NUMERICAL_ERRORS)
    return point.unsteadiness(cotangents, measure, 1e-2 * largest(nearby))
