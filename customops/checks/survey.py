"""The first pass: whether `forward` and `backward` run at all on each case."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, NotDifferentiableError
from .cases import Case
from .measures import largest
from .points import Point
from .report import Finding
from .subjects import Failure, OpSubject
from .trial import Trial

__all__: list[str] = []

_BROKEN_CONTRACTS = ("mutation", "shared_state")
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
                trial.note(_first_line(failure), point.case)
            elif failure.cause not in trial.findings:
                trial.apply(_backward_runs, [point])
        for j, refusal in point.refusals.items() if point in sound[-1:] else ():
            trial.note(f"output {j} has no derivative: {_first_line(refusal)}", point.case)
    return points, sound


def _forward_failed(trial: Trial, case: Case, failure: Failure, points: Sequence[Point]) -> None:
    ordinary = [point for point in points if point.case.kind == "ordinary"]
    dtypes = [x.dtype for x in case.inputs]
    refused = isinstance(failure.__cause__, InputError) and any(
        [x.dtype for x in point.inputs] == dtypes for point in ordinary
    )
    if failure.cause not in _BROKEN_CONTRACTS and (case.kind != "ordinary" or refused):
        if ordinary:
            trial.note(_first_line(failure), case)
        return
    finding = Finding(failure.cause, str(failure))
    layout = trial.subject.layout(case.inputs)
    if failure.cause == "raised" and layout is not None and layout.leading:
        alike = [p.layout for p in ordinary if [x.dtype for x in p.inputs] == dtypes]
        assert isinstance(trial.subject, OpSubject)
        if any(other and not other.leading for other in alike) and not trial.subject.plan.loops:
            advice = "\nThe hooks must handle leading axes, or set vectorized = False."
            finding = Finding("batching", finding.message + advice)
    trial.add(finding, case)


def _backward_runs(trial: Trial, point: Point) -> Iterator[Finding]:
    try:
        point.pulls  # noqa: B018
    except Failure as failure:
        if not _is_excused(point, failure):
            yield Finding(failure.cause, str(failure))


def _is_excused(point: Point, failure: Failure) -> bool:
    """Whether `backward` may raise here, since there may be no derivative to give."""
    if failure.cause != "raised" or point.case.kind == "ordinary":
        return False
    if isinstance(failure.__cause__, NotDifferentiableError) or not point.is_finite:
        return True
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


def _first_line(failure: Failure) -> str:
    return str(failure).splitlines()[0].rstrip(".")
