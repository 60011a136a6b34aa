"""The methods of ufuncs, histograms, and the methods of `quantile`."""

import numpy as np
import pytest

import customops as co
from tests.ops.conformance import assert_same, case, conform, on_tensor

METHODS = [
    "inverted_cdf",
    "closest_observation",
    "averaged_inverted_cdf",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
]
EDGES = np.array([-1.5, 0, 0.5, 1.5])


def real(f, *shapes, **options):
    return case(f, *shapes, **{"real": True, "named": False, "dtypes": ()} | options)


test_conforms = conform(
    [
        real(
            lambda x: [
                u.reduce(x, 1) for u in (np.subtract, np.divide, np.hypot, np.fmax, np.logaddexp2)
            ],
            (2, 5),
            low=1,
            dtypes=("float32",),
        ),
        real(
            lambda x: [
                u.accumulate(x) for u in (np.subtract, np.logaddexp, np.fmin, np.logical_or)
            ],
            (5, 2),
        ),
        real(
            lambda x: [
                np.hypot.reduce(x, (0, 1), keepdims=True, where=x > 0),
                np.subtract.reduce(x, initial=2),
                np.logaddexp.reduce(x, initial=1.0, where=x > 0),
            ],
            (3, 2),
        ),
        real(
            lambda x: [np.logical_xor.reduce(x > 0), np.bitwise_or.accumulate((3 * x).astype(int))],
            (4,),
        ),
        real(
            lambda x: [
                u.reduceat(x, [0, 2, 2, 1, 4], 1) for u in (np.add, np.maximum, np.subtract)
            ],
            (2, 6),
            dtypes=("int32",),
        ),
        real(
            lambda x, w: [
                *np.histogram(x, 3, weights=w),
                *np.histogram(x, EDGES, weights=w, density=True),
            ],
            (9,),
            (9,),
            named=True,
        ),
        real(
            lambda x, e: [
                *np.histogram(x, EDGES + e / 20, density=True),
                np.histogram(x, 2, (-1, 1))[0],
            ],
            (3, 4),
            (4,),
        ),
        real(
            lambda x, w: [
                *np.histogram2d(x[0], x[1], [2, EDGES], weights=w),
                np.histogramdd(x.T, 2, density=True)[0],
            ],
            (2, 9),
            (9,),
        ),
        real(lambda x: np.histogram(x, "sturges", density=True), (9,), batches=False, traces=False),
        real(
            lambda x: [np.quantile(x, [0, 0.25, 0.3, 0.5, 0.625, 1], 1, method=m) for m in METHODS],
            (2, 4),
            named=True,
        ),
        real(
            lambda x: np.percentile(
                x, [0, 40, 100], 0, weights=[0, 2, 1, 3], method="inverted_cdf"
            ),
            (4, 2),
        ),
        real(
            lambda x: [
                np.nanmax(np.where(x > 1, np.nan, x), 0, initial=0, where=x < 0.5),
                np.median(x, overwrite_input=False),
            ],
            (3, 2),
        ),
    ]
)


def test_a_histogram_counts_its_last_edge_and_skips_what_is_outside():
    x = np.array([-1.5, 0, 1.5, 2, np.nan, -9])
    assert co.grad(lambda w: np.histogram(x, EDGES, weights=w)[0] @ [1, 2, 3])(
        np.ones(6)
    ).tolist() == [1, 2, 3, 0, 0, 0]
    assert_same(on_tensor(lambda x: np.histogram(x, 2), np.ones(3)), np.histogram(np.ones(3), 2))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.subtract.reduce(x, (0, 1)),
        lambda x: np.add.reduceat(x, [2]),
        lambda x: np.fmax.reduce(x[:0]),
        lambda x: np.histogram(x, [1, 0]),
        lambda x: np.histogram(x * np.nan),
        lambda x: np.quantile(x, 0.5, weights=x),
    ],
)
def test_bad_calls_raise(f):
    with pytest.raises((ValueError, IndexError)):
        on_tensor(f, np.ones((2, 3)))
