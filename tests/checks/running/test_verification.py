"""`check` and `verify`: targets, verdicts, messages, shrinking and snippets."""

import pickle

import jax
import numpy as np
import pytest

import customops as co
from tests.checks.awkward_ops import AWKWARD
from tests.checks.faulty_ops import CASES, Scaled
from tests.checks.zoo import make, unary


class Halved(Scaled):
    def backward(self, ctx, g):
        return super().backward(ctx, g) / 2


def test_targets_are_names_classes_and_ops():
    x = np.array([0.3, -1.2])
    for target in ("sin", Scaled, Scaled(2.0)):
        report = co.verify(target, x)
        assert (report.status, report.findings, report.cases) == ("passed", [], 1)
        assert {"finite differences", "JAX", "second derivatives"} <= set(report.checked)


def test_verify_raises_with_the_report():
    with pytest.raises(AssertionError, match=r"'x' is 0\.5 times the true one") as caught:
        co.verify(Halved, [1.0, 2.0])
    assert isinstance(caught.value, co.VerificationError)
    assert not caught.value.report
    assert pickle.loads(pickle.dumps(caught.value.report)).findings[0].cause == "scale"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: co.check(np.sin), co.InputError, "check_function"),
        (lambda: co.check("sinn"), co.UnknownOpError, "Did you mean"),
        (lambda: co.check("sin", 1.0, 2.0), co.InputError, "expected 1 input"),
        (lambda: co.check("sin", "text"), co.InputError, "expected numbers"),
        (lambda: co.check("add", np.ones(2), np.ones(3)), co.ShapeError, "broadcast"),
        (lambda: co.check("sin", seed=-1), co.InputError, "seed"),
        (lambda: co.check("sin", rtol=2), co.InputError, "rtol"),
    ],
)
def test_wrong_call(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (make(None, np.sin, lambda g, x: g), "no inputs"),
        (unary(lambda x: x * np.nan, np.ones_like), "was not compared"),
        (unary(np.round, np.ones_like, checks=co.Checks(surrogate=True)), "only a reference"),
        (
            unary(
                lambda x: 1e20 + np.sin(np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)),
                np.cos,
            ),
            "was not compared",
        ),
        (unary(np.sin, np.cos, variants=classmethod(lambda cls: ())), "no op"),
    ],
)
def test_nothing_compared_is_never_a_pass(op, words):
    with pytest.raises(co.VerificationError, match=words) as caught:
        co.verify(op)
    assert caught.value.report.status == "inconclusive"


def test_class_that_needs_attributes_says_so():
    class Needy(Scaled):
        size: int

    assert "Write variants" in co.check(Needy).findings[0].message


def test_rtol_argument_replaces_the_default():
    op, x = unary(np.sin, lambda x: 1.001 * np.cos(x)), np.linspace(-1, 1, 5)
    assert [co.check(op, x, rtol=r).status for r in (None, 1e-2)] == ["failed", "passed"]
    finer = unary(np.sin, lambda x: (1 + 1e-7) * np.cos(x))
    assert [co.check(finer, x, rtol=r).status for r in (None, 1e-8)] == ["passed", "failed"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_given_inputs_are_left_alone(dtype):
    x = np.arange(1, 5).astype(dtype)
    assert co.check(Scaled, x).passed
    assert co.check(CASES["mutation: by C code"][1], x).findings[0].cause == "mutation"
    assert co.check(Halved, x).findings[0].cause == "scale"
    np.testing.assert_array_equal(x, [1, 2, 3, 4])


def test_same_seed_same_report():
    first, again, other = (str(co.check(Halved, seed=seed)) for seed in (3, 3, 4))
    assert first == again != other


def test_settings_are_left_alone():
    before = jax.config.jax_enable_x64, np.geterr(), np.random.get_state()[1].tobytes()
    co.verify(Scaled, np.ones(2))
    assert before == (jax.config.jax_enable_x64, np.geterr(), np.random.get_state()[1].tobytes())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("JAX is wrong at zero", "oracle is wrong"),
        ("callable attributes", "cannot be saved"),
        ("cube root", "not finite where the function has no derivative"),
    ],
)
def test_notes(name, words):
    assert any(words in note for note in co.verify(AWKWARD[name]).notes)


def test_snippet_imports_the_op():
    with pytest.raises(co.VerificationError, match=r"Halved\(factor=3\.0\)"):
        exec(co.check(Halved(3.0), [1.0]).findings[0].snippet, {})
