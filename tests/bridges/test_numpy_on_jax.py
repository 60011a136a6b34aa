"""A NumPy `forward` gives the same values on JAX, or says which call stopped it."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.special

import customops as co
from customops.bridges.jax.numpy_on_jax import run_on_jax


class Lambda(co.UserFunction):
    function: object

    def forward(self, ctx, *xs):
        return self.function(*xs)


class Dot(co.UserFunction):
    signature = "(n),(n)->()"

    def forward(self, ctx, a, b):
        assert a.ndim == b.ndim == 1
        return a @ b


def masked_write(x):
    y = x.copy()
    y[x < 0] = 0
    y[0, 1:] += 2
    return y


def through_out(x):
    y = np.zeros_like(x)
    np.divide(1, x, out=y, where=x > 0)
    np.add.at(y, ([0, 0], [1, 1]), 1.0)
    return y


def seen_under_two_names(x):
    y = z = x * 2
    y += 1
    return z


def through_a_view(x):
    y = x * 2
    row = y[0]
    y[0] = 1.0
    return row


def into_a_buffer(x):
    out = np.zeros(x.shape)
    out[0] = x[0]
    return out


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.logaddexp(0, 2 * x).sum(axis=0) / x.T.mean(),
        lambda x: scipy.special.erf(x) + scipy.special.digamma(x**2 + 1),
        lambda x: np.linalg.solve(x @ x.T + np.eye(2), x)[[1, 0], ::-1],
        lambda x: np.linalg.slogdet(x @ x.T),
        lambda x: np.fft.rfft(np.concatenate([x, np.ones((1, 3))])),
        lambda x: np.add.reduce(x, 1) * np.argmax(x),
        lambda x: np.exp((x > 0).astype(np.int32)) + np.clip(x, a_min=0, a_max=None),
        lambda x: x.astype(np.result_type(x, np.complex64)),
        lambda x: Dot()(x, x[0]),
        masked_write,
        through_out,
        seen_under_two_names,
        through_a_view,
        into_a_buffer,
        lambda x: x.astype(float) * math.sin(x[0, 0]),
    ],
)
def test_values_and_dtypes_are_numpys(jax64, rng, function):
    op, x = Lambda(function), rng.normal(size=(2, 3)).astype(np.float32)
    got, expected = jax64.jit(lambda x: run_on_jax(op, x))(x), op(x)
    for ours, theirs in zip(*map(jax64.tree.leaves, (got, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


def test_leading_axes_are_mapped_and_jax_differentiates_the_result(jax64, rng):
    a, b = rng.normal(size=(4, 1, 3)), rng.normal(size=(2, 3))
    gradient = jax64.jit(jax64.grad(lambda b: run_on_jax(Dot(), a, b).sum()))(b)
    np.testing.assert_allclose(gradient, np.broadcast_to(a.sum((0, 1)), (2, 3)))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: scipy.ndimage.laplace(x), r"scipy\.ndimage\.laplace\(x\).*real NumPy array"),
        (lambda x: scipy.special.airy(x), r"no counterpart of scipy\.special\.airy"),
        (lambda x: x if x.sum() > 0 else -x, "control flow"),
        (lambda x: np.float64(x[0, 0]).hex(), "hex"),
        (lambda x: x[5], "IndexError"),
    ],
)
def test_the_call_that_stopped_it_is_named(jax64, function, words):
    with pytest.raises(co.TracingError, match=rf"Lambda\.forward.*{words}"):
        jax64.jit(lambda x: run_on_jax(Lambda(function), x))(np.eye(2))
