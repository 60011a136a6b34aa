"""Budgets, allowed causes, strictness and signs of life. The clock here counts calls."""

import io
import time

import numpy as np
import pytest

import customops as co
from customops.checks.running import progress
from tests.checks.awkward_ops import AWKWARD
from tests.checks.zoo import make, softmax, unary


@pytest.fixture
def slow(monkeypatch):
    """Makes each call of a function take a second, on a clock that otherwise stands still."""
    now = [1.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def wait(result):
        now[0] += 1
        return result

    return wait


def ops_of(slow, factor):
    return {
        "elementwise": unary(lambda x: slow(np.sin(x)), lambda x: slow(factor * np.cos(x))),
        "coupled": make(
            "(n)->(n)",
            lambda x: slow(softmax(x)),
            lambda g, x: slow(factor * softmax(x) * (g - g @ softmax(x))),
        ),
        "last of three inputs": make(
            "(n),(n),(n)->()",
            lambda x, y, z: slow(np.sin(x) @ (y * z)),
            lambda g, x, y, z: slow(
                (g * np.cos(x) * y * z, g * np.sin(x) * z, factor * g * np.sin(x) * y)
            ),
        ),
        "float32": unary(
            lambda x: slow(np.sin(x)),
            lambda x: slow(factor * np.cos(x)),
            checks=co.Checks(dtypes=("float32",)),
        ),
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ops_of(None, 1))
def test_forty_calls_tell_one_percent(name, seed, slow):
    right, wrong = (co.check(ops_of(slow, f)[name], budget=40, seed=seed) for f in (1, 1.01))
    assert right.passed, right
    assert wrong.status == "failed" and wrong.findings[0].cause == "scale", wrong
    assert "co.verify(" in wrong.findings[0].snippet
    assert max(right.seconds, wrong.seconds) <= 40
    assert "second derivatives" in right.left_out and "second derivatives" in right.notes[0]


def test_too_short_a_budget_is_inconclusive(slow):
    report = co.check(ops_of(slow, 1)["coupled"], budget=3)
    assert report.status == "inconclusive" and "time ran out" in report.summary


def test_an_ample_budget_changes_nothing():
    op = unary(np.sin, lambda x: 2 * np.cos(x))
    assert str(co.check(op, budget=1e4)) == str(co.check(op))


def test_a_function_keeps_to_its_budget(slow):
    op = ops_of(slow, 1.01)["elementwise"]()
    report = co.check_function(lambda x: np.sum(op(x)), np.linspace(0.1, 1, 5), budget=40)
    assert report.status == "failed" and report.seconds <= 40


@pytest.mark.parametrize("name", AWKWARD)
def test_a_first_look_raises_no_alarm(name, monkeypatch):
    monkeypatch.setattr("customops.checks.running.runner._Run._round", lambda self, count: None)
    assert not co.check(AWKWARD[name], budget=1e4).findings


def overwriting(factor):
    def vjp(g, x):
        g *= factor * np.cos(x)
        return g

    return make("()->()", np.sin, vjp, checks=co.Checks(order=1))


def test_allowed_writes_are_a_note_and_the_gradient_is_still_judged():
    assert co.check(overwriting(1)).findings[0].cause == "mutation"
    report = co.verify(overwriting(1), allow=["mutation"])
    assert any(note.startswith("allowed [mutation]") for note in report.notes)
    x = np.linspace(0, 1, 4)
    (finding,) = co.check(overwriting(2), x, allow=["mutation"]).findings
    assert finding.cause == "scale" and "allow=('mutation',)" in finding.snippet


def test_any_cause_can_be_allowed():
    report = co.verify(unary(np.sin, lambda x: 2 * np.cos(x)), allow="scale")
    assert any(note.startswith("allowed [scale]") for note in report.notes)


@pytest.mark.parametrize("option", [{"budget": 0}, {"budget": "1"}, {"allow": ["typo"]}])
def test_bad_options_are_refused(option):
    with pytest.raises(co.InputError, match=next(iter(option))):
        co.check("sin", **option)


def test_strict_fails_a_second_derivative_at_zero():
    op = unary(lambda x: x * x, lambda x: np.where(x == 0, 0, 2 * x))
    assert any("second derivative" in note for note in co.verify(op).notes)
    assert "second derivative" in co.check(op, strict=True).summary


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_a_long_run_shows_progress_in_a_terminal(stream, shown, slow, monkeypatch):
    monkeypatch.setattr("sys.stderr", stream())
    written = progress.sys.stderr
    co.check(ops_of(slow, 1)["elementwise"], budget=40)
    assert ("Verifying Op(): purity" in written.getvalue()) == shown
    assert not shown or written.getvalue().endswith(" \r")
