"""Calls are repeatable and independent of each other, and change nothing that they were given."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ...core.arrays import Array
from ..findings import Finding
from ..inputs.points import Point
from ..measures import same_bits, typical
from ..subjects.failures import Failure
from ..subjects.subject import Can
from ..trial import Trial

Results = Sequence[Array | None]


def check_purity(trial: Trial, point: Point) -> Iterator[Finding]:
    rtol, words = trial.repeatability(point), point.subject.words
    floor = point.unit * max(map(typical, point.outputs), default=0) * point.precision.narrow

    def differ(got: Results, expected: Results) -> Finding | None:
        found = point.difference("the first call", got, expected, rtol, floor)
        return found and Finding("", found[0], comparison=found[1])

    def finding(cause: str, found: Finding, message: str) -> Finding:
        return Finding(cause, message.format(found.message), comparison=found.comparison)

    call = point.run()
    held = point.results(call)
    first = _copies(held)
    repeated = _copies(point.results(point.run([x.copy() for x in point.inputs])))
    trial.checked["purity"] = None
    if reused := _overwritten(point, held, first):
        yield from reused
        return
    if found := differ(repeated, first) or differ(first[: len(point.outputs)], point.outputs):
        message = f"{{}} differs between two calls on equal inputs. {words.to_repeat}"
        yield finding("nondeterministic", found, message)
        return
    if all(a is None or same_bits(a, b) for a, b in zip(repeated, first, strict=True)):
        rtol, floor = min(rtol, max(trial.rtol or 0, 0.03)), floor * (not point.precision.half)
    elif Can.RUN_NATIVELY in point.subject.can:
        trial.note("rounding differs from one call to the next, as it does with atomic additions")

    call = point.run()
    outputs = _copies(call.outputs)
    try:
        other = point.run(point.neighbour("interleaved", 0.4 if point.precision.half else 0.05))
    except Failure:
        other = None
    if reused := _overwritten(point, call.outputs, outputs):
        yield from reused
        return
    try:
        held = point.results(call)
    except Failure as failure:
        yield Finding("shared_state", f"after another call of forward, {failure}")
        return
    if found := differ(held, first):
        message = (
            f"{{}} changes when another call comes between forward and backward. {words.to_keep}"
        )
        yield finding("shared_state", found, message)
        return

    saved = _copies(held)
    with contextlib.suppress(Failure):
        if other is not None:
            point.results(other)
    if reused := _overwritten(point, held, saved):
        yield from reused
        return
    if found := differ(point.results(), first):
        yield finding("shared_state", found, f"{{}} depends on the call before. {words.to_keep}")
        return

    try:
        found = differ(point.results(call), first)
    except Failure as failure:
        yield Finding("mutation", f"backward uses up {words.state}: on a second call, {failure}")
        return
    if found:
        message = f"{{}} changes when backward runs a second time, so it modifies {words.state}."
        yield finding("mutation", found, message)


def _copies(results: Results) -> Results:
    return [None if x is None else x.copy() for x in results]


def _overwritten(point: Point, held: Results, saved: Results) -> list[Finding]:
    for name, now, before in zip(point.result_names(), held, saved, strict=False):
        if now is not None and not same_bits(now, before):
            advice = point.subject.words.to_keep
            message = f"{name} is a buffer that a later call overwrites. {advice}"
            return [Finding("shared_state", message)]
    return []
