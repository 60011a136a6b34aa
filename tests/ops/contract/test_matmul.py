"""`user_matmul` against NumPy's values and PyTorch's gradients."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import customops as co
from customops.ops import user_matmul
from customops.ops.common import threads

SHAPES = mutually_broadcastable_shapes(
    signature=np.matmul.signature, max_dims=4, min_side=0, max_side=3
) | mutually_broadcastable_shapes(signature=np.matmul.signature, min_dims=2, max_dims=4, max_side=3)


@settings(max_examples=200)
@given(SHAPES, st.sampled_from([1, 1 + 2j]), st.booleans())
def test_every_rank_and_broadcast(shapes, unit, broadcast_cotangent):
    rng = np.random.default_rng(0)
    a, b, g = (
        np.asarray(rng.normal(size=shape) + unit * rng.normal(size=shape))
        for shape in (*shapes.input_shapes, shapes.result_shape)
    )
    if broadcast_cotangent:
        g = np.broadcast_to(1.5 * unit, g.shape)
    out, pullback = co.vjp(np.matmul, a, b)
    np.testing.assert_allclose(out, a @ b, atol=1e-12, strict=True)
    assert co.create("user_matmul").infer_outputs(co.Spec.of(a), co.Spec.of(b)) == co.Spec.of(out)
    leaves = [torch.tensor(x, requires_grad=True) for x in (a, b)]
    expected = torch.autograd.grad(leaves[0] @ leaves[1], leaves, torch.tensor(g))
    for got, want in zip(pullback(g), expected, strict=True):
        np.testing.assert_allclose(got, want.resolve_conj().numpy(), atol=1e-12, strict=True)


@given(SHAPES, st.sampled_from([(0, 0), (0, None), (None, 0)]))
def test_vmap_equals_a_loop(shapes, in_axes):
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=(2, *shape)) for shape in shapes.input_shapes]
    inputs = [x if axis == 0 else x[0] for x, axis in zip(rows, in_axes, strict=True)]
    f = co.value_and_grad(lambda a, b: np.sum(np.sin(a @ b)), (0, 1))
    value, gradients = co.vmap(f, in_axes)(*inputs)
    for i in range(2):
        row = f(*(x[i] if axis == 0 else x for x, axis in zip(inputs, in_axes, strict=True)))
        for got, expected in zip((value, *gradients), (row[0], *row[1]), strict=True):
            np.testing.assert_allclose(got[i], expected, atol=1e-12)


def test_the_capsule_gradient_is_summed_and_never_formed_broadcast(rng):
    weights, data = rng.normal(size=(64, 10, 16, 8)), rng.normal(size=(32, 64, 1, 8, 1))
    out, pullback = co.vjp(user_matmul, weights, data)
    g = rng.normal(size=out.shape)
    tracemalloc.start()
    dw, _ = pullback(g)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(dw, np.einsum("nabm,nak->abmk", g[..., 0], data[:, :, 0, :, 0]))
    assert peak < 4 * weights.nbytes  # the broadcast gradient would take 32 times


def test_two_fortran_ordered_matrices(rng):
    a, b = rng.normal(size=(3, 2)).T, rng.normal(size=(4, 3)).T
    np.testing.assert_allclose(user_matmul(a, b), a @ b, strict=True)


def test_unknown_dimensions():
    specs = co.Spec((1152, 10, 16, 8), "float32"), co.Spec(("n", 1152, 1, None, 1), "float32")
    op = co.create("user_matmul", shape=(10, 16, 1))
    assert op.infer_outputs(*specs) == co.Spec(("n", 1152, 10, 16, 1), "float32")


def test_the_declared_shape_is_checked():
    a, b = np.ones((5, 2, 3)), np.ones((3, 4))
    for shape in (4, (2, 4), [None, 4], (5, -1, 4)):
        assert user_matmul(a, b, shape=shape).shape == (5, 2, 4)
    for shape in ((4, 2), (1, 5, 2, 4)):
        with pytest.raises(co.ShapeError, match=r"of 'caps' has shape \(5, 2, 4\)"):
            user_matmul(a, b, shape=shape, name="caps")
    with pytest.raises(co.ShapeError, match=r"user_matmul.*'k'"):
        user_matmul(b, b)


def test_stop_gradients_and_shape_survive_serialization():
    op = co.create("user_matmul", shape=(2, 3, 4, 5, 7, 6), stop_gradients=True, name="n")
    assert co.from_dict(co.to_dict(op)) == op

    def f(x):
        return user_matmul(x, x, stop_gradients=True) * x[0]

    x = np.array([1.0, 2.0])
    assert co.grad(f)(x).tolist() == [5, 0] and co.jvp(f, (x,), (x,))[1] == 5


def test_dtypes_are_numpys():
    for a, b in [("int32", "int8"), ("float32", "float64"), ("bool", "bool"), ("int64", "float32")]:
        left, right = np.ones((2, 2, 3), a), np.ones((3, 2), b)
        np.testing.assert_array_equal(user_matmul(left, right), left @ right, strict=True)


@pytest.mark.parametrize("count", [1, 3])
def test_a_long_stack_is_right_on_any_number_of_threads(count, rng, monkeypatch):
    monkeypatch.setattr(threads, "_count", lambda: count)
    w, x = rng.normal(size=(401, 10, 16, 8)), rng.normal(size=(32, 401, 1, 8, 1))
    y, pullback = co.vjp(co.ops.user_matmul, w, x)
    dw, dx = pullback(y)
    np.testing.assert_allclose(y, w @ x, atol=1e-12)
    np.testing.assert_allclose(dw, (y @ x.mT).sum(0), atol=1e-10)
    np.testing.assert_allclose(dx, (w.mT @ y).sum(2, keepdims=True), atol=1e-10)
