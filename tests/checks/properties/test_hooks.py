"""The checks that only ops get: other attributes, and the bridges."""

import jax
import numpy as np
import pytest

import customops as co
from customops.checks.properties.hooks import jax_oracle
from tests.checks.faulty_ops import Scaled
from tests.checks.zoo import DOUBLE, make, sine


def forgetful(annotation, default):
    """An op whose rule leaves out its attribute."""
    body = {"__annotations__": {"factor": annotation}, "factor": default}
    body["backward"] = lambda self, ctx, g: g * np.cos(self.factor * ctx.inputs[0])
    return type("Op", (Scaled,), body | {"checks": DOUBLE})


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (forgetful(float, 1.0), "right for factor=1, but wrong for factor=0.877. Write variants"),
        (forgetful("float", 1), "right for factor=1, but wrong for"),
        (type("Op", (Scaled,), {"checks": DOUBLE}), None),
    ],
)
def test_advice_on_other_values_of_an_attribute(op, words, monkeypatch):
    monkeypatch.setattr(jax_oracle, "check_against_jax", lambda trial, points: None)
    notes = co.verify(op).notes
    assert len(notes) == bool(words), notes
    assert all(words in note for note in notes)


def test_bridges():
    report = co.verify("multiply", np.array([1 + 2j, 3j]), np.array(2 - 1j), bridges=True)
    assert {"the JAX bridge", "the PyTorch bridge"} <= set(report.checked)
    unsigned = make(None, np.sin, lambda g, x: g * np.cos(x))
    assert "need a signature" in co.check(unsigned, [1.0], bridges=True).findings[0].message


def test_bridge_that_differs_is_a_finding(monkeypatch):
    monkeypatch.setattr("customops.bridges.to_jax", lambda op, native: jax.numpy.cos)
    report = co.check(sine(lambda g, x: g * np.cos(x)), [1.0, 2.0], bridges=True)
    assert "through JAX, the output differs" in report.findings[0].message
