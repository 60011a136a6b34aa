import numpy as np
import pytest

import customops as co
from customops.scipy import spatial
from customops.scipy.spatial import distance
from tests.ops.conformance import case, conform

METRICS = [
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "cosine",
    "correlation",
    "canberra",
    "braycurtis",
]


def real(f, *shapes, **options):
    return case(f, *shapes, **{"real": True, "dtypes": (), "named": False} | options)


test_conforms = conform(
    [
        real(lambda a, b: [distance.cdist(a, b, m) for m in METRICS], (2, 3), (4, 3), named=True),
        real(lambda x: [distance.pdist(x, m) for m in ("seuclidean", "mahalanobis", "EU")], (5, 2)),
        real(lambda x, w: [distance.pdist(x, m, w=w * w) for m in METRICS[:6]], (3, 3), (3,)),
        real(
            lambda x: [
                distance.pdist(x, "minkowski", p=3, w=[1, 0, 2]),
                distance.pdist(x, lambda u, v: u @ v),
            ],
            (3, 3),
        ),
        real(
            lambda x: [
                square := distance.squareform(distance.pdist(x)),
                distance.squareform(square),
            ],
            (4, 2),
        ),
        real(
            lambda u, v: [
                distance.euclidean(u, v),
                distance.cosine(u, [v[0], 1, 2]),
                spatial.distance_matrix([u], [v, u + 1], 3),
            ],
            (3,),
            (3,),
        ),
        real(lambda x: np.exp(-distance.cdist(x, x)), (3, 2)),
    ]
)


def test_a_metric_without_a_derivative_raises():
    with pytest.raises(co.UnsupportedError, match="hamming"):
        co.grad(lambda x: distance.pdist(x, "hamming").sum())(np.eye(2))
