"""The first pass: whether `forward` and `backward` run at all on each case."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, NotDifferentiableError
from . import remedies
from .cases import Case
from .measures import epsilon, largest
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
                trial.note(_first_line(failure), point.case)
            elif failure.cause not in trial.findings:
                trial.apply(_backward_runs, [point])
        for j, refusal in point.refusals.items() if point in sound[-1:] else ():
            trial.note(f"output {j} has no derivative: {_first_line(refusal)}", point.case)
    return points, sound


def _forward_failed(trial: Trial, case: Case, failure: Failure, points: Sequence[Point]) -> None:
    ordinary = [point for point in points if point.case.kind == "ordinary"]
    dtypes = [x.dtype for x in case.inputs]
    alike = [point for point in ordinary if [x.dtype for x in point.inputs] == dtypes]
    refused = isinstance(failure.__cause__, InputError) and alike
    if failure.cause not in _BROKEN_CONTRACTS and (case.kind != "ordinary" or refused):
        if ordinary:
            trial.note(_first_line(failure), case)
        return
    cause, remedy = failure.cause, ""
    if cause == "raised" and isinstance(trial.subject, OpSubject):
        layout = trial.subject.layout(case.inputs)
        unbatched = any(point.layout and not point.layout.leading for point in alike)
        if layout and layout.leading and unbatched and not trial.subject.settings.loops:
            cause, remedy = (
                "batching",
                "The hooks must handle leading axes, or set vectorized = False.",
            )
        elif ordinary and not alike and epsilon(case.inputs) > min(p.unit for p in ordinary):
            remedy = remedies.DOUBLE_PRECISION
        elif case.generated:
            remedy = remedies.for_generated_inputs(failure)
    trial.add(Finding(cause, f"{failure}\n{remedy}".rstrip()), case)


def _is_outside_domain(case: Case, failure: Failure, points: Sequence[Point]) -> bool:
    """Whether the op has a domain that it did not declare, so that no generated point is valid."""
    if not case.generated or case.kind != "ordinary":
        return False
    return remedies.is_bad_matrix(failure) or all(p.case.kind != "ordinary" for p in points)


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
