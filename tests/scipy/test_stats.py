"""On arrays each distribution is SciPy's, so SciPy is the oracle for values and for differences."""

import pickle

import numpy as np
import pytest
import scipy.stats

import customops as co
from customops.scipy import stats
from tests.ops.conformance import case, conform, difference, on_tensor

CONTINUOUS = {
    **dict.fromkeys(["norm", "cauchy", "laplace", "logistic", "uniform", "gumbel_r"], ()),
    **dict.fromkeys(["expon", "rayleigh", "halfnorm", "halfcauchy"], ()),
    **dict.fromkeys(["t", "weibull_min", "pareto", "lognorm", "gamma", "chi2", "invgamma"], (2.5,)),
    **dict.fromkeys(["skewnorm", "vonmises"], (1.5,)),
    "beta": (2.5, 1.5),
    "f": (3.0, 5.0),
    "truncnorm": (-0.5, 1.5),
}
DISCRETE = {
    "poisson": (2.5,),
    "bernoulli": (0.3,),
    "geom": (0.3,),
    "binom": (4, 0.3),
    "nbinom": (2.5, 0.4),
}
TAILS = ["cdf", "sf", "logcdf", "logsf"]
BY_INCOMPLETE_FUNCTIONS = {"t", "gamma", "chi2", "invgamma", "beta", "f"}
POINTS = np.array([-np.inf, -3.1, 0.2, 0.7, 1.1, 2.3, 6.0, np.inf])


def agrees(f, *xs):
    """`f` on Tensors has the values that SciPy gives, and the slopes of their differences."""
    xs = tuple(np.asarray(x, float) for x in xs)
    vs = tuple(np.full(x.shape, 0.3 + 0.2 * i) for i, x in enumerate(xs))
    with np.errstate(all="ignore"):
        (value, tangent), expected = co.jvp(f, xs, vs), f(*xs)
        finite = np.isfinite(expected)
        defined = ~np.isnan(expected)  # some of SciPy's formulas fail at infinity
        np.testing.assert_allclose(value[defined], expected[defined], rtol=1e-10, atol=1e-15)
        slopes = np.asarray(difference(f, xs, vs)[0])[finite]
        np.testing.assert_allclose(tangent[finite], slopes, rtol=1e-6, atol=1e-8)
        gradients = co.vjp(f, *xs)[1](np.ones_like(value) * finite)
    total = sum(np.sum(g * v) for g, v in zip(gradients, vs, strict=True))
    np.testing.assert_allclose(total, np.sum(slopes), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_distribution(name):
    family, shapes = getattr(stats, name), CONTINUOUS[name]
    points = POINTS[1:-1] if name == "vonmises" else POINTS
    agrees(lambda x, *p: family.logpdf(x, *p), points, *shapes, 0.4, 1.2)
    agrees(lambda x, *p: family(*p[:-2], loc=p[-2], scale=p[-1]).pdf(x), points, *shapes, 0.4, 1.2)
    fixed, free = (shapes, ()) if name in BY_INCOMPLETE_FUNCTIONS else ((), shapes)
    for method in [*TAILS, "ppf", "isf"]:
        if getattr(family.formulas, method.removeprefix("log")):
            at = points if method in TAILS else [0.01, 0.4, 0.9]
            agrees(lambda x, *p, m=method: getattr(family, m)(x, *fixed, *p), at, *free, 0.4, 1.2)
    for method in ("mean", "var", "std") if family.formulas.mean else ():
        agrees(lambda *p, m=method: getattr(family(*p), m)(), *shapes, 0.4, 1.2)


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_distribution(name):
    family, (*fixed, p) = getattr(stats, name), DISCRETE[name]
    for method in ["logpmf", "pmf", *TAILS]:
        agrees(
            lambda p, m=method: getattr(family, m)([-1, 0, 1, 1.5, 2, 3, 5, 9], *fixed, p, loc=1), p
        )
    agrees(lambda p: family(*fixed, p).mean() + family(*fixed, p).var(), p)


def covariance(a):
    return a @ a.T + np.eye(len(a))


def real(f, *shapes, **options):
    return case(f, *shapes, **{"real": True, "dtypes": ()} | options)


mvn = stats.multivariate_normal
test_every_transform = conform(
    [
        real(
            lambda x, m, s: [
                stats.norm.logpdf(x, m, s),
                stats.t(4, m, s).logcdf(x),
                stats.gamma.pdf(x, s, -m),
            ],
            (3,),
            (),
            (),
            low=0.5,
        ),
        real(lambda mu: stats.poisson.logpmf(2, mu), (3,), low=0.5),
        real(
            lambda x, m, a: [mvn.logpdf(x, m, covariance(a)), mvn(m, covariance(a)).entropy()],
            (4, 2),
            (2,),
            (2, 2),
            named=False,
        ),
        real(
            lambda x, v: [mvn([0, 0], v).pdf(x), mvn([0, 1], 2).logpdf(x), mvn.pdf(x, v[0], v[1])],
            (2,),
            (2,),
            low=0.5,
            named=False,
        ),
        real(
            lambda x, a: [
                stats.dirichlet.logpdf(x / x.sum(), a),
                stats.entropy(x),
                stats.entropy(x, a, 2),
            ],
            (3,),
            (3,),
            low=0.5,
            named=False,
        ),
    ]
)


def test_on_arrays_a_distribution_is_scipys():
    frozen = pickle.loads(pickle.dumps(stats.gamma(2, scale=3)))
    assert isinstance(frozen.dist, type(scipy.stats.gamma)) and stats.zipf is scipy.stats.zipf
    assert frozen.rvs(random_state=1) == scipy.stats.gamma(2, scale=3).rvs(random_state=1)
    assert mvn([0, 1]).rvs(random_state=1).shape == (2,)
    np.random.seed(0)
    ours = stats.norm.rvs()
    np.random.seed(0)
    assert ours == scipy.stats.norm.rvs()


def test_bad_parameters_give_nan_in_the_value_and_in_the_derivative():
    with np.errstate(invalid="ignore"):
        assert np.isnan(co.value_and_grad(lambda s: stats.norm.cdf(1, scale=s))(-1.0)).all()


def test_infinite_bounds_leave_the_gradient_finite():
    agrees(lambda m, s: stats.truncnorm.logpdf([1.0, 2.0], 0.2 - m, np.inf, m, s), 0.5, 0.7)


def test_what_is_not_known_raises():
    with pytest.raises(co.NotDifferentiableError, match="'a'"):
        co.grad(lambda a: stats.gamma.cdf(1.0, a))(2.0)
    with pytest.raises(co.UnsupportedError, match="no ppf"):
        on_tensor(lambda mu: stats.poisson.ppf(0.5, mu), 2.0)
    with pytest.raises(co.UnsupportedError, match="no cdf"):
        on_tensor(lambda m: mvn(m).cdf([0, 0]), np.zeros(2))
