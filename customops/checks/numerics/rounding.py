"""Whether two results in a narrow dtype differ by more than rounding can explain.

No tolerance is chosen for that. The inputs and cotangents are moved by about one rounding unit, and
what that does to each result is the yardstick: it grows with cancellation and beside kinks.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...core.arrays import Array
from ..findings import Comparison
from ..inputs import sampling
from ..inputs.points import Point, relative_noise
from ..measures import (
    compare,
    finite_part,
    inner,
    is_floating,
    is_hermitian,
    largest,
    same_bits,
    typical,
    widened,
)
from ..subjects.failures import Failure
from ..subjects.subject import Arrays, Cotangents
from ..tolerances import BRAIN, HALF, SINGLE, Precision, precision_for, precision_of

Results = Sequence[Array | None]
Evaluate = Callable[[Arrays, Cotangents], Results]


class Yardstick:
    """The changes that rounding the arguments of one call makes to its `expected` results."""

    def __init__(
        self,
        point: Point,
        evaluate: Evaluate,
        arguments: tuple[Arrays, Cotangents],
        expected: Results,
        precision: Precision,
    ) -> None:
        self._point, self._evaluate, self._arguments = point, evaluate, arguments
        self._expected, self._precision = expected, precision
        self._moved: list[Results] = []
        self.centre = expected
        """The results for the arguments as they are."""
        self.known: list[Results] = []
        """Results that are known to be off by rounding alone."""

    @classmethod
    def of(cls, point: Point, cotangents: Cotangents, expected: Results, own: Results) -> Yardstick:
        """How far the point's `own` results move, to be held against others that are expected."""
        arguments = point.inputs, cotangents
        yardstick = cls(
            point, functools.partial(_results, point), arguments, expected, point.precision
        )
        yardstick.centre = own
        return yardstick

    def judge(
        self, k: int, what: str, witness: str, got: Array, multiple: float
    ) -> Comparison | None:
        """How result `k` differs from the expected one, if by over `multiple` yardsticks."""
        expected = widened(self._expected[k])
        if not is_floating(got) or not is_floating(expected):
            return compare(what, witness, got, expected, 0)
        comparison = None
        for draws in (0, 2, 4 if self._point.case.is_large else 16):
            while len(self._moved) < draws:
                self._moved.append(self._draw(len(self._moved)))
            others = [x for r in (*self.known, *self._moved) for x in r[k : k + 1] if x is not None]
            errors = [
                widened(x) - widened(self.centre[k]) for x in others if x.shape == expected.shape
            ]
            tolerance = self._tolerance(widened(got), expected, errors, multiple)
            if tolerance is None:
                return None
            comparison = Comparison(what, witness, widened(got), expected, np.asarray(tolerance))
        return comparison

    def _tolerance(self, got: Array, expected: Array, errors: Arrays, multiple: float) -> Array:
        """None if the two agree. Otherwise a tolerance that the wrong elements exceed."""
        precision = self._precision
        known = np.isfinite(expected) & (abs(expected) < precision.largest / 2)
        error = np.where(known, np.where(np.isfinite(got), got - expected, np.inf), 0)
        true = np.where(known, expected, 0)
        plain = precision.floor * (abs(true) + _rms(true)) + 4 * precision.smallest
        spreads = [np.where(known, abs(e), 0) for e in errors]
        if not np.isfinite(error).all():  # beside a pole, the neighbours are far off too
            wild = [~(spread <= 100 * plain) for spread in spreads]
            error = np.where(np.isinf(error) & np.any(wild, axis=0), 0, error)
        spreads = [finite_part(spread) for spread in spreads]
        widest = np.max(spreads, axis=0) if spreads else 0 * plain
        usual = typical(widest) if np.count_nonzero(widest) > widest.size / 2 else 0.0
        tolerance = multiple * (plain + widest + usual)

        # An element that jumps when the inputs are rounded is at a kink. A few draws find only
        # some of those, so as many others as jump in one draw are excused too.
        jumpy = [spread > 8 * (plain + usual) for spread in spreads]
        outside = abs(error) > tolerance
        excused = max(map(np.count_nonzero, jumpy), default=0) if error.size > 1000 else 0
        if np.count_nonzero(outside) > excused or np.isinf(error).any():
            return np.where(known, tolerance, np.inf)
        steady = ~outside & ~np.any(jumpy, axis=0)
        steady &= abs(true) + abs(error) > 4 * precision.smallest  # the others underflow
        error, true = error * steady, true * steady
        if not (strength := _dot(true, true)):
            return None
        drawn = [finite_part(e) * steady for e in errors]
        shift = _dot(error, true) / strength
        allowed = precision.bias + 4 * _rms(error - shift * true) / math.sqrt(strength)
        allowed += multiple / 2 * max((abs(_dot(e, true)) / strength for e in drawn), default=0)
        noise = precision.floor * _rms(true) + max(map(_rms, drawn), default=0) + precision.smallest
        if abs(shift) > allowed or _rms(error) > multiple * noise:
            level = min(abs(shift) if abs(shift) > allowed else math.inf, _rms(error) / _rms(true))
            return np.where(steady, level / 2 * (abs(true) + _rms(true) / 2), np.inf)
        return None

    def _draw(self, number: int) -> Results:
        """Pairs of draws move in opposite directions, so that one of them crosses a near kink."""
        rng, unit = self._point.rng(f"rounding {number // 2}"), self._precision.unit
        sign = (-1) ** number

        def moved(x: Array | None, at_zero: bool) -> Array | None:
            if x is None or not is_floating(x):
                return x
            shifts = sampling.signed(rng, x.shape)
            if is_hermitian(x):
                shifts = sampling.hermitian(shifts)
            is_finer = precision_of([x]).unit < unit
            sizes = np.where(x == 0, at_zero * (typical(x) or 1.0), abs(widened(x)))
            return np.asarray(x + sign * unit * (0.5 if is_finer else 1) * shifts * sizes, x.dtype)

        inputs, cotangents = self._arguments
        try:
            return self._evaluate(
                [moved(x, number >= 2) for x in inputs], [moved(g, False) for g in cotangents]
            )
        except Failure:
            return ()


def first_difference(
    point: Point,
    witness: str,
    got: Results,
    expected: Results,
    rtol: float,
    arguments: tuple[Arrays, Cotangents] | None = None,
    precision: Precision | None = None,
) -> tuple[str, Comparison | None] | None:
    """The name of the first of a point's results that differs between two ways of computing it.

    `rtol` holds in double precision. `arguments` gave `expected`, if they are not the point's own.
    """
    precision = precision or point.precision
    arguments = arguments or (point.inputs, point.cotangents)
    if len(got) != len(expected):
        return "the number of outputs", None
    if not precision.narrow:
        differing = functools.partial(
            point.difference, witness, got, rtol=rtol, floor=point.rounding
        )
        return differing(expected) and differing(_without_tails(point, got, expected, arguments[1]))
    yardstick = Yardstick(point, functools.partial(_results, point), arguments, expected, precision)
    for k, (name, a, b) in enumerate(zip(point.result_names(), got, expected, strict=False)):
        if a is None or b is None or same_bits(a, b):
            continue
        if a.shape != b.shape:
            return f"the shape of {name}", None
        if not is_floating(a):
            return None  # rounding may have tipped a decision, on which the rest depends
        if comparison := yardstick.judge(k, name, witness, a, 8):
            return name, comparison
    return None


def _without_tails(
    point: Point, got: Results, expected: Results, cotangents: Cotangents
) -> Results:
    """`expected`, with None for each gradient that is off only by what cancels in a flat tail."""
    kept = list(expected)
    for i, k in enumerate(range(len(point.outputs), len(kept))):
        a, b = got[k], expected[k]
        if a is not None and b is not None and a.shape == b.shape:
            gap = float(np.max(abs(a - b), initial=0))
            kept[k] = None if point.is_flat_tail(i, cotangents, largest(b), gap) else b
    return kept


def working_precision(point: Point) -> Precision:
    """The precision that the outputs really have, which may be less than their dtype's.

    Rounding shows as noise in high differences that stays the same when the steps grow. What
    curvature and kinks leave there grows with the steps.
    """
    nominal = precision_of([*point.inputs, *point.outputs])
    rng = point.rng("working precision")
    direction = {
        i: sampling.signed(rng, x.shape) * finite_part(np.minimum(abs(widened(x)), point.steps[i]))
        for i, x in enumerate(point.inputs)
        if i in point.wanted
    }
    for i, x in enumerate(point.inputs):
        if i in direction and is_hermitian(x):
            direction[i] = sampling.hermitian(direction[i])

    @functools.cache
    def noise(spacing: float) -> float:
        def values(step: float) -> Arrays:
            outputs = point.subject.value(point.moved(direction, step)) if step else point.outputs
            return [widened(y) for y in outputs]

        draws = 1 if max(y.size for y in point.outputs) > 16 else 3
        found = [relative_noise(values, spacing * (1 + k / 7), 0.8) or 0 for k in range(draws)]
        return max(found)

    for coarse in (BRAIN, HALF, SINGLE):
        if coarse.unit <= nominal.unit or noise(2 * HALF.unit) < coarse.unit / 300:
            continue
        level, further = (noise(k * coarse.unit) for k in (2, 6))
        if coarse.unit / 100 < level < 8 * coarse.unit and further < 2.5 * level:
            unit = min(4 * max(level, further), coarse.unit)
            if unit > 4 * nominal.unit:
                found = precision_for(unit if coarse.half else coarse.unit)
                return found._replace(largest=min(found.largest, nominal.largest))
    return nominal


def _results(point: Point, inputs: Arrays, cotangents: Cotangents) -> Results:
    return point.results(point.run(inputs), cotangents)


def _dot(a: Array, b: Array) -> float:
    return float(np.sum(inner(np.asarray(a), np.asarray(b))))


def _rms(x: Array) -> float:
    return math.sqrt(_dot(x, x) / np.size(x)) if np.size(x) else 0.0
