"""Values and gradients against a reference, which runs in higher precision.

The function may be a small multiple as far from that run as the reference itself is in the given
dtypes, or as rounding the inputs moves it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from ...diagnosis.mistakes import diagnose_with_factor
from ...findings import Comparison, Finding
from ...inputs.points import Point
from ...measures import is_floating, largest, widened
from ...numerics.rounding import Yardstick
from ...subjects.failures import Failure
from ...subjects.frameworks.base import native
from ...subjects.frameworks.references import references_of
from ...subjects.subject import Arrays, Cotangents, Subject
from ...trial import Trial

_WITNESS = "the reference"
_MULTIPLE = 3


def check_reference(trial: Trial, points: Sequence[Point]) -> None:
    subject = native(trial.subject)
    witnesses = references_of(subject)
    for point in (point for point in points if point.is_finite):
        try:
            witness, inputs = _working(point, witnesses)
        except Failure as failure:
            if point.case.kind == "ordinary" and "reference" not in trial.checked:
                return trial.add(Finding("raised", f"the reference failed: {failure}"), point.case)
            trial.note(f"the reference failed: {failure.headline}", point.case)
            continue
        witnesses = [witness]
        trial.checked["reference"] = None
        finding = _compared(trial, point, witness, inputs)
        if finding and finding.cause == "value" and subject.is_random:
            # Random numbers depend on the dtype in which they are drawn.
            finding = _compared(trial, point, witness, point.inputs)
        if finding:
            return trial.add(finding, point.case)


def _working(point: Point, witnesses: Sequence[Subject]) -> tuple[Subject, Arrays]:
    """The first way to run the reference that works, at the widest inputs that it takes."""
    single = [
        x.astype(np.float32) if is_floating(x) and x.itemsize < 4 else x for x in point.inputs
    ]
    failures = []
    for witness, inputs in itertools.product(
        witnesses, ([*map(widened, point.inputs)], single, point.inputs)
    ):
        try:
            _results(point, witness, inputs, point.cotangents)
        except Failure as failure:
            failures.append(failure)
        else:
            return witness, inputs
    raise failures[0]


def _results(point: Point, witness: Subject, inputs: Arrays, cotangents: Cotangents) -> Cotangents:
    return point.results(witness.run(inputs, point.needs), cotangents)


def _compared(trial: Trial, point: Point, witness: Subject, inputs: Arrays) -> Finding | None:
    evaluate = functools.partial(_results, point, witness)
    precision, count = point.precision, len(point.outputs)
    if trial.rtol:
        precision = precision._replace(
            floor=max(precision.floor, trial.rtol), bias=max(precision.bias, trial.rtol)
        )
    multiple = _MULTIPLE * (1 if point.case.kind in ("ordinary", "edge") else 10)
    judged = set(point.wanted)
    for pull, (cotangents, gradients) in enumerate(point.pulls or [([], [])]):
        exact = evaluate(inputs, cotangents)
        values: Arrays = exact[: -len(inputs)]
        if not point.fits(values):
            shapes = [y.shape for y in values], [y.shape for y in point.outputs]
            return Finding(
                "value", f"the reference gives the shapes {shapes[0]}, and not {shapes[1]}."
            )
        yardstick = Yardstick(point, evaluate, (inputs, cotangents), exact, precision)
        with contextlib.suppress(Failure):
            yardstick.known.append(evaluate(point.inputs, cotangents))
        for k, name in zip(range(0 if pull else count), point.result_names(), strict=False):
            found = yardstick.judge(k, name, _WITNESS, point.outputs[k], multiple)
            if found and (is_floating(point.outputs[k]) or not precision.narrow):
                message = f"{name} differs from that of the reference."
                return Finding("value", message, comparison=found)
        for i in point.wanted if gradients else ():
            true = exact[count + i]
            if true is None or np.mean(np.isfinite(true)) < 0.9:
                judged.discard(i)
            elif found := _wrong_gradient(point, pull, i, yardstick, exact, multiple):
                return diagnose_with_factor(point, i, pull, found)
    if point.case.kind == "ordinary":
        trial.referenced |= judged
        trial.compared |= judged
    return None


def _wrong_gradient(
    point: Point, pull: int, index: int, yardstick: Yardstick, exact: Cotangents, multiple: float
) -> Comparison | None:
    cotangents, gradients = point.pulls[pull]
    k, what = len(point.outputs) + index, point.subject.gradient_name(index)
    found = yardstick.judge(k, what, _WITNESS, gradients[index], multiple)
    if found and (
        largest(found.expected) < largest(found.got) / 100 or point.case.kind == "extreme"
    ):
        # Where the true gradient cancels to zero, the function's own noise is all there is.
        own = Yardstick.of(point, cotangents, exact, [*point.outputs, *gradients])
        return own.judge(k, what, _WITNESS, gradients[index], multiple) and found
    return found
