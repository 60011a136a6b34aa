"""Guided inputs find the faults that sit at special points, and raise no alarm at right rules."""

import ctypes
import os
import threading
import time

import numpy as np
import pytest
from scipy import special

import customops as co
from customops.checks.guidance import guide
from tests.checks.guidance.hidden_faults import FAULTS, transposed_solve
from tests.checks.guidance.right_ops import RIGHT, Huber
from tests.checks.shipped import PAIRS, elementwise
from tests.checks.zoo import DOUBLE, make, unary, within

SEEDS = int(os.environ.get("CUSTOMOPS_TEST_SEEDS", "0"))


def seeds(names):
    return [(n, seed) for k, n in enumerate(names) for seed in range(SEEDS) or [k % 7]]


@pytest.mark.parametrize(("name", "seed"), seeds(n for n in PAIRS if not PAIRS[n].strict))
def test_shipped_bug_fails_and_its_mended_twin_passes(name, seed, quick):
    assert co.check(PAIRS[name].wrong, seed=seed).status == "failed"
    co.verify(PAIRS[name].mended, seed=seed)


@pytest.mark.parametrize(("name", "seed"), seeds(n for n in PAIRS if PAIRS[n].strict))
def test_shipped_inaccuracy_is_a_note_unless_strict(name, seed):
    _, wrong, mended, _ = PAIRS[name]
    assert any("strict=True" in note for note in co.verify(wrong, seed=seed).notes)
    assert co.check(wrong, seed=seed, strict=True).status == "failed"
    co.verify(mended, seed=seed, strict=True)


@pytest.mark.parametrize(("name", "seed"), seeds(FAULTS))
def test_hidden_fault_is_found_and_its_inputs_reproduce_it(name, seed, quick):
    report = co.check(FAULTS[name], seed=seed)
    assert report.status == "failed", report
    assert co.check(FAULTS[name], *report.findings[0].inputs, seed=seed).status == "failed", report


@pytest.mark.parametrize(("name", "seed"), seeds(RIGHT))
def test_textbook_rule_passes(name, seed, quick):
    co.verify(RIGHT[name], seed=seed)


def test_a_tail_is_seen_in_long_double():
    op = unary(np.expm1, lambda x: np.expm1(x) + 1, checks=DOUBLE)
    assert co.check(op, strict=True).status == "failed"
    assert co.check(op, np.array([-38.0, 1]), strict=True).status == "failed"


def test_the_sign_of_an_attribute_fails_a_class_only_if_the_hooks_part_ways(quick):
    (finding,) = co.check(elementwise.EluByOutput).findings
    assert finding.op == "EluByOutput(alpha=-1.0)" and "alpha=-1.0" in finding.snippet
    assert any("wrong for alpha=-1" in note for note in co.verify(elementwise.EluByOutput()).notes)
    assert any("wrong for delta=-1" in note for note in co.verify(Huber).notes)


def test_a_symmetric_or_triangular_convention_is_no_transpose(quick):
    def by_lower_triangle(x, y):
        return np.linalg.solve(np.tril(x) + np.tril(x, -1).T, y)

    assert "both triangles" in co.verify(transposed_solve(lambda g: g)).checked
    co.verify(transposed_solve(lambda g: (g + g.T) / 2))
    co.verify(transposed_solve(np.transpose, by_lower_triangle))


class Branching(co.UserFunction):
    mode: str = "plain"
    signature = "()->()"

    def forward(self, ctx, x):
        if x.dtype == np.float16:
            raise TypeError("no half precision")
        return np.sin(x)

    def backward(self, ctx, g):
        if self.mode == "other":
            return g * np.sin(ctx.inputs[0] + np.pi / 2)
        return g * np.cos(ctx.inputs[0])


def test_lines_that_no_input_reached_are_listed(quick):
    (note,) = [note for note in co.verify(Branching).notes if "no input reached" in note]
    assert "test_guided.py, in backward: return g * np.sin(" in note

    class Both(Branching):
        @classmethod
        def variants(cls):
            return cls(), cls("other")

    assert not any("no input reached" in note for note in co.verify(Both).notes)


def test_the_seed_alone_decides_the_inputs(quick):
    def inputs_seen(delay):
        seen = set()

        def forward(x):
            deadline = time.thread_time() + delay * bool(np.any(np.asarray(x) < 1e-7))
            while time.thread_time() < deadline:
                pass
            seen.add(x.tobytes()[:64] if x.itemsize <= 8 else b"")
            return np.log(x)

        co.verify(unary(forward, np.reciprocal, checks=within(x=co.domains.interval(0, 1))))
        return seen

    assert inputs_seen(0.025) == inputs_seen(0.0)


def test_an_op_that_would_run_for_ever_is_stopped(quick, monkeypatch):
    monkeypatch.setattr(guide, "_SPARE_LINES", 5000)

    def forward(x):
        while np.any(x > 1e4):
            pass
        return np.sin(x)

    co.verify(unary(forward, np.cos))


def test_compiled_code_gets_only_what_it_declares(quick):
    seen = []

    def forward(x):
        ctypes.c_void_p(x.ctypes.data)
        seen.append(np.array(x))
        return x * x

    co.verify(unary(forward, lambda x: 2 * x, checks=within(x=co.domains.positive)))
    assert {x.dtype.name for x in seen} == {"float32", "float64"}
    assert all(np.all((x > 0) & (x < 1e4)) for x in seen)


def with_scratch(lock):
    scratch = {}

    def forward(x):
        with lock:
            scratch["sine"] = np.sin(x)
            return scratch["sine"] * 1

    return unary(forward, np.cos)


def test_a_buffer_that_threads_share_fails_unless_it_is_locked(quick):
    class NoLock:
        __enter__ = __exit__ = lambda *_: None

    (finding,) = co.check(with_scratch(NoLock())).findings
    assert finding.cause == "shared_state" and "thread" in finding.message
    assert "threads" in co.verify(with_scratch(threading.Lock())).checked


@pytest.mark.parametrize("x", [1e-16, -1.1102230246251565e-16, 3e-15])
def test_differences_outrank_jax_beside_zero(x):
    pair = PAIRS["sinc beside zero"]
    co.verify(pair.mended, x)
    wrong = unary(lambda x: np.sinc(x), lambda x: 0.2 + 0 * x)
    assert co.check(wrong, x).status == "failed"
    slope = elementwise.cancelling_sinc_slope(np.array(x))
    assert co.check(pair.wrong, x).passed == (abs(slope) < 1e-9)


def test_higher_precision_outranks_jax():
    import jax

    def reference(self, x):
        return (
            1e15 + jax.lax.stop_gradient(jax.numpy.sin(x)) + 0.25 * (x - jax.lax.stop_gradient(x))
        )

    report = co.verify(unary(lambda x: 1e15 + np.sin(x), np.cos, reference=reference), 0.3)
    assert any("higher precision" in note for note in report.notes)


def test_a_gradient_that_was_not_compared_is_inconclusive():
    op = make(
        "(),()->()",
        lambda x, y: np.sin(np.asarray(x)) + np.sqrt(abs(y)),
        lambda g, x, y: (g * np.cos(x), g * np.sign(y) / 2 / np.sqrt(abs(y))),
    )
    report = co.check(op, 0.5, 0.0)
    assert report.status == "inconclusive" and "'y' was not compared" in report.summary


def test_findings_give_entries_of_the_jacobian():
    assert "got 3, expected 6 " in str(co.check(unary(lambda x: x * x, lambda x: x), 3.0))
    matrix = np.array([[1.0, 2], [3, 4], [5, 6]])
    wrong = matrix + 10 * (matrix == 5)
    report = co.check(make("(2)->(3)", lambda x: matrix @ x, lambda g, x: g @ wrong), np.ones(2))
    assert "from the output at [2] alone, at [0]: got 15, expected 5 " in str(report)


@pytest.mark.parametrize("count", [3, 200])
def test_ties_in_given_inputs_are_judged(count):
    x = np.r_[np.zeros(count), -1.0, 2]
    assert co.check(FAULTS["outside the hull in one element"], x).status == "failed"
    assert co.check(FAULTS["outside the hull of two inputs"], x, 0.0).status == "failed"
    assert co.check(PAIRS["norm of zeros"].wrong, 0 * x).status == "failed"
    co.verify(PAIRS["one-norm with a zero element"].mended, x)
    co.verify(PAIRS["maximum of equal elements"].mended, -abs(x))
    assert co.check_function(lambda x: special.expit(np.abs(x)).sum(), x).passed


def test_a_long_batch_is_cut_to_the_memory_of_a_quadrature():
    nodes, sizes = np.linspace(0, 1, 200), []

    def mean_over_nodes(f, x):
        sizes.append(x.size)
        return f(x[..., None] + nodes).mean(-1)

    body = {"checks": co.Checks(dtypes=("float64",), order=1)}
    op = unary(lambda x: mean_over_nodes(np.square, x), lambda x: 2 * x + 1, **body)
    assert "long axes" in co.verify(op).checked and 4099 < max(sizes) < 2**16
