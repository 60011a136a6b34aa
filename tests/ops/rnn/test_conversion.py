import itertools

import numpy as np
import pytest
import torch

import customops as co
from customops.ops import rnn
from tests.ops.nn.against_torch import close

LAYOUTS = ["mxnet", "torch", "onednn", "onnx"]


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("sizes", [{"num_layers": 3}, {"bidirectional": True}])
def test_every_pair_of_layouts_keeps_the_function(rng, cell, sizes):
    sizes = {"hidden_size": 3, **sizes}
    network, run = {"cell": cell, "input_size": 3, **sizes}, getattr(rnn, cell)
    x = rng.normal(size=(4, 2, 3))
    for source, target in itertools.product(LAYOUTS, repeat=2):
        params = rng.normal(size=rnn.param_count(source, **network))
        converted = rnn.convert(params, source, target, **network)
        assert not np.shares_memory(params, converted)
        close(
            run(x, converted, layout=target, **sizes)[0], run(x, params, layout=source, **sizes)[0]
        )
        if target != "onednn":
            assert np.array_equal(rnn.convert(converted, target, source, **network), params)


def test_unpack_names_what_torch_names():
    module = torch.nn.GRU(3, 2, num_layers=2, bidirectional=True)
    params = torch.nn.utils.parameters_to_vector(module.parameters()).detach().numpy()
    network = {"cell": "gru", "input_size": 3, "hidden_size": 2, "num_layers": 2}
    parts = rnn.unpack(params, "torch", bidirectional=True, **network)
    assert sum(part.size for part in parts.values()) == params.size
    for key, part in parts.items():
        name = f"{key.part}_l{key.layer}{'_reverse' * (key.direction == 'backward')}"
        close(part, getattr(module, name).chunk(3)["rzn".index(key.gate)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_unpack_gives_views_and_pack_undoes_it(layout):
    network = {"cell": "lstm", "input_size": 3, "hidden_size": 2, "bidirectional": True}
    params = np.arange(rnn.param_count(layout, **network), dtype="f4")
    parts = rnn.unpack(params, layout, **network)
    assert np.array_equal(rnn.pack(parts, layout, **network), params)
    assert all(np.shares_memory(part, params) for part in parts.values())
    assert parts[0, "backward", "weight_ih", "f"].shape == (2, 3)


def test_onednn_gru_has_four_biases(rng):
    w, r, (bw, br) = (
        rng.normal(size=(3, 2, 5)),
        rng.normal(size=(3, 2, 2)),
        rng.normal(size=(2, 3, 2)),
    )
    params = np.concatenate([w, r, bw, br], axis=None)
    zrn = [1, 0, 2]
    expected = [
        w[zrn].transpose(2, 0, 1),
        r[zrn].transpose(2, 0, 1),
        (bw + br)[[1, 0]],
        bw[2],
        br[2],
    ]
    converted = rnn.convert(params, "mxnet", "onednn", cell="gru", input_size=5, hidden_size=2)
    assert np.array_equal(converted, np.concatenate(expected, axis=None))


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        ("onnx", "torch", {"linear_before_reset": False}, "No weights make the two the same"),
        ("mxnet", "onnx", {"linear_before_reset": False}, "'mxnet' has only the GRU"),
        ("mxnet", "onednn", {"num_layers": 2, "bidirectional": True}, "directions never mix"),
        ("onednn", "onnx", {"num_layers": 2, "bidirectional": True}, "directions never mix"),
        ("torch", "onednn", {"num_layers": 2}, "only if input_size equals hidden_size"),
        ("torch", "onnx", {"bidirectional": True}, r"expected \(84,\).*once for each direction"),
        ("torch", "cudnn", {}, "'cudnn' is not one of"),
        ("torch", "onnx", {"cell": "rnn"}, "expected 'lstm' or 'gru'"),
    ],
)
def test_refusals(source, target, options, message):
    network = {"cell": "gru", "input_size": 3, "hidden_size": 2} | options
    with pytest.raises(co.InputError, match=message):
        rnn.convert(np.ones(42), source, target, **network)


def test_pack_loses_nothing():
    network = {"cell": "lstm", "input_size": 3, "hidden_size": 2}
    parts = rnn.unpack(np.ones(56), **network)
    with pytest.raises(co.InputError, match=r"no place for .*bias_hh"):
        rnn.pack(parts, "onednn", **network)
    with pytest.raises(co.ShapeError, match=r"expected \(2, 3\)"):
        rnn.pack({key: part.T for key, part in parts.items()}, **network)
    parts.popitem()
    with pytest.raises(co.InputError, match="is missing"):
        rnn.pack(parts, **network)
