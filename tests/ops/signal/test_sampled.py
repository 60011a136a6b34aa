import numpy as np
import pytest

import customops as co
from tests.ops.conformance import assert_same, case, conform, on_tensor

FLOATS = {"dtypes": ("float32",)}
MODES = ("full", "same", "valid")
KNOTS = np.array([-1.5, -0.2, 0.4, 1.0])


def convolved(a, v):
    return [f(a, v, mode) for f in (np.convolve, np.correlate) for mode in MODES]


test_conforms = conform(
    [
        case(lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, 0), np.diff(x, 5)), (3, 4)),
        case(lambda x, p: (np.diff(x, 1, 0, p, 2), np.ediff1d(x, p, p[0, 0])), (3, 4), (2, 4)),
        case(
            lambda x: (*np.gradient(x), np.gradient(x, 0.5, axis=1, edge_order=2)),
            (2, 4),
            dtypes=("float32", "int32"),
        ),
        case(
            lambda y, x: [np.gradient(y, x.cumsum(), axis=0, edge_order=n) for n in (1, 2)],
            (4, 2),
            (4,),
            real=True,
            low=0.5,
            **FLOATS,
        ),
        case(
            lambda y, x: (
                np.trapezoid(y),
                np.trapezoid(y, x, axis=0),
                np.trapezoid(y, y),
                np.trapezoid(y, dx=x[0]),
            ),
            (3, 4),
            (3,),
        ),
        case(
            lambda x: (np.unwrap(4 * x), np.unwrap(x, 1.2, 0, period=1.5)),
            (3, 5),
            real=True,
            **FLOATS,
        ),
        case(
            lambda x, f: (np.interp(x.real, KNOTS, f), np.interp(x.real, KNOTS, f, 7, f[0] * 2)),
            (3, 4),
            (4,),
            **FLOATS,
        ),
        case(lambda x, p, f: np.interp(x, np.sort(p), f), (9,), (4,), (4,), real=True),
        case(lambda x, p, f: np.interp(x, p, f, period=1.5), (9,), (4,), (4,), real=True, **FLOATS),
        case(np.unwrap, (5,), real=True, dtypes=("float32", "float16", "int32")),
        case(np.interp, (), (1,), (1,), real=True),
        case(np.polyval, (4,), (2, 3), named=False),
        case(lambda p: (np.polyder(p), np.polyder(p, 2), np.polyder(p, 5)), (4,)),
        case(np.polyval, (3, 2), (), named=False),
        *(case(convolved, (m,), (n,)) for m, n in [(5, 2), (2, 5), (3, 4), (4, 4), (1, 3)]),
        case(lambda w: np.bincount([2, 0, 2], w, 5), (3,), real=True),
    ]
)


def test_interp_at_knots_and_at_values_that_are_not_finite():
    x = np.array([-1.5, -0.2, 1.0, np.inf, -np.inf, np.nan])
    f = np.array([1.0, 3, 2, 5])
    assert_same(on_tensor(np.interp, x, KNOTS, f), np.interp(x, KNOTS, f))
    by_x, by_f = co.grad(lambda x, f: np.interp(x, KNOTS, f).sum(), (0, 1))(x[:5], f)
    np.testing.assert_allclose(by_x, [2 / 1.3, -1 / 0.6, 3 / 0.6, 0, 0])
    np.testing.assert_allclose(by_f, [2, 1, 0, 2])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.diff(x, -1),
        lambda x: np.diff(x[0]),
        lambda x: np.gradient(x[:1]),
        lambda x: np.gradient(x, x[:2]),
        lambda x: np.interp(x, x, x[:2]),
        lambda x: np.interp(x, x, x, period=0),
        lambda x: np.bincount([0, -1, 1], x),
        lambda x: np.convolve(x, x[:0]),
        lambda x: np.convolve(x, x, "all"),
    ],
)
def test_bad_calls_raise(f):
    with pytest.raises(co.InputError):
        on_tensor(f, np.ones(3))


@pytest.mark.parametrize("middle", [1e30, np.inf, np.nan])
def test_a_central_difference_does_not_read_its_middle_entry(middle):
    x = np.array([1.0, middle, 3, 4])
    np.testing.assert_array_equal(on_tensor(np.gradient, x), np.gradient(x), strict=True)


@pytest.mark.parametrize("x", [[True, False], [False, False], []])
def test_bincount_takes_booleans_as_bins_and_an_empty_list(x):
    weights = np.arange(1.0, len(x) + 1)
    counts, pullback = co.vjp(lambda w: np.bincount(x, w, 2), weights)
    np.testing.assert_array_equal(counts, np.bincount(np.array(x, int), weights, 2))
    assert_same(pullback(np.array([10.0, 20])), np.array([10.0, 20])[np.array(x, int)])


def test_unwrap_takes_the_true_steps_of_unsigned_integers():
    """Before release 2.6, NumPy's own steps wrap around."""
    assert co.vmap(np.unwrap)(np.uint8([[1, 0, 3, 2]])).tolist() == [[1, 0, 3, 2]]
