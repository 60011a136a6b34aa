import io

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import customops as co
from tests.bridges.onnx.models import assert_same, make, single

X = np.ones((1, 1, 2, 2), np.float32)
WEIGHT = np.arange(400, dtype=np.float32).reshape(100, 1, 2, 2)


def test_one_error_lists_everything_that_is_not_supported():
    nodes = [
        helper.make_node("Mystery", ["x"], ["a"], "first", domain="com.example"),
        helper.make_node("Relu", ["a"], ["b"], "second", leak=0.1),
        helper.make_node("Resize", ["b", "", "b"], ["c"], "third", mode="area"),
        helper.make_node("Cast", ["c"], ["d"], "fourth", to=TensorProto.BFLOAT16),
        helper.make_node("Unique", ["d"], ["e"], "fifth"),
        helper.make_node("Unique", ["e"], ["y"], "sixth"),
    ]
    with pytest.raises(co.UnsupportedError) as caught:
        co.from_onnx(make(nodes, {"x": X}, ["y"]))
    assert str(caught.value).splitlines()[1:-1] == [
        "- op type com.example::Mystery is not supported: Mystery node 'first'",
        "- attribute 'leak' is not supported: Relu node 'second'",
        "- attribute mode='area' is not supported: Resize node 'third'",
        "- dtype bfloat16 is not supported: Cast node 'fourth'",
        "- op type Unique is not supported: Unique node 'fifth', Unique node 'sixth'",
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (single("Gelu", X, exact=1), "attribute 'exact'"),
        (single("ReduceSum", X, axes=[0]), "attribute 'axes'"),
        (single("Add", X, X, opset=6, broadcast=1), "opset 6"),
        (single("Relu", X, opset=1000), "opset 1000"),
        (single("ConvInteger", *[X.astype(np.uint8)] * 2, auto_pad="SAME"), "auto_pad='SAME'"),
        (single("RNN", *[X[0]] * 3, layout=2), "layout=2"),
        (single("RNN", *[X[0]] * 3, activations=["Relu"] * 3), "expected 1 activations"),
        (single("Conv", X, X, auto_pad="SAME_UPPER", strides=[1]), "for 2 axes"),
        (single("Concat", X), "attribute 'axis' is missing"),
        (single("Softmax", X, axis=1.0), "must be of type INT"),
        (single("Add", X, X.astype(np.float64)), "mix float32 and float64"),
        (single("Sqrt", X.astype(np.int32)), "cannot be int32"),
        (single("Reshape", X, [3]), "cannot reshape"),
        (single("Softmax", X, axis=4), "out of range"),
        (make([helper.make_node("Relu", ["z"], ["y"], "the_node")], {"x": X}, ["y"]), "'z'"),
    ],
)
def test_a_bad_node_is_named(model, message):
    with pytest.raises(co.CustomOpsError, match=f"{message}.*'the_node'"):
        co.from_onnx(model)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "not an ONNX model"),
        (b"PK\x03\x04", "zip archive"),
    ],
)
def test_a_file_that_is_no_model(content, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(co.SerializationError, match=message):
        co.from_onnx(tmp_path / "model.onnx")


def test_every_truncation_is_noticed():
    data = single("Add", X, X).SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(co.SerializationError, match="truncated"):
            co.from_onnx(data[:length])
    assert_same(co.from_onnx(io.BytesIO(data))(X), 2 * X)


def test_external_data(tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "weights.bin"
    onnx.save(single("Add", X, WEIGHT), path, save_as_external_data=True, location=data.name)
    assert_same(co.from_onnx(path)(X), X + WEIGHT)
    with pytest.raises(co.SerializationError, match="pass the model's path"):
        co.from_onnx(onnx.load(path, load_external_data=False))
    for content, message in ((b"1234", "is truncated"), (b"version https://git-lfs", "is a Git")):
        data.write_bytes(content)
        with pytest.raises(co.SerializationError, match=f"'weights.bin' {message}"):
            co.from_onnx(path)
    data.unlink()
    with pytest.raises(co.SerializationError, match=r"'weights\.bin' is missing"):
        co.from_onnx(path)


def test_external_data_stays_within_the_folder(tmp_path):
    model, inner = single("Add", X, WEIGHT), tmp_path / "inner"
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    inner.mkdir()
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(co.SerializationError, match="outside the model's folder"):
        co.from_onnx(inner / "model.onnx")


def test_wrong_arguments(tmp_path):
    with pytest.raises(co.InputError, match="cannot read"):
        co.from_onnx(tmp_path / "absent.onnx")
    with pytest.raises(co.InputError, match="expected a path"):
        co.from_onnx(3)
    with pytest.raises(co.InputError, match=r"the inputs are \['x'\]"):
        co.from_onnx(single("Relu", X), shapes={"z": (1,)})


def test_a_converter_of_the_users():
    node = helper.make_node("Scaled", ["x"], ["y"], "the_node", domain="tests", factor=3.0)
    model = make([node], {"x": X}, ["y"])
    co.onnx_converter("Scaled", domain="tests")(lambda x: x)
    with pytest.raises(co.UnsupportedError, match="attribute 'factor'"):
        co.from_onnx(model)
    co.onnx_converter("Scaled", domain="tests")(lambda x, *, factor: x * factor)
    assert_same(co.from_onnx(model)(X), 3 * X)
