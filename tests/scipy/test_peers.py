"""Gradients through SciPy's solvers against those that Diffrax and Optimistix gave."""

import json

import numpy as np
import pytest

import customops as co
from customops.scipy import integrate, optimize
from tests.scipy.peers import FILE, FLOWS, SOLUTIONS, TIMES

EXPECTED = json.loads(FILE.read_text())


def check(name, solve, p):
    gradient = co.grad(lambda p: np.sum(np.sin(solve(p))))(np.array(p))
    np.testing.assert_allclose(gradient, EXPECTED[name], atol=1e-7 * np.abs(EXPECTED[name]).max())


@pytest.mark.parametrize("name", FLOWS)
def test_against_diffrax(name):
    f, y0, p, method = FLOWS[name]
    options = {"method": method, "t_eval": TIMES, "rtol": 1e-9, "atol": 1e-12}
    check(
        name, lambda p: integrate.solve_ivp(lambda t, y: f(np, t, y, p), (0, 3), y0, **options).y, p
    )


@pytest.mark.parametrize("name", SOLUTIONS)
def test_against_optimistix(name):
    f, x0, p = SOLUTIONS[name]
    options = {"tol": 1e-13} if name == "root" else dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
    check(name, lambda p: getattr(optimize, name)(lambda x: f(np, x, p), x0, **options).x, p)
