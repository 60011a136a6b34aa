import copy
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from tests.graph.ops import NoBackward, Positives, Softplus, Solve, op_names


@pytest.fixture
def w(rng):
    return rng.normal(size=(4, 3)).astype("float32")


@pytest.fixture
def net(w):
    x = co.parameter(("batch", 4), "float32", name="x")
    y = co.named(Softplus(2.0)(x @ co.constant(w, name="w")), "y")
    return co.Graph([y], [x], name="net")


def softplus(z):
    return np.logaddexp(0, 2 * z) / 2


def test_a_user_op_is_a_node_like_any_other(net, w):
    assert op_names(net) == [
        "parameter",
        "constant",
        "user_matmul",
        "graph_tests.softplus",
        "result",
    ]
    node = net.ordered_ops()[3]
    assert (node.name, node.specs) == ("y", (co.Spec(("batch", 3), "float32"),))
    assert node.inputs[0].shape == ("batch", 3)
    assert net["y"] is net.outputs[0] and net.inputs[0].name == "x"
    for size in (1, 5, 0, 5):
        x = np.arange(size * 4, dtype="float32").reshape(size, 4) / 9
        assert_allclose(net(x), softplus(x @ w), rtol=1e-6)
        assert net(x=x).dtype == np.float32


def test_a_shape_or_dtype_error_comes_from_the_line_that_builds_the_node():
    x = co.parameter(("n", 4))
    with pytest.raises(co.ShapeError, match="4"):
        x @ np.ones((5, 2))
    with pytest.raises(co.InputError, match="float64"):
        x & x


def test_an_op_that_cannot_infer_names_the_hook():
    class Bare(co.UserFunction):
        def forward(self, ctx, x):
            return x

    with pytest.raises(co.DefinitionError, match="infer_outputs"):
        Bare()(co.parameter(3))


@pytest.mark.parametrize("use", [bool, float, np.asarray, lambda x: np.array([x, x])])
def test_a_symbolic_tensor_has_no_value(use):
    with pytest.raises(co.TracingError, match="graph"):
        use(co.parameter(()))


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((), co.InputError, r"expects 1 input \(x: float32\[batch, 4\]\), got 0"),
        ((np.ones((2, 5), "f4"),), co.ShapeError, r"'x'.*\(2, 5\), expected \('batch', 4\)"),
        ((np.ones(4, "f4"),), co.ShapeError, r"shape \(4,\), expected"),
        ((np.ones((2, 4)),), co.InputError, "'x'.*float64, expected float32"),
        (("text",), co.InputError, "'x'.*expected numbers"),
    ],
)
def test_a_wrong_call_says_what_was_expected(net, args, error, message):
    for run in (net, net.compile()):
        with pytest.raises(error, match=message):
            run(*args)


def test_one_name_is_one_size_and_unknowns_are_distinct():
    a, b = np.ones(3), np.ones(1)
    with pytest.raises(co.ShapeError, match=r"'y'.*n is 3 in input 0 \('x'\)"):
        co.trace(lambda x, y: x + y, co.Spec("n"), co.Spec("n"))(a, b)
    spec = co.Spec((None,))
    graph = co.trace(lambda x, y: x + y, spec, spec)
    assert graph.outputs[0].shape == (None,)
    assert_array_equal(graph(a, b), [2, 2, 2])
    with pytest.raises(co.ShapeError, match="add node"):
        graph(a, np.ones(2))


def test_python_numbers_and_lists_take_the_input_dtype():
    graph = co.trace(lambda x, k: x * k, co.Spec(2, "float32"), co.Spec((), "int8"))
    assert_array_equal(graph([1, 2.5], 2), np.float32([2, 5]), strict=True)
    for k in (1.5, 300):
        with pytest.raises(co.InputError, match="'k'"):
            graph([1, 2], k)


def test_weights_can_be_overridden_and_differentiated(net, w, rng):
    x = rng.normal(size=(5, 4)).astype("float32")
    assert list(net.weights) == ["w"] and not net.weights["w"].flags.writeable
    assert_allclose(net(x, weights={"w": 2 * w}), softplus(x @ (2 * w)), rtol=1e-5)
    assert_allclose(net(x), softplus(x @ w), rtol=1e-5)
    grad = co.grad(lambda ws: np.sum(net(x, weights=ws)))(net.weights)
    assert_allclose(grad["w"], x.T @ (1 / (1 + np.exp(-2 * x @ w))), rtol=1e-4)
    with pytest.raises(co.InputError, match=r"no weight 'v'.*\['w'\]"):
        net(x, weights={"v": w})
    with pytest.raises(co.ShapeError, match="weight 'w'"):
        net(x, weights={"w": w.T})


def test_a_graph_is_cut_loose_from_the_callers_arrays():
    table = np.ones(1024)
    graph = co.trace(lambda x: (x, x + table, table), co.Spec(1024))
    table[:] = 5
    later = co.trace(lambda x: x + table, co.Spec(1024))
    x = np.zeros(1024)
    for _ in range(3):
        outputs = graph(x)
        assert [y[0] for y in outputs] == [0, 1, 1]
        for y in outputs:
            y[:] = 9
    assert not x.any() and later(x)[0] == 5


def test_an_array_that_is_used_many_times_is_held_once():
    table = np.ones(1024)
    graph = co.trace(lambda x: x * table + table, co.Spec(1024))
    assert len({id(node.data) for node in graph.nodes if node.kind == "constant"}) == 1


def test_a_graph_works_inside_every_transform(rng):
    def f(x):
        return np.sum(Softplus()(x) * x[::-1]) / x.shape[0]

    graph = co.trace(f, co.Spec("n"))
    x, v = rng.normal(size=(2, 3))
    for g in (graph, graph.compile(), graph.as_op()):
        assert_allclose(co.grad(g)(x), co.grad(f)(x))
        assert_allclose(co.jvp(g, (x,), (v,)), co.jvp(f, (x,), (v,)))
        assert_allclose(co.hessian(g)(x), co.hessian(f)(x))
        assert_allclose(co.vmap(co.grad(g))(np.stack([x, v])), [co.grad(f)(x), co.grad(f)(v)])
        assert_allclose(co.trace(co.grad(g), co.Spec("m"))(x), co.grad(f)(x))


def test_calling_graphs_inside_a_graph_keeps_their_weights(net, w):
    other = net.replace({"w": co.constant(-w, name="w")})
    both = co.trace(lambda x: net(x) + net(2 * x) + other(x), co.Spec(("m", 4), "float32"))
    assert list(both.weights) == ["w", "w_2"] and both.outputs[0].shape == ("m", 3)


def test_sizes_of_an_inner_graph_are_not_confused_with_the_outer_ones(rng):
    inner = co.trace(lambda x: x.reshape(x.shape[1], x.shape[0]) * x.shape[0], co.Spec(("a", "b")))
    outer = co.trace(lambda x: inner(x), co.Spec(("b", "a")))
    x = rng.normal(size=(2, 3))
    assert_array_equal(outer(x), x.reshape(3, 2) * 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x / x.shape[0],
        lambda x: x * (1.0 / x.shape[0]),
        lambda x: x / np.sqrt(x.shape[0]),
        lambda x: x * x.shape[0] ** -0.5,
        lambda x: x * x[x.shape[0] - 1] + x[(x.shape[0] / 2 > 1) * 1],
        lambda x: x * (0.5 * x.shape[0] + 1) / (x.size / 2),
        lambda x: x + np.float32([1, 2]) * x.shape[0],
        lambda x: x.reshape(np.int64(2) * x.shape[0]) * 2,
    ],
)
def test_arithmetic_on_sizes_promotes_as_it_does_eagerly(f, rng):
    x = rng.normal(size=(5, 2)).astype("float32")
    spec = co.Spec(("n", 2), "float32")
    assert_allclose(co.trace(f, spec)(x), f(x), rtol=1e-6, strict=True)
    grad = co.grad(lambda x: np.sum(f(x) ** 2))
    assert_allclose(co.trace(grad, spec)(x), grad(x), rtol=1e-5, strict=True)


def test_sizes_that_depend_on_the_data():
    def f(x):
        kept, negated = Positives()(x), Positives()(-x)
        return np.mean(kept), np.ones_like(negated), Positives()(x - 2).shape[0]

    graph = co.trace(f, co.Spec("n"))
    for x in ([1.0, 3, -1], [-1.0, -2, 5], [4.0, 3, 2]):
        for got, expected in zip(graph(x), f(np.array(x)), strict=True):
            assert_array_equal(got, expected)
    grad = co.trace(co.grad(lambda x: np.mean(Positives()(x))), co.Spec("n"))
    assert_array_equal(grad([1.0, -1, 2]), [0.5, 0, 0.5])
    assert_array_equal(grad([1.0, -1, -2]), [1, 0, 0])


def test_a_traced_gradient_is_made_of_ordinary_nodes(rng):
    graph = co.trace(co.value_and_grad(lambda x: np.sum(Softplus()(x))), co.Spec(("n", 2)))
    assert "pullback" not in op_names(graph) and "expm1" in op_names(graph)
    x = rng.normal(size=(3, 2))
    assert_allclose(graph(x)[1], 1 / (1 + np.exp(-x)))


def test_a_backward_that_cannot_be_traced_is_one_node_and_reuses_the_state(rng, calls):
    a, b = rng.normal(size=(3, 3)), rng.normal(size=3)
    both = co.value_and_grad(lambda a, b: np.sum(Solve()(a, b)), argnums=1)
    graph = co.trace(both, a, b)
    assert op_names(graph).count("pullback") == 1
    for runs in (1, 2, 3):
        assert_allclose(graph(a, b)[1], np.linalg.solve(a.T, np.ones(3)))
        assert calls["factor"] == runs
    with pytest.raises(co.NotDifferentiableError, match=r"ctx\.state"):
        co.grad(lambda b: np.sum(graph(a, b)[1]))(b)


def test_a_missing_derivative_raises_while_tracing():
    class Frozen(Softplus):
        nondifferentiable = ("x",)

    for op, message in ((NoBackward(), "hook is missing"), (Frozen(), "nondifferentiable")):
        with pytest.raises(co.NotDifferentiableError, match=message):
            co.trace(co.grad(op), co.Spec(()))
        with pytest.raises(co.NotDifferentiableError, match=message):
            co.trace(lambda x, op=op: co.jvp(op, (x,), (x,)), co.Spec(()))


def test_stop_gradient_stays_a_node():
    graph = co.trace(lambda x: x * co.stop_gradient(x), co.Spec(()))
    assert co.grad(graph)(3.0) == 3.0


def test_trace_takes_containers_and_names_what_it_can():
    def f(params, x):
        return {"z": params["w"] * x + params["b"][0], "same": x}

    graph = co.trace(f, {"w": co.Spec(2), "b": [np.zeros(())]}, co.Spec(2))
    assert [x.name for x in graph.inputs] == ["params.w", "params.b.0", "x"]
    assert graph.name == "f" and graph["z"] is graph.outputs[0]
    w, x = np.array([1.0, 2]), np.array([3.0, 4])
    for args in (({"b": [1.0], "w": w}, x), (w, 1.0, x)):
        assert_array_equal(graph(*args), [[4, 9], x])


def test_a_graph_cannot_capture_a_tensor_of_a_transform():
    with pytest.raises(co.TracingError, match="input of the graph"):
        co.grad(lambda w: co.trace(lambda x: x * w, co.Spec(()))(1.0))(2.0)


def test_in_place_operators_leave_graphs_usable():
    def f(x):
        x += 1
        return x

    graph = co.trace(f, co.Spec(2))
    y = graph.outputs[0]
    y *= 2
    assert_array_equal(co.Graph([y, graph.outputs[0]], graph.inputs)([1, 2]), [[4, 6], [2, 3]])


def test_a_malformed_graph_is_refused():
    x, z = co.parameter("n", name="x"), co.parameter("m", name="z")
    for outputs, inputs, message in [
        ([x + z], [x], "parameter 'z'.*not among the inputs"),
        ([x], [x, x], "same Tensor"),
        ([np.ones(2)], [x], "symbolic Tensor"),
        ([], [x], "at least one"),
        ([co.named(-x, "x")], [x], "'x' is used twice"),
        ([x * z.shape[0]], [x], "size 'm'"),
    ]:
        with pytest.raises(co.InputError, match=message):
            co.Graph(outputs, inputs)


def test_a_graph_is_an_immutable_value(net):
    with pytest.raises(co.ImmutableError):
        net.name = "other"
    with pytest.raises(KeyError, match="no Tensor named 'q'"):
        net["q"]
    assert pickle.loads(pickle.dumps(net)) == net == copy.deepcopy(net)
    assert net != net.replace({"w": -net.weights["w"]})


def test_threads_can_trace_and_run_at_once():
    shared = co.trace(lambda x: np.sin(x) * x, co.Spec("n"))
    results = {}

    def work(k):
        def f(x):
            return co.scan(lambda c, v: (c + k * v, None), 0.0, shared(x))[0]

        results[k] = [co.trace(f, co.Spec("n"))(np.ones(k)) for _ in range(5)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_allclose(
        [results[k] for k in range(1, 5)], [[k * k * np.sin(1)] * 5 for k in range(1, 5)]
    )


@pytest.mark.parametrize(
    "is_even", [lambda n: n % 2 == 0, lambda n: n not in (3, 5), lambda n: np.equal(n % 2, 0)]
)
@pytest.mark.parametrize("size", ["n", None])
def test_a_backward_that_branches_on_a_size_is_right_at_every_size(is_even, size):
    class ByParity(co.UserFunction):
        signature = "(n)->()"

        def forward(self, ctx, x):
            return x @ x * (3 if is_even(len(x)) else 1)

        def backward(self, ctx, g):
            (x,) = ctx.inputs
            return 2 * g * x * (3 if is_even(x.shape[0]) else 1)

    gradient = co.trace(co.grad(ByParity()), co.Spec((size,)))
    assert_array_equal(gradient(np.ones(4)), np.full(4, 6))
    assert_array_equal(gradient(np.ones(3)), np.full(3, 2))
    with pytest.raises(co.TracingError, match="not known until"):
        co.trace(co.grad(lambda x: np.sum(co.grad(ByParity())(x))), co.Spec((size,)))
