"""Code that writes into arrays, run eagerly."""

from __future__ import annotations

import numpy as np

import customops as co

from .harness import Measurement, benchmark, peak_bytes, race


def stencil(u):
    u = u * 1.0
    for _ in range(2000):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return (u * u).sum()


def recurrence(x):
    y = x * 0.0
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i] ** 2
    return y.sum()


def in_torch(f, x):
    import torch

    leaf = torch.tensor(x, requires_grad=True)
    return lambda: torch.autograd.grad(f(leaf), leaf)[0]


def against_torch(f, x) -> Measurement:
    ours, peer = co.value_and_grad(f), in_torch(f, x)
    np.testing.assert_allclose(ours(x)[1], peer(), atol=1e-12)
    return race(lambda: ours(x), {"PyTorch": peer})


@benchmark("2,000 stencil steps in place on 1,000 points, value and gradient", must=1.5, goal=1)
def stencil_in_place() -> Measurement:
    return against_torch(stencil, np.sin(np.linspace(0, 3, 1000)))


@benchmark("2,000 stencil steps in place: peak memory", must=1)
def stencil_memory() -> Measurement:
    import resource

    def growth(function) -> int:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        function()
        return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)

    x = np.sin(np.linspace(0, 3, 1000))
    in_torch(recurrence, x[:3])()
    theirs = growth(in_torch(stencil, x))  # tracemalloc does not see PyTorch's memory
    co.grad(recurrence)(x[:3])
    return Measurement(peak_bytes(lambda: co.grad(stencil)(x)), theirs, "PyTorch", "B")


@benchmark("A scalar recurrence over 1,000 elements, value and gradient", must=3, goal=1)
def scalar_recurrence() -> Measurement:
    return against_torch(recurrence, np.linspace(0, 1, 1000))


@benchmark("The same over 20,000 elements", must=15, goal=10)
def recurrence_scaling() -> Measurement:
    gradient, x = co.grad(recurrence), np.linspace(0, 1, 20_000)
    return race(lambda: gradient(x), {"2,000 elements": lambda: gradient(x[:2000])})


@benchmark("The stencil and the recurrence under `co.traceable`", must=1.2, goal=1)
def traceable() -> Measurement:
    def both(x):
        return stencil(x) + recurrence(x)

    x = np.linspace(0, 1, 1000)
    ours, plain = co.grad(co.traceable(both)), co.grad(both)
    return race(lambda: ours(x), {"without it": lambda: plain(x)})
