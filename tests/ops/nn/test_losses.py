import numpy as np
import pytest
import torch
import torch.nn.functional as F

import customops as co
from customops.ops import nn
from tests.ops.nn.against_torch import close, every_transform, first_order


@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 4, 3, 2)])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_matches_torch(rng, shape, reduction, smoothing, weighted):
    axis = min(1, len(shape) - 1)
    logits = rng.normal(size=shape)
    labels = np.array(rng.integers(0, 4, shape[:axis] + shape[axis + 1 :]))
    labels.reshape(-1)[1::3] = -100
    weight = rng.uniform(0.5, 2, 4) if weighted else None
    twin = torch.tensor(weight) if weighted else None
    options = {"reduction": reduction, "label_smoothing": smoothing}
    first_order(
        lambda x: nn.cross_entropy(x, labels, weight, **options),
        lambda x: F.cross_entropy(x, torch.tensor(labels), twin, **options),
        logits,
    )
    first_order(
        lambda x, p: nn.cross_entropy(x, p, weight, **options),
        lambda x, p: F.cross_entropy(x, p, twin, **options),
        *(logits, nn.softmax(rng.normal(size=shape), axis)),
    )


def test_every_transform(rng):
    labels = np.array([2, 0, 1, 1])
    every_transform(
        lambda x: nn.cross_entropy(x, labels, ignore_index=0),
        lambda x: F.cross_entropy(x, torch.tensor(labels), ignore_index=0),
        rng.normal(size=(4, 3)),
    )


def test_vmap_over_labels(rng):
    logits, labels = rng.normal(size=(4, 3)), rng.integers(0, 3, (5, 4))
    gradient = co.grad(nn.cross_entropy)
    expected = np.stack([gradient(logits, row) for row in labels])
    close(co.vmap(gradient, (None, 0))(logits, labels), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("target", [np.array([1]), np.array([[0.0, 1, 0]])])
def test_large_and_masked_logits(target):
    logits = np.array([[1e4, -1e4, -np.inf]], "f4")
    loss, gradient = co.value_and_grad(nn.cross_entropy)(logits, target)
    assert (loss.dtype, loss, gradient.tolist()) == ("f4", 2e4, [[1, -1, 0]])


@pytest.mark.filterwarnings("error")
def test_an_ignored_example_may_be_masked_whole():
    logits = np.array([[0.0, 0], [-np.inf, -np.inf]])
    loss, gradient = co.value_and_grad(nn.cross_entropy)(logits, np.array([0, -100]))
    close(loss, np.log(2))
    close(gradient, [[-0.5, 0.5], [0, 0]])


def test_narrow_labels(rng):
    logits = rng.normal(size=(2, 300))
    close(nn.cross_entropy(logits, np.array([156, 0], "u1")), nn.cross_entropy(logits, [156, 0]))


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ([0, 3], {}, r"labels\[1\] is 3, which is out of range for 3 classes"),
        ([-1, 0], {}, r"labels\[0\] is -1"),
        ([0], {}, r"has shape \(1,\), expected \(2,\)"),
        ([0.0, 1.0], {}, "integer labels have shape"),
        ([True, False], {}, "must be integers"),
        ([0, 1], {"weight": np.ones(2)}, "one for each class"),
        ([0, 1], {"reduction": "avg"}, "'mean', 'sum' or 'none'"),
        ([0, 1], {"label_smoothing": 2}, "from 0 to 1"),
        (np.full((2, 3), 1 / 3), {"ignore_index": 1}, "ignore_index=1 needs integer labels"),
    ],
)
def test_bad_input_raises_at_the_call(target, options, message):
    with pytest.raises(co.InputError, match=message):
        nn.cross_entropy(np.ones((2, 3)), target, **options)


def test_a_confident_prediction_keeps_its_small_loss():
    logits, small = np.array([0, -20], "f4"), np.exp(-20.0)
    loss, gradient = co.value_and_grad(nn.cross_entropy)(logits, 0)
    np.testing.assert_allclose([loss, *gradient], [small, -small, small], rtol=1e-6)
    np.testing.assert_allclose(nn.log_softmax(logits), [-small, -20], rtol=1e-6)
