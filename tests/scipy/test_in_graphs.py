"""Each kind of SciPy call in a graph that is saved and loaded, and through both bridges."""

import io
import math
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from scipy import fft, integrate, interpolate, linalg, optimize, special, stats

import customops as co
from customops.ops import implicit
from customops.ops.sparse import patterns
from tests.ops.implicit.derivatives import differences

P = np.array([1.0, 0.3])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
GRID = np.linspace(0, 2, 5)


def matrix(p):
    return sp.diags([-p[1], 2 + p[0], -p[1]], [-1, 0, 1], shape=(4, 4)).tocsr()


def branching(t, y, a, b):
    if y[0] < -5:
        raise ValueError("negative")
    return [(t if t < 0.5 else 1 - t) - a * max(y[0], 0) ** 2 + b]


def with_a_jacobian(p):
    result = optimize.root(lambda x: x**3 + x - p, [0, 0], jac=lambda x: np.diag(3 * x**2 + 1))
    assert result.success, result.message
    return result.x


def dense(p):
    a = np.array([[2 + p[0], p[1]], [p[1], 3]])
    solved = linalg.lu_solve(linalg.lu_factor(a), p) + linalg.cho_solve(linalg.cho_factor(a), p)
    functions = linalg.expm(-a) + linalg.sqrtm(a) + linalg.solve_sylvester(a, a, a @ a)
    bands = linalg.solve_banded((1, 0), np.array([[2, 3], p]), p)
    return solved + functions[0] + bands + linalg.eigh(a, a @ a)[0]


PROGRAMS = {
    "root": lambda p: implicit.root(lambda x: {"u": x["u"] ** 3 + x["u"] - p}, {"u": P})["u"],
    "fixed point": lambda p: implicit.fixed_point(lambda x: np.cos(p * x) / 2, P),
    "linear solve": lambda p: implicit.linear_solve(lambda x: 2 * x + p[1] * x[::-1], p),
    "spsolve": lambda p: spla.spsolve(matrix(p) @ matrix(p).T, matrix(p) @ GRID[1:]),
    "splu": lambda p: spla.splu(matrix(P).tocsc()).solve(np.tile(p, 2), "T"),
    "cg": lambda p: spla.cg(matrix(p), GRID[1:], M=sp.eye(4) / 3, rtol=1e-12)[0],
    "brentq": lambda p: optimize.brentq(
        lambda x: (math.log1p(x) * p[0] if x > 0 else x) - p[1], -1, 5, xtol=1e-14
    ),
    "newton": lambda p: optimize.newton(
        lambda x: x - p[1] * np.sin(x) - p, p, lambda x: 1 - p[1] * np.cos(x)
    ),
    "jac": with_a_jacobian,
    "bounds": lambda p: (
        optimize.minimize(
            lambda x: (x[0] - 2 * p[0]) ** 2 + (x[1] - p[1] * x[0]) ** 2,
            [0.0, 0.0],
            method="SLSQP",
            bounds=[(0, 1.5), (None, None)],
            tol=1e-14,
        ).x
    ),
    "solve_ivp": lambda p: integrate.solve_ivp(branching, (0, 1), p[:1], args=p, **TIGHT).y[:, -1],
    "odeint": lambda p: integrate.odeint(lambda y, t: -p * y[::-1], P, GRID * p[0], **TIGHT),
    "quad": lambda p: integrate.quad(lambda x: math.exp(-p[0] * x * x), p[1], np.inf)[0],
    "linalg": dense,
    "special": lambda p: special.jv(1, p) + special.gammainc(2, p) + special.ellipk(p / 2),
    "stats": lambda p: stats.t.logpdf(p, 3 + p[0]) + special.logsumexp(p),
    "spline": lambda p: interpolate.CubicSpline(GRID, np.sin(p[0] * GRID))(p[1]),
    "fft": lambda p: fft.irfft(fft.rfft(np.sin(p[0] * GRID), workers=1) * p[1], 5),
}


def loss(name):
    return co.traceable(lambda p: np.sum(np.sin(PROGRAMS[name](p))))


def stored(graph):
    file = io.BytesIO()
    co.save(graph, file)
    return co.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_graph_and_its_gradient_are_saved_and_loaded(name):
    f = loss(name)
    expected = differences(f, P, 1e-3)
    graph = stored(co.trace(f, 2 * P))
    assert graph(P) == pytest.approx(f(P), rel=1e-7)
    for gradient in (co.grad(graph), stored(co.trace(co.grad(f), 2 * P))):
        np.testing.assert_allclose(gradient(P), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["spsolve", "brentq", "odeint"])
def test_the_bridges_and_pickles(name, jax64):
    import torch

    f, p = loss(name), torch.tensor(P, requires_grad=True)
    expected = co.grad(f)(P)
    np.testing.assert_allclose(jax64.jit(jax64.grad(co.to_jax(f)))(P), expected, rtol=1e-6)
    np.testing.assert_allclose(co.jit(co.grad(f))(P), expected, rtol=1e-6)
    co.to_torch(pickle.loads(pickle.dumps(co.trace(f, P))))(p).backward()
    np.testing.assert_allclose(p.grad, expected, rtol=1e-6)


def test_a_loaded_gradient_factors_once(monkeypatch):
    graph, calls, factors = stored(co.trace(co.grad(loss("spsolve")), P)), [], patterns.Factors
    monkeypatch.setattr(patterns, "Factors", lambda *args: calls.append(1) or factors(*args))
    graph(3 * P)
    assert len(calls) == 1


def test_a_solver_of_the_users_cannot_be_saved():
    graph = co.trace(lambda p: implicit.root(lambda x: x - p, P, solver=optimize.fsolve), P)
    with pytest.raises(co.SerializationError, match="solver of your own"):
        stored(graph)


def test_a_file_cannot_name_any_function_of_scipy():
    graph = co.trace(loss("brentq"), P)
    (data,) = (co.to_dict(n.op) for n in graph.nodes if type(n.op) is co.get("implicit.search"))
    data["state"]["method"] = "scipy.optimize.show_options"
    with pytest.raises(co.InputError, match="no solver"):
        co.from_dict(data)


def test_a_solver_that_fails_in_a_graph_warns_and_has_no_derivative():
    f = co.traceable(lambda p: optimize.root(lambda x: x * x + p, P).x.sum())
    with (
        pytest.warns(RuntimeWarning, match="reports a failure"),
        pytest.raises(co.NotDifferentiableError),
    ):
        co.grad(co.trace(f, P))(P)


def test_a_bound_that_only_touches_has_no_derivative_in_a_graph():
    def f(a):
        return optimize.minimize(lambda x: (x[0] - a) ** 2, [0.5], bounds=[(0, 1)]).x[0]

    slope = co.grad(co.trace(co.traceable(f), 0.5))
    assert slope(0.4) == pytest.approx(1) and slope(2.0) == 0
    with pytest.raises(co.NotDifferentiableError):
        slope(1.0)


def test_a_callback_that_loops_on_a_value_is_refused_in_a_graph():
    def wrapped(x, a):
        while x > 1:
            x = x - 1
        return x - a

    f = co.traceable(lambda a: optimize.brentq(wrapped, 0, 1, (a,)))
    with pytest.raises(co.TracingError, match="loops on a value"):
        co.trace(f, 0.5)


@pytest.mark.parametrize(
    "f",
    [lambda p: spla.eigsh(matrix(p), 1)[0], lambda p: interpolate.PchipInterpolator(P[::-1], p)],
)
def test_a_function_that_has_no_form_for_tensors_is_named(f):
    with pytest.raises(co.TracingError, match=r"SciPy's (eigsh|Pchip\w+) has no form"):
        co.jvp(co.traceable(f), (P,), (P,))
