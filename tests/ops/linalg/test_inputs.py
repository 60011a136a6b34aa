"""Empty, integer, broadcast, large and symbolic inputs, and inputs that are refused."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from customops.ops import linalg as la
from tests.ops.linalg.cases import (
    CASES,
    Peers,
    assert_all_close,
    assert_two_derivatives,
    draw,
    floating,
    gram,
    inner,
    with_values,
)

double = pytest.mark.parametrize("dtype", ["float64", "complex128"])
MATRIX_CASES = [name for name in CASES if "norm" not in name]


def total(case):
    return lambda *xs: sum(np.sum(np.abs(y) ** 2) for y in case.ours(*xs))


def empty_shapes(case):
    a, *b = case.shapes[0]
    square = all(shapes[0][-1] == shapes[0][-2] for shapes in case.shapes)
    for shape in [(0, *a), (0, 0), *([] if square else [(0, 2), (2, 3, 0)])]:
        yield [shape, *[(*shape[:-1], 2) for _ in b]]
    if b:
        yield [a, (a[0], 0)]


@pytest.mark.parametrize("name", [name for name in MATRIX_CASES if name != "cond"])
@double
def test_empty_inputs(rng, name, dtype):
    case = CASES[name]
    for shapes in empty_shapes(case):
        inputs = [draw(rng, shape, dtype) for shape in shapes]
        outputs = case.ours(*inputs)
        inferred = co.trace(case.ours, *map(co.Spec.of, inputs)).outputs
        assert list(map(co.Spec.of, outputs)) == list(map(co.Spec.of, inferred))
        assert_two_derivatives(rng, case.ours, inputs)


@pytest.mark.parametrize("name", ["det", "slogdet", "svd_full", "qr_complete", "pinv", "eigh"])
def test_empty_values_are_numpys(name):
    for shapes in empty_shapes(CASES[name]):
        a = np.zeros(shapes[0])
        assert_all_close(CASES[name].ours(a), floating(CASES[name].f(Peers(), a)), 0)


@pytest.mark.parametrize("name", MATRIX_CASES)
def test_integer_inputs(name):
    case, a = CASES[name], np.array([[4, 1, 0], [2, 7, 1], [0, -1, 3]])
    inputs = [a, a[:, :2]][: len(case.shapes[0])]
    assert_all_close(case.ours(*inputs), floating(case.f(Peers(), *inputs)), 1e-12)
    if len(inputs) == 2:
        b = inputs[1].astype("f4")
        assert_allclose(*(co.grad(total(case), 1)(x, b) for x in (a, a * 1.0)), strict=True)


@pytest.mark.parametrize("name", MATRIX_CASES)
@double
def test_gradient_graphs_with_named_sizes(rng, name, dtype):
    case = CASES[name]
    square = all(shapes[0][-1] == shapes[0][-2] for shapes in case.shapes)
    count = len(case.shapes[0])
    names = [("batch", "m", "m" if square else "n"), ("batch", "m", "k")][:count]

    def loss(*xs):
        return sum(np.sum(np.real(np.sin(y))) for y in case.ours(*xs))

    gradient = co.grad(loss, tuple(range(count)))
    graph = co.trace(gradient, *(co.Spec(shape, dtype) for shape in names))
    for m, n in [(3, 3), (1, 1)] if square else [(5, 3), (2, 4), (3, 3)]:
        inputs = case.inputs(rng, [(2, m, n), (2, m, 2)][:count], dtype)
        assert_all_close(floating(graph(*inputs)), gradient(*inputs), 1e-10)


@given(
    st.sampled_from(["solve", "solve_lower", "lstsq", "legacy_lstsq"]),
    mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=2),
    st.sampled_from([("f8", "f8"), ("f8", "c16"), ("c16", "f8")]),
)
def test_broadcasting_and_mixed_dtypes(name, leading, dtypes):
    rng, case = np.random.default_rng(0), CASES[name]
    cores = [(4, 2) if "lstsq" in name else (4, 4), (4, 2)]
    a, b = (
        case.inputs(rng, [batch + core], dtype)[0]
        for batch, core, dtype in zip(leading.input_shapes, cores, dtypes, strict=True)
    )
    outputs = case.ours(a, b)
    for index in np.ndindex(leading.result_shape):
        one = [np.broadcast_to(x, leading.result_shape + x.shape[-2:])[index] for x in (a, b)]
        assert_all_close([y[index] for y in outputs], floating(case.f(Peers(), *one)), 1e-12)
    assert_two_derivatives(rng, case.ours, [a, b])


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("solve", [(70, 70), (2, 70, 3)]),
        ("solve", [(70, 70), (70,)]),
        ("lstsq", [(150, 40), (150, 3)]),
        ("lstsq", [(70, 70), (70,)]),
        ("lstsq_cut", [(150, 40), (150, 3)]),
        ("cholesky", [(70, 70)]),
        ("svdvals", [(150, 40)]),
        ("svdvals", [(40, 150)]),
    ],
)
@double
def test_the_paths_for_large_matrices(rng, name, shapes, dtype):
    case = CASES[name]
    inputs = case.inputs(rng, shapes, dtype)
    assert_all_close(co.vjp(case.ours, *inputs)[0], floating(case.f(Peers(), *inputs)), 1e-12)
    every, v = tuple(range(len(inputs))), [draw(rng, x.shape, dtype) for x in inputs]
    weights = [draw(rng, y.shape, y.dtype) for y in case.ours(*inputs)]
    gradient = co.grad(lambda *xs: inner(weights, case.ours(*xs)), every)
    traced, _ = co.jvp(gradient, inputs, v)
    assert_all_close(gradient(*inputs), traced, 1e-11)


@pytest.mark.parametrize("shape", [(12, 6), (200, 30)])
def test_lstsq_does_not_square_the_condition_number(rng, shape):
    a, x = with_values(rng, shape, np.logspace(0, -10, shape[1])), draw(rng, shape[1])
    assert_allclose(la.lstsq(a, a @ x)[0], x, atol=1e-4)


@pytest.mark.parametrize("rcond", [None, -1, 0, 1e-3, 2])
def test_lstsq_cutoffs_are_numpys(rcond):
    a = np.diag([1, 1e-2, 3e-7, 3e-16, 1e-20]).astype("f4")
    x, _, rank, _ = np.linalg.lstsq(a, np.ones(5, "f4"), rcond)
    assert la.lstsq(a, np.ones(5, "f4"), rcond)[2] == rank
    assert_allclose(la.lstsq(a, np.ones(5, "f4"), rcond)[0], x, rtol=1e-6)


def test_cutoffs_of_pinv_and_matrix_rank(rng):
    a = with_values(rng, (2, 4, 3), [1, 1e-2, 1e-9]).astype("f4")
    for options in [{"rcond": [0.1, 1e-3]}, {"rtol": None}, {"rtol": 0.1}]:
        assert_allclose(la.pinv(a, **options), np.linalg.pinv(a, **options), atol=1e-4)
    for options in [{}, {"tol": [0.1, 1e-3]}, {"rtol": 0.1}]:
        expected = np.linalg.matrix_rank(a, **options)
        assert_array_equal(la.matrix_rank(a, **options), expected, strict=True)
    assert_array_equal(co.vmap(np.linalg.matrix_rank)(a), [2, 2])


def test_results_have_numpys_field_names(rng):
    a = gram(draw(rng, (2, 2)))
    for name in ("eig", "eigh", "qr", "svd", "slogdet"):
        assert getattr(la, name)(a)._fields == getattr(np.linalg, name)(a)._fields


def test_legacy_lstsq_packs_the_lq_factors_of_a_wide_matrix(rng):
    a = draw(rng, (2, 4))
    assert_allclose(la.legacy_lstsq(np.ones(2), a)[1], np.linalg.qr(a.T, "raw")[0])


@pytest.mark.parametrize("name", ["solve", "inv", "cholesky", "det", "slogdet", "svdvals", "qr"])
@double
def test_gradients_equal_jaxs(rng, jax64, name, dtype):
    case = CASES[name]
    inputs = case.inputs(rng, case.shapes[0], dtype)

    def loss(xs, namespace):
        return sum((abs(y + 0.5) ** 2).sum() for y in floating(case.f(namespace, *xs)))

    quickly = {"xla_backend_optimization_level": 0}  # compiling is nearly all of the time
    jitted = jax64.jit(
        jax64.grad(lambda xs: loss(xs, jax64.numpy.linalg)), compiler_options=quickly
    )
    assert_all_close(co.grad(loss)(inputs, np.linalg), list(map(np.conj, jitted(inputs))), 1e-11)


SINGULAR, INDEFINITE = np.ones((2, 2)), np.diag([1.0, -1])
NOT_FINITE = [np.array([[1, bad], [bad, 1]]) for bad in (np.nan, np.inf)]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("inv", (SINGULAR,)),
        ("solve", (SINGULAR, np.ones(2))),
        ("solve", (np.ones((70, 70)), np.ones(70))),
        ("solve_triangular", (np.diag([1.0, 0]), np.ones(2))),
        ("matrix_power", (SINGULAR, -1)),
        ("cholesky", (INDEFINITE,)),
        *[
            (name, (a,))
            for name in ("svd", "svdvals", "pinv", "eig", "eigvals", "polar", "expm")
            for a in NOT_FINITE
        ],
        *[("lstsq", (np.full((n, n), np.nan), np.ones(n))) for n in (2, 70)],
        *[(name, (np.ones((2, 3)),)) for name in ("inv", "det", "eig", "eigh", "cholesky")],
        ("svd", (np.ones(3),)),
    ],
)
def test_bad_matrices_raise_both_errors_and_name_the_op(name, arguments):
    def f(a):
        return getattr(la, name)(a, *arguments[1:])

    for call in (f, lambda a: co.vjp(f, a)):
        with pytest.raises(np.linalg.LinAlgError, match=rf"linalg\.{name}\b") as caught:
            call(arguments[0])
        assert isinstance(caught.value, co.CustomOpsError)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda a: la.inv(a.astype("f2")), "float16 is not supported"),
        (lambda a: la.eigh(a, "X"), "UPLO must be"),
        (lambda a: la.qr(a, "full"), "mode must be"),
        (lambda a: co.vjp(lambda a: np.linalg.qr(a, "raw"), a), "no derivative rule"),
        (lambda a: la.matrix_power(a, 0.5), "must be an integer"),
        (lambda a: la.norm(a, 3), "for matrices ord must be"),
        (lambda a: la.norm(a[0], "fro"), "must be a number"),
        (lambda a: la.norm(a[None], 2), "one axis or two"),
        (lambda a: la.pinv(a, 0.1, rtol=0.1), "Pass only one"),
        (lambda a: la.lstsq(a, a, "big"), "constant real number"),
        (lambda a: la.lstsq(a, np.ones(3)), "core dimension 'm'"),
        (lambda a: la.legacy_lstsq(a, 0 * a), "full rank"),
        (lambda a: la.solve_triangular(a, a, "H"), "trans must be"),
        (lambda a: la.polar(a, "up"), "side must be"),
        (lambda a: la.eigh_function(a, np.exp, None), "must be functions"),
        (lambda a: la.eigh_function(a, np.diag, np.diag), "elementwise"),
    ],
)
def test_bad_arguments(call, match):
    with pytest.raises(co.CustomOpsError, match=match):
        call(np.eye(2))


def test_solve_triangular_reads_one_triangle(rng):
    a, b = np.triu(draw(rng, (80, 80))) + 9 * np.eye(80), draw(rng, (80, 2))
    filled = np.where(a == 0, np.nan, a)
    for trans in (0, "T"):
        expected = scipy.linalg.solve_triangular(a, b, trans)
        assert_allclose(la.solve_triangular(filled, b, trans), expected)
