"""In float16 a running sum of ones stops at 2048, so every long sum is taken in float32."""

import numpy as np
import pytest

import customops as co
from tests.checks.zoo import make

N = 3000
ROWS = np.ones((N, 2), "float16")
SHIFT = make("(n),(n)->(n)", lambda x, y: x + y, lambda g, x, y: (g, g))()
USES = {
    "broadcast": lambda b: ROWS + b,
    "product": lambda b: ROWS * b,
    "broadcast_to": lambda b: np.broadcast_to(b, ROWS.shape),
    "tile": lambda b: np.tile(b, (N, 1)),
    "repeat": lambda b: np.repeat(b[None], N, 0),
    "index": lambda b: b[np.arange(2 * N) % 2],
    "take": lambda b: np.take(b[None], np.zeros(N, int), 0),
    "take_along_axis": lambda b: np.take_along_axis(b[None], np.zeros((N, 2), int), 0),
    "pad": lambda b: np.pad(b[None], ((0, N - 1), (0, 0)), "edge"),
    "cumsum": lambda b: np.cumsum(np.concatenate([b[None], 0 * ROWS[1:]]), 0),
    "einsum": lambda b: np.einsum("ij,j->ij", ROWS, b),
    "matmul": lambda b: ROWS[:, :1] @ b[None],
    "outer": lambda b: np.outer(ROWS[:, 0], b),
    "where": lambda b: np.where(ROWS > 0, b, 0),
    "rows of an op": lambda b: SHIFT(ROWS, b),
    "vmap": lambda b: co.vmap(lambda row: row * b)(ROWS),
    "scan": lambda b: co.scan(lambda carry, row: (carry, row * b), 0.0, ROWS)[1],
    "while_loop": lambda b: co.while_loop(
        lambda c: c[0] < N, lambda c: (c[0] + 1, c[1] + b), (0, np.zeros(2, "float32"))
    )[1],
    "conv": lambda b: co.ops.nn.conv(ROWS[:, :1, None], ROWS[:2, :1, None], b),
    "many uses": lambda b: np.stack([b] * N),
}


@pytest.mark.parametrize("name", USES)
def test_the_gradient_of_a_value_that_is_used_often(name):
    b = np.ones(2, "float16")
    y, pullback = co.vjp(USES[name], b)
    np.testing.assert_array_equal(pullback(np.ones_like(y))[0], N * b, strict=True)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("name", ["broadcast", "index", "cumsum", "scan", "while_loop"])
def test_the_same_in_a_compiled_graph(name, backend):
    b = np.ones(2, "float16")
    graph = co.trace(co.grad(lambda b: np.sum(USES[name](b).astype("float32"))), b)
    np.testing.assert_array_equal(graph.compile(backend)(b), N * b, strict=True)


def test_a_sum_along_a_leading_axis_and_its_tangent():
    np.testing.assert_array_equal(co.jvp(lambda x: np.sum(x, 0), (ROWS,), (ROWS,)), [[N, N]] * 2)
