import numpy as np
import pytest

import customops as co
from customops.ops import nn

TABLE = np.arange(1.0, 9).reshape(4, 2)
IDS = np.array([[[0, 1], [1, 3]], [[3, 1], [0, 2]]])


@pytest.mark.parametrize(
    ("padding_idx", "counts"),
    [(None, [2, 3, 1, 2]), (0, [0, 3, 1, 2]), (-1, [2, 3, 1, 0]), (-4, [0, 3, 1, 2])],
)
def test_the_padding_row_reads_as_zeros_and_gets_no_gradient(padding_idx, counts):
    counts = np.array(counts)[:, None]
    y, pullback = co.vjp(lambda table: nn.embedding(IDS, table, padding_idx), TABLE)
    assert np.array_equal(y, (TABLE * (counts > 0))[IDS])
    assert np.array_equal(pullback(np.ones_like(y))[0], np.tile(counts, 2))


@pytest.mark.parametrize("bad", [4, -1])
def test_an_id_out_of_range_raises(bad):
    graph = co.trace(lambda ids: nn.embedding(ids, TABLE, -1), co.Spec(("n",), "int64"))
    for run in (lambda ids: nn.embedding(ids, TABLE, -1), graph.compile()):
        with pytest.raises(co.IndexingError, match=rf"ids\[1\] is {bad}.*expected 0 to 3"):
            run(np.array([0, bad]))
