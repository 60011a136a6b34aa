"""An op that skips NaN, as `nanmean` and `fmax` do, has a gradient for the elements that remain."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from ...findings import Finding
from ...guidance.guide import Guide, is_scalar
from ...inputs.points import Point
from ...measures import inner, largest, replaced
from ...subjects.failures import Failure
from ...trial import Trial

_SKIPPING = {"fmax", "fmin", "isnan", "isfinite"}
_STEPS = (1e-5, -1e-5, 1e-6, -1e-6)


def check_missing_values(trial: Trial, guide: Guide) -> None:
    names = guide.source.forward_names
    skips = names & _SKIPPING or any(name.startswith("nan") and name != "nan" for name in names)
    if not skips or not guide.source.is_plain or guide.accuracy.declared or guide.source.iterates:
        return
    for i in (i for i, domain in guide.free.items() if is_scalar(domain)):
        x = guide.base[i].copy()
        x.flat[x.size // 2] = np.nan
        point = guide.point(replaced(guide.base, [i], [x]), f"NaN in {guide.subject.name(i)}")
        if point is not None and point.is_finite:
            trial.guided += 1
            trial.checked["missing values"] = None
            trial.apply(check_beside_missing, [point])


def check_beside_missing(trial: Trial, point: Point) -> Iterator[Finding]:
    """An input on which the outputs no longer depend is not judged: a NaN may have swamped it."""
    has_nan = any(x.dtype.kind == "f" and np.isnan(x).any() for x in point.inputs)
    is_real = all(x.dtype.kind != "c" for x in (*point.inputs, *point.outputs))
    if not (has_nan and is_real and point.pulls and point.is_finite) or point.precision.narrow:
        return
    cotangents, gradients = point.pulls[0]
    for i in point.wanted:
        missing, what = np.isnan(point.inputs[i]), point.subject.gradient_name(i)
        for other in (x for x in point.inputs if x.shape == missing.shape):
            missing = missing | (np.isnan(other) & ~np.isfinite(gradients[i]))
        if not np.isfinite(gradients[i][missing]).all():
            trial.note(f"{what} is not finite at a NaN that forward skips", point.case)
        v = np.where(
            missing, 0, point.inputs[i] * point.rng("missing").uniform(-1, 1, missing.shape)
        )
        slopes = []
        with contextlib.suppress(Failure, ValueError):
            for step in _STEPS:
                moved = point.subject.value(point.moved({i: v}, step))
                triples = zip(moved, point.outputs, cotangents, strict=True)
                slopes.append(
                    sum(np.sum((y - z) * g) for y, z, g in triples if g is not None) / step
                )
        if len(slopes) < len(_STEPS) or not np.ptp(slopes) < 1e-3 * abs(slopes[-1]):
            continue
        terms = inner(gradients[i], v)[~missing]
        if not abs(terms.sum() - slopes[-1]) <= 0.01 * (abs(slopes[-1]) + largest(terms)):
            cause = "mismatch" if np.isfinite(terms).all() else "non_finite"
            yield Finding(
                cause,
                f"{what} is wrong beside a NaN that forward skips: along a random direction it "
                f"gives {terms.sum():.4g}, and finite differences give {slopes[-1]:.4g}.",
            )
            return
