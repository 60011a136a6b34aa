import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from tests.graph.ops import Positives, Softplus, op_names, reloaded


def layers(x, activation, w):
    z1 = co.named(x @ w, "z1")
    z2 = co.named(co.named(activation(z1), "a1") @ w, "z2")
    return co.named(co.named(activation(z2), "a2") + 1, "y")


@pytest.fixture
def w(rng):
    return rng.normal(size=(3, 3))


@pytest.fixture
def x(rng):
    return rng.normal(size=(2, 3))


@pytest.fixture
def net(w):
    return co.trace(lambda x: layers(x, np.tanh, co.constant(w, name="w")), co.Spec(("n", 3)))


def test_editing_a_loaded_pose_network(rng):
    torch = pytest.importorskip("torch")
    shapes = [(4, 3, 3, 3), (6, 4, 1, 1), (3, 4, 1, 1)]
    trunk, to_fields, to_heat = (rng.normal(size=shape) for shape in shapes)

    def pose(image):
        features = co.ops.nn.relu(co.ops.nn.conv(image, trunk, stride=2, padding=1))
        return co.ops.nn.conv(features, to_fields), co.ops.nn.conv(features, to_heat)

    loaded = reloaded(co.trace(pose, co.Spec((1, 3, 8, 8))))
    heat, fields = sorted(loaded.outputs, key=lambda y: y.shape[1])
    heat, fields = co.named(heat, "heatmaps"), co.named(fields, "pafs")
    pooled = co.named(co.ops.nn.max_pool(heat, 5, stride=1, padding=2), "pooled")
    edited = co.Graph([heat, fields, pooled], loaded.inputs).reshape({"image": (1, 3, 11, 14)})

    assert [(y.name, y.shape[1:]) for y in edited.outputs] == [
        ("heatmaps", (3, 6, 7)),
        ("pafs", (6, 6, 7)),
        ("pooled", (3, 6, 7)),
    ]
    assert len(edited.nodes) == len(loaded.nodes) + 1
    assert [y.name for y in loaded.outputs] == ["", ""]
    image, functional = rng.normal(size=(1, 3, 11, 14)), torch.nn.functional
    features = functional.conv2d(torch.tensor(image), torch.tensor(trunk), stride=2, padding=1)
    expected = functional.conv2d(features.relu(), torch.tensor(to_heat))
    got = edited.compile()(image)
    assert_allclose(got[0], expected, atol=1e-12)
    assert_allclose(got[2], functional.max_pool2d(expected, 5, 1, 2), atol=1e-12)


def test_cutting_at_inner_tensors(net, x, w):
    head, tail = co.Graph(net["a1"], net.inputs), co.Graph(net.outputs, [net["a1"]])
    assert op_names(tail)[0] == "parameter" and tail.inputs[0].name == "a1" and "z1" not in tail
    assert_allclose(tail(head(x)), net(x))
    assert_allclose(co.Graph(net.outputs, [net["x"], net["w"]])(x, -w), layers(x, np.tanh, -w))
    assert_allclose(tail.replace({net["a2"]: tail["z2"]})(x), x @ w + 1)


@pytest.mark.parametrize(
    "inner",
    [lambda x: x[::2, 0], lambda x: x.ravel(), lambda x: np.concatenate([x[0], x[:, 0]])],
)
def test_a_cut_whose_size_is_an_expression(inner, x):
    def f(x):
        h = co.named(inner(x), "h")
        return h * h.shape[0]

    graph = co.trace(f, co.Spec(("n", "m")))
    tail = reloaded(co.Graph(graph.outputs, [graph["h"]]))
    assert_array_equal(tail(inner(x)), f(x))


def test_cutting_one_of_several_outputs():
    x = co.parameter(2)
    a, b = x
    assert co.Graph(a - b, [x, a])([1, 2], 10) == 8


def test_a_tensor_can_get_a_second_name(net, x):
    graph = co.Graph([net["y"], co.named(net["y"], "copy")], net.inputs)
    assert [y.name for y in reloaded(graph).outputs] == ["y", "copy"]
    assert_array_equal(*graph(x))


def test_reshape_binds_names_in_every_input():
    graph = co.trace(lambda x, y: np.mean(x * y) / x.shape[0], co.Spec("n"), co.Spec("n"))
    for key in ("x", 0, graph.inputs[0]):
        fixed = graph.reshape({key: (4,)})
        assert [x.shape for x in fixed.inputs] == [(4,), (4,)]
        assert fixed(np.ones(4), np.ones(4)) == 0.25
    assert graph.inputs[0].shape == ("n",)


@pytest.mark.parametrize(
    "f",
    [
        *(np.mean, np.var, np.std, np.ravel, np.ones_like, np.cumsum, np.flip, np.sort, np.average),
        *(np.tril, np.diff, np.linalg.norm, np.trace, np.argmax, np.nanmean),
        lambda x: np.mean(x, axis=1),
        lambda x: np.roll(x, 1, axis=1),
        lambda x: np.tile(x, (2, 1)),
        lambda x: np.pad(x, 1),
        lambda x: np.expand_dims(x, 1),
        lambda x: x[-1, 1:],
        lambda x: x[:, None, ::-1],
        lambda x: x[:, [-1, 0]],
        lambda x: x.T @ x,
        lambda x: co.ops.nn.softmax(x),
        lambda x: co.scan(lambda c, row: (c + np.mean(row), row * c), 0.0, x)[1],
        lambda x: co.cond(x[0, 0] > 0, np.mean, np.max, x),
    ],
)
def test_a_graph_of_fixed_sizes_is_right_at_other_sizes(f, rng):
    graph = co.trace(lambda x: f(x), co.Spec((2, 3)))
    x = rng.normal(size=(4, 5))
    assert_allclose(graph.reshape({"x": x.shape})(x), f(x), strict=True)
    assert_allclose(graph.reshape({"x": ("n", None)})(x), f(x), strict=True)


def test_a_derivative_of_fixed_sizes_is_not_reshaped():
    grad = co.grad(lambda x: np.mean(x))
    with pytest.raises(co.ShapeError, match="traced at fixed sizes"):
        reloaded(co.trace(grad, co.Spec(2))).reshape({"x": (4,)})
    assert_array_equal(co.trace(grad, co.Spec("n")).reshape({"x": (4,)})(np.ones(4)), [0.25] * 4)


def test_a_name_that_the_graph_relies_on_stays_one_size():
    specs, shapes = (co.Spec("n"), co.Spec("n")), {"x": (1,), "y": (4,)}
    assert co.trace(lambda x, y: x * y, *specs).reshape(shapes).outputs[0].shape == (4,)
    with pytest.raises(co.ShapeError, match="'n' becomes both 1 and 4"):
        co.trace(co.grad(lambda x, y: np.sum(x * y)), *specs).reshape(shapes)


def test_a_wrong_reshape_names_the_cause(net):
    for shapes, message in [
        ({"q": (1, 3)}, r"'q' is not an input.*\['x'\]"),
        ({"y": (1, 3)}, "'y' is not an input"),
        ({"x": (3,)}, "takes 2 sizes"),
        ({"x": (2, 4)}, r"user_matmul node 'z1' on \(float64\[2, 4\]"),
        ({"x": (-1, 3)}, "at least 0"),
        ([(1, 3)], "expected a dict"),
    ]:
        with pytest.raises(co.InputError, match=message):
            net.reshape(shapes)


def test_replacing_every_activation_with_a_user_op(net, x, w):
    op = Softplus(2.0)
    activations = [node for node in net.ordered_ops() if node.op_name == "tanh"]
    for replacements in (
        {net["a1"]: op(net["z1"]), net["a2"]: op(net["z2"])},
        {"a2": op, "a1": op},
        dict.fromkeys(activations, op),
    ):
        edited = net.replace(replacements)
        assert "tanh" not in op_names(edited) and edited["a2"].node.op == op
        assert_allclose(edited(x), layers(x, op, w))
    assert_allclose(net(x), layers(x, np.tanh, w))


def test_a_replacement_may_be_built_on_what_it_replaces(net, x, w):
    edited = net.replace({net["a1"]: 2 * net["a1"], net["a2"]: 2 * net["a2"], "y": -net["y"]})
    assert_allclose(edited(x), -layers(x, lambda z: 2 * np.tanh(z), w))
    assert edited.outputs[0].name == "y"
    scaled = net.replace({"x": net["x"] / 2, "w": net["w"] * 3})
    assert_allclose(scaled(x, weights={"w": -w}), layers(x / 2, np.tanh, -3 * w))


def test_everything_downstream_is_inferred_again(net):
    edited = net.replace({"a2": np.sum(net["z2"], axis=1).astype("complex128")})
    assert (edited["y"].shape, edited["y"].dtype) == (("n",), "complex128")
    with pytest.raises(co.ShapeError, match="node 'z2'"):
        net.replace({"a1": net["z1"][:, :2]})


def test_replacing_inputs_and_weights(net, x, w):
    pixels = co.parameter(("m", 3), "uint8", name="pixels")
    edited = net.replace({"x": pixels / 255})
    assert [x.name for x in edited.inputs] == ["pixels"] and edited["y"].shape == ("m", 3)
    assert_allclose(edited(np.full((1, 3), 255, "uint8")), net(np.ones((1, 3))))
    assert_allclose(net.replace({"x": x})(), net(x))
    assert_array_equal(net.replace({"w": -w}).weights["w"], -w)
    assert_allclose(net.replace({"w": co.parameter((3, 3))})(x, -w), layers(x, np.tanh, -w))


def test_sizes_follow_a_replaced_input():
    graph = co.trace(lambda x: x.shape[0] * x, co.Spec("n"))
    assert_array_equal(graph.replace({"x": co.parameter("m")[1:]})(np.ones(3)), [2, 2])


def test_a_measured_size_follows_the_replacement():
    def f(x):
        return x * co.named(Positives()(co.named(x + 0, "h")), "kept").shape[0]

    graph = co.trace(f, co.Spec(3))
    x = np.array([1.0, -1, -2])
    assert_array_equal(graph.replace({"h": -graph["x"]})(x), 2 * x)
    assert_array_equal(graph.replace({"kept": graph["h"]})(x), 3 * x)


def test_a_wrong_replacement_names_the_cause(net):
    for replacements, message in [
        ({"a1": net["y"]}, "cycle"),
        ({co.parameter(2): net["x"]}, "not part of this graph"),
        ({"q": net["x"]}, "no Tensor named 'q'"),
        ({"x": Softplus()}, "not the call of an op"),
        ({"a1": "z1"}, "expected numbers"),
    ]:
        with pytest.raises(co.InputError, match=message):
            net.replace(replacements)


def test_an_op_whose_derivative_was_traced_is_not_replaced():
    def step(x):
        value, slope = co.value_and_grad(lambda x: co.named(np.sin(x), "h"))(x)
        return value, co.named(np.tanh(slope), "clipped")

    graph = co.trace(step, co.Spec(()))
    with pytest.raises(co.InputError, match="Edit first"):
        graph.replace({"h": Softplus()})
    assert_allclose(graph.replace({"clipped": co.create("exp")})(2.0)[1], np.exp(np.cos(2.0)))
    assert_allclose(graph.replace({"x": 2 * graph["x"]})(1.0), graph(2.0))
