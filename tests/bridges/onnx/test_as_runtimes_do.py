"""Corners in which a model must give what ONNX Runtime gives."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

import customops as co
from customops.cli import main
from tests.bridges.onnx.models import assert_same, make, runtime, single


@pytest.mark.parametrize("shape", [None, (1, "n")])
@pytest.mark.parametrize(
    ("size", "scale"), [(60, 1.05), (10, 0.7), (100, 0.53), (50, 1.06), (9, 1 / 3)]
)
def test_resize_rounds_its_length_in_float32(size, scale, shape):
    x = np.arange(size, dtype="float32")[None]
    model = single("Resize", x, None, np.float32([1, scale]), mode="linear", shape=shape)
    assert_same(co.from_onnx(model)(x), runtime(model)(x))


def test_an_omitted_input_of_a_function_is_omitted_in_its_branches():
    def branch(op_type, *inputs):
        node = helper.make_node(op_type, inputs, [op_type])
        result = helper.make_tensor_value_info(op_type, onnx.TensorProto.FLOAT, None)
        return helper.make_graph([node], op_type, [], [result])

    branches = {
        "then_branch": branch("Clip", "a", "low", "high"),
        "else_branch": branch("Neg", "a"),
    }
    body = [helper.make_node("If", ["c"], ["b"], **branches)]
    opsets = [helper.make_opsetid("", 21)]
    function = helper.make_function("own", "F", ["a", "c", "low", "high"], ["b"], body, opsets)
    x = np.float32([-2, 3])
    for given, expected in [(["", "one"], [-2, 1]), (["one"], [1, 3])]:
        call = helper.make_node("F", ["x", "c", *given], ["y"], domain="own")
        inputs = {"x": x, "c": np.array(True)}
        model = make([call], inputs, ["y"], {"one": np.float32(1)}, functions=[function])
        assert_same(co.from_onnx(model)(*inputs.values()), np.float32(expected))


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("LpNormalization", {"axis": 2}),
        ("LpNormalization", {"axis": 2, "p": 1}),
        ("ReduceL2", {}),
        ("ReduceLogSum", {}),
        ("GlobalLpPool", {}),
        ("GlobalAveragePool", {}),
        ("LpPool", {"kernel_shape": [4]}),
    ],
)
def test_float16_does_not_overflow_inside_a_node(op_type, attributes):
    x = np.tile(np.float32([200, 300]), (1, 1, 200))
    expected = co.from_onnx(single(op_type, x, **attributes))(x).astype("float16")
    half = x.astype("float16")
    assert_same(co.from_onnx(single(op_type, half, **attributes))(half), expected)


X = np.arange(400, dtype="float32")


@pytest.fixture
def external(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [helper.make_node("Mul", ["x", "w"], ["h"]), helper.make_node("Add", ["h", "b"], ["y"])]
    model = make(nodes, {"x": X}, ["y"], {"w": X, "b": -X})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    np.save("x.npy", X)
    return tmp_path


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_external_data_behind_a_link_loads_on_request(link, external):
    (external / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        link(external / name, external / "snapshot" / name)
    with pytest.raises(co.SerializationError, match="follow_symlinks=True"):
        co.from_onnx("snapshot/m.onnx")
    assert_same(co.from_onnx("snapshot/m.onnx", follow_symlinks=True)(X), X * X - X)
    assert main(["inspect", "snapshot/m.onnx", "--follow-symlinks"]) == 0
    os.truncate("m.data", 2000)
    with pytest.raises(co.SerializationError, match="truncated"):
        co.from_onnx("snapshot/m.onnx", follow_symlinks=True)


@pytest.mark.parametrize(
    "command", ["convert m.onnx", "run m.onnx -i x.npy -o", "inspect m.onnx --svg"]
)
def test_no_command_overwrites_external_data(command, external, capsys):
    before = (external / "m.data").read_bytes()
    assert main([*command.split(), "./m.data"]) == 2
    assert "a file that this command reads" in capsys.readouterr().err
    assert (external / "m.data").read_bytes() == before


@pytest.mark.parametrize("place", ["op_type", "domain", "name"])
def test_control_characters_are_shown_escaped(place, tmp_path, capsys):
    model = single("Unknown", X)
    setattr(model.graph.node[0], place, "a\x1b[2J\nb")
    onnx.save(model, tmp_path / "m.onnx")
    assert main(["inspect", str(tmp_path / "m.onnx")]) == 2
    shown = capsys.readouterr().err
    assert "\x1b" not in shown and r"a\x1b[2J\nb" in shown
