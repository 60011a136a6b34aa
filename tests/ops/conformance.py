"""One check for any NumPy expression: in every mode, Tensors must do what NumPy's arrays do.

NumPy is the oracle for values, shapes and dtypes, and its finite differences for derivatives.
"""

import contextlib
import inspect
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest

import customops as co

OTHER_DTYPES = ("float32", "complex64", "float16", "int32", "uint8", "bool")


class Case(NamedTuple):
    f: Any
    shapes: tuple
    real: bool = False
    """It takes no complex input."""
    batches: bool = True
    """No size depends on the data, so vmap must work."""
    traces: bool = True
    named: bool = True
    """It needs no size as a Python int, so it must trace with named sizes."""
    resizes: bool = True
    """It makes no constant from a size, so a graph of it can be resized."""
    dtypes: tuple = OTHER_DTYPES
    low: float = -2
    high: float = 2


def case(f, *shapes, **options):
    """`f` on random inputs of `shapes`, with real parts between `low` and `high`."""
    line = inspect.currentframe().f_back.f_lineno
    name = f.__name__.replace("<lambda>", f"line{line}")
    label = "-".join([name, *("x".join(map(str, shape)) or "0d" for shape in shapes)])
    return pytest.param(Case(f, shapes, **options), id=label)


def conform(cases):
    """The test of a list of cases."""

    @pytest.mark.parametrize("given", cases)
    def test(given, rng):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's own, about empty means and the like
            for dtype in ("float64",) if given.real else ("float64", "complex128"):
                check_derivatives(given, dtype, rng)
                check_values(given, dtype, rng)
            for dtype in given.dtypes:
                if not (given.real and dtype == "complex64"):
                    check_values(given, dtype, rng)
            check_graphs(given, rng)

    return test


def draw(given, dtype, rng, leading=()):
    def one(shape):
        x = rng.uniform(given.low, given.high, size=leading + shape)
        if np.dtype(dtype).kind == "c":
            x = x + 1j * rng.uniform(0.1, 0.9, size=x.shape) * rng.choice([-1, 1], size=x.shape)
        elif np.dtype(dtype).kind != "f":
            x = x > 0 if dtype == "bool" else np.ceil(2 * np.abs(x))
        return np.asarray(x).astype(dtype)

    return tuple(map(one, given.shapes))


def leaves(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def assert_same(actual, expected, tolerance=None):
    for got, wanted in zip(leaves(actual), leaves(expected), strict=True):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "fc":
            tol = tolerance or float(np.finfo(wanted.dtype).eps) * (
                8 if wanted.itemsize == 2 else 200
            )
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
            np.testing.assert_allclose(got, wanted, rtol=tol, atol=tol * float(scale))
        else:
            np.testing.assert_array_equal(got, wanted)


def looped(f, batches):
    rows = [leaves(f(*(np.asarray(x) for x in row))) for row in zip(*batches, strict=True)]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def check_values(given, dtype, rng):
    """Under vmap, where integers are Tensors too. What NumPy refuses has nothing to compare."""
    if not given.batches:
        return
    batches = draw(given, dtype, rng, (2,))
    try:
        expected = looped(given.f, batches)
    except (TypeError, ValueError, OverflowError):
        assert dtype in OTHER_DTYPES
        return
    assert_same(co.vmap(given.f)(*batches), expected)
    if len(batches) > 1 and dtype == "float64":
        for shared in range(len(batches)):
            axes = [None if i == shared else 0 for i in range(len(batches))]
            inputs = [x[0] if i == shared else x for i, x in enumerate(batches)]
            repeated = [x[[0, 0]] if i == shared else x for i, x in enumerate(batches)]
            assert_same(co.vmap(given.f, tuple(axes))(*inputs), looped(given.f, repeated))


def difference(f, xs, vs, step=1e-6):
    ahead, behind = (
        leaves(f(*(np.asarray(x + sign * step * v) for x, v in zip(xs, vs, strict=True))))
        for sign in (1, -1)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def inner(xs, ys):
    return sum(np.sum(np.real(np.conj(x) * y)) for x, y in zip(xs, ys, strict=True))


def floating_results(f):
    return lambda *xs: [y for y in leaves(f(*xs)) if np.result_type(y).kind in "fc"]


def gradient_of_loss(f, count):
    """The gradient of a loss that is not linear in `f`, so that no second derivative is zero."""

    def loss(*xs):
        return sum(np.sum(np.sin(np.real(y) / 4 + np.imag(y) / 8)) for y in f(*xs))

    return co.grad(loss, tuple(range(count)))


def check_derivatives(given, dtype, rng):
    xs, vs = draw(given, dtype, rng), draw(given, dtype, rng)
    assert_same(co.vjp(given.f, *xs)[0], given.f(*xs))
    f = floating_results(given.f)
    if not f(*xs):
        return
    tangents = co.jvp(f, xs, vs)[1]
    for tangent, expected in zip(tangents, difference(f, xs, vs), strict=True):
        np.testing.assert_allclose(tangent, expected, rtol=1e-6, atol=1e-6)

    ys, pullback = co.vjp(f, *xs)
    gs = [np.asarray(rng.normal(size=y.shape) * (1 - 2j if y.dtype.kind == "c" else 1)) for y in ys]
    np.testing.assert_allclose(inner(pullback(gs), vs), inner(gs, tangents), rtol=1e-9, atol=1e-9)

    gradient = gradient_of_loss(f, len(xs))
    forward = co.jvp(gradient, xs, vs)[1]
    assert_same(forward, difference(gradient, xs, vs), 1e-5)
    assert_same(co.vjp(gradient, *xs)[1](vs), forward, 1e-9)
    if given.batches:
        batches = draw(given, dtype, rng, (2,))
        expected = looped(gradient, batches)
        assert_same(co.vmap(gradient)(*batches), expected, 1e-9)
        assert_same(gradient_of_loss(co.vmap(f), len(xs))(*batches), expected, 1e-9)


def check_graphs(given, rng):
    if not given.traces:
        return
    xs = draw(given, "float64", rng)
    specs = [
        co.Spec([f"n{size}" if size > 1 and given.named else size for size in shape])
        for shape in given.shapes
    ]
    graph = co.trace(given.f, *specs)
    assert_same(graph(*xs), given.f(*xs))
    f = floating_results(given.f)
    if f(*xs):
        gradient = gradient_of_loss(f, len(xs))
        assert_same(co.trace(gradient, *specs)(*xs), gradient(*xs), 1e-9)
    if given.batches:
        check_other_sizes(given, graph, rng)


def check_other_sizes(given, named, rng):
    """On longer axes a graph with named sizes is right. A resized one is right or refuses."""
    shapes = [tuple(size + 2 * (size > 1) for size in shape) for shape in given.shapes]
    xs = draw(given._replace(shapes=shapes), "float64", rng)
    try:
        expected = given.f(*xs)
    except (ValueError, IndexError, RuntimeError):
        return
    if given.named:
        assert_same(named(*xs), expected)
    if given.named and given.resizes:
        fixed = co.trace(given.f, *map(co.Spec, given.shapes))
        with contextlib.suppress(co.CustomOpsError):
            resized = fixed.reshape({x.name: s for x, s in zip(fixed.inputs, shapes, strict=True)})
            assert_same(resized(*xs), expected)


def on_tensor(f, *xs):
    """`f` called with Tensors that stand for `xs`."""
    return co.vjp(f, *xs)[0]


def derivative(f, order=1):
    """A higher derivative of a function of one number."""
    return f if not order else co.grad(derivative(f, order - 1))


def since(library, release, given):
    """A case that an earlier release of NumPy or SciPy cannot compute or hand over itself."""
    earlier = np.lib.NumpyVersion(library.__version__) < release
    mark = pytest.mark.skipif(earlier, reason=f"needs {library.__name__} {release}")
    return pytest.param(*given.values, id=given.id, marks=mark)
