"""What commit 5b11c62 pickled still opens, although its classes have moved."""

import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import torch

import customops as co

PATH = Path(__file__).with_name("fixtures") / "released_pickles.zip"
with zipfile.ZipFile(PATH) as archive:
    PICKLES = {name: archive.read(name) for name in archive.namelist()}
X = np.array([2.0, -1.0, 3.0])


def test_every_op_opens_as_its_registered_class():
    ops = {name[3:]: pickle.loads(data) for name, data in PICKLES.items() if name[:3] == "op "}
    assert len(ops) > 200
    assert [name for name, op in ops.items() if type(op) is not co.get(name)] == []
    assert [name for name, op in ops.items() if pickle.loads(pickle.dumps(op)) != op] == []


@pytest.mark.parametrize("name", ["graph", "compiled"])
def test_a_graph_runs(name):
    assert pickle.loads(PICKLES[name])(X) == pytest.approx(3 * np.sin(4))


@pytest.mark.parametrize(
    ("name", "gradient"),
    [
        ("torch op", 1 / np.cosh(X) ** 2),
        ("torch graph", [12 * np.cos(4), 0, np.sin(4)]),
        ("torch function", scipy.special.i1(X)),
    ],
)
def test_a_module_trains(name, gradient):
    x = torch.tensor(X, requires_grad=True)
    pickle.loads(PICKLES[name])(x).sum().backward()
    np.testing.assert_allclose(x.grad, gradient)


def test_settings_and_reports_open():
    assert pickle.loads(PICKLES["checks"]) == co.Checks({"x": co.domains.positive})
    assert "passed" in str(pickle.loads(PICKLES["report"]))


@pytest.mark.parametrize("name", ["op multiply", "op linalg.svd", "op scan", "graph"])
def test_a_pickle_opens_before_anything_is_imported(name):
    code = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", code], input=PICKLES[name], check=True, timeout=60)


def test_a_built_in_op_is_pickled_by_name_alone():
    data = pickle.dumps(co.create("multiply"))
    assert b"multiply" in data and b"customops." not in data
