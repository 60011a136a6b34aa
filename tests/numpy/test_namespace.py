"""`customops.numpy` is NumPy, except that what it makes can take a derivative."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import customops as co
import customops.numpy as cnp

X = np.array([1.0, 2.0, 3.0])
MADE = {
    "zeros": lambda xp: xp.zeros((2, 3), "float32", order="F"),
    "ones": lambda xp: xp.ones(3),
    "full": lambda xp: xp.full((2,), 1.5),
    "eye": lambda xp: xp.eye(2, 3, k=1),
    "identity": lambda xp: xp.identity(2),
    "arange": lambda xp: xp.arange(1.0, 4),
    "linspace": lambda xp: xp.linspace(0, 1, 3),
    "zeros_like": lambda xp: xp.zeros_like(X),
    "array": lambda xp: xp.array([[1, 2.0]], ndmin=3),
    "r_": lambda xp: xp.r_[1.0, X, 0:2],
    "computed": lambda xp: xp.sin(xp.ones((2, 2)) @ xp.eye(2)).T + 1,
}


@pytest.mark.parametrize("name", MADE)
def test_an_array_is_numpys_outside_a_transform_and_takes_a_derivative_inside(name):
    expected = MADE[name](np)
    assert type(MADE[name](cnp)) is np.ndarray
    assert_array_equal(MADE[name](cnp), expected, strict=True)

    def f(x):
        a = MADE[name](cnp)
        assert isinstance(a, co.Tensor)
        assert_array_equal(np.asarray(a), expected, strict=True)
        a.flat[0] = x * x
        return a.sum()

    assert co.grad(f)(3.0) == 6


def test_any_other_name_is_numpys():
    assert cnp.sin is np.sin and cnp.linalg is np.linalg and cnp.ndarray is np.ndarray
    assert cnp.asarray(X) is X


def test_a_tensor_names_its_namespace_and_serves_as_like():
    def f(x):
        assert x.__array_namespace__() is cnp
        a = np.zeros(3, like=x)
        a[1:] = np.array([x[0] ** 2, x[2]], like=x)
        return a.sum()

    assert co.grad(f)(X).tolist() == co.trace(co.grad(f), X)(X).tolist() == [2, 0, 1]


def test_numpys_own_zeros_like_stays_plain():
    assert type(co.vjp(lambda x: (x, np.zeros_like(x)), X, has_aux=True)[2]) is np.ndarray


def test_an_array_without_a_derivative_leaves_a_transform_as_a_plain_one():
    out, _, aux = co.vjp(lambda x: (cnp.ones(2), cnp.ones(2)), X, has_aux=True)
    assert type(out) is type(aux) is np.ndarray


def test_only_a_tensor_without_a_derivative_is_exported_by_dlpack():
    def f(x):
        assert np.from_dlpack(cnp.ones(2)).tolist() == [1, 1]
        with pytest.raises(co.TracingError, match="drop its derivative"):
            np.from_dlpack(x)
        return np.linalg.pinv(np.diag(x), rtol=x[0] * 1e-9).sum()

    np.testing.assert_allclose(co.grad(f)(X), -1 / X**2)
