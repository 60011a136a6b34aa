"""The state of one verification, and how a check is run over its points."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from ..core.op.function import UserFunction
from ..core.op.immutable import attributes_of
from . import shrinking
from .cases import Case
from .measures import default_rtol, is_narrow
from .points import Point
from .probes import Accuracy
from .report import Finding
from .subjects import Failure, OpSubject, Subject, calling

__all__: list[str] = []

Check = Callable[["Trial", Point], Iterable[Finding]]
"""A check depends on one point and the seed alone, so that it can be run again on smaller ones."""


class Trial:
    """What has been found out about one subject."""

    def __init__(self, subject: Subject, seed: int, rtol: float | None) -> None:
        self.subject, self.seed, self.rtol = subject, seed, rtol
        self.findings: dict[str, Finding] = {}
        """The first finding of each cause."""
        self.notes: dict[str, list[str]] = {}
        """Each note, with the labels of the cases that it is about."""
        self.checked: dict[str, None] = {}
        self.compared: set[int] = set()
        """The inputs whose gradient some witness has judged."""
        self._accuracies: dict[tuple[object, ...], Accuracy] = {}

    @property
    def op(self) -> UserFunction:
        assert isinstance(self.subject, OpSubject)
        return self.subject.op

    def point(self, case: Case) -> Point:
        return Point(self.subject, case, self.seed)

    def with_attribute(self, point: Point, name: str, value: object) -> Point | None:
        """The same point for an op with one attribute changed, if that op works there."""
        try:
            with calling("__init__"):
                subject = OpSubject(type(self.op)(**attributes_of(self.op) | {name: value}))
            other = Point(subject, point.case, point.seed)
            other.results(other.run())
        except Failure:
            return None
        return other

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
        inner_rounding = 0 if is_narrow(point.unit) else 300 * self.accuracy(point).noise
        return max(self.rtol or 0, default_rtol(point.unit), inner_rounding)

    def repeatability(self, point: Point) -> float:
        """How far threads and iterative solvers may move a result from one call to the next."""
        return max(self.rtol or 0, 300 * point.unit if is_narrow(point.unit) else 1e-10)

    def accuracy(self, point: Point) -> Accuracy:
        """That of the first point with these dtypes, which is an ordinary one if any is."""
        key = tuple(x.dtype for x in point.inputs), point.needs
        if key not in self._accuracies:
            self._accuracies[key] = Accuracy.of(point, self.rtol)
        return self._accuracies[key]

    def add(self, finding: Finding, case: Case) -> None:
        if finding.cause not in self.findings:
            finding.message = _with_case(finding.message, case)
            finding.inputs = finding.inputs or case.inputs
            finding.overview = finding.overview or finding.comparison
            self.findings[finding.cause] = finding

    def outcome(self, check: Check, point: Point) -> list[Finding]:
        findings: list[Finding] = []
        try:
            findings += check(self, point)
        except Failure as failure:
            findings.append(Finding(failure.cause, str(failure)))
        return findings

    def apply(self, check: Check, points: Iterable[Point], most: int = 1) -> list[Finding]:
        """Run a check until it has failed at `most` points. Returns the new findings, shrunk."""
        new: list[Finding] = []
        for point in points:
            findings = self.outcome(check, point)
            for finding in findings:
                if finding.cause not in self.findings:
                    new.append(self._shrunk(check, point, finding))
                    self.add(new[-1], point.case)
            most -= bool(findings)
            if not most:
                break
        return new

    def _shrunk(self, check: Check, point: Point, finding: Finding) -> Finding:
        def again(case: Case) -> Finding | None:
            # On its own, as the snippet will run it, and leaving no notes behind.
            trial = Trial(self.subject, self.seed, self.rtol)
            try:
                findings = trial.outcome(check, trial.point(case))
            except Failure:
                return None
            return next((f for f in findings if f.cause == finding.cause), None)

        case, smallest = shrinking.shrunk(point, finding, again)
        return dataclasses.replace(
            finding, inputs=case.inputs, comparison=smallest.comparison, overview=finding.comparison
        )


def _with_case(message: str, case: Case) -> str:
    first, _, rest = message.partition("\n")
    return "\n".join(filter(None, [first, f"Seen for {case}.", rest]))
