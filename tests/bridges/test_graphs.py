"""Graphs on the JAX back end and through both bridges."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import customops as co
from customops.bridges.jax import backend
from tests.bridges import zoo
from tests.bridges.zoo import BATCH, Factors, X

B = np.array([1.0, 2.0, 3.0])
W = np.linspace(-1, 1, 3 * 200).reshape(3, 200)


def network(xp, x, w):
    return xp.sum(xp.log1p(xp.exp(2 * xp.tanh(x @ w))) / 2, axis=1)


@pytest.fixture(scope="module")
def graph():
    x = co.parameter(("batch", 3), "float64", name="x")
    return co.Graph([np.sum(zoo.Softplus()(np.tanh(x @ co.constant(W, name="w"))), axis=1)], [x])


def controlled(cond, scan, xp, x):
    def step(carry, row):
        carry = cond(row[0] > 0, lambda c: c * xp.sqrt(row[0]), lambda c: xp.sin(c) + row, carry)
        return carry, xp.sum(carry)

    carry, sums = scan(step, x[0], x, reverse=True)
    return xp.sum(carry) * sums[1]


ROWS = np.array([[0.5, 1.0], [-2.0, 0.3], [1.5, -1.0]])
ours_controlled = lambda x: controlled(co.cond, co.scan, np, x)  # noqa: E731
jax_controlled = lambda x: controlled(jax.lax.cond, jax.lax.scan, jnp, x)  # noqa: E731


def program_text(graph, *inputs):
    executable = backend.lower(graph.specialized([co.Spec.of(x) for x in inputs]))
    with jax.enable_x64(True):
        return executable.jitted.lower(*executable._arguments, *inputs).as_text()


# The back end.


def test_float64_is_kept_and_the_setting_is_not_changed(graph):
    run = graph.compile(backend="jax")
    for x in (BATCH, BATCH[:1]):
        y = run(x)
        np.testing.assert_allclose(y, network(np, x, W), rtol=1e-13, strict=True)
        assert type(y) is np.ndarray and y.flags.writeable
    np.testing.assert_allclose(run(BATCH, weights={"w": 2 * W}), network(np, BATCH, 2 * W))
    assert not jax.config.jax_enable_x64


def test_only_the_users_op_is_a_callback_and_weights_are_arguments(graph):
    text = program_text(graph, BATCH)
    assert text.count("stablehlo.custom_call") == 1
    assert "%arg0: tensor<3x200xf64>" in text


def test_control_flow_and_its_traced_gradient_are_native(jax64):
    graph = co.trace(co.value_and_grad(ours_controlled), co.Spec(("n", 2)))
    expected = jax.jit(jax.value_and_grad(jax_controlled))(ROWS)
    np.testing.assert_allclose(graph.compile(backend="jax")(ROWS)[1], expected[1])
    text = program_text(graph, ROWS)
    assert "stablehlo.while" in text and "callback" not in text


def test_a_traced_gradient_whose_backward_is_one_node():
    gradient = co.trace(co.grad(lambda x: np.sum(zoo.Solve()(x, B))), co.Spec(3))
    np.testing.assert_allclose(gradient.compile(backend="jax")(X), zoo.solve_gradient(X, B))


def test_a_hooks_error_keeps_its_type():
    run = co.trace(zoo.WRONG_SHAPE, co.Spec(3)).compile(backend="jax")
    for _ in range(2):
        with pytest.raises(co.HookError, match=r"Lambda\.forward.*infer_outputs"):
            run(X)


def test_a_size_that_depends_on_the_data_raises():
    graph = co.trace(lambda x: np.sum(zoo.Positives()(x)), co.Spec(3))
    with pytest.raises(co.TracingError, match=r"Positives.*depends on the data"):
        graph.compile(backend="jax")(X)


# The bridges.


@pytest.mark.parametrize("native", [False, True], ids=["host", "native"])
def test_a_graph_in_jax(jax64, graph, native):
    f = co.to_jax(graph, native=native)

    def derivatives(f):
        by_weights = jax.grad(lambda w: f(BATCH, w).sum())(W)
        return by_weights, jax.hessian(lambda x: jax.vmap(f, (0, None))(x, W).sum())(BATCH[:, None])

    ours = jax.jit(lambda: derivatives(lambda x, w: f(x=x, weights={"w": w})))()
    expected = jax.jit(lambda: derivatives(lambda x, w: network(jnp, x, w)))()
    jax.tree.map(np.testing.assert_allclose, ours, expected)


def test_control_flow_in_jax_without_x64():
    f = co.to_jax(co.trace(ours_controlled, co.Spec(("n", 2))))
    ours, expected = (jax.jit(jax.grad(g))(ROWS.astype(np.float32)) for g in (f, jax_controlled))
    np.testing.assert_allclose(ours, expected, rtol=1e-5, strict=True)


def test_a_graph_in_torch(graph):
    f = co.to_torch(graph)
    x, w = torch.tensor(BATCH), torch.tensor(W, requires_grad=True)

    def derivatives(f):
        torch.compiler.reset()
        compiled = torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager")
        by_weights = torch.autograd.grad(compiled(x, w).sum(), w)
        mapped = torch.func.vmap(f, (0, None))
        return by_weights, torch.func.hessian(lambda x: mapped(x, w.detach()).sum())(x[:, None])

    ours = derivatives(lambda x, w: f(x, weights={"w": w}))
    torch.testing.assert_close(ours, derivatives(lambda x, w: network(torch, x, w)))


def test_a_graph_of_registered_ops_can_be_pickled_in_torch():
    f = pickle.loads(pickle.dumps(co.to_torch(co.trace(ours_controlled, co.Spec(("n", 2))))))
    assert torch.autograd.gradcheck(f, torch.tensor(ROWS, requires_grad=True))


def test_an_op_inside_a_graph_keeps_its_state(jax64):
    graph = co.trace(lambda x: np.sum(zoo.Solve()(x, B)), co.Spec(3))
    x, made = torch.tensor(X, requires_grad=True), Factors.made
    co.to_torch(graph)(x).backward()
    for gradient in (x.grad, jax.grad(co.to_jax(graph))(X)):
        np.testing.assert_allclose(gradient, zoo.solve_gradient(X, B))
    assert Factors.made - made == 2


def test_a_plain_function_of_ops(jax64):
    def function(x, scale):
        return np.sum(zoo.Softplus()(x)) * scale, np.argmax(x)

    in_jax, in_torch = co.to_jax(function), co.to_torch(function)
    gradients = (
        jax.vmap(jax.grad(lambda x: in_jax(x, 3)[0]))(BATCH),
        torch.func.vmap(torch.func.grad(lambda x: in_torch(x, 3)[0]))(torch.tensor(BATCH)),
    )
    for gradient in gradients:
        np.testing.assert_allclose(gradient, 3 / (1 + np.exp(-2 * BATCH)))
    assert co.to_torch(np.sin)(torch.zeros(2)).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("bridge", "array"),
    [(co.to_jax, jnp.asarray), (co.to_torch, torch.tensor)],
    ids=["jax", "torch"],
)
def test_a_wrong_call_of_a_graph_is_named(jax64, graph, bridge, array):
    f = bridge(graph)
    with pytest.raises(co.InputError, match=r"expects the inputs \['x'\], got 2"):
        f(array(BATCH), array(BATCH))
    with pytest.raises(co.ShapeError, match=r"'x'.*shape \(3,\)"):
        f(array(X))
    with pytest.raises(co.InputError, match=r"keys from \['w'\], got \['v'\]"):
        f(array(BATCH), weights={"v": array(W)})
