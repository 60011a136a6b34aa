"""In a narrow dtype, the op gives what it gives in double precision, where it was verified."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.arrays import Array
from ..diagnosis.mistakes import diagnose
from ..findings import Finding
from ..inputs.cases import widened_case
from ..inputs.points import Point
from ..measures import compare, finite_part, is_floating, largest, typical, widened
from ..numerics.search import Search, gradient_by_differences
from ..subjects.failures import Failure
from ..subjects.subject import Can
from ..trial import Trial

_WITNESS = "the run in double precision"


def check_precision(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.is_finite:
        return
    wide = point.beside(widened_case(point.case))
    if wide is None or not point.fits(wide.outputs) or not wide.is_finite:
        return
    pairs = list(zip(point.outputs, wide.outputs, strict=True))
    if not all(is_floating(y) or np.array_equal(y, exact) for y, exact in pairs):
        return  # rounding has tipped a decision
    losses = [largest(y - w) / (typical(w) or largest(y) or 1) for y, w in pairs if is_floating(y)]
    lost = max(losses, default=0.0)
    if lost <= 0.01:
        yield from _against_wide(trial, point, wide, lost)
    elif point.case.kind == "ordinary":
        trial.note(f"in {_dtype(point)}, forward is far from {_WITNESS}", point.case)
        yield from _on_its_own(trial, point)


def _against_wide(trial: Trial, point: Point, wide: Point, lost: float) -> Iterator[Finding]:
    """Whatever `forward` has `lost` to rounding, `backward` may lose as well."""
    dtype = _dtype(point)
    leeway = 1 if point.case.kind in ("ordinary", "edge") else 100
    rtol = leeway * trial.tolerance(point)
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
            if max(map(largest, [exact[i], *wide.outputs])) > float(np.finfo(dtype).max) ** 0.4:
                continue  # a product of two such values overflows
            usual = max(trial.accuracy(wide).gradients[i], largest(exact[i]))
            floor = rtol * usual + leeway * (10 * lost * largest(exact[i]) + point.rounding)
            what = f"in {dtype}, {point.subject.gradient_name(i)}"
            comparison = compare(what, _WITNESS, gradients[i], exact[i], rtol, floor)
            if comparison is None:
                continue
            errors = np.where(comparison.excess > 1, comparison.got - exact[i], 0)
            gap = largest(errors) or 0.1 * usual
            if np.isfinite(errors).all() and point.is_flat_tail(i, cotangents, usual, gap):
                continue

            def measure(found: list[Array], i: int = i) -> Array:
                return finite_part(widened(found[i]))

            if point.unsteadiness(cotangents, measure, gap / 4, step=30 * point.unit):
                continue
            if not np.isfinite(gradients[i]).all() and wide.unsteadiness(lifted, measure, gap / 4):
                continue
            finding = diagnose(point, i, number, comparison)
            if finding.cause == "mismatch":
                finding.cause = "dtype"
            yield finding
            return


def _on_its_own(trial: Trial, point: Point) -> Iterator[Finding]:
    """The narrow dtype may run other code. Then `backward` must still be that code's derivative."""
    if not point.pulls or Can.BE_DIFFERENCED not in point.subject.can:
        return
    accuracy = trial.accuracy(point)
    dispute = Search(point, accuracy).dispute
    if dispute is None or (index := dispute.probe.rows.index) is None:
        return
    # A slope of zero is what an op that merely drowns in rounding shows.
    if dispute.probe.resolved[dispute.cell] and dispute.probe.slope[dispute.cell] != 0:
        comparison = gradient_by_differences(point, accuracy, index, dispute.pull, dispute.probe)
        comparison = comparison._replace(what=f"in {_dtype(point)}, {comparison.what}")
        yield diagnose(point, index, dispute.pull, comparison)


def _dtype(point: Point) -> np.dtype[Any]:
    return next(x.dtype for x in point.inputs if is_floating(x))
