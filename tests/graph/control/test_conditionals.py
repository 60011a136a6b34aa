import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from tests.graph.ops import Counted, NoBackward, Solve, StrictLog, op_names, reloaded

pytestmark = pytest.mark.filterwarnings("error")
BOOL = co.Spec((), bool)


def relu(x):
    return np.maximum(x, 0)


@pytest.mark.parametrize(
    ("f", "operands", "if_true", "if_false"),
    [
        (
            lambda p, x, y: (relu(co.cond(p, np.multiply, np.add, x, y)),),
            ([3, 4], [2, 1]),
            [[6, 4]],
            [[5, 5]],
        ),
        (
            lambda p, x, y, z, w: co.cond(p, lambda: (x + y, y * z), lambda: (x + w, w**z)),
            (15, -5, 4, 2),
            [10, -20],
            [17, 16],
        ),
        (
            lambda p, x, y, z: co.cond(p, lambda: (x @ y, y * x), lambda: (z, x * z)),
            ([3, 4], [2, 1], 4),
            [10, [6, 4]],
            [4, [12, 16]],
        ),
        (lambda p: (relu(co.cond(p, lambda: 0.7, lambda: 9.0)),), (), [0.7], [9.0]),
    ],
)
def test_branches_may_use_different_operands(f, operands, if_true, if_false):
    operands = [np.array(x, "float32") for x in operands]
    graph = co.trace(f, BOOL, *operands)
    assert op_names(graph).count("cond") == 1
    for run in (f, graph, graph.compile(), reloaded(graph)):
        for pred, expected in ((True, if_true), (False, if_false)) * 2:
            got = run(pred, *operands)
            for y, value in zip(got if type(got) is tuple else [got], expected, strict=True):
                assert_allclose(y, value)


def by_operand(x):
    return co.cond(x > 0, np.sqrt, lambda x: 2 * x, x)


def by_closure(x):
    return co.cond(x > 0, lambda: np.sqrt(x), lambda: 2 * x)


def forward_derivative(f):
    return lambda x: co.jvp(f, (x,), (np.ones((), x.dtype),))[1]


def traced(f):
    return co.trace(f, co.Spec(()))


def looped(f):
    return lambda xs: [f(xs[i, ...]) for i in range(len(xs))]


@pytest.mark.parametrize("f", [by_operand, by_closure])
@pytest.mark.parametrize("derivative", [co.grad, forward_derivative])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda d, f: looped(d(f)),
        lambda d, f: looped(d(traced(f))),
        lambda d, f: looped(reloaded(traced(d(f)))),
        lambda d, f: co.vmap(d(f)),
        lambda d, f: co.vmap(d(traced(f))),
        lambda d, f: co.vmap(traced(d(f))),
        lambda d, f: co.trace(co.vmap(d(f)), co.Spec("n")),
        lambda d, f: lambda xs: co.vmap(co.vmap(d(f)))(xs.reshape(2, 2)).ravel(),
    ],
)
def test_the_other_branch_puts_no_nan_into_a_derivative(f, derivative, arrange):
    xs = np.array([-1.0, 4.0, 0.0, 1.0])
    assert_allclose(arrange(derivative, f)(xs), [2, 0.25, 2, 0.5])
    second = arrange(lambda f: derivative(co.grad(f)), f)
    assert_allclose(second(xs), [0, -1 / 32, 0, -0.25])


@pytest.mark.parametrize("xs", [[-1.0, 4.0, 0.0], [-1.0, -2.0], [1.0, 2.0], []])
def test_under_vmap_a_branch_sees_only_its_own_examples(xs):
    def total(w, xs):
        def one(x):
            return co.cond(x > 0, lambda: w * StrictLog()(x), lambda: w * x * x)

        return np.sum(co.vmap(one)(xs))

    xs, w = np.array(xs), np.array(3.0)
    safe = np.where(xs > 0, xs, 1)
    grad = co.grad(total, argnums=(0, 1))
    graph = co.trace(total, w, co.Spec("n"))
    for run in (grad, co.trace(grad, w, co.Spec("n")), co.grad(graph, argnums=(0, 1))):
        by_w, by_xs = run(w, xs)
        assert_allclose(by_w, np.sum(np.where(xs > 0, np.log(safe), xs * xs)))
        assert_allclose(by_xs, np.where(xs > 0, 3 / safe, 6 * xs))


def test_a_python_number_gets_the_same_dtype_eagerly_and_in_a_graph():
    def f(p, x):
        return co.cond(p, lambda x: (0.0, 1, 2), lambda x: (x, 0.5, 3), x)

    x = np.float32(2)
    assert [y.dtype for y in f(False, x)] == ["float32", "float32", "int64"]
    assert [y.dtype for y in co.trace(f, BOOL, x).outputs] == ["float32", "float32", "int64"]
    assert f(True, x)[0].dtype == "float32"


def test_a_shared_predicate_under_vmap():
    def f(p, xs):
        return co.vmap(lambda x: co.cond(p, lambda: [x * x, 1.0], lambda: [-x, x]))(xs)

    graph = co.trace(f, BOOL, co.Spec("n"))
    assert_array_equal(graph(True, [2, 3]), [[4, 9], [1, 1]])
    assert_array_equal(graph(False, [2, 3]), [[-2, -3], [2, 3]])


def test_only_the_predicate_differs_between_examples():
    picked = co.vmap(lambda p: co.cond(p, lambda: 1, lambda: 2.5))(np.array([True, False]))
    assert_array_equal(picked, [1, 2.5])


def test_the_other_branch_is_not_run_even_on_constants(calls):
    def f(p):
        return co.cond(p, Counted("then"), Counted("else"), np.ones(2))

    run = co.trace(f, BOOL).compile()
    assert not calls
    run(True), f(True)
    assert dict(calls) == {"then": 2}


def test_a_gradient_through_a_graph_does_not_repeat_the_branch(calls):
    graph = co.trace(
        lambda a, b: co.cond(b[0] > 0, Solve(), lambda a, b: b, a, b), np.eye(2), np.ones(2)
    )
    grad = co.grad(lambda b: np.sum(graph(2 * np.eye(2), b)))
    assert_allclose(grad(np.ones(2)), [0.5, 0.5])
    assert calls["factor"] == 1
    assert_allclose(co.trace(grad, np.ones(2))(np.ones(2)), [0.5, 0.5])


def test_results_may_differ_in_size():
    def f(p, x):
        return co.cond(p, lambda: x[:2] ** 2, lambda: x**3)

    graph = co.trace(f, BOOL, co.Spec(3))
    assert graph.outputs[0].shape == (None,)
    x = np.array([1.0, 2, 3])
    grad = reloaded(co.trace(co.grad(lambda x, p: np.mean(f(p, x))), x, BOOL))
    assert_allclose(grad(x, True), [1, 2, 0])
    assert_allclose(grad(x, False), x**2)
    with pytest.raises(co.TracingError, match="vmap cannot stack"):
        co.vmap(f, (0, None))(np.array([True, False]), x)


def test_a_branch_need_only_suit_the_sizes_that_take_it():
    def f(x):
        return co.cond(co.dims.as_operand(x.size) == 4, lambda: x.reshape(2, 2).trace(), x.sum)

    graph = co.trace(f, co.Spec("n"))
    assert graph([1, 2, 3, 4]) == 5 and graph([1, 2, 3]) == 6


def test_a_branch_may_use_an_outer_size_alone():
    def f(p, x, y):
        n = x.shape[0]
        return co.cond(p, lambda: y * n, lambda: np.sum(co.broadcast_to(y, (n, n))))

    graph = reloaded(co.trace(f, BOOL, co.Spec((None,)), co.Spec(())))
    assert (graph(True, np.ones(3), 2.0), graph(False, np.ones(3), 2.0)) == (6, 18)


def test_nested_conds_and_containers():
    def f(x):
        def inner(d):
            return co.cond(d["x"] > 1, lambda: {"y": x * d["x"]}, lambda: {"y": 3 * x})

        return co.cond(x > 0, inner, lambda d: {"y": 0.0}, {"x": x, "nothing": None})["y"]

    xs = np.float32([2, 0.5, -1])
    for run in (co.vmap(co.grad(f)), looped(co.trace(co.grad(f), xs[0]))):
        assert_array_equal(run(xs), np.float32([4, 3, 0]), strict=True)


@pytest.mark.parametrize("pred", [1.0, 1, np.array([True]), np.ones(2, bool), None, "yes"])
def test_the_predicate_must_be_a_boolean_scalar(pred):
    with pytest.raises(co.InputError, match="predicate"):
        co.cond(pred, lambda: 1.0, lambda: 2.0)
    if isinstance(pred, float | np.ndarray):
        with pytest.raises(co.InputError, match="boolean scalar"):
            co.trace(lambda p: co.cond(p, lambda: 1.0, lambda: 2.0), pred)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda x: x.astype("float32"), "float64.*float32"),
        (np.sum, "number of axes"),
        (lambda x: (x, x), "same structure"),
        (lambda x: None, "same structure"),
    ],
)
def test_traced_branches_must_agree(other, message):
    with pytest.raises(co.InputError, match=message):
        co.cond(co.parameter((), bool), np.sin, other, co.parameter(2))


def test_a_missing_derivative_in_a_branch_raises_while_tracing():
    with pytest.raises(co.NotDifferentiableError, match="hook is missing"):
        traced(co.grad(lambda x: co.cond(x > 0, NoBackward(), np.sin, x)))


def test_a_tensor_cannot_leave_its_branch():
    leaked, x = [], co.parameter(())
    co.cond(x > 0, lambda: leaked.append(x * 2) or x, lambda: x)
    with pytest.raises(co.TracingError, match="inside a cond"):
        leaked[0] + 1
