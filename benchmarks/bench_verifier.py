"""The verifier: its time for one op, and its memory at a large given input."""

from __future__ import annotations

import statistics
import time

import numpy as np

import customops as co

from .harness import Measurement, benchmark, peak_bytes

_ELEMENTS = 1_000_000


def _op(signature, f, vjp):
    hooks = {
        "forward": lambda self, ctx, x: f(x),
        "backward": lambda self, ctx, g: vjp(g, *ctx.inputs, *ctx.outputs),
    }
    return type("Op", (co.UserFunction,), {"signature": signature} | hooks)


def _softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


@benchmark("Verify one op, median of seven, JAX loaded", must=1.0, goal=0.2)
def median_op() -> Measurement:
    """The peer is a clock: the ratio is the time in seconds."""
    ops = [
        _op("()->()", lambda x: np.logaddexp(0, x), lambda g, x, y: -g * np.expm1(-y)),
        _op("()->()", lambda x: np.maximum(x, 0), lambda g, x, y: g * (x > 0)),
        _op("()->()", np.tanh, lambda g, x, y: g * (1 - y * y)),
        _op("(n)->(n)", _softmax, lambda g, x, y: y * (g - g @ y)),
        _op("(n)->()", np.linalg.norm, lambda g, x, y: g * x / (y + (y == 0))),
        _op("(n)->(n)", np.cumsum, lambda g, x, y: np.cumsum(g[::-1])[::-1]),
        _op("(m,n)->(m,m)", lambda x: x @ x.T, lambda g, x, y: (g + g.T) @ x),
    ]
    co.verify("sin")
    seconds = []
    for op in ops:
        start = time.perf_counter()
        co.verify(op)
        seconds.append(time.perf_counter() - start)
    return Measurement(statistics.median(seconds), 1.0, "one second")


@benchmark("Memory to find one wrong element in a million")
def memory_at_a_million() -> Measurement:
    x = np.random.default_rng(0).normal(size=_ELEMENTS)
    factors = np.full(_ELEMENTS, 2.0)
    factors[777_123] = 2.002
    op = _op("(n)->()", lambda x: x @ x, lambda g, x, y: g * factors * x)
    co.verify("sin")
    reports = []
    peak = peak_bytes(lambda: reports.append(co.check(op, x)))
    assert reports[0].findings[0].comparison.worst == (777_123,)
    return Measurement(peak, x.nbytes, "the input", "B")
