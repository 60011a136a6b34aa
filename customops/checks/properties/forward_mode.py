"""Forward mode is the transpose of `backward`, which the other checks have verified."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...core.arrays import Array
from ...core.errors import NotDifferentiableError
from ..diagnosis.mistakes import by_values
from ..findings import Comparison, Finding
from ..inputs.points import Direction, Point
from ..measures import inner, largest, replaced, same_bits, typical, widened
from ..subjects.failures import Failure
from ..subjects.subject import Can, Cotangents
from ..trial import Trial

_DIRECTIONS = 3


def check_jvp(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.pulls or not point.is_finite or not point.has_finite_gradients:
        return
    groups = [[i] for i in point.wanted[:6]] + [point.wanted] * (len(point.wanted) > 1)
    groups = (
        groups[-1:] if point.case.is_large and Can.RUN_NATIVELY in point.subject.can else groups
    )
    for moving in groups:
        try:
            yield from (_coarsely if point.precision.half else _along)(trial, point, moving)
        except Failure as failure:
            if Can.RUN_NATIVELY in point.subject.can and failure.cause == "raised":
                reason = str(failure.__cause__).splitlines()[0].split(". ")[0].rstrip(".")
                trial.note(f"there is no forward mode: {reason}")
                return
            if Can.PUSH_BY_RULE not in point.subject.can:
                trial.note(
                    "forward mode raises, since backward cannot be traced. A jvp hook would serve"
                )
                return
            if point.case.kind == "ordinary" or not isinstance(
                failure.__cause__, NotDifferentiableError
            ):
                raise


def _coarsely(trial: Trial, point: Point, moving: list[int]) -> Iterator[Finding]:
    """In half precision a factor shows only in a sum whose terms all have one sign."""
    rng, call = point.rng("tangents"), point.run()
    wanted = tuple(g is not None for g in point.cotangents)
    got, expected, tolerance = (np.zeros(2 * _DIRECTIONS) for _ in range(3))
    for k in range(len(got)):
        directions = [point.direction(rng, i).astype(point.inputs[i].dtype) for i in moving]
        pushed = call.push(replaced([None] * len(point.inputs), moving, directions), wanted)
        cotangents = point.random_cotangents(rng)
        if k < _DIRECTIONS:
            pairs = zip(cotangents, pushed, strict=True)
            cotangents = [g if g is None else np.where(t < 0, -abs(g), abs(g)) for g, t in pairs]
        gradients = call.pull(cotangents)
        sides = (
            [(t, g) for t, g in zip(pushed, cotangents, strict=True) if g is not None],
            [(gradients[i], v) for i, v in zip(moving, directions, strict=True)],
        )
        terms = [np.concatenate([inner(widened(a), b).ravel() for a, b in side]) for side in sides]
        got[k], expected[k] = map(np.sum, terms)
        rounding = 4 * point.unit * sum(map(np.linalg.norm, terms))
        tolerance[k] = 1.5 * point.precision.bias * abs(expected[k]) + rounding
    trial.checked["jvp"] = None
    names = " and ".join(map(point.subject.name, moving))
    what = f"the tangent that forward mode gives for one of {names}"
    comparison = Comparison(what, "the transpose of backward", got, expected, tolerance)
    is_noise = np.all(
        abs(expected) < point.unit * point.case.size * max(map(typical, point.outputs))
    )
    if np.sum(comparison.excess > 1) >= _DIRECTIONS and not is_noise:
        yield by_values(comparison)


def _along(trial: Trial, point: Point, moving: list[int]) -> Iterator[Finding]:
    rng, rtol = point.rng("tangents"), 5 * trial.tolerance(point)
    needs = tuple(i in moving for i in range(len(point.inputs)))
    call = point.subject.run(point.inputs, needs)
    wanted = tuple(g is not None for g in point.cotangents)

    def push(direction: Direction, factor: float = 1.0) -> Cotangents:
        tangents = [
            np.asarray(factor * direction[i], x.dtype) if i in direction else None
            for i, x in enumerate(point.inputs)
        ]
        return call.push(tangents, wanted)

    directions = [{i: point.direction(rng, i) for i in moving} for _ in range(_DIRECTIONS)]
    pushed = [[t if t is None else t.copy() for t in push(direction)] for direction in directions]
    trial.checked["jvp"] = None
    names = " and ".join(map(point.subject.name, moving))
    for number, (cotangents, gradients) in enumerate(point.pulls):

        def along(gradients: list[Array]) -> Array:
            return np.array(
                [sum(np.sum(inner(gradients[i], v[i])) for i in moving) for v in directions]
            )

        terms = [
            [inner(widened(t), g) for t, g in zip(ts, cotangents, strict=True) if g is not None]
            for ts in pushed
        ]
        got = np.array([sum(map(np.sum, each)) for each in terms])
        size = max(largest(gradients[i] * directions[0][i]) for i in moving)
        usual = max(
            trial.accuracy(point).usual(point, i).along(largest(directions[0][i]), 1.0)
            for i in moving
        )
        rounding = point.rounding + 30 * point.unit * np.sqrt(point.case.size) * (
            size + max(map(largest, terms[0]))
        )
        tolerance = np.full(_DIRECTIONS, rtol * (size + 1e-2 * usual) + rounding)
        output = f" for output {number}" if len(point.pulls) > 1 else ""
        what = f"the tangent{output} that forward mode gives for one of {names}"
        comparison = Comparison(what, "the transpose of backward", got, along(gradients), tolerance)
        if not np.any(comparison.excess > 1):
            continue
        gap = largest(got - comparison.expected) or 1e-2 * (size + usual)
        if np.isfinite(got).all() and all(
            point.is_flat_tail(i, cotangents, largest(gradients[i]), gap / (largest(v) or 1.0))
            for i, v in directions[0].items()
        ):
            continue
        if point.unsteadiness(cotangents, along, gap / 8):
            continue  # at a kink the two rules may choose differently
        pairs: list[tuple[Array, Array]] = list(
            zip(push(directions[0], -2.0), pushed[0], strict=True)
        )
        if (
            all(a is None or same_bits(a, b) for a, b in pairs)
            and got.any()
            and np.isfinite(got).all()
        ):
            yield Finding("ignores_cotangent", f"{what} is the same for every tangent.")
        elif any(a is not None and largest(a + 2 * b) > 100 * rtol * largest(b) for a, b in pairs):
            yield Finding("not_linear", f"{what} is not linear in it.")
        else:
            yield by_values(comparison)
        return
