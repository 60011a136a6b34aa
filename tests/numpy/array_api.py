"""`Tensor.__array_namespace__()` as array-api-tests needs it, and a pytest plugin for that suite.

Each of its tests runs on a tape, and its floating arrays are Tensors with a derivative. In a
checkout of the suite, with this repository on PYTHONPATH:

    ARRAY_API_TESTS_MODULE=tests.numpy.array_api pytest -p tests.numpy.array_api \
        array_api_tests --max-examples 5 --derandomize --disable-deadline
"""

import functools
from unittest import mock

import numpy as np
import pytest

import customops as co
import customops.numpy as cnp
from customops.core.tracing.constants import Constant
from customops.grad.recording.tape import Tape

_tapes = []


def _watching(make):
    @functools.wraps(make)
    def watched(*args, **kwargs):
        x = make(*args, **kwargs)
        is_new = type(x) in (np.ndarray, Constant) and not (args and x is args[0])
        if not (_tapes and is_new and x.dtype.kind in "fc"):
            return x
        return cnp.asarray(_tapes[-1].watch(co.freeze(x)).copy())

    return watched


asarray, zeros, ones, full = map(_watching, (cnp.asarray, cnp.zeros, cnp.ones, cnp.full))


def __getattr__(name):
    if name.startswith("pytest_"):
        raise AttributeError(name)
    return getattr(cnp, name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """The suite reads elements with `float`, which a Tensor refuses since it drops a derivative."""
    readers = {
        f"__{kind.__name__}__": lambda x, kind=kind: kind(co.stop_gradient(x))
        for kind in (float, complex, int)
    }
    with Tape() as tape, mock.patch.multiple(co.Tensor, create=True, **readers):
        _tapes[:] = [tape]
        return (yield)
