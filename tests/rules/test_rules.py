"""Each way to get a derivative: in both modes, the verifier, graphs and the bridges."""

import numpy as np
import pytest
import scipy.sparse

import customops as co


def formula(x, w):
    return np.cumsum(np.sin(x) * w, -1)


class Base(co.UserFunction):
    signature = "(n),()->(n)"

    def forward(self, ctx, x, w):
        return formula(x, w)


class Traced(Base):
    backward = co.rules.traced()


class Tangent(Base):
    def jvp(self, ctx, dx, dw):
        x, w = ctx.inputs
        return np.cumsum(np.cos(x) * w * dx + np.sin(x) * dw)


class CompiledTangent(Base):
    def jvp(self, ctx, dx, dw):
        return Tangent.jvp(self, ctx, *(np.frombuffer(d.tobytes()) for d in (dx, dw)))


class Dense(Base):
    backward = co.rules.jacobian(lambda self, x, w: (np.tril(np.cos(x) * w), np.cumsum(np.sin(x))))


class Sparse(Base):
    @co.rules.jacobian
    def backward(self, x, w):
        return scipy.sparse.csr_array(np.tril(np.cos(x) * w)), np.cumsum(np.sin(x))[:, None]


class Stepped(Base):
    backward = co.rules.complex_step()


class Differenced(Base):
    vectorized = True
    backward = co.rules.differences()

    def forward(self, ctx, x, w):
        return formula(x, w[..., None])


OPS = [Traced(), Tangent(), CompiledTangent(), Dense(), Sparse(), Stepped(), Differenced()]
each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: type(op).__name__)
X, W = np.array([[0.3, -1.2, 0.0], [2.0, 1e-12, 5.0]]), np.array(1.5)


def gradient(f):
    return co.grad(lambda x, w: np.sum(f(x, w) ** 2), (0, 1))


def same(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-9)


@each_op
def test_both_modes_vmap_and_graphs(op):
    same(gradient(op)(X, W), gradient(formula)(X, W))
    same(co.jvp(op, (X, W), (X + 1, W)), co.jvp(formula, (X, W), (X + 1, W)))
    same(co.jacobian(op, (0, 1))(X[0], W), co.jacobian(formula, (0, 1))(X[0], W))
    same(co.vmap(gradient(op), (0, None))(X, W), co.vmap(gradient(formula), (0, None))(X, W))
    same(co.trace(gradient(op), X[0], W)(X[1], W), gradient(formula)(X[1], W))


@each_op
def test_both_bridges(op, jax64):
    import torch

    f = co.to_jax(op)
    same(
        jax64.jit(jax64.grad(lambda x, w: (f(x, w) ** 2).sum(), (0, 1)))(X, W),
        gradient(formula)(X, W),
    )
    x, w = (torch.tensor(v, requires_grad=True) for v in (X, W))
    same(torch.autograd.grad((co.to_torch(op)(x, w) ** 2).sum(), (x, w)), gradient(formula)(X, W))


@each_op
def test_the_verifier_passes_it(op):
    report = co.verify(op, X, W)
    assert ("no independent witness" in str(report)) == isinstance(op, Differenced)


@each_op
def test_a_second_derivative_is_right_or_raises(op):
    def hessian(f):
        return co.hessian(lambda x: np.sum(f(x, W) ** 2))(X[0])

    if isinstance(op, Traced | Tangent | Dense):
        same(hessian(op), hessian(formula))
    else:
        with pytest.raises(co.NotDifferentiableError):
            hessian(op)


def test_the_verifier_finds_a_wrong_jvp_that_stands_alone():
    class Wrong(Tangent):
        def jvp(self, ctx, dx, dw):
            return super().jvp(ctx, 2 * dx, dw)

    with pytest.raises(co.VerificationError):
        co.verify(Wrong(), X, W)


def made(rule, f, signature="()->()"):
    return type(
        "Made",
        (co.UserFunction,),
        {"forward": lambda self, ctx, x: f(x), "backward": rule, "signature": signature},
    )()


@pytest.mark.parametrize(
    "f", [np.abs, np.linalg.norm, np.std, lambda x: x.sum() + 1e-3 * abs(x[0])]
)
@pytest.mark.parametrize("scale", [1e-12, 1, 1e6])
def test_a_complex_step_that_is_lost_raises(f, scale):
    with pytest.raises(co.NotDifferentiableError, match="loses the imaginary part"):
        co.grad(lambda x: np.sum(made(co.rules.complex_step(), f, None)(x)))(
            scale * np.array([1.0, -2, 4])
        )


@pytest.mark.parametrize("rule", [co.rules.differences(), co.rules.complex_step()])
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.exp, [-30, -1e-20, 0, 1e-7, 100]),
        (np.log, [1e-30, 1, 1e30]),
        (np.sin, [np.pi / 2, 1e5]),
        (lambda x: x**3, [0, 1e-9, 2]),
        (lambda x: np.sqrt(x - 1), [1.00001, 9]),
    ],
)
def test_steps_suit_each_element(rule, f, x):
    x = np.array(x, float)
    got, wanted = (co.grad(lambda x, f=f: np.sum(f(x)))(x) for f in (made(rule, f), f))
    np.testing.assert_allclose(
        got[np.abs(wanted) > 1e-15], wanted[np.abs(wanted) > 1e-15], rtol=1e-6
    )
    np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-10)


def test_differences_refuse_a_jump_and_take_noise_that_is_declared():
    def noisy(x):
        return np.exp(x) + 1e-6 * np.sin(1e13 * x * x)

    for f in (np.floor, noisy):
        with pytest.raises(co.NotDifferentiableError, match="do not settle"):
            co.grad(made(co.rules.differences(), f))(1.0)
    assert co.grad(made(co.rules.differences(1e-2), noisy))(1.0) == pytest.approx(np.e, rel=1e-2)


def test_complex_inputs_and_several_outputs():
    def f(z):
        return np.abs(z) * z, np.argmax(z.real), z[0] ** 2

    def loss(f):
        return co.grad(lambda z: np.sum(f(z)[0].imag) + f(z)[2].real)(np.array([1 + 2j, -1j]))

    for rule in (co.rules.differences(), co.rules.traced()):
        same(loss(made(rule, f, None)), loss(f))


def test_an_elementwise_jacobian_has_the_inputs_shape_and_a_transposed_one_raises():
    same(
        co.grad(lambda x: np.sum(made(co.rules.jacobian(lambda self, x: np.cos(x)), np.sin)(x)))(X),
        np.cos(X),
    )
    turned = made(co.rules.jacobian(lambda self, x: np.ones((3, 2))), lambda x: x[:2], None)
    with pytest.raises(co.HookError, match=r"shape \(3, 2\), expected \(2, 3\)"):
        co.grad(lambda x: np.sum(turned(x)))(X[0])


class Doubles(co.UserFunction):
    """Reads its input's memory as C would."""

    signature = "()->()"
    input_dtypes = ("float64",)

    def forward(self, ctx, x):
        return np.frombuffer(x.tobytes()).reshape(x.shape) ** 2

    def backward(self, ctx, g):
        return 2 * g * np.frombuffer(ctx.inputs[0].tobytes()).reshape(g.shape)


def test_input_dtypes_cast_what_loses_nothing(jax64):
    import torch

    op, x = Doubles(), np.float32([1, 2])
    slope = co.grad(lambda x: np.sum(op(x)))
    for found in (
        slope(x),
        co.vmap(slope)(x),
        co.trace(slope, x)(x),
        co.jvp(op, (x,), (x * 0 + 1,))[1],
        jax64.grad(lambda x: co.to_jax(op)(x).sum())(x),
    ):
        assert found.tolist() == [2, 4]
    t = torch.tensor(x, requires_grad=True)
    assert torch.autograd.grad(co.to_torch(op)(t).sum(), t)[0].tolist() == [2, 4]
    assert (op(x).dtype, slope(x).dtype) == (np.float64, np.float32)
    co.verify(op)


def test_input_dtypes_refuse_what_would_lose_something():
    class Singles(Traced):
        input_dtypes = ("float32",)

    assert Singles()(np.float16([1]), 2.0).dtype == np.float32
    for op, inputs in ((Singles(), (X, W)), (Doubles(), (np.array(1j),))):
        with pytest.raises(co.InputError, match="input_dtypes"):
            op(*inputs)


@pytest.mark.parametrize("value", [("float64", "int64"), {"x": "float64"}, lambda self: None])
def test_a_class_that_uses_the_name_for_something_else_keeps_working(value):
    assert type("Old", (Base,), {"input_dtypes": value})()(np.float32([1]), 2.0).dtype == np.float32
