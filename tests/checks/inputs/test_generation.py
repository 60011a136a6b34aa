"""The inputs that hooks get."""

import zlib

import numpy as np

import customops as co
from customops.checks.inputs import sampling
from tests.checks.zoo import make, unary, within


def test_an_end_is_not_approached_once_the_work_explodes(monkeypatch):
    monkeypatch.setattr("customops.checks.guidance.guide._SPARE_LINES", 5000)
    finished = []

    def forward(x):
        nearest = np.min(np.asarray(x), initial=1)
        while nearest < 1e-4:
            pass
        finished.append(nearest)
        return np.log(x)

    co.verify(unary(forward, np.reciprocal, checks=within(x=co.domains.interval(0, 1))))
    assert min(finished) < 7e-4


def test_hooks_get_only_the_declared_dtypes_and_domain():
    seen = []

    def forward(x):
        if type(x) is np.ndarray:
            seen.append(x.copy())
        return x * x

    co.verify(unary(forward, lambda x: 2 * x))
    assert {x.dtype.name for x in seen} == {"float32", "float64"}
    seen.clear()
    checks = co.Checks({"x": co.domains.symmetric}, order=1)
    co.verify(make("(n,n)->(n,n)", forward, lambda g, x: 2 * g * x, checks=checks))
    assert seen and all(np.array_equal(x, x.T) for x in seen)


def test_a_points_stream_starts_anew_each_time():
    expected = np.random.default_rng([3, zlib.crc32(b"ties")]).normal(size=5)
    for _ in range(2):
        np.testing.assert_array_equal(sampling.restarted(3, "ties").normal(size=5), expected)
