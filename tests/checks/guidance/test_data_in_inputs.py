"""Faults that show only for some labels, masks, missing values or complex zeros."""

import numpy as np
import pytest
from scipy import special

import customops as co
from customops.core.op.domains import interval
from tests.checks.shipped.elementwise import nonzero
from tests.checks.shipped.pairs import BINARY, pair
from tests.checks.zoo import make, scattered

pytestmark = pytest.mark.usefixtures("quick")


def examples(*draws):
    return lambda self, rng: [tuple(d(rng) if callable(d) else d for d in draws)]


def rows(rng):
    return rng.normal(size=(3, 4))


def counted(y):
    return y.sum(-1, keepdims=True).astype("float32")


def up_to(y):
    return np.arange(4) < y[:, None]


PAIRS = {
    "mean under an empty mask": pair(
        "",
        None,
        lambda x, y: np.sum(x * y / nonzero(counted(y)), -1),
        lambda g, x, y: (g[:, None] * y / counted(y), None),
        lambda g, x, y: (g[:, None] * y / nonzero(counted(y)), None),
        examples=examples(rows, np.tri(3, 4, dtype=bool)),
        infer_outputs=lambda self, x, y: co.Spec(x.shape[:1], x.dtype),
    ),
    "mean over a length of zero": pair(
        "",
        None,
        lambda x, y: np.sum(x * up_to(y) / nonzero(counted(up_to(y))), -1),
        lambda g, x, y: (g[:, None] * up_to(y) / y[:, None], None),
        lambda g, x, y: (g[:, None] * up_to(y) / nonzero(y[:, None]), None),
        examples=examples(rows, np.array([4, 2, 3])),
        infer_outputs=lambda self, x, y: co.Spec(x.shape[:1], x.dtype),
    ),
    "magnitude of a complex zero": pair(
        "",
        "()->()",
        lambda x: abs(x) + 0j,
        lambda g, x: g.real * x / abs(x),
        lambda g, x: g.real * x / nonzero(abs(x)),
        checks=co.Checks(dtypes=("complex128",)),
    ),
    "impossible class with no probability": pair(
        "",
        "(n),(n)->()",
        lambda x, y: special.xlogy(y, x).sum(),
        lambda g, x, y: (g * y / x, None),
        lambda g, x, y: (g * y / np.where(y == 0, 1, x), None),
        nondifferentiable=("y",),
        checks=co.Checks({"x": interval(0, 1), "y": interval(0, 1)}),
    ),
    "mean that counts its NaN": pair(
        "",
        "(n)->()",
        lambda x: np.nanmean(x),
        lambda g, x: g * ~np.isnan(x) / len(x),
        lambda g, x: g * ~np.isnan(x) / np.sum(~np.isnan(x)),
    ),
    "maximum that prefers a NaN": pair(
        "",
        BINARY,
        lambda x, y: np.fmax(x, y),
        lambda g, x, y: (g * (x >= y), g * ~(x >= y)),
        lambda g, x, y: (g * (np.fmax(x, y) == x), g * (np.fmax(x, y) != x)),
    ),
    "clip beyond the examples": pair(
        "",
        "()->()",
        lambda x: np.sin(np.clip(x, -1, 1)),
        lambda g, x: g * np.cos(x),
        lambda g, x: g * np.cos(x) * (abs(x) <= 1),
        examples=examples(lambda rng: rng.uniform(-0.9, 0.9, (3, 4))),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_wrong_rule_fails_at_its_inputs_and_the_mended_one_passes(name):
    _, wrong, mended, _ = PAIRS[name]
    assert co.check(wrong, *co.check(wrong).findings[0].inputs).status == "failed"
    co.verify(mended)


@pytest.mark.parametrize("adds", [False, True])
def test_indices_that_no_example_repeats_may_have_to_be_distinct(adds):
    def vjp(g, x, y):
        return scattered(x, y, g) if adds else co.at(0 * x)[y].set(g), None

    op = make(None, lambda x, y: x[y], vjp, examples=examples(rows, np.array([2, 0, 1])))
    assert any("values of 'y' that are unlike" in note for note in co.verify(op).notes) != adds


def test_a_nan_gradient_in_the_place_of_a_nan_is_a_note():
    op = make("(n),(n)->()", lambda x, y: np.nansum(x * y), lambda g, x, y: (g * y, g * x))
    assert any("not finite at a NaN" in note for note in co.verify(op).notes)
