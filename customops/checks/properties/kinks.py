"""At a kink and at the end of a domain, the gradient is one that its neighbours allow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..findings import Finding
from ..guidance.watching import Decisions, Watch
from ..inputs.points import Direction, Point
from ..measures import is_floating, largest, widened
from ..numerics.accuracy import Accuracy
from ..numerics.kinks import Outside, Surroundings, inward
from ..numerics.search import Search
from ..subjects.failures import Failure
from ..subjects.subject import Can
from ..trial import Trial

_MOST_ELEMENTS = 3


class Screening(NamedTuple):
    """What two neighbours on opposite sides say about each row of a point."""

    kinked: Array
    """Their gradients differ."""
    suspect: Array
    """The point's gradient is neither of theirs, nor their mean, nor zero at a kink."""


def check_kinks(trial: Trial, point: Point) -> Iterator[Finding]:
    if any(x.dtype.kind == "c" for x in point.inputs):
        yield from _non_finite_in_the_plane(point)
    if not can_have_kinks(point) or not (point := _unbroadcast(point)):  # type: ignore[assignment]
        return
    accuracy = trial.accuracy(point)
    for row in _rows(point, screening(point, accuracy).suspect):
        for pull in range(len(row.pulls)):
            around = Surroundings(row, accuracy, pull)
            trial.checked["kinks"] = None
            if not np.isfinite(around.claim).all():
                finding = _non_finite(trial, around)
            else:
                outside = None if row.case.is_large else around.outside()
                finding = outside and _outside(trial, around, outside, pull)
            if finding:
                for text in [t for t in trial.notes if t.endswith("has no derivative")]:
                    del trial.notes[text]  # the finding says more
                yield finding
                return
    if point.has_finite_gradients and point.is_finite and {*point.wanted} - trial.compared:
        trial.compared |= _compared_beside(point, accuracy)
        trial.checked["kinks"] = None


def _compared_beside(point: Point, accuracy: Accuracy) -> set[int]:
    """A gradient that its neighbours allow is as good as theirs, which differences can judge."""
    around = Surroundings(point, accuracy, 0)
    u = around.random()
    if point.case.is_large or not np.isfinite(around.sides(u)).all():
        return set()
    compared = set(point.wanted) if screening(point, accuracy).kinked.any() else set()
    for step in (1e-3, -1e-3) if compared else ():
        other = point.beside(point.case._replace(inputs=point.moved(around.direction(u), step)))
        search = other and Search(other, accuracy)
        compared &= search.compared if search and not search.dispute else set()
    return compared


def can_have_kinks(point: Point) -> bool:
    is_real = all(x.dtype.kind != "c" for x in (*point.inputs, *point.outputs))
    has_values = all(x.size for x in point.inputs) and not point.precision.half
    return is_real and has_values and bool(point.pulls)


def screening(point: Point, accuracy: Accuracy, radius: float | None = None) -> Screening:
    count = int(np.prod(point.layout.leading)) if point.layout else 1
    if any(x.size % count for x in point.inputs):
        count = 1
    direction = {}
    for i, v in point.random_direction(point.rng("screening")).items():
        direction[i] = np.where(inward(point, i), 0, v), inward(point, i) * abs(v)

    def table(gradients: list[Array]) -> Array:
        return np.hstack([widened(gradients[i]).reshape(count, -1) for i in point.wanted])

    usual = np.hstack(
        [np.full(point.inputs[i].size // count, accuracy.gradients[i]) for i in point.wanted]
    )
    kinked, suspect = np.zeros(count, bool), np.zeros(count, bool)
    for cotangents, gradients in point.pulls:
        claim, sides = table(gradients), []
        for sign in (1, -1):
            moves = {i: sign * free + forced for i, (free, forced) in direction.items()}
            sides.append(np.full(claim.shape, np.nan))
            with contextlib.suppress(Failure):
                call = point.run(point.moved(moves, radius or point.unit**0.45))
                if point.fits(call.outputs):
                    sides[-1] = table(call.pull(cotangents))

        def agree(a: Array, b: Array) -> Array:
            return np.all(abs(a - b) <= 3e-3 * (np.minimum(abs(a), abs(b)) + usual), axis=1)

        differ = ~agree(*sides)
        explained = [agree(claim, other) for other in (*sides, (sides[0] + sides[1]) / 2)]
        kinked |= differ
        suspect |= ~np.any(
            [*explained, differ & ~claim.any(axis=1) & np.isfinite(sides).all((0, 2))], axis=0
        )
    finite = [mask.reshape(count, -1).all(axis=1) for mask in point.usable if mask.size]
    return Screening(kinked, suspect & np.all(finite, axis=0))


def _unbroadcast(point: Point) -> Point | None:
    """The same rows, each with inputs of its own."""
    layout = point.layout
    inputs = point.inputs if layout is None else point.row(())
    if [x.shape for x in inputs] == [x.shape for x in point.inputs]:
        return point
    case = point.case._replace(inputs=inputs)
    return None if case.is_large else point.beside(case)


def _rows(point: Point, suspect: Array) -> Iterator[Point]:
    """A few different rows among the suspect ones, as points of their own."""
    if not point.layout or not point.layout.leading:
        yield from [point] * int(suspect.any())
        return
    most = 12 if not any(point.layout.input_ranks) else 2
    seen: set[bytes] = set()
    for place in np.flatnonzero(suspect)[:200]:
        inputs = point.row(np.unravel_index(place, point.layout.leading))
        key = b"".join(x.tobytes() for x in inputs)
        if key not in seen and len(seen) < (2 if point.case.is_large else most):
            seen.add(key)
            if (row := point.beside(point.case._replace(inputs=inputs))) and row.is_finite:
                yield row


def _non_finite(trial: Trial, around: Surroundings) -> Finding | None:
    """If another element of an input has no finite slope, a NaN may have spread from there."""
    point = around.point
    for i in point.wanted:
        own = around.owners == i
        moving = own | around.inward.any()  # a declared end counts only if all is well there
        broken = np.flatnonzero(own & ~np.isfinite(around.claim))
        if not broken.size:
            continue
        if moving.sum() > 1 and not np.isfinite(around.sides(around.random() * moving)).all():
            continue
        for k in broken[: 1 if point.case.is_large else _MOST_ELEMENTS]:
            u = 1.0 * (np.arange(own.size) == k)
            slopes = around.sides(u)
            if not slopes or not np.isfinite(slopes).all():
                continue
            reason = "the slopes on both sides are finite"
            if len(slopes) == 1:
                reason = "forward is finite there and has a finite slope towards the inside"
            if not any(slopes):
                reason = "the function is constant there"
            what = f"{point.subject.gradient_name(i)} is {around.claim[k]}"
            if (
                around.inward.any()
                and not around.inward[own].any()
                and not _tied(point, "equality")
            ):
                trial.note(f"{what}, although {reason}", point.case)
                continue
            return Finding("non_finite", f"{what}{_place(point)}, although {reason}.")
    return None


def _non_finite_in_the_plane(point: Point) -> Iterator[Finding]:
    """The same for complex inputs, which have a slope in every direction at a kink such as abs."""
    if not point.pulls or point.has_finite_gradients or not point.is_finite:
        return
    if point.precision.narrow or point.case.is_large:
        return
    rng = point.rng("plane")
    for i in point.wanted:
        if all(np.isfinite(gradients[i]).all() for _, gradients in point.pulls):
            continue
        directions = [{i: point.direction(rng, i)} for _ in range(2)]
        if all(_has_slope(point, v, sign) for v in directions for sign in (1, -1)):
            what = point.subject.gradient_name(i)
            message = f"{what} is not finite, although the slopes on all sides are."
            yield Finding("non_finite", message)
            return


def _has_slope(point: Point, direction: Direction, sign: int) -> bool:
    """Whether one-sided quotients settle, for every element of the outputs."""
    quotients = []
    for step in (1e-5, 1e-7):
        try:
            outputs = point.subject.value(point.moved(direction, sign * step))
        except Failure:
            return False
        if not point.fits(outputs):
            return False
        pairs = zip(outputs, point.outputs, strict=True)
        quotients.append(np.hstack([np.ravel(y - z) / step for y, z in pairs if is_floating(y)]))
    coarse, fine = quotients
    return bool(np.all(abs(coarse - fine) <= 1e-2 * abs(fine) + 1e-4 * largest(coarse) + 1e-7))


def _outside(trial: Trial, around: Surroundings, outside: Outside, pull: int) -> Finding | None:
    point = around.point
    if len(outside.slopes) == 1 and not outside.claim and _tied(point, "inequality"):
        return None  # the end is a kink of the op's own making, where zero is allowed
    moving = {i: v for i, v in outside.direction.items() if v.any()}
    what = f"the {point.subject.noun} for {' and '.join(map(point.subject.name, moving))}"
    weights = [g for g in point.pulls[pull][0] if g is not None]
    unit = max(map(largest, moving.values()))
    if sum(map(np.count_nonzero, moving.values())) == sum(g.size for g in weights) == 1:
        unit = float(sum(np.sum(v) for v in moving.values()) * np.sum(weights[0]))
    else:
        what = f"along some direction and for a random cotangent, {what}"
    claim, *slopes = (value / unit + 0.0 for value in (outside.claim, *outside.slopes))
    allowed = f"the slope towards the inside is {slopes[0]:.4g}"
    if len(slopes) > 1:
        allowed = f"the slopes on the two sides allow {min(slopes):.4g} to {max(slopes):.4g}"
    where = "a kink" if len(slopes) > 1 else "the end of a domain"
    message = (
        f"{what} is {claim:.4g} at {where},{_place(point) and _place(point) + ','} where {allowed}"
    )
    if _tied(point, "inequality") and any(
        d.kind == "order" for ds in _decisions(point).values() for d in ds
    ):
        trial.note(
            "where ties in a sort meet another kink, choices that are valid for each alone give a "
            "gradient that none nearby allows",
            point.case,
        )
        return None
    return Finding("mismatch", f"{message}.")


def _place(point: Point) -> str:
    if point.case.size > len(point.inputs) or len(point.inputs) > 4:
        return ""
    values = ", ".join(f"{float(x.item()):.6g}" for x in point.inputs)
    return f" at {values}" if len(point.inputs) == 1 else f" at ({values})"


def _decisions(point: Point, inputs: tuple[Array, ...] | None = None) -> Decisions:
    with contextlib.suppress(Failure):
        if Can.RUN_HOOKS in point.subject.can:
            return Watch(point.subject, inputs or point.inputs).decisions
    return {}


def _tied(point: Point, kind: str) -> bool:
    """Whether `forward` takes a decision of some kind that is on its edge here, and not nearby."""

    def count(inputs: tuple[Array, ...]) -> int:
        found = [d for decisions in _decisions(point, inputs).values() for d in decisions]
        return sum(np.sum(d.margin == 0) for d in found if d.kind == kind)

    rng = point.rng("ties")
    moves = {
        i: np.where(inward(point, i), inward(point, i), 1) * abs(point.direction(rng, i))
        for i, x in enumerate(point.inputs)
        if is_floating(x)
    }
    return count(point.inputs) > count(point.moved(moves, 1e-3))
