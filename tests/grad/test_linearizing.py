import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import customops as co
from customops.scipy import integrate

X, T = np.array([0.5, 1.5]), np.linspace(0.1, 1, 40)


def mixed(p, n, z):
    y = p["a"] * p["b"][0]
    y[1:] += np.linalg.svd(np.outer(y, y) + np.diag(y))[1][n]
    return {"y": np.tanh(y) * z, "n": np.argmax(y), "same": p["b"], "constant": 2.0}


def test_push_is_jvp_and_runs_nothing_again():
    args, calls = ({"a": X, "b": X**2}, 1, 1 + 2j), []
    out, push, aux = co.linearize(
        lambda *x: (calls.append(1) or mixed(*x), "aux"), *args, has_aux=True
    )
    for v in (({"a": X, "b": -X}, None, 1j), ({"a": None, "b": X}, 0, 2.0)):
        value, expected = co.jvp(mixed, args, v)
        np.testing.assert_equal(out, value)
        got = push(*v)
        assert got.pop("n") is None
        for key, tangent in got.items():
            np.testing.assert_allclose(tangent, expected[key])
    assert (len(calls), aux) == (1, "aux")
    with pytest.raises(co.InputError, match="a tangent for each of 3"):
        push(X)


def test_push_nests_with_other_transforms():
    def pushed(x, v):
        return co.linearize(lambda x: np.sin(3 * x), x)[1](v)

    np.testing.assert_allclose(co.vmap(pushed, (None, 0))(X, np.eye(2)), np.diag(3 * np.cos(3 * X)))
    np.testing.assert_allclose(co.grad(pushed)(0.5, 2.0), -18 * np.sin(1.5))
    np.testing.assert_allclose(co.trace(pushed, X, X)(2 * X, X), 3 * X * np.cos(6 * X))


def test_a_missing_rule_matters_only_if_the_result_needs_it():
    class Opaque(co.UserFunction):
        def forward(self, ctx, x):
            return 2 * x

    assert co.linearize(lambda x: (Opaque()(x), x * x)[1], 3.0)[1](1.0) == 6
    with pytest.raises(co.NotDifferentiableError):
        co.linearize(Opaque(), 3.0)[1](1.0)


def test_hessian_products_factorize_once_and_match_the_adjoint_by_hand(monkeypatch):
    from benchmarks.bench_science import Poisson

    problem = Poisson(5)
    _, gradient, by_hand = problem.by_hand(problem.theta)
    np.testing.assert_allclose(co.grad(co.traceable(problem.loss))(problem.theta), gradient)
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a, **k: calls.append(1) or splu(a, **k))
    product = co.hvp(co.traceable(problem.loss), problem.theta)
    for v in (problem.v, problem.theta):
        np.testing.assert_allclose(product(v), by_hand(v))
    assert len(calls) == 1


def test_hvp_takes_containers_and_further_arguments():
    product = co.hvp(lambda p, k: k * p["a"] ** 2 * p["b"], {"a": 2.0, "b": 3.0}, 10)
    assert product({"a": 1.0, "b": 0.0}) == {"a": 60, "b": 40}


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
@pytest.mark.parametrize("chunk_size", [None, 1, 3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_mode_and_chunk_gives_the_same_blocks(mode, chunk_size, dtype):
    def f(x, k, empty):
        return np.exp(1j * k * T[:5]), np.outer(T, x**2), k, empty

    args = X.astype(dtype), np.array(2, dtype), np.zeros(0)
    wave, table, same, empty = co.jacobian(f, (0, 1, 2), mode=mode, chunk_size=chunk_size)(*args)
    np.testing.assert_allclose(wave[1], 1j * T[:5] * np.exp(2j * T[:5]), rtol=1e-6)
    np.testing.assert_allclose(table[0], T[:, None, None] * np.diag(2 * X), rtol=1e-6)
    assert (table[0].dtype, wave[1].dtype) == (dtype, np.result_type(dtype, 1j))
    assert (same[1], wave[0].any(), table[2].shape, empty[0].shape) == (
        1,
        False,
        (40, 2, 0),
        (0, 2),
    )


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_complex_inputs(mode):
    z = np.array([1 + 2j, -1j])
    square, size = co.jacobian(lambda z: (z * z, abs(z) ** 2), holomorphic=True, mode=mode)(z)
    np.testing.assert_allclose([square, size], [np.diag(2 * z)] * 2)
    batched = co.vmap(co.jacobian(np.sin, mode=mode, chunk_size=1))(np.stack([X, X]))
    np.testing.assert_allclose(batched[1], np.diag(np.cos(X)))


class Identity(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return x


class Clipped(Identity):
    def backward(self, ctx, g):
        return np.clip(g, -0.5, 0.5)


class Surrogate(Identity):
    def backward(self, ctx, g):
        return 2 * g

    def jvp(self, ctx, v):
        return v


class Compiled(Identity):
    def backward(self, ctx, g):
        return np.frombuffer(g.tobytes()).reshape(g.shape)


@pytest.mark.parametrize(("op", "factor"), [(Clipped(), 0.5), (Surrogate(), 2), (Compiled(), 1)])
def test_the_default_is_reverse_modes_result(op, factor):
    np.testing.assert_allclose(co.jacobian(lambda a: op(a * T))(1.0), factor * T)


def test_rows_that_forward_mode_would_spoil():
    with np.errstate(divide="ignore"), pytest.warns(RuntimeWarning, match="sqrt"):
        found = co.jacobian(lambda x: np.append(np.sqrt(x), x[0] * T))(np.array([4.0, 0]))
    np.testing.assert_equal(found[:3], [[0.25, 0], [0, np.inf], [T[0], 0]])


@pytest.mark.parametrize(("mode", "size"), [("auto", 50_000), ("reverse", 3000)])
def test_a_tall_jacobian_takes_little_memory(mode, size):
    t = np.linspace(0, 1, size)
    tracemalloc.start()
    found = co.jacobian(lambda p: p[0] * np.exp(p[1] * t), mode=mode)(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found[:, 1], 0.5 * t * np.exp(1.5 * t))
    assert peak < 50e6


def test_a_trajectory_by_its_parameters():
    def decay(p):
        return integrate.solve_ivp(lambda t, y: -p[1] * y, (0, 1), p[:1], t_eval=T).y[0]

    exact = co.jacobian(lambda p: p[0] * np.exp(-p[1] * T), mode="reverse")(X)
    np.testing.assert_allclose(co.jacobian(decay)(X), exact, rtol=1e-4)


@pytest.mark.parametrize("options", [{"mode": "fast"}, {"chunk_size": 0}, {"chunk_size": 1.5}])
def test_bad_options(options):
    with pytest.raises(co.InputError, match=next(iter(options))):
        co.jacobian(np.sin, **options)
