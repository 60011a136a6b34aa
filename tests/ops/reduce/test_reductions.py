import itertools

import numpy as np
import pytest

import customops as co
from tests.ops.conformance import assert_same, case, conform, on_tensor

S = (2, 3, 4)
MASK = np.array([True, False, True, True])
HOLES = np.array([[0, np.nan, 0, 0], [np.nan, 0, 0, np.nan], [0, 0, 0, 0]])
WITH_IDENTITY = [np.sum, np.prod, np.any, np.all, np.count_nonzero]
OTHERS = [np.max, np.min, np.mean, np.var, np.std, np.ptp, np.average, np.median]


def in_three_ways(f):
    def reduced(x):
        return f(x), f(x, -1), f(x, axis=(2, 0), keepdims=True)

    reduced.__name__ = f.__name__
    return reduced


def with_holes(f, **options):
    def reduced(x):
        return f(x + HOLES.astype(x.dtype) if x.dtype.kind in "fc" else x, axis=1, **options)

    reduced.__name__ = f.__name__
    return reduced


test_conforms = conform(
    [
        *(case(in_three_ways(f), S) for f in WITH_IDENTITY + OTHERS),
        *(case(f, ()) for f in WITH_IDENTITY + OTHERS),
        case(
            lambda x: [f(x, 0) for f in (np.sum, np.prod, np.max, np.any, np.cumsum, np.argmax)], ()
        ),
        case(lambda x: [f(x, axis) for f in WITH_IDENTITY for axis in (None, 0, 1)], (0, 3)),
        case(lambda x: [f(x, 1) for f in (np.max, np.mean, np.std, np.cumprod, np.sort)], (0, 3)),
        case(
            lambda x: (x.cumsum(0), x.cumprod(0), x.max(0, initial=1), x.argmin(1)),
            (0, 3),
            resizes=False,
        ),
        case(lambda x: (x.sum(()), x.prod(()), x.min(()), x.mean(())), (3,)),
        case(
            lambda x: (x.sum(0, complex, None, True), x.mean(1, complex), x.cumsum(0, complex)), S
        ),
        case(lambda x: (x.sum(where=MASK, initial=2), x.prod(2, where=MASK, initial=3)), S),
        case(
            lambda x: (x.max(2, where=MASK, initial=0), x.min((0, 1), keepdims=True, initial=1)), S
        ),
        case(lambda x: (x.mean(2, where=MASK), x.std(2, where=MASK), x.all(2, where=MASK)), S),
        case(
            lambda x: (x.var(1, ddof=1), np.std(x, 2, correction=1.5), x.var(0, None, None, 1)), S
        ),
        case(lambda x, m: np.var(x, 1, mean=m), (3, 4), (3, 1), dtypes=("float32",)),
        case(lambda x: (np.add.reduce(x), np.multiply.reduce(x, 1), np.maximum.reduce(x, None)), S),
        case(
            lambda x: (np.logical_or.reduce(x > 1), np.logaddexp.reduce(x, 1)),
            S,
            real=True,
        ),
        *(case(np.logaddexp.reduce, shape, real=True) for shape in [(), (2, 0)]),
        case(lambda x: np.logaddexp.reduce(x, -1, keepdims=True), S, real=True),
        case(lambda x: (np.add.accumulate(x), np.multiply.accumulate(x, 2)), S),
        case(lambda x: (np.maximum.accumulate(x, 2), np.minimum.accumulate(x)), S),
        case(lambda x: (x.cumsum(), x.cumsum(1), x.cumprod(-1), x.cumprod(0)), S),
        case(lambda x: np.cumprod(x), (13,), low=0.5, high=1.4),
        case(lambda x: np.cumulative_sum(x, axis=-1, include_initial=True), S),
        case(lambda x: np.cumulative_prod(x, include_initial=True), (3,)),
        case(lambda x, w: np.average(x, (2, 0), w, returned=True), S, (4, 2), low=0.5),
        case(lambda x, w: np.average(x, weights=w, keepdims=True), S, S, low=0.5),
        case(lambda x: (np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0])), (3, 5)),
        case(lambda x, y: (np.cov(x, y, ddof=2), np.cov(x.T, y, False)), (3, 5), (5,)),
        case(
            lambda x, w: np.cov(x, fweights=[1, 2, 3, 1], aweights=w),
            (3, 4),
            (4,),
            real=True,
            low=0.5,
            dtypes=(),
        ),
        case(np.cov, (1, 3)),
        case(np.corrcoef, (3, 6), dtypes=("float32",)),
        case(
            lambda x: (np.quantile(x, 0.3), np.percentile(x, [0, 45, 100], 1, keepdims=True)),
            S,
            real=True,
            dtypes=("int32",),
        ),
        case(lambda x: np.percentile(x, 30, 1), S, real=True),
        case(
            lambda x, q: np.quantile(x, q, (0, 2)),
            S,
            (2,),
            real=True,
            low=0.1,
            high=0.9,
            dtypes=("float32",),
        ),
        case(
            lambda x: [
                np.quantile(x, 0.4, 2, method=m) for m in ("lower", "higher", "nearest", "midpoint")
            ],
            S,
            real=True,
            dtypes=("float32", "int32"),
        ),
        *(
            case(with_holes(f), (3, 4))
            for f in (
                np.nansum,
                np.nanprod,
                np.nancumsum,
                np.nancumprod,
                np.nanmean,
                np.nanvar,
                np.nanstd,
                np.nanmax,
                np.nanmin,
            )
        ),
        case(with_holes(np.nanmedian), (3, 4), real=True, dtypes=("float32",)),
        case(with_holes(np.nanquantile, q=0.3), (3, 4), real=True, dtypes=("float32",)),
        case(
            lambda x: (
                x.argmax(),
                x.argmin(1),
                np.argmax(x, 0, keepdims=True),
                np.argmin(x, keepdims=True),
            ),
            S,
        ),
        case(
            lambda x: (np.sort(x), np.sort(x, 0), np.sort(x, None), np.argsort(x, 1, "stable")), S
        ),
        case(
            lambda x: np.unique(np.concatenate([x, x[:1]]), True, True, True),
            (2, 3),
            batches=False,
            traces=False,
        ),
        case(lambda x, y: np.lexsort((x, y > 0)), (2, 5), (2, 5), real=True),
        *(case(with_holes(f), (3, 4), real=True) for f in (np.nanargmax, np.nanargmin)),
        case(lambda x: np.unravel_index(np.argmax(x), x.shape), S),
        case(lambda x: (np.apply_along_axis(np.diag, 1, x), np.apply_along_axis(np.sum, 0, x)), S),
        case(lambda x: np.partition(x, 2)[..., 2], S),
        case(
            lambda x, v: (
                np.searchsorted(np.sort(x), v),
                np.searchsorted(x, v, "right", x.argsort()),
            ),
            (5,),
            (2, 3),
        ),
        case(
            lambda x, v: (np.digitize(v, np.sort(x)), np.digitize(v, np.sort(x)[::-1], True)),
            (5,),
            (6,),
            real=True,
        ),
        case(
            lambda x: (*np.where(x > 0), np.argwhere(x > 0), np.flatnonzero(x), *x.nonzero()),
            S,
            batches=False,
        ),
    ]
)


def test_the_gradient_of_a_product_with_a_zero():
    np.testing.assert_array_equal(co.grad(np.prod)(np.array([2.0, 0, 3])), [0, 6, 0])


@pytest.mark.parametrize("x", [[2.0, 0, 3, 5], [0.0, 0, 3, 5], [0.0, 2, 0, 0], [0.0] * 4])
@pytest.mark.parametrize(
    "outer",
    [
        co.jacobian,
        lambda f: lambda x: co.vmap(lambda v: co.jvp(f, (x,), (v,))[1], out_axes=-1)(np.eye(4)),
    ],
)
def test_products_are_right_at_zeros_to_third_order(x, outer):
    expected = np.zeros((4, 4, 4, 4))
    for length in (3, 4):
        for index in itertools.permutations(range(length), 3):
            expected[(length - 1, *index)] = np.prod(np.delete(x[:length], index))
    np.testing.assert_array_equal(outer(outer(outer(np.cumprod)))(np.array(x)), expected)
    np.testing.assert_array_equal(outer(outer(outer(np.prod)))(np.array(x)), expected[-1])


def test_the_gradient_of_a_product_that_underflows():
    gradient = co.grad(np.prod)(np.array([1e-200, 1e-200, 3.0]))
    np.testing.assert_allclose(gradient, [3e-200, 3e-200, 0])


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.max, [5, 1, 5], [0.5, 0, 0.5]),
        (np.min, [np.nan, 1, 5], [1, 0, 0]),
        (np.max, [-np.inf, -np.inf], [0.5, 0.5]),
        (np.std, [2, 2, 2], [0, 0, 0]),
        (np.std, [7], [0]),
        (np.median, [1, np.inf, 3], [0, 0, 1]),
        (np.nanmax, [np.nan, np.nan], [0, 0]),
        (lambda x: np.sort(x) @ [1.0, 2, 3], [4, 4, 0], [2, 3, 1]),
        (np.logaddexp.reduce, [1000, 1000, -np.inf], [0.5, 0.5, 0]),
        (np.logaddexp.reduce, [np.inf, 1], [1, 0]),
        (np.logaddexp.reduce, [-np.inf, -np.inf], [0, 0]),
        (lambda x: np.max(x, where=[True, False, False], initial=0), [0, 5, 5], [0.5, 0, 0]),
    ],
)
def test_conventions_at_ties(f, x, expected):
    x = np.array(x, float)
    np.testing.assert_array_equal(co.grad(f)(x), expected)
    assert co.jvp(f, (x,), (np.arange(x.size) + 1.0,))[1] == expected @ (np.arange(x.size) + 1.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f", [np.mean, np.var, np.std, np.median, np.nanmean, np.nanmedian, np.logaddexp.reduce]
)
@pytest.mark.parametrize(
    "x", [np.empty((0, 2)), np.full((2, 2), np.nan), np.array([[1, np.nan], [2, 3], [4, 5]])]
)
def test_statistics_of_nothing_and_of_nan_equal_numpy(f, x):
    assert_same(on_tensor(lambda x: f(x, 0), x), f(x, 0))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", [np.nanvar, np.nanstd])
@pytest.mark.parametrize("options", [{"ddof": 2}, {"correction": 2.5, "keepdims": True}])
def test_a_spread_without_a_degree_of_freedom_equals_numpy(f, options):
    x = np.array([[1, 2, np.nan], [1, 2, 4]])
    assert_same(on_tensor(lambda x: f(x, 1, **options), x), f(x, 1, **options))


@pytest.mark.parametrize("x", [2**60 + np.array([[3, 1, 5]]), np.array([[True, False, True]])])
@pytest.mark.parametrize(("q", "method"), [(0.4, "lower"), (0.4, "nearest"), ([0, 1], "linear")])
def test_a_quantile_that_selects_an_entry_keeps_it_exactly(x, q, method):
    expected = np.quantile(x[0], q, method=method)
    assert_same(co.vmap(lambda x: np.quantile(x, q, method=method))(x)[0], expected)


def test_a_variance_does_not_cancel_beside_a_large_mean():
    x = np.array([1.0, 2, 6])
    np.testing.assert_allclose(co.grad(np.var)(x + 1e12), 2 * (x - 3) / 3, rtol=1e-12)


def test_a_half_precision_mean_of_more_entries_than_half_precision_can_count():
    value, gradient = co.value_and_grad(np.mean)(np.ones(2**17, np.float16))
    assert value == 1
    assert_same(gradient, np.full(2**17, 2.0**-17, np.float16))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x.sum(2), co.IndexingError),
        (lambda x: x.sum((0, -2)), co.ShapeError),
        (lambda x: x[:0].max(), co.ShapeError),
        (lambda x: x[:0].argmax(0), co.ShapeError),
        (lambda x: x.max(where=x > 0), co.InputError),
        (lambda x: np.sum(x, 0, None, np.empty(3)), co.UnsupportedError),
        (lambda x: np.nansum(x, 0, None, np.empty(3)), co.UnsupportedError),
        (lambda x: np.var(x, ddof=1, correction=1), co.InputError),
        (lambda x: np.average(x, 1, [1, -1, 0]), co.InputError),
        (lambda x: np.average(x, 0, [1, 1, 1]), co.ShapeError),
        (lambda x: np.quantile(x, 1.5), co.InputError),
        (lambda x: np.quantile(x, 0.5, method="cubic"), co.UnsupportedError),
        (lambda x: np.quantile(x, 0.5, weights=x), co.InputError),
        (lambda x: np.partition(x, 3), co.IndexingError),
        (lambda x: np.cumulative_sum(x), co.InputError),
    ],
)
def test_bad_calls_raise(f, error):
    with pytest.raises(error):
        on_tensor(f, np.ones((2, 3)))
