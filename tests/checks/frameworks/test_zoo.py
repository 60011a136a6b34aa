"""Each faulty PyTorch or JAX op fails for its cause, and each awkward one passes."""

import pytest

import customops as co

pytest.importorskip("torch")

from tests.checks.frameworks.awkward import AWKWARD
from tests.checks.frameworks.faulty import FAULTY


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found(name):
    cause, make = FAULTY[name]
    report = co.check(*make())
    assert report.status == "failed" and report.findings[0].cause == cause, report


@pytest.mark.parametrize("name", AWKWARD)
def test_a_right_op_passes(name):
    co.verify(*AWKWARD[name]())
