"""Splines against SciPy's own values and their differences."""

import numpy as np
import pytest
from scipy import integrate, interpolate

import customops as co

X = np.array([0, 0.4, 1, 1.3, 2.1, 3])
Y = np.cos(X * [[1], [2]])
POINTS = np.array([[-0.5, 0.2], [1.7, 3.4]])

LINEAR_IN_THE_DATA = [
    lambda y: interpolate.CubicSpline(X, y, 1),
    lambda y: interpolate.CubicSpline(X, y.T, bc_type="natural"),
    lambda y: interpolate.CubicSpline(X, y[0], bc_type="clamped", extrapolate="periodic"),
    lambda y: interpolate.make_interp_spline(X, y, 2, axis=-1),
    lambda y: interpolate.interp1d(X, y, fill_value="extrapolate"),
    lambda y: interpolate.interp1d(X[::-1], y[0], "cubic", bounds_error=False, fill_value=(1, 2)),
]
CONSTANT = [
    lambda y: interpolate.PchipInterpolator(X, y, 1),
    lambda y: interpolate.UnivariateSpline(X, y[1], s=0.1, ext="const"),
    lambda y: interpolate.InterpolatedUnivariateSpline(X, y[1], k=1, ext="zeros"),
]


def check(f, x):
    v = np.sin(1 + np.arange(x.size)).reshape(x.shape)
    for each in (co.traceable(f), co.trace(co.traceable(f), x)):
        value, tangent = co.jvp(each, (x,), (v,))
        np.testing.assert_allclose(value, f(x), atol=1e-12, strict=True)
        np.testing.assert_allclose(tangent, (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("make", LINEAR_IN_THE_DATA + CONSTANT)
def test_by_the_point(make):
    curve = make(Y)
    check(lambda x: curve(x), POINTS)
    check(lambda x: curve(x), np.array(0.8))


@pytest.mark.parametrize("make", LINEAR_IN_THE_DATA)
def test_by_the_data(make):
    check(lambda y: make(y)(POINTS), Y)


@pytest.mark.filterwarnings("ignore::customops.IndependenceWarning")
@pytest.mark.parametrize("kind", ["previous", "next", "nearest", "nearest-up", "zero"])
@pytest.mark.parametrize("fill", ["extrapolate", (1, 2)])
def test_steps_also_at_their_jumps(kind, fill):
    def make(y):
        return interpolate.interp1d(X, y, kind, bounds_error=False, fill_value=fill)

    points = np.array([*X, *(X[1:] / 2 + X[:-1] / 2), *POINTS.flat])
    value, slope = co.jvp(co.traceable(lambda x: make(Y)(x)), (points,), (points,))
    np.testing.assert_array_equal(value, make(Y)(points))
    assert not np.any(slope[np.isfinite(value)])
    check(lambda y: make(y)(points[:-4]), Y)


def test_a_forcing_term_in_steps():
    dose = interpolate.interp1d([0, 1, 9], [1, 3, 0], "previous")

    def end(k):
        return integrate.solve_ivp(
            lambda t, y: -k * dose(t) * y, (0, 2), [1.0], rtol=1e-10, atol=1e-12
        ).y[0, -1]

    assert co.grad(co.traceable(end))(0.5) == pytest.approx(-4 * np.exp(-2), rel=1e-6)


def test_a_splines_own_derivative():
    check(lambda y: interpolate.CubicSpline(X, y)(y, 1), Y[0])
    check(lambda y: interpolate.CubicSpline(X, y).derivative(2)(0.5), Y[0])


def test_a_forcing_term_from_samples():
    def end(a):
        forcing = interpolate.CubicSpline(X, X**2)
        rate = lambda t, y: a * forcing(t) * y  # noqa: E731
        return integrate.solve_ivp(rate, (0, 1), [1.0], rtol=1e-9, atol=1e-9).y[0, -1]

    assert co.grad(co.traceable(end))(3.0) == pytest.approx(np.e / 3, rel=1e-7)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: interpolate.interp1d(X, Y[0])(x + 9), "outside"),
        (lambda x: interpolate.CubicSpline(X * x, Y[0])(1), "only the values"),
        (lambda x: interpolate.CubicSpline(X, Y[0] * x, bc_type=((1, 2), (1, 0)))(1), "bc_type"),
    ],
)
def test_what_is_refused(f, words):
    with pytest.raises(co.CustomOpsError, match=words):
        co.grad(co.traceable(f))(1.0)
