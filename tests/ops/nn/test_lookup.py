import numpy as np
import pytest
import torch
import torch.nn.functional as F

import customops as co
from customops.ops import nn
from tests.ops.nn.against_torch import close, every_transform


@pytest.mark.parametrize("shape", [(), (7,), (2, 3, 2)])
@pytest.mark.parametrize("padding_idx", [None, 0, -1])
def test_every_transform(rng, shape, padding_idx):
    ids = np.array(rng.integers(0, 4, shape))
    mask = torch.ones(4, 1)
    if padding_idx is not None:
        mask[padding_idx] = 0
    every_transform(
        lambda w: nn.embedding(ids, w, padding_idx),
        lambda w: F.embedding(torch.tensor(ids), w * mask),
        rng.normal(size=(4, 3)),
    )


@pytest.mark.parametrize("axes", [(0, None), (0, 0)])
def test_vmap_over_ids(rng, axes):
    ids, tables = rng.integers(0, 4, (3, 5)), rng.normal(size=(3, 4, 2))
    f = co.grad(lambda ids, w: np.sum(np.sin(nn.embedding(ids, w, 1))), 1)
    expected = np.stack([f(ids[i], tables[0 if axes[1] is None else i]) for i in range(3)])
    close(co.vmap(f, axes)(ids, tables[0] if axes[1] is None else tables), expected)


def test_nested_vmap_over_tables_then_ids(rng):
    ids, tables = rng.integers(0, 4, (5, 2)), rng.normal(size=(3, 4, 2))
    y = co.vmap(co.vmap(nn.embedding, (None, 0)), (0, None))(ids, tables)
    close(y, tables[:, ids].swapaxes(0, 1))


def test_vmap_does_not_read_a_neighbours_table():
    with pytest.raises(co.IndexingError, match="is 4"):
        co.vmap(nn.embedding)(np.array([4, 0]), np.ones((2, 4, 3)))


def test_narrow_ids_do_not_overflow():
    ids = np.array([255, 255], "u1")
    gradient = co.grad(lambda w: np.sum(nn.embedding(ids, w, -1)))(np.ones((300, 2)))
    assert (gradient[255].tolist(), gradient.sum()) == ([2, 2], 4)


@pytest.mark.parametrize(
    ("ids", "shape", "padding_idx", "message"),
    [
        ([0.0], (4, 2), None, "must be integers"),
        ([0], (4,), None, r"expected \(rows, width\)"),
        ([0], (4, 2), 4, "padding_idx is 4"),
        ([0], (4, 2), -5, "padding_idx is -5"),
    ],
)
def test_bad_input_raises_at_the_call(ids, shape, padding_idx, message):
    with pytest.raises(co.InputError, match=message):
        nn.embedding(ids, np.ones(shape), padding_idx)
