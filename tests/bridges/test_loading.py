"""What the bridges take, what they import, and what needs a process of its own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import customops as co
from customops.bridges import states
from tests.bridges import zoo

bridges = pytest.mark.parametrize("bridge", [co.to_jax, co.to_torch])


def python(*arguments):
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, *arguments], cwd=root, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_naming_a_bridge_imports_no_framework():
    code = "import sys, customops as co; co.to_jax, co.to_torch; print(*sys.modules)"
    assert not {"jax", "torch", "onnx", "scipy"} & set(python("-c", code).split())


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(co.MissingExtraError, match=r'pip install "\.\[torch\]"'):
        co.to_torch(zoo.Softplus())
    with pytest.raises(co.MissingExtraError, match=r'pip install "\.\[onnx\]"'):
        co.bridges.from_onnx("model.onnx")


@bridges
def test_a_class_or_a_name_is_refused(bridge):
    with pytest.raises(co.InputError, match=r"Make an instance.*Softplus\(\)"):
        bridge(zoo.Softplus)
    with pytest.raises(co.InputError, match=r"co\.create"):
        bridge("sin")


@bridges
def test_an_op_that_cannot_infer_its_outputs_raises_and_names_the_hook(bridge):
    class Bare(co.UserFunction):
        def forward(self, ctx, x):
            return x

    with pytest.raises(co.DefinitionError, match=r"Bare\.infer_outputs.*missing"):
        bridge(Bare())


def test_the_table_of_states_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(states, "max_bytes", 2500)
    tickets = [states.hold({"lu": (np.full(1000, i, np.int8), None)}, 0) for i in range(3)]
    first, *others = map(states.redeem, tickets)
    assert first is states.GONE and [state["lu"][0][0] for state in others] == [1, 2]
    assert states.redeem(tickets[2]) is states.GONE


def test_ops_on_several_devices():
    python("-m", "tests.bridges.on_devices")
