import numpy as np
import pytest
import torch.nn.functional as F

import customops as co
from customops.ops import nn
from tests.ops.nn.against_torch import close, every_transform, first_order


def test_relu(rng):
    every_transform(nn.relu, F.relu, np.append(rng.normal(size=7), 0.0))
    first_order(nn.relu, F.relu, np.array(2.0))
    first_order(nn.relu, F.relu, np.array([np.nan, -np.inf, np.inf]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "longdouble"])
def test_relu_blocks_an_infinite_cotangent(dtype):
    with np.errstate(divide="ignore"):
        gradient = co.grad(lambda x: np.sum(np.sqrt(nn.relu(x))))(np.array([-1, 4], dtype))
    assert (gradient.dtype, gradient.tolist()) == (dtype, [0, 0.25])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_softmax(rng, name, axis):
    x = rng.normal(size=(2, 3, 4))
    pair = (lambda x: getattr(nn, name)(x, axis)), (lambda x: getattr(F, name)(x, axis))
    every_transform(*pair, x)
    first_order(*pair, 1e4 * x)
    x[0, 0, 0] = -np.inf
    first_order(*pair, x)


def test_a_masked_entry_gets_no_gradient():
    def first(x):
        return nn.softmax(np.where([True, True, False], x, -np.inf))[0]

    x = np.array([0.0, 0, 1000])
    close(co.grad(first)(x), [0.25, -0.25, 0])
    close(co.hessian(first)(x), np.zeros((3, 3)))


@pytest.mark.filterwarnings("error")
def test_softmax_at_the_ends_of_the_range():
    top = np.finfo("f4").max
    assert nn.softmax(np.array([top, -top, top])).tolist() == [0.5, 0, 0.5]
    assert nn.softmax(np.array([0, 255], "u1"))[1] == 1
    assert nn.log_softmax(np.ones((2, 0))).shape == (2, 0)


def test_bad_input():
    with pytest.raises(co.IndexingError, match="axis 2 is out of range"):
        nn.softmax(np.ones((2, 2)), 2)
    for function in (nn.relu, nn.softmax):
        with pytest.raises(co.InputError, match="expected real"):
            function(np.ones(2, complex))
