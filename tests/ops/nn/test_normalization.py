import numpy as np
import pytest
import torch
import torch.nn.functional as F

import customops as co
from customops.ops import nn
from tests.ops.nn.against_torch import close, every_transform, first_order


@pytest.mark.parametrize("shape", [(4,), (3, 4), (2, 3, 4)])
def test_layer_norm(rng, shape):
    x, (weight, bias) = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, *shape))
    every_transform(
        lambda x, w, b: nn.layer_norm(x, shape, w, b, 0.01),
        lambda x, w, b: F.layer_norm(x, shape, w, b, 0.01),
        *(x, weight, bias),
    )
    first_order(lambda x: nn.layer_norm(x, shape), lambda x: F.layer_norm(x, shape), x)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4), (2, 3, 2, 2, 2)])
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(rng, shape, training):
    running = rng.normal(size=3), rng.uniform(0.5, 2, 3)
    every_transform(
        lambda x, w, b: nn.batch_norm(x, *running, w, b, training),
        lambda x, w, b: F.batch_norm(x, *map(torch.tensor, running), w, b, training),
        *(rng.normal(size=shape), *rng.normal(size=(2, 3))),
    )


def test_given_statistics_have_gradients(rng):
    every_transform(
        lambda x, mean, var, w: nn.batch_norm(x, mean, var, w),
        lambda x, mean, var, w: (x - mean) / (var + 1e-5).sqrt() * w,
        *(rng.normal(size=(4, 3)), rng.normal(size=3), *rng.uniform(0.5, 2, (2, 3))),
    )


def test_running_statistics_are_returned_and_not_changed(rng):
    x, mean, var = rng.normal(size=(4, 3, 2)), np.zeros(3), np.ones(3)
    theirs = torch.tensor(mean), torch.tensor(var)
    y = F.batch_norm(torch.tensor(x), *theirs, training=True, momentum=0.3)
    results = nn.batch_norm(x, mean, var, training=True, momentum=0.3, return_stats=True)
    for actual, expected in zip(results, (y, *theirs), strict=True):
        close(actual, expected)
    assert (mean.tolist(), var.tolist()) == ([0] * 3, [1] * 3)
    close(nn.batch_norm(x), y)


def test_a_large_mean_does_not_swamp_the_variance():
    x = np.array([[9999, 10001]], "f4")
    y = nn.layer_norm(x, 2, eps=0)
    assert (y.dtype, y.tolist()) == ("f4", [[-1, 1]])
    assert nn.batch_norm(x.T, eps=0).tolist() == [[-1], [1]]
    assert nn.layer_norm(np.array([-1000, 1000], "f2"), 2).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.layer_norm(x, 2), "does not end in normalized_shape"),
        (lambda x: nn.layer_norm(x, 3, np.ones(1)), r"weight has shape \(1,\), expected \(3,\)"),
        (lambda x: nn.layer_norm(x, 3, eps=-1), "eps must be"),
        (lambda x: nn.batch_norm(x, np.ones(2), np.ones(3)), "running_mean has shape"),
        (lambda x: nn.batch_norm(x, np.ones(3), -np.ones(3)), "never negative"),
        (lambda x: nn.batch_norm(x, np.ones(3)), "both running_mean and running_var"),
        (lambda x: nn.batch_norm(x, return_stats=True), "both running_mean and running_var"),
        (lambda x: nn.batch_norm(x[:1], training=True), "one value for each channel"),
        (lambda x: nn.batch_norm(x[0]), r"expected \(batch, channels"),
    ],
)
def test_bad_input_raises_at_the_call(call, message):
    with pytest.raises(co.InputError, match=message):
        call(np.ones((2, 3)))
