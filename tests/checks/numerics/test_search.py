"""Finite differences at given inputs of any magnitude and length."""

import tracemalloc

import numpy as np
import pytest

import customops as co
from tests.checks.awkward_ops import AWKWARD
from tests.checks.zoo import make, unary


@pytest.mark.parametrize("x", [1e-12, 1e9])
def test_given_inputs_of_any_magnitude(x):
    inputs = x * np.array([1.0, 2.0, 3.0])
    assert co.check(unary(np.reciprocal, lambda x: -1 / x**2), inputs).passed
    assert not co.check(unary(np.reciprocal, lambda x: -1.001 / x**2), inputs).passed


def test_saturated_given_input_is_no_failure():
    assert co.check(AWKWARD["naive softplus"], np.array([-50.0, -30.0])).status != "failed"


@pytest.mark.parametrize(
    ("signature", "f", "error"),
    [("()->()", np.square, 1e-4), ("(n)->()", lambda x: x @ x, 1e-3), (None, np.square, 0)],
)
def test_a_million_elements(signature, f, error):
    x = np.random.default_rng(0).normal(size=10**6)
    x[777_123] = 1.5
    calls = []

    def forward(x):
        calls.append("forward")
        return f(x)

    def backward(g, x):
        calls.append("backward")
        return g * x * np.where(x == 1.5, 2 + 2 * error, 2)

    co.verify("sin", 1.0)  # loads JAX, which is slow while memory is traced
    tracemalloc.start()
    report = co.check(make(signature, forward, backward), x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(calls) <= 300
    assert peak < 80 * x.nbytes
    assert report.passed == (error == 0)
    assert not error or report.findings[0].overview.worst == (777_123,)


@pytest.mark.parametrize("scale", [1e-180, 1.0, 1e140])
def test_a_long_gradient_is_judged_at_any_scale(scale):
    x = np.linspace(1, 2, 2000)

    def op(error):
        return make("(n)->()", lambda x: scale * (x @ x), lambda g, x: 2 * scale * error * g * x)

    assert co.check(op(1.0), x).passed
    assert not co.check(op(1.001), x).passed
