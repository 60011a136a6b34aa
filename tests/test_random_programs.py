"""Every way to run or differentiate a random program agrees with JAX, and so with every other.

PROGRAM_SEEDS=start:stop runs other programs than the few that are run by default.
"""

import os

import numpy as np
import pytest
import torch

import customops as co
from tests.programs import IN_HALF_PRECISION, JAX, NEED_NUMBERS, OURS, draw

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:4").split(":")))

pytestmark = pytest.mark.filterwarnings("ignore:invalid value", "error:.*singles out")


def results(lib, f):
    """The value, the gradient, a tangent, a Hessian-vector product and per-example gradients."""

    def compute(x, y, dx, dy, rows):
        value, gradient = lib.value_and_grad(f, (0, 1))(x, y)
        return {
            "value": value,
            "gradient": gradient,
            "tangent": lib.jvp(f, (x, y), (dx, dy))[1],
            "second": lib.jvp(lib.grad(f), (x, y), (dx, dy))[1],
            "rows": lib.vmap(lib.value_and_grad(f, 1), (0, None))(rows, y),
        }

    return compute


@pytest.mark.parametrize("seed", SEEDS)
def test_all_ways_agree(seed, jax64, tmp_path):
    program = draw(seed)
    names = {name for name, *_ in program.steps}
    x, y = program.inputs
    rng = np.random.default_rng(seed)
    dx, dy, rows = (np.asarray(rng.normal(size=s)) for s in (x.shape, y.shape, (2, *x.shape)))
    expected = jax64.jit(results(jax64, program.function(JAX)))(x, y, dx, dy, rows)

    def agree(way, got, *keys):
        wanted = jax64.tree.leaves([expected[key] for key in keys])
        for a, b in zip(jax64.tree.leaves(got), wanted, strict=True):
            message = f"{way} in {program.steps}"
            a, b = np.asarray(a), np.asarray(b)
            np.testing.assert_allclose(a, b, 1e-7, 1e-9, False, err_msg=message, strict=True)

    def stored(function, *specs):
        co.save(co.trace(function, *specs), tmp_path / "program.cops")
        return co.load(tmp_path / "program.cops")

    f = program.function(OURS)
    specs = co.Spec.of(x), co.Spec.of(y)
    loaded = stored(f, *specs)
    for way, function in {"eager": f, "loaded": loaded}.items():
        agree(way, function(x, y), "value")
        for key, got in results(co, function)(x, y, dx, dy, rows).items():
            agree(f"{way} {key}", got, key)

    reverse_twice = co.vjp(lambda x: co.grad(f)(x, y), x)[1](dx)[0]
    mixed = co.grad(lambda x: np.sum(co.grad(f, 1)(x, y) * dy))(x)
    if "stop" not in names:  # which makes it asymmetric
        agree("reverse over reverse", reverse_twice + mixed, "second")
    total = co.grad(lambda y: np.sum(co.vmap(f, (0, None))(rows, y)))(y)
    np.testing.assert_allclose(total, np.sum(np.asarray(expected["rows"][1]), axis=0), 1e-7, 1e-9)

    gradient = stored(co.value_and_grad(f, (0, 1)), *specs)
    for backend in ("numpy", "jax"):
        run = gradient.compile(backend)
        for call in ("first", "second"):  # later calls skip checks and reuse memory
            agree(f"{call} call of the gradient on {backend}", run(x, y), "value", "gradient")
    agree("traced tangent", stored(lambda *p: co.jvp(f, p, (dx, dy))[1], *specs)(x, y), "tangent")
    per_example = co.vmap(co.value_and_grad(f, 1), (0, None))
    batched = stored(per_example, co.Spec(("n", *x.shape)), specs[1])
    agree("traced vmap over a named size", batched(rows, y), "rows")
    if not names & NEED_NUMBERS:
        named = [co.Spec([f"{k}{i}" for i in range(v.ndim)]) for k, v in {"x": x, "y": y}.items()]
        run = stored(co.value_and_grad(f, (0, 1)), *named)
        agree("gradient traced with every size named", run(x, y), "value", "gradient")

    for way, got in compiled_and_bridged(jax64, loaded, f, x, y):
        agree(way, got, "gradient")


def compiled_and_bridged(jax, graph, f, x, y):
    yield "jit", co.jit(co.grad(f, (0, 1)))(x, y)
    for native, target in (False, graph), (True, f):
        yield f"JAX, {native=}", jax.jit(jax.grad(co.to_jax(target, native=native), (0, 1)))(x, y)
        leaves = [torch.tensor(v, requires_grad=True) for v in (x, y)]
        module = co.to_torch(target, native=native)
        yield f"PyTorch, {native=}", torch.autograd.grad(module(*leaves), leaves)


@pytest.mark.parametrize("seed", SEEDS)
def test_float16_agrees_with_float64(seed, jax64):
    """A few dozen roundings cost a thousandth each, and more where the program magnifies them."""
    program = draw(seed, 4, IN_HALF_PRECISION)
    x, y = (v.astype(np.float16) for v in program.inputs)
    rng = np.random.default_rng(seed)

    def reference(noise):
        f = program.function(JAX, lambda v: v * (1 + noise * rng.choice([-1, 1], v.shape)))
        return jax64.grad(f, (0, 1))(x.astype(float), y.astype(float))

    expected, disturbed = jax64.jit(lambda: (reference(0), reference(2**-10)))()
    slack = 0.02 + 3 * max(np.abs(a - b).max() for a, b in zip(expected, disturbed, strict=True))
    f = program.function(OURS)
    ways = compiled_and_bridged(jax64, co.trace(f, x, y), f, x, y)
    for way, gradients in [("eager", co.grad(f, (0, 1))(x, y)), *ways]:
        for got, wanted in zip(map(np.asarray, gradients), expected, strict=True):
            assert got.dtype == np.float16
            np.testing.assert_allclose(got, wanted, 0.02, slack, False, f"{way} in {program.steps}")
