"""Special functions against SciPy's values and mpmath's derivatives."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from customops.ops import special

WIDE = [-700.0, -20.5, -19.5, -3.0, -1e-3, 1e-8, 0.7, 8.0, 20.0, 45.0]
CASES = {
    "i0": (lambda x: mp.besseli(0, x), [*WIDE, 0.0]),
    "i1": (lambda x: mp.besseli(1, x), [*WIDE, 0.0]),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [*WIDE, 1e6]),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [*WIDE, 1e6]),
    "erf": (mp.erf, [-5.0, -0.3, 0.0, 2.0]),
    "erfc": (mp.erfc, [-3.0, 0.0, 2.0, 20.0]),
    "erfinv": (mp.erfinv, [-0.999, 0.0, 0.4]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), [-50.0, -1.0, 0.0, 50.0]),
    "logit": (lambda x: mp.log(x / (1 - x)), [1e-9, 0.3, 0.999]),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), [-7.3, -1e-9, 1e-3, 3.0, 1e5]),
    "digamma": (mp.digamma, [-7.3, -0.2, 1e-3, 3.0, 1e5]),
    "ndtr": (mp.ncdf, [-30.0, -1.0, 0.0, 5.0]),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [-1e6, -12.5, -11.5, 0.0, 7.0]),
}


def slope(f):
    return co.grad(lambda x: np.sum(f(x)))


def forward_slope(f):
    return lambda x: co.jvp(f, (x,), (np.ones(x.shape, x.dtype),))[1]


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name):
    exact, points = CASES[name]
    x, ufunc = np.array(points), getattr(scipy.special, name)
    with mp.workdps(60):
        value, first, second = np.array(
            [[float(d) for d in mp.diffs(exact, mp.mpf(p), 2)] for p in points]
        ).T
    assert_allclose(getattr(special, name)(x), value, rtol=1e-12)
    for derive in (slope, forward_slope):
        assert_allclose(derive(ufunc)(x), first, rtol=1e-12, atol=1e-55)
        assert_allclose(derive(slope(ufunc))(x), second, rtol=1e-11, atol=1e-55)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_shapes_and_dtypes_are_scipys(name, dtype, shape):
    x, op = np.full(shape, 0.75).astype(dtype), getattr(special, name)
    expected = np.asarray(getattr(scipy.special, name)(x))
    assert_allclose(op(x), expected, rtol=1e-6, strict=True)
    assert op.infer_outputs(co.Spec.of(x)) == co.Spec.of(expected)


@pytest.mark.parametrize("name", ["erf", "erfc", "ndtr", "log_ndtr"])
def test_complex_slopes(name):
    z, ufunc = np.array([0.3 + 0.4j, -1 - 0.2j]), getattr(scipy.special, name)
    expected = (ufunc(z + 1e-6) - ufunc(z - 1e-6)) / 2e-6
    assert_allclose(forward_slope(ufunc)(z), expected, rtol=1e-8)


@pytest.mark.parametrize("name", ["i0", "i1", "i0e", "i1e"])
def test_bessel_values_across_blocks(name):
    x = np.linspace(-60, 60, 40001)
    assert_allclose(getattr(special, name)(x), getattr(scipy.special, name)(x), rtol=5e-15)


def test_i0_edges():
    assert_allclose(special.i0(712.0), 2.4684110577627523e307, rtol=1e-15)
    assert_allclose(special.i0(np.float32(91)), scipy.special.i0(91.0), rtol=1e-7)
    assert_array_equal(special.i0([np.inf, -1e300, np.nan]), [np.inf, np.inf, np.nan])
    assert_array_equal(special.i1e([np.inf, 0.0]), [0, 0])
    derivatives = [np.i0]
    for _ in range(4):
        derivatives.append(co.grad(derivatives[-1]))
    assert [d(0.0) for d in derivatives] == [1, 0, 0.5, 0, 0.375]
    assert (co.grad(special.i0e)(0.0), co.grad(special.i1e)(0.0)) == (0, 0.5)


def test_legacy_i0_gives_float32_for_integers():
    for x in (np.arange(3), np.array([True, False])):
        assert_allclose(special.legacy_i0(x), np.i0(x * 1.0).astype("f4"), strict=True)
    assert_allclose(co.grad(special.legacy_i0)(1.5), scipy.special.i1(1.5), strict=True)


def test_complex_input_without_a_rule_raises():
    with pytest.raises(co.InputError, match=r"special\.i0.*real input"):
        special.i0(1j)


def test_trigamma_far_below_zero():
    assert_allclose(co.grad(special.digamma)(-1e12 - 0.5), np.pi**2, rtol=1e-11)


def test_xlogy_where_x_is_zero():
    assert co.grad(scipy.special.xlogy, 1)(0.0, 0.0) == 0
    hessian = co.hessian(lambda v: scipy.special.xlogy(*v))(np.array([0.0, 2.0]))
    assert_allclose(hessian, [[0, 0.5], [0.5, 0]])


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_logsumexp_values(rng, axis, keepdims, weighted):
    a = rng.normal(size=(2, 3, 4)).astype("f4") * 50
    b = rng.normal(size=(3, 1)).astype("f4") if weighted else None
    for return_sign in (False, True):
        arguments = a, axis, b, keepdims, return_sign
        expected = np.asarray(scipy.special.logsumexp(*arguments))
        assert_allclose(np.asarray(special.logsumexp(*arguments)), expected, 1e-6, strict=True)


@pytest.mark.parametrize("unit", [0, 1j])
def test_logsumexp_derivatives(rng, unit):
    x = rng.normal(size=(2, 4)) + unit * rng.normal(size=(2, 4))
    x[1, 0] = 0

    def ours(x):
        a, b = x
        return np.real(special.logsumexp(a, b=b, return_sign=True)[0] + special.logsumexp(a))

    def plain(x):
        a, b = x
        return np.real(np.log(np.sum(b * np.exp(a)) + 0j) + np.log(np.sum(np.exp(a))))

    assert_allclose(co.grad(ours)(x), co.grad(plain)(x), atol=1e-13)
    assert_allclose(*(co.jvp(co.grad(f), (x,), (x,))[1] for f in (ours, plain)), atol=1e-12)


@pytest.mark.parametrize(
    ("a", "expected"),
    [
        (np.array([1e8, 1e8], "f4"), [0.5, 0.5]),
        (np.array([0.0, -np.inf]), [1, 0]),
        (np.array([-np.inf, -np.inf]), [0, 0]),
        (np.array([np.inf, 1.0]), [1, 0]),
        (np.zeros(0), []),
    ],
)
def test_logsumexp_slope_at_extremes(a, expected):
    assert_array_equal(co.grad(special.logsumexp)(a), expected)


def test_logsumexp_ignores_a_huge_entry_without_weight():
    gradient = co.grad(lambda a: special.logsumexp(a, b=[0, 1]))(np.array([1e4, 0.0]))
    assert_array_equal(gradient, [0, 1])


def test_logsumexp_has_no_finite_slope_by_weights_that_are_all_zero():
    a, b = np.array([0.0, 1, -np.inf]), np.zeros(3)
    by_a, by_b = co.grad(lambda a, b: special.logsumexp(a, b=b), (0, 1))(a, b)
    assert_array_equal(by_a, 0)
    assert_array_equal(by_b, [np.inf, np.inf, 0])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_logsumexp_has_no_finite_slope_where_its_terms_cancel():
    gradient = co.grad(lambda a: special.logsumexp(a, b=[1, -1]))(np.zeros(2))
    assert not np.isfinite(gradient).any()
