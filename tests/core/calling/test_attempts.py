"""A hook is traced, or has a reason why not, or has a fault that raises."""

import numpy as np
import pytest
import scipy.ndimage

import customops as co


def op_with(backward):
    body = {"signature": "()->()", "forward": lambda self, ctx, x: 2 * x, "backward": backward}
    return type("Doubling", (co.UserFunction,), body)()


def graph_of_gradient(op):
    return co.trace(co.grad(lambda x: np.sum(op(x))), co.Spec(("n",)))


@pytest.mark.parametrize(
    ("backward", "kind"),
    [
        (lambda self, ctx, g: g * missing, NameError),  # noqa: F821
        (lambda self, ctx, g: np.coss(g), AttributeError),
        (lambda self, ctx, g: g * ctx.inputs[1], IndexError),
    ],
)
def test_a_hook_that_fails_on_arrays_too_raises_when_it_is_traced(backward, kind):
    with pytest.raises(kind):
        graph_of_gradient(op_with(backward))
    with pytest.raises(kind):
        co.jacobian(op_with(backward))(np.ones(3))


def needs_arrays(self, ctx, g):
    return scipy.ndimage.convolve(g, [2.0])


def insists_on_arrays(self, ctx, g):
    assert type(g) is np.ndarray
    return 2 * g


@pytest.mark.parametrize(
    ("backward", "line"), [(needs_arrays, "ndimage.convolve"), (insists_on_arrays, "assert type")]
)
def test_a_hook_that_needs_arrays_runs_on_them_and_says_why(backward, line):
    op = op_with(backward)
    graph = graph_of_gradient(op)
    np.testing.assert_allclose(graph(np.ones(3)), 2)
    for text in co.explain(graph), co.explain(op, co.Spec(3)):
        assert "Doubling.backward runs on arrays" in text and line in text
    assert "Doubling.forward can be traced" in co.explain(op, co.Spec(3))


def test_a_failed_attempt_is_not_repeated():
    seen = []

    def backward(self, ctx, g):
        seen.append(isinstance(g, co.Tensor))
        return 2 * np.frombuffer(g.tobytes())

    op = op_with(backward)
    co.trace(co.grad(lambda x: np.sum(op(op(op(x))))), co.Spec(3))
    assert seen == [True, True]  # as it stands, and under co.traceable


def test_a_hook_that_fails_as_it_stands_is_traced_under_traceable():
    def backward(self, ctx, g):
        out = np.zeros(g.shape)
        out[:] = 2 * np.asarray(g)
        return out

    op = op_with(backward)
    assert "runs on arrays" not in co.explain(op, co.Spec(3))
    np.testing.assert_allclose(co.jvp(op, (np.ones(3),), (np.arange(3.0),))[1], [0, 2, 4])
