"""The guided checks without the others."""

import os

import pytest

from customops.checks.diagnosis import shrinking
from customops.checks.running import runner

LONG = ("block", "long", "grid", "16 bits", "recurrence", "pooling", "kernel")


@pytest.fixture
def quick(monkeypatch, request):
    """Leaves out what takes most of the time and has tests of its own."""
    slow = {"JAX", "second derivatives", "memory layouts", "narrow dtypes", "derived jvp"}
    slow |= {"needs_grad", "serialization", "infer_outputs"}
    name = request.getfixturevalue("name") if "name" in request.fixturenames else ""
    if "CUSTOMOPS_TEST_SEEDS" not in os.environ and not any(word in name for word in LONG):
        slow.add("long axes")
    monkeypatch.setattr(runner, "TABLE", [row for row in runner.TABLE if row.name not in slow])
    monkeypatch.setattr(shrinking, "_ATTEMPTS", 1)
