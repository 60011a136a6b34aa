"""Saying what is wrong with a gradient, by testing the usual mistakes against the true one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from ...core.arrays import Array
from ..findings import Comparison, Finding
from ..inputs import sampling
from ..inputs.points import Point
from ..measures import inner, is_floating, is_square, replaced, widened
from ..subjects.failures import Failure
from ..subjects.subject import Arrays, Cotangents
from ..tolerances import Precision
from .entries import as_entries

Hypothesis = tuple[str, str, Callable[[], Array | None]]
"""A cause, what it would mean, and the gradient with that mistake undone."""


def diagnose(point: Point, index: int, pull: int, comparison: Comparison) -> Finding:
    """The finding for an input's gradient that differs from a witness's."""
    finding = _named(point, index, pull, comparison)
    finding.overview = finding.comparison
    finding.comparison = as_entries(point, index, pull, finding.comparison or comparison)
    return finding


def _named(point: Point, index: int, pull: int, comparison: Comparison) -> Finding:
    cotangents, gradients = point.pulls[pull]
    what = comparison.what
    live = [j for j, g in enumerate(cotangents) if g is not None]
    if len(point.pulls) > 1:
        what += f" from output {', '.join(map(str, live))}"
    x = point.inputs[index]
    symmetric = sampling.is_symmetric(point.subject.domain(index), x)
    if len(point.pulls) > 1 and not any(np.any(gradients[i]) for i in point.wanted):
        message = f"{what} is zero: backward ignores that output's {point.subject.words.cotangent}."
        return Finding("ignores_cotangent", message, comparison=comparison)
    telling = np.any(comparison.got) and np.any(abs(comparison.expected) > comparison.tolerance)
    if telling and np.isfinite(comparison.got[comparison.excess > 1]).all():
        for cause, meaning, undone in _hypotheses(point, index, cotangents, gradients):
            try:
                candidate = undone()
            except Failure:
                continue
            if candidate is None or candidate.shape != x.shape:
                continue
            if _explains(comparison, sampling.hermitian(candidate) if symmetric else candidate):
                return Finding(cause, f"{what} {meaning}", comparison=comparison)
    sizes = _sizes(point, index)
    return by_values(comparison._replace(what=what), x, point.subject.name(index), sizes)


def by_values(
    comparison: Comparison, x: Array = None, name: str = "", sizes: dict[str, float] | None = None
) -> Finding:
    """What the numbers alone say. `x` is the input to which the elements correspond, if any."""
    wrong = comparison.excess > 1
    got, true = comparison.got[wrong], comparison.expected[wrong]
    where = _where(comparison, x, name)
    cause, meaning = "mismatch", f"differs from that of {comparison.witness}{where}."
    if not got.size:
        pass
    elif not np.isfinite(got).all():
        cause = "non_finite"
        meaning = f"is {got[~np.isfinite(got)][0]}{where}, although the derivative is finite."
    elif not got.any():
        cause, meaning = "zero", f"is zero{where}, but the true one is not."
    else:
        ratio = float(np.median(inner(got, true) / inner(true, true)))
        offset = np.mean(got - true)
        hint = _factor_hint(ratio, sizes or {})
        telling = np.count_nonzero(abs(comparison.expected) > comparison.tolerance)
        lone = got.size == 1 and not (hint or _is_simple(ratio))  # any number is some multiple
        if _explains(comparison, np.where(wrong, -comparison.got, comparison.got)):
            cause, meaning = "sign", f"has the wrong sign{where}."
        elif (not lone or telling > 7) and _explains(
            comparison, comparison.got / ratio, 1e-3
        ):  # in the other elements, the same factor may lie within the tolerance
            cause, meaning = "scale", f"is {ratio:.6g} times the true one{hint}."
        elif not lone and _explains(
            comparison, np.where(wrong, comparison.got / ratio, comparison.got), 1e-3
        ):
            cause = "scale"
            meaning = f"is {ratio:.6g} times the true one{where}{hint}."
        elif got.size > 2 and _explains(comparison, comparison.got - offset * wrong):
            meaning = f"is the true one plus {offset:.6g}{where}. Is a term missing?"
    return Finding(cause, f"{comparison.what} {meaning}", comparison=comparison)


def _explains(comparison: Comparison, candidate: Array, residue: float = 1e-2) -> bool:
    """Whether a corrected gradient leaves next to nothing of the discrepancy."""
    known = np.isfinite(comparison.expected) & np.isfinite(comparison.got)
    before = abs(comparison.got - comparison.expected)[known]
    after = abs(candidate - comparison.expected)[known]
    worst = np.max(comparison.excess[known], initial=0)
    allowed = comparison.tolerance[known] * min(1, 0.3 * worst)
    return bool(known.any() and np.all(after <= allowed + residue * before))


def _hypotheses(
    point: Point, index: int, cotangents: Cotangents, gradients: Arrays
) -> Iterator[Hypothesis]:
    got, name = gradients[index], point.subject.name

    def pulled(given: Cotangents, inputs: Arrays | None = None) -> Array:
        call = point.run(inputs)
        return call.pull(given)[index] if point.fits(call.outputs) else np.full_like(got, np.nan)

    if any(x.dtype.kind == "c" for x in (*point.inputs, *point.outputs)):
        flipped = [None if g is None else np.asarray(np.conjugate(g)) for g in cotangents]
        meaning = (
            "follows the wrong complex convention: conj(backward(conj(g))) would be right. For a "
            "holomorphic f, return g * conj(f'(x))."
        )
        yield "conjugate", meaning, lambda: np.conjugate(pulled(flipped))
        yield "mismatch", "is the conjugate of the true one.", lambda: np.conjugate(got)
    yield "sign", "has the wrong sign.", lambda: -got
    for i in point.wanted:
        if i != index:
            meaning = (
                f"is returned in the place of that for {name(i)}. Return them in the inputs' order."
            )
            yield "swapped", meaning, gradients[i].copy
    for j, k in itertools.permutations(range(min(len(cotangents), 4)), 2):
        if cotangents[j] is not None and _alike(point.outputs[j], point.outputs[k]):
            noun = point.subject.words.cotangent
            meaning = f"would be right with the {noun}s of outputs {j} and {k} swapped."
            yield "swapped", meaning, partial(pulled, _swapped(cotangents, j, k))
    for axes in itertools.permutations(range(max(got.ndim - 4, 0), got.ndim)):
        order = (*range(got.ndim - len(axes)), *axes)
        if order != tuple(range(got.ndim)):
            yield (
                "transpose",
                "is transposed.",
                partial(np.reshape, got.transpose(order), got.shape),
            )
    if got.ndim >= 2:
        yield "transpose", "is transposed.", lambda: got.reshape(got.mT.shape).mT
        yield (
            "transpose",
            "has its elements in Fortran order.",
            lambda: got.reshape(got.shape[::-1]).T,
        )
    for i, x in enumerate(point.inputs[:4]):
        if is_square(x) and is_floating(x):
            inputs = replaced(point.inputs, [i], [np.ascontiguousarray(x.mT)])
            meaning = f"is right for the transpose of {name(i)}. Is a transpose missing?"
            yield "transpose", meaning, partial(pulled, cotangents, inputs)
    if any(g is not None and is_square(g) for g in cotangents):
        turned = [g.mT if g is not None and is_square(g) else g for g in cotangents]
        yield "transpose", "is right for the transposed cotangent.", lambda: pulled(turned)
    for i, k in itertools.combinations(range(min(len(point.inputs), 4)), 2):
        if _alike(point.inputs[i], point.inputs[k]):
            meaning = f"is right with the inputs {name(i)} and {name(k)} swapped."
            yield ("swapped", meaning, partial(pulled, cotangents, _swapped(point.inputs, i, k)))
    meaning = "comes from the Jacobian in place of its transpose: backward computes the jvp."
    yield "transpose", meaning, lambda: _by_transposed_rule(point, index, cotangents)


def _by_transposed_rule(point: Point, index: int, cotangents: Cotangents) -> Array | None:
    """What the transpose of `backward` makes of the cotangent, from one row of it at a time."""
    x, live = point.inputs[index], [j for j, g in enumerate(cotangents) if g is not None]
    if len(live) != 1 or point.outputs[live[0]].shape != x.shape or not 1 < x.size <= 64:
        return None
    g, call = cotangents[live[0]], point.run()
    assert g is not None
    rows = [
        call.pull([unit.reshape(x.shape) if j == live[0] else None for j in range(len(cotangents))])
        for unit in np.eye(x.size, dtype=g.dtype)
    ]
    return np.array([np.vdot(row[index], g) for row in rows]).reshape(x.shape)


def _alike(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and is_floating(a)


def _swapped(values: Sequence[Array], i: int, j: int) -> list[Array]:
    return [values[{i: j, j: i}.get(k, k)] for k in range(len(values))]


def _sizes(point: Point, index: int) -> dict[str, float]:
    """The numbers that a factor may turn out to be."""
    sizes: dict[str, float] = {}
    for name, value in point.subject.attributes.items():
        if type(value) in (int, float):
            sizes[f"the attribute {name!r}"] = value
    if (layout := point.layout) is not None and any(layout.input_ranks):
        sizes["the batch size"] = math.prod(layout.leading)
        sizes |= {f"the size of {name!r}": size for name, size in layout.sizes.items()}
    for i in dict.fromkeys([index, *range(len(point.inputs))]):
        x, name = point.inputs[i], point.subject.name(i)
        sizes[f"the number of elements of {name}"] = x.size
        sizes |= {f"the size of axis {axis} of {name}": size for axis, size in enumerate(x.shape)}
    return sizes


def factor_hint(point: Point, index: int, ratio: float, rtol: float) -> str:
    """What a factor, which is known to within `rtol`, may stand for."""
    return _factor_hint(ratio, _sizes(point, index), rtol)


def _factor_hint(ratio: float, sizes: dict[str, float], rtol: float = 1e-4) -> str:
    for what, size in sizes.items():
        if abs(size) not in (0, 1):
            for verb, factor in (("divided", 1 / size), ("multiplied", size)):
                if math.isclose(ratio, factor, rel_tol=rtol):
                    return f", as if {verb} by {what} ({size:g})"
    for size in (size for what, size in sizes.items() if what.startswith("the size") and size > 3):
        for used, meant in ((size, size - 1), (size - 1, size)):
            if rtol < 0.1 / size and math.isclose(ratio, meant / used, rel_tol=rtol):
                return f", as if divided by {used:g} in place of {meant:g}"
    return ""


def _is_simple(ratio: float) -> bool:
    return math.isfinite(ratio) and math.isclose(
        Fraction(ratio).limit_denominator(10), ratio, rel_tol=1e-5
    )


def _where(comparison: Comparison, x: Array | None, name: str) -> str:
    """Which elements are wrong, if not all: " where 'x' is negative"."""
    excess = comparison.excess
    wrong = excess > 1
    right = (excess <= 1) & (abs(comparison.expected) > comparison.tolerance)
    if not right.any() or not wrong.any():
        return ""
    if x is not None and x.dtype.kind == "f":
        x = widened(x)
        bad, good = x[wrong], x[right]
        for text, test in (("zero", np.equal), ("negative", np.less), ("positive", np.greater)):
            if test(bad, 0).all() and not test(good, 0).any() and (bad.size > 1 or text == "zero"):
                return f" where {name} is {text}"
        for text, values in ((name, x), (f"abs({name})", abs(x))):
            bad, good = values[wrong], values[right]
            if min(bad.size, good.size) > 2 and bad.min() > good.max():
                return f" where {text} is above about {bad.min():.3g}"
            if min(bad.size, good.size) > 2 and bad.max() < good.min():
                return f" where {text} is below about {bad.max():.3g}"
    places = np.flatnonzero(wrong)
    if places.size == 1:
        return f" in element {list(comparison.worst)} alone"
    if places[0] > np.flatnonzero(right)[-1]:
        return f" from element {list(map(int, np.unravel_index(places[0], wrong.shape)))} on"
    return f" in {places.size} of the {np.sum(~np.isnan(excess))} elements compared"


def shared_factor(comparison: Comparison, precision: Precision) -> tuple[float, float] | None:
    """The one factor, and its error, that explains a discrepancy which rounding blurs."""
    known = np.isfinite(comparison.expected) & np.isfinite(comparison.tolerance)
    got, true = comparison.got[known], comparison.expected[known]
    if np.count_nonzero(true) < 4 or not np.isfinite(got).all() or not got.any():
        return None
    factor = np.sum(inner(got, true)) / np.sum(inner(true, true))
    left = np.linalg.norm(got - factor * true) / np.linalg.norm(true)
    is_shared = left < max(abs(factor - 1) / 100, min(2 * precision.unit, abs(factor - 1) / 2))
    return (factor, left / math.sqrt(true.size)) if is_shared else None


def diagnose_with_factor(point: Point, index: int, pull: int, comparison: Comparison) -> Finding:
    """As `diagnose`, for a narrow dtype, where only all elements together show a factor near 1."""
    finding = diagnose(point, index, pull, comparison)
    shared = shared_factor(comparison, point.precision)
    if shared is None or finding.cause not in ("mismatch", "scale"):
        return finding
    factor, error = shared
    if abs(factor + 1) < point.precision.bias:
        return Finding("sign", f"{comparison.what} has the wrong sign.", comparison=comparison)
    hint = factor_hint(point, index, factor, 3 * error / abs(factor) + point.precision.bias / 4)
    digits = 3 if point.precision.half else 5
    message = f"{comparison.what} is {factor:.{digits}g} times the true one{hint}."
    return Finding("scale", message, comparison=comparison)
