"""The function gives the same results when it is compiled, batched or run under autocast."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...findings import Finding
from ...inputs.points import Point
from ...numerics.rounding import first_difference
from ...subjects.failures import Failure
from ...subjects.frameworks.base import MODES, NativeSubject, native
from ...tolerances import BRAIN
from ...trial import Trial

_CAUSES = {"compile": "mismatch", "vmap": "batching", "autocast": "dtype"}


def check_modes(trial: Trial, points: Sequence[Point]) -> None:
    subject = native(trial.subject)
    for mode, point in itertools.product(trial.options.under or MODES, points):
        if (other := subject.under(mode)) is None:
            trial.note(f"{subject.package} has no {mode}")
        elif finding := _compared(trial, point, other, mode):
            trial.add(finding, point.case)


def _compared(trial: Trial, point: Point, other: NativeSubject, mode: str) -> Finding | None:
    name = (
        {"torch": "torch.compile", "jax": "jax.jit"}[other.package] if mode == "compile" else mode
    )
    try:
        got = point.results(other.run(point.inputs, point.needs))
    except Failure as failure:
        if mode == "vmap" and failure.cause == "raised":
            trial.note(f"there is no vmap: {failure.headline}")
            return None
        return failure.finding(f"under {name}, ")
    precision = max(point.precision, BRAIN) if mode == "autocast" else point.precision
    rtol = 10 * trial.tolerance(point)
    found = first_difference(point, "a plain call", got, point.results(), rtol, precision=precision)
    if found and other.package == "torch" and other.is_random:
        trial.note(f"under {name} it draws other random numbers, so nothing was compared")
        return None
    trial.checked[name] = None
    if not found or (not precision.narrow and point.is_ill_conditioned(rtol)):
        return None
    message = f"under {name}, {found[0]} differs from that of a plain call."
    return Finding(_CAUSES[mode], message, comparison=found[1])
