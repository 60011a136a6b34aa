"""In a narrow dtype, the op gives what it gives in double precision, where it was verified."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...core.arrays import Array
from .. import diagnosis
from ..cases import widened_case
from ..measures import compare, finite_part, is_floating, largest, typical, widened
from ..points import Point
from ..report import Finding
from ..subjects import Failure
from ..trial import Trial

__all__: list[str] = []


def check_precision(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.is_finite:
        return
    try:
        wide = trial.point(widened_case(point.case))
        wide.pulls  # noqa: B018
    except Failure:
        return
    if [y.shape for y in wide.outputs] != [y.shape for y in point.outputs] or not wide.is_finite:
        return
    dtype = next(x.dtype for x in point.inputs if is_floating(x))
    rtol, ordinary = trial.tolerance(point), point.case.kind in ("ordinary", "edge")
    witness = "the run in double precision"

    # Whatever `forward` loses to rounding, `backward` may lose as well.
    lost = 0.0
    for name, y, exact in zip(point.result_names(), point.outputs, wide.outputs, strict=False):
        if not is_floating(y):
            if not np.array_equal(y, exact):
                return  # rounding has tipped a decision
            continue
        lost = max(lost, largest(y - exact) / (typical(exact) or largest(y) or 1))
        comparison = compare(f"in {dtype}, {name}", witness, y, exact, 30 * rtol, point.rounding)
        if comparison and ordinary:
            trial.note(f"{comparison.what} is far from its value in double precision", point.case)
    if lost > 0.01:
        return

    for number, (cotangents, gradients) in enumerate(point.pulls):
        lifted = [
            g if g is None else g.astype(y.dtype)
            for g, y in zip(cotangents, wide.outputs, strict=True)
        ]
        try:
            exact = wide.run().pull(lifted)
        except Failure:
            continue
        trial.checked[dtype.name] = None
        for i in point.wanted:
            expected: Array = exact[i]
            if (
                largest(expected) > float(np.finfo(dtype).max) ** 0.4
                or max(map(largest, wide.outputs)) > float(np.finfo(dtype).max) ** 0.4
            ):
                continue
            usual = max(trial.accuracy(wide).gradients[i], largest(expected))
            floor = rtol * usual + 10 * lost * largest(expected) + point.rounding
            what = f"in {dtype}, {point.subject.gradient_name(i)}"
            comparison = compare(
                what,
                witness,
                gradients[i],
                expected,
                rtol * (1 if ordinary else 100),
                floor * (1 if ordinary else 100),
            )
            if comparison is None:
                continue
            gap = (
                largest(np.where(comparison.excess > 1, comparison.got - expected, 0))
                or 0.1 * usual
            )

            def measure(found: list[Array], i: int = i) -> Array:
                return finite_part(widened(found[i]))

            if point.unsteadiness(cotangents, measure, gap / 4, step=30 * point.unit):
                continue
            if not np.isfinite(gradients[i]).all() and wide.unsteadiness(lifted, measure, gap / 4):
                continue
            finding = diagnosis.diagnose(point, i, number, comparison)
            if finding.cause == "mismatch":
                finding.cause = "dtype"
            yield finding
            return
