"""Calls from several threads give what they give one after the other.

Races are too rare to wait for. So one call is held before each line of the hooks while another
thread makes a whole call. Compiled code has no lines, and for it threads also run freely.
"""

from __future__ import annotations

import concurrent.futures
import contextvars
import math
from collections.abc import Iterator

from ....core.arrays import Array
from ...findings import Finding
from ...guidance.lines import Follower, Line
from ...inputs.points import Point
from ...subjects.failures import Failure
from ...subjects.subject import Arrays
from ...trial import Trial

Results = list[Array | None]

_MOST_STOPS = 24
_FREE_CALLS = 4
_PATIENCE_SECONDS = 0.05
"""The held call goes on after this long, since the other may be waiting for its lock."""


def check_threads(trial: Trial, point: Point) -> Iterator[Finding]:
    def results(inputs: Arrays) -> Results:
        return [x if x is None else x.copy() for x in point.results(point.run(inputs))]

    both = point.inputs, point.neighbour("threads")
    try:
        expected = [results(inputs) for inputs in both]
    except Failure:
        return
    others: list[tuple[int, concurrent.futures.Future[Results]]] = []
    stops: set[Line] = set()
    pool = concurrent.futures.ThreadPoolExecutor(2)

    def submit(k: int) -> None:
        others.append((k, pool.submit(contextvars.copy_context().run, results, both[k])))

    def hold(line: Line) -> None:
        if line not in stops and len(stops) < _MOST_STOPS and all(f.done() for _, f in others):
            stops.add(line)
            submit(1)
            concurrent.futures.wait([others[-1][1]], _PATIENCE_SECONDS)

    try:
        with pool:
            with Follower(trial.source.codes, hold, math.inf).following():
                held = results(both[0])
            for k in range(_FREE_CALLS * (2 if trial.source.is_plain else 10)):
                submit(k % 2)
        found = [(0, held), *((k, future.result()) for k, future in others)]
    except Failure as failure:
        trial.note(f"when threads call it at once, {failure.headline}")
        return
    trial.checked["threads"] = None
    for k, got in found:
        rtol = trial.repeatability(point)
        if difference := point.difference(
            "a call on its own", got, expected[k], rtol, point.rounding
        ):
            message = (
                f"{difference[0]} changes when another thread calls the op at the same time. Give "
                "each call its own buffers, or hold a lock while a shared one is in use."
            )
            yield Finding("shared_state", message, comparison=difference[1])
            return
