"""`while_loop`, `checkpoint` and `scan(checkpoint=True)`, against plain Python loops in JAX."""

import concurrent.futures
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import customops as co

X = np.array([0.3, 0.7, 1.1])


def by_while(x):
    """The number of steps depends on x."""
    w = np.cos(x)
    _, y = co.while_loop(
        lambda c: c[0] < 4 * np.sum(x), lambda c: (c[0] + 1.0, np.sin(c[1] * w) + x), (0.0, x)
    )
    return np.sum(y**2)


def by_checkpoint(x):
    w = np.cos(x)
    step = co.checkpoint(lambda y: np.sin(y * w) + x)
    return np.sum(step(step(step(x))) ** 2)


def by_scan(x, reverse=False):
    def step(y, t):
        y = np.sin(y * np.cos(x)) + t * x
        return y, y[0]

    y, ys = co.scan(step, x, np.linspace(0, 1, 11), reverse=reverse, checkpoint=True)
    return np.sum(y**2) + ys @ np.arange(11.0)


def reference(jax, name, at):
    jnp = jax.numpy

    def f(x):
        y, ys = x, []
        times = {"while": np.ones(int(np.ceil(4 * at.sum()))), "checkpoint": np.ones(3)}
        for t in times.get(name, np.linspace(0, 1, 11)[:: -1 if name == "reverse" else 1]):
            y = jnp.sin(y * jnp.cos(x)) + t * x
            ys.append(y[0])
        weights = np.arange(11.0)[:: -1 if name == "reverse" else 1]
        return jnp.sum(y**2) + (0 if name in times else jnp.stack(ys) @ weights)

    return f


FUNCTIONS = {
    "while": by_while,
    "checkpoint": by_checkpoint,
    "scan": by_scan,
    "reverse": lambda x: by_scan(x, True),
}
GRADIENTS = {
    "eager": co.grad,
    "forward": lambda f: lambda x: np.array([co.jvp(f, (x,), (v,))[1] for v in np.eye(3)]),
    "graph of gradient": lambda f: co.trace(co.grad(f), X),
    "gradient of graph": lambda f: co.grad(co.trace(f, X)),
    "forward in graph": lambda f: co.trace(
        lambda x: co.vmap(lambda v: co.jvp(f, (x,), (v,))[1])(np.eye(3)), X
    ),
    "jit of gradient": lambda f: co.jit(co.grad(f)),
    "gradient of jit": lambda f: co.grad(co.jit(f)),
}


@pytest.mark.parametrize("way", GRADIENTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_gradient(jax64, name, way):
    gradient = GRADIENTS[way](FUNCTIONS[name])
    for x in X, X / 10:
        np.testing.assert_allclose(gradient(x), jax64.grad(reference(jax64, name, x))(x), 1e-10)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_derivatives_batches_and_bridges(jax64, name, tmp_path):
    import torch

    f, batch = FUNCTIONS[name], np.stack([X / 3, X / 10, -X])
    expected = [jax64.grad(reference(jax64, name, np.maximum(x, 0)))(x) for x in batch]
    np.testing.assert_allclose(co.vmap(co.grad(f))(batch), expected, 1e-10)
    np.testing.assert_allclose(co.grad(lambda b: np.sum(co.vmap(f)(b)))(batch), expected, 1e-10)
    x, hessian = batch[0], jax64.hessian(reference(jax64, name, batch[0]))(batch[0])
    np.testing.assert_allclose(co.hessian(f)(x), hessian, 1e-9)
    product = co.trace(co.grad(lambda x: co.grad(f)(x) @ X), X)
    co.save(product, tmp_path / "g.cops")
    np.testing.assert_allclose(co.load(tmp_path / "g.cops")(x), hessian @ X, 1e-9)
    np.testing.assert_allclose(jax64.grad(co.to_jax(f))(x), expected[0], 1e-10)
    for native in False, True:
        leaf = torch.tensor(x, requires_grad=True)
        co.to_torch(f, native=native)(leaf).backward()
        np.testing.assert_allclose(leaf.grad, expected[0], 1e-10)


def test_an_example_that_has_ended_is_not_run_on():
    def root(x):
        return co.while_loop(lambda y: y > 1, lambda y: np.sqrt(y - 1), x)

    assert co.vmap(co.grad(root))(np.array([0.5, 1.25])).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("test", "body", "words"),
    [
        (lambda x: x < 5, lambda x: x + 1, "boolean scalar"),
        (lambda x: x[0] < 5, lambda x: x[:1] + 9, "keep its shape"),
        (lambda x: x[0] < 5, lambda x: (x, x), "carry"),
    ],
)
def test_a_loop_that_is_malformed_says_so(test, body, words):
    for run in (lambda f: f(X), lambda f: co.trace(f, X)):
        with pytest.raises(co.CustomOpsError, match=words):
            run(lambda x: co.while_loop(test, body, x))


def test_a_checkpoint_sees_its_closure_as_it_was_and_may_branch_and_write():
    def f(x):
        scale, total = np.array([2.0]), x * 0

        def block(y):
            total[0] += y[1]
            y[0] = 0.0
            return np.sin(scale * y) if y[1] > 0 else y

        y = x * 1
        y[2] = y[2] ** 2
        z = co.checkpoint(block)(y)
        scale[0], y[2] = 100.0, 7.0
        return np.sum(z) + 3 * total[0] + y[0]

    expected = [1, 2 * np.cos(2 * X[1]) + 3, 4 * X[2] * np.cos(2 * X[2] ** 2)]
    np.testing.assert_allclose(co.grad(f)(X), expected)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_unused_elements_stay_out_through_a_checkpoint():
    assert co.grad(lambda x: np.where(x > 0, co.checkpoint(np.sqrt)(x), 0))(-1.0) == 0


def test_a_checkpointed_scan_keeps_few_carries():
    def peak(checkpoint):
        def f(x):
            return np.sum(
                co.scan(lambda y, _: (np.sin(y), None), x, None, 400, False, 1, checkpoint)[0]
            )

        tracemalloc.start()
        try:
            co.grad(f)(np.ones(10_000))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(True) < 80 * 80_000 < 400 * 80_000 < peak(False)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_branch_that_is_not_taken_may_compute_in_another_thread():
    def f(x):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return co.cond(x > 0, lambda: pool.submit(np.sqrt, x).result(), lambda: 2 * x)

    assert co.vmap(co.grad(f))(np.array([-1.0, 4.0])).tolist() == [2, 0.25]
    assert co.trace(co.grad(f), 1.0)(-1.0) == co.grad(co.trace(f, 1.0))(-1.0) == 2


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("wrap", [co.checkpoint, co.jit])
def test_a_gradient_that_is_not_finite_is_traced_inside(wrap):
    f = wrap(lambda x: np.sum(np.sqrt(x)))
    with pytest.warns(co.NonFiniteWarning, match="sqrt"):
        co.grad(f)(np.zeros(2))
    with co.debug(), pytest.raises(co.NonFiniteError, match=r"np.sum\(np.sqrt"):
        co.jit(co.grad(f))(np.zeros(2))


@pytest.mark.parametrize("wrap", [co.checkpoint, co.jit])
def test_every_reader_of_the_tape_sees_inside(wrap):
    f = wrap(lambda x: np.where(x > 9, 0, np.sin(x)))
    np.testing.assert_allclose(co.linearize(f, X)[1](X), X * np.cos(X))
    for mode in "auto", "forward", "reverse":
        np.testing.assert_allclose(co.jacobian(f, mode=mode)(X), np.diag(np.cos(X)))
    np.testing.assert_allclose(co.hvp(lambda x: f(x).sum(), X)(X), -X * np.sin(X))


def test_a_checkpoint_sees_what_an_op_held_at_the_call():
    class Product(co.UserFunction):
        matrix: object
        signature = "(n)->(n)"

        def forward(self, ctx, x):
            return self.matrix @ x

        def backward(self, ctx, g):
            return self.matrix.T @ g

    op = Product(scipy.sparse.eye_array(3, format="csr"))
    pullback = co.vjp(co.checkpoint(lambda x: np.sin(op(x))), X)[1]
    op.matrix.data *= 5
    np.testing.assert_allclose(pullback(np.ones(3))[0], np.cos(X))


def test_a_value_and_its_gradient_share_one_forward_scan():
    def f(x):
        y, ys = co.scan(lambda y, t: (np.sin(y) + t, y * t), x, np.arange(3.0))
        return y + np.sum(ys)

    def unrolled(x):
        return np.sin(b := np.sin(a := np.sin(x)) + 1) + 2 + a + 2 * b

    compiled = co.trace(co.value_and_grad(f), 0.5).compile()
    scans = [node for node in compiled.optimized.nodes if isinstance(node.op, co.get("scan"))]
    assert len(scans) == 2
    long = co.value_and_grad(lambda x: co.scan(lambda y, _: (np.sin(y), None), x, None, 999)[0])
    assert (
        sum(isinstance(n.op, co.get("scan")) for n in co.trace(long, 0.5).compile().optimized.nodes)
        == 2
    )
    np.testing.assert_allclose(compiled(0.5), co.value_and_grad(unrolled)(0.5))
