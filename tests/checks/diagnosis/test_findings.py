"""What a finding says, and how its inputs are shrunk and reproduced."""

import numpy as np
import pytest

import customops as co
from customops.checks.findings import Comparison
from tests.checks.faulty_ops import CASES, cholesky_vjp
from tests.checks.zoo import make


def faulty(name):
    return CASES[name][1]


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


def test_a_comparison_along_a_direction_reads_as_a_sentence():
    values = np.array([[1.0], [2.0], [1e-3]])
    text = str(Comparison("for a random cotangent, the gradient for 'x'", "JAX", *values))
    assert text.startswith("Worst element of the gradient for 'x' at [0], for a random cotangent:")
