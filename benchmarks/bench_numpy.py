"""Ordinary NumPy code: value and gradient in float64, against jitted JAX and PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import customops as co

from .harness import Measurement, benchmark, race


def _against_peers(loss: Callable[..., Any], *shapes: tuple[int, ...]) -> Measurement:
    """`loss` takes a library's namespace and the inputs."""
    import jax
    import torch

    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=shape) for shape in shapes]
    argnums = tuple(range(len(inputs)))
    ours = co.value_and_grad(lambda *xs: loss(np, *xs), argnums)
    jitted = jax.jit(jax.value_and_grad(lambda *xs: loss(jax.numpy, *xs), argnums))
    on_jax = [jax.numpy.asarray(x) for x in inputs]
    on_torch = [torch.tensor(x, requires_grad=True) for x in inputs]
    peers = {
        "JAX": lambda: jax.block_until_ready(jitted(*on_jax))[1],
        "PyTorch": lambda: torch.autograd.grad(loss(torch, *on_torch), on_torch),
    }
    for peer in peers.values():
        for got, expected in zip(ours(*inputs)[1], peer(), strict=True):
            np.testing.assert_allclose(got, np.asarray(expected), rtol=1e-8, atol=1e-6)
    return race(lambda: ours(*inputs), peers)


@benchmark("einsum, attention scores of 32 heads of 128 by 64")
def einsum() -> Measurement:
    def loss(xp: Any, q: Any, k: Any) -> Any:
        return (xp.einsum("bqhd,bkhd->bhqk", q, k) ** 2).sum()

    return _against_peers(loss, (8, 128, 4, 64), (8, 128, 4, 64))


@benchmark("Indexing, 20,000 rows of a 5,000 by 64 table")
def gather() -> Measurement:
    rows = np.random.default_rng(1).integers(5000, size=20000)
    return _against_peers(lambda xp, table: (table[rows] ** 2).sum(), (5000, 64))


@benchmark("tanh, 200,000 elements")
def tanh() -> Measurement:
    return _against_peers(lambda xp, x: xp.tanh(x).sum(), (200_000,))


@benchmark("rfft, 64 signals of 4,096")
def rfft() -> Measurement:
    return _against_peers(lambda xp, x: abs(xp.fft.rfft(x)).sum(), (64, 4096))
