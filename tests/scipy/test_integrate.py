import types

import numpy as np
import pytest
import scipy.integrate
import scipy.special

import customops as co
from customops.scipy import integrate, linalg
from tests.ops.conformance import case, conform
from tests.ops.implicit.derivatives import differences, follows

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
TIMES = np.array([0.3, 0.7, 1.0])


@pytest.mark.parametrize(
    ("integral", "exact"),
    [
        (
            lambda p: integrate.quad(lambda x: np.sin(p[0] * x), p[1], p[0] ** 2),
            lambda p: (np.cos(p[0] * p[1]) - np.cos(p[0] ** 3)) / p[0],
        ),
        (
            lambda p: integrate.quad(lambda x, a: np.exp(-a * x * x), p[1], np.inf, p[0]),
            lambda p: np.sqrt(np.pi / p[0]) / 2 * scipy.special.erfc(p[1] * np.sqrt(p[0])),
        ),
        (
            lambda p: integrate.quad(lambda x, a: p[1] / np.sqrt(a - x), 0, (a := p[0]), a),
            lambda p: 2 * p[1] * np.sqrt(p[0]),
        ),
        (
            lambda p: integrate.quad(
                lambda x: p[1] ** 2 if x < 1 else p[1] * x, 0, p[0], points=[1]
            ),
            lambda p: p[1] ** 2 + p[1] * (p[0] ** 2 - 1) / 2,
        ),
        (
            lambda p: integrate.quad(lambda x: np.exp(1j * p[0] * x), 0, 1, complex_func=True),
            lambda p: (np.exp(1j * p[0]) - 1) / (1j * p[0]),
        ),
    ],
)
def test_quad(integral, exact):
    follows(lambda p: integral(p)[0], exact, [1.5, 0.4], rtol=1e-6)


def test_quad_of_many_parameters_of_zero_and_under_vmap():
    gradient = co.grad(lambda c: integrate.quad(lambda x: np.polyval(c, x), -1, 1)[0])
    np.testing.assert_allclose(
        co.vmap(gradient)(np.ones((2, 6)))[1], [0, 0.4, 0, 2 / 3, 0, 2], atol=1e-12
    )
    assert co.grad(lambda a: integrate.quad(lambda x: np.sin(a * x), -1, 1)[0])(
        1.0
    ) == pytest.approx(0)


def test_the_period_of_an_oscillator_up_to_its_turning_point():
    def period(energy):
        return integrate.quad(lambda x: (energy - x**4) ** -0.5, 0, energy**0.25)[0]

    assert co.jvp(period, (2.0,), (1.0,))[1] == pytest.approx(-period(2.0) / 8, rel=1e-5)
    with pytest.raises(co.NotDifferentiableError, match="singularity"):
        co.grad(period)(2.0)  # the slopes by the limit and by the energy are both infinite


def test_a_double_integral():
    def area(a):
        return integrate.dblquad(lambda y, x: a * y, 0, 1, 0, lambda x: a * x)[0]

    assert co.grad(area)(2.0) == pytest.approx(2)


def test_a_kink_that_moves_has_one_derivative():
    gradient = co.grad(lambda p: integrate.quad(lambda t: abs(t - p), 0, 1)[0])
    assert gradient(0.3) == pytest.approx(-0.4)
    assert co.grad(lambda p: integrate.quad(lambda t: max(t, p), 0, 1)[0])(0.3) == pytest.approx(
        0.3
    )
    with pytest.raises(co.NotDifferentiableError, match=r"jumps at 0\.3"):
        co.grad(gradient)(0.3)


def logistic(p, t=TIMES, start=0.0):
    return 1 / (1 + (1 / p[1] - 1) * np.exp(-p[0] * (t - start)))


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_each_method(method):
    def solved(p):
        return integrate.solve_ivp(
            lambda t, y: p[0] * y * (1 - y), (0, 1), [p[1]], method, TIMES, rtol=1e-7, atol=1e-9
        ).y[0]

    follows(solved, logistic, [1.5, 0.4], rtol=2e-5, second=method in ("RK45", "LSODA"))


def test_the_times_have_derivatives():
    def solved(p, **options):
        return integrate.solve_ivp(
            lambda t, y, r: r * y * (1 - y), (p[2], p[3]), p[1:2], args=(p[0],), **TIGHT, **options
        )

    p = [1.5, 0.4, 1.2, -0.5]
    follows(lambda p: solved(p).y[0, -1], lambda p: logistic(p, p[3], p[2]), p, rtol=1e-6)
    follows(
        lambda p: solved(p, dense_output=True).sol(p[1] * TIMES[::-1])[0],
        lambda p: logistic(p, p[1] * TIMES[::-1], p[2]),
        p,
        rtol=1e-6,
        second=False,
    )


def test_odeint():
    def solved(p):
        return integrate.odeint(
            lambda y, t, r: r * y * (1 - y), p[1], p[2] * np.append(0, TIMES), (p[0],)
        )[1:, 0]

    follows(solved, lambda p: logistic(p, p[2] * TIMES), [1.5, 0.4, 2.0], rtol=1e-6, second=False)
    batch = np.array([[1.5, 0.4, 2.0], [1.0, 0.2, 1.0]])
    np.testing.assert_allclose(
        co.vmap(co.jacobian(solved))(batch),
        co.vmap(co.jacobian(lambda p: logistic(p, p[2] * TIMES)))(batch),
        rtol=1e-5,
    )


def test_a_complex_state():
    def solved(p):
        rate = 1j * p[0] - p[1]
        return integrate.solve_ivp(
            lambda t, y: rate * y, (0, 1), [1j * p[1]], t_eval=TIMES, **TIGHT
        ).y[0]

    follows(
        solved,
        lambda p: 1j * p[1] * np.exp((1j * p[0] - p[1]) * TIMES),
        [1.5, 0.4],
        rtol=1e-6,
        second=False,
    )


@pytest.mark.parametrize(("method", "stiffness"), [("RK45", 1), ("BDF", 1e4), ("LSODA", 1e4)])
def test_many_parameters_take_the_adjoint(method, stiffness, rng):
    a, y0 = rng.normal(size=(7, 7)) / 3 - np.diag(np.geomspace(1, stiffness, 7)), rng.normal(size=7)

    def solved(a, y0):
        return np.sum(
            integrate.solve_ivp(
                lambda t, y: a @ y, (0, 1), y0, method, TIMES, rtol=1e-7, atol=1e-9
            ).y
            ** 2
        )

    def exact(a, y0):
        return sum(np.sum((linalg.expm(a * t) @ y0) ** 2) for t in TIMES)

    for got, wanted in zip(
        co.grad(solved, (0, 1))(a, y0), co.grad(exact, (0, 1))(a, y0), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())


def test_robertsons_stiff_kinetics():
    def final(logs):
        k = np.exp(logs)

        def rates(t, y):
            a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
            return [c - a, a - b - c, b]

        return integrate.solve_ivp(rates, (0, 100), [1, 0, 0], "LSODA", rtol=1e-9, atol=1e-13).y[
            2, -1
        ]

    logs = np.log([0.04, 3e7, 1e4])
    np.testing.assert_allclose(co.grad(final)(logs), differences(final, logs, 1e-3), rtol=1e-4)


@pytest.mark.parametrize("size", [1, 20])
def test_a_solution_at_rest_still_has_an_accurate_derivative(size):
    def final(a):
        return integrate.solve_ivp(lambda t, y: a * np.cos(40 * t), (0, 3), np.zeros(size)).y[0, -1]

    assert co.grad(final)(np.zeros(size))[0] == pytest.approx(np.sin(120) / 40, rel=1e-4)


def test_a_branch_on_the_time_alone():
    def final(p):
        return integrate.solve_ivp(
            lambda t, y: -p[int(t)] * y if t < 2 else 0 * y, (0, 3), [1.0], **TIGHT
        ).y[0, -1]

    follows(final, lambda p: np.exp(-np.sum(p)), [0.5, 0.2], rtol=1e-5, second=False)


def test_an_event_has_the_derivative_of_its_time():
    def fall(p):
        def ground(t, y):
            return y[0] - p[2]

        ground.terminal = True
        result = integrate.solve_ivp(lambda t, y: [y[1], -p[0]], (0, 9), [p[1], 0], events=ground)
        return np.stack(
            [result.t[-1], result.t_events[0][0], result.y[1, -1], result.y_events[0][0, 1]]
        )

    def exact(p):
        time = np.sqrt(2 * (p[1] - p[2]) / p[0])
        return np.stack([time, time, -p[0] * time, -p[0] * time])

    follows(fall, exact, [9.8, 5.0, 1.0], rtol=1e-6, second=False)


def last(f):
    return integrate.solve_ivp(f, (0, 1), [1.0]).y[0, -1]


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda p: integrate.quad(lambda t: 1.0 * (t < p), 0, 1)[0], "jumps at 0.3"),
        (lambda p: integrate.quad(lambda t: 1 if t < p else 0, 0, 1)[0], "jumps at 0.3"),
        (lambda p: integrate.quad(lambda t: np.floor(t + p), 0, 1)[0], "jumps at 0.7"),
        (lambda p: integrate.quad(lambda t: abs(t - p) ** -0.5, 0, 1, points=[p])[0], "converge"),
        (lambda p: integrate.quad(lambda t: p * t, 0, 1)[1], "error estimate"),
        (lambda p: last(lambda t, y: np.where(t < p, y, 0)), "jumps"),
        (lambda p: last(lambda t, y: [1 if y[0] > 1.1 else p]), "jumps"),
        (lambda p: last(lambda t, y: 9 * p * y * y), "did not converge"),
    ],
)
def test_what_has_no_derivative_raises(f, words):
    with pytest.raises(co.NotDifferentiableError, match=words):
        co.grad(f)(0.3)


def test_without_tensors_the_results_are_scipys():
    assert integrate.quad(np.exp, 0, 1) == scipy.integrate.quad(np.exp, 0, 1)
    ours, theirs = (m.solve_ivp(lambda t, y: -y, (0, 1), [1]) for m in (integrate, scipy.integrate))
    assert ours.nfev == theirs.nfev and np.array_equal(ours.y, theirs.y)


def sums(y, x):
    x = np.cumsum(x)
    rules = (integrate.simpson, integrate.trapezoid, integrate.cumulative_trapezoid)
    return [
        *(f(y, x) for f in rules),
        integrate.simpson(y[:, 1:].T, dx=x[0], axis=0),
        integrate.cumulative_trapezoid(y, initial=0),
    ]


test_rules_for_samples = conform(
    [case(sums, (2, 6), (6,), real=True, named=False, dtypes=(), low=0.5)]
)


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize(("method", "centre"), [("RK45", 8.0), ("BDF", 2.0), ("BDF", 6.0)])
def test_a_pulse_that_the_solver_met_is_in_the_derivative(method, centre, count):
    def end(p):
        def rate(t, y):
            return -0.1 * y + np.mean(p) * np.exp(-(((t - centre) / 0.05) ** 2)) * 10

        return integrate.solve_ivp(rate, (0, 10), [1.0], method, rtol=1e-6, atol=1e-9).y[0, -1]

    value, gradient = co.value_and_grad(end)(np.ones(count))
    assert value > 0.7, "SciPy's steps have changed, and it passes over this pulse"
    assert gradient.sum() == pytest.approx(value - np.exp(-1), abs=1e-4)  # the end is linear in p


def test_tensors_in_an_object_are_not_computed_with_at_every_step():
    calls = []

    def end(rate):
        model = types.SimpleNamespace(rate=rate)

        def f(t, y):
            calls.append(t)
            return [-model.rate * y[0]]

        return integrate.solve_ivp(f, (0, 2), [1], rtol=1e-12, atol=1e-12).y[0, -1]

    assert co.grad(end)(0.5) == pytest.approx(-2 / np.e, rel=1e-9)
    assert len(calls) < 20


def test_a_callback_that_changes_as_the_solver_goes_is_refused():
    def end(rate):
        model = types.SimpleNamespace(rate=rate, calls=0)

        def f(t, y):
            model.calls += 1
            return -model.rate * y * (1 + (model.calls > 3))

        return integrate.solve_ivp(f, (0, 9), [1.0], rtol=1e-12, atol=1e-12).y[0, -1]

    with pytest.raises(co.NotDifferentiableError, match="another result"):
        co.grad(end)(0.5)


def test_each_step_of_a_fit_gets_the_derivative_for_its_own_constants():
    for c in (1.0, 2.0, 1.0):
        slope = co.grad(lambda p: last(lambda t, y: -np.array([c]) * p * y))(1.0)  # noqa: B023
        assert slope == pytest.approx(-c * np.exp(-c), rel=1e-5)
