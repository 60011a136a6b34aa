import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import customops as co
from customops.cli import main
from tests.graph.test_files import FIXTURE


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = co.trace(lambda x, k: (co.named(x * k, "file"), -x), co.Spec("n"), co.Spec(()))
    co.save(graph, "net.cops")
    np.save("x.npy", [1.0, 2.0])
    np.save("k=3.npy", 3.0)
    np.save("ints.npy", [1, 2])
    np.save("objects.npy", np.array([{}]))
    np.savez("both.npz", x=[1.0, 2.0], k=3.0)


def test_inspect(capsys):
    assert main(["inspect", str(FIXTURE), "--svg", "picture.svg"]) == 0
    printed = capsys.readouterr().out
    assert str(co.load(FIXTURE)) in printed and "weights: 1 array, 6 values, 24 bytes" in printed
    assert os.path.getsize("picture.svg")
    assert main(["inspect", str(FIXTURE), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["inputs"][0] == {"name": "x", "dtype": "float32", "shape": ["batch", 3]}
    assert summary["ops"]["scan"] == 1 and summary["state"][0]["name"] == "total"


@pytest.mark.parametrize(
    "inputs",
    [
        "--input x=x.npy --input k=k=3.npy",
        "-i 1=k=3.npy 0=x.npy",
        "-i both.npz",
        "-i x=both.npz k=both.npz",
    ],
)
def test_run_writes_each_output_by_name(inputs):
    assert main(["run", "net.cops", *inputs.split(), "--output", "out.npz"]) == 0
    with np.load("out.npz") as outputs:
        assert list(outputs) == ["file", "output_1"]
        assert_array_equal([outputs["file"], outputs["output_1"]], [[3, 6], [-1, -2]])


def test_run_prints_or_writes_a_single_array(capsys):
    co.save(co.trace(np.negative, co.Spec(2)), "one.cops")
    assert main(["run", "one.cops", "-i", "x.npy"]) == 0
    assert capsys.readouterr().out == "output_0: float64[2] = [-1. -2.]\n"
    assert main(["run", "one.cops", "-i", "x.npy", "-o", "y.npy"]) == 0
    assert_array_equal(np.load("y.npy"), [-1, -2])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect nothing.cops", "nothing.cops"),
        ("inspect x.npy", "not a zip"),
        ("inspect net.cops --max-bytes 10", "limit of 10"),
        ("run net.cops -i x=x.npy", "no value for ['k']"),
        ("run net.cops -i y=x.npy", "no input 'y'"),
        ("run net.cops -i x.npy", "say which"),
        ("run net.cops -i both.npz x=x.npy", "twice"),
        ("run net.cops -i x=ints.npy k=k=3.npy", "int64, expected float64"),
        ("run net.cops -i x=objects.npy", "file of numbers"),
        ("run net.cops -i x=~no_such_user/x.npy", "~no_such_user/x.npy"),
        ("run net.cops -i both.npz --ops no_such_module", "no_such_module"),
        ("inspect net.onnx --max-bytes 10", "--max-bytes applies only to a saved graph"),
        ("run net.cops -i both.npz -o out.npy", "write a .npz"),
        ("run net.cops -i both.npz -o nowhere/out.npz", "nowhere/out.npz"),
    ],
)
def test_a_wrong_call_exits_with_its_cause(command, message, capsys):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "inspect net.cops --svg ./net.cops",
        "run net.cops -i both.npz -o net.cops",
        "run net.cops -i both.npz -o both.npz",
        "run net.cops -i both.npz -o ops.py",
        "convert net.onnx net.onnx",
        "convert net.onnx ops.py",
    ],
)
def test_an_output_replaces_neither_a_source_nor_code(command, capsys):
    Path("ops.py").write_text("mine")
    Path("net.onnx").write_text("mine")
    target = Path(command.split()[-1])
    before = target.read_bytes()
    assert main(command.split()) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert target.read_bytes() == before


def test_a_name_that_the_terminal_cannot_encode(monkeypatch):
    co.save(co.trace(lambda x: co.named(-x, "\xe9"), co.Spec(2)), "one.cops")
    printed = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed, "ascii"))
    assert main(["inspect", "one.cops"]) == 0
    assert rb"\xe9" in printed.getvalue()
