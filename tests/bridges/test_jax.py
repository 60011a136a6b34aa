"""What the JAX bridge promises besides right values: dtypes, state, errors and no copies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
from jax import grad, jit, lax, vmap

import customops as co
from customops.bridges import states
from customops.bridges.jax import callback
from tests.bridges import zoo
from tests.bridges.zoo import BATCH, Factors, Lambda, X

B = np.array([1.0, 2.0, 3.0])
# Tests without x64 have an array of their own, since JAX remembers how it converted each.
X32 = X.astype(np.float32)
solve = co.to_jax(zoo.Solve())
eager_or_jit = pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["eager", "jit"])
host_or_native = pytest.mark.parametrize("native", [False, True], ids=["host", "native"])


def solved(theta):
    return solve(theta, B).sum()


def finished(value):
    return jax.block_until_ready(value)


# Dtypes.


@eager_or_jit
@host_or_native
def test_without_x64_wide_outputs_are_narrowed(wrap, native):
    moments = co.to_jax(zoo.Moments(), native=native)
    total, index, _ = wrap(moments)(X32, 3)
    assert (total.dtype, index.dtype, int(index)) == (np.float32, np.int32, 2)
    np.testing.assert_allclose(wrap(grad(lambda x: moments(x, 3)[0]))(X32), 6 * X32, rtol=1e-6)
    assert not jax.config.jax_enable_x64


def test_an_integer_that_does_not_fit_without_x64_raises():
    class Huge(co.UserFunction):
        def infer_outputs(self, x):
            return co.Spec((), "int64")

        def forward(self, ctx, x):
            return np.int64(2**40)

    with pytest.raises(co.HookError, match=r"Huge\.forward.*does not fit in int32"):
        co.to_jax(Huge())(X32)


@eager_or_jit
def test_scalars_are_weak_and_integers_alone_become_floats(jax64, wrap):
    scale = wrap(co.to_jax(zoo.Scale()))
    assert scale(X.astype(np.float32), factor=2.0).dtype == np.float32
    assert scale(X.astype(np.float32), np.float64(2.0)).dtype == np.float64
    np.testing.assert_array_equal(scale(np.arange(3), 2), [0.0, 2.0, 4.0], strict=True)


def test_bfloat16_is_computed_in_float32():
    value, gradient = jax.value_and_grad(co.to_jax(zoo.Softplus()))(jnp.bfloat16(0))
    assert value.dtype == gradient.dtype == jnp.bfloat16
    assert (value, gradient) == (jnp.bfloat16(np.log(2) / 2), 0.5)


@host_or_native
def test_an_empty_batch(native):
    f = co.to_jax(zoo.MatVec(), native=native)
    assert jit(vmap(grad(lambda x: f(np.eye(3), x).sum())))(jnp.zeros((0, 3))).shape == (0, 3)


@host_or_native
def test_a_shared_input_gets_the_sum_over_leading_axes(jax64, native):
    def gradients(f):
        return jit(grad(lambda a, x: vmap(f, (None, 0))(a, x).sum(), (0, 1)))(zoo.K, BATCH)

    ours = gradients(co.to_jax(zoo.MatVec(), native=native))
    jax.tree.map(np.testing.assert_allclose, ours, gradients(lambda a, x: jnp.exp(a @ x)))


# The hand-written rule is the one that is used.


@host_or_native
def test_a_surrogate_backward_serves_both_modes(native):
    f = co.to_jax(zoo.STRAIGHT_THROUGH, native=native)
    assert jit(grad(f))(0.5) == jax.jvp(f, (0.5,), (1.0,))[1] == 1


def test_native_code_has_no_callback():
    def text(native):
        f = co.to_jax(zoo.STATEFUL_SQUARE, native=native)
        return jit(jax.value_and_grad(f)).lower(3.0).as_text()

    assert "callback" in text(native=False)
    assert "callback" not in text(native=True)
    assert grad(co.to_jax(zoo.STATEFUL_SQUARE, native=True))(3.0) == 6


def test_native_backward_may_write_into_a_copy():
    def masked(ctx, g):
        g = g.copy()
        g[ctx.inputs[0] < 0] = 0
        return g

    relu = co.to_jax(Lambda(lambda ctx, x: np.maximum(x, 0), masked), native=True)
    np.testing.assert_array_equal(grad(lambda x: relu(x).sum())(X32), [1, 0, 1])


def test_native_reads_the_triangle_that_numpy_reads():
    op = Lambda(lambda ctx, a: np.linalg.cholesky(a) + np.linalg.eigvalsh(a, UPLO="U"))
    with jax.disable_jit():
        np.testing.assert_allclose(co.to_jax(op, native=True)(zoo.K), op(zoo.K), rtol=1e-5)


def test_native_names_the_call_that_stopped_it():
    with pytest.raises(co.TracingError, match=r"Solve\.forward.*ctx\.state\.solve\(b\)"):
        co.to_jax(zoo.Solve(), native=True)(X32, B)
    op = Lambda(lambda ctx, x: x, lambda ctx, g: scipy.ndimage.laplace(g))
    with pytest.raises(co.TracingError, match=r"Lambda\.backward.*scipy\.ndimage"):
        grad(lambda x: co.to_jax(op, native=True)(x).sum())(X32)


def test_forward_sees_which_gradients_are_needed():
    seen = []

    class Product(zoo.Twist):
        def forward(self, ctx, z, w):
            seen.append(ctx.needs_grad)
            return super().forward(ctx, z, w)

    f = co.to_jax(Product())
    finished(jit(f)(1.0, 2.0))
    finished(jit(jax.value_and_grad(f, 1))(1.0, 2.0))
    assert seen == [(False, False), (False, True)]


# State.


@eager_or_jit
@pytest.mark.parametrize(
    ("transform", "calls"),
    [
        (lambda x: jax.value_and_grad(solved)(x)[1], 1),
        (lambda x: jax.jacrev(solve)(x, B).sum(0), 1),
        (lambda x: vmap(grad(solved))(jnp.stack([x + 1, x]))[1], 2),
        (lambda x: grad(lambda xs: vmap(solved)(xs).sum())(jnp.stack([x + 1, x]))[1], 2),
    ],
    ids=["grad", "jacrev", "vmap(grad)", "grad(vmap)"],
)
def test_one_factorization_for_a_value_and_its_gradient(jax64, wrap, transform, calls):
    made, alive = Factors.made, Factors.alive
    np.testing.assert_allclose(wrap(transform)(X), zoo.solve_gradient(X, B))
    assert (Factors.made - made, Factors.alive) == (calls, alive)


def test_a_scan_longer_than_the_table_is_right(jax64, rng):
    thetas = rng.uniform(size=(2 * states.max_states, 3))
    gradient = jit(grad(lambda ts: lax.scan(lambda c, t: (c + solved(t), None), 0.0, ts)[0]))
    np.testing.assert_allclose(gradient(thetas), [zoo.solve_gradient(t, B) for t in thetas])


def test_states_that_are_never_used_stay_bounded(jax64, monkeypatch):
    monkeypatch.setattr(states, "max_states", 4)
    linearized, alive = jit(lambda x: jax.vjp(solved, x)[1]), Factors.alive
    pullbacks = [finished(linearized(X + i)) for i in range(10)]
    assert Factors.alive - alive <= 4
    for _ in range(2):
        for i, pullback in enumerate(pullbacks):
            np.testing.assert_allclose(pullback(1.0)[0], zoo.solve_gradient(X + i, B))
    assert Factors.alive <= alive


def test_nothing_is_held_for_a_gradient_that_is_dropped(jax64):
    alive = Factors.alive
    finished(jit(lambda x: jax.value_and_grad(solved)(x)[0])(X))
    finished(jit(jax.value_and_grad(jax.checkpoint(solved)))(X))
    jax.vjp(solved, X)
    assert Factors.alive == alive


def test_a_state_that_refers_to_a_large_input_survives_the_reuse_of_its_buffer(jax64):
    class Square(Lambda):
        keeps = ()

    square = co.to_jax(Square(zoo.remember_input, zoo.STATEFUL_SQUARE.gradient))
    x = np.linspace(0.5, 1, 10_000)
    gradient = jit(grad(lambda x: lax.fori_loop(0, 3, lambda _, y: square(y), x).sum()))
    for _ in range(2):
        np.testing.assert_allclose(gradient(x), 8 * x**7)


# Errors.


@eager_or_jit
@host_or_native
@pytest.mark.parametrize(
    ("op", "transform", "words"),
    [
        (zoo.STATEFUL_SQUARE, jax.hessian, r"Lambda\.backward.*ctx\.state"),
        (zoo.NoBackward(), jax.jacrev, r"NoBackward\.backward.*missing"),
        (zoo.NoBackward(), jax.jacfwd, r"NoBackward\.backward.*missing"),
        (zoo.WRONG_SHAPE, lambda f: f, r"Lambda\.forward.*shape \(1,\).*infer_outputs"),
        (zoo.WRONG_DTYPE, jax.jacrev, r"Lambda\.forward.*dtype float16.*infer_outputs"),
        (zoo.Scale(), lambda f: jax.jacrev(lambda x: f(x, x)), "Scale.*nondifferentiable"),
        (zoo.HalfKnown(), jax.jacrev, "HalfKnown.*no derivative"),
        (zoo.Positives(), lambda f: f, "Positives.*depends on the data"),
        (zoo.MatVec(), lambda f: lambda x: f(x, x), "MatVec.*at least 2 axes"),
        (zoo.Scale(), lambda f: f, "Scale.*expected 2 inputs"),
        (zoo.Scale(), lambda f: lambda x: f(x, None), "Scale.*factor.*None"),
        (zoo.Softplus(), lambda f: lambda x: jax.linear_transpose(f, x)(x), "Softplus.*linear"),
    ],
)
def test_what_cannot_be_right_raises(wrap, native, op, transform, words):
    f = transform(co.to_jax(op, native=native))
    with pytest.raises((co.CustomOpsError, jax.errors.JaxRuntimeError), match=words):
        finished(wrap(lambda x: (co.to_jax(zoo.Softplus())(x), f(x)))(jnp.asarray(X32)))


@host_or_native
def test_a_derivative_that_nothing_needs_need_not_exist(native):
    half, scale = (co.to_jax(op, native=native) for op in (zoo.HalfKnown(), zoo.Scale()))
    assert grad(lambda x: half(x)[0])(3.0) == jit(jax.jacfwd(lambda x: half(x)[0]))(3.0) == 6
    assert grad(lambda x: scale(x, lax.stop_gradient(x)))(3.0) == 3


def test_zeros_for_an_output_without_a_derivative_count_as_unused():
    _, pullback = jax.vjp(co.to_jax(zoo.HalfKnown()), 3.0)
    assert pullback((1.0, 0.0)) == (6,)


# Callbacks.


@eager_or_jit
def test_a_large_array_enters_a_hook_without_a_copy(wrap):
    addresses = []

    def note(ctx, x):
        addresses.append(x.ctypes.data)
        assert type(x) is np.ndarray and not x.flags.writeable
        return -x

    f, x = co.to_jax(Lambda(note, note)), jnp.ones(100_000)
    finished(wrap(lambda x: (jax.vjp(f, x)[1](x), f(x)))(x))
    assert set(addresses) == {x.unsafe_buffer_pointer()}


@pytest.mark.parametrize("case", ["twist", "moments", "matvec"])
def test_the_fallback_callback_keeps_64_bits(jax64, monkeypatch, case):
    monkeypatch.setattr(callback, "buffer_callback", None)
    x = np.linspace(-1, 1, 100_000) / 1000
    ours, twin = (
        jit(jax.value_and_grad(lambda x, f=f: f(x).sum()))
        for f in zoo.CASES[case].functions(co.to_jax(zoo.CASES[case].op), jnp)
    )
    assert "buffer_python" not in ours.lower(x).as_text()
    for got, expected in zip(ours(x), twin(x), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.skipif("gpu" not in {d.platform for d in jax.devices()}, reason="needs a GPU")
@host_or_native
def test_on_a_gpu(native):
    x = jax.device_put(X32, jax.devices("gpu")[0])
    gradient = jit(grad(lambda x: co.to_jax(zoo.Softplus(), native=native)(x).sum()))(x)
    assert gradient.devices() == x.devices()
    np.testing.assert_allclose(gradient, 1 / (1 + np.exp(-2 * X32)), rtol=1e-5)


def test_native_hooks_keep_numpys_defaults():
    inverse = Lambda(lambda ctx, x: np.linalg.pinv(np.diag(x)).diagonal())
    small = np.array([1, 1e-6], np.float32)
    np.testing.assert_allclose(co.to_jax(inverse, native=True)(small), [1, 1e6], rtol=1e-6)

    product = co.to_jax(lambda a, b: a @ b)
    text = (
        jax.jit(grad(lambda a, b: (product(a, b) ** 2).sum(), (0, 1)))
        .lower(*[np.eye(3)] * 2)
        .as_text()
    )
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) == 3 and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_host_hook_has_subnormal_numbers_under_jit(size):
    op = co.to_jax(Lambda(lambda ctx, x: np.log(np.exp(x))))
    np.testing.assert_allclose(jax.jit(op)(np.full(size, -95, np.float32)), -95, rtol=1e-5)


@pytest.mark.parametrize("native", [False, True])
def test_unused_elements_stay_out_of_a_functions_gradient(native):
    def gradient(f, x):
        return jax.jit(grad(co.to_jax(f, native=native)))(x)

    assert gradient(lambda b: np.nansum(b * np.array([1, 4, np.nan])), 2.0) == 5
    assert gradient(lambda a: np.sqrt(a * np.array([4.0, 0]))[0], 1.0) == 1
    root = co.to_jax(lambda x: np.where(x > 0, np.sqrt(x), 0), native=native)
    assert jax.vmap(grad(root))(np.array([-1.0, 4])).tolist() == [0, 0.25]
    assert jax.hessian(root)(-1.0) == 0 and jax.hessian(root)(4.0) == -1 / 32
