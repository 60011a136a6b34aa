"""The main check: `backward` against finite differences."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..diagnosis.mistakes import by_values, diagnose
from ..findings import Comparison, Finding
from ..inputs.points import Point
from ..measures import largest
from ..numerics.search import WITNESS, Dispute, Search, gradient_by_differences
from ..trial import Trial

_DIAGNOSED_POINTS = 3
_ENOUGH_FAILURES = 5


def check_gradients(trial: Trial, points: Sequence[Point]) -> None:
    """Search the points, then diagnose the first few that fail."""
    searches: list[Search] = []
    for point in (point for point in points if point.pulls):
        searches.append(Search(point, trial.accuracy(point)))
        if dispute := searches[-1].dispute:
            if not _may_be_solver_error(trial, searches[-1]):
                trial.suspect(_in_brief(point, dispute), point.case)
        else:
            trial.compared |= searches[-1].compared
        if sum(search.dispute is not None for search in searches) == _ENOUGH_FAILURES:
            break
    for search in searches:
        trial.compared |= search.compared
        for i in search.singular if not (search.dispute or search.point.case.guided) else ():
            name = trial.subject.gradient_name(i)
            trial.note(
                f"{name} is not finite where the function has no derivative", search.point.case
            )
    if trial.compared:
        trial.checked[WITNESS] = None
        if trial.subject.made_of_differences:
            trial.note("backward is made of differences, so differences are no independent witness")

    failed = [search for search in searches if search.dispute is not None]
    if all(_may_be_solver_error(trial, search) for search in failed):
        for search in failed:
            trial.note("the gradient is far outside checks.rtol", search.point.case)
        failed = []
    failed = failed or _narrowly_failed(trial, searches)
    disputes = {s.point: s.dispute or s.marginal for s in failed}

    def diagnose(trial: Trial, point: Point) -> Iterator[Finding]:
        dispute = disputes.get(point)
        if dispute is None:
            search = Search(point, trial.accuracy(point))
            dispute = search.dispute or search.marginal
        if dispute is not None:
            yield _finding(trial, point, dispute)

    # A pattern shows only among several elements.
    order = sorted(disputes, key=lambda point: min(point.inputs[i].size for i in point.wanted) < 3)
    findings = trial.apply(diagnose, order, _DIAGNOSED_POINTS)
    trial.suspicions.clear()
    scope = _scope(
        [s.point for s in failed], [s.point for s in searches if s.compared and s not in failed]
    )
    for finding in findings:
        first, _, rest = finding.message.partition("\n")
        # If values explain the fault, the cases that passed merely had no such values.
        finding.message = f"{first}{'' if ' where ' in first else scope}\n{rest}"


def _narrowly_failed(trial: Trial, searches: Sequence[Search]) -> list[Search]:
    """The ordinary searches with an error too small to count alone, if together they do count."""
    ordinary = [s for s in searches if s.point.case.kind == "ordinary" and s.compared]
    disputes = {search: search.marginal for search in ordinary if search.marginal is not None}
    if 2 * len(disputes) <= len(ordinary):
        return []
    # A solver's tolerance bounds its values. Their error has a slope that is several times larger,
    # but unlike a missing factor it varies from one element to the next.
    excesses = [dispute.probe.excess[dispute.cell] for dispute in disputes.values()]
    if trial.rtol and np.median(excesses) < 20 and not _share_a_factor(disputes.values()):
        trial.note("the gradient is somewhat outside rtol, as that of an adaptive solver may be")
        return []
    return list(disputes)


def _share_a_factor(disputes: Iterable[Dispute]) -> bool:
    errors = []
    for dispute in itertools.islice(disputes, _ENOUGH_FAILURES):
        probe, rows = dispute.probe, dispute.probe.rows
        if rows.index is not None:
            found = gradient_by_differences(
                rows.point, rows.accuracy, rows.index, dispute.pull, probe
            )
            wrong = found.excess > 1
            errors += list(found.got[wrong] / found.expected[wrong] - 1)
    return all(abs(error / errors[0] - 1) < 0.2 for error in errors)


def _may_be_solver_error(trial: Trial, search: Search) -> bool:
    """An adaptive solver can lose all accuracy on a problem far larger than it was tuned for."""
    is_solver = trial.subject.checks.rtol is not None
    point = search.point
    far = max(map(largest, point.inputs)) > 5
    return is_solver and point.case.kind == "extreme" and far and point.has_finite_gradients


def _in_brief(point: Point, dispute: Dispute) -> Finding:
    """What a dispute says without another call."""
    probe, cell = dispute.probe, dispute.cell
    if probe.rows.index is None:
        return _at_ties(point, dispute)
    name = point.subject.gradient_name(probe.rows.index)
    what = f"along one element and for a random cotangent, {name}"
    values = (np.asarray(a[cell]) for a in (probe.claim, probe.slope, probe.tolerance))
    return by_values(Comparison(what, WITNESS, *values))


def _finding(trial: Trial, point: Point, dispute: Dispute) -> Finding:
    probe = dispute.probe
    index = probe.rows.index
    if index is None:
        return _at_ties(point, dispute)
    comparison = gradient_by_differences(point, trial.accuracy(point), index, dispute.pull, probe)
    finding = diagnose(point, index, dispute.pull, comparison)
    # One slip may spoil several gradients and be plain in only one, as in a solve with A for A.T.
    vague = finding.cause == "mismatch" and not point.case.is_large
    for other in (i for i in point.wanted[:4] if vague and i != index and point.inputs[i].size > 1):
        comparison = gradient_by_differences(point, trial.accuracy(point), other, dispute.pull)
        if np.any(comparison.excess > trial.accuracy(point).slack):
            named = diagnose(point, other, dispute.pull, comparison)
            if named.cause in ("conjugate", "swapped", "transpose"):
                return named
    return finding


def _at_ties(point: Point, dispute: Dispute) -> Finding:
    probe, cell = dispute.probe, dispute.cell
    moving = {i: v for i, v in probe.direction.items() if v.any()}
    names = " and ".join(map(point.subject.name, moving))
    speed = max(abs(v).max() for v in moving.values())
    total = sum(np.count_nonzero(v) for v in moving.values())
    what = f"the {point.subject.noun} for {names}"
    if total > 1:
        what += f" summed over {total} tied elements"
    values = (np.asarray(a[cell] / speed) for a in (probe.claim, probe.slope, probe.tolerance))
    comparison = Comparison(what, WITNESS, *values)
    finding = by_values(comparison)
    finding.comparison = comparison._replace(what=f"{what}, for a random cotangent,")
    if total > 1:
        finding.message += (
            " Tied elements may share a gradient in any way, but not gain or lose any."
        )
    return finding


def _scope(failed: Sequence[Point], passed: Sequence[Point]) -> str:
    """What the points that fail have in common, and those that pass do not."""
    if not passed or not failed:
        return ""

    def rank(point: Point) -> int:
        return max(x.ndim for x in point.inputs)

    if all(any(x.dtype.kind == "c" for x in p.inputs) for p in failed) and any(
        all(x.dtype.kind != "c" for x in p.inputs) for p in passed
    ):
        return " It is right for real inputs."
    lowest = min(map(rank, failed))
    right = sorted({rank(p) for p in passed if rank(p) < lowest and p.case.size > 1})
    if right and all(rank(p) < lowest for p in passed if p.case.kind == "ordinary"):
        return f" It is right for {' and '.join(f'{r}-D' for r in right)} inputs."
    labels = list(dict.fromkeys(point.case.label for point in failed))
    if len(failed) < min(len(passed), _ENOUGH_FAILURES):
        return f" It is wrong only for {'; '.join(labels)}."
    labels = list(dict.fromkeys(p.case.label for p in passed if p.case.kind == "ordinary"))
    labels = [label for label in labels if all(label != p.case.label for p in failed)]
    return f" It is right for {'; '.join(labels[:3])}." if labels else ""
