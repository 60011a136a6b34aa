import math

import mpmath
import numpy as np
import pytest

import customops as co
from tests.ops.conformance import assert_same, case, conform, derivative, on_tensor

ANYWHERE = """
    negative positive square conjugate real imag absolute sign angle exp exp2 expm1 sin cos sinh
    cosh tanh arctan arcsinh sinc rint round isfinite isinf isnan isreal iscomplex logical_not
    nan_to_num
"""
REAL = """
    fabs cbrt floor ceil trunc fix deg2rad rad2deg radians degrees modf frexp signbit isposinf
    isneginf
"""
POSITIVE = "sqrt reciprocal log log2 log10 log1p arccosh"
INSIDE_ONE = "arcsin arccos arctanh tan"
BINARY = """
    add subtract multiply maximum minimum fmax fmin less less_equal greater greater_equal equal
    not_equal logical_and logical_or logical_xor isclose allclose array_equal
"""
REAL_BINARY = """
    hypot arctan2 logaddexp logaddexp2 copysign heaviside nextafter remainder fmod floor_divide
    divmod
"""


def each(names, *shapes, **options):
    return [case(getattr(np, name), *shapes, **options) for name in names.split()]


test_conforms = conform(
    [
        *each(ANYWHERE, (5,)),
        *each(REAL, (5,), real=True),
        *each(POSITIVE, (5,), low=1.1, high=3),
        *each(INSIDE_ONE, (5,), low=-0.9, high=0.9),
        *each(BINARY, (3, 1), (4,)),
        *each(REAL_BINARY, (3, 1), (4,), real=True),
        *each("divide power float_power", (3, 1), (4,), low=0.3),
        *each("sin absolute tanh sinc", ()),
        *each("maximum power logaddexp", (0, 3), (), real=True, low=0.3),
        case(
            lambda x: (x**0, x**1, x**2, x**2.0, x**3, x**-2.0, 2**x, 0.5**x, 2j**x),
            (4,),
            low=0.5,
            dtypes=("float32", "complex64", "int32"),
        ),
        case(lambda x: (x ** np.array([0, 1, 3], np.uint8), (-x) ** (0.5 + 0j)), (3,), low=0.5),
        case(lambda x: (np.angle(x, True), np.round(x, 1), x.round(-1)), (5,), dtypes=("float32",)),
        case(lambda x: (np.ldexp(x, 3), np.ldexp(x, [1, -2]), x % 0.7, 3 // x), (2,), real=True),
        case(lambda x, a, b: (np.clip(x, a, b), x.clip(a), np.clip(x, max=b)), (5,), (), (2, 1)),
        case(lambda x: (np.clip(x, -1, 1), np.clip(x, 0, 0.5), np.clip(x, None, None)), (5,)),
        case(
            lambda x, y: (np.where(x > y, x, y), np.where(x, 1, y), np.where(x > 0, 1, 0.5)),
            (3,),
            (2, 1),
        ),
        case(lambda x, y: np.select([x > 1, x > 0], [y, 2], x), (6,), (2, 1)),
        case(lambda x, y: (np.isin(x, y), np.isin(x, x[:2], invert=True)), (2, 3), (4,)),
        case(lambda x, y: (np.multiply.outer(x, y), np.subtract.outer(2, y)), (2, 3), (4,)),
        case(lambda x: (np.add(x, 1, dtype=complex), np.exp(x, dtype=complex)), (3,)),
        case(
            lambda x: (~(x > 0), (x > 0) & (x < 1), (x > 0) | (x < -1), (x > 0) ^ True),
            (5,),
            real=True,
        ),
    ]
)


def test_integer_ufuncs_equal_numpy():
    def f(i, j):
        return i & j, i | j, i ^ j, ~i, i << j, i >> 1, np.gcd(i, j), np.lcm(i, j), i**j

    i, j = np.int16([12, -7, 0]), np.uint8([3, 2, 1])
    assert_same(co.vmap(f)(i, j), f(i, j))


def test_every_numeric_ufunc_is_routed():
    ufuncs = {value for value in vars(np).values() if isinstance(value, np.ufunc)}
    assert ufuncs - set(co.supported_functions()) == {np.isnat}


@pytest.mark.parametrize(
    "f",
    [
        np.multiply,
        np.divide,
        np.power,
        np.maximum,
        np.hypot,
        np.arctan2,
        np.logaddexp,
        np.remainder,
    ],
)
@pytest.mark.parametrize("other", ["int8", "uint8", "bool", "float32"])
def test_the_dtype_of_one_input_does_not_spoil_the_gradient_of_the_other(f, other):
    x, y = np.array([0.7, 1.3]), np.array([3, 100]).astype(other)
    for g in (f, lambda a, b: f(b, a)):
        gradient = co.grad(lambda x, y, g=g: g(x, y).sum())
        assert_same(gradient(x, y), gradient(x, y.astype(float)))


HARD = [
    (np.tanh, mpmath.tanh, [1e-12, 25, -300, 20 + 1j, -40 + 2j]),
    (np.tan, mpmath.tan, [1e-12, 1.5707, 1 + 25j]),
    (np.expm1, mpmath.expm1, [-50, 1e-20, -45 + 1j]),
    (np.log1p, mpmath.log1p, [1e-20, -1 + 1e-12, 1e100]),
    (np.log10, mpmath.log10, [1e-100, 1e150]),
    (np.reciprocal, lambda x: 1 / x, [1e-100, 1e100]),
    (np.arcsin, mpmath.asin, [1e-12, 1 - 1e-13, 1e100 + 1e100j, -3 + 1e-9j]),
    (np.arccos, mpmath.acos, [1e-12, -1 + 1e-13, 3 - 1e-9j]),
    (np.arctan, mpmath.atan, [1e-12, 1e100, 1e-9 + 1j]),
    (np.arcsinh, mpmath.asinh, [1e-12, -1e200, 1e200j + 1, -1e-9 + 3j, -1e-9 - 3j]),
    (np.arccosh, mpmath.acosh, [1 + 1e-13, 1e200, -3 + 1e-9j, -3 - 1e-9j]),
    (np.arctanh, mpmath.atanh, [1e-12, 1 - 1e-13, 1e100j]),
    (np.sinc, mpmath.sincpi, [1e-9, 1e-3, 0.31, 0.33, 0.65, 40.3, 1e-5j, 2 + 3j]),
    (lambda x: np.logaddexp(x, 0), lambda x: mpmath.log1p(mpmath.exp(x)), [-500, 0, 60]),
    (lambda x: np.logaddexp(x, 1e15), lambda x: mpmath.log1p(mpmath.exp(x - 10**15)), [1e15 + 1]),
    (lambda x: np.logaddexp2(x, 3), lambda x: mpmath.log(2**x + 8, 2), [-200, 3, 80]),
    (lambda x: np.hypot(x, 3e200), lambda x: mpmath.hypot(x, 3e200), [4e200, 1e190]),
    (lambda x: np.hypot(x, 3e-200), lambda x: mpmath.hypot(x, 3e-200), [4e-200]),
    (lambda x: np.hypot(x, 1), lambda x: mpmath.hypot(x, 1), [1e9, 1e-9, 0]),
    (lambda x: np.arctan2(x, 1e170), lambda x: mpmath.atan2(x, 1e170), [2e170]),
    (lambda x: np.arctan2(1e-120, x), lambda x: mpmath.atan2(1e-120, x), [2e-120]),
    (lambda x: 1e200 / x, lambda x: 1e200 / x, [1e160]),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("f", "exact", "x"), [(f, exact, x) for f, exact, xs in HARD for x in xs])
def test_two_derivatives_are_accurate_where_the_textbook_formula_is_not(f, exact, x):
    def slope(g):
        return lambda x: co.jvp(g, (x,), (np.ones_like(x),))[1]

    point = np.array(x + 0.0)
    with mpmath.workdps(700):
        z, h = mpmath.mpmathify(x), mpmath.mpf(10) ** -20 * min(abs(x) or 1, 1) * 1e-10
        first = (exact(z + h) - exact(z - h)) / (2 * h)
        second = (exact(z + h) - 2 * exact(z) + exact(z - h)) / h**2
    for g, expected in ((slope(f), first), (slope(slope(f)), second)):
        np.testing.assert_allclose(g(point), complex(expected), rtol=1e-12, atol=1e-305)
    backward = co.grad(lambda x: f(x).real)(point)
    np.testing.assert_allclose(backward, np.conj(complex(first)), rtol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x", [np.float32(200), np.float64(-1e4), np.inf, 1e4 + 1j])
def test_tanh_is_flat_far_out(x):
    assert co.grad(lambda x: np.tanh(x).real)(x) == 0


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (f, x)
        for f in (np.arcsin, np.arccos, np.arccosh)
        for x in (complex(-2, 0.0), complex(-2, -0.0), complex(2, 0.0), complex(2, -0.0))
    ]
    + [(np.arcsinh, complex(r, i)) for r in (0.0, -0.0) for i in (2, -2)],
)
def test_on_a_branch_cut_the_slope_is_that_of_the_side_that_numpy_takes(f, x):
    beside = complex(x.real or math.copysign(1e-30, x.real), x.imag or math.copysign(1e-30, x.imag))
    gradient = co.grad(lambda x: f(x).real)
    np.testing.assert_allclose(gradient(x), gradient(beside), atol=1e-14)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("power", [0, 1, 2, 3, 3.0])
def test_a_power_is_right_at_zero_to_every_order(power):
    for order in range(1, 5):
        expected = math.factorial(order) * (order == power)
        assert derivative(lambda x: x**power, order)(0.0) == expected
        assert (
            co.vmap(lambda y, n=order: derivative(lambda x: x**y, n)(0.0))(np.array([power]))
            == expected
        )


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    ("f", "x"),
    [(np.arcsin, 1.0), (np.arcsin, -1.0), (np.arccosh, 1.0), (np.arctanh, -1.0), (np.cbrt, 0.0)],
)
def test_a_vertical_tangent_has_the_sign_of_the_slopes_beside_it(f, x):
    assert co.grad(f)(x) == np.inf


def test_a_power_by_its_exponent():
    assert co.grad(lambda y: 0.0**y)(2.0) == 0
    hessian = co.hessian(lambda v: v[0] ** v[1])(np.array([2.0, 0.0]))
    np.testing.assert_allclose(hessian, [[0, 0.5], [0.5, math.log(2) ** 2]])


@pytest.mark.parametrize("order", range(1, 7))
def test_sinc_is_right_at_zero_to_every_order(order):
    expected = 0 if order % 2 else (-1) ** (order // 2) * math.pi**order / (order + 1)
    np.testing.assert_allclose(derivative(np.sinc, order)(0.0), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("f", "point", "expected"),
    [
        (np.abs, (0.0,), (0,)),
        (np.abs, (0j,), (0,)),
        (lambda z: np.sign(z).real, (0j,), (0,)),
        (np.angle, (0j,), (0,)),
        (np.hypot, (0.0, 0.0), (0, 0)),
        (np.maximum, (1.0, 1.0), (0.5, 0.5)),
        (np.minimum, (np.nan, 1.0), (1, 0)),
        (np.fmax, (np.nan, 1.0), (0, 1)),
        (np.clip, (1.0, 0.0, 1.0), (0.5, 0, 0.5)),
        (np.clip, (0.0, 2.0, 1.0), (0, 0, 1)),
        (np.logaddexp, (-np.inf, -np.inf), (0.5, 0.5)),
        (np.logaddexp, (-np.inf, 0.0), (0, 1)),
        (np.logaddexp, (np.inf, 0.0), (1, 0)),
        (np.heaviside, (0.0, 0.3), (0, 1)),
        (np.remainder, (1.0, 0.1), (1, -9)),
        (np.nan_to_num, (np.inf,), (0,)),
    ],
)
def test_conventions_at_kinks(f, point, expected):
    assert co.grad(f, tuple(range(len(point))))(*point) == expected
    assert co.jvp(f, point, tuple(np.ones_like(x) for x in point))[1] == sum(expected)


def test_a_softmax_that_is_masked_with_minus_infinity():
    def first(x):
        x = np.where([True, True, False], x, -np.inf)
        weights = np.exp(x - x.max())
        return weights[0] / weights.sum()

    np.testing.assert_allclose(co.grad(first)(np.array([0.0, 0, 1000])), [0.25, -0.25, 0])


def test_values_that_are_not_finite_equal_numpy():
    def f(x):
        close = np.isclose(x, x[::-1]), np.isclose(x, x, equal_nan=True)
        return *close, np.nan_to_num(x), np.nan_to_num(x, nan=2, neginf=-3), np.isneginf(x)

    x = np.float32([np.inf, np.nan, 1, -np.inf, np.inf])
    assert_same(on_tensor(f, x), f(x))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.add(x, 1, where=True),
        lambda x: np.sin(x, dtype=int),
        lambda x: np.nan_to_num(x, copy=False),
        lambda x: np.clip(x, 0, 1, np.empty(2)),
        lambda x: np.select([x], [x]),
    ],
)
def test_unsupported_arguments_raise(f):
    with pytest.raises(co.CustomOpsError):
        on_tensor(f, np.ones(2))


@pytest.mark.parametrize("other", [3, 300, -1])
def test_isclose_does_not_wrap_around_for_integers(other):
    x = np.uint8([1, 5, 255])
    assert_same(co.vmap(lambda x: np.isclose(x, other, atol=4))(x), np.isclose(x, other, atol=4))
