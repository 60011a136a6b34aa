"""Plain SciPy under `co.traceable`. Differences of the same code, run as it is, are the oracle."""

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.optimize

import customops as co
from customops.scipy import integrate
from tests.ops.implicit.derivatives import differences
from tests.scipy import programs

P = np.array([1.3, 0.4, 0.7])


@pytest.mark.parametrize("name", [x for x in vars(programs) if x.startswith("program_")])
def test_a_program(name):
    f = getattr(programs, name)
    expected = differences(f, P, 1e-3)
    value, gradient = co.value_and_grad(co.traceable(f))(P)
    assert value == pytest.approx(f(P), rel=1e-10)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-6)
    assert co.jvp(co.traceable(f), (P,), (P,))[1] == pytest.approx(gradient @ P, rel=1e-5)


@pytest.mark.parametrize("name", ["golden", "brent"])
def test_a_minimizer_that_only_compares(name):
    slope = co.grad(co.traceable(lambda a: getattr(scipy.optimize, name)(lambda x: (x - a) ** 2)))
    assert slope(1.0) == pytest.approx(1)


def test_a_callback_in_plain_numpy_needs_no_traceable():
    def final(p):
        return integrate.solve_ivp(programs.pendulum, (0, 2), [p[2], 0], args=p[:2], rtol=1e-9).y

    gradient = co.grad(lambda p: final(p)[0, -1])
    expected = differences(programs.program_written_rates, P, 1e-4)
    np.testing.assert_allclose(gradient(P), expected, rtol=1e-4)
    np.testing.assert_allclose(co.vmap(gradient)(P[None])[0], expected, rtol=1e-4)
    with pytest.raises(co.UnsupportedError, match="Pass t_eval"):
        co.vmap(lambda p: np.sum(final(p)))(P[None])


def test_a_later_write_does_not_reach_a_callback():
    def f(p):
        k = np.zeros(1)
        k[0] = p[0]
        y = scipy.integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], rtol=1e-9).y[0, -1]
        k[0] = p[1]
        return y

    np.testing.assert_allclose(co.grad(co.traceable(f))(P), [-np.exp(-P[0]), 0, 0], rtol=1e-5)


@pytest.mark.parametrize("start", [np.zeros, np.ones])
@pytest.mark.parametrize("holds_a_derivative", [False, True])
def test_a_write_to_an_outer_array_raises(start, holds_a_derivative):
    def f(a):
        work = start(1) * (a if holds_a_derivative else 1)

        def rates(t, y):
            work[0] = -a * y[0]
            return work.copy()

        return scipy.integrate.solve_ivp(rates, (0, 1), [1.0]).y[0, -1]

    with pytest.raises(co.TracingError, match="callback writes to an array from outside"):
        co.grad(co.traceable(f))(1.0)


def test_a_write_off_the_recorded_path_is_made():
    def f(a):
        seen = a * np.ones(1)

        def residual(x):
            if x == 0:
                seen[0] *= 3
            return x - a

        return scipy.optimize.brentq(residual, 0, 2) + seen[0]

    assert co.value_and_grad(co.traceable(f))(1.0) == (4, 4)


def test_a_callback_that_draws_random_numbers_raises(rng):
    with pytest.raises(co.NotDifferentiableError, match="called again"):
        co.grad(
            lambda a: integrate.solve_ivp(lambda t, y: a + rng.normal(), (0, 0.01), [1]).y[0, -1]
        )(1.0)
