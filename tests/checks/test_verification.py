"""`check` and `verify`: targets, verdicts, messages, shrinking and snippets."""

import pickle
import time
import tracemalloc

import jax
import numpy as np
import pytest

import customops as co
from tests.checks.awkward_ops import AWKWARD
from tests.checks.faulty_ops import CASES, Scaled, cholesky_vjp
from tests.checks.zoo import DOUBLE, make, sine, unary, within


class Halved(Scaled):
    def backward(self, ctx, g):
        return super().backward(ctx, g) / 2


def faulty(name):
    return CASES[name][1]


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
        (unary(lambda x: 1e20 + np.sin(np.asarray(x)), np.cos), "was not compared"),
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
    assert co.check(faulty("mutation: by C code"), x).findings[0].cause == "mutation"
    assert co.check(Halved, x).findings[0].cause == "scale"
    np.testing.assert_array_equal(x, [1, 2, 3, 4])


@pytest.mark.parametrize("x", [1e-12, 1e9])
def test_given_inputs_of_any_magnitude(x):
    inputs = x * np.array([1.0, 2.0, 3.0])
    assert co.check(unary(np.reciprocal, lambda x: -1 / x**2), inputs).passed
    assert not co.check(unary(np.reciprocal, lambda x: -1.001 / x**2), inputs).passed


def test_saturated_given_input_is_no_failure():
    assert co.check(AWKWARD["naive softplus"], np.array([-50.0, -30.0])).status != "failed"


def test_an_end_is_not_approached_once_the_op_slows_down():
    nearest = []

    def forward(x):
        nearest.append(np.min(np.asarray(x), initial=1))
        deadline = time.thread_time() + 0.1 * (nearest[-1] < 1e-4)
        while time.thread_time() < deadline:
            pass
        return np.log(x)

    co.verify(unary(forward, np.reciprocal, checks=within(x=co.domains.interval(0, 1))))
    assert 1e-5 < min(nearest) < 1e-4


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
        ("scale: divided by the rows", r"divided by the size of axis 0 .* right for 1-D inputs"),
        ("scale: attribute forgotten in one variant", r"divided by the attribute 'factor' \(3\)"),
        ("sign: negated for negative inputs", "wrong sign where 'x' is negative"),
        ("zero: at zero alone", "is zero where 'x' is zero"),
        ("serialization: attribute dropped", "'factor' comes back as 1.0 for 2.0"),
        ("raised: backward", r"KeyError: 'slope'\n.*\n.*faulty_ops\.py:\d+"),
    ],
)
def test_diagnosis_in_words(name, words):
    with pytest.raises(co.VerificationError, match=words):
        co.verify(faulty(name))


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
    monkeypatch.setattr("customops.checks.oracle.check_against_jax", lambda trial, points: None)
    notes = co.verify(op).notes
    assert len(notes) == bool(words), notes
    assert all(words in note for note in notes)


def test_hooks_get_only_the_declared_dtypes_and_domain():
    seen = []

    def forward(x):
        if type(x) is np.ndarray:
            seen.append(x.copy())
        return x * x

    co.verify(unary(forward, lambda x: 2 * x))
    assert {x.dtype.name for x in seen} == {"float32", "float64"}
    seen.clear()
    checks = co.Checks({"x": co.domains.symmetric}, order=1)
    co.verify(make("(n,n)->(n,n)", forward, lambda g, x: 2 * g * x, checks=checks))
    assert seen and all(np.array_equal(x, x.T) for x in seen)


def double_alone(x):
    if x.dtype != np.float64:
        raise TypeError("array must have data type float64")
    return x


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (make("(n),(k)->(k)", lambda x, y: x[y], None), "co.domains.index"),
        (make("(n),(k)->(k)", lambda x, y: np.take(x, y), None), "co.domains.index"),
        (make("(n)->(n)", lambda x: np.eye(8, dtype=x.dtype) @ x, lambda g, x: g), "examples"),
        (make("(n,n)->(n,n)", np.linalg.cholesky, cholesky_vjp), "co.domains.positive_definite"),
        (make("(n,n)->(n,n)", lambda x: np.linalg.inv(0 * x), None), "co.domains.invertible"),
        (make("(n)->()", lambda x: float(x.sum()), lambda g, x: g + 0 * x), "Checks(dtypes="),
        (make("()->()", double_alone, lambda g, x: g), "Checks(dtypes="),
    ],
)
def test_failure_of_an_undeclared_need_names_the_remedy(op, words):
    (finding,) = co.check(op).findings
    assert words in finding.message


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("scale: halved", [()]),
        ("transpose: operand not transposed", [(2, 2), (2,)]),
        ("zero: tail of a block dropped", [(65,)]),
    ],
)
def test_inputs_are_shrunk_and_still_fail(name, shapes):
    finding = co.check(faulty(name)).findings[0]
    assert [x.shape for x in finding.inputs] == shapes
    assert co.check(faulty(name), *finding.inputs).findings[0].cause == finding.cause


@pytest.mark.parametrize(
    "name",
    [
        "conjugate: holomorphic",
        "mismatch: repeated indices",
        "sign: negated in float32",
        "zero: second order",
        "memory_layout: strides ignored",
        "shared_state: last input",
    ],
)
def test_snippet_reproduces_the_failure(name):
    op = faulty(name)
    finding = co.check(op, seed=2).findings[0]
    with pytest.raises(co.VerificationError) as caught:
        exec(finding.snippet, {"Op": op})
    assert caught.value.report.findings[0].cause == finding.cause


def test_snippet_imports_the_op():
    with pytest.raises(co.VerificationError, match=r"Halved\(factor=3\.0\)"):
        exec(co.check(Halved(3.0), [1.0]).findings[0].snippet, {})


def test_bridges():
    report = co.verify("multiply", np.array([1 + 2j, 3j]), np.array(2 - 1j), bridges=True)
    assert {"the JAX bridge", "the PyTorch bridge"} <= set(report.checked)
    unsigned = make(None, np.sin, lambda g, x: g * np.cos(x))
    assert "need a signature" in co.check(unsigned, [1.0], bridges=True).findings[0].message


def test_bridge_that_differs_is_a_finding(monkeypatch):
    monkeypatch.setattr("customops.bridges.to_jax", lambda op: jax.numpy.cos)
    report = co.check(sine(lambda g, x: g * np.cos(x)), [1.0, 2.0], bridges=True)
    assert "through JAX, the output differs" in report.findings[0].message


@pytest.mark.parametrize(
    ("signature", "f", "error"),
    [("()->()", np.square, 1e-4), ("(n)->()", lambda x: x @ x, 1e-3), (None, np.square, 0)],
)
def test_a_million_elements(signature, f, error):
    x = np.random.default_rng(0).normal(size=10**6)
    x[777_123] = 1.5
    calls = []

    def forward(x):
        calls.append("forward")
        return f(x)

    def backward(g, x):
        calls.append("backward")
        return g * x * np.where(x == 1.5, 2 + 2 * error, 2)

    co.verify("sin", 1.0)  # loads JAX, which is slow while memory is traced
    tracemalloc.start()
    report = co.check(make(signature, forward, backward), x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(calls) <= 300
    assert peak < 80 * x.nbytes
    assert report.passed == (error == 0)
    assert not error or report.findings[0].overview.worst == (777_123,)
