"""A long sum in `backward` is not accumulated in a dtype that is too narrow for it.

The gradient for a cotangent is the sum of those for its two halves, but for rounding. In a sum that
is rounded after every term, that rounding grows with the number of terms that are not zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from ....core.arrays import Array
from ...findings import Finding
from ...inputs.points import Point
from ...measures import widened
from ...trial import Trial

_FEWEST_TERMS = 96
_SPARSE = 1 / 32


def check_accumulation(trial: Trial, point: Point) -> Iterator[Finding]:
    if not (point.precision.narrow and point.pulls and point.is_finite):
        return
    if max(y.size for y in point.outputs) < _FEWEST_TERMS or not point.has_finite_gradients:
        return
    pull, rng = point.run().pull, point.rng("accumulation")
    is_few = min(point.inputs[i].size for i in point.wanted) < 16
    limit = max(2 * point.unit, 5e-4, trial.rtol or 0)

    def losses(arrange: Callable[[Array], Array], share: float, draws: int) -> dict[int, float]:
        errors, sizes = (dict.fromkeys(point.wanted, 0.0) for _ in range(2))
        for _ in range(draws):
            drawn = [
                g if g is None else (arrange(g), rng.random(g.shape) / share)
                for g in point.random_cotangents(rng)
            ]
            whole, a, b = (
                pull(
                    [
                        d and np.where((low <= d[1]) & (d[1] < high), d[0], 0).astype(d[0].dtype)
                        for d in drawn
                    ]
                )
                for low, high in ((0, 1), (0, 0.5), (0.5, 1))
            )
            for i in point.wanted:
                errors[i] += np.sum(abs(widened(whole[i]) - a[i] - b[i]) ** 2)
                sizes[i] += np.sum(abs(widened(a[i])) ** 2 + abs(widened(b[i])) ** 2)
        return {i: math.sqrt(errors[i] / (sizes[i] or 1)) for i in point.wanted}

    trial.checked["accumulation"] = None
    for arrange in (abs, np.asarray):
        if max(losses(arrange, 1, 1).values()) <= limit:
            continue
        dense, sparse = (losses(arrange, share, 8 if is_few else 1) for share in (1, _SPARSE))
        for i in (i for i in point.wanted if dense[i] > max(limit, 2.5 * sparse[i])):
            yield Finding(
                "dtype",
                f"{point.subject.gradient_name(i)} loses about {dense[i]:.2%} to rounding, and "
                f"less when the {point.subject.words.cotangent} is sparse: a sum is accumulated in "
                "too narrow a dtype. Accumulate in float32, and round once.",
            )
            return
