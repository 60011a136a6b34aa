"""SciPy's special functions on Tensors. mpmath is the oracle where differences cannot see."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import customops as co
from customops.scipy import special
from tests.ops.conformance import case, conform, derivative


def legendre(kind):
    return lambda phi, m: mp.quad(
        lambda t: (1 - m * mp.sin(t) ** 2) ** kind, mp.linspace(0, phi, 5)
    )


def row(name, exact, *points, before=()):
    return pytest.param(name, exact, points, before, id=name)


@pytest.mark.parametrize(
    ("name", "exact", "points", "before"),
    [
        row("gamma", mp.gamma, -2.5, 0.01, 60),
        row("rgamma", mp.rgamma, -2, 0, 0.5, 9),
        row("binom", mp.binomial, 1.5, 5, 7, before=(4,)),
        row(
            "gammainc", lambda a, x: mp.gammainc(a, 0, x, regularized=True), 1e-8, 2.5, before=(2,)
        ),
        row(
            "gammaincc", lambda a, x: mp.gammainc(a, x, regularized=True), 950, 1400, before=(900,)
        ),
        row(
            "betainc",
            lambda a, b, x: mp.betainc(a, b, 0, x, True),
            1e-6,
            0.5,
            0.999,
            before=(2, 3.5),
        ),
        row("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), -3, 0, 8, 1e6),
        row(
            "dawsn", lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), 0.3, 7.9, 8.1, -1e4
        ),
        row("ndtri", lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), 1e-12, 0.7),
        row("j1", lambda x: mp.besselj(1, x), 0, 30),
        row("jv", mp.besselj, 0.1, 20, before=(2.5,)),
        row("yn", mp.bessely, 0.1, 20, before=(0,)),
        row("iv", mp.besseli, 0, 20, before=(1,)),
        row("kv", mp.besselk, 0.01, 30.5, before=(1.5,)),
        row("ellipk", mp.ellipk, -1e4, 0, 1e-9, 1 - 1e-9),
        row("ellipe", mp.ellipe, -50, 0, 0.999),
        row("ellipkinc", mp.ellipf, -3, 0, 0.9, before=(np.pi / 2,)),
        row("ellipeinc", mp.ellipe, 0, 0.9, before=(-7.0,)),
        row("elliprf", mp.elliprf, 1e-6, 2, 1e6, before=(0, 2)),
        row("expn", mp.expint, 0.1, 30, before=(0,)),
        row("exprel", lambda x: mp.hyp1f1(1, 2, x), -40, 0, 1e-9, 30),
        row("spence", lambda x: mp.polylog(2, 1 - x).real, 0.5, 1),
        row(
            "boxcox",
            lambda x, p: mp.log(x) * mp.hyp1f1(1, 2, p * mp.log(x)),
            0,
            1e-10,
            2,
            before=(3,),
        ),
        row("log_expit", lambda x: -mp.log1p(mp.exp(-x)), -30, 40),
        row("eval_legendre", mp.legendre, -1, 0.2, 1, before=(4,)),
    ],
)
def test_two_derivatives_by_the_last_argument(name, exact, points, before):
    with mp.workdps(30):
        for x in points:
            for order in (1, 2):
                expected = float(mp.diff(lambda x: exact(*before, x), x, order).real)
                got = derivative(lambda x: getattr(sp, name)(*before, x), order)(float(x))
                np.testing.assert_allclose(
                    got, expected, rtol=1e-10, atol=1e-15 * (expected == 0) + 1e-30
                )


def positive(f, *shapes, **options):
    return case(f, *shapes, **{"real": True, "dtypes": (), "low": 0.3, "high": 0.9} | options)


V = (3,)
test_ufuncs = conform(
    [
        positive(
            lambda x: [sp.gamma(x), sp.loggamma(x), sp.rgamma(x), sp.digamma(x - 3)],
            V,
            real=False,
            dtypes=("float32",),
        ),
        positive(
            lambda z: [
                f(1.5, z) for f in (sp.jv, sp.yv, sp.iv, sp.kv, sp.kve, sp.hankel1, sp.hankel2e)
            ],
            V,
            real=False,
        ),
        positive(
            lambda x: [sp.ive(2, x), sp.k1e(x), sp.y1(x), sp.kn(2, x), *sp.airy(x), *sp.sici(x)], V
        ),
        positive(
            lambda x, y: [f(x, y) for f in (sp.beta, sp.poch, sp.rel_entr, sp.kl_div, sp.xlog1py)],
            V,
            (2, 1),
            dtypes=("float32",),
        ),
        positive(lambda u, m: [*sp.ellipj(4 * u, m), sp.ellipkinc(4 * u, m)], (2,), ()),
        positive(lambda x: [sp.cbrt(x), sp.expm1(x), sp.entr(x), sp.wofz(x), sp.expi(x)], V),
    ]
)
test_functions = conform(
    [
        positive(
            lambda x: [
                f(x, axis)
                for f in (special.softmax, special.log_softmax)
                for axis in (None, 0, (2, 0))
            ],
            (2, 3, 2),
        ),
        positive(lambda x, b: [special.logsumexp([x, 2 * x], 0, b), special.softplus(x)], V, V),
        positive(
            lambda x: [
                special.polygamma(2, x),
                special.polygamma([0, 1, 3], x),
                special.zeta(2.5, x),
            ],
            V,
            named=False,
        ),
        positive(
            lambda x: [
                special.multigammaln(x + 2, 3),
                special.factorial(4 * x - 2),
                special.comb(5, 9 * x),
                special.perm(5 + x, 2),
            ],
            V,
        ),
        positive(
            lambda z: [
                special.lambertw(z),
                special.lambertw(z, -1),
                special.spherical_jn(2, z),
                special.spherical_kn(0, z, True),
            ],
            V,
            real=False,
        ),
        positive(
            lambda z: [
                special.jvp(1, z, 2),
                special.ivp(1, z),
                special.kvp(0.5, z, 3),
                special.yvp(0, z),
            ],
            V,
        ),
    ]
)


@pytest.mark.parametrize(
    "f",
    [
        lambda v: sp.jv(v, 1.0),
        lambda a: sp.gammainc(a, 1.0),
        lambda b: sp.betainc(1.0, b, 0.5),
        lambda a: sp.hyp2f1(a, 1.0, 2.0, 0.5),
        lambda s: special.zeta(s + 1, 2.0),
        lambda s: special.zeta(s + 1),
        lambda n: special.polygamma(n, 2.0),
        lambda z: sp.ive(1, 1j * z).imag,
    ],
)
def test_a_parameter_without_a_known_derivative_raises(f):
    with pytest.raises(co.NotDifferentiableError):
        co.grad(f)(1.0)
    with pytest.raises(co.NotDifferentiableError):
        co.jvp(f, (1.0,), (1.0,))


def test_smooth_points_on_the_edge_of_a_domain():
    assert derivative(lambda x: sp.gammainc(2, x), 2)(0.0) == 1
    assert co.grad(lambda x: sp.betainc(3, 1, x))(1.0) == pytest.approx(3)
    assert co.grad(lambda y: sp.rel_entr(0.0, y))(0.0) == 0
    assert co.grad(lambda z: special.lambertw(z).real)(0.0) == 1
    assert co.grad(lambda z: special.spherical_jn(1, z))(0.0) == pytest.approx(1 / 3)
