"""Every broken op is caught, with its cause first, and every awkward one passes."""

import os

import numpy as np
import pytest

import customops as co
from customops.checks.diagnosis import shrinking
from customops.checks.properties.hooks import jax_oracle
from tests.checks.awkward_ops import AWKWARD
from tests.checks.faulty_ops import CASES
from tests.checks.zoo import make, softmax

# CUSTOMOPS_TEST_SEEDS=50 sweeps that many seeds. By default each op gets one, which differs from
# its neighbour's.
SEEDS = int(os.environ.get("CUSTOMOPS_TEST_SEEDS", "0"))


def seeds(names):
    return [(n, seed) for k, n in enumerate(names) for seed in range(SEEDS) or [k % 7]]


@pytest.mark.parametrize(("name", "seed"), seeds(CASES))
def test_fault_is_caught_and_named(name, seed, monkeypatch):
    monkeypatch.setattr(shrinking, "_ATTEMPTS", 1)  # shrinking is slow, and has its own tests
    cause, op = CASES[name]
    report = co.check(op, seed=seed)
    assert report.status == "failed", report
    assert cause in ("mismatch", report.findings[0].cause), report


@pytest.mark.parametrize(("name", "seed"), seeds(AWKWARD))
def test_awkward_op_passes(name, seed):
    co.verify(AWKWARD[name], seed=seed)


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("steep", 1),
        ("steep", 6),
        ("ode without a domain", 4),
        ("ode without a domain", 8),
        ("soft sort", 1),
        ("faint elements through an FFT in float32", 4),
        *(("tails of a softmax", seed) for seed in (3, 9, 32, 46)),
    ],
)
def test_the_hardest_seeds_raise_no_alarm(name, seed):
    co.verify(AWKWARD[name], seed=seed)


@pytest.mark.parametrize("name", ["offset", "float32 inside", "oscillating", "max, shared ties"])
def test_differences_alone_are_enough(name, monkeypatch):
    monkeypatch.setattr(jax_oracle, "check_against_jax", lambda trial, points: None)
    assert "finite differences" in co.verify(AWKWARD[name]).checked


def test_a_last_bit_in_a_flat_tail_may_depend_on_the_layout():
    def op(error):
        def backward(g, x):
            y = softmax(x)
            return y * (g - (g @ y) * (1 if g.flags.c_contiguous else 1 + error))

        return make("(n)->(n)", softmax, backward, checks=co.Checks(order=1))

    x = np.array([4.4, 37.9])
    assert not co.check(op(2.0**-52), x).findings
    assert co.check(op(1e-9), x).findings[0].cause == "memory_layout"
