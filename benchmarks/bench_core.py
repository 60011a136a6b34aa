"""The engine's own cost: the tape, the batched product, `vmap` and the import."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

import customops as co

from .harness import Measurement, benchmark, peak_bytes, race


class Sine(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx: co.Context, x: co.Array) -> co.Array:
        return np.sin(x)

    def backward(self, ctx: co.Context, g: co.Array) -> co.Array:
        return g * np.cos(ctx.inputs[0])


class Shrink(co.UserFunction):
    signature = "()->()"
    keeps = ()

    def forward(self, ctx: co.Context, x: co.Array) -> co.Array:
        return 0.99 * x

    def backward(self, ctx: co.Context, g: co.Array) -> co.Array:
        return 0.99 * g


def chain(op: Callable[..., Any], total: Callable[..., Any]) -> Callable[..., Any]:
    def loss(x: Any) -> Any:
        for _ in range(200):
            x = op(x)
        return total(x)

    return loss


@benchmark("A chain of 200 user ops on 8 elements, value and gradient", must=0.8, goal=0.5)
def chain_of_ops() -> Measurement:
    import autograd
    from autograd.extend import defvjp, primitive

    sine = primitive(np.sin)
    defvjp(sine, lambda _, x: lambda g: g * np.cos(x))
    ours = co.value_and_grad(chain(Sine(), np.sum))
    theirs = autograd.value_and_grad(chain(sine, autograd.numpy.sum))
    x = np.linspace(0.1, 1.0, 8)
    np.testing.assert_allclose(ours(x)[1], theirs(x)[1])
    return race(lambda: ours(x), {"HIPS autograd": lambda: theirs(x)})


@benchmark("Capsule product, float32, batch 32, value and gradient", must=0.4, goal=0.2)
def capsule_product() -> Measurement:
    import jax
    import torch

    rng = np.random.default_rng(0)
    weights = rng.normal(size=(1152, 10, 16, 8)).astype(np.float32)
    data = rng.normal(size=(32, 1152, 1, 8, 1)).astype(np.float32)
    scale = rng.normal(size=(32, 1152, 10, 16, 1)).astype(np.float32)

    # All three get the same dense cotangent, so none can simplify the backward products away.
    def ours() -> Any:
        out, pullback = co.vjp(co.ops.user_matmul, weights, data)
        return out, pullback(scale)

    @jax.jit
    def in_jax(w: Any, x: Any, g: Any) -> Any:
        out, pullback = jax.vjp(jax.numpy.matmul, w, x)
        return out, pullback(g)

    on_device = jax.device_put((weights, data, scale))
    leaves = [torch.tensor(array, requires_grad=True) for array in (weights, data)]

    def in_torch() -> Any:
        return torch.autograd.grad(leaves[0] @ leaves[1], leaves, torch.from_numpy(scale))

    for got, expected in zip(ours()[1], in_torch(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3)
    peers = {"JAX": lambda: jax.block_until_ready(in_jax(*on_device)), "PyTorch": in_torch}
    return race(ours, peers, seconds=6)


@benchmark("`import customops`", must=1.5, goal=1.2)
def import_time() -> Measurement:
    with tempfile.TemporaryDirectory() as cache:
        # Bytecode is cached, as it is after an install, even where the environment says not to.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}

        def seconds(module: str) -> float:
            code = f"from time import perf_counter as t; s = t(); import {module}; print(t() - s)"
            return float(subprocess.check_output([sys.executable, "-c", code], env=env))

        ours, theirs = zip(
            *((seconds("customops"), seconds("numpy")) for _ in range(15)), strict=True
        )
    return Measurement(min(ours), min(theirs), "`import numpy`")


@benchmark("Peak memory of 200 ops that keep nothing, on a million elements", must=5)
def chain_memory() -> Measurement:
    x = np.ones(1_000_000)
    gradient = co.value_and_grad(chain(Shrink(), np.sum))
    gradient(x[:2])
    return Measurement(peak_bytes(lambda: gradient(x)), x.nbytes, "one such array", "B")


@benchmark("Per-example gradients by `vmap(grad)`, 256 examples, two layers", must=0.1)
def per_example_gradients() -> Measurement:
    rng = np.random.default_rng(0)
    shapes = {"w1": (32, 32), "b1": (32,), "w2": (32, 10), "b2": (10,)}
    weights = {name: 0.1 * rng.normal(size=shape) for name, shape in shapes.items()}
    xs, ys = rng.normal(size=(256, 32)), rng.normal(size=(256, 10))

    def loss(p: dict[str, Any], x: Any, y: Any) -> Any:
        return np.sum(np.square(np.tanh(x @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"] - y))

    gradient = co.grad(loss)
    mapped = co.vmap(gradient, in_axes=(None, 0, 0))

    def loop() -> list[Any]:
        return [gradient(weights, x, y) for x, y in zip(xs, ys, strict=True)]

    np.testing.assert_allclose(mapped(weights, xs, ys)["w1"], [row["w1"] for row in loop()])
    return race(lambda: mapped(weights, xs, ys), {"our own Python loop": loop})
