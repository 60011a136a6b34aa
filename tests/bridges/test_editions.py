"""Native ops whose hooks read something that changes."""

import jax
import numpy as np
import pytest
import torch

import customops as co


def in_torch(op):
    def both():
        x = torch.ones((), requires_grad=True)
        (y := layer(x)).backward()
        return y.item(), x.grad.item()

    layer = co.to_torch(op, native=True)
    return both


def in_jax(op):
    both = jax.value_and_grad(co.to_jax(op, native=True))
    return lambda: tuple(map(float, both(1.0)))


@pytest.mark.parametrize("bridge", [in_torch, in_jax])
def test_a_change_is_seen_and_nothing_else_traces_again(bridge):
    power, scale, calls = 2, np.ones((), np.float32), []

    class Power(co.UserFunction):
        signature = "()->()"

        def forward(self, ctx, x):
            calls.append("forward")
            return scale * x**power

        def backward(self, ctx, g):
            calls.append("backward")
            return scale * power * g * ctx.inputs[0] ** (power - 1)

    both = bridge(Power())
    assert both() == (1, 2)
    power = 3
    assert both() == (1, 3)
    scale[...] = 10
    assert both() == bridge(Power())() == (10, 30)
    both()
    count = len(calls)
    assert both() == (10, 30) and len(calls) == count


@pytest.mark.parametrize("bridge", [in_torch, in_jax])
@pytest.mark.parametrize(
    "draw",
    [lambda: np.random.rand(), np.random.RandomState(0).rand, np.random.default_rng(0).random],
)
def test_random_numbers_draw_a_warning(bridge, draw):
    class Noisy(co.UserFunction):
        signature = "()->()"

        def forward(self, ctx, x):
            return x + draw()

        def backward(self, ctx, g):
            return g

    with pytest.warns(RuntimeWarning, match="random numbers"):
        bridge(Noisy())()
