"""How a benchmark is declared and timed."""

from __future__ import annotations

import gc
import time
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple


class Measurement(NamedTuple):
    """Our figure and the peer's, in one unit: "s", "B" or "calls". Lower is better."""

    ours: float
    peer: float
    peer_name: str
    unit: str = "s"


class Unavailable(Exception):
    """This machine lacks what a row needs, such as a GPU."""


class Benchmark(NamedTuple):
    work: str
    must: float | None
    goal: float | None
    measure: Callable[[], Measurement]


def benchmark(
    work: str, must: float | None = None, goal: float | None = None
) -> Callable[[Callable[[], Measurement]], Benchmark]:
    """Declare one row. `must` and `goal` bound the ratio of our figure to the peer's.

    Each row runs in a process of its own, so a function imports the peers that it needs.
    """
    return lambda measure: Benchmark(work, must, goal, measure)


def race(
    ours: Callable[[], object], peers: dict[str, Callable[[], object]], seconds: float = 4.0
) -> Measurement:
    """Our best time for one call, against that of the fastest peer.

    The contestants take turns, so a slow spell of the machine hits them all. Each turn starts
    with a pause and an untimed call, so nobody is timed while another's threads still spin.
    """
    rounds = 12
    contestants = [ours, *peers.values()]
    best = [float("inf")] * len(contestants)
    for _ in range(rounds):
        for index, function in enumerate(contestants):
            gc.collect()
            time.sleep(0.15)
            function()
            deadline = time.perf_counter() + seconds / rounds / len(contestants)
            while True:
                start = time.perf_counter()
                function()
                end = time.perf_counter()
                best[index] = min(best[index], end - start)
                if end >= deadline:
                    break
    fastest, name = min(zip(best[1:], peers, strict=True))
    return Measurement(best[0], fastest, name)


def peak_bytes(function: Callable[[], object]) -> int:
    """The most memory that Python and NumPy hold during a call, beyond what they held before."""
    gc.collect()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
