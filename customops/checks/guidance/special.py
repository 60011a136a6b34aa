"""The inputs at which rules are known to break."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ...core.arrays import Array
from ...core.op import domains
from ..inputs import sampling
from ..inputs.cases import Case
from .guide import Guide, inside, is_scalar

ROUND = (0.0, 1.0, -1.0, 2.0, 0.5)
_REGIMES = {
    "zeros": "zeros",
    "tied": "ties",
    "all equal": "equal elements",
    "whole": "round numbers",
}


def special_cases(guide: Guide) -> Iterator[Case]:
    if guide.is_elementwise:
        grid = itertools.product(ROUND[: 5 if len(guide.free) < 4 else 3], repeat=len(guide.free))
        rows = [guide.with_values(dict(zip(guide.free, row, strict=True))) for row in grid]
        yield from guide.cases(rows, "combinations of round numbers")
    for label, values in itertools.chain(_of_one_input(guide), _of_several_inputs(guide)):
        yield from guide.cases([guide.with_values(values)], label)


def _of_one_input(guide: Guide) -> Iterator[tuple[str, dict[int, Array]]]:
    for i, domain in guide.free.items():
        x = guide.base[i]
        if not guide.is_elementwise and (is_scalar(domain) or domain.kind == "symmetric"):
            for label, value in _patterns(x):
                if is_scalar(domain) or np.array_equal(value, value.mT):
                    yield f"{label} as {guide.subject.name(i)}", {i: value}


def _patterns(x: Array) -> Iterator[tuple[str, Array]]:
    yield "zeros alone", np.zeros_like(x)
    yield "ones alone", np.ones_like(x)
    if x.size > 1:
        yield "a unit vector", _first_one(x)
        yield "another unit vector", -np.flip(_first_one(x))
    if x.ndim >= 2 and min(x.shape[-2:]) > 1:
        # Small whole numbers keep a singular matrix singular through an elimination.
        whole = np.round(2 * x) + 4 * np.eye(*x.shape[-2:])
        yield "an identity matrix", np.broadcast_to(np.eye(*x.shape[-2:]), x.shape)
        yield "a matrix with a row of zeros", x * (np.arange(x.shape[-2]) != 1)[:, None]
        yield "a matrix with a column of zeros", x * (np.arange(x.shape[-1]) != 0)
        yield "a matrix with two equal rows", whole[..., np.r_[0, : x.shape[-2] - 1], :]
        yield "a singular diagonal matrix", whole * np.eye(*x.shape[-2:]) * np.arange(x.shape[-1])


def _first_one(x: Array) -> Array:
    return np.broadcast_to(np.arange(x.shape[-1]) == 0, x.shape).astype(x.dtype)


def _of_several_inputs(guide: Guide) -> Iterator[tuple[str, dict[int, Array]]]:
    base, rng = guide.base, guide.start.rng("special")
    scalar = [i for i, domain in guide.free.items() if is_scalar(domain)]
    if len(scalar) > 1 and not guide.is_generated:
        yield "zeros alone", {i: 0.0 for i in scalar if inside(guide.free[i], 0.0)}
    for regime, label in {} if guide.is_generated else _REGIMES.items():
        pool = np.array([1.0, -1.0]) * rng.uniform(0.3, 1.5, 2)
        values = {
            i: sampling.sample(rng, domain, base[i].shape, base[i].dtype, regime, pool)
            for i, domain in guide.free.items()
        }
        yield f"an example with {label}", values
    for i, k in itertools.combinations(scalar, 2):
        a, b = base[i], base[k]
        if a.shape[-1:] != b.shape[-1:]:
            continue
        names = f"{guide.subject.name(i)} and {guide.subject.name(k)}"
        yield f"equal values in {names}", {k: np.resize(a, b.shape)}
        yield f"opposite values in {names}", {k: -np.resize(a, b.shape)}
        if a.ndim:
            yield f"one unit vector as {names}", {i: _first_one(a), k: _first_one(b)}
            yield f"orthogonal vectors as {names}", {i: _first_one(a), k: np.flip(_first_one(b))}


def tiny_cases(guide: Guide) -> Iterator[Case]:
    """Values so near zero that a rule which divides by them cancels."""
    real = [i for i, domain in guide.free.items() if domain == domains.real]
    depth = -np.log10(guide.start.unit)
    sizes = 10 ** -np.linspace(depth / 4, 1.2 * depth, 24 if guide.is_elementwise else 3)
    sizes = sizes * guide.start.rng("tiny").uniform(-1, 1, sizes.size)
    for i in real:
        like = np.sign(guide.base[i]) if guide.is_elementwise else guide.base[i]
        rows = [guide.with_values({i: size * like}) for size in sizes]
        yield from guide.cases(rows, f"values of {guide.subject.name(i)} very near zero", "minute")
