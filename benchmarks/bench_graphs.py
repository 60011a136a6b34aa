"""Compiled graphs against bare NumPy, and how the cost of a graph grows with its size."""

from __future__ import annotations

import gc
import io
import sys
import time

import numpy as np

import customops as co

from .harness import Measurement, benchmark, race


@co.register("benchmarks.graph_sine")
class Sine(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return np.sin(x)

    def backward(self, ctx, g):
        return g * np.cos(ctx.inputs[0])


@benchmark("Compiled gradient of a chain of 200 user ops on 8 elements", must=2.0, goal=1.3)
def chain():
    op, x = Sine(), np.linspace(0.1, 1, 8)

    def loss(x):
        for _ in range(200):
            x = op(x)
        return np.sum(x)

    def bare():
        kept, y = [], x
        for _ in range(200):
            kept.append(y)
            y = np.sin(y)
        g = np.ones(8)
        for y in reversed(kept):
            g = g * np.cos(y)
        return g

    run = co.trace(co.grad(loss), co.Spec(8)).compile()
    for _ in range(2):
        np.testing.assert_allclose(run(x), bare())
    return race(lambda: run(x), {"NumPy": bare})


def _life_of_a_graph(nodes):
    op = Sine()
    x = y = co.parameter(("n",), name="x")
    for _ in range(nodes // 2):
        y = op(y) + x
    file = io.BytesIO()
    co.save(co.Graph([y], [x]), file)
    co.load(file).compile()


def _seconds(nodes, repeats):
    """The mean processor time. The best of several short runs would flatter the small size."""
    gc.collect()
    start = time.process_time()
    for _ in range(repeats):
        _life_of_a_graph(nodes)
    return (time.process_time() - start) / repeats


@benchmark("Build, save, load and compile 100,000 nodes: time", must=12)
def scaling_time():
    _life_of_a_graph(10)
    before, large, after = _seconds(10_000, 4), _seconds(100_000, 1), _seconds(10_000, 4)
    return Measurement(large, (before + after) / 2, "10,000 nodes")


@benchmark("Build, save, load and compile 100,000 nodes: memory", must=12)
def scaling_memory():
    """Growth of the peak resident size. Tracing millions of small allocations takes too long."""
    import resource

    peaks = []
    for nodes in (10, 10_000, 100_000):
        _life_of_a_graph(nodes)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    unit = 1 if sys.platform == "darwin" else 1024
    small, large = ((peak - peaks[0]) * unit for peak in peaks[1:])
    return Measurement(large, small, "10,000 nodes", "B")
