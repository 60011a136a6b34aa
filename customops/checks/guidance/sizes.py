"""Inputs with one long axis: past each constant that could be a block size, and past 2**16."""

from __future__ import annotations

import contextlib
import math
import tracemalloc
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.op import domains
from ..inputs import sampling
from ..inputs.cases import Case
from ..numerics.search import Search
from ..subjects.failures import Failure
from ..subjects.subject import Arrays
from .guide import Guide, is_scalar

Axis = str | int | None
"""A core dimension, or for an op without a signature the size of some axes. None is the batch."""

_LONG = (65_539, 8_209, 1_031)
"""Primes, which leave a tail after blocks of any size. The first that the op can afford is used."""
_MOST_CONSTANTS = 6
_MOST_ELEMENTS = 300_000
_MOST_BYTES = 40e6
_MOST_PASSES = 5e6
"""The length of the axis times the op's own lines."""
_MOST_LINES = 40_000
_LONGEST_SQUARE = 260
_QUADRATIC = {"convolve", "correlate", "solve_toeplitz"}
"""These take quadratic time, which neither their lines nor their memory show."""


class _Cost(NamedTuple):
    size: int
    lines: int
    memory: int


def long_cases(guide: Guide) -> Iterator[Case]:
    blocks = sorted(guide.source.sizes, key=lambda n: (n.bit_count() > 1, -n))
    blocks = [n for n in blocks if n < _MOST_ELEMENTS][:_MOST_CONSTANTS]
    for axis in _axes(guide):
        most = _affordable(guide, axis)
        usual = min(most, max(_MOST_PASSES / (guide.passes + 1), _LONG[-1]))
        sizes = {size for n in blocks for size in (n, n + 1, 2 * n + 3) if size <= most}
        sizes -= {n for n in sizes if n > 1e4 and n - 1 not in blocks}
        for size in sorted(sizes | {*[n for n in _LONG if n <= usual][:1]}):
            if (inputs := resized(guide, axis, size)) is not None:
                where = f"{axis} = {size}" if isinstance(axis, str) else f"about {size} elements"
                yield guide.case(inputs, f"a long axis, {where}", "edge")


def _axes(guide: Guide) -> list[Axis]:
    named = list(dict.fromkeys(name for names in _names(guide) for name in names if name))
    if not guide.is_generated:
        named.sort(key=lambda name: name != _names(guide)[0][-1:][0] if _names(guide)[0] else 0)
    has_batch = guide.takes_batches and (guide.is_generated or guide.is_elementwise)
    return [*named[: 4 if guide.is_generated else 2], *[None] * has_batch]


def _names(guide: Guide) -> list[list[Axis]]:
    """What each axis of each input is called. One that must stay as it is has no name."""
    signature, layout = guide.subject.signature, guide.subject.layout(guide.base)
    if signature is None or layout is None:
        return [[n if n > 1 else None for n in x.shape] for x in guide.base]
    cores = [[d for d in core if d not in layout.missing] for core in signature.inputs]
    return [
        [*[None] * (x.ndim - len(core)), *(d if isinstance(d, str) else None for d in core)]
        for x, core in zip(guide.base, cores, strict=True)
    ]


def resized(guide: Guide, axis: Axis, size: int) -> Arrays | None:
    """An example is repeated an odd number of times, which keeps what divides its sizes."""
    rng, inputs = guide.start.rng(f"size {size}"), []
    sizes, all_names = {axis: size}, _names(guide)
    if guide.is_generated and size > _LONG[-1]:
        sizes = {name: 2 for names in all_names for name in names if name} | sizes
    layout = guide.subject.layout(guide.base)
    for i, (x, names) in enumerate(zip(guide.base, all_names, strict=True)):
        shape = [sizes.get(name, n) if name else n for name, n in zip(names, x.shape, strict=True)]
        if not guide.is_generated:
            shape = [n * (-(-m // n) | 1) for m, n in zip(shape, x.shape, strict=True)]
        shape = [size] * (axis is None) + shape
        if math.prod(shape) > _MOST_ELEMENTS:
            return None
        domain = guide.subject.domain(i) if guide.is_generated else guide.free.get(i)
        if domain is None:
            ones = (1,) * (axis is None)
            inputs.append(np.tile(x, np.array(shape, int) // np.array(ones + x.shape, int)))
            continue
        if domain.dimension is not None and layout is not None:
            length = sizes.get(domain.dimension, layout.sizes.get(domain.dimension, 1))
            domain = domains.integers(0, length)  # type: ignore[arg-type]
        if is_scalar(domain) and math.prod(shape) > _LONG[-1]:
            inputs.append(_spaced(rng, domain, shape, x).astype(x.dtype))
            continue
        values = sampling.sample(rng, domain, tuple(shape), x.dtype, "ordinary", x)
        if domain.is_integer and values.size:
            values.flat[-1] = domain.high - 1
        inputs.append(values.astype(x.dtype))
    return inputs


def _spaced(rng: sampling.Rng, domain: domains.Domain, shape: list[int], like: Array) -> Array:
    """Values too far apart for a step to change their order. The extremes come last, where an op
    that selects them needs its widest index."""
    few = sampling.sample(rng, domain, (32,), np.float64, "ordinary", like)
    values = np.linspace(few.min(), few.max(), math.prod(shape))
    return np.r_[rng.permutation(values[1:-1]), values[0], values[-1]].reshape(shape)


def _affordable(guide: Guide, axis: Axis) -> float:
    """The greatest length, by how a call's lines and memory grow between two short ones."""
    is_square = axis is not None and any(names.count(axis) > 1 for names in _names(guide))
    if axis is None and not guide.is_elementwise:
        return _MOST_ELEMENTS / 2 / sum(2**x.ndim for x in guide.base)
    if axis is None:  # a quadrature may hold many values for each element
        short, long = (_cost(guide, axis, size) for size in (128, 384))
        more = long.memory - short.memory if short and long else 0
        return 256 * _MOST_BYTES / more if more > 0 else math.inf
    if is_square and not guide.source.sizes:
        return 0
    costs = [_cost(guide, axis, size) for size in ((8, 32) if is_square else (64, 256))]
    short, long = costs
    if short is None or long is None:
        return 0
    power = 2 if is_square or long.memory > 8 * short.memory else 1
    by_memory = long.size * (_MOST_BYTES / max(long.memory, 1)) ** (1 / power)
    more_lines = long.lines - short.lines if long.lines > 1.5 * short.lines else 0
    by_lines = long.size * (_MOST_LINES / max(more_lines, 1)) ** (1 / (1 + is_square))
    is_opaque = not guide.source.is_plain or guide.source.names & _QUADRATIC
    limit = _LONGEST_SQUARE if is_square else _LONG[1] if is_opaque else math.inf
    return min(by_memory, by_lines, _LONG[-1] if guide.accuracy.declared else limit, limit)


def _cost(guide: Guide, axis: Axis, size: int) -> _Cost | None:
    """None if the op does not take this size, or an example's gradient does not survive it."""
    if (inputs := resized(guide, axis, size)) is None:
        return None
    point = guide.point(inputs, "", "edge")
    if point is None or not point.is_finite:
        return None
    if not guide.is_generated and size < 100:
        search = Search(point, guide.accuracy)
        if search.dispute or not search.compared:
            return None
    with contextlib.ExitStack() as stack, contextlib.suppress(Failure):
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        with guide.bounded() as follower:
            point.results()
        return _Cost(size, follower.count, tracemalloc.get_traced_memory()[1] - before)
    return None
