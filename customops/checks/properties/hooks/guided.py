"""The gradient at the inputs that the op singles out, and the lines that no input reached."""

from __future__ import annotations

import contextlib
import itertools
import linecache
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ...guidance.ends import towards_ends
from ...guidance.guide import Guide
from ...guidance.labels import emptied_points, label_cases
from ...guidance.lines import Follower, TooMuchWork, lines_of
from ...guidance.sizes import long_cases
from ...guidance.special import special_cases, tiny_cases
from ...guidance.thresholds import threshold_cases
from ...inputs.cases import Case
from ...inputs.points import Point
from ...subjects.failures import Failure
from ...subjects.subject import Can
from ...trial import Trial
from ..execution import backward_runs
from ..gradients import check_gradients
from ..kinks import check_kinks, screening


def check_ends(trial: Trial, guide: Guide) -> None:
    _judge(trial, towards_ends(guide), "domain ends")


def check_special_points(trial: Trial, guide: Guide) -> None:
    tiny = () if guide.accuracy.declared else tiny_cases(guide)
    cases = [*special_cases(guide), *label_cases(guide), *tiny]
    points = itertools.chain(_points(trial, guide, cases), emptied_points(guide))
    _judge(trial, points, "special points")
    for i in guide.refused:
        trial.note(
            f"the gradient is wrong for some values of {trial.subject.name(i)} that are unlike the "
            "examples', at which forward is finite. If the op is meant for those, add an example"
        )


def check_thresholds(trial: Trial, guide: Guide) -> None:
    _judge(trial, _points(trial, guide, threshold_cases(guide)), "thresholds")


def check_long_axes(trial: Trial, guide: Guide) -> None:
    for point in _points(trial, guide, long_cases(guide)):
        if not trial.findings:
            _judge(trial, [point], "long axes")


def guided(check: Callable[[Trial, Guide], None]) -> Callable[[Trial, Sequence[Point]], None]:
    """A check that starts from the first of some ordinary points that suits."""

    def run(trial: Trial, points: Sequence[Point]) -> None:
        signature = trial.subject.signature
        is_cheap = check is check_ends and points[0].case.generated
        if not (
            trial.leads
            or is_cheap
            or (signature and signature.elementwise and check is not check_long_axes)
        ):
            return
        if trial.guide is None and (start := next(filter(Guide.suits, points), None)):
            trial.guide = Guide(start, trial.accuracy(start), trial.source, trial.reached)
        if trial.guide is not None:
            try:
                with trial.guide.supervised():
                    check(trial, trial.guide)
            except TooMuchWork:
                trial.note("a hook did not end beside an unusual input, so others were left out")

    return run


def _points(trial: Trial, guide: Guide, cases: Iterable[Case]) -> Iterator[Point]:
    """`forward` may refuse any of these. If it refuses a batch, parts of that are tried."""
    seen = set()
    for case in cases:
        key = hash(tuple((x.shape, x.tobytes()) for x in case.inputs))
        if key in seen:
            continue
        seen.add(key)
        point = None
        try:
            with guide.bounded():
                point = trial.point(case)
                point.pulls  # noqa: B018
        except Failure as failure:
            if point is not None and failure.hook == "backward":
                trial.apply(backward_runs, [point])
            elif guide.is_elementwise and 1 < case.inputs[0].size < 1000:
                parts = zip(*(np.array_split(x, 6) for x in case.inputs), strict=True)
                found = (guide.point(part, case.label, case.kind) for part in parts if part[0].size)
                yield from filter(None, found)
        else:
            yield point


def _judge(trial: Trial, points: Iterable[Point], name: str) -> None:
    """Differences are left out where they cannot converge, or have nothing to add."""
    smooth, kinked = [], []
    for point in points:
        trial.guided += 1
        trial.checked[name] = None
        kind, is_elementwise = point.case.kind, point.layout and not any(point.layout.input_ranks)
        if not point.pulls or not any(mask.any() for mask in point.usable):
            continue
        if kind in ("edge", "end") or (kind == "special" and is_elementwise):
            smooth.append(point)
            kinked += [point] * (kind == "special")
        elif kind == "closed":
            kinked.append(point)
        else:
            found = screening(point, trial.accuracy(point), 1e-5 if kind == "minute" else None)
            if kind == "minute":
                smooth += [point] * bool(np.any(found.suspect & ~found.kinked))
            else:
                smooth += [point] * (not found.kinked.all())
                kinked += [point] * bool(found.suspect.any())
    if smooth:
        check_gradients(trial, smooth)
    if not trial.findings:
        trial.apply(check_kinks, kinked)


def note_unreached_lines(trial: Trial, points: Sequence[Point]) -> None:
    """Calls are repeated under a tracer only for as long as some line is missing."""
    source = trial.source
    lines = {line for code in source.hooks for line in lines_of(code)}
    for call in _calls(trial, points):
        if lines <= trial.reached:
            break
        follower = Follower(source.hooks, trial.reached.add, math.inf)
        with contextlib.suppress(Failure), follower.following():
            call()
    trial.unreached = {
        (code.co_filename, number): (
            f"no input reached line {number} of {code.co_filename}, in {source.hooks[code]}: "
            f"{linecache.getline(code.co_filename, number).strip()}"
        ).rstrip(": ")
        for code, number in lines
        if not any(
            (other, number) in trial.reached
            for other in source.hooks
            if other.co_filename == code.co_filename
        )
    }


def _calls(trial: Trial, points: Sequence[Point]) -> Iterator[Callable[[], object]]:
    """The calls that the other checks have made, in kind."""
    subject = trial.subject
    for point in points[:1]:
        yield point.results
        yield lambda: subject.value(point.inputs)  # noqa: B023
        for i, (cotangents, _) in itertools.product(point.wanted, point.pulls):
            needs = tuple(k == i for k in range(len(point.inputs)))
            yield lambda: subject.run(point.inputs, needs).pull(cotangents)  # noqa: B023
        if Can.NEST in subject.can and point.pulls and not point.case.is_large:
            yield lambda: subject.run_gradients(point.inputs, point.needs, point.cotangents)  # noqa: B023
    yield from (point.results for point in points[1:])
