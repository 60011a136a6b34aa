import mpmath
import numpy as np
import pytest
import scipy.optimize

import customops as co
from customops.scipy import optimize
from tests.ops.implicit.derivatives import follows

ROOTS = {
    "brentq": lambda a: optimize.brentq(lambda x: x * x - a, 0, a + 1),
    "bisect": lambda a: (
        optimize.bisect(lambda x, a: x * x - a, 0, 9, args=a, full_output=True)[1].root
    ),
    "newton": lambda a: optimize.newton(lambda x: x * x - a, 1.0, lambda x: 2 * x + 0 * a),
    "newton of an array": lambda a: optimize.newton(
        lambda x: x * x - a * np.arange(1, 4), np.ones(3)
    )[0],
    "root_scalar": lambda a: (
        optimize.root_scalar(lambda x: (x * x - a, 2 * x), x0=1, fprime=True).root
    ),
    "fsolve": lambda a: optimize.fsolve(lambda x: [x[0] - x[1], x[0] * x[1] - a], [1, 2])[0],
    "root": lambda a: optimize.root(lambda x, a: x * x - a, 1.0, (a,), method="lm").x[0],
    "fixed_point": lambda a: optimize.fixed_point(lambda x: (x + a / x) / 2, 1.0),
    "minimize": lambda a: optimize.minimize(lambda x: x + a / x, 1.5, tol=1e-9).x[0],
    "its value": lambda a: (
        optimize.minimize(lambda x: x[0] + a / x[0], [1.5], bounds=[(1, None)], tol=1e-14).fun / 2
    ),
    "minimize_scalar": lambda a: optimize.minimize_scalar(lambda x: x + a / x, (1, 2)).x,
    "least_squares": lambda a: optimize.least_squares(
        lambda x: x * x - a * np.array([0.5, 1.5]), 1.0, ftol=1e-14
    ).x[0],
}


@pytest.mark.parametrize("name", ROOTS)
def test_each_solver_finds_the_square_root_and_its_derivatives(name):
    follows(ROOTS[name], np.sqrt, 3.0, rtol=1e-6)


@pytest.mark.parametrize("name", ["brentq", "fsolve", "root", "minimize"])
def test_under_vmap(name):
    a = np.array([2.0, 3.0])
    np.testing.assert_allclose(co.vmap(co.grad(ROOTS[name]))(a), 0.5 / np.sqrt(a), rtol=1e-6)


def test_without_tensors_the_results_are_scipys():
    ours, theirs = (
        m.minimize(scipy.optimize.rosen, [0.0, 0.0]) for m in (optimize, scipy.optimize)
    )
    assert ours.nfev == theirs.nfev and np.array_equal(ours.hess_inv, theirs.hess_inv)
    assert type(optimize.brentq(np.cos, 0, 2)) is float


def distance(p):
    return lambda x: np.sum((x - p) ** 2) + x[0] * x[1]


P = np.array([2.0, 0.5])
ON_THE_LINE = scipy.optimize.LinearConstraint([[1, 1]], 1, 1)


@pytest.mark.parametrize(
    ("options", "exact"),
    [
        (
            lambda p: {"bounds": [(None, p[1] ** 2), (-9, 9)]},
            lambda p: np.stack([p[1] ** 2, p[1] - p[1] ** 2 / 2]),
        ),
        (lambda p: {"constraints": ON_THE_LINE}, lambda p: 0.5 + (p[0] - p[1]) * np.array([1, -1])),
        (
            lambda p: {"constraints": {"type": "ineq", "fun": lambda x: x[1] - p[0]}},
            lambda p: p[0] * np.array([0.5, 1]),
        ),
        (
            lambda p: {"constraints": {"type": "ineq", "fun": lambda x: 99 - x @ x}},
            lambda p: (4 * p - 2 * p[::-1]) / 3,
        ),
    ],
)
def test_bounds_and_constraints_hold_the_minimizer(options, exact):
    follows(
        lambda p: (
            optimize.minimize(distance(p), [0.0, 0.0], method="SLSQP", tol=1e-14, **options(p)).x
        ),
        exact,
        P,
        rtol=1e-6,
    )


def test_a_bounded_scalar_minimizer_follows_its_bound():
    slope = co.grad(lambda b: optimize.minimize_scalar(lambda x: (x - 5) ** 2, bounds=(0, b)).x)
    assert (slope(2.0), slope(7.0)) == (pytest.approx(1), 0)


def robust_fit(t, y):
    options = {"loss": "soft_l1", "f_scale": 0.1, "ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
    return optimize.least_squares(lambda p: p[0] * np.exp(p[1] * t) - y, [1, 0], **options).x


def weighted_fit(t, y):
    options = {"sigma": 1 + t, "ftol": 1e-15, "xtol": 1e-15}
    return optimize.curve_fit(lambda t, a, b: a * np.exp(b * t), t, y, **options)[0]


@pytest.mark.parametrize(
    ("fit", "slope_of_loss"),
    [
        (robust_fit, lambda r, t: r / mpmath.sqrt(1 + 100 * r * r)),
        (weighted_fit, lambda r, t: r / (1 + t) ** 2),
    ],
)
def test_a_fit_that_leaves_residuals(fit, slope_of_loss):
    t, y = np.linspace(0, 1, 4), np.array([1.0, 1.6, 1.7, 2.9])

    def rate(index, step):
        """The minimum itself: SciPy stops too far from it for differences of its results."""

        def gradient(a, b):
            curve = [mpmath.exp(b * s) for s in t]
            residuals = [a * curve[i] - y[i] - step * (i == index) for i in range(4)]
            terms = [slope_of_loss(r, s) * e for r, s, e in zip(residuals, t, curve, strict=True)]
            return sum(terms), mpmath.fdot(terms, t)

        return mpmath.findroot(gradient, tuple(fit(t, y)))[1]

    with mpmath.workdps(40):
        h = mpmath.mpf("1e-12")
        expected = [float((rate(i, h) - rate(i, -h)) / (2 * h)) for i in range(4)]
    np.testing.assert_allclose(co.grad(lambda y: fit(t, y)[1])(y), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda a: optimize.root(lambda x: x * x + a, 1.0).x[0], "did not converge|singular"),
        (lambda a: optimize.brentq(lambda x: x**3 - a, 0, 9, xtol=1), "did not converge"),
        (lambda a: optimize.brentq(lambda x: np.sign(x - a), 0, 9), "singular"),
        (lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [0, 0]).x[0], "singular"),
        (lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [0], bounds=[(0, 2)]).x[0], "kink"),
        (
            lambda a: optimize.minimize(lambda x: a * (x[0] - 1) ** 2, [0]).hess_inv[0, 0],
            "hess_inv",
        ),
        (lambda a: optimize.curve_fit(lambda t, k: k * t, [1, 2], [1, a])[1][0, 0], "covariance"),
    ],
)
def test_what_has_no_derivative_raises(f, words):
    with pytest.raises(co.NotDifferentiableError, match=words):
        co.grad(f)(2.0)
