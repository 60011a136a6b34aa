"""What several segments say about a gradient, by regressing their changes on their claims."""

from __future__ import annotations

import math

import numpy as np

from ...core.arrays import Array
from ..tolerances import Precision
from .segments import Measured

_TO_CONVICT = 5
"""The fewest segments on which a gradient is called wrong."""


class Evidence:
    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.measured: list[Measured] = []

    def add(self, measured: Measured) -> None:
        if not measured.noise:  # no output was fit to be weighted
            return
        self.measured.append(measured)
        self.change, self.claim, self.noise, self.slack, self.doubt = np.array(self.measured).T

    @property
    def ratio(self) -> tuple[float, float, float]:
        """The true gradient over the claimed one, with its standard error and its slack."""
        weights = self.claim / self.noise**2
        if not (strength := weights @ self.claim):
            return math.nan, math.inf, math.inf
        ratio = weights @ self.change / strength
        scatter = np.sum(((self.change - ratio * self.claim) / self.noise) ** 2)
        # The noise is an upper estimate, which many segments can correct in either direction.
        variance = max((scatter + 4) / (len(weights) + 3), 0.25)
        return ratio, math.sqrt(variance / strength), abs(weights) @ self.slack / strength

    @property
    def misses(self) -> Array:
        """For each segment, by how many standard deviations the claim is off beyond excuse."""
        gaps = abs(self.change - self.claim) - self.slack - self.doubt
        return (gaps - self.precision.bias * abs(self.claim)) / self.noise

    def is_scaled(self, deviations: float = 5) -> bool:
        ratio, error, slack = self.ratio
        doubt = self.doubt.sum() / (abs(self.claim).sum() or 1)
        return bool(abs(ratio - 1) > self.precision.bias + slack + doubt + deviations * error)

    @property
    def is_wrong(self) -> bool:
        if len(self.measured) < _TO_CONVICT:
            return False
        return self.is_scaled() or bool(np.median(self.misses) > 3)

    @property
    def is_blatant(self) -> bool:
        """Whether two segments are enough, since they agree on a factor far beyond their noise."""
        return len(self.measured) > 1 and self.is_scaled(20)

    @property
    def is_proportional(self) -> bool:
        """Whether one factor explains nearly all of the discrepancy."""
        ratio = self.ratio[0]
        left = abs(self.change - ratio * self.claim)
        return bool(np.median(left / (2 * self.noise + 0.02 * abs(self.change - self.claim))) < 1)

    @property
    def is_suspect(self) -> bool:
        """Whether more segments are needed before it can be let go."""
        if not self.measured:
            return False
        far = self.misses > 2.5
        return self.is_scaled(2.5) or bool(far.any() if len(far) < 4 else far.mean() > 0.3)

    @property
    def resolution(self) -> float:
        """The largest relative error of the gradient that the segments leave possible."""
        if len(self.measured) < 2:
            return math.inf
        ratio, error, slack = self.ratio
        return math.inf if math.isnan(ratio) else abs(ratio - 1) + 3 * error + slack / 2

    @property
    def is_sharp(self) -> bool:
        return self.resolution < self.precision.resolution

    def contradicts(self, other: Evidence) -> bool:
        """Whether these segments, which are shorter, lack the discrepancy of the others.

        A wrong gradient is as wrong on short segments, but kinks and jumps fade there.
        """
        if not self.measured:
            return False
        size, other_size = (abs(e.change) + abs(e.claim) for e in (self, other))
        share = np.median(abs(other.change - other.claim) / (other_size + other.noise))
        blur = 2 * self.noise / math.sqrt(len(size))
        return bool(np.median(abs(self.change - self.claim) + blur - share * size / 3) < 0)
