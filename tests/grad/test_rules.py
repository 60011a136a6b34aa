"""What `backward` and `jvp` receive, and what they are told when they break their contract."""

import numpy as np
import pytest

import customops as co

X, W = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])


def scale(backward=None, **settings):
    hooks = {"forward": lambda self, ctx, x, weight: x * weight}
    hooks |= {"backward": backward} if backward else {}
    return type("Scale", (co.UserFunction,), hooks | settings)()


def gradients(op, *inputs):
    return co.grad(lambda *xs: np.sum(op(*xs)), (0, 1))(*(inputs or (X, W)))


def unsummed(self, ctx, g):
    return g * ctx.inputs[1], g * ctx.inputs[0]


def test_only_a_signature_lets_the_engine_sum_a_broadcast_gradient():
    assert gradients(scale(unsummed, signature="(),()->()"))[1].tolist() == [3, 5, 7]
    with pytest.raises(co.HookError) as caught:
        gradients(scale(unsummed))
    assert str(caught.value) == (
        "Scale.backward: gradient for input 1 ('weight') has shape (2, 3), expected (3,). "
        "Sum over broadcast axis 0."
    )


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned None"),
        (X, "returned 1 gradient, expected 2"),
        ((X, W, W), "returned 3 gradients"),
        ((X.T, W), "transpose"),
        ((X, 0.0), r"has shape \(\)"),
        ((X, "w"), "is a str"),
    ],
)
def test_a_wrong_result_of_backward_is_refused(result, message):
    with pytest.raises(co.HookError, match=rf"Scale\.backward: .*{message}"):
        gradients(scale(lambda self, ctx, g: result, signature="(),()->()"))


def test_none_is_zero_and_a_gradient_is_cast_to_its_inputs_dtype():
    dx, dw = gradients(scale(lambda self, ctx, g: (g * (1 + 1j), None)), X.astype("float32"), W)
    assert dx.dtype == np.float32 and dx.sum() == 6 and not dw.any()


TRANSFORMS = {
    "grad": lambda f: co.grad(f)(W),
    "jvp": lambda f: co.jvp(f, (W,), (W,))[1],
    "vmap of grad": lambda f: co.vmap(co.grad(f))(X),
}


@pytest.mark.parametrize("differentiate", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_missing_rule_raises_only_if_the_result_depends_on_it(differentiate):
    missing, declared = scale(), scale(unsummed, nondifferentiable=("weight",))
    with pytest.raises(co.NotDifferentiableError, match=r"Scale\.backward: the hook is missing"):
        differentiate(lambda w: np.sum(missing(w, w)))
    with pytest.raises(co.NotDifferentiableError, match=r"'weight'.*co\.stop_gradient"):
        differentiate(lambda w: np.sum(declared(w, w)))
    for harmless in (
        lambda w: np.sum(np.where(missing(w, w) >= 0, w, 0)),
        lambda w: np.sum(declared(w, co.stop_gradient(w) * 0 + 1)),
    ):
        np.testing.assert_array_equal(differentiate(harmless), differentiate(np.sum))


def test_ctx_describes_the_call():
    seen = {}

    class Three(co.UserFunction):
        keeps = ()

        def forward(self, ctx, x, y):
            seen["forward"] = ctx.needs_grad
            ctx.state = "mine"
            return x * 2, x * 3, x > 0

        def backward(self, ctx, a, b, mask):
            seen["backward"] = ctx.has_grad, ctx.higher_order, ctx.state, ctx.specs[1]
            assert type(a) is np.ndarray and not a.flags.writeable and not b.any() and mask is None
            with pytest.raises(co.HookError, match="Add 'inputs' to keeps"):
                _ = ctx.inputs
            return 2 * a + 3 * b, None

    assert co.grad(lambda x: np.sum(Three()(x, X)[0]))(W).tolist() == [2, 2, 2]
    assert seen["forward"] == (True, False)
    assert seen["backward"] == ((True, False, False), False, "mine", co.Spec((2, 3), "float64"))


def test_copy_arguments_lets_backward_overwrite_everything_it_gets():
    def overwrite(self, ctx, g):
        x, weight = ctx.inputs
        assert g.flags.c_contiguous
        x *= g
        g *= weight
        return g, x

    _, pullback = co.vjp(scale(overwrite, copy_arguments=True), W, 2 * W)
    for _ in range(2):
        assert [g.tolist() for g in pullback(np.broadcast_to(2.0, 3))] == [[4, 8, 12], [2, 4, 6]]


class Geometric(co.UserFunction):
    """x / (1 - x), whose backward iterates until its update is small."""

    signature = "()->()"

    def forward(self, ctx, x):
        return x / (1 - x)

    def backward(self, ctx, g):
        (x,) = ctx.inputs
        total, term = g, g
        while np.max(np.abs(term)) > 1e-17:
            term = term * x
            total = total + term
        return total / (1 - x)


def test_control_flow_on_a_cotangent_is_refused_when_traced():
    op = Geometric()
    np.testing.assert_allclose(co.grad(op)(0.5), 4)
    np.testing.assert_allclose(co.vmap(co.grad(op))(np.array([0.5, 0.0])), [4, 1])
    for traced in (lambda: co.grad(co.grad(op))(0.5), lambda: co.jvp(op, (0.5,), (1.0,))):
        with pytest.raises(co.NotDifferentiableError, match=r"Geometric.*an op of its own"):
            traced()


def test_a_rule_may_branch_on_higher_order_and_on_its_inputs():
    class Cube(co.UserFunction):
        def forward(self, ctx, x):
            ctx.state = 3 * x * x
            return np.abs(x) ** 3

        def backward(self, ctx, g):
            (x,) = ctx.inputs
            slope = 3 * x * x if ctx.higher_order else ctx.state
            return g * slope if x > 0 else -g * slope

    assert (co.grad(Cube())(-2.0), co.grad(co.grad(Cube()))(-2.0)) == (-12, 12)


def test_a_rule_that_masks_zero_cotangents_or_clips_large_ones_has_the_true_jvp():
    def masked(self, ctx, g):
        return np.where(g == 0, 0, np.minimum(g, 0.1) * ctx.inputs[1]), None

    assert co.jvp(lambda x: scale(masked)(x, W), (W,), (W,))[1].tolist() == [1, 4, 9]


def test_backward_may_use_transforms():
    class Wrapped(co.UserFunction):
        def forward(self, ctx, x):
            return np.sin(x)

        def backward(self, ctx, g):
            return co.vjp(np.sin, *ctx.inputs)[1](g)

    np.testing.assert_allclose(co.hessian(Wrapped())(0.4), -np.sin(0.4))
    np.testing.assert_allclose(co.jvp(Wrapped(), (0.4,), (2.0,))[1], 2 * np.cos(0.4))


def test_forward_mode_gives_the_outputs_that_have_a_derivative():
    class Half(co.UserFunction):
        def forward(self, ctx, x):
            return 2 * x, np.sin(x)

        def backward(self, ctx, g, h):
            if ctx.has_grad[1]:
                raise co.NotDifferentiableError("the second output has no gradient.")
            return 2 * g

    assert co.jvp(lambda x: Half()(x)[0], (1.0,), (1.0,))[1] == 2
    with pytest.raises(co.NotDifferentiableError, match="second output"):
        co.jvp(lambda x: Half()(x)[1] + 1, (1.0,), (1.0,))


def test_a_hand_written_jvp_is_used_and_checked():
    op = scale(jvp=lambda self, ctx, dx, dw: dx * ctx.inputs[1] + ctx.inputs[0] * dw)
    assert co.jvp(lambda w: op(W, w), (W,), (W,))[1].tolist() == [1, 4, 9]
    with pytest.raises(co.HookError, match=r"Scale\.jvp: .*shape \(3,\), expected \(2, 3\)"):
        co.jvp(scale(jvp=lambda self, ctx, dx, dw: dw), (X, W), (X, W))


def test_a_jacobian_reuses_the_state_of_one_forward():
    calls = []

    def forward(self, ctx, x, weight):
        calls.append(1)
        ctx.state = weight
        return x * weight

    op = scale(lambda self, ctx, g: (np.asarray(g) * ctx.state, None), forward=forward, keeps=())
    np.testing.assert_array_equal(co.jacobian(op)(W, W), np.diag(W))
    assert len(calls) == 1


def test_none_is_no_zero_for_floats_in_the_place_of_integers():
    checks = co.Checks({"weight": co.domains.integers(0, 2)})
    op = scale(lambda self, ctx, g: (g * ctx.inputs[1], None), checks=checks)
    np.testing.assert_array_equal(co.grad(lambda x: np.sum(op(x, W)))(W), W)
    with pytest.raises(co.NotDifferentiableError, match=r"'weight'.*integers"):
        gradients(op, W, W)
    given = scale(lambda self, ctx, g: (g * ctx.inputs[1], g * ctx.inputs[0]), checks=checks)
    np.testing.assert_array_equal(gradients(given, 2 * W, W)[1], 2 * W)
