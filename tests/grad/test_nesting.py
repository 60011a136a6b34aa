"""Every kind of op under every nesting of transforms, against the same function in JAX."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import customops as co


class Elementwise(co.UserFunction):
    signature = "(),()->()"

    def forward(self, ctx, x, y):
        return np.sin(x) * y

    def backward(self, ctx, g):
        x, y = ctx.inputs
        return g * np.cos(x) * y, g * np.sin(x)


class NoSignature(Elementwise):
    signature = None


class Looped(co.UserFunction):
    """Written for vectors alone, with two outputs and a boolean one."""

    signature = "(n),(n)->(n),(),(n)"
    keeps = ("inputs",)

    def forward(self, ctx, x, y):
        assert x.ndim == y.ndim == 1
        return x * y, np.sum(np.sin(x)), x > 0

    def backward(self, ctx, g, h, mask):
        assert g.ndim == 1 and mask is None
        x, y = ctx.inputs
        return g * y + h * np.cos(x), g * x


class OwnJvp(Elementwise):
    copy_arguments = True

    def jvp(self, ctx, dx, dy):
        x, y = ctx.inputs
        return dx * np.cos(x) * y + dy * np.sin(x)


class OwnBatch(NoSignature):
    def batch(self, in_axes, x, y):
        x, y = np.broadcast_to(x, (x + y).shape), np.broadcast_to(y, (x + y).shape)
        return self(x.T, y.T), -1


class Stateful(Elementwise):
    keeps = ()

    def forward(self, ctx, x, y):
        ctx.state = np.cos(x) * y, np.sin(x)
        return np.sin(x) * y

    def backward(self, ctx, g):
        return g * ctx.state[0], g * ctx.state[1]


class StatefulLooped(Stateful):
    signature = "(n),(n)->(n)"


class StatefulNoSignature(Stateful):
    signature = None


def compiled_solve(a, b):
    return scipy.linalg.solve(a, np.frombuffer(b.tobytes()))


class Opaque(co.UserFunction):
    """Both hooks call compiled code, which takes no Tensors."""

    signature = "(n),(n)->(n)"

    def forward(self, ctx, x, y):
        return compiled_solve(np.diag(2 + np.sin(x)), y)

    def backward(self, ctx, g):
        (x, _), (z,) = ctx.inputs, ctx.outputs
        adjoint = compiled_solve(np.diag(2 + np.sin(x)), g)
        return -adjoint * z * np.cos(x), adjoint


def _joined(x, y):
    product, total, mask = Looped()(x, y)
    return np.where(mask, product, -product) * total


def _sine(x, y):
    return jnp.sin(x) * y


TRACEABLE = {
    "elementwise": (Elementwise(), _sine),
    "no signature": (NoSignature(), _sine),
    "own jvp": (OwnJvp(), _sine),
    "looped": (_joined, lambda x, y: jnp.where(x > 0, x * y, -x * y) * jnp.sum(jnp.sin(x))),
    "matmul": (lambda x, y: np.tanh(x @ y) * x, lambda x, y: jnp.tanh(x @ y) * x),
    "stopped": (
        lambda x, y: np.sin(x) * co.stop_gradient(x * y),
        lambda x, y: jnp.sin(x) * jax.lax.stop_gradient(x * y),
    ),
}
STATEFUL = {
    "stateful": (Stateful(), _sine),
    "stateful, looped": (StatefulLooped(), _sine),
    "stateful, no signature": (StatefulNoSignature(), _sine),
}
OPAQUE = {"opaque": (Opaque(), lambda x, y: y / (2 + jnp.sin(x)))}
OPS = TRACEABLE | STATEFUL | OPAQUE

WEIGHTS = np.array([0.7, -1.3, 0.4])
ROWS = np.array([[1.0, 0.5, -2.0], [0.3, 1.5, 0.9]])


# Each transform turns a function of two vectors into another such function.
def grad(lib, f):
    def transformed(x, y):
        dx, dy = lib.grad(lambda x, y: (f(x, y) * WEIGHTS).sum(), (0, 1))(x, y)
        return dx + dy * dy

    return transformed


def jvp(lib, f):
    return lambda x, y: lib.jvp(f, (x, y), (y * WEIGHTS, x))[1]


def vmap(lib, f):
    return lambda x, y: lib.vmap(f, (0, None))(x * ROWS, y).sum(axis=0)


def jacobian(lib, f):
    return lambda x, y: lib.jacobian(f)(x, y) @ WEIGHTS


def nested(lib, transforms, f):
    for transform in reversed(transforms):
        f = transform(lib, f)
    return f


NESTINGS = [
    nesting
    for depth in (1, 2, 3)
    for nesting in itertools.product((grad, jvp, vmap, jacobian), repeat=depth)
    if depth < 3 or jacobian not in nesting[1:]
]
X, Y = np.array([0.3, -0.8, 1.1]), np.array([1.2, 0.6, -0.5])


@pytest.mark.parametrize("nesting", NESTINGS, ids=lambda ts: "-".join(t.__name__ for t in ts))
def test_a_nesting_is_right_or_raises_for_the_stated_reason(nesting, jax64):
    order = sum(transform is not vmap for transform in nesting)
    references = {name: nested(jax, nesting, reference) for name, (_, reference) in OPS.items()}
    expected = jax.jit(lambda x, y: {name: f(x, y) for name, f in references.items()})(X, Y)
    for name, (op, _) in OPS.items():
        f = nested(co, nesting, op)
        if (name not in TRACEABLE and order > 1) or (name in OPAQUE and jvp in nesting):
            with pytest.raises(co.NotDifferentiableError, match=type(op).__name__):
                f(X, Y)
            continue
        result = f(X, Y)
        assert type(result) is np.ndarray, name
        np.testing.assert_allclose(result, expected[name], rtol=1e-11, atol=1e-13, err_msg=name)


@pytest.mark.parametrize("nesting", [(vmap,), (grad, vmap), (vmap, grad), (jvp, vmap)])
def test_a_batch_hook_may_put_the_batch_on_any_axis(nesting, jax64):
    expected = nested(jax, nesting, _sine)(jnp.array(X), jnp.array(Y))
    np.testing.assert_allclose(nested(co, nesting, OwnBatch())(X, Y), expected, rtol=1e-12)


def test_an_inner_derivative_does_not_see_the_outer_perturbation():
    def outer(x):
        return x * co.grad(lambda y: x + y)(1.0)

    assert co.grad(outer)(3.0) == 1.0
    assert co.jvp(outer, (3.0,), (1.0,))[1] == 1.0
