"""Slopes from finite differences, with an estimate of their error.

Everything here works on many functions of one variable at once, a column each.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array

RATIO = 4.3
"""Between neighbouring steps. It is no power of two, to stay off any grid of rounded values."""


class Slopes(NamedTuple):
    slope: Array
    error: Array
    """Infinite where the differences do not converge. At a kink it exceeds the jump in slope."""
    rival: Array
    """What the finest steps give, where coarser ones show that to be an artefact of rounding."""
    left: Array
    right: Array
    """The one-sided slopes, or NaN where they do not converge."""


@functools.cache
def ladder(unit: float) -> Array:
    """Ascending steps, from just above the rounding unit to 0.4."""
    count = int(np.log(0.4 / min(5e3 * unit, max(8 * unit, 1e-12))) / np.log(RATIO)) + 1
    return 0.4 / RATIO ** np.arange(max(count, 5))[::-1]


def extrapolated(fine: Array, coarse: Array, power: int = 2) -> Array:
    """Richardson's rule: remove the term in `step ** power` from estimates one rung apart."""
    return fine + (fine - coarse) / (RATIO**power - 1)


def slopes(
    steps: Array, ahead: Array, behind: Array, noise: Array, roughness: Array, reach: Array
) -> Slopes:
    """The slope at 0 of functions with f(step) - f(0) = ahead and f(-step) - f(0) = behind.

    `noise` is the rounding error expected in a value. `roughness` is the most by which a value
    may be off for other reasons, such as a solver's tolerance. Beyond a step of `reach`, a
    function that varies no more than its noise may be oscillating unseen.
    """
    h = steps[:, None]
    central, bend = (ahead - behind) / (2 * h), (ahead + behind) / h
    refined = extrapolated(central[:-1], central[1:])
    jump = extrapolated(bend[:-1], bend[1:], power=1)[:-1]  # right slope less left slope
    change = abs(np.diff(refined, axis=0))
    h, refined = h[:-2], refined[:-1]

    # Noise does not shrink as steps grow, so what a fine step shows bounds all coarser ones.
    # That also disqualifies steps that straddle an oscillation, a nearby kink or a pole.
    scatter = np.maximum.accumulate(np.nan_to_num((change + abs(jump)) * h, nan=np.inf), axis=0)
    variation = (abs(ahead) + abs(behind))[:-2]
    converged = scatter <= np.maximum(1e-2 * variation, 30 * noise * (h <= reach))
    errors = np.maximum(scatter, noise) / h
    best, error = _least(np.where(converged, errors, np.inf))
    slope = _at(refined, best)

    # A function that rounds inside is a staircase, and its treads have a slope of their own.
    coarser = np.arange(len(h))[:, None] > best
    contradicts = coarser & (scatter <= roughness) & (abs(refined - slope) > errors + 10 * error)
    other, other_error = _least(np.where(contradicts, errors, np.inf))
    rough = np.isfinite(other_error)

    sides = [_one_sided(side / steps[:, None], steps, noise) for side in (-behind, ahead)]
    return Slopes(
        np.where(rough, _at(refined, other), slope),
        np.where(rough, other_error, error),
        np.where(rough, slope, np.nan),
        *sides,
    )


def _one_sided(quotients: Array, steps: Array, noise: Array) -> Array:
    refined = extrapolated(quotients[:-1], quotients[1:], power=1)
    errors = abs(np.diff(refined, axis=0)) + noise / steps[:-2, None]
    best, error = _least(
        np.where(steps[:-2, None] < 1e-5, np.nan_to_num(errors, nan=np.inf), np.inf)
    )
    slope = _at(refined, best)
    return np.where(error <= 1e-4 * abs(slope) + 1e7 * noise, slope, np.nan)


def _least(errors: Array) -> tuple[Array, Array]:
    return np.argmin(errors, axis=0), np.min(errors, axis=0)


def _at(values: Array, rungs: Array) -> Array:
    return values[rungs, np.arange(values.shape[1])]
