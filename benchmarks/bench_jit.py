"""`co.jit`, value and gradient in float64, against jitted JAX. Both take and give NumPy arrays."""

from __future__ import annotations

import numpy as np

import customops as co

from .harness import Measurement, benchmark, race


def _against_jax(loss, *inputs) -> Measurement:
    """`loss` takes a library's NumPy, its `scan`, and the inputs."""
    import jax

    jax.config.update("jax_enable_x64", True)
    ours = co.jit(co.value_and_grad(lambda *xs: loss(np, co.scan, *xs)))
    jitted = jax.jit(jax.value_and_grad(lambda *xs: loss(jax.numpy, jax.lax.scan, *xs)))

    def peer():
        value, gradient = jitted(*inputs)
        return np.asarray(value), np.asarray(gradient)

    np.testing.assert_allclose(ours(*inputs)[1], peer()[1], rtol=1e-8, atol=1e-8)
    return race(lambda: ours(*inputs), {"JAX": peer})


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=shape)


@benchmark("`co.jit`: tanh, 200,000 elements", must=1.3, goal=1)
def tanh() -> Measurement:
    return _against_jax(lambda xp, _, x: xp.tanh(x).sum(), _normal(200_000))


@benchmark("`co.jit`: indexing, 20,000 rows of a 5,000 by 64 table", must=1.3, goal=1)
def gather() -> Measurement:
    rows = np.random.default_rng(1).integers(5000, size=20000)
    return _against_jax(lambda xp, _, table: (table[rows] ** 2).sum(), _normal(5000, 64))


@benchmark("`co.jit`: rfft, 64 signals of 4,096", must=1.3, goal=1)
def rfft() -> Measurement:
    return _against_jax(lambda xp, _, x: abs(xp.fft.rfft(x)).sum(), _normal(64, 4096))


@benchmark("`co.jit` on 8 elements", must=1.5, goal=1)
def small() -> Measurement:
    return _against_jax(lambda xp, _, x: xp.sin(x).sum(), _normal(8))


def _diffusion(steps: int, **options):
    def loss(xp, scan, rate, u):
        def step(u, _):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            return u.at[1:-1, 1:-1].add(rate * (around - 4 * u[1:-1, 1:-1])), None

        return (scan(step, u, None, steps, **options)[0] ** 2).sum()

    return loss


_FIELDS = np.full((94, 94), 0.2), _normal(96, 96)


@benchmark("`co.jit` and `scan`: 2,000 stencil steps on 96 by 96", must=1, goal=0.5)
def stencil() -> Measurement:
    return _against_jax(_diffusion(2000), *_FIELDS)


def _long_run(checkpoint: bool):
    loss = _diffusion(10_000, checkpoint=checkpoint)
    return co.jit(co.value_and_grad(lambda *xs: loss(np, co.scan, *xs)))


@benchmark("10,000 such steps with `checkpoint=True`", must=2)
def checkpoint_time() -> Measurement:
    ours, peer = _long_run(True), _long_run(False)
    np.testing.assert_allclose(ours(*_FIELDS)[1], peer(*_FIELDS)[1], rtol=1e-8, atol=1e-12)
    return race(lambda: ours(*_FIELDS), {"without": lambda: peer(*_FIELDS)})


@benchmark("10,000 such steps with `checkpoint=True`: memory that XLA plans", must=0.05)
def checkpoint_memory() -> Measurement:
    import jax

    from customops.bridges.jax.backend import lower

    def planned(checkpoint: bool) -> int:
        graph = co.trace(_long_run(checkpoint), *_FIELDS).compile().optimized
        with jax.enable_x64(True):
            compiled = lower(graph, fuse=True).jitted.lower(*_FIELDS).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    return Measurement(planned(True), planned(False), "without", "B")
