"""Every way to run or differentiate a random program agrees with JAX, and so with every other.

PROGRAM_SEEDS=start:stop runs other programs than the few that are run by default.
"""

import os

import numpy as np
import pytest

import customops as co
from tests.programs import JAX, OURS, draw

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:8").split(":")))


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
    x, y = program.inputs
    rng = np.random.default_rng(seed)
    dx, dy, rows = (np.asarray(rng.normal(size=s)) for s in (x.shape, y.shape, (2, *x.shape)))
    expected = jax64.jit(results(jax64, program.function(JAX)))(x, y, dx, dy, rows)

    def agree(way, got, *keys):
        wanted = jax64.tree.leaves([expected[key] for key in keys])
        for a, b in zip(jax64.tree.leaves(got), wanted, strict=True):
            message = f"{way} in {program.steps}"
            np.testing.assert_allclose(a, np.asarray(b), 1e-7, 1e-9, err_msg=message, strict=True)

    f = program.function(OURS)
    specs = co.Spec.of(x), co.Spec.of(y)
    co.save(co.trace(f, *specs), tmp_path / "program.cops")
    loaded = co.load(tmp_path / "program.cops")
    for way, function in {"eager": f, "loaded": loaded}.items():
        agree(way, function(x, y), "value")
        for key, got in results(co, function)(x, y, dx, dy, rows).items():
            agree(f"{way} {key}", got, key)

    reverse_twice = co.vjp(lambda x: co.grad(f)(x, y), x)[1](dx)[0]
    mixed = co.grad(lambda x: np.sum(co.grad(f, 1)(x, y) * dy))(x)
    if not any(name == "stop" for name, *_ in program.steps):  # which makes it asymmetric
        agree("reverse over reverse", reverse_twice + mixed, "second")
    total = co.grad(lambda y: np.sum(co.vmap(f, (0, None))(rows, y)))(y)
    np.testing.assert_allclose(total, np.sum(np.asarray(expected["rows"][1]), axis=0), 1e-7, 1e-9)

    co.save(co.trace(co.value_and_grad(f, (0, 1)), *specs), tmp_path / "gradient.cops")
    for backend in ("numpy", "jax"):
        run = co.load(tmp_path / "gradient.cops").compile(backend)
        agree(f"traced gradient on {backend}", run(x, y), "value", "gradient")
    batched = co.trace(
        co.vmap(co.value_and_grad(f, 1), (0, None)), co.Spec(("n", *x.shape)), specs[1]
    )
    agree("traced vmap over a named size", batched(rows, y), "rows")
