"""SciPy as people write it. Each `program_*` maps three numbers to one. None knows customops."""

import dataclasses
import math

import numpy as np
import scipy
import scipy.optimize as opt
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from scipy import integrate, sparse
from scipy.integrate import odeint, quad, solve_ivp
from scipy.optimize import brentq, fsolve
from scipy.sparse import csr_matrix, lil_matrix
from scipy.sparse.linalg import spsolve as solve

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
LAPLACIAN = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(5, 5), format="csr")


def program_lil_assembly(p):
    a = lil_matrix((5, 5))
    for e in range(4):
        k = p[0] + p[1] * e
        for i in range(2):
            for j in range(2):
                a[e + i, e + j] += k if i == j else -k
    b = np.ones(5)
    a[0, :] = 0
    a[0, 0], b[0] = 1.0, p[2]
    return solve(a.tocsr(), b).sum()


def program_dok_and_blocks(p):
    a, c = sparse.dok_array((4, 4)), sparse.lil_array((4, 4))
    for e in range(3):
        dofs = [e, e + 1]
        c[np.ix_(dofs, dofs)] += p[e] * np.array([[2.0, -1], [-1, 2]])
        a[e, e + 1] = p[e] ** 2
    return solve((a + c).tocsc(), np.arange(4.0))[1]


def program_boundary_rows(p):
    a = (p[0] * LAPLACIAN).tolil()
    a[[0, -1], :] = 0
    a[[0, -1], [0, -1]] = 1
    b = LAPLACIAN.tolil()
    b[2, 2] = p[1]
    b.setdiag(p[2], 1)
    return spla.spsolve((a + b).tocsr(), np.ones(5)) @ np.arange(5)


def program_free_unknowns(p):
    rows, cols, vals = [], [], []
    for e in range(4):
        rows += [e, e, e + 1, e + 1]
        cols += [e, e + 1, e, e + 1]
        vals.extend((math.exp(p[e % 3]) * np.array([[1, -1], [-1, 1]])).flatten())
    k = sp.coo_matrix((vals, (rows, cols)), shape=(5, 5)).tocsr()
    free, u = np.setdiff1d(np.arange(5), [0]), np.zeros(5)
    u[free] = solve(k[free, :][:, free], np.ones(4))
    return u @ k.dot(u) + u.dot(LAPLACIAN @ u)


def program_stored_values(p):
    a, b = LAPLACIAN.copy(), csr_matrix(LAPLACIAN * p[0])
    a.data = a.data * p[1]
    b.data[0] += p[2]
    b *= p[1]
    return solve(a + b + LAPLACIAN.multiply(np.resize(p, 5)), np.ones(5))[2]


def program_implicit_steps(p):
    step = spla.factorized((sp.identity(5) + 0.1 * p[0] * LAPLACIAN).tocsc())
    lu, u = spla.splu(LAPLACIAN.tocsc() * np.ones(1)[0]), np.linspace(0, 1, 5)
    for _ in range(3):
        u = step(u + p[1] * u**2)
        u[0] = p[2]
    return lu.solve(u).sum() + spla.eigsh(sp.diags(np.arange(5.0)), 1)[0][0]


def program_preconditioned(p):
    a = (LAPLACIAN + sp.diags(np.resize(p, 5))).tocsc()
    m = spla.LinearOperator(a.shape, spla.spilu(a).solve)
    x, info = scipy.sparse.linalg.gmres(a, np.ones(5), M=m, rtol=1e-12)
    assert info == 0
    return x[1]


def program_matrix_free(p):
    def apply(x):
        y = np.zeros(5)
        y[:] = (2 + p[0]) * x
        y[1:] -= x[:-1]
        y[:-1] -= x[1:]
        return y

    return spla.cg(spla.LinearOperator((5, 5), matvec=apply), np.resize(p, 5), rtol=1e-12)[0][3]


def pendulum(t, y, damping, push):
    dydt = np.zeros(2)
    dydt[0] = y[1]
    dydt[1] = -damping * y[1] - math.sin(y[0]) + push * math.cos(t)
    return dydt


def program_written_rates(p):
    return solve_ivp(pendulum, [0, 2], [p[2], 0], args=(p[0], p[1]), **TIGHT).y[0, -1]


def program_odeint(p):
    def sir(y, t, beta, gamma):
        s, i, _ = y
        return -beta * s * i, beta * s * i - gamma * i, gamma * i

    y0 = 1 - p[2] / 10, p[2] / 10, 0
    _, i, r = odeint(sir, y0, np.linspace(0, 5, 6), args=tuple(p[:2]), **TIGHT).T
    return np.max(i) + r[-1]


@dataclasses.dataclass
class Tank:
    rate: float
    inflow: np.ndarray

    def rhs(self, t, h):
        change = np.empty_like(h)
        change[0] = np.interp(t, [0, 1, 2], self.inflow) - self.rate * np.sqrt(h[0])
        change[1:] = -np.diff(self.rate * np.sqrt(h))
        return change


def program_method_as_rates(p):
    tank = Tank(p[0], np.array([p[1], 1.0, p[2]]))
    return integrate.solve_ivp(tank.rhs, (0, 0.9), np.ones(3), "Radau", **TIGHT).y[-1][-1]


def program_method_of_lines(p):
    a = -p[0] * LAPLACIAN
    run = solve_ivp(lambda t, u: a @ u - p[1] * u**3, (0, 1), np.ones(5), "BDF", jac=a, **TIGHT)
    return run.y[:, -1].sum() if run.success else np.nan


def landed(t, y, *_):
    return y[0]


landed.terminal, landed.direction = True, -1


def program_bounces(p):
    t, y = 0.0, np.array([p[0], 0.0])
    for _ in range(2):
        run = solve_ivp(
            lambda t, y, drag: [y[1], -9.8 - drag * y[1]],
            (t, t + 9),
            y,
            events=landed,
            args=[p[1]],
            **TIGHT,
        )
        t, y = run.t_events[0][0], run.y_events[0][0].copy()
        y[1] *= -p[2]
    return t


def program_shooting(p):
    def miss(speed):
        return solve_ivp(pendulum, (0, 1), [0, speed], args=p[:2], **TIGHT).y[0, -1] - p[2]

    return brentq(miss, 0, 3)


def program_equilibrium(p):
    def equations(x):
        f = np.empty(2)
        f[0] = x[0] ** 2 + x[1] - p[0]
        f[1] = math.exp(x[1]) - p[1] - x[0]
        return f

    x, y = fsolve(equations, (1, 1), xtol=1e-13)
    return float(x * y) + opt.root(equations, np.ones(2), tol=1e-13).x[0]


def program_quantile(p):
    def mass(x):
        return quad(lambda s: math.exp(-p[0] * s**2), -np.inf, x)[0] - p[1]

    return scipy.optimize.newton(mass, 0.0, tol=1e-12)


def program_older_minimizers(p):
    def f(x):
        return np.sum(np.cosh(x - p[0]) + p[1] * x)

    line = opt.leastsq(lambda c: c[0] * np.arange(3) + c[1] - p, [0, 0], xtol=1e-14)[0]
    best = opt.fmin_bfgs(f, np.zeros(2), lambda x: np.sinh(x - p[0]) + p[1], gtol=1e-12, disp=0)
    return line[0] + best[1] + opt.broyden1(lambda x: x**3 + x - p, np.ones(3), f_tol=1e-12)[2]


def program_constants_only(p):
    spline = scipy.interpolate.CubicSpline(np.arange(4.0), np.array([1.0, 2, 0, 1]))
    y = solve_ivp(lambda t, y: spline(t) - y, (0, 1), np.zeros(3)).y[:, -1]
    y[0] = p[1] * quad(spline, 0, 1)[0]
    return y @ p
