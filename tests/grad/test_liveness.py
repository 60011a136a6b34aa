"""An element that the result does not depend on puts no NaN into the gradient."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import customops as co

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
D = np.array([1, 4, np.nan])
Z = np.array([4.0, 0])


class Root(co.UserFunction):
    signature = "(),()->()"

    def forward(self, ctx, a, b):
        return np.sqrt(a * b)

    def backward(self, ctx, g):
        (a, b), (y,) = ctx.inputs, ctx.outputs
        return g * b / (2 * y), g * a / (2 * y)


def overwritten(a):
    y = np.sqrt(a * Z)
    y[1] = 0
    return y.sum()


def masked_out(a):
    y = a * np.zeros(2)
    return np.sqrt(a * Z, out=y, where=Z > 0).sum()


# Each is 2 sqrt(a), or else has its own first and second derivatives at 1.
CASES = {
    "index": lambda a: np.sqrt(a * Z)[0],
    "fancy index": lambda a: np.sqrt(a * Z)[[0, 0]].mean(),
    "where": lambda a: np.where(Z > 0, np.sqrt(a * Z), 0).sum(),
    "mask": lambda a: np.sqrt(a * Z)[Z > 0].sum(),
    "overwritten": overwritten,
    "where= of a ufunc": masked_out,
    "where= of a sum": lambda a: np.sum(np.sqrt(a * Z), where=Z > 0),
    "max": lambda a: np.sqrt(a * Z).max(),
    "min": lambda a: -np.min(-np.sqrt(a * Z)),
    "maximum": lambda a: np.maximum(np.sqrt(a * Z), 1).sum(),
    "triu": lambda a: np.triu(np.sqrt(a * np.array([[4.0], [0]]))).sum(),
    "unpacking": lambda a: next(iter(np.sqrt(a * Z))),
    "rearranged": lambda a: np.tile(np.stack([np.sqrt(a * Z)] * 2).T + 1, 2).sum(1)[0] / 4,
    "concatenated": lambda a: np.concatenate([np.sqrt(a * Z), a[None]])[0],
    "a user's op": lambda a: Root()(a, Z)[0],
    "nansum": (lambda a: np.nansum(a * a * D), 10, 10),
    "nanmean": (lambda a: np.nanmean(np.exp(a - 1) * D), 2.5, 2.5),
    "nanmax": (lambda a: np.nanmax(D / a), -4, 8),
    "other branch": (lambda a: np.where(a > 2, np.sqrt(a - 2), a**3), 3, 6),
    "finite at first order": (lambda a: ((a * Z) ** 1.5)[0], 12, 6),
}


@pytest.mark.parametrize("name", CASES)
def test_in_every_mode(name):
    f, first, second = CASES[name] if isinstance(CASES[name], tuple) else (CASES[name], 1, -0.5)
    slope, ones = co.grad(f), np.ones(2)
    firsts = [slope(1.0), co.jvp(f, (1.0,), (1.0,))[1], co.vmap(slope)(ones)[0]]
    firsts += [co.trace(slope, 1.0)(1.0), co.grad(co.trace(f, 1.0))(1.0)]
    firsts += [co.grad(lambda a: co.vmap(f)(a).sum())(ones)[0]]
    assert_allclose(firsts, first)
    seconds = [co.grad(slope)(1.0), co.jvp(slope, (1.0,), (1.0,))[1], co.hessian(f)(1.0)]
    assert_allclose([*seconds, co.trace(co.grad(slope), 1.0)(1.0)], second)


def test_the_zeros_of_a_jacobians_unit_vectors():
    for jacobian in co.jacobian(np.sqrt), co.trace(co.jacobian(np.sqrt), Z):
        assert jacobian(Z).tolist() == [[0.25, 0], [0, np.inf]]


def test_a_cotangent_that_is_merely_zero_is_live():
    assert np.isnan(co.grad(lambda x: (np.sqrt(x) ** 2)[0])(np.zeros(2))).tolist() == [True, False]


def test_a_point_that_equality_singles_out_warns():
    def f(x):
        return np.where(x != 0, np.expm1(x) / x, 1).sum()

    for gradient in co.grad(f), co.vmap(co.grad(f)):
        with pytest.warns(RuntimeWarning, match="singles out"):
            assert_allclose(gradient(np.array([0.0, 1])), [0, 1])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*singles out")
        assert co.grad(lambda x: np.where(x > 0, np.sqrt(x), 0))(-1.0) == 0
