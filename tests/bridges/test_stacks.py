"""Scans whose stacked outputs are so large that `co.jit` fills buffers of its own."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import customops as co
from customops.bridges.jax import backend, stacks

STEPS, WIDTH = 259, 1 << 14  # just over 32 MiB in float64, and no multiple of the unrolling
U = np.random.default_rng(0).normal(size=WIDTH)
RATES = np.random.default_rng(1).uniform(0.1, 0.4, STEPS)


def diffused(xp, scan, rates, u, **options):
    def step(u, rate):
        u = u + rate * (xp.roll(u, 1) - u) + 0.01 * u / (1 + u * u)
        return u, u[0]

    u, firsts = scan(step, u, rates, **options)
    return xp.sum(u * u) + firsts @ xp.arange(len(rates))


def loss(rates, u, **options):
    return diffused(np, co.scan, rates, u, **options)


def callbacks(f, *inputs):
    executable = backend.lower(co.trace(f, *inputs).compile().optimized, fuse=True)
    with jax.enable_x64(True):
        program = executable.jitted.lower(*executable._arguments, *inputs).compile()
    return program.as_text().count('custom_call_target="xla_buffer_python')


@pytest.mark.parametrize("reverse", [False, True])
def test_the_gradient_is_jaxs(jax64, reverse):
    def peer(rates, u):
        return diffused(jnp, jax.lax.scan, rates, u, reverse=reverse)

    run = co.jit(co.grad(lambda *xs: loss(*xs, reverse=reverse), (0, 1)))
    expected = jax.jit(jax.grad(peer, (0, 1)))
    for u in (U, U[::-1]):  # the second call may find what the first left in memory
        for got, wanted in zip(run(RATES, u), expected(RATES, u), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "complex128"])
@pytest.mark.parametrize("reverse", [False, True])
def test_every_row_is_written_beside_small_and_empty_stacks(dtype, reverse):
    def rows(x, counts):
        def step(total, count):
            return total + count, ((x + count).astype(dtype), total, x[:0])

        return co.scan(step, np.int64(0), counts, reverse=reverse)[1]

    x, counts = np.arange(WIDTH * 8 // np.dtype(dtype).itemsize) % 3, np.arange(STEPS) % 5
    large, totals, empty = co.jit(rows)(x, counts)
    np.testing.assert_array_equal(large, (x + counts[:, None]).astype(dtype), strict=True)
    before = np.cumsum(counts) - counts
    np.testing.assert_array_equal(totals, counts.sum() - before - counts if reverse else before)
    assert empty.shape == (STEPS, 0)


def test_a_long_scan_inside_a_loop_and_in_threads():
    gradient = co.grad(loss)

    def descended(rates, u):
        return co.scan(lambda r, _: (r - 1e-7 * gradient(r, u), None), rates, None, 2)[0]

    once, expected = co.jit(gradient), RATES
    for _ in range(2):
        expected = expected - 1e-7 * once(expected, U)
    run = co.jit(descended)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for got in [run(RATES, U), *pool.map(run, [RATES] * 3, [U] * 3)]:
            np.testing.assert_allclose(got, expected, rtol=1e-12)


def test_only_a_large_stack_in_our_own_program_calls_back(jax64, monkeypatch):
    gradient = co.grad(loss)
    assert callbacks(gradient, RATES, U) == int(stacks._has_huge_pages())
    assert callbacks(gradient, RATES[:200], U) == 0
    assert callbacks(lambda u: co.scan(lambda c, _: (c / 2, c), u, None, STEPS)[0], U) == 0
    assert (
        "buffer_python" not in jax.jit(co.to_jax(gradient, native=True)).lower(RATES, U).as_text()
    )
    monkeypatch.setenv("NUMPY_MADVISE_HUGEPAGE", "0")
    assert callbacks(gradient, RATES, U) == 0
