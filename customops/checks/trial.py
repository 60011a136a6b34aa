"""The state of one verification, and how a check is run over its points."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .diagnosis import shrinking
from .findings import CAUSES, Finding, Premise
from .guidance.guide import Guide
from .guidance.lines import Line
from .guidance.source import Source
from .inputs.cases import Case
from .inputs.points import Point
from .numerics.accuracy import Accuracy
from .subjects.failures import Failure
from .subjects.ops import op_of
from .subjects.subject import Subject

PointCheck = Callable[["Trial", Point], Iterable[Finding]]
"""It depends on one point and the seed alone, so that it can be run again on smaller ones."""


class Options(NamedTuple):
    """The caller's choices."""

    seed: int = 0
    rtol: float | None = None
    bridges: bool = False
    budget: float | None = None
    strict: bool = False
    allow: tuple[str, ...] = ()
    under: tuple[str, ...] = ()

    def arguments(self) -> list[str]:
        """As code: the seed, and the others that were set, apart from the budget."""
        chosen = self._replace(budget=None)._asdict()
        return [f"{k}={v!r}" for k, v in chosen.items() if v or k == "seed"]


class Trial:
    """What has been found out about one subject."""

    def __init__(self, subject: Subject, options: Options, given: Case | None = None) -> None:
        self.subject, self.options, self.given = subject, options, given
        subject.allow(options.allow)
        self.rtol = options.rtol or subject.checks.rtol
        self.points: list[Point] = []
        """Where the subject gives outputs."""
        self.sound: list[Point] = []
        """Where it gives gradients too."""
        self.narrow: list[Point] = []
        """The sound points that have a twin in double precision."""
        self.judged: list[Point] = []
        """The others, which the witnesses judge."""
        self.twins: dict[Point, Point] = {}
        """For a framework's function, the points that are judged in a wider dtype instead."""
        self.referenced: set[int] = set()
        """The inputs whose gradient agrees with that of a framework's reference."""
        self.findings: dict[str, Finding] = {}
        """The first finding of each cause."""
        self.notes: dict[str, list[str]] = {}
        """Each note, with the labels of the cases that it is about."""
        self.checked: dict[str, None] = {}
        self.compared: set[int] = set()
        """The inputs whose gradient some witness has judged."""
        self.sharp: set[int] = set()
        """The inputs whose gradient large steps have resolved."""
        self.blurred: dict[int, str] = {}
        """For others, why they have not."""
        self.excused: set[str] = set()
        """The allowed causes that were seen."""
        self.left_out: list[str] = []
        """The checks that have yet to run in full."""
        self.suspicions: list[Finding] = []
        """Findings in a rough form. The first stands if the run is cut short without others."""
        self.glanced: tuple[set[int], set[int]] = set(), set()
        """The inputs that a first look found to have a gradient, and those that it agreed with."""
        self.leads = True
        """Whether it is among the few variants of a class that get costly guided inputs."""
        self.guide: Guide | None = None
        self.guided = 0
        """The number of guided cases."""
        self.inaccurate: set[int] = set()
        """The inputs whose gradient was seen to lose its relative accuracy."""
        self.reached: set[Line] = set()
        self.unreached: dict[tuple[str, int], str] = {}
        """A note for each line of the hooks that no input reached, by file and number."""
        self._accuracies: dict[tuple[object, ...], Accuracy] = {}

    @functools.cached_property
    def source(self) -> Source:
        return Source(op_of(self.subject))

    @property
    def is_unsettled(self) -> bool:
        """Whether the run has stopped, or stands, between a suspicion and its finding."""
        return bool(self.suspicions and self.left_out and not self.findings)

    def holds(self, premise: Premise) -> bool:
        return all(CAUSES[cause].refutes > premise for cause in self.findings)

    def point(self, case: Case) -> Point:
        return Point(self.subject, case, self.options.seed)

    def note(self, text: str, case: Case | None = None) -> None:
        labels = self.notes.setdefault(text, [])
        if case is not None and case.label not in labels:
            labels.append(case.label)

    def note_texts(self) -> Iterator[str]:
        for text, labels in self.notes.items():
            more = f"; {len(labels) - 3} more" if len(labels) > 3 else ""
            yield f"{text} (for {'; '.join(labels[:3])}{more})" if labels else text

    def tolerance(self, point: Point) -> float:
        """How far two ways of computing one result may be apart."""
        inner_rounding = 0 if point.precision.narrow else 300 * self.accuracy(point).noise
        return max(self.rtol or 0, point.precision.rtol, inner_rounding)

    def repeatability(self, point: Point) -> float:
        return max(self.rtol or 0, point.precision.repeatability)

    def accuracy(self, point: Point) -> Accuracy:
        """That of the first point with these dtypes, which is an ordinary one if any is."""
        key = tuple(x.dtype for x in point.inputs), point.needs
        if key not in self._accuracies:
            self._accuracies[key] = Accuracy.of(point, self.rtol)
        return self._accuracies[key]

    def add(self, finding: Finding, case: Case) -> None:
        if finding.cause in self.subject.allowed:
            self.excuse(finding)
        elif finding.cause not in self.findings:
            self.findings[finding.cause] = _located(finding, case)

    def excuse(self, finding: Finding) -> None:
        if finding.cause not in self.excused:
            self.excused.add(finding.cause)
            self.note(f"allowed [{finding.cause}]: {finding.message.splitlines()[0]}")

    def suspect(self, finding: Finding, case: Case) -> None:
        if finding.cause not in self.subject.allowed:
            self.suspicions.append(_located(dataclasses.replace(finding), case))

    def advise(self, finding: Finding, case: Case) -> None:
        """A fault that fails only a strict check."""
        if self.options.strict:
            self.add(finding, case)
        else:
            self.note(f"{finding.message.splitlines()[0]} With strict=True this fails")

    def apply(self, check: PointCheck, points: Iterable[Point], most: int = 1) -> list[Finding]:
        """Run a check until it has failed at `most` points. Returns the new findings, shrunk."""
        new: list[Finding] = []
        for point in points:
            findings = self._outcome(check, point)
            for finding in findings:
                if finding.cause in self.subject.allowed:
                    self.excuse(finding)
                elif finding.cause not in self.findings:
                    # It is kept as it is, should the time run out while it is being shrunk.
                    self.add(dataclasses.replace(finding), point.case)
                    new.append(_located(self._shrunk(check, point, finding), point.case))
                    self.findings[finding.cause] = new[-1]
            most -= any(finding.cause not in self.subject.allowed for finding in findings)
            if not most:
                break
        return new

    def _outcome(self, check: PointCheck, point: Point) -> list[Finding]:
        findings: list[Finding] = []
        try:
            findings += check(self, point)
        except Failure as failure:
            findings.append(failure.finding())
        return findings

    def _shrunk(self, check: PointCheck, point: Point, finding: Finding) -> Finding:
        def again(case: Case) -> Finding | None:
            # On its own, as the snippet will run it, and leaving no notes behind.
            trial = Trial(self.subject, self.options)
            try:
                findings = trial._outcome(check, trial.point(case))
            except Failure:
                return None
            return next((f for f in findings if f.cause == finding.cause), None)

        case, smallest = shrinking.shrunk(point, finding, again)
        return dataclasses.replace(
            finding,
            inputs=case.inputs,
            comparison=smallest.comparison,
            overview=finding.overview or finding.comparison,
        )


def _located(finding: Finding, case: Case) -> Finding:
    first, _, rest = finding.message.partition("\n")
    finding.message = "\n".join(filter(None, [first, f"Seen for {case}.", rest]))
    finding.inputs = finding.inputs or case.inputs
    finding.overview = finding.overview or finding.comparison
    return finding
