"""The ONNX package's own node cases: each is right, or is refused with a CustomOpsError."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import customops as co

AT_LEAST = 1850


def array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def check(case):
    graph = co.from_onnx(case.model)
    for inputs, outputs in case.data_sets:
        results = graph(*map(array, inputs))
        results = results if isinstance(results, tuple) else (results,)
        for result, output, declared in zip(results, outputs, graph.outputs, strict=True):
            np.testing.assert_allclose(result, array(output), case.rtol, case.atol, strict=True)
            assert co.dims.compatible(declared.shape, result.shape)


@pytest.fixture(scope="module")
def outcomes():
    found = {}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for case in load_model_tests(kind="node"):
            try:
                found[case.name] = check(case)
            except Exception as error:
                found[case.name] = error.with_traceback(None)
    return found


def test_no_case_is_wrong_or_crashes(outcomes):
    failures = {k: v for k, v in outcomes.items() if not isinstance(v, co.CustomOpsError | None)}
    assert not failures


def test_most_cases_are_right(outcomes):
    assert sum(error is None for error in outcomes.values()) >= AT_LEAST


def test_no_refusal_hides_a_crash(outcomes):
    causes = {name: getattr(error, "__cause__", None) for name, error in outcomes.items()}
    assert not {name: cause for name, cause in causes.items() if cause}
