import sys

import numpy as np
import onnx
import pytest

import customops as co
from customops.cli import main
from tests.bridges.onnx.models import assert_same, custom_nodes, runtime, single

X = np.array([[-1, 2]], np.float32)


def test_inspect_run_and_convert(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(single("Mul", X, X, shape=("batch", 2)), "model.onnx")
    np.save("x.npy", X)
    assert main(["inspect", "model.onnx"]) == 0
    assert "float32[batch, 2]" in capsys.readouterr().out
    assert main(["run", "model.onnx", "--input", "x=x.npy", "--output", "y.npy"]) == 0
    assert_same(np.load("y.npy"), X * X)

    assert main(["convert", "model.onnx", "model.cops"]) == 0
    assert_same(co.load("model.cops")(X), X * X)
    assert main(["convert", "model.cops", "back.onnx"]) == 0
    assert_same(runtime(onnx.load("back.onnx"))(X), X * X)
    assert main(["convert", "model.cops", "kept.onnx", "--keep", "multiply"]) == 0
    assert len(custom_nodes(onnx.load("kept.onnx"))) == 1


def test_a_failed_conversion_leaves_the_target(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(single("Unique", X), "model.onnx")
    (tmp_path / "model.cops").write_text("earlier")
    assert main(["convert", "model.onnx", "model.cops"]) == 2
    assert "Unique node 'the_node'" in capsys.readouterr().err
    assert (tmp_path / "model.cops").read_text() == "earlier"
    assert main(["convert", "a.cops", "b.cops"]) == 2


@pytest.mark.parametrize("ops", ["converters_by_path.py", "converters_by_name"])
def test_ops_may_hold_only_converters(ops, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    name = ops.removesuffix(".py")
    code = f"import customops as co\nco.onnx_converter({name!r})(lambda x: -x)"
    (tmp_path / f"{name}.py").write_text(code)
    onnx.save(single(name, X), "model.onnx")
    assert main(["convert", "model.onnx", "model.cops", "--ops", ops]) == 0
    assert_same(co.load("model.cops")(X), -X)
