"""`x[mask]` where sizes must be fixed, against NumPy and against the eager gradient."""

import jax
import numpy as np
import pytest
import torch

import customops as co

X = np.array([[-1.5, 0.3, 2.0], [0.7, -0.2, -3.0]])


def scaled(x):
    y = x.copy()
    y[x < 0] *= x[0, 1]
    return y


def sigmoid(x):
    y, positive = np.empty_like(x), x >= 0
    y[positive] = 1 / (1 + np.exp(-x[positive]))
    small = np.exp(x[~positive])
    y[~positive] = small / (1 + small)
    return y


def logarithm(x):
    y = np.ones(x.shape)
    y[x > 0] += x.sum() * np.log(x[x > 0]) * np.where(x[x > 0] > 1, 2, np.clip(x[x > 0], 0.5, 1))
    return y


def moved(x):
    y = x * 2
    y[x < 0] = x[x > 0] ** 2
    y[x > 0] = x[x == x.max()]
    return y


def rows(x):
    y, kept = x.copy(), x[:, 0] > 0
    taken = y[kept]
    y *= 3
    taken -= x[0]
    y[kept] = taken * np.arange(3)
    return y * taken.mean()


def reduced(x):
    s = x[x > 0]
    return np.sum(np.sqrt(s)) * s.mean() + s.max() - np.min(s) * s.prod() + (s > 1).any()


FUNCTIONS = [scaled, sigmoid, logarithm, moved, rows, reduced]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("plain", FUNCTIONS)
def test_compiled_batched_and_native(plain, jax64):
    def loss(x):
        return np.sum(np.sin(plain(x)))

    f, steps = co.traceable(loss), 1e-6 * np.eye(6).reshape(6, 2, 3)
    slope = np.reshape([(loss(X + h) - loss(X - h)) / 2e-6 for h in steps], X.shape)
    both, leaf = co.value_and_grad(f), torch.tensor(X, requires_grad=True)
    in_torch = co.to_torch(f, native=True)
    for value, gradient in [
        co.jit(both)(X),
        co.jit(both, backend="numpy")(X),
        [y[1] for y in co.vmap(both)(np.stack([-X[::-1], X]))],
        jax.value_and_grad(co.to_jax(f))(X),
        (in_torch(leaf).item(), torch.autograd.grad(in_torch(leaf), leaf)[0]),
    ]:
        np.testing.assert_allclose(value, loss(X), 1e-12)
        np.testing.assert_allclose(gradient, slope, 1e-6, 1e-8)
    assert in_torch(leaf.to("meta")).is_meta


class Sigmoid(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return sigmoid(np.atleast_1d(x)).reshape(x.shape)

    def backward(self, ctx, g):
        g, (y,) = np.atleast_1d(g).copy(), np.atleast_1d(*ctx.outputs)[None]
        g[y > 0] *= y[y > 0] * (1 - y[y > 0])
        return g.reshape(ctx.specs[0].shape)


def test_in_the_hooks_of_a_native_op(jax64):
    y = 1 / (1 + np.exp(-X))
    second = y * (1 - y) * (1 - 2 * y)
    in_jax, in_torch = co.to_jax(Sigmoid(), native=True), co.to_torch(Sigmoid(), native=True)
    for grad, f, x in (jax.grad, in_jax, X), (torch.func.grad, in_torch, torch.tensor(X)):
        first = grad(lambda x, f=f: f(x).sum())
        np.testing.assert_allclose(first(x), y * (1 - y))
        np.testing.assert_allclose(grad(lambda x, first=first: first(x).sum())(x), second)


def test_any_other_use_takes_the_elements_out():
    def f(x):
        return np.sort(np.log(x[x > 0]))[:2] * np.sum(np.ones_like(x[x < -1]))

    np.testing.assert_allclose(co.jit(f, backend="numpy")(X), f(X))
    with pytest.raises(co.TracingError, match="depends on the data"):
        co.jit(f)(X)


def test_what_numpy_refuses_is_not_a_number():
    def unequal(x):
        y = x.copy()
        y[x < -1] = x[x > 0]
        return y

    assert np.isnan(co.jit(unequal)(X)[0, 0])
    assert np.isnan(co.jit(lambda x: x[x > 9].max())(X))
    assert np.isnan(co.jit(co.grad(lambda x, i: x[i].sum()))(X[0], np.array([7]))).all()
