"""`co.jit`: what it gives, when it traces again, and how it nests."""

import dataclasses
import types
import warnings

import numpy as np
import pytest

import customops as co
from tests.bridges import zoo

X = np.array([0.3, -0.5, 0.4])
GAIN = 2.0
TABLE = np.ones(3)


@pytest.fixture(params=["jax", "numpy"])
def jit(request):
    return lambda f, **options: co.jit(f, backend=request.param, **options)


@dataclasses.dataclass
class Model:
    w: np.ndarray
    kind: str = "sin"


def test_containers_numbers_and_static_values(jit):
    def f(model, n, scale=1.0, *, extra=None):
        y = getattr(np, model.kind)(model.w[:n]) * scale
        return {"y": y, "parts": (y.sum(), None, "text"), "extra": extra}

    compiled, w = jit(f, static_argnums=1), X.astype(np.float32)
    for args, kwargs in [((Model(w), 2, 3.0), {}), ((Model(w, "cos"), 3), {"extra": [X]})]:
        got, expected = compiled(*args, **kwargs), f(*args, **kwargs)
        np.testing.assert_allclose(got["y"], expected["y"], 1e-6, strict=True)
        assert got["parts"][1:] == (None, "text") and type(got["y"]) is np.ndarray
        np.testing.assert_equal(got["extra"], expected["extra"])


def test_it_traces_once_for_each_type(jit):
    traces = []
    f = jit(lambda x, s: (traces.append(x.shape), x * s)[1])
    for x, s in (X, 1.0), (2 * X, 3.0), (X[:2], 1.0), (X.astype(">f8"), 2.0):
        np.testing.assert_allclose(f(x, s), x * s)
    assert traces == [(3,), (2,)]


@pytest.mark.parametrize("size", [3, 100_000])
def test_results_are_the_callers_own(jit, size):
    x, table = np.ones(size), np.arange(size, dtype=float)
    f = jit(lambda x: (x, x + 1, x + 1, table))
    for _ in range(2):
        results = f(x)
        assert [y[-1] for y in results] == [1, 2, 2, size - 1]
        for i, y in enumerate(results):
            y += 10 * i + 5
        assert [y[-1] for y in results] == [6, 17, 27, size + 34] and x[-1] == 1


def helper(x):
    return GAIN * TABLE * x


@pytest.mark.parametrize("how", ["jit", "to_jax", "to_torch"])
def test_a_change_around_the_function_is_noticed(jax64, monkeypatch, how):
    import torch

    shift, options, holder, nested = 1.0, {"power": 2}, types.SimpleNamespace(k=1.0), [np.ones(3)]
    monkeypatch.setitem(globals(), "TABLE", np.ones(3))

    def f(x):
        return np.sum(helper(x + shift) ** options["power"] * holder.k * nested[0])

    def by_torch(x, module=co.to_torch(f, native=True)):  # noqa: B008
        return torch.func.grad(module)(torch.tensor(x))

    gradient = {"jit": co.jit(co.grad(f)), "to_jax": jax64.grad(co.to_jax(f))}.get(how, by_torch)

    def check():
        np.testing.assert_allclose(gradient(X), co.grad(f)(X))

    check()
    shift = 2.0
    check()
    TABLE[0] = 5
    check()
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    check()
    options["power"] = 3
    holder.k = 0.5
    check()
    nested[0][1] = 4
    with pytest.warns(RuntimeWarning, match="again and again") if how == "jit" else np.errstate():
        check()


def test_it_nests_with_the_transforms(jit, jax64):
    def f(xp, x):
        return xp.sum(xp.sin(x) * x[::-1])

    ours, twin = jit(lambda x: f(np, x)), lambda x: f(jax64.numpy, x)
    batch = np.stack([X, 2 * X])
    for transform in (
        lambda t, g: t.grad(g)(X),
        lambda t, g: t.hessian(g)(X),
        lambda t, g: t.jvp(g, (X,), (X,))[1],
        lambda t, g: t.vmap(t.grad(g))(batch),
        lambda t, g: t.grad(lambda b: t.vmap(g)(b).sum())(batch),
        lambda t, g: t.grad(lambda x: t.jvp(g, (x,), (X,))[1])(X),
        lambda t, g: t.jit(t.grad(g))(X),
        lambda t, g: t.grad(lambda s: t.jit(lambda x: g(x * s))(X))(2.0),
    ):
        np.testing.assert_allclose(transform(co, ours), transform(jax64, twin), 1e-12)


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by")
@pytest.mark.filterwarnings("ignore::customops.NonFiniteWarning")
def test_unused_elements_stay_out_on_either_side_of_it(jit):
    def select(x, y):
        return np.where(x > 0, y, 0)

    assert jit(co.grad(lambda x: select(x, np.sqrt(x))))(-1.0) == 0
    assert co.grad(jit(lambda x: select(x, np.sqrt(x))))(-1.0) == 0
    assert co.grad(lambda x: select(x, jit(np.sqrt)(x)))(-1.0) == 0
    assert co.grad(lambda x: jit(select)(x, np.sqrt(x)))(-1.0) == 0
    assert co.jacobian(jit(np.sqrt))(np.array([4.0, 0]))[0].tolist() == [0.25, 0]


def test_code_that_writes_into_arrays(jit):
    def f(x):
        u = np.zeros(5)
        u[1:-1] = x
        for _ in range(3):
            u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) ** 2
        return float(u.dot(u))

    slopes = [(f(X + h) - f(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(jit(co.grad(co.traceable(f)))(X), slopes, 1e-7)


def test_ops_are_fused_or_called_back_and_explain_says_which():
    def loss(theta):
        return np.sum(zoo.Solve()(theta, np.ones(3))) + 0 * np.sum(zoo.Softplus()(theta))

    f = co.jit(co.value_and_grad(loss))
    np.testing.assert_allclose(f(X)[1], zoo.solve_gradient(X, np.ones(3)))
    text = f.explain(X)
    assert "Softplus.forward is fused" in text and "Solve.forward is called back" in text
    assert "zoo.py, line" in text and "Solve.backward is called back" in text


def test_advice():
    def long(x):
        for _ in range(6000):
            x = np.sin(x)
        return x

    with pytest.raises(RuntimeWarning, match=r"co\.scan"), warnings.catch_warnings(action="error"):
        co.jit(long)(X)
    rng = np.random.default_rng(0)
    with pytest.warns(RuntimeWarning, match="random numbers"):
        co.jit(lambda x: x + rng.normal())(X)
    with pytest.raises(co.TracingError, match="static_argnums"):
        co.jit(lambda x, n: x if n else -x)(X, 1)
    with pytest.raises(co.InputError, match="backend"):
        co.jit(np.sin, backend="torch")
