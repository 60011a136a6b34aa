import numpy as np
import pytest
import torch

import customops as co
from customops.ops import nn
from examples import lenet
from tests.ops.nn.against_torch import close
from tests.workloads.torch_networks import lenet_logits, tensors


@pytest.fixture
def path(rng, tmp_path):
    lenet.write(tmp_path / "lenet.bin", lenet.random_weights(rng))
    return tmp_path / "lenet.bin"


def test_each_array_comes_from_its_offset(path):
    slots, weights = np.fromfile(path, "<f4"), nn.read_weights(path, lenet.CONTENTS)
    assert slots.size == 431084
    assert weights["flat_shape"].tolist() == [0, -1]
    assert np.array_equal(weights["bias2"].ravel(), slots[25520:25570])
    assert np.array_equal(weights["matrix3"], slots[25574:425574].reshape(500, 800))
    assert np.array_equal(weights["bias4"][0], slots[-10:])


@pytest.mark.parametrize("length", [0, 1724335, 1724340])
def test_a_file_of_another_length_is_explained(path, length):
    path.write_bytes(bytes(length))
    message = (
        rf"holds {length} bytes, expected 1724336 = kernel1 float32\[20, 1, 5, 5\] \(2000\) \+"
    )
    with pytest.raises(co.ShapeError, match=message):
        nn.read_weights(path, lenet.CONTENTS)


@pytest.mark.parametrize("spec", [(2, 3), co.Spec(("n", 3))])
def test_contents_must_have_known_sizes(path, spec):
    with pytest.raises(co.InputError, match="whose sizes are ints"):
        nn.read_weights(path, {"w": spec})


def test_prediction_and_training_match_torch(rng, path):
    weights = nn.read_weights(path, lenet.CONTENTS)
    flat_shape, leaves = weights.pop("flat_shape"), tensors(weights)
    images, labels = rng.random((64, 1, 28, 28), np.float32), rng.integers(0, 10, 64)
    expected = lenet_logits(leaves, torch.tensor(images))
    torch.nn.functional.cross_entropy(expected, torch.tensor(labels)).backward()

    graph = co.trace(
        lambda x: nn.softmax(lenet.logits(weights, x, flat_shape)),
        co.Spec(("batch", 1, 28, 28), "float32"),
    )
    assert graph.outputs[0].shape == ("batch", 10)
    run = graph.compile()
    for size in (64, 1):
        close(run(images[:size]), expected[:size].softmax(1), 1e-6)
    for name, gradient in co.grad(lenet.loss)(weights, images, labels).items():
        close(gradient, leaves[name].grad, 1e-4)
