import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from tests.graph.ops import NoBackward, Solve, op_names, reloaded

pytestmark = pytest.mark.filterwarnings("error")
SPECS = co.Spec((2, 2)), co.Spec(2), co.Spec(("steps", 2))


def rnn_loss(scan, xp, reverse):
    """One program for both frameworks: a closure, containers, an integer carry and an unused y."""

    def loss(w, h, xs):
        def step(carry, x):
            h = xp.tanh(w @ carry["h"] + x[0] * x[1])
            return {"h": h, "count": carry["count"] + 1}, (h * carry["count"], xp.exp(h))

        last, (ys, _) = scan(step, {"h": h, "count": 0}, (xs, xs[:, ::-1]), reverse=reverse)
        return xp.sum(last["h"]) + xp.sum(ys * xs)

    return loss


@pytest.fixture(scope="module", params=[False, True])
def case(request):
    import jax

    rng = np.random.default_rng(0)
    args = [rng.normal(size=shape) for shape in [(2, 2), 2, (4, 2)]]
    f = rnn_loss(jax.lax.scan, jax.numpy, request.param)
    with jax.enable_x64(True):
        both = jax.jit(lambda *a: (f(*a), jax.grad(f, (0, 1, 2))(*a), jax.hessian(f, 1)(*a)))
        expected = jax.tree.map(np.asarray, both(*args))
    return rnn_loss(co.scan, np, request.param), args, *expected


ARRANGEMENTS = {
    "eager": lambda transform, f: transform(f),
    "of a graph": lambda transform, f: transform(co.trace(f, *SPECS)),
    "traced": lambda transform, f: reloaded(co.trace(transform(f), *SPECS)).compile(),
}


@pytest.fixture(params=ARRANGEMENTS)
def arrange(request):
    return ARRANGEMENTS[request.param]


def test_values_and_gradients_match_jax(case, arrange):
    f, args, value, gradients, _ = case
    assert_allclose(arrange(lambda f: f, f)(*args), value)
    got = arrange(lambda f: co.grad(f, (0, 1, 2)), f)(*args)
    for g, expected in zip(got, gradients, strict=True):
        assert_allclose(g, expected)


def test_forward_mode_matches_jax(case, arrange):
    f, args, _, gradients, _ = case
    slope = arrange(lambda f: lambda *a: co.jvp(f, a, a)[1], f)
    assert_allclose(slope(*args), sum(np.sum(g * x) for g, x in zip(gradients, args, strict=True)))


def test_second_derivatives_match_jax(case, arrange):
    f, args, _, _, hessian = case
    assert_allclose(arrange(lambda f: co.hessian(f, 1), f)(*args), hessian)

    def product(f):
        return lambda w, h, xs: co.jvp(lambda h: co.grad(f, 1)(w, h, xs), (h,), (h,))[1]

    assert_allclose(arrange(product, f)(*args), hessian @ args[1])


@pytest.mark.parametrize("index", range(3))
def test_vmap_over_each_kind_of_input(case, arrange, index):
    f, args, *_ = case

    def twice(f):
        def both(*a):
            mapped = co.vmap(lambda x: co.grad(f)(*a[:index], x, *a[index + 1 :]))
            return mapped(np.stack([a[index], 2 * a[index]]))

        return both

    doubled = [*args[:index], 2 * args[index], *args[index + 1 :]]
    assert_allclose(arrange(twice, f)(*args), [co.grad(f)(*args), co.grad(f)(*doubled)])


def test_a_graph_holds_one_node_for_any_length():
    def f(xs):
        return co.scan(lambda c, x: (c + x, c * x), 0.0, xs)

    graph = co.trace(f, co.Spec("n", "float32"))
    assert op_names(graph).count("scan") == 1 and graph.outputs[1].shape == ("n",)
    for n in (0, 1, 4):
        xs = np.arange(n, dtype="float32")
        for total, ys in (graph(xs), f(xs)):
            assert_array_equal(total, xs.sum(), strict=True)
            assert_array_equal(ys, (np.cumsum(xs) - xs) * xs, strict=True)
        assert_array_equal(
            co.trace(co.grad(lambda xs: f(xs)[0]), co.Spec("n"))(xs.tolist()), np.ones(n)
        )


def test_a_closure_alone_makes_the_loop_a_node():
    graph = co.trace(lambda w: co.scan(lambda c, _: (c * w, None), 1.0, length=50)[0], co.Spec(()))
    assert len(graph.nodes) < 10
    assert_allclose(co.grad(graph)(1.01), 50 * 1.01**49)


def test_length_may_be_a_named_size():
    graph = co.trace(lambda x: co.scan(lambda c, _: (c + 1, c), 0, length=2 * x.size), co.Spec("n"))
    assert_array_equal(graph(np.ones(2))[1], [0, 1, 2, 3])


def test_python_numbers_take_the_dtype_of_the_step():
    xs = np.float32([1, 2])
    for init, step, dtype in [
        (0, lambda c, x: (c + x, None), "float32"),
        (0.0, lambda c, x: (c + x * np.float64(1), None), "float64"),
        (0.0, lambda c, x: (c + 1j * x, None), "complex64"),
        (0, lambda c, x: (c + 1, None), "int64"),
    ]:
        assert co.scan(step, init, xs)[0].dtype == dtype
        assert co.scan(step, init, co.constant(xs))[0].dtype == dtype


def test_the_step_may_update_its_carry_in_place():
    def step(carry, x):
        carry += x
        return carry, carry

    def f(init, xs):
        return co.scan(step, init, xs)[1] + init

    init, xs = np.zeros(2), np.ones((3, 2))
    for run in (f, co.trace(f, init, xs), lambda *a: co.vjp(f, *a)[0]):
        assert_array_equal(run(init, xs)[:, 0], [1, 2, 3])


def test_a_step_cannot_write_to_the_callers_sequence():
    def step(carry, x):
        x *= 2
        return carry + x, None

    xs = np.ones((3, 2))
    assert co.scan(step, 0.0, xs[:, 0])[0] == 6
    with pytest.raises(ValueError, match="read-only"):
        co.scan(step, np.zeros(2), xs)
    assert xs.max() == 1


def test_eagerly_the_step_is_ordinary_python():
    total, ys = co.scan(lambda c, x: (c + x if x > 0 else c, float(x)), 0.0, np.array([1.0, -2, 3]))
    assert total == 4 and ys.tolist() == [1, -2, 3]


def test_a_carry_that_the_result_does_not_need_has_no_derivative_taken():
    def f(xs):
        def step(carry, x):
            return (carry[0] + x * x, NoBackward()(carry[1] + x)), None

        return co.scan(step, (0.0, 0.0), xs)[0][0]

    assert_array_equal(co.trace(co.grad(f), co.Spec("n"))([1, 2]), [2, 4])


def test_scans_nest_with_conds_and_untraceable_rules(rng):
    def f(a, xs):
        def outer(h, row):
            def inner(h, x):
                return co.cond(x > 0, lambda: Solve()(a, h) * x, lambda: h + x), None

            return co.scan(inner, h, row)[0], None

        return np.sum(co.scan(outer, np.ones(2), xs)[0])

    def plain(a, xs):
        h = np.ones(2)
        for x in xs.ravel():
            h = np.linalg.solve(a, h) * x if x > 0 else h + x
        return np.sum(h)

    a, xs = rng.normal(size=(2, 2)) + 3 * np.eye(2), np.array([[1.0, -1], [2, 3]])
    grad = reloaded(co.trace(co.grad(f), a, co.Spec(("n", "m"))))(a, xs)
    steps = 1e-20j * np.eye(4).reshape(4, 2, 2)
    assert_allclose(grad.ravel(), [plain(a + step, xs).imag * 1e20 for step in steps])


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("step", "xs", "message"),
    [
        (lambda c, x: c + x, np.ones(3), "pair"),
        (lambda c, x: (c[:1], None), np.ones(3), r"carry is float64\[1\]"),
        (lambda c, x: (c > 0, None), np.ones(3), "carry is bool"),
        (lambda c, x: ((c, c), None), np.ones(3), "carry is a tuple"),
        (lambda c, x: (c, None), (np.ones(3), np.ones(4)), "4 steps, expected 3"),
        (lambda c, x: (c, None), np.ones(()), "scalar"),
        (lambda c, x: (c, None), None, "length"),
    ],
)
def test_a_wrong_loop_is_refused(step, xs, message, symbolic):
    with pytest.raises(co.InputError, match=message):
        co.scan(step, co.parameter(2) if symbolic else np.ones(2), xs)
