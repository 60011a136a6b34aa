"""Every layer in a graph with named sizes: its value, its derivatives, saved, and on JAX."""

import numpy as np
import pytest

import customops as co
from customops.ops import nn, rnn
from tests.ops.nn.against_torch import close

IMAGE = ("n", 4, "h", "w")
SEQUENCE = ("n", "h", 3)
SIZES = [{"n": 2, "h": 7, "w": 8}, {"n": 3, "h": 8, "w": 6}]
UNEVEN = ((1, 0), (1, 2))


def labels(x):
    return np.argmin(np.sin(9 * x), axis=1)


def running(x, v):
    y, mean, var = nn.batch_norm(x, np.zeros(4), np.ones(4), v, v, True, return_stats=True)
    return y, mean + var


LAYERS = {
    "conv": (
        lambda x, w, b: nn.conv(x, w, b, (2, 3), UNEVEN, (1, 2), 2),
        IMAGE,
        (6, 2, 3, 2),
        (6,),
    ),
    "conv_transpose": (
        lambda x, w: nn.conv_transpose(x, w, None, (2, 1), UNEVEN, (1, 2), 2, 1),
        *(IMAGE, (4, 1, 3, 2)),
    ),
    "max_pool": (lambda x: nn.max_pool(x, 3, 2, UNEVEN, (2, 1), True), IMAGE),
    "global_max_pool": (lambda x: nn.max_pool(x, x.shape[2:]), IMAGE),
    "avg_pool": (lambda x: nn.avg_pool(x, 3, 2, UNEVEN, True, False), IMAGE),
    "global_avg_pool": (lambda x: nn.avg_pool(x, x.shape[2:]), IMAGE),
    "activations": (lambda x: nn.softmax(nn.relu(x), 2) * nn.log_softmax(x), IMAGE),
    "cross_entropy": (
        lambda x, w: nn.cross_entropy(x, labels(x), w * w, ignore_index=1, label_smoothing=0.1),
        *(("n", "h", "w"), ("h",)),
    ),
    "soft_cross_entropy": (lambda x: nn.cross_entropy(x, x * x, label_smoothing=0.1), IMAGE),
    "batch_norm": (lambda x, v: nn.batch_norm(x, v, 1 + v * v), IMAGE, (4,)),
    "batch_norm_training": (lambda x, v: running(x, v)[0], IMAGE, (4,)),
    "running_statistics": (lambda x, v: running(x, v)[1] * v, IMAGE, (4,)),
    "layer_norm": (lambda x, w: nn.layer_norm(x, x.shape[2:], w), IMAGE, ("h", "w")),
    "embedding": (lambda x, w: nn.embedding(labels(x), w, -1), ("n", "h", "w"), ("h", 2)),
    "lstm": (lambda x, p: rnn.lstm(x, p, hidden_size=2, bidirectional=True)[0], SEQUENCE, (112,)),
    "gru": (lambda x, p: rnn.gru(x, p, hidden_size=2, num_layers=2)[1], SEQUENCE, (78,)),
}


def with_derivatives(layer, second=True):
    def run(*inputs):
        every = tuple(range(len(inputs)))
        gradient = co.grad(lambda *xs: np.sum(np.sin(layer(*xs))), every)
        if not second:
            return layer(*inputs), *gradient(*inputs)
        gradients, curvature = co.jvp(gradient, inputs, inputs)
        return layer(*inputs), *gradients, *curvature

    return run


def random_inputs(rng, shapes, sizes):
    return [rng.normal(0, 0.7, [sizes.get(size, size) for size in shape]) for shape in shapes]


@pytest.mark.parametrize("name", LAYERS)
def test_named_sizes(rng, tmp_path, name):
    layer, *shapes = LAYERS[name]
    function = with_derivatives(layer)
    co.save(co.trace(function, *map(co.Spec, shapes)), tmp_path / "layer.cops")
    graph = co.load(tmp_path / "layer.cops")
    run = graph.compile()
    for sizes in SIZES:
        inputs = random_inputs(rng, shapes, sizes)
        for actual, expected, output in zip(
            run(*inputs), function(*inputs), graph.outputs, strict=True
        ):
            close(actual, expected)
            assert actual.shape == tuple(co.dims.substitute(size, sizes) for size in output.shape)


@pytest.mark.parametrize("name", [name for name in LAYERS if name not in ("lstm", "gru")])
def test_a_traced_gradient_has_no_opaque_node(name):
    layer, *shapes = LAYERS[name]
    graph = co.trace(with_derivatives(layer), *map(co.Spec, shapes))
    assert not {"pullback", "pushforward"} & {node.op_name for node in graph.ordered_ops()}


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_a_recurrent_gradient_is_one_node_for_any_number_of_steps(name):
    layer, *shapes = LAYERS[name]
    graph = co.trace(co.grad(lambda *xs: np.sum(layer(*xs)), 1), *map(co.Spec, shapes))
    assert [node.op_name for node in graph.ordered_ops()].count("rnn.gradient") == 1


@pytest.mark.parametrize("name", LAYERS)
def test_the_jax_back_end(rng, jax64, name):
    layer, *shapes = LAYERS[name]
    function, inputs = with_derivatives(layer, second=False), random_inputs(rng, shapes, SIZES[0])
    run = co.trace(function, *map(co.Spec, shapes)).compile(backend="jax")
    for actual, expected in zip(run(*inputs), function(*inputs), strict=True):
        close(actual, expected, 1e-9)
