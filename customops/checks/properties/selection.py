"""Results do not depend on which derivatives are wanted: `ctx.needs_grad` and `ctx.has_grad`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..diagnosis.mistakes import by_values
from ..findings import Finding
from ..inputs.points import Point
from ..measures import compare
from ..subjects.failures import Failure
from ..trial import Trial


def check_selection(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.pulls or not point.is_finite:
        return
    subject, rtol = point.subject, trial.tolerance(point)
    plain = subject.value(point.inputs)
    witness = "the call that needs gradients"
    if found := point.difference(witness, plain, point.outputs, rtol):
        message = f"{found[0]} depends on ctx.needs_grad: it changes when no gradient is needed."
        yield Finding("value", message, comparison=found[1])
        return
    trial.checked["needs_grad"] = None

    wanted = point.wanted[:6]
    subsets: list[tuple[int, ...]] = [(i,) for i in wanted] if len(point.wanted) > 1 else []
    if len(wanted) > 2 and not point.case.is_large:
        subsets += [tuple(j for j in point.wanted if j != i) for i in wanted]
    cotangents = point.cotangents
    expected = point.run().pull(cotangents)
    for subset in subsets:
        needs = tuple(i in subset for i in range(len(point.inputs)))
        try:
            got = subject.run(point.inputs, needs).pull(cotangents)
        except Failure as failure:
            yield failure.finding(f"when ctx.needs_grad is {needs}, ")
            return
        for i in subset:
            what = f"when ctx.needs_grad is {needs}, {subject.gradient_name(i)}"
            witness = "the call that needs every gradient"
            if comparison := compare(what, witness, got[i], expected[i], rtol, point.rounding):
                yield by_values(comparison)
                return

    for alone, gradients in point.pulls if len(point.pulls) > 1 else ():
        padded = [
            np.zeros_like(g) if a is None and g is not None else a
            for a, g in zip(alone, cotangents, strict=True)
        ]
        got = point.run().pull(padded)
        for i in point.wanted:
            what = f"with zeros for the other outputs' cotangents, {subject.gradient_name(i)}"
            witness = "the call in which they are unused"
            comparison = compare(what, witness, got[i], gradients[i], rtol, point.rounding)
            if comparison and np.isfinite(comparison.got).all():
                yield by_values(comparison)
                return
