"""The verifier on PyTorch and JAX functions: its time when they are small, its calls when large."""

from __future__ import annotations

import collections
import statistics

import numpy as np

import customops as co

from .harness import Measurement, benchmark


def _rules(xp):
    """Each function with its pullback and the shapes of its inputs, for rows of some length."""

    def sigmoid(x):
        return 1 / (1 + xp.exp(-x))

    def softmax(x):
        return xp.exp(x) / xp.exp(x).sum(-1)[:, None]

    def scale(x):
        return ((x * x).mean(-1)[:, None] + 1e-6) ** -0.5

    def norm_vjp(g, x, w):
        h = x * scale(x)
        return scale(x) * (g * w - h * (g * w * h).mean(-1)[:, None]), (g * h).sum(0)

    return {
        "silu": (lambda x: x * sigmoid(x), lambda g, x: (g * sigmoid(x) * (1 + x * sigmoid(-x)),)),
        "tanh": (xp.tanh, lambda g, x: (g / xp.cosh(x) ** 2,)),
        "softmax": (
            softmax,
            lambda g, x: (softmax(x) * (g - (g * softmax(x)).sum(-1)[:, None]),),
        ),
        "squares": (lambda x: (x * x).sum(-1), lambda g, x: (2 * g[:, None] * x,)),
        "norm": (lambda x, w: x * scale(x) * w, norm_vjp),
    }


def _values(name, rows, columns):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(rows, columns)), *[rng.normal(size=columns)] * (name == "norm")]


def _in_torch(name, dtype, shape, calls):
    """As a kernel does, it takes one dtype, computes in float32 and rounds once."""
    import torch

    (f, vjp), dtype = _rules(torch)[name], getattr(torch, dtype)

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *xs):
            calls["forward"] += 1
            assert xs[0].dtype == dtype
            ctx.save_for_backward(*xs)
            return f(*(x.float() for x in xs)).to(dtype)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, g):
            calls["backward"] += 1
            return tuple(d.to(dtype) for d in vjp(*(x.float() for x in (g, *ctx.saved_tensors))))

    return Kernel, *(torch.tensor(x).to(dtype) for x in _values(name, *shape))


def _in_jax(name, dtype, shape, calls):
    import jax
    import jax.numpy as jnp

    f, vjp = _rules(jnp)[name]

    def value(*xs):
        assert xs[0].dtype == dtype
        return f(*(x.astype("float32") for x in xs)).astype(dtype)

    def backward(xs, g):
        return tuple(d.astype(dtype) for d in vjp(*(x.astype("float32") for x in (g, *xs))))

    kernel = jax.custom_vjp(value)
    kernel.defvjp(lambda *xs: (value(*xs), xs), backward)
    return kernel, *(jnp.asarray(x, dtype) for x in _values(name, *shape))


def _median_seconds(make) -> Measurement:
    """The peer is a clock: the ratio is the time in seconds."""
    calls = collections.Counter()
    co.verify(*make("tanh", "float32", (2, 3), calls))  # the frameworks load parts on first use
    seconds = [
        co.verify(*make(name, dtype, (8, 32), calls)).seconds
        for name in _rules(np)
        for dtype in ("float32", "bfloat16")
    ]
    return Measurement(statistics.median(seconds), 1.0, "one second")


@benchmark("Verify a small PyTorch kernel, median of ten", must=1.0)
def small_torch() -> Measurement:
    return _median_seconds(_in_torch)


@benchmark("Verify a small JAX kernel, median of ten, with compilation", must=1.0)
def small_jax() -> Measurement:
    return _median_seconds(_in_jax)


@benchmark("Forward and backward calls to verify a million elements, most of six", must=1.0)
def calls_at_a_million() -> Measurement:
    totals = []
    for name in ("silu", "softmax", "norm"):
        for dtype in ("float32", "bfloat16"):
            calls = collections.Counter()
            co.verify(*_in_torch(name, dtype, (1000, 1000), calls))
            totals.append(calls.total())
    return Measurement(max(totals), 300, "the limit", "calls")
