"""The sizes and the rounding noise of a subject's results at ordinary inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..inputs.points import Point, relative_noise
from ..measures import largest, typical


class Scale(NamedTuple):
    """How large the elements of a gradient are, as plain numbers and each in its own units.

    In a vector of mixed units, the gradient of one element says nothing about that of another, but
    their effects on the outputs can be compared. So the effect counts where it is far smaller.
    """

    gradient: Array
    effect: Array

    def along(self, length: Array, share: Array) -> Array:
        """The change from moving one element by `length`, which is this `share` of its step."""
        return np.minimum(length * self.gradient, 10 * share * self.effect)


class Accuracy(NamedTuple):
    """What a subject is like at ordinary inputs, which sets the floor for all others."""

    rtol: float
    declared: bool
    """Whether `rtol` comes from the user, and not from the dtype."""
    noise: float
    """The relative rounding error of the outputs, as measured."""
    outputs: Sequence[float]
    gradients: Sequence[float]
    """The typical magnitude of each output, and of each input's gradient."""
    effects: Sequence[float]
    """For each input, the typical effect of an element: its gradient times its step."""
    steps: Sequence[float]
    """For each input, the longest step of an element."""

    @classmethod
    def of(cls, point: Point, rtol: float | None) -> Accuracy:
        def least(index: int, weights: Array) -> float:
            sizes = (typical(g[index] * weights) for _, g in point.pulls)
            return min(filter(None, sizes), default=0.0)

        gradients, effects, steps = ([0.0] * len(point.inputs) for _ in range(3))
        for i in point.wanted:
            own = point.steps[i]
            gradients[i], effects[i], steps[i] = least(i, 1.0), least(i, own), largest(own)
        outputs = [typical(y) for y in point.outputs]
        flat = [
            i for i in point.wanted if effects[i] <= 1e-9 * max(outputs, default=0) and not rtol
        ]
        if flat and not point.case.generated and not point.case.is_large:
            # At a stationary point, the scale of the gradient shows only further away.
            away = point.moved(point.random_direction(point.rng("scale")), 0.1)
            other = point.beside(point.case._replace(inputs=away))
            for i in flat if other and other.pulls else ():
                gradients[i] = max(gradients[i], *(typical(g[i]) for _, g in other.pulls))  # type: ignore[union-attr]
                effects[i] = max(effects[i], gradients[i] * typical(point.steps[i]))
        noise = np.clip(_measured_noise(point), point.unit, max(point.unit, 1e-6))
        declared, rtol = rtol is not None, rtol or point.precision.rtol
        return cls(rtol, declared, noise, outputs, gradients, effects, steps)

    def usual(self, point: Point, index: int) -> Scale:
        """The scale of an input's gradient at ordinary inputs, for use at this point."""
        # Rounding in a gradient stays as it is when inputs grow, so its effect grows with them.
        growth = min(max(largest(point.steps[index]) / (self.steps[index] or 1.0), 1), 1e3)
        return Scale(self.gradients[index], self.effects[index] * growth)

    @property
    def slack(self) -> float:
        """How many times `rtol` a lone element may be off, as long as most cases are within it."""
        return max(1.0, min(50.0 if self.declared else 10.0, 0.1 / self.rtol))


def _measured_noise(point: Point) -> float:
    """The relative noise in the outputs, such as that of float32 inside."""
    if point.precision.narrow:
        return point.unit
    direction = point.random_direction(point.rng("noise"))

    def around(centre: float) -> float:
        found = relative_noise(
            lambda step: point.subject.value(point.moved(direction, centre + step)), 1.7e-6, 0.8
        )
        return found or point.unit

    found = around(0.0)
    # A kink under the point itself, as at a tie, looks like noise.
    return (
        found if found < 1e3 * point.unit or point.case.generated else min(found, 3 * around(1e-3))
    )
