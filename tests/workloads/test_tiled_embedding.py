import numpy as np
import pytest
import torch

import customops as co
from examples import tiled_embedding
from tests.workloads.torch_networks import tensors, tiled_embedding_loss


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)])
def test_value_and_gradients_match_torch(rng, dtype, tolerance):
    params, *data = tiled_embedding.random_problem(rng, dtype)
    leaves = tensors(params)
    expected = tiled_embedding_loss(leaves, *map(torch.tensor, data))
    expected.backward()
    value, grads = co.value_and_grad(tiled_embedding.loss)(params, *data)
    np.testing.assert_allclose(value, expected.item(), rtol=tolerance)
    for name, leaf in leaves.items():
        assert grads[name].dtype == dtype
        error = np.linalg.norm(grads[name] - leaf.grad.numpy())
        assert error <= 10 * tolerance * leaf.grad.norm().item()


def test_the_tile_alone():
    gradient = co.grad(lambda x: np.sum(np.tile(x, (100, 1, 2, 2))))(np.ones((6, 14, 14)))
    assert np.array_equal(gradient, np.full((6, 14, 14), 400))


def test_a_mistake_raises_at_its_own_call(rng):
    params, context, queries, targets = tiled_embedding.random_problem(rng)
    with pytest.raises(co.ShapeError, match="has 11 channels") as caught:
        co.grad(tiled_embedding.loss)(params, context[:2], queries[:2, :5], targets[:2])
    assert "predict" in [entry.name for entry in caught.traceback]
