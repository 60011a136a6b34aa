"""Value and gradient of lstsq, svdvals and i0 in float64, against jitted JAX and PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import customops as co

from .harness import Measurement, benchmark, race

Loss = Callable[..., Any]


def _race(inputs: list[Any], ours: Loss, in_torch: Loss, in_jax: Loss | None) -> Measurement:
    import torch

    every = tuple(range(len(inputs)))
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]

    def run_ours() -> Any:
        return co.value_and_grad(ours, every)(*inputs)

    def run_torch() -> Any:
        value = in_torch(*tensors)
        return value.detach(), torch.autograd.grad(value, tensors)

    peers = {"PyTorch": run_torch}
    if in_jax is not None:
        import jax

        jax.config.update("jax_enable_x64", True)
        arrays = [jax.numpy.asarray(x) for x in inputs]
        jitted = jax.jit(jax.value_and_grad(in_jax, every))
        peers["JAX"] = lambda: jax.block_until_ready(jitted(*arrays))

    value, gradients = run_ours()
    for peer in peers.values():
        theirs = peer()
        for x, y in zip((value, *gradients), (theirs[0], *theirs[1]), strict=True):
            np.testing.assert_allclose(x, np.asarray(y), rtol=1e-9, atol=1e-12)
    return race(run_ours, peers)


@benchmark("lstsq, 2000x100, 4 columns", must=0.8, goal=0.4)
def lstsq() -> Measurement:
    import jax.numpy as jnp
    import torch

    rng = np.random.default_rng(0)
    return _race(
        [rng.normal(size=(2000, 100)), rng.normal(size=(2000, 4))],
        lambda a, b: np.sum(np.linalg.lstsq(a, b)[0] ** 2),
        lambda a, b: torch.sum(torch.linalg.lstsq(a, b)[0] ** 2),
        lambda a, b: jnp.sum(jnp.linalg.lstsq(a, b)[0] ** 2),
    )


@benchmark("svdvals, 256x128", must=1.5, goal=0.9)
def svdvals() -> Measurement:
    import jax.numpy as jnp
    import torch

    return _race(
        [np.random.default_rng(0).normal(size=(256, 128))],
        lambda a: np.sum(np.linalg.svdvals(a)),
        lambda a: torch.sum(torch.linalg.svdvals(a)),
        lambda a: jnp.sum(jnp.linalg.svdvals(a)),
    )


def _i0(x: Any) -> Measurement:
    import torch

    return _race([x], lambda x: np.sum(np.i0(x)), lambda x: torch.sum(torch.special.i0(x)), None)


@benchmark("i0, 200,000 standard normal elements", must=1.0, goal=1.0)
def i0() -> Measurement:
    return _i0(np.random.default_rng(0).normal(size=200_000))


@benchmark("i0, 200,000 elements between -40 and 40", must=1.0, goal=1.0)
def i0_wide() -> Measurement:
    return _i0(np.random.default_rng(0).uniform(-40, 40, size=200_000))
