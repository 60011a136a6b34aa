"""What precision a function really works in, and its run in a wider dtype as a witness."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ....core.arrays import Array
from ...diagnosis.mistakes import diagnose_with_factor, shared_factor
from ...findings import Comparison, Finding
from ...inputs.points import Point
from ...measures import is_floating, largest, typical, widened
from ...numerics.rounding import Yardstick, working_precision
from ...subjects.failures import Failure
from ...subjects.frameworks.base import NativeSubject, dtypes_of, native
from ...subjects.subject import Arrays, Cotangents, times
from ...tolerances import DOUBLE, HALF, SINGLE, Precision, as_twin, precision_for, precision_of
from ...trial import Trial

_LONG = 128
"""From this many terms on, a sum shows the dtype in which it is accumulated."""


def measure_precision(trial: Trial, points: Sequence[Point]) -> None:
    """A dtype is only an upper bound: a kernel may round to float32, TF32 or bfloat16 inside."""
    subject = native(trial.subject)
    for point in sorted(points, key=lambda point: not point.case.sets_scale):
        key = dtypes_of(point.inputs)
        if key not in subject.precisions and point.case.kind == "ordinary" and point.pulls:
            subject.precisions[key] = found = _measured(point)
            if found.unit > point.unit:
                trial.note(
                    f"in {_named(point)}, it rounds at about {found.unit:.0e} inside, and was "
                    "judged to that precision"
                )
    for point in points:
        point.precision = subject.precision(point.inputs, point.outputs)
        point.unit = point.precision.unit


def _measured(point: Point) -> Precision:
    """Backward alone may be the one that rounds, which shows in its response to a factor."""
    found = working_precision(point)
    if found.half or (found.narrow and not point.subject.device(point.wanted[0]).has_tf32):
        return found
    cotangents, gradients = point.pulls[0]
    try:
        scaled = point.run().pull(times(1.37, cotangents))
    except Failure:
        return found
    noises = [
        typical(widened(scaled[i]) / 1.37 - gradients[i]) / (typical(gradients[i]) or 1)
        for i in point.wanted
    ]
    noise = max((noise for noise in noises if noise < 2 * HALF.unit), default=0.0)
    if found.narrow:
        return precision_for(HALF.unit) if noise > HALF.unit / 30 else found
    return as_twin(found, SINGLE) if noise > 1e-10 else found


def find_twins(trial: Trial, points: Sequence[Point]) -> None:
    """Judge each narrow point in a wider dtype, if the function computes the same there."""
    subject = native(trial.subject)
    wider: dict[tuple[Any, ...], Callable[[Array], Array] | None] = {}
    for point in (point for point in points if point.precision.narrow and point.pulls):
        key = dtypes_of(point.inputs)
        for widen in [wider[key]] if key in wider else (widened, _single):
            if widen and (twin := _twin(subject, point, widen)):
                wider[key] = widen
                if _agrees(trial, point, twin):
                    trial.twins[point] = twin
                break
        if point.case.kind == "ordinary":
            wider.setdefault(key, None)
    # Generated cases come in each dtype, so the twins of the finest are enough.
    finest = min((point.precision for point in points), default=DOUBLE)
    repeated = [p for p in trial.twins if p.case.generated and p.precision > finest]
    trial.judged = [trial.twins.get(point, point) for point in points if point not in repeated]


def _single(x: Array) -> Array:
    return x.astype(np.float32) if is_floating(x) and x.itemsize < 4 else x


def _twin(subject: NativeSubject, point: Point, widen: Callable[[Array], Array]) -> Point | None:
    inputs = tuple(map(widen, point.inputs))
    if precision_of(inputs) >= point.precision:
        return None
    remarks = dict(subject.remarks)
    label = f"{point.case.label}, widened from {_named(point)}"
    twin = point.beside(point.case._replace(inputs=inputs, label=label))
    subject.remarks = remarks
    if twin is None or not point.fits(twin.outputs) or len(twin.pulls) != len(point.pulls):
        return None
    if dtypes_of(inputs) not in subject.precisions:
        subject.precisions[dtypes_of(inputs)] = as_twin(_measured(twin), point.precision)
    twin.precision = subject.precision(inputs, twin.outputs)
    twin.unit = twin.precision.unit
    # Double precision with float32 inside is no better than float32, which is tried next.
    is_real = twin.unit == precision_of(inputs).unit and twin.unit < point.unit / 100
    return twin if is_real else None


def _agrees(trial: Trial, point: Point, twin: Point) -> bool:
    """Whether the outputs are the same. A raw pointer, or a random mask, makes others of them."""

    def values(inputs: Arrays, _: Cotangents) -> Arrays:
        return point.subject.value(inputs)

    of_twin = Yardstick(point, values, (twin.inputs, ()), twin.outputs, point.precision)
    own = Yardstick(point, values, (point.inputs, ()), point.outputs, point.precision)
    witness = f"the run in {_named(twin)}"
    for k, name in zip(range(len(point.outputs)), point.result_names(), strict=False):
        y, what = point.outputs[k], f"in {_named(point)}, {name}"
        if not is_floating(y):
            continue
        if _may_be_a_sum(point, y) and (found := of_twin.judge(k, what, witness, y, 8)):
            far = max(8 * point.unit, 1e-3) * largest(found.expected)
            if largest(found.got - found.expected) > far:
                message = f"{what} is far from that of {witness}. Accumulate sums in float32."
                trial.add(Finding("dtype", message, comparison=found), point.case)
                continue
        if own.judge(k, what, witness, twin.outputs[k], 8):
            return False
    return True


def _may_be_a_sum(point: Point, y: Array) -> bool:
    is_short = max(x.size for x in point.inputs) >= _LONG * y.size
    return is_short and point.case.kind == "ordinary" and not native(point.subject).is_random


def check_against_twin(trial: Trial, point: Point) -> Iterator[Finding]:
    """The given dtype may run other code. What its own rounding changes is no fault."""
    twin = trial.twins[point]
    if point.case.kind == "extreme" or not point.is_finite:
        return
    count, witness = len(point.outputs), f"the run in {_named(twin)}"
    for pull, (cotangents, gradients) in enumerate(point.pulls):
        exact = twin.results(None, cotangents)
        own = [*point.outputs, *gradients]
        yardstick = Yardstick.of(point, cotangents, exact, own)
        trial.checked[_named(point)] = None
        for i in (i for i in point.wanted if gradients[i].size):
            what = f"in {_named(point)}, {point.subject.gradient_name(i)}"
            found = yardstick.judge(count + i, what, witness, gradients[i], 8)
            if found and not (
                _is_lost_in_a_tail(point, i, cotangents, found)
                or _is_beside_a_kink(point, twin, i, cotangents, found)
            ):
                finding = diagnose_with_factor(point, i, pull, found)
                finding.cause = "dtype" if finding.cause == "mismatch" else finding.cause
                yield finding
                return


def _is_lost_in_a_tail(point: Point, index: int, cotangents: Cotangents, found: Comparison) -> bool:
    """A slope such as 1 - y**2 is only as exact as the output from which it is computed."""
    sizes = [
        largest(y) * largest(g)
        for y, g in zip(point.outputs, cotangents, strict=True)
        if g is not None
    ]
    rounding = 2 * point.unit * max(sizes) / min(1.0, largest(point.inputs[index]) or 1.0)
    errors = (found.got - found.expected)[found.excess > 1]
    is_slight = bool(np.all(abs(errors) < rounding))
    return is_slight and shared_factor(found, point.precision) is None


def _is_beside_a_kink(
    point: Point, twin: Point, index: int, cotangents: Cotangents, found: Comparison
) -> bool:
    """Rounding inside, as of x + 1, can carry a few elements further than rounding x does."""
    wrong = found.excess > 1
    if np.count_nonzero(wrong) > wrong.size / 16:
        return False
    rng, errors = point.rng("kinks nearby"), abs(found.got - found.expected)
    for _ in range(1 if point.case.is_large else 4):
        direction = twin.random_direction(rng)
        for step in (4 * point.unit, -4 * point.unit):
            with contextlib.suppress(Failure):
                call = twin.run(twin.moved(direction, step))
                if point.fits(call.outputs):
                    wrong &= ~(abs(call.pull(cotangents)[index] - found.expected) > errors / 2)
    return not wrong.any()


def _named(point: Point) -> str:
    floating = [x for x in point.inputs if is_floating(x)]
    return max(floating, key=lambda x: precision_of([x])).dtype.name
