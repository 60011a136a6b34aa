"""Running the table of checks over some subjects, and what their results add up to."""

from __future__ import annotations

import contextlib
import itertools
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..diagnosis import outside_state
from ..findings import CAUSES, ranked
from ..inputs.cases import Case
from ..properties.execution import survey
from ..report import Report
from ..subjects.subject import Can
from ..trial import Trial
from .table import TABLE


def run(trials: Mapping[Trial, Sequence[Case]]) -> None:
    """Each check goes over all the subjects before the next one starts."""
    remembered = [outside_state.snapshot(trial.subject) for trial in trials]
    for trial, cases in trials.items():
        trial.points, trial.sound = survey(trial, cases)
    for check, trial in itertools.product(TABLE, trials):
        applies = check.needs in trial.subject.can and trial.holds(check.assumes)
        if applies and (points := check.points(trial)):
            check.run(trial, points)
    for trial, before in zip(trials, remembered, strict=True):
        outside_state.blame(trial.subject, before, trial.findings)
        if any(CAUSES[cause].explains for cause in trial.findings):
            trial.findings.pop("mismatch", None)
        for finding in trial.findings.values():
            finding.op = trial.subject.title


def summarized(name: str, trials: Sequence[Trial], start: float) -> Report:
    """The Report of finished trials, which began when the performance counter stood at `start`."""
    findings = ranked(finding for trial in trials for finding in trial.findings.values())
    decided = [_is_decided(trial) for trial in trials if not trial.findings]
    return Report(
        name,
        "failed" if findings else "passed" if all(decided) else "inconclusive",
        findings,
        _notes(trials),
        trials[0].options.seed,
        list(dict.fromkeys(check for trial in trials for check in trial.checked)),
        cases=sum(len(trial.points) for trial in trials),
        seconds=time.perf_counter() - start,
    )


def _is_decided(trial: Trial) -> bool:
    """Whether enough was compared for a pass. What was not becomes the first note."""
    if (gap := _not_compared(trial)) and trial.points:
        trial.notes = {gap: [], **trial.notes}
    return not gap or bool(trial.given and trial.compared)


def _not_compared(trial: Trial) -> str | None:
    subject = trial.subject
    differentiable = [point for point in trial.judged if point.is_differentiable]
    if not differentiable:
        finite = any(point.is_finite for point in trial.judged)
        if finite and trial.checked.keys() & {"JAX", "infer_outputs"}:
            return None
        return "the op has no derivative, and nothing else could be compared"
    wanted = {i for point in differentiable for i in point.wanted if point.inputs[i].size}
    if wanted and wanted <= trial.compared:
        return None
    missing = " and ".join(map(subject.name, sorted(wanted - trial.compared)))
    reason = "finite differences could not judge it"
    if Can.BE_DIFFERENCED not in subject.can:
        reason = "only a reference can judge a surrogate gradient"
    elif Can.RUN_HOOKS in subject.can:
        reason = "neither finite differences nor JAX could judge it"
    return f"the gradient for {missing or 'an empty input'} was not compared: {reason}"


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Extreme inputs make hooks warn, and that says nothing about their derivatives."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _notes(trials: Sequence[Trial]) -> list[str]:
    """Each note once. One that is not about all variants names its own."""
    texts = [list(trial.note_texts()) for trial in trials]
    notes = [
        note if all(note in other for other in texts) else f"{trial.subject.title}: {note}"
        for trial, own in zip(trials, texts, strict=True)
        for note in own
    ]
    return list(dict.fromkeys(notes))
