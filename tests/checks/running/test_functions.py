"""`check_function`."""

import numpy as np
import pytest

import customops as co
from tests.checks.awkward_ops import AWKWARD
from tests.checks.faulty_ops import CASES
from tests.checks.zoo import make, unary

Sine = unary(np.sin, np.cos)
Cut = type("Cut", (unary(np.arcsinh, lambda x: (x < 5000) / np.hypot(1, x)),), {})


def loss(op):
    def f(params, x, power):
        hidden = Sine()(x @ params["w"] + params["b"])
        return {"loss": np.sum(op(1e4 + hidden) ** power), "count": np.sum(hidden > 0)}

    return f


@pytest.fixture(params=["float32", "float64"])
def args(request, rng):
    w, b, x = (rng.normal(size=s).astype(request.param) for s in [(3, 2), 2, (4, 3)])
    return {"w": w, "b": b}, x, 2


def test_right_function_passes(args):
    assert co.check_function(loss(np.arcsinh), *args).passed


def test_blames_the_op_at_the_inputs_that_it_received(args):
    report = co.check_function(loss(Cut()), *args)
    first = report.findings[0]
    assert (report.status, first.cause, first.op) == ("failed", "zero", "Cut()")
    assert "Cut is to blame" in first.message
    assert abs(first.inputs[0] - 1e4) <= 1
    assert "args[0]['w']" in report.findings[-1].message


def test_kinks_and_updates():
    x = np.array([0.0, 2.0, 2.0, -1.0])
    assert co.check_function(lambda x: np.max(x) + np.sum(abs(x.at[3].add(x[1] / 4))), x).passed


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", [np.linalg.cholesky, np.linalg.eigvalsh, AWKWARD["cholesky"]()])
def test_symmetric_argument_stays_in_the_domain(op, dtype):
    k, w = np.array([[2, 0.3], [0.3, 1]], dtype), np.eye(2, dtype=dtype)
    report = co.check_function(lambda k, w: np.sum(op(k + w @ w.T) ** 3), k, w)
    assert report.passed, report
    (note,) = report.notes
    assert "args[0] to stay symmetric" in note


def test_faults_show_at_a_symmetric_argument():
    k = np.array([[2, 0.3], [0.3, 1]])
    assert not co.check_function(CASES["mismatch: cholesky diagonal"][1](), k)
    transposed = make("(n,n)->(n,n)", lambda x: 2 * x, lambda g, x: 2 * g.T)
    assert co.check_function(transposed(), k).findings[0].cause == "transpose"


def test_stop_gradient_is_explained():
    report = co.check_function(lambda x: x * co.stop_gradient(x), 3.0)
    assert report.findings[0].cause == "scale"
    assert "StopGradient" in report.notes[0]


def test_exception_is_a_finding():
    report = co.check_function(lambda x: np.sin(np.asarray(x)), 1.0)
    assert report.findings[0].cause == "raised"


def test_constant_result_is_right_and_integer_result_is_inconclusive():
    assert co.check_function(lambda x: 1.0, 2.0).passed
    assert co.check_function(np.argmax, np.arange(3.0)).status == "inconclusive"


@pytest.mark.parametrize("arguments", [(np.sin, 3), ("sin", 1.0)])
def test_wrong_call(arguments):
    with pytest.raises(co.InputError):
        co.check_function(*arguments)
