"""An op inside JAX and PyTorch, against the wrappers that people write by hand."""

from __future__ import annotations

import numpy as np

import customops as co

from .harness import Measurement, benchmark, race

CHAIN = 100
"""Ops in a row, so that the framework's own cost of starting a step drops out."""


class Tanh(co.UserFunction):
    signature = "()->()"
    keeps = ("outputs",)

    def forward(self, ctx, x):
        return np.tanh(x)

    def backward(self, ctx, g):
        (y,) = ctx.outputs
        return g * (1 - y * y)


class Softplus(co.UserFunction):
    """With the formula that JAX uses for the slope, so that both do the same arithmetic."""

    signature = "()->()"

    def forward(self, ctx, x):
        return np.logaddexp(0, x)

    def backward(self, ctx, g):
        return g * np.exp(ctx.inputs[0] - ctx.outputs[0])


def chained(f):
    def loss(x):
        for _ in range(CHAIN):
            x = f(x)
        return x.sum()

    return loss


def per_op(measurement: Measurement) -> Measurement:
    return measurement._replace(ours=measurement.ours / CHAIN, peer=measurement.peer / CHAIN)


def race_in_jax(ours, peer, peer_name, *args) -> Measurement:
    import jax

    for got, expected in zip(*map(jax.tree.leaves, (ours(*args), peer(*args))), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-5)
    return race(
        lambda: jax.block_until_ready(ours(*args)),
        {peer_name: lambda: jax.block_until_ready(peer(*args))},
    )


@benchmark("JAX under jit: one op on 8 elements, forward and backward", must=0.2, goal=0.05)
def jax_callback():
    import jax

    def on_host(function, *args):
        like = jax.ShapeDtypeStruct(args[0].shape, args[0].dtype)
        return jax.pure_callback(lambda *xs: function(*map(np.asarray, xs)), like, *args)

    @jax.custom_vjp
    def by_hand(x):
        return on_host(np.tanh, x)

    by_hand.defvjp(
        lambda x: (on_host(np.tanh, x),) * 2,
        lambda y, g: (on_host(lambda y, g: g * (1 - y * y), y, g),),
    )
    ours, peer = (jax.jit(jax.value_and_grad(chained(f))) for f in (co.to_jax(Tanh()), by_hand))
    x = jax.numpy.linspace(-0.1, 0.1, 8)
    return per_op(race_in_jax(ours, peer, "custom_vjp with pure_callback", x))


@benchmark("PyTorch eager: one op on 8 elements, forward and backward", must=1.5, goal=1.0)
def torch_eager():
    import torch

    class ByHand(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = torch.from_numpy(np.tanh(x.detach().numpy()))
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            y = ctx.saved_tensors[0].detach().numpy()
            return torch.from_numpy(g.numpy() * (1 - y * y))

    x = torch.linspace(-0.1, 0.1, 8, requires_grad=True)

    def gradient(f):
        loss = chained(f)
        return lambda: torch.autograd.grad(loss(x), x)

    ours, peer = gradient(co.to_torch(Tanh())), gradient(ByHand.apply)
    torch.testing.assert_close(ours(), peer())
    return per_op(race(ours, {"autograd.Function": peer}))


@benchmark("JAX, native=True: a million elements, forward and backward", must=1.1, goal=1.0)
def jax_native():
    import jax
    import jax.numpy as jnp

    ours, peer = (
        jax.jit(jax.value_and_grad(lambda x, f=f: jnp.mean(f(x) ** 2)))
        for f in (co.to_jax(Softplus(), native=True), lambda x: jnp.logaddexp(0, x))
    )
    return race_in_jax(ours, peer, "JAX", jnp.linspace(-3, 3, 1_000_000))


def network_loss(xp, parameters, x, y):
    w1, b1, w2, b2 = parameters
    return xp.mean((xp.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2)


@benchmark("JAX back end: a training step of a 784-512-10 network, batch 256", must=1.2, goal=1.0)
def jax_backend():
    """Both contestants take and give NumPy arrays, as a compiled graph does."""
    import jax
    import jax.numpy as jnp

    def step(xp, value_and_grad, x, y, *parameters):
        loss, gradients = value_and_grad(lambda p: network_loss(xp, p, x, y))(parameters)
        return loss, *(p - 0.1 * g for p, g in zip(parameters, gradients, strict=True))

    rng = np.random.default_rng(0)
    shapes = (256, 784), (256, 10), (784, 512), (512,), (512, 10), (10,)
    arrays = [rng.normal(size=shape).astype(np.float32) / 30 for shape in shapes]
    graph = co.trace(lambda *xs: step(np, co.value_and_grad, *xs), *map(co.Spec.of, arrays))
    jitted = jax.jit(lambda *xs: step(jnp, jax.value_and_grad, *xs))

    def peer(*arrays):
        return [np.asarray(y) for y in jitted(*arrays)]

    return race_in_jax(graph.compile(backend="jax"), peer, "JAX", *arrays)
