"""Random values inside a domain, and the directions in which they may move without leaving it."""

from __future__ import annotations

import functools
import math
import zlib
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.dims import Shape
from ...core.errors import DefinitionError
from ...core.op.domains import Domain
from ..measures import largest

Rng = np.random.Generator

SYMMETRIC = ("symmetric", "positive_definite")
MAGNITUDES = {"tiny": 1e-3, "small": 0.05, "moderate": 6.0, "large": 40.0, "huge": 1e3}
"""The regimes in which every element is of about one size."""


def generator(seed: int, purpose: str) -> Rng:
    """A stream that depends on nothing else that was drawn, so that a failure replays alone."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def restarted(seed: int, purpose: str) -> Rng:
    """The same, more quickly, for a stream that every point draws from. It cannot spawn."""
    return Rng(np.random.PCG64(_start(seed, purpose)))  # type: ignore[arg-type]


class _Start(np.random.bit_generator.ISeedSequence):
    def __init__(self, seed: int, purpose: str) -> None:
        self._words = functools.cache(
            generator(seed, purpose).bit_generator.seed_seq.generate_state
        )

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        return self._words(n_words, dtype)


_start = functools.lru_cache(maxsize=256)(_Start)


def signed(rng: Rng, shape: Shape, dtype: Any = np.float64) -> Array:
    """Values of both signs that keep away from zero, so that no element goes unweighted."""

    def draw() -> Array:
        u = rng.uniform(-1, 1, shape)
        u += np.copysign(0.5, u)
        return u

    return np.asarray(draw() + 1j * draw() if np.dtype(dtype).kind == "c" else draw(), dtype)


def hermitian(x: Array) -> Array:
    return (x + np.conjugate(x).mT) / 2


def sample(rng: Rng, domain: Domain, shape: Shape, dtype: Any, regime: str, pool: Array) -> Array:
    """An array of `domain`. Ties are drawn from `pool`, so that inputs tie with each other too."""
    if domain.is_integer:
        return _integers(rng, domain, shape, regime)
    is_complex = np.dtype(dtype).kind == "c"
    if domain.kind in ("real", "positive", "interval"):
        x = _inside(rng, domain, _reals(rng, shape, regime, pool), regime)
        if is_complex and domain.kind == "real":
            x = x + 1j * (x / 2 if _repeats(regime) else _reals(rng, shape, regime, pool))
        elif is_complex:
            x = x + 1j * np.minimum(_clearance(domain, x), 1) * np.sin(1e3 * x) / 2
        return np.asarray(x, dtype)
    if len(shape) < 2 or (shape[-1] != shape[-2] and domain.kind != "invertible"):
        raise DefinitionError(
            f"the domain {domain} needs square matrices, but the signature gives the input "
            f"shape {shape}. Declare its core dimensions as (n,n), or write examples."
        )
    return np.ascontiguousarray(_matrices(rng, domain.kind, shape, is_complex, regime), dtype)


def step_sizes(domain: Domain, x: Array) -> Array:
    """For each element, a distance over which it may move and stay well inside its domain."""
    size = abs(x).astype(np.float64)
    steps = np.maximum(size, min(1.0, 1e3 * largest(size)) or 1.0)
    if domain.kind in ("positive", "interval"):
        clearance = _clearance(domain, np.real(x).astype(np.float64))
        steps = np.where(clearance > 0, np.minimum(steps, clearance), steps)
    elif domain.kind != "real" and x.ndim >= 2 and x.size:
        scale = np.max(size, axis=(-2, -1), keepdims=True)
        steps = np.broadcast_to(np.where(scale > 0, scale, 1.0) / (4 * x.shape[-1]), x.shape)
    return np.where(np.isfinite(size), steps, 0.0)


def is_symmetric(domain: Domain, x: Array) -> bool:
    return domain.kind in SYMMETRIC and x.ndim >= 2 and x.shape[-1] == x.shape[-2]


def direction(rng: Rng, domain: Domain, x: Array, steps: Array) -> Array:
    """A random direction in which `x` stays inside its domain for steps of up to a half."""
    v = signed(rng, x.shape, np.result_type(x.dtype, np.float64)) * steps / 1.5
    if is_symmetric(domain, x):
        v = 2 * hermitian(np.triu(v, 1)) + np.real(v) * np.eye(x.shape[-1])
    return np.asarray(v)


def other_value(value: Any) -> Any:
    """Another value for a numeric attribute, which is no round number. None for any other kind."""
    if type(value) is bool:
        return not value
    if type(value) is int:
        return value + 1
    if type(value) is float or (type(value) is np.ndarray and value.dtype.kind == "f"):
        return value * 0.8765432101234 if np.any(value) else value + 0.1234567890123
    return None


def _repeats(regime: str) -> bool:
    return regime in ("zeros", "one zero", "all zero", "tied", "all equal", "whole")


def _reals(rng: Rng, shape: Shape, regime: str, pool: Array) -> Array:
    size = math.prod(shape)
    x: Array = rng.normal(size=size)
    signs = rng.permutation(rng.permutation([-1.0, 1.0])[np.arange(size) % 2])
    if regime in MAGNITUDES:
        lowest = {"tiny": 1.0, "huge": 0.75}.get(regime, 0.2)
        x = signs * MAGNITUDES[regime] * rng.uniform(lowest, 1 + (regime == "tiny"), size)
    elif regime == "spread":
        x = signs * 10 ** rng.uniform(-3, 3, size)
    elif regime == "wide":
        x = rng.uniform(-12, 12, size)
    elif regime in ("positive", "negative"):
        x = abs(x) if regime == "positive" else -abs(x)
    elif regime == "sorted":
        x = np.sort(x)
    elif regime == "zeros":
        x[rng.permutation(size)[: (2 * size + 4) // 5]] = 0
    elif regime == "one zero":
        x[rng.permutation(size)[:1]] = 0
    elif regime == "all zero":
        x[:] = 0
    elif regime == "tied":
        x = rng.choice(pool, size)
    elif regime == "all equal":
        x[:] = pool[0]
    elif regime == "whole":
        x = rng.permutation(np.resize(rng.permutation([1.0, -1, 2, 0, 3, -2, 0.5]), size))
    return x.reshape(shape)


def _inside(rng: Rng, domain: Domain, x: Array, regime: str) -> Array:
    """Fold real values into a domain. Extreme values come close to its ends."""
    low, high = domain.low, domain.high
    if domain.kind == "real" or (low, high) == (-math.inf, math.inf):
        return x
    extreme = regime in MAGNITUDES or regime in ("spread", "wide")
    if math.isinf(low) or math.isinf(high):
        distance = abs(x) if extreme else 0.2 + abs(x)
        folded = low + distance if math.isinf(high) else high - distance
    else:
        fraction = 0.5 + 0.45 * np.tanh(x)
        if extreme:
            gap = np.clip(np.minimum(abs(x), 1 / abs(x)), 1e-3, 0.5)
            fraction = np.where(x < 0, gap, 1 - gap)
        if regime == "wide":
            fraction = rng.uniform(0.01, 0.99, x.shape)
        folded = low + (high - low) * fraction
    keeps_value = _repeats(regime) or regime in ("tiny", "small", "spread")
    return np.where((_clearance(domain, x) > 1e-4) & keeps_value, x, folded)


def _clearance(domain: Domain, x: Array) -> Array:
    return np.minimum(x - domain.low, domain.high - x)


def _integers(rng: Rng, domain: Domain, shape: Shape, regime: str) -> Array:
    low, high = int(domain.low), int(domain.high)
    x: Array = np.asarray(rng.integers(low, high, shape, "int64" if high <= 2**63 else "uint64"))
    if regime == "all equal" and x.size:
        x[...] = x.flat[0]
    elif regime == "tied" and x.ndim and x.size:
        x[..., -1] = x[..., 0]
    elif regime in ("all zero", "negative"):
        x[...] = min(max(0, low), high - 1) if regime == "all zero" else low
    elif regime == "positive":
        x[...] = high - 1
    return x


def _matrices(rng: Rng, kind: str, shape: Shape, is_complex: bool, regime: str) -> Array:
    """Matrices with a spectrum that is spread out and, unless they are merely symmetric, tame."""
    *leading, m, n = shape
    rank = min(m, n)

    def basis(size: int) -> Array:
        if regime in ("zeros", "all zero", "all equal"):
            return np.eye(size)[rng.permutation(size)][:, :rank]
        draws = rng.normal(size=(2, *leading, size, rank))
        return np.linalg.qr(draws[0] + 1j * draws[1] if is_complex else draws[0])[0]

    spectrum = 0.5 + 2 * (np.arange(rank) + rng.uniform(0.25, 0.75, (*leading, rank))) / rank
    if kind != "positive_definite":
        spectrum = spectrum * np.sign(signed(rng, spectrum.shape))
    if regime == "all equal":
        spectrum = np.ones_like(spectrum)
    if regime == "all zero" and kind == "symmetric":
        spectrum = np.zeros_like(spectrum)
    left = basis(m)
    right = basis(n) if kind == "invertible" else left
    x = (left * spectrum[..., None, :]) @ np.conjugate(right).mT
    scale = MAGNITUDES.get(regime, 1.0)
    return (x if kind == "invertible" else hermitian(x)) * (scale / 2.5 if scale > 1 else scale)
