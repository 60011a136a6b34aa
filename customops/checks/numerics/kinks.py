"""A function at a point where it may have no derivative: its slopes, and the gradients nearby.

The valid gradients at a kink are the convex hull of those nearby, and zero. A claim is outside that
hull if, along some direction, it promises more than any of them. Sampling can only propose such a
direction. The function's own one-sided slopes and a search among the neighbours then try to
refute it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..inputs import sampling
from ..inputs.points import Direction, Point
from ..measures import finite_part, largest, widened
from ..subjects.failures import Failure
from .accuracy import Accuracy

_POWERS = np.array([0.2, 0.27, 0.34, 0.41, 0.48])
"""The steps of one-sided slopes, as powers of the rounding unit."""
_RADIUS = 0.45
_WIDEST_HULL = 24
_ROUNDS = 8
_CLIMBS = 120


class Outside(NamedTuple):
    """A direction along which a gradient claims more than the function or its neighbours allow."""

    direction: Direction
    claim: float
    slopes: list[float]
    """The function's slopes along the direction, on each side on which it is defined."""


class Surroundings:
    """One pull of a point, with all its wanted inputs as one vector in units of their steps."""

    def __init__(self, point: Point, accuracy: Accuracy, pull: int) -> None:
        self.point, (self._cotangents, gradients) = point, point.pulls[pull]
        self._steps = np.concatenate([point.steps[i].ravel() for i in point.wanted])
        self.owners = np.concatenate([np.full(point.inputs[i].size, i) for i in point.wanted])
        self.claim = self._flat(gradients)
        self.usual = max(accuracy.gradients[i] * largest(point.steps[i]) for i in point.wanted)
        self._seen: list[tuple[Array, Array]] = []
        """Each neighbour's direction and gradient."""
        self._rng = point.rng("surroundings")
        self.inward = np.concatenate([inward(point, i).ravel() for i in point.wanted])

    def direction(self, u: Array) -> Direction:
        found = {}
        for i in self.point.wanted:
            x = self.point.inputs[i]
            v = (u * self._steps)[self.owners == i].reshape(x.shape)
            symmetric = sampling.is_symmetric(self.point.subject.domain(i), x)
            found[i] = sampling.hermitian(v) if symmetric else v
        return found

    def random(self) -> Array:
        return self.turned(self._rng.normal(size=self.claim.size))

    def turned(self, u: Array) -> Array:
        return np.where(self.inward, self.inward * abs(u), u)

    def slope(self, u: Array) -> float | None:
        """The one-sided slope. It is infinite if it does not converge, and None with no side."""
        if np.any(u * self.inward < 0):
            return None
        steps = self.point.unit**_POWERS
        quotients = np.array([self._change(u, step) / step for step in steps])
        if np.isnan(quotients[2:]).all():
            return None
        pairs = zip(self.point.outputs, self._cotangents, strict=True)
        size = sum(np.sum(abs(finite_part(widened(y)) * g)) for y, g in pairs if g is not None)
        for k in (4, 3, 2):
            first, second, third = quotients[k - 2 : k + 1]
            scale = abs(third) + self.usual * largest(u) or 1e-3 * size
            settled = abs(third - second) <= min(
                abs(second - first) / 2 + 1e-4 * scale, scale / 100
            )
            if settled and size * self.point.unit / steps[k] <= scale / 100:
                # A slope such as that of x**1.3 at 0 settles geometrically.
                rate = (third - second) / (second - first) if second != first else 0.0
                return float(
                    third + (third - second) * rate / (1 - rate) if 0 < rate <= 0.5 else third
                )
        return np.inf

    def sides(self, u: Array) -> list[float]:
        """The slopes along `u` ahead of the point and behind it, where the function is defined."""
        pairs = ((sign, self.slope(sign * u)) for sign in (1, -1))
        return [sign * slope for sign, slope in pairs if slope is not None]

    def gradient(self, u: Array, radius: float | None = None) -> Array | None:
        point = self.point
        step = (radius or point.unit**_RADIUS) / (largest(u) or 1)
        with contextlib.suppress(Failure):
            call = point.run(point.moved(self.direction(self.turned(u)), step))
            if point.fits(call.outputs) and all(np.isfinite(y).all() for y in call.outputs):
                found = self._flat(call.pull(self._cotangents))
                if np.isfinite(found).all():
                    self._seen += [(self.turned(u) / (largest(u) or 1), found)] * (radius is None)
                    return found
        return None

    def outside(self) -> Outside | None:
        u = self.random()
        closest = [self.gradient(sign * u, 8 * self.point.unit) for sign in (1, -1)]
        margin = 1e-3 * (largest(self.claim) + self.usual)
        if all(g is not None and largest(g - self.claim) <= margin for g in closest):
            return None  # the point is beside the kink, and not on it
        # Rules break ties by position, as a ramp does.
        ramp = np.arange(1.0, u.size + 1) / u.size
        starts = [sign * v for v in (u, ramp, ramp[::-1], self.random()) for sign in (1, -1)]
        samples = [g for g in map(self.gradient, starts) if g is not None]
        for _ in range(_ROUNDS if samples else 0):
            for d, allowed, margin in self._proposals(np.array(samples)):
                bar = self.claim @ d - margin
                slopes = self.sides(d)
                if not slopes or not np.isfinite(slopes).all():
                    return None
                more = list(self._climbed(d, bar if max(*slopes, allowed) < bar else -np.inf))
                if max(*slopes, allowed, *(g @ d for g in more)) < bar:
                    is_sure = d.size > _WIDEST_HULL or self._is_mapped(margin)
                    return Outside(self.direction(d), self.claim @ d, slopes) if is_sure else None
                samples += more[-1:]
                break
            else:
                return None
        return None

    def _proposals(self, samples: Array) -> Iterator[tuple[Array, float, float]]:
        """A direction, the most that the samples or zero allow along it, and a margin."""
        spread = np.ptp(samples, axis=0)
        margin = 0.02 * largest(spread) + 5e-3 * (
            largest(np.r_[samples[0], self.claim]) + self.usual
        )
        varies = spread > margin
        kept = ~(varies & (self.claim == 0))
        allowed = np.r_[samples, samples[:1] * ~varies]
        excess = kept * np.maximum(self.claim - allowed.max(0), allowed.min(0) - self.claim)
        if excess.max() > margin:
            k = np.argmax(excess)
            d = np.where(np.arange(excess.size) == k, np.sign(self.claim - allowed[0]), 0)
            if excess.size <= _WIDEST_HULL or self._is_alone(d, samples, margin):
                yield d, np.max(allowed @ d), margin
        elif 1 < excess.size <= _WIDEST_HULL and kept.any():
            d = np.zeros(excess.size)
            d[kept] = _away_from_hull(allowed[:, kept], self.claim[kept])
            if largest(d) > margin:
                d /= np.linalg.norm(d)
                yield d, np.max(allowed @ d), margin

    def _is_mapped(self, margin: float) -> bool:
        """Whether the samples can be trusted to show the hull, as those of eigenvalues cannot.

        They can if the function is convex or concave here, for then its slopes bound the hull, if
        each gradient has been seen more than once, or if the claim is far larger than any.
        """
        directions, gradients = map(np.array, zip(*self._seen, strict=True))
        heights = gradients @ directions.T
        excess = heights - np.diag(heights)
        distances = abs(gradients[:, None] - gradients).max(axis=-1)
        return bool(
            np.all(excess <= margin)
            or np.all(excess >= -margin)
            or np.all(np.sum(distances <= margin, axis=1) > 1)
            or np.linalg.norm(self.claim) > 2 * np.linalg.norm(gradients, axis=1).max()
        )

    def _is_alone(self, d: Array, samples: Array, margin: float) -> bool:
        """Whether an element has a kink of its own, which the other elements do not move."""
        slopes = self.sides(d)
        low, high = min(slopes, default=0.0), max(slopes, default=0.0)
        return high - low > margin and bool(
            np.all(abs(samples @ d - (low + high) / 2) <= (high - low) / 2 + margin)
        )

    def _climbed(self, d: Array, bar: float) -> Iterator[Array]:
        """Ever higher gradients nearby along `d`, until one reaches the bar."""
        best, height = self.random(), -np.inf
        for attempt in range(_CLIMBS):
            u = self.random()
            if attempt < 2:
                u = (-1) ** attempt * d + 1e-2 * u * largest(d)
            elif attempt % 3:
                u = np.where(self._rng.random(u.size) < 1.5 / u.size, 2 * u, best)
            if (g := self.gradient(u)) is not None and g @ d > height:
                best, height = u, g @ d
                yield g
            if attempt and height >= bar:
                return

    def _flat(self, gradients: list[Array]) -> Array:
        parts = []
        for i in self.point.wanted:
            g = widened(gradients[i])
            symmetric = sampling.is_symmetric(self.point.subject.domain(i), g)
            parts.append((sampling.hermitian(g) if symmetric else g).ravel())
        return np.concatenate(parts) * self._steps

    def _change(self, u: Array, step: float) -> float:
        point = self.point
        with contextlib.suppress(Failure):
            outputs = point.subject.value(point.moved(self.direction(u), step))
            if not point.fits(outputs):
                return np.inf
            triples = zip(outputs, point.outputs, self._cotangents, strict=True)
            return float(
                sum(np.sum((widened(y) - widened(z)) * g) for y, z, g in triples if g is not None)
            )
        return np.nan


def inward(point: Point, index: int) -> Array:
    """For each element on an end of its domain, the sign of the way in. Zero for the others."""
    domain, x = point.subject.domain(index), point.inputs[index]
    return 1.0 * (x == domain.low) - (x == domain.high)


def _away_from_hull(vertices: Array, point: Array) -> Array:
    """From the nearest point of a convex hull to `point`, by moving weight between vertices."""
    shifted = vertices - point
    weights = np.eye(len(shifted))[np.argmin(np.sum(shifted**2, axis=1))]
    for _ in range(200):
        heights = shifted @ (weights @ shifted)
        gains, loses = np.argmin(heights), np.argmax(np.where(weights > 0, heights, -np.inf))
        gap, edge = heights[loses] - heights[gains], shifted[loses] - shifted[gains]
        if gap <= 1e-6 * largest(shifted) ** 2:
            break
        moved = min(gap / (edge @ edge), weights[loses])
        weights[gains] += moved
        weights[loses] -= moved
    return -weights @ shifted
