"""NumPy ops as native PyTorch and JAX operations, forward and backward, on a CPU and on a GPU."""

from __future__ import annotations

import functools
import importlib.util

import numpy as np

import customops as co

from . import kernels
from .harness import Measurement, Unavailable, benchmark, race

_QUEUED = 20
"""Steps in a row on a GPU, so that waiting for it drops out."""


def _step(f, name: str, device: str):
    """A function that gives a layer's value and gradients, on tensors of its own."""
    import torch

    size, dtype = (
        ((4096, 1024), torch.float32) if device == "cpu" else ((8192, 4096), torch.bfloat16)
    )
    arrays, g = kernels.arguments(name, *size)
    inputs = [torch.tensor(x, device=device) for x in arrays]
    inputs = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in inputs]
    wanted, g = [x for x in inputs if x.requires_grad], torch.tensor(g, device=device).to(dtype)

    def step():
        y = f(*inputs)
        return y.detach(), *torch.autograd.grad(y, wanted, g.to(y.dtype))

    return step


def _agreeing(ours, peers, tolerance: float):
    expected = [y.float() for y in ours()]
    for peer in peers.values():
        for got, wanted in zip(peer(), expected, strict=True):
            assert (got - wanted).norm() <= tolerance * wanted.norm()
    return ours, peers


def _compiled(name: str, device: str):
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise Unavailable("no GPU")
    ours = torch.compile(co.to_torch(kernels.OPS[name], native=True), fullgraph=True)
    peers = {"PyTorch, compiled": torch.compile(kernels.in_pytorch(name), fullgraph=True)}
    if device == "cuda" and importlib.util.find_spec("liger_kernel"):
        peers["Liger-Kernel"] = kernels.in_liger(name)
    steps = {title: _step(f, name, device) for title, f in peers.items()}
    return _agreeing(_step(ours, name, device), steps, 1e-5 if device == "cpu" else 2e-2)


def _race_on_gpu(ours, peers, wait) -> Measurement:
    def queued(step):
        def run():
            for _ in range(_QUEUED):
                result = step()
            wait(result)

        return run

    found = race(queued(ours), {title: queued(step) for title, step in peers.items()}, 2)
    return found._replace(ours=found.ours / _QUEUED, peer=found.peer / _QUEUED)


def _on_cpu(name: str) -> Measurement:
    return race(*_compiled(name, "cpu"))


def _eager(name: str) -> Measurement:
    ours = _step(co.to_torch(kernels.OPS[name], native=True), name, "cpu")
    peer = _step(kernels.by_hand(name), name, "cpu")
    return race(*_agreeing(ours, {"autograd.Function": peer}, 1e-5))


def _on_gpu(name: str) -> Measurement:
    import torch

    return _race_on_gpu(*_compiled(name, "cuda"), lambda _: torch.cuda.synchronize())


def _gpu_memory(name: str) -> Measurement:
    """The peak with the inputs and the cotangent, against that of the peer that is faster."""
    import torch

    ours, peers = _compiled(name, "cuda")
    fastest = _race_on_gpu(ours, peers, lambda _: torch.cuda.synchronize()).peer_name
    given = torch.cuda.memory_allocated() / (1 + len(peers))

    def peak(step) -> float:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return given + torch.cuda.max_memory_allocated() - before

    return Measurement(peak(ours), peak(peers[fastest]), fastest, "B")


def _in_jax(name: str) -> Measurement:
    import jax
    import jax.numpy as jnp

    if jax.default_backend() != "gpu":
        raise Unavailable("no GPU")
    arrays, g = kernels.arguments(name, 8192, 4096)
    g, *inputs = (
        jnp.asarray(x, jnp.bfloat16 if x.dtype.kind == "f" else None) for x in (g, *arrays)
    )
    count = sum(x.dtype == jnp.bfloat16 for x in inputs)

    def step(f):
        @jax.jit
        def both(g, *xs):
            y, pullback = jax.vjp(lambda *wanted: f(*wanted, *xs[count:]), *xs[:count])
            return y, *pullback(g)

        return lambda: both(g, *inputs)

    ours, peer = step(co.to_jax(kernels.OPS[name], native=True)), step(kernels.in_jax(name))
    for got, wanted in zip(*([np.float32(y) for y in f()] for f in (ours, peer)), strict=True):
        assert np.linalg.norm(got - wanted) <= 2e-2 * np.linalg.norm(wanted)
    return _race_on_gpu(ours, {"JAX": peer}, jax.block_until_ready)


for _row, _work, _must, _measure in [
    ("compiled", "native under `torch.compile`, 4096x1024", 1.15, _on_cpu),
    ("eager", "native in eager PyTorch, 4096x1024", 1.3, _eager),
    ("gpu", "native under `torch.compile`, GPU, bfloat16, 8192x4096", 1.25, _on_gpu),
    ("gpu_memory", "native under `torch.compile`, GPU: peak memory", 1.25, _gpu_memory),
    ("gpu_jax", "native in JAX, GPU, bfloat16, 8192x4096", 1.1, _in_jax),
]:
    for _name in kernels.OPS:
        _declare = benchmark(f"{_name[0].upper()}{_name[1:]}, {_work}", _must, 1.0)
        globals()[f"{_row}_{_name.lower().replace(' ', '_')}"] = _declare(
            functools.partial(_measure, _name)
        )
