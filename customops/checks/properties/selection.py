"""Results do not depend on which derivatives are wanted: `ctx.needs_grad` and `ctx.has_grad`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..diagnosis.mistakes import by_values
from ..findings import Comparison, Finding
from ..inputs.points import Point
from ..numerics.rounding import first_difference
from ..subjects.failures import Failure
from ..subjects.subject import Can, Cotangents
from ..trial import Trial


def check_selection(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.pulls or not point.is_finite:
        return
    subject, rtol, words = point.subject, trial.tolerance(point), point.subject.words
    count = len(point.outputs)
    expected = point.results()
    plain = [*subject.value(point.inputs), *[None] * len(point.inputs)]
    if found := first_difference(point, "the call that needs gradients", plain, expected, rtol):
        message = f"{found[0]} depends on {words.needs}: it changes when no gradient is needed."
        yield Finding("value", message, comparison=found[1])
        return
    trial.checked["needs_grad"] = None

    def differs(
        when: str, witness: str, got: Cotangents, expected: Cotangents, cotangents: Cotangents
    ) -> Comparison | None:
        arguments = point.inputs, cotangents
        found = first_difference(point, witness, [*[None] * count, *got], expected, rtol, arguments)
        return found and found[1] and found[1]._replace(what=f"{when}, {found[0]}")

    wanted = point.wanted[:6]
    subsets: list[tuple[int, ...]] = [(i,) for i in wanted] if len(point.wanted) > 1 else []
    if len(wanted) > 2 and not point.case.is_large:
        subsets += [tuple(j for j in point.wanted if j != i) for i in wanted]
    cotangents = point.cotangents
    for subset in subsets:
        needs = tuple(i in subset for i in range(len(point.inputs)))
        when = f"when {words.needs} is {needs}"
        if Can.RUN_NATIVELY in subject.can:  # there the tuple also counts what is no array
            names = " and ".join(map(subject.name, subset))
            when = f"when {words.needs} is true for {names} alone"
        try:
            got = subject.run(point.inputs, needs).pull(cotangents)
        except Failure as failure:
            yield failure.finding(f"{when}, ")
            return
        witness = "the call that needs every gradient"
        if comparison := differs(when, witness, got, expected, cotangents):
            yield by_values(comparison)
            return

    for alone, gradients in point.pulls if len(point.pulls) > 1 else ():
        padded = [
            np.zeros_like(g) if a is None and g is not None else a
            for a, g in zip(alone, cotangents, strict=True)
        ]
        when = f"with zeros for the other outputs' {words.cotangent}s"
        got, witness = point.run().pull(padded), "the call in which they are unused"
        comparison = differs(when, witness, got, [*point.outputs, *gradients], alone)
        if comparison and np.isfinite(comparison.got).all():
            yield by_values(comparison)
            return
