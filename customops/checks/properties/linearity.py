"""`backward` is linear in its cotangents."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from ...core.arrays import Array
from ..findings import Comparison, Finding
from ..inputs import sampling
from ..inputs.points import Point
from ..measures import compare, largest, same_bits, widened
from ..subjects.failures import Failure
from ..subjects.subject import Can, Cotangents, times
from ..tolerances import precision_of
from ..trial import Trial


def check_linearity(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.pulls or not point.is_finite:
        return
    pull = point.run().pull
    rtol = min(trial.accuracy(point).slack * trial.tolerance(point), 0.1)
    g = point.cotangents
    h = point.random_cotangents(point.rng("linearity"))
    of_g, of_h = pull(g), pull(h)
    if not all(np.isfinite(of_g[i]).all() for i in point.wanted):
        return
    trial.checked["linearity"] = None
    name, noun = point.subject.gradient_name, point.subject.words.cotangent

    @functools.cache
    def noise() -> dict[int, float]:
        """How far rounding the cotangents moves each gradient. One that cancels is all noise."""
        rng, step = point.rng("linearity noise"), 2 * point.unit
        share = sum(y.size for y in point.outputs) / point.case.size
        found = {i: 1e6 * point.unit * min(share, 1) * _usual(point, i) for i in point.wanted}
        for _ in range(1 if point.case.is_large else 4):
            factors = (1 + step * sampling.signed(rng, y.shape) for y in point.outputs)
            moved = pull(
                [
                    a if a is None else np.asarray(a * f, a.dtype)
                    for a, f in zip(g, factors, strict=True)
                ]
            )
            found = {i: max(size, largest(moved[i] - of_g[i])) for i, size in found.items()}
        return found

    for i in point.wanted:
        if (
            np.any(of_g[i])
            and same_bits(of_g[i], of_h[i])
            and same_bits(of_g[i], pull(times(-3, g))[i])
        ):
            yield Finding(
                "ignores_cotangent", f"{name(i)} is the same for every {noun}. Multiply by it."
            )
            return

    def departure(
        got: list[Array], *terms: tuple[float, list[Array]], rtol: float
    ) -> Comparison | None:
        for i in point.wanted:
            expected = np.asarray(sum(factor * widened(term[i]) for factor, term in terms))
            # Terms may cancel, and then their own rounding errors are all that is left.
            size = sum(
                abs(factor) * (largest(term[i]) + _usual(point, i)) for factor, term in terms
            )
            found = compare(name(i), "linearity", got[i], expected, 0, rtol * size)
            if found and point.precision.narrow:
                rounding = 4 * noise()[i] * sum(abs(factor) for factor, _ in terms)
                found = compare(name(i), "linearity", got[i], expected, 0, rtol * size + rounding)
            if found:
                return found
        return None

    if found := departure(
        pull(times(0, g)), (1.0, of_g), (-1.0, of_g), rtol=rtol / (20 if trial.rtol else 500)
    ):
        finite = np.isfinite(found.got).all()
        message = f"{found.what} is not zero for a zero {noun}."
        yield Finding("not_linear" if finite else "non_finite", message, comparison=found)
        return
    total = [a if a is None else np.asarray(a + b) for a, b in zip(g, h, strict=True)]
    trials = [
        (f"does not change sign with the {noun}", times(-1, g), [(-1.0, of_g)]),
        (
            f"for a sum of {noun}s is not the sum of those for each",
            total,
            [(1.0, of_g), (1.0, of_h)],
        ),
    ]
    if len(point.pulls) > 1:
        singles = [(1.0, gradients) for _, gradients in point.pulls]
        trials.append(("for all outputs is not the sum of those for each alone", g, singles))
    if not point.case.is_large:
        trials += _sparse_trials(point, g, of_g, pull)
    for meaning, cotangents, terms in trials:
        if found := departure(pull(cotangents), *terms, rtol=rtol):
            # Rounding is the same for -4 times a cotangent, and a rule that is not linear is not.
            count = max(y.size for y in point.outputs) / found.got.size
            is_sum = point.precision.half and count > 64
            if is_sum and not departure(pull(times(-4, g)), (-4.0, of_g), rtol=point.unit):
                message = f"{found.what} {meaning}: a sum is accumulated in too narrow a dtype."
                yield Finding("dtype", f"{message} Accumulate in float32.", comparison=found)
            else:
                yield Finding("not_linear", f"{found.what} {meaning}.", comparison=found)
            return

    # A solver with an absolute tolerance loses digits on small cotangents, but not all of them.
    scalings = [(2.0**10, rtol), (2.0**20, rtol), (2.0**-10, 1e-3), (2.0**-20, 0.3)]
    if Can.RUN_NATIVELY in point.subject.can:  # as far as a loss scale goes
        scalings = [(2.0**10, rtol), (2.0**-10, 1e-3)]
    for factor, allowed in (
        scalings if min(precision_of(point.outputs).largest, point.precision.largest) > 1e30 else ()
    ):
        if factor < 1 and trial.rtol is not None:
            allowed = max(allowed, trial.rtol / factor)
        try:
            scaled = pull(times(factor, g))
        except Failure as failure:
            trial.note(f"with a {noun} near {factor:.0e}, {str(failure).splitlines()[0]}")
            continue
        if found := departure(scaled, (factor, of_g), rtol=max(allowed, rtol)):
            message = f"{found.what} does not scale with a {noun} near {factor:.0e}."
            yield Finding("not_linear", message, comparison=found)
            return


def _sparse_trials(
    point: Point, g: Cotangents, of_g: list[Array], pull: Callable[[Cotangents], list[Array]]
) -> Iterator[tuple[str, Cotangents, list[tuple[float, list[Array]]]]]:
    """Cotangents that shortcuts look for: with zeros, of one sign, and all alike."""
    rng = point.rng("sparse cotangents")
    for kind, make in (
        ("with zeros", lambda a: a * (rng.random(a.shape) < 0.5)),
        ("of ones", np.ones_like),
        ("that is positive", abs),
    ):
        part = [a if a is None else np.asarray(make(a), a.dtype) for a in g]
        rest = [a if a is None else np.asarray(a - b) for a, b in zip(g, part, strict=True)]
        yield (
            f"for a {point.subject.words.cotangent} {kind} does not fit those for others",
            part,
            [(1.0, of_g), (-1.0, pull(rest))],
        )


def _usual(point: Point, index: int) -> float:
    """What stands in for the size of a gradient that is zero but for rounding."""
    return 1e-6 * max(map(largest, point.outputs)) / (largest(point.inputs[index]) or 1)
