"""tanh and its slope under `co.jit`, which has a kernel of its own for them in float64."""

import mpmath
import numpy as np
import pytest

import customops as co

_RNG = np.random.default_rng(0)
_SEAMS = np.log(2) / 4 * np.arange(1, 200, 2)  # where the kernel's range reduction steps
_SIZES = np.concatenate(
    [
        10.0 ** _RNG.uniform(-300, 0, 200),
        _RNG.uniform(0, 2, 2000),
        _RNG.uniform(0, 354, 500),
        *(_SEAMS * (1 + k * 2.0**-52) for k in (-2, 0, 2)),
        np.nextafter(0.55, [0, 1]),
        [0.55, np.arctanh(0.5), 19.0, 354.0],
    ]
)
X = np.concatenate([_SIZES, -_SIZES])


def with_slope(x):
    return co.jvp(np.tanh, (x,), (np.ones_like(x),))


def exact(function, xs):
    with mpmath.workdps(40):
        return np.array([float(function(mpmath.mpf(float(x)))) for x in xs])


def test_value_and_slope_are_right_to_the_last_digits():
    value, slope = co.jit(with_slope)(X)
    np.testing.assert_allclose(value, exact(mpmath.tanh, X), rtol=7e-16, atol=0)
    np.testing.assert_allclose(slope, exact(lambda x: mpmath.sech(x) ** 2, X), rtol=1e-15, atol=0)


def test_the_second_derivative_keeps_the_tail():
    got = co.jit(co.vmap(co.grad(co.grad(np.tanh))))(X)
    expected = exact(lambda x: -2 * mpmath.tanh(x) * mpmath.sech(x) ** 2, X)
    np.testing.assert_allclose(got, expected, rtol=2e-15, atol=0)


@pytest.mark.parametrize("shape", [(), (1,), (64,)])
@pytest.mark.parametrize("x", [0.0, -0.0, 400.0, -1e308, np.inf, -np.inf, np.nan])
def test_the_ends(x, shape):
    x = np.full(shape, x)
    value, slope = co.jit(with_slope)(x)
    np.testing.assert_array_equal(value, np.tanh(x), strict=True)
    np.testing.assert_array_equal(slope, 1 - np.tanh(x) ** 2)
    assert np.all(np.isnan(x) | (np.signbit(value) == np.signbit(x)))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_other_dtypes_and_other_slopes_are_traced(dtype):
    x = np.array([0.1, -3, 12], dtype)
    np.testing.assert_allclose(co.jit(with_slope)(x)[1], 1 / np.cosh(x) ** 2, 1e-5, strict=True)
    np.testing.assert_allclose(co.jit(co.grad(np.arctan))(3.0), 0.1)
