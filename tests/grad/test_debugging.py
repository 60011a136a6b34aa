import warnings

import numpy as np
import pytest
import scipy.optimize

import customops as co

X = np.array([4.0, 0.0])


def total(f):
    return lambda x: np.sum(f(x))


MODES = {
    "grad": lambda f, x: co.grad(total(f))(x),
    "vjp": lambda f, x: co.vjp(f, x)[1](np.ones_like(x)),
    "jvp": lambda f, x: co.jvp(f, (x,), (np.ones_like(x),)),
    "linearize": lambda f, x: co.linearize(f, x)[1](np.ones_like(x)),
    "jacobian": lambda f, x: co.jacobian(f)(x),
    "vmap": lambda f, x: co.vmap(co.grad(total(f)))(np.stack([x, x])),
}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


class Silent(co.UserFunction):
    """Makes its NaN as C would, without one of NumPy's warnings."""

    signature = "()->()"

    def forward(self, ctx, x):
        return x

    def backward(self, ctx, g):
        return g * np.where(ctx.inputs[0] == 0, np.nan, 1)


def caught(call, *args, kind=co.NonFiniteWarning):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        call(*args)
    return [w for w in found if w.category is kind]


@each_mode
@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: np.sin(np.sqrt(2 * x)), "sqrt (Sqrt), whose derivative is"),
        (lambda x: np.sin(np.log(x - 1) + 1), "log (Log), whose value is nan"),
        (lambda x: np.cos(np.exp(300 * x)), "exp (Exp), whose value is inf"),
        (lambda x: Silent()(x) ** 2, "Silent, whose derivative is nan"),
        (lambda x: np.cbrt(x) + np.where(x > 1, np.sqrt(x - 1), 0), "cbrt"),
        (lambda x: np.where(x > 1, np.sqrt(x - 1), 0) + np.cbrt(x), "cbrt"),
    ],
)
def test_the_first_op_is_named(mode, f, words):
    (warning,) = caught(mode, f, X)
    assert words in str(warning.message) and warning.filename == __file__


@each_mode
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.where(x > 1, np.sqrt(x - 1), 0), X),
        (np.sin, np.array([1, np.nan])),
        (lambda x: np.sin(x * np.array([1, np.nan])), X),
        (lambda x: 1e200 * x, X),
    ],
)
def test_nothing_is_said_of_a_finite_derivative_or_of_an_input_that_is_not(mode, f, x):
    assert not caught(mode, f, x)
    with co.debug(), np.errstate(all="ignore"):
        mode(f, x)


def test_a_large_gradient_and_a_second_derivative():
    (warning,) = caught(MODES["grad"], lambda x: np.sin(np.sqrt(2 * x)), np.zeros(200_000))
    assert "sqrt" in str(warning.message)
    assert len(caught(co.hessian(total(lambda x: x**1.5)), X)) == 1


@each_mode
def test_debug_raises_with_the_line_and_the_values(mode):
    def f(x):
        y = np.sqrt(3 * x)
        return y + x

    with co.debug(), np.errstate(all="ignore"), pytest.raises(co.NonFiniteError) as error:
        mode(f, X)
    for words in ("y = np.sqrt(3 * x)", f"line {f.__code__.co_firstlineno + 1}", "[12.  0.]"):
        assert words in str(error.value)
    assert caught(mode, f, X)


def bisection(a):
    low, high = 0.0, 9.0
    for _ in range(9):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**2 < a else (low, middle)
    return np.array(low)


@pytest.mark.parametrize("mode", ["grad", "vjp", "jvp", "linearize", "jacobian"])
@pytest.mark.parametrize(
    "f",
    [
        bisection,
        lambda a: T[np.argmin((T - a) ** 2)],
        lambda a: scipy.optimize.golden(lambda x: (x - a) ** 2),
        lambda a: a + scipy.optimize.golden(lambda x: (x - a) ** 2),
        lambda a: scipy.optimize.newton(lambda x: x * x - a, 2.0, lambda x: 2 * x),
    ],
)
def test_a_result_that_depends_on_its_argument_through_comparisons(mode, f):
    assert len(caught(MODES[mode], f, np.array(4.0), kind=co.IndependenceWarning)) == 1


T = np.linspace(0, 9, 5)


def test_the_argument_that_is_only_compared_is_named():
    def f(p):
        return np.sum(np.where(p["edge"] < T, p["height"], 0))

    point = {"height": 1.0, "edge": 2.0, "unused": 3.0}
    (warning,) = caught(co.grad(f), point, kind=co.IndependenceWarning)
    assert "['edge']" in str(warning.message)
    for quiet in (co.grad(lambda x: 3.0), co.hessian(lambda x: np.where(x > 0, x, 0))):
        assert not caught(quiet, 1.0, kind=co.IndependenceWarning)


def cached(k):
    return np.exp(-0.5) if k == 0.5 else np.exp(-k)


@pytest.mark.parametrize("mode", ["grad", "vjp", "linearize", "jacobian"])
@pytest.mark.parametrize(
    "f", [lambda p: cached(p[0]) * p[[1, 1]], lambda p: np.stack([cached(k) for k in p]) * p[1]]
)
def test_an_element_that_only_matches_a_cache_draws_a_warning(f, mode):
    with pytest.warns(co.IndependenceWarning, match="cache"):
        MODES[mode](f, np.array([0.5, 2.0]))


@pytest.mark.filterwarnings("error")
def test_an_equality_draws_no_warning_if_it_fails_or_the_element_is_used():
    def series(p):
        return (1 + p[0] / 2 if p[0] == 0 else np.expm1(p[0]) / p[0]) * p[1]

    assert co.grad(series)(np.array([0.0, 2.0])).tolist() == [1, 1]
    assert co.grad(lambda p: p[1] if p[0] != 7 else p[0])(X).tolist() == [0, 1]


def penalized(f):
    def loss(x):
        try:
            return f(x)
        except Exception:
            return 1e6 + x

    return loss


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("refused", [np.asarray, co.grad(lambda x: float(x[0]))])
def test_a_refusal_that_the_function_swallows_draws_a_warning(refused, mode):
    with pytest.warns(co.IndependenceWarning, match="`except` caught.*A Tensor cannot"):
        MODES[mode](penalized(refused), X)


@pytest.mark.filterwarnings("error")
def test_an_error_that_arrays_cause_too_may_be_caught():
    assert co.grad(total(penalized(lambda x: x[5])))(X).tolist() == [1, 1]
