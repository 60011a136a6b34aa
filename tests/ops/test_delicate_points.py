"""Smooth functions that are built from a kink, and rules that could cancel or overflow."""

import math

import mpmath
import numpy as np
import pytest

import customops as co
from customops.ops import nn
from customops.scipy import special
from customops.scipy.spatial.distance import cdist

norm, ZERO, EYE = np.linalg.norm, np.zeros(2), np.eye(2)


def overwritten(x):
    y = 1 * x
    r = np.abs(y)
    y[0] = 5
    first = np.sum(r**2)
    r[:] = 1
    return first + np.sum(r**2)


def gathered(x):
    index = np.array([0, 0, 1])
    r = abs(x)[index]
    index[:] = 1
    return np.sum(r**2)


SQUARES = {
    "abs": (lambda x: np.sum(np.abs(x) ** 2), 2 * EYE),
    "fabs": (lambda x: np.sum(np.power(np.fabs(x), np.float64(2))), 2 * EYE),
    "complex": (lambda x: np.sum(np.square(abs(np.fft.fft(x * (1 + 1j))))), 8 * EYE),
    "two calls": (lambda x: np.sum(abs(x) * abs(x)), 2 * EYE),
    "scaled": (lambda x: 0.5 * (r := norm(x)) * r + (r / 2) ** 2, 1.5 * EYE),
    "weighted": (lambda x: np.sum((np.array([1.0, 3]) * abs(x)) ** 2), np.diag([2, 18])),
    "sliced": (lambda x: abs(x)[1] ** 2, np.diag([0, 2])),
    "hypot": (lambda x: np.hypot(x[0], x[1]) ** 2, 2 * EYE),
    "hypot of three": (lambda x: np.hypot(np.hypot(x[0], 0), x[1]) ** 2.0, 2 * EYE),
    "gaussian": (lambda x: np.exp(-(norm(x) ** 2) / 2), -EYE),
    "rows": (lambda x: np.sum(norm(x * EYE, axis=1) ** 2) + norm(x * EYE, "fro") ** 2, 4 * EYE),
    "std": (lambda x: np.std(x) ** 2, EYE - 0.5),
    "nanstd": (lambda x: np.nanstd(x) ** 2, EYE - 0.5),
    "norm of abs": (lambda x: norm(abs(x)) ** 2, 2 * EYE),
    "distances": (lambda x: np.sum(np.exp(-(cdist(x[:, None], x[:, None]) ** 2))), 4 - 8 * EYE),
    "writes": (overwritten, 2 * EYE),
    "inner product": (lambda x: abs(x) @ abs(x) + np.dot(r := np.hypot(x, x), r), 6 * EYE),
    "rearranged": (lambda x: np.sum(abs(x).copy().reshape(2, 1).T ** 2), 2 * EYE),
    "gathered": (gathered, np.diag([4, 2])),
    "joined": (lambda x: np.sum(np.stack([abs(x[0]), norm(x)]) ** 2), np.diag([4, 2])),
    "negated": (lambda x: -norm(x) * norm(x) + 3 * (-norm(x)) ** 2, 4 * EYE),
    "math": (co.traceable(lambda x: math.pow(abs(x[0]), 2) + float(norm(x)) ** 2), np.diag([4, 2])),
}


@pytest.mark.parametrize("name", SQUARES)
def test_the_square_of_a_magnitude_at_its_kink(name):
    f, expected = SQUARES[name]
    for hessian in (
        co.hessian(f),
        co.jacobian(co.grad(f), mode="forward"),
        lambda x: co.vmap(lambda v: co.jvp(co.grad(f), (x,), (v,))[1])(EYE),
        lambda x: co.vmap(co.hessian(f))(x[None])[0],
        co.trace(co.hessian(f), ZERO),
        co.hessian(co.trace(f, ZERO)),
    ):
        np.testing.assert_allclose(hessian(ZERO), expected, atol=1e-14)
    x = np.array([0.3, -0.7])
    assert co.vjp(f, x)[0] == pytest.approx(f(x), rel=1e-14)


def test_the_kink_itself_and_higher_powers():
    with pytest.raises(co.NotDifferentiableError, match="kink"):
        co.hessian(norm)(ZERO)
    assert co.grad(co.grad(co.grad(co.grad(lambda x: abs(x) ** 4))))(0.0) == 24
    assert co.grad(lambda x: (np.hypot(x, x) / 1e200) ** 2)(1e200) == pytest.approx(
        4e-200, 1e-14, 0
    )
    assert co.grad(lambda x: abs(x) * abs(x - 1))(0.5) == 0


def gradients(f, x):
    yield co.grad(f)(x)
    yield co.jacobian(f, mode="forward")(x)
    yield co.vmap(co.grad(f))(x[None])[0]
    yield co.trace(co.grad(f), x)(x)


@pytest.mark.parametrize(
    ("f", "sign"),
    [
        (lambda x: nn.log_softmax(x)[0], 1),
        (lambda x: nn.softmax(x)[0], 1),
        (lambda x: special.log_softmax(x)[0], 1),
        (lambda x: nn.cross_entropy(x, np.array(0)), -1),
        (lambda x: nn.cross_entropy(x, np.array([1, 0], x.dtype)), -1),
        (lambda x: co.grad(special.logsumexp)(x)[0], 1),
        (lambda x: co.grad(lambda x: nn.cross_entropy(x, np.array(1)))(x)[0], 1),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_probability_near_one(f, sign, dtype):
    for gradient in gradients(f, np.array([40, 0], dtype)):
        np.testing.assert_allclose(gradient, sign * math.exp(-40) * np.array([1, -1]), rtol=1e-5)


def test_the_same_in_the_native_bridge(jax64):
    f = co.to_jax(lambda x: nn.log_softmax(x)[0] + nn.softmax(x)[0], native=True)
    gradient = jax64.grad(f)(np.array([40.0, 0]))
    np.testing.assert_allclose(gradient, 2 * math.exp(-40) * np.array([1, -1]))


@pytest.mark.parametrize(
    ("f", "x", "exact"),
    [
        (np.exp2, 1024.0, lambda x: 2**x),
        (special.exp2, 1024.0, lambda x: 2**x),
        (np.exp2, np.float32(128), lambda x: 2**x),
        (lambda x: np.hypot(x, x), 1.5e308, lambda x: mpmath.sqrt(2) * x),
        (special.expi, 713.0, mpmath.ei),
        (lambda x: special.powm1(2, x), 1024.0, lambda x: 2**x),
        (lambda x: 2**x, 1024.0, lambda x: 2**x),
        (lambda x: 0.5**x, -1024.0, lambda x: 0.5**x),
    ],
)
def test_a_slope_that_is_finite_where_the_value_is_not(f, x, exact):
    with np.errstate(over="ignore"):
        for slope in gradients(f, np.array(x)):
            assert slope == pytest.approx(
                float(mpmath.diff(exact, float(x), h=abs(float(x)) * 1e-12)), rel=1e-6
            )


@pytest.mark.parametrize("x", [30.0, 2e3, 1e12])
@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (special.betaln, lambda x: -1 / x - 1 / (x + 1)),
        (special.poch, lambda x: 2 * x + 1),
        (special.binom, lambda x: x - 0.5),
    ],
)
def test_a_difference_of_digammas(f, slope, x):
    assert co.grad(f)(x, 2.0) == pytest.approx(slope(x), 1e-11, 0)
