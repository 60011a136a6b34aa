"""Running the table of checks over some subjects, within the time that they are given."""

from __future__ import annotations

import contextlib
import functools
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...core.calling.vetting import unvetted
from ..diagnosis import outside_state
from ..findings import CAUSES
from ..inputs.cases import Case
from ..properties.execution import survey
from ..properties.glance import glance
from ..subjects.clock import Clock, OutOfTime
from ..tolerances import precision_of
from ..trial import Trial
from . import progress
from .table import TABLE, Check
from .verdict import summarized

_CALLS_OF_A_FULL_RUN = 3000
_LEADING_VARIANTS = 3
_STATUS_SECONDS = 0.25


def run(trials: Mapping[Trial, Sequence[Case]], start: float | None = None) -> None:
    """Any budget counts from `start`, a reading of the performance counter, or else from now."""
    remembered = [outside_state.snapshot(trial.subject) for trial in trials]
    leading = np.linspace(0, len(trials) - 1, _LEADING_VARIANTS).round()
    for number, trial in enumerate(trials):
        trial.leads = number in leading
    _Run(trials, start or time.perf_counter()).finish()
    for trial, before in zip(trials, remembered, strict=True):
        outside_state.blame(trial.subject, before, trial.findings)
        if trial.is_unsettled:
            trial.findings = {finding.cause: finding for finding in trial.suspicions[:1]}
        for cause in trial.findings.keys() & trial.subject.allowed:
            trial.excuse(trial.findings.pop(cause))
        if any(CAUSES[cause].explains for cause in [*trial.findings, *trial.excused]):
            trial.findings.pop("mismatch", None)
        for finding in trial.findings.values():
            finding.op = finding.op or trial.subject.title


class _Run:
    """Each check goes over all the subjects before the next one starts.

    If the budget is too short for that, rounds over a few telling cases come first.
    """

    def __init__(self, trials: Mapping[Trial, Sequence[Case]], start: float) -> None:
        self._trials, self._first = trials, next(iter(trials))
        self._clock = Clock(self._first.options.budget, start, self._tell)
        self._listener = progress.listener()
        self._doing, self._told, self._told_at = "", 0, start

    def finish(self) -> None:
        for trial in self._trials:
            trial.left_out = list(dict.fromkeys(row.name for row in TABLE if _fits(row, trial)))
        with (
            contextlib.closing(self._listener),
            progress.heard_by(progress.Listener()),  # a hook may verify something itself
            contextlib.suppress(OutOfTime),
            self._clock.running(),
            unvetted(),
        ):
            if self._first.options.budget or self._listener.keeps_results:
                for trial, cases in self._trials.items():
                    self._doing = f"{trial.subject.title}: a first look"
                    for case in _telling(cases)[:1]:
                        glance(trial, case)
            for count in (1, 8):
                needed = _CALLS_OF_A_FULL_RUN * len(self._trials) * self._clock.longest
                if self._clock.remaining < needed and max(map(len, self._trials.values())) > count:
                    self._round(count)
                    if any(trial.findings for trial in self._trials):
                        return
            self._round(None)

    def _round(self, count: int | None) -> None:
        for trial, cases in self._trials.items():
            self._doing = f"{trial.subject.title}: first calls"
            trial.guide = None
            trial.points, trial.sound = survey(trial, _telling(cases)[:count] if count else cases)
        urgent = count or self._clock.remaining < _CALLS_OF_A_FULL_RUN * self._clock.longest
        for check in sorted(TABLE, key=lambda row: row.urgency) if urgent else TABLE:
            for trial in self._trials:
                if _fits(check, trial) and not (count and check.thorough):
                    self._check(check, trial, is_last=not count)

    def _check(self, check: Check, trial: Trial, is_last: bool) -> None:
        self._doing = f"{trial.subject.title}: {check.name}"
        if trial.holds(check.assumes) and (points := check.points(trial)):
            if self._clock.remaining < check.overhead():
                return
            check.run(trial, points)
        if is_last and check.name in trial.left_out:
            trial.left_out.remove(check.name)

    def _tell(self) -> None:
        now, trials, start = time.perf_counter(), list(self._trials), self._clock.start
        if now - self._told_at > _STATUS_SECONDS:
            self._told_at = now
            self._listener.status(f"{self._doing}, {self._clock.calls} calls", now - start)
        if self._listener.keeps_results:
            news = sum(len(t.findings) + len(t.suspicions) + len(t.checked) for t in trials)
            if news != self._told:
                self._told = news
                self._listener.result(functools.partial(summarized, "", trials, start))


def _fits(check: Check, trial: Trial) -> bool:
    return check.needs in trial.subject.can and bool(check.is_asked(trial))


def _telling(cases: Sequence[Case]) -> list[Case]:
    """Ordinary values in the widest dtype, then the kinds that are tried everywhere, then all."""
    return sorted(
        cases,
        key=lambda case: (
            precision_of(case.inputs),
            not case.sets_scale,
            not case.second_order,
            case.kind != "ordinary",
        ),
    )


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Extreme inputs make hooks warn, and that says nothing about their derivatives."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
