"""`check_function`."""

import numpy as np
import pytest

import customops as co
from tests.checks.zoo import unary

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
