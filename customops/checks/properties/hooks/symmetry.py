"""A transposed gradient, which the symmetric steps of a symmetric domain cannot see."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.arrays import Array
from ...findings import Finding
from ...guidance.watching import Watch
from ...inputs import sampling
from ...inputs.points import Point
from ...measures import largest, replaced
from ...subjects.failures import Failure
from ...subjects.subject import Cotangents
from ...trial import Trial


def check_symmetry(trial: Trial, point: Point) -> Iterator[Finding]:
    """If `forward` reads both triangles, the rest of the gradient is zero or right, by convention.

    Only plain code is shown a matrix that is not quite symmetric.
    """
    symmetric = [
        i for i in point.wanted if sampling.is_symmetric(point.subject.domain(i), point.inputs[i])
    ]
    if not symmetric or not trial.source.is_plain or not point.is_finite or point.precision.half:
        return
    if point.layout and point.layout.leading:
        if not (
            row := point.beside(
                point.case._replace(inputs=point.row((0,) * len(point.layout.leading)))
            )
        ):
            return
        point = row
    for i in symmetric:
        for cotangents, gradients in point.pulls:
            g = gradients[i]
            skew = np.triu(g - np.conjugate(g).mT, 1)
            if largest(skew) < 1e-3 * largest(g) or not skew.any():
                continue
            upper = skew / largest(skew) * point.steps[i]
            halves = upper, -np.conjugate(upper).mT
            try:
                slopes = [_slope(point, cotangents, i, half) for half in halves]
            except Failure:
                return
            claim = sum(np.vdot(g, half).real for half in halves)
            if all(slopes):
                trial.checked["both triangles"] = None
            if all(slopes) and abs(claim + sum(slopes)) < 0.01 * abs(claim):
                message = (
                    f"{point.subject.gradient_name(i)} is transposed. Its symmetric part is right, "
                    f"but forward reads both triangles of {point.subject.name(i)}."
                )
                yield Finding("transpose", message)
                return


def _slope(point: Point, cotangents: Cotangents, index: int, v: Array) -> float:
    x, step = point.inputs[index], point.unit ** (1 / 3)
    ahead, behind = (
        Watch(
            point.subject, replaced(point.inputs, [index], [np.asarray(x + h * v, x.dtype)])
        ).outputs
        for h in (step, -step)
    )
    triples = zip(cotangents, ahead, behind, strict=True)
    return float(sum(np.vdot(g, a - b).real for g, a, b in triples if g is not None)) / (2 * step)
