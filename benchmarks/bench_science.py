"""Plain SciPy code under `co.traceable`, against hand-written adjoints and differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import customops as co

from .harness import Measurement, benchmark, peak_bytes, race


class Poisson:
    """-div(exp(theta) grad u) = 1 on a square grid, with a coefficient for each edge."""

    def __init__(self, n: int) -> None:
        import scipy.sparse as sp

        step = sp.diags([-1.0, 1.0], [-1, 0], shape=(n + 1, n))
        self.d = sp.vstack([sp.kron(sp.eye(n), step), sp.kron(step, sp.eye(n))]).tocsr()
        self.d.eliminate_zeros()
        self.load = np.full(n * n, 1 / n**2)
        self.theta, self.v = 0.3 * np.random.default_rng(0).normal(size=(2, self.d.shape[0]))

    def matrix(self, theta: Any) -> Any:
        import scipy.sparse as sp

        return (self.d.T @ sp.diags(np.exp(theta)) @ self.d).tocsc()

    def loss(self, theta: Any) -> Any:
        from scipy.sparse.linalg import spsolve

        return np.sum(spsolve(self.matrix(theta), self.load) ** 2) / 2

    def by_hand(self, theta: Any) -> tuple[float, Any, Callable[[Any], Any]]:
        """The value, the gradient and the function for Hessian products."""
        from scipy.sparse.linalg import splu

        lu, d, k = splu(self.matrix(theta)), self.d, np.exp(theta)
        u = lu.solve(self.load)
        slope, adjoint = d @ u, d @ lu.solve(u)
        gradient = -k * slope * adjoint

        def product(v: Any) -> Any:
            du = -lu.solve(d.T @ (k * v * slope))
            change = lu.solve(du - d.T @ (k * v * adjoint))
            return gradient * v - k * (d @ du * adjoint + slope * (d @ change))

        return u @ u / 2, gradient, product


def _gradient(n: int) -> Measurement:
    problem = Poisson(n)
    ours, theta = co.value_and_grad(co.traceable(problem.loss)), problem.theta
    np.testing.assert_allclose(ours(theta)[1], problem.by_hand(theta)[1], rtol=1e-7, atol=1e-12)
    return race(lambda: ours(theta), {"adjoint by hand": lambda: problem.by_hand(theta)})


@benchmark("Poisson on 64x64, value and gradient", must=1.5, goal=1.0)
def poisson() -> Measurement:
    return _gradient(64)


@benchmark("Poisson on 202x202, value and gradient", must=1.5, goal=1.0)
def poisson_large() -> Measurement:
    return _gradient(202)


@benchmark("Poisson on 202x202, memory of the gradient outside SuperLU", must=1.2, goal=1.0)
def poisson_memory() -> Measurement:
    def peak(n: int) -> int:
        problem = Poisson(n)
        ours = co.value_and_grad(co.traceable(problem.loss))
        ours(problem.theta)
        return peak_bytes(lambda: ours(problem.theta))

    return Measurement(peak(202), 10 * peak(64), "10 times that on 64x64", "B")


@benchmark("Poisson on 64x64, a further Hessian product", must=3.0, goal=1.5)
def poisson_hessian() -> Measurement:
    problem = Poisson(64)
    ours, v = co.hvp(co.traceable(problem.loss), problem.theta), problem.v
    theirs = problem.by_hand(problem.theta)[2]
    np.testing.assert_allclose(ours(v), theirs(v), rtol=1e-6, atol=1e-11)
    return race(lambda: ours(v), {"by hand": lambda: theirs(v)})


def _misfit(rates: Callable[..., Any], start: Any, **tolerances: float) -> Callable[[Any], Any]:
    from scipy.integrate import solve_ivp

    times = np.linspace(0, 10, 21)

    def loss(p: Any) -> Any:
        solution = solve_ivp(rates, (0, 10), start, t_eval=times, args=(p,), **tolerances)
        return np.sum((solution.y - 1) ** 2)

    return loss


def _predation(t: float, y: Any, p: Any) -> Any:
    prey, predators = y
    return [p[0] * prey - p[1] * prey * predators, p[3] * prey * predators - p[2] * predators]


def _four_parameters(agreement: float, **tolerances: float) -> Measurement:
    loss, p = _misfit(_predation, [1.0, 1.0], **tolerances), np.array([1.5, 1.0, 3.0, 1.0])
    ours = co.grad(co.traceable(loss))

    def differences() -> Any:
        return [(loss(p + e) - loss(p - e)) / 2e-5 for e in 1e-5 * np.eye(4)]

    np.testing.assert_allclose(ours(p), differences(), atol=agreement * np.abs(ours(p)).max())
    return race(lambda: ours(p), {"central differences": differences})


@benchmark("Lotka-Volterra, gradient by 4 parameters, rtol 1e-8", must=1.0, goal=0.5)
def lotka_volterra() -> Measurement:
    return _four_parameters(1e-5, rtol=1e-8, atol=1e-10)


@benchmark("Lotka-Volterra, gradient by 4 parameters, rtol 1e-6", must=1.0, goal=0.5)
def lotka_volterra_loose() -> Measurement:
    return _four_parameters(1e-3, rtol=1e-6, atol=1e-8)


@benchmark("Lotka-Volterra of 31 species, gradient by 992 parameters", must=15, goal=8)
def lotka_volterra_adjoint() -> Measurement:
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(31, 31)) / 5
    p = np.column_stack([mixing - mixing.T, np.zeros(31)])
    p[:, -1] = -p.sum(1)
    start = rng.uniform(0.5, 1.5, 31)
    loss = _misfit(lambda t, y, p: y * (p[:, -1] + p[:, :-1] @ y), start, rtol=1e-8, atol=1e-10)
    ours, v = co.grad(co.traceable(loss)), 1e-6 * rng.normal(size=p.shape)
    np.testing.assert_allclose(np.sum(ours(p) * v), (loss(p + v) - loss(p - v)) / 2, rtol=1e-4)
    return race(lambda: ours(p), {"one solve": lambda: loss(p)})


@benchmark("Jacobian of 50,000 outputs by 2 inputs, memory", must=1.0, goal=0.2)
def tall_jacobian() -> Measurement:
    t = np.linspace(0, 1, 50_000)
    ours = co.jacobian(lambda p: p[0] * np.exp(-p[1] * t))
    np.testing.assert_allclose(ours(np.ones(2))[:, 1], -t * np.exp(-t))
    return Measurement(peak_bytes(lambda: ours(np.ones(2))), 50e6, "the limit", "B")
