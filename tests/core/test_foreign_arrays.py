"""Subclasses of ndarray, other byte orders, and operands of other libraries."""

import operator

import numpy as np
import pytest
import scipy.special

import customops as co
from tests.checks.zoo import unary

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
X = np.array([[1.0, 2], [3, 4]])


class Metres(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *operands, **options):
        return "metres", getattr(ufunc, method)(
            *(x.view(np.ndarray) if x is self else x for x in operands)
        )


@pytest.mark.parametrize("kind", [np.matrix, np.ma.MaskedArray, Metres])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f, a: co.grad(f)(a),
        lambda f, a: co.grad(lambda p: f(p["a"]))({"a": a}),
        lambda f, a: co.jvp(f, (a,), (X,)),
        lambda f, a: co.vmap(f)(a),
        lambda f, a: co.trace(f, a),
        lambda f, a: co.jit(f)(a),
        lambda f, a: co.cond(True, f, f, a),
        lambda f, a: co.scan(lambda c, _: (c, f(c)), a, length=1),
    ],
)
def test_an_argument_with_arithmetic_of_its_own_is_refused(transform, kind):
    with pytest.raises(co.InputError, match=r"(?i)arithmetic|mask"):
        transform(lambda a: np.sum(a * a), X.view(kind))


def test_a_subclass_that_only_stores_is_an_array(tmp_path):
    np.save(tmp_path / "x.npy", X)
    stored = np.load(tmp_path / "x.npy", mmap_mode="r")
    np.testing.assert_array_equal(co.grad(lambda a: np.sum(a * a))(stored), 2 * X)


def test_freezing_keeps_the_mask_and_the_matrix():
    masked = np.ma.array([1.0, 2, 4], mask=[0, 1, 0])
    frozen = co.freeze(masked)
    masked[0] = np.ma.masked
    assert np.sum(frozen) == 5 and not frozen.flags.writeable
    for constant in (frozen, [frozen]):
        with pytest.raises(co.InputError, match="mask"):
            co.grad(lambda x, c=constant: np.sum(x * c))(np.ones(3))
    assert (co.freeze(np.matrix(X)) ** 2)[0, 0] == 7


@pytest.mark.parametrize("code", ["f4", "f8", "c16", "i2"])
def test_big_endian_arrays_are_native_ones(code, jax64):
    native = X.astype(code)
    swapped = native.astype(native.dtype.newbyteorder())
    double = unary(lambda x: 2 * x * x.dtype.isnative, lambda x: 2)()
    graph = co.trace(lambda x: np.sum(x * swapped), swapped)
    for result in (graph(swapped), graph(native), graph.compile("jax")(swapped)):
        assert result == 30
    np.testing.assert_array_equal(double(swapped), 2 * X)
    np.testing.assert_array_equal(co.to_jax(double)(swapped), 2 * X)
    if code.startswith("f"):
        np.testing.assert_array_equal(co.grad(graph)(swapped), native, strict=True)
    pytest.importorskip("torch")
    np.testing.assert_array_equal(co.to_torch(double)(swapped), 2 * X)


class OptsOut:
    __array_ufunc__ = None
    __radd__ = __rmul__ = __rmatmul__ = __gt__ = __eq__ = lambda self, other: ("mine", other)


class Senior:
    __array_priority__ = 10
    __radd__ = __rmul__ = __rmatmul__ = __gt__ = __eq__ = lambda self, other: ("mine", other)


def inside_grad(f):
    """What `f` gives for a Tensor, beside that Tensor."""
    seen = []
    co.grad(lambda x: seen.extend([f(x), x]) or np.sum(x))(X)
    return seen


@pytest.mark.parametrize("kind", [OptsOut, Senior])
@pytest.mark.parametrize("name", ["add", "mul", "matmul", "lt", "eq", "iadd"])
def test_an_operand_that_opts_out_gets_its_turn(name, kind):
    (word, operand), x = inside_grad(lambda x: getattr(operator, name)(x, kind()))
    assert word == "mine" and operand is x


@pytest.mark.parametrize("f", [operator.mul, np.multiply, lambda x, y: np.multiply(y, x)])
def test_an_operand_with_an_override_gets_its_turn(f):
    def loss(x):
        unit, product = f(x, X.view(Metres))
        assert unit == "metres"
        return np.sum(product)

    np.testing.assert_array_equal(co.grad(loss)(X), X)


def test_an_override_of_functions_gets_its_turn():
    class Own:
        def __array_function__(self, function, types, args, kwargs):
            return function.__name__

    assert inside_grad(lambda x: np.concatenate([x, Own()]))[0] == "concatenate"


def test_an_override_that_declines_is_an_array():
    class Declines(np.ndarray):
        def __array_ufunc__(self, *args, **options):
            return NotImplemented

    np.testing.assert_array_equal(co.grad(lambda x: np.sum(x * X.view(Declines)))(X), X)


@pytest.mark.parametrize(
    "target", [scipy.special.logsumexp, "scipy.special.softmax", "numpy.sinn", len, np.isscalar]
)
def test_a_route_that_could_never_be_taken_is_refused(target):
    with pytest.raises(co.DefinitionError, match=r"never be taken|no function"):
        co.implements(target)
    assert target not in co.supported_functions()
