"""Calling an op: what its hooks receive, and what a wrong call or a wrong hook is told."""

import traceback

import numpy as np
import pytest
import scipy.sparse

import customops as co


def op_with(forward, **settings):
    return type("Probe", (co.UserFunction,), {"forward": forward, **settings})()


def dtypes_seen(*inputs, **settings):
    seen = []
    op_with(lambda self, ctx, x, y: seen.extend([x.dtype, y.dtype]) or x, **settings)(*inputs)
    return tuple(dtype.name for dtype in seen)


F32, I8 = np.ones(2, "float32"), np.ones(2, "int8")
INDEXED = {"checks": co.Checks(domain={"y": co.domains.integers(0, 2)})}
OWN_INFERENCE = {"infer_outputs": lambda self, x, y: x}


@pytest.mark.parametrize(
    ("inputs", "settings", "expected"),
    [
        ((F32, 2.0), {}, ("float32", "float32")),
        ((F32, 2), {}, ("float32", "float32")),
        ((F32, 2j), {}, ("float32", "complex64")),
        ((F32, np.float64(2)), {}, ("float32", "float64")),
        ((F32, I8), {}, ("float32", "int8")),
        ((F32, 1), INDEXED, ("float32", "int64")),
        ((2.0, I8), INDEXED, ("float64", "int8")),
        ((I8, 2), {}, ("float64", "float64")),
        ((I8, I8), INDEXED, ("float64", "int8")),
        ((I8, 2), OWN_INFERENCE, ("int8", "int8")),
        (([1.5], [True]), {}, ("float64", "bool")),
    ],
)
def test_promotion(inputs, settings, expected):
    assert dtypes_seen(*inputs, **settings) == expected


def test_integers_are_promoted_under_vmap_too():
    same = op_with(lambda self, ctx, x: x, signature="()->()")
    assert co.vmap(same)(np.arange(3)).dtype == np.float64


def test_inputs_may_be_passed_by_name():
    op = op_with(lambda self, ctx, a, b=None: a if b is None else a - b)
    assert op(b=1.0, a=3.0) == 2 and op(3.0) == 3
    with pytest.raises(co.InputError, match="Attributes go to the constructor"):
        op(3.0, beta=1.0)


def test_a_result_is_writable_and_never_the_callers_array():
    x = np.ones(3)
    y = op_with(lambda self, ctx, x: x)(x)
    y[0] = 7
    assert x[0] == 1 and x.flags.writeable


def test_hooks_get_read_only_arrays_unless_they_ask_for_copies():
    def overwrite(self, ctx, x):
        assert not self.copy_arguments or x.flags.c_contiguous
        x *= 2
        return x

    x = np.ones((2, 3)).T
    with pytest.raises(ValueError, match="copy_arguments"):
        op_with(overwrite)(x)
    np.testing.assert_array_equal(op_with(overwrite, copy_arguments=True)(x), 2 * np.ones((3, 2)))
    assert x.sum() == 6


MATVEC = op_with(lambda self, ctx, a, v: a.dot(v), signature="(m,k),(k)->(m)")


def test_the_engine_loops_over_broadcast_leading_axes(rng):
    a, v = rng.normal(size=(4, 1, 2, 3)), rng.normal(size=(5, 3))
    np.testing.assert_allclose(MATVEC(a, v), np.einsum("aimk,bk->abm", a, v))
    assert MATVEC(np.ones((0, 2, 3)), np.ones(3)).shape == (0, 2)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((1.0,), r"expected 2 inputs \(a, v\), got 1"),
        ((np.ones((2, 3)), np.ones(4)), r"'k'.* is 4 in input 1 \('v'\).* it is 3 in input 0"),
        ((np.ones(3), np.ones(3)), r"input 0 \('a'\) has shape \(3,\).*at least 2 axes"),
        ((np.ones((4, 2, 3)), np.ones((5, 3))), "leading axes cannot be broadcast"),
        (("text", 1.0), r"input 0 \('a'\) is a str"),
        ((1.0, None), r"input 1 \('v'\) is None"),
        (([[1], [1, 2]], 1.0), "is not an array"),
        ((np.array([object()]), 1.0), "array of object"),
        ((np.ma.ones(2), 1.0), "masked"),
        ((scipy.sparse.eye_array(2), 1.0), "sparse"),
    ],
)
def test_a_wrong_call_names_the_op_and_the_input(inputs, message):
    with pytest.raises(co.InputError, match=f"Probe: .*{message}"):
        MATVEC(*inputs)


@pytest.mark.parametrize(
    ("result", "message"),
    [(None, "returned None"), ([1.0], "a list"), ("x", "output 0 is a str"), ((1, 2), "2 outputs")],
)
def test_a_wrong_result_of_forward_is_refused(result, message):
    with pytest.raises(co.HookError, match=rf"Probe\.forward: .*{message}"):
        op_with(lambda self, ctx, x: result, signature="()->()")(1.0)


def test_an_exception_in_a_hook_keeps_its_type_and_traceback_and_gains_the_name():
    @co.register("tests.explodes")
    class Explodes(co.UserFunction):
        def forward(self, ctx, x):
            return {}["missing"]

    with pytest.raises(KeyError) as caught:
        Explodes()(1.0)
    text = "".join(traceback.format_exception(caught.value))
    assert '{}["missing"]' in text and "Explodes.forward [tests.explodes]" in text


@pytest.mark.parametrize(
    ("signature", "shapes", "expected"),
    [
        ("(m?,k),(k,n?)->(m?,n?)", [(3,), (5, 3, 2)], (5, 2)),
        ("(m?,k),(k,n?)->(m?,n?)", [(3,), (3,)], ()),
        ("(3), (3) -> (3)", [("b", 3), (3,)], ("b", 3)),
        ("(n),()->(k)", [(4,), (2,)], (2, None)),
        ("(m,k),(k)->(m,k)", [(2, "k"), (7,)], (2, 7)),
    ],
)
def test_default_inference_follows_the_signature(signature, shapes, expected):
    op = op_with(lambda self, ctx, a, b: a, signature=signature)
    specs = co.Spec(shapes[0], "float32"), co.Spec(shapes[1], "int64")
    assert op.infer_outputs(*specs) == co.Spec(expected, "float32")


def test_inference_without_a_signature_names_the_hook():
    with pytest.raises(co.CustomOpsError, match="infer_outputs"):
        op_with(lambda self, ctx, x: x).infer_outputs(co.Spec((), "float64"))


def test_rows_of_different_sizes_cannot_be_stacked():
    positive = op_with(lambda self, ctx, x: x[x > 0], signature="(n)->(k)")
    assert positive([1.0, -1.0]).shape == (1,)
    with pytest.raises(co.HookError, match="differ between rows"):
        positive([[1.0, -1.0], [1.0, 1.0]])
    with pytest.raises(co.TracingError, match="depends on the data"):
        co.vmap(positive)(np.ones((2, 2)))
