"""The call forms of `jvp`, `vmap`, `jacobian` and `hessian`, against JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import customops as co

A = np.arange(6.0).reshape(2, 3) / 4
V = np.array([0.5, -1.0, 2.0])


def same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for got, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert type(got) is np.ndarray and got.flags.writeable
        np.testing.assert_allclose(got, np.asarray(expected), rtol=1e-12, atol=1e-14, strict=True)


def model(xp):
    return lambda p, v: {"y": xp.sin(p["a"] @ v) * p["b"], "s": xp.sum(v * v)}


P = {"a": A, "b": 1.5}
FORMS = {
    "jvp": lambda lib, f: lib.jvp(f, (P, V), ({"b": 2.0, "a": -A}, V)),
    "jacobian": lambda lib, f: lib.jacobian(f, (0, 1))(P, V),
    "jacobian with aux": lambda lib, f: lib.jacobian(lambda v: (f(P, v), v), has_aux=True)(V),
    "hessian": lambda lib, f: lib.hessian(f)(P, V),
    "hessian by two": lambda lib, f: lib.hessian(lambda *a: f(*a)["y"].sum(), (0, 1))(P, V),
    "vmap, shared tree": lambda lib, f: lib.vmap(f, (None, 0))(P, A),
    "vmap, last axes": lambda lib, f: lib.vmap(f, (None, -1), -1)(P, A.T),
    "vmap, tree axes": lambda lib, f: lib.vmap(f, ({"a": None, "b": 0}, None), {"y": 1, "s": None})(
        {"a": A, "b": V}, V
    ),
    "vmap, shared result": lambda lib, f: lib.vmap(lambda b: f({"a": A, "b": b}, V))(V),
    "vmap, keyword": lambda lib, f: lib.vmap(f, None)(P, v=A),
    "vmap, empty": lambda lib, f: lib.vmap(lib.jacobian(f), (None, 0))(P, np.ones((0, 3))),
    "vmap, outer": lambda lib, f: lib.vmap(lambda u: lib.vmap(lambda v: f(P, u * v))(A))(A),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_call_forms(form, jax64):
    same(form(co, model(np)), jax.jit(lambda: form(jax, model(jnp)))())


def test_complex_jacobians():
    z = V + 1j
    same(co.jacobian(np.exp, holomorphic=True)(z), np.diag(np.exp(z)))
    same(co.jacobian(lambda x: np.exp(1j * x))(V), np.diag(1j * np.exp(1j * V)))
    same(co.jacobian(lambda z: np.real(z * np.conj(z)))(z), np.diag(2 * z))
    same(co.jvp(lambda z: np.conj(z) * z, (z,), (1j * V,))[1], 2 * V + 0j)
    with pytest.raises(co.InputError, match="holomorphic=True"):
        co.jacobian(np.conj)(z)


def test_a_jacobian_keeps_float32_and_takes_an_empty_result():
    same(co.jacobian(lambda x: 2 * x)(V.astype("float32")), 2 * np.eye(3, dtype="float32"))
    same(co.jacobian(lambda x: x[:0])(V), np.zeros((0, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: co.jvp(np.sin, V, V), r"jvp\(f, \(x,\), \(v,\)\)"),
        (lambda: co.jvp(np.sin, (V,), (A,)), r"tangents\[0\] has shape \(2, 3\)"),
        (lambda: co.jvp(np.add, (V, V), (V,)), "expected a sequence of length 2"),
        (lambda: co.jvp(np.sin, (1,), (1.0,)), "its primal has dtype int64"),
        (lambda: co.vmap(np.add)(V, A), r"args\[1\] has 2 examples.*args\[0\] has 3"),
        (lambda: co.vmap(np.add)(V, 1.0), r"args\[1\] is mapped along axis 0, but has 0 axes"),
        (lambda: co.vmap(np.add, (0,))(V, V), "in_axes is a sequence of length 1"),
        (lambda: co.vmap(np.sin, None)(V), "no argument is mapped"),
        (lambda: co.vmap(np.sin, "0")(V), "expected an int or None"),
        (lambda: co.vmap(np.sin, 0, None)(V), "out_axes is None"),
        (lambda: co.vmap(np.sin, 0, 2)(V), "axis 2"),
        (lambda: co.jacobian(lambda x: x > 0)(V), "no derivative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(co.InputError, match=message):
        call()


def test_vmap_calls_a_vectorized_op_once_and_catches_one_that_is_not():
    shapes = []

    class Product(co.UserFunction):
        signature = "(n),()->(n)"
        vectorized = True

        def forward(self, ctx, v, s):
            shapes.append((v.shape, s.shape))
            return v * s[..., None]

    class Flattens(Product):
        def forward(self, ctx, v, s):
            return v.ravel()

    same(co.vmap(Product(), (0, None))(A, V), A[:, None] * V[:, None])
    assert shapes == [((2, 1, 3), (3,))]
    with pytest.raises(co.HookError, match="leading axes"):
        co.vmap(Flattens(), (0, None))(A, 1.0)


def test_a_constant_cotangent_can_be_broadcast_to_a_named_size():
    hessian = co.hessian(lambda h, xs: np.sum(xs * np.sum(h * h)))
    graph = co.trace(hessian, co.Spec(2), co.Spec("n"))
    same(graph(np.ones(2), V), 2 * V.sum() * np.eye(2))
