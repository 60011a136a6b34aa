"""A gradient in a reused buffer is right, and a real rule on complex values raises."""

import numpy as np
import pytest

import customops as co
from tests.checks.zoo import make, unary


def reusing(wrap, **body):
    buffer = np.empty(4)
    return make(
        "(n)->(n)", np.sin, lambda g, x: wrap(np.multiply(g, np.cos(x), out=buffer[:2])), **body
    )()


def whole_buffer():
    buffer = np.empty(2)
    return make("(n)->(n)", np.sin, lambda g, x: np.multiply(g, np.cos(x), out=buffer))()


REUSING = [whole_buffer(), reusing(lambda g: g), reusing(lambda g: (g,)), reusing(lambda g: [g])]
X = np.array([[0.1, 0.2], [0.3, 0.4]])


@pytest.mark.parametrize("op", REUSING)
def test_a_reused_buffer_gives_the_right_gradient(op):
    def twice(a, b):
        return np.sum(op(a) + op(b))

    for f in (twice, co.trace(twice, *X)):
        np.testing.assert_allclose(co.grad(f, (0, 1))(*X), np.cos(X))
    np.testing.assert_allclose(co.grad(lambda x: np.sum(op(x)))(X), np.cos(X))
    np.testing.assert_allclose(co.jacobian(op)(X[0]), np.diag(np.cos(X[0])))


def test_a_reused_buffer_in_pytorch():
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(x, requires_grad=True) for x in X)
    op = co.to_torch(REUSING[0])
    (op(a) + op(b)).sum().backward()
    np.testing.assert_allclose([a.grad.numpy(), b.grad.numpy()], np.cos(X))


def test_the_verifier_still_reports_the_buffer():
    assert co.check(REUSING[0], X[0]).findings[0].cause == "shared_state"


def test_a_fresh_gradient_is_not_copied():
    made = []

    def vjp(g, x):
        gradient = g * np.cos(x)
        made.append(gradient.ctypes.data)
        return gradient

    for wrap in (vjp, lambda g, x: (vjp(g, x),)):
        (gradient,) = co.vjp(make("()->()", np.sin, wrap)(), X)[1](X)
        assert gradient.ctypes.data == made[-1]


Z = np.array([0.3 + 0.7j, -1 + 0.2j])
MODES = {
    "reverse": lambda op, z: co.vjp(op, z)[1](z),
    "forward": lambda op, z: co.jvp(op, (z,), (z,)),
    "graph": lambda op, z: co.vjp(co.trace(op, z), z)[1](z),
    "vmap": lambda op, z: co.vjp(co.vmap(op), z)[1](z),
}


@pytest.mark.parametrize("z", [Z, Z.real + 1e-6j, Z.astype("complex64")])
@pytest.mark.parametrize("mode", MODES)
def test_a_missing_conjugate_raises(mode, z):
    op = unary(np.exp, np.exp)()
    MODES[mode](op, z.real + 0j)
    with pytest.raises(co.HookError, match=r"np\.conj"):
        MODES[mode](op, z)


def test_right_rules_and_surrogates_take_complex_values_undeclared():
    (gradient,) = MODES["reverse"](unary(np.sin, lambda x: np.conj(np.cos(x)))(), Z)
    np.testing.assert_allclose(gradient, Z * np.conj(np.cos(Z)))
    (gradient,) = MODES["reverse"](unary(lambda x: x, lambda x: -1)(), Z)
    np.testing.assert_array_equal(gradient, -Z)
