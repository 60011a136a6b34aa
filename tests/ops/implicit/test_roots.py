import numpy as np
import pytest
import scipy.optimize
import scipy.sparse.linalg

import customops as co
from customops.ops.implicit import fixed_point, jacobians, linear_solve, root
from tests.ops.implicit.derivatives import follows

P = np.array([2.0, 3.0])


def cube_root(p, **options):
    return root(lambda x, a: x**3 - a * p[0], np.ones(2), p, **options)


@pytest.mark.parametrize("solver", [None, scipy.optimize.fsolve, scipy.optimize.root])
def test_a_root_of_arguments_and_a_closure(solver):
    follows(lambda p: cube_root(p, solver=solver), lambda p: np.cbrt(p * p[0]), P)


def test_the_third_derivative_at_a_start_that_is_already_the_root():
    def f(a):
        return root(lambda x: x * x - a, 2.0)

    assert co.grad(co.grad(co.grad(f)))(4.0) == pytest.approx(3 / 8 * 4**-2.5)


def test_vmap_and_graphs_run_the_solver_later():
    gradient = co.grad(lambda p: np.sum(cube_root(p)))
    expected = [co.grad(lambda p: np.sum(np.cbrt(p * p[0])))(p) for p in (P, 2 * P)]
    np.testing.assert_allclose(co.vmap(gradient)(np.stack([P, 2 * P])), expected)
    np.testing.assert_allclose(co.trace(gradient, P)(2 * P), expected[1])
    np.testing.assert_allclose(
        co.grad(lambda p: np.sum(co.vmap(cube_root)(p)))(np.stack([P, 2 * P])), expected
    )


def test_nested_and_complex_unknowns():
    def solved(p):
        found = root(
            lambda x: {"a": x["a"] ** 2 - p, "z": x["z"] ** 2 - 1j * x["a"][0]},
            {"z": 1 + 1j, "a": P},
        )
        return found["z"] * found["a"]

    follows(solved, lambda p: np.sqrt(1j * np.sqrt(p[0])) * np.sqrt(p), P)


def test_a_residual_may_branch_and_hold_another_solver():
    def residual(x, a):
        return root(lambda y: y * y - x, 1.0) - a if x > 1 else x - a

    follows(lambda a: root(residual, 3.0, a), np.square, 2.0)


def test_a_closure_counts_as_it_was_at_the_call():
    def f(a):
        total = 0
        for k in (1.0, 2.0):
            total = total + root(lambda x: x * x - k * a, 1.0)  # noqa: B023
        return total

    follows(f, lambda a: np.sqrt(a) + np.sqrt(2 * a), 3.0, second=False)


def test_a_fixed_point_is_the_one_that_iteration_finds():
    follows(lambda r: fixed_point(lambda x: r * x * (1 - x), 0.01), lambda r: 1 - 1 / r, 2.5)


def chain(x, p):
    return p * x - np.pad(x, (1, 0))[:-1] - 0.5 * np.pad(x, (0, 1))[1:]


@pytest.mark.parametrize("solver", [None, scipy.sparse.linalg.gmres])
def test_a_linear_solve_that_is_not_symmetric(solver):
    def dense(p):
        return np.linalg.solve(np.diag(p) - np.eye(3, k=-1) - 0.5 * np.eye(3, k=1), np.sin(p))

    follows(lambda p: linear_solve(chain, np.sin(p), p, solver=solver), dense, [3.0, 4.0, 5.0])


def test_a_solver_that_ignores_the_transpose_does_no_harm():
    a = np.array([[2.0, 1.0], [0.0, 1.0]])
    follows(
        lambda b: linear_solve(lambda x: a @ x, b, solver=lambda _, b: np.linalg.solve(a, b)),
        lambda b: np.linalg.solve(a, b),
        P,
    )


def test_a_large_system_forms_no_matrix(monkeypatch):
    monkeypatch.setattr(jacobians.Jacobian, "_factored", None)
    b = np.linspace(1, 2, 20_000)

    def loss(b):
        return np.sum(root(lambda x: chain(x, 4) + x**3 - b, np.zeros_like(b)) ** 2)

    np.testing.assert_allclose(
        co.grad(loss)(b) @ b, (loss(b * 1.00001) - loss(b * 0.99999)) / 2e-5, rtol=1e-7
    )


def test_one_factorization_serves_every_order(monkeypatch):
    factored, calls = jacobians.Jacobian._factored, []
    monkeypatch.setattr(
        jacobians.Jacobian, "_factored", lambda self: calls.append(1) or factored(self)
    )
    co.hessian(lambda p: np.sum(cube_root(p, solver=scipy.optimize.fsolve)))(P)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda a: root(lambda x: x - a, 3.0, solver=lambda f, x0: x0), "did not converge"),
        (lambda a: root(lambda x: x * x + a, 3.0), "did not converge|singular"),
        (lambda a: root(lambda x: x * x - a + 1, 1.0, solver=lambda f, x0: 1e-9), "singular"),
        (
            lambda a: root(
                lambda x: np.stack([x.sum() - a] * 2), P, solver=lambda f, x0: np.full(2, 0.5)
            )[0],
            "singular",
        ),
        (
            lambda a: linear_solve(
                lambda x: x - x.mean(), a * np.zeros(300), solver=scipy.sparse.linalg.cg
            )[0],
            "singular",
        ),
    ],
)
def test_what_is_no_simple_root_raises_when_differentiated(f, words):
    with pytest.raises(co.NotDifferentiableError, match=words):
        co.grad(f)(1.0)
    with pytest.raises(co.NotDifferentiableError, match=words):
        co.jvp(f, (1.0,), (1.0,))


def test_a_residual_of_the_wrong_size_is_refused():
    with pytest.raises(co.ShapeError, match="an equation for each unknown"):
        root(np.sum, P)


def test_reuse_runs_again_only_for_other_values():
    calls, x = [], np.ones(2)
    total = co.reuse(lambda x: calls.append(1) or x.sum())
    assert (total(x), total(x.copy()), len(calls)) == (2, 2, 1)
    x[0] = 5
    assert total(x) == 6
