"""Callbacks that remember, and callbacks that leave numbers behind."""

import numpy as np
import pytest
from scipy import integrate, optimize

import customops as co

pytestmark = pytest.mark.filterwarnings("error")
TIGHT = {"rtol": 1e-9, "atol": 1e-11}
SOLVERS = {
    "solve_ivp": lambda f: integrate.solve_ivp(f, (0, 3), [1.3], **TIGHT).y[0, -1],
    "odeint": lambda f: integrate.odeint(f, [1.3], [0, 3], tfirst=True, **TIGHT)[-1, 0],
}


class Pump:
    """Switches on when the level is low, and stays on."""

    def __init__(self, k):
        self.k, self.on = k, False

    def __call__(self, t, y):
        if y[0] < 0.5:
            self.on = True
        return -self.k * y + 0.1 * self.on


class Thermostat(Pump):
    def __call__(self, t, y):
        self.on = bool(y[0] < 0.8 or (self.on and y[0] < 1.1))
        return -self.k * y + 1.2 * self.on


def timer(k):
    started = False

    def rates(t, y):
        nonlocal started
        started = started or bool(t >= 1)
        return -k * (1 + started) * y

    return rates


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("make", [Pump, Thermostat, timer])
def test_a_callback_that_remembers_raises(make, solver):
    with pytest.raises(co.NotDifferentiableError, match="remembers"):
        co.grad(co.traceable(lambda k: SOLVERS[solver](make(k))))(0.6)


class Peak:
    def __init__(self, k):
        self.k, self.peak, self.log, self.calls = k, 0.0, [], 0

    def keeping_the_peak(self, t, y):
        self.peak = max(self.peak, np.sum(y))
        return 1 - self.k * y

    def logging(self, t, y):
        self.log.append((t, self.k * y))
        return 1 - self.k * y

    def counting(self, t, y):
        self.calls += 1
        self.log.append("called")
        return 1 - self.k * y


OTHERS = {
    "quad": lambda f: integrate.quad(lambda x: f(0, x), 0, 1)[0],
    "brentq": lambda f: optimize.brentq(lambda x: f(0, x), 0, 9),
    "fsolve": lambda f: optimize.fsolve(lambda x: f(0, x), [1.0])[0],
    "root_scalar": lambda f: optimize.root_scalar(lambda x: f(0, x), bracket=(0, 9)).root,
    "minimize": lambda f: optimize.minimize(lambda x: f(0, x[0]) ** 2, [1.0], tol=1e-12).x[0],
}


@pytest.mark.parametrize("solver", SOLVERS | OTHERS)
@pytest.mark.parametrize("method", ["keeping_the_peak", "logging"])
def test_numbers_that_a_callback_leaves_behind_draw_a_warning(method, solver):
    solve = (SOLVERS | OTHERS)[solver]
    with pytest.warns(co.IndependenceWarning, match="stores numbers"):
        co.grad(co.traceable(lambda k: solve(getattr(Peak(k), method))))(0.5)


def test_a_count_draws_none_and_neither_does_a_solve_without_a_derivative():
    def f(k):
        SOLVERS["solve_ivp"](Peak(0.5).logging)
        return OTHERS["brentq"](Peak(k).counting)

    assert co.grad(co.traceable(f))(0.5) == pytest.approx(-4)
