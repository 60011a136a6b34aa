"""Every way to run or differentiate a random program agrees with JAX, and so with every other.

PROGRAM_SEEDS=start:stop runs other programs than the few that are run by default.
"""

import os

import numpy as np
import pytest
import torch

import customops as co
from tests.programs import JAX, NEED_NUMBERS, OURS, draw

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:6").split(":")))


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

    in_jax = jax64.jit(jax64.value_and_grad(co.to_jax(loaded), (0, 1)))
    agree("JAX's gradient of the graph", in_jax(x, y), "value", "gradient")
    leaves = [torch.tensor(v, requires_grad=True) for v in (x, y)]
    in_torch = torch.autograd.grad(co.to_torch(loaded)(*leaves), leaves)
    agree("PyTorch's gradient of the graph", in_torch, "gradient")
