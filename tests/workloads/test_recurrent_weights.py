"""MXNet's weights, converted, give MXNet's results in the other frameworks themselves."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

from customops.ops import rnn
from tests.ops.nn.against_torch import close
from tests.ops.rnn.test_recurrent import STATES, golden

KINDS = ["l1_uni", "l2_bi", "l3_uni"]


def onnx_layer(cell, x, params, states, **attributes):
    """One node in ONNX Runtime, with W, R and B cut from the flat vector in that order."""
    (directions, _, size), rows = states[0].shape, {"lstm": 4, "gru": 3}[cell] * states[0].shape[2]
    w, r, b = np.split(params, np.cumsum([x.shape[2], size]) * directions * rows)
    feed = {"x": x, "w": w.reshape(directions, rows, -1), "r": r.reshape(directions, rows, -1)}
    feed |= {"b": b.reshape(directions, -1), **dict(zip("hc", states, strict=False))}
    names = ["x", "w", "r", "b", "", *STATES[cell]]
    attributes["direction"] = "bidirectional" if directions == 2 else "forward"
    node = helper.make_node(cell.upper(), names, ["y"], hidden_size=size, **attributes)
    *inputs, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in [*feed, "y"])
    model = helper.make_model(
        helper.make_graph([node], "layer", inputs, [y]),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (y,) = session.run(None, {name: value.astype("f4") for name, value in feed.items()})
    return y.swapaxes(1, 2).reshape(*x.shape[:2], -1)


@pytest.mark.parametrize("cell", STATES)
@pytest.mark.parametrize("kind", KINDS)
def test_in_torch(cell, kind):
    data, sizes = golden(cell, kind)
    params = rnn.convert(data["params"], "mxnet", "torch", cell=cell, input_size=3, **sizes)
    module = getattr(torch.nn, cell.upper())(3, **sizes).double()
    torch.nn.utils.vector_to_parameters(torch.tensor(params), module.parameters())
    states = tuple(torch.tensor(data[f"{state}0"]) for state in STATES[cell])
    close(data["y"], module(torch.tensor(data["x"]), states if states[1:] else states[0])[0])


@pytest.mark.parametrize("cell", STATES)
@pytest.mark.parametrize("kind", KINDS)
def test_in_onnx_runtime(cell, kind):
    data, sizes = golden(cell, kind)
    network = {"cell": cell, "input_size": 3, **sizes}
    params = rnn.convert(data["params"], "mxnet", "onnx", **network)
    layers = rnn.split_layers(params, "onnx", **network)
    assert np.array_equal(np.concatenate(layers), params)
    x, attributes = data["x"], {"linear_before_reset": 1} if cell == "gru" else {}
    states = (np.split(data[f"{state}0"], len(layers)) for state in STATES[cell])
    for own, *initial in zip(layers, *states, strict=True):
        x = onnx_layer(cell, x, own, initial, **attributes)
    close(x, data["y"], 1e-5)


def test_the_default_gru_of_onnx_runtime(rng):
    x, params, h0 = rng.normal(size=(5, 2, 3)), rng.normal(size=216), rng.normal(size=(2, 2, 4))
    options = {"hidden_size": 4, "bidirectional": True, "linear_before_reset": False}
    close(
        rnn.gru(x, params, h0, layout="onnx", **options)[0],
        onnx_layer("gru", x, params, [h0]),
        1e-5,
    )


@pytest.mark.parametrize("cell", STATES)
@pytest.mark.parametrize("kind", KINDS)
def test_layer_by_layer_in_the_onednn_layout(cell, kind):
    data, sizes = golden(cell, kind)
    layers = rnn.split_layers(data["params"], "mxnet", cell=cell, input_size=3, **sizes)
    x, sizes["num_layers"] = data["x"], 1
    states = (np.split(data[f"{state}0"], len(layers)) for state in STATES[cell])
    for own, *initial in zip(layers, *states, strict=True):
        own = rnn.convert(own, "mxnet", "onednn", cell=cell, input_size=x.shape[2], **sizes)
        x = getattr(rnn, cell)(x, own, *initial, layout="onednn", **sizes)[0]
    close(x, data["y"])
