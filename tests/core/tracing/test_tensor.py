"""A Tensor either behaves as an array would, or raises. It never drops its derivative."""

import math
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import customops as co

X = np.array([1.0, 2.0, 3.0])


def write_slice(x):
    np.zeros(3)[:] = x


def write_element(x):
    np.zeros(3)[0] = x[0]


def accumulate(x):
    total = np.zeros(3)
    total += x


@pytest.mark.parametrize(
    ("leak", "advice"),
    [
        (np.asarray, "stop_gradient"),
        (lambda x: np.array([x[0], x[1]]), "np.stack"),
        (lambda x: np.sum([x[0], x[1]]), "np.stack"),
        (lambda x: np.eye(3).dot(x), "array @ t"),
        (lambda x: scipy.linalg.solve(np.eye(3), x), "UserFunction"),
        (lambda x: float(x[0]), "stop_gradient"),
        (lambda x: math.sin(x[0]), "math"),
        (lambda x: x[0].item(), "stop_gradient"),
        (lambda x: np.float64(x[0]), "stop_gradient"),
        (lambda x: np.busday_count(x, x), "co.implements"),
        (pickle.dumps, "pickled"),
        (lambda x: x.strides, "np.ravel"),
        (np.asarray, "co.traceable"),
        (accumulate, "co.traceable"),
        (write_slice, "co.at"),
        (write_element, "co.at"),
        (accumulate, r"a = a \+ t"),
    ],
)
def test_dropping_the_derivative_raises_and_says_what_to_do(leak, advice):
    with pytest.raises(co.TracingError, match=advice):
        co.grad(leak)(X)


def test_a_plain_table_takes_a_batch_of_indices_only_through_at():
    with pytest.raises(co.TracingError, match=r"table\[t\]"):
        co.vmap(lambda i: X[i])(np.arange(2))
    assert co.vmap(lambda i: co.at(X)[i].get())(np.array([2, 0])).tolist() == [3, 1]


def test_control_flow_follows_values_except_under_vmap():
    def f(x):
        return x * x if x > 0 else -x

    assert (co.grad(f)(3.0), co.grad(f)(-3.0), co.jvp(f, (3.0,), (1.0,))[1]) == (6, -1, 6)
    with pytest.raises(co.TracingError, match=r"np\.where"):
        co.vmap(f)(X)


@pytest.mark.parametrize("transform", [co.grad, co.vmap, lambda f: lambda x: co.jvp(f, (x,), (x,))])
def test_a_tensor_that_escapes_raises_when_used(transform):
    escaped = []
    transform(lambda x: escaped.append(x) or np.sum(x))(X)
    for use in (np.sin, np.asarray, co.stop_gradient, lambda t: co.grad(lambda y: y * t)(1.0)):
        with pytest.raises(co.TracingError, match="after its transform had returned"):
            use(escaped[0])
    with pytest.raises(co.TracingError, match="after its transform had returned"):
        co.vjp(lambda y: escaped[0], 1.0)


def test_in_place_operators_give_numpys_result():
    def f(x):
        h = x * 1
        h += np.float64(1) * np.sin(h)
        h *= h
        total = first = np.sum(h)
        total += 1  # a scalar is immutable, so `first` stays usable
        assert h.dtype == np.float32
        return total + first

    x = X.astype(np.float32)
    value, gradient = co.value_and_grad(f)(x)
    np.testing.assert_allclose(value, f(x), rtol=1e-6)
    np.testing.assert_allclose(gradient, 4 * (X + np.sin(X)) * (1 + np.cos(X)), rtol=1e-4)


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x[1:], lambda x: x.reshape(3, 1).T])
def test_a_view_and_its_base_see_each_others_writes(alias):
    def through_alias(x):
        y = alias(x)
        y *= 2
        return np.sum(x)

    def through_original(x):
        y = alias(x)
        x *= 2
        return np.sum(y)

    for f in (through_alias, through_original):
        assert co.grad(f)(X).tolist() == [f(unit) for unit in np.eye(3)]


@pytest.mark.parametrize("copy", [np.copy, lambda x: x[[0, 1, 2]], lambda x: x.flatten()])
def test_a_copy_may_be_changed_in_place(copy):
    def f(x):
        y = copy(x)
        y *= 2
        return np.sum(x + y)

    np.testing.assert_array_equal(co.grad(f)(X), [3, 3, 3])


def test_a_tensor_prints_iterates_and_knows_its_size():
    def f(x):
        assert (len(x), x.size, x.ndim, f"{x[0]:.1f}") == (3, 3, 1, "1.0")
        assert repr(x) == "Tensor([1. 2. 3.], float64)"
        a, b, c = x
        return a * b * c

    np.testing.assert_array_equal(co.grad(f)(X), [6, 3, 2])


@pytest.mark.parametrize(
    "view",
    [
        *(np.diagonal, np.diag, np.fliplr, np.rot90, np.atleast_3d, lambda y: y.conj()),
        *(lambda y: np.broadcast_to(y, (3, 2, 2)), lambda y: np.einsum("ii->i", y)),
        *(lambda y: np.einsum("ij->i", y), lambda y: np.diag(y[0]), lambda y: y[[0]]),
    ],
)
def test_a_result_is_an_alias_exactly_where_numpy_gives_a_view(view):
    def f(x):
        y = x * 1
        seen = view(y)
        y *= 2
        return seen.sum()

    x = np.array([[1.0, 2], [3, 4]])
    assert co.value_and_grad(f)(x)[0] == f(x)


def test_the_star_of_a_numpy_matrix_is_refused():
    a = scipy.sparse.csr_matrix([[1.0, 2], [3, 4]]).todense()
    for f in (lambda x: np.sum(a * x), lambda x: np.sum(x * a)):
        with pytest.raises(co.InputError, match="matrix product"):
            co.grad(f)(np.eye(2))
