"""Repeated, zero and defective spectra: the true derivative, or an error that shows the way out."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from customops.ops import linalg as la
from tests.ops.linalg.cases import (
    assert_two_derivatives,
    draw,
    gram,
    hermitian,
    inner,
    numerical_gradient,
    with_eigenvalues,
    with_values,
)

double = pytest.mark.parametrize("dtype", ["float64", "complex128"])
every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])


def gradients(loss, a):
    """The gradient by reverse mode, alone and under vmap."""
    yield lambda: co.grad(loss)(a)
    yield lambda: co.vmap(co.grad(loss))(np.stack([a, a]))[1]


def second_derivatives(loss, a, v):
    yield lambda: co.grad(lambda a: inner([co.grad(loss)(a)], [v]))(a)
    yield lambda: co.jvp(co.grad(loss), (a,), (v,))[1]
    yield lambda: co.grad(lambda a: co.jvp(loss, (a,), (v,))[1])(a)


def assert_true_gradient(loss, a):
    for gradient in gradients(loss, a):
        assert_allclose(gradient(), numerical_gradient(loss, a), atol=1e-7)


def assert_refused(loss, a, match):
    for derivative in [*gradients(loss, a), lambda: co.jvp(loss, (a,), (np.ones_like(a),))]:
        with pytest.raises(co.NotDifferentiableError, match=match):
            derivative()


def weighted(x):
    return np.sum(np.real(x * np.random.default_rng(1).normal(size=x.shape)))


# Determinants


def test_det_gradient_at_a_singular_diagonal():
    assert_allclose(co.grad(np.linalg.det)(np.diag([0.0, 2, 3, 4])), np.diag([24.0, 0, 0, 0]))


def leibniz(a):
    orders = list(itertools.permutations(range(len(a))))
    signs = np.linalg.det(np.eye(len(a))[orders])
    return np.sum(signs * np.prod(a[np.arange(len(a)), np.array(orders)], axis=1))


@pytest.mark.parametrize(
    "values", [[1, 1, 1, 1], [3, 2, 1, 0], [2, 2, 0, 0], [1, 0, 0, 0], [0] * 4, [1, 1, 1e-9, 1e-12]]
)
@double
def test_det_has_two_derivatives_at_every_rank(rng, values, dtype):
    for a in (np.diag(values).astype(dtype), with_values(rng, (4, 4), values, dtype)):
        for derive in (co.jacobian, co.hessian):
            expected = derive(leibniz, holomorphic=True)(a)
            assert_allclose(derive(np.linalg.det, holomorphic=True)(a), expected, atol=1e-13)


def test_det_second_derivative_at_the_identity():
    assert_allclose(co.hessian(np.linalg.det)(np.eye(2))[0, 0, 1, 1], 1)


def test_det_third_derivative_is_right_or_refused(rng):
    a = draw(rng, (3, 3))
    third = [co.jacobian(co.hessian(f)) for f in (np.linalg.det, leibniz)]
    assert_allclose(third[0](a), third[1](a), atol=1e-11)
    with pytest.raises(co.NotDifferentiableError, match="nearly singular"):
        third[0](np.ones((3, 3)))


def test_det_keeps_its_accuracy_and_range():
    a = np.float32(30000) + 3 * np.eye(3, dtype="f4")
    value, gradient = co.value_and_grad(np.linalg.det)(a)
    assert_allclose(value, np.float32(810027), rtol=1e-7, strict=True)
    assert_allclose(gradient, co.grad(leibniz)(a.astype(float)), rtol=1e-6)
    for entries, expected in [
        ([1e-200, 1e-200], [1e-200, 1e-200]),
        ([1e200, 1e-200, 0, 1], [0, 0, 1, 0]),
    ]:
        assert_allclose(co.grad(np.linalg.det)(np.diag(entries)), np.diag(expected))


def test_slogdet_of_the_smallest_batch_and_of_a_singular_matrix():
    assert_array_equal(la.slogdet([[[-2]], [[-3]]]).sign, [-1, -1])
    assert_refused(lambda a: np.linalg.slogdet(a).logabsdet, np.ones((2, 2)), "singular")
    stack = np.stack([2 * np.eye(2), np.ones((2, 2))])
    gradient = co.grad(lambda a: np.linalg.slogdet(a).logabsdet[0])(stack)
    assert_array_equal(gradient, [np.eye(2) / 2, np.zeros((2, 2))])


# Least squares


def test_lstsq_of_a_deficient_matrix():
    x, residuals, rank, _ = la.lstsq(np.diag([0.0, 1, 1]), np.ones(3))
    assert_array_equal(x, [0, 1, 1])
    assert (rank, rank.dtype, residuals.shape) == (2, np.int32, (0,))
    assert_allclose(la.lstsq(np.ones((3, 2)), [1, 2, 3])[1], [2])


def test_lstsq_gradient_at_repeated_singular_values():
    gradient = co.grad(lambda a: np.sum(np.linalg.lstsq(a, [1, 2, 3])[0]))(np.eye(3, 2))
    assert_allclose(gradient, [[-1, -2], [-1, -2], [3, 3]])


@pytest.mark.parametrize("shape", [(4, 3), (3, 4), (3, 3)])
@pytest.mark.parametrize("values", [[1, 1, 1], [2, 2, 0], [1, 0, 0], [2, 0.1, 0.1]])
@double
def test_lstsq_and_pinv_have_two_derivatives_at_any_spectrum(rng, shape, values, dtype):
    def fit(a, b):
        return *la.lstsq(a, b, 0.2)[:2], np.linalg.pinv(a, 0.2)

    inputs = [with_values(rng, shape, values, dtype), draw(rng, (shape[0], 2), dtype)]
    assert_two_derivatives(rng, fit, inputs)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_lstsq_gradient_at_extreme_scales(rng, scale):
    a, b = draw(rng, (3, 2)), draw(rng, 3)
    gradient = co.grad(lambda a, b: np.sum(la.lstsq(a, b)[0]))
    with np.errstate(over="ignore"):  # the squared residuals do overflow
        assert_allclose(gradient(a * scale, b * scale) * scale, gradient(a, b))


def test_packed_qr_has_no_derivative(rng):
    a, b = draw(rng, (4, 2)), draw(rng, 4)
    assert_refused(lambda a: np.sum(la.legacy_lstsq(b, a)[1]), a, "packed QR")
    (solution, packed), pullback = co.vjp(lambda a: la.legacy_lstsq(b, a), a)
    assert_allclose(packed, np.linalg.qr(a, "raw")[0].T)
    expected = co.grad(lambda a: np.sum(la.legacy_lstsq(b, a)[0]))(a)
    assert_allclose(pullback((np.ones_like(solution), 0 * packed))[0], expected)


def test_legacy_residual_rows_at_a_triangular_matrix(rng):
    b = draw(rng, (4, 2))
    assert_true_gradient(lambda a: np.sum(la.legacy_lstsq(b, a)[0][2:] ** 2), np.eye(4, 2))


# Repeated eigenvalues and singular values

DECOMPOSITIONS = {
    "eigh": lambda a: np.linalg.eigh(hermitian(a)),
    "eig": lambda a: np.linalg.eig(a),
    "svd": lambda a: np.linalg.svd(a)[1::-1],
}
VALUES = {
    **{name: lambda a, f=f: f(a)[0] for name, f in DECOMPOSITIONS.items()},
    "eigvalsh": lambda a: np.linalg.eigvalsh(hermitian(a)),
    "eigvals": np.linalg.eigvals,
    "svdvals": np.linalg.svdvals,
}


def clustered(rng, values, dtype):
    return np.diag(values).astype(dtype), with_eigenvalues(rng, values, dtype)


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("values", [[1, 1, 1], [1, 1, 3], [0, 0, 2], [0, 0, 0]])
@double
def test_a_loss_of_the_values_has_its_gradient(rng, name, values, dtype):
    def loss(a):
        return np.real(np.sum(np.cos(VALUES[name](a))))

    for a in clustered(rng, values, dtype):
        assert_true_gradient(loss, a)
        v = draw(rng, a.shape, dtype)
        assert_allclose(co.jvp(loss, (a,), (v,))[1], inner([co.grad(loss)(a)], [v]), atol=1e-13)


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("centre", [0, 1])
def test_a_second_derivative_of_repeated_values_is_refused(rng, name, centre):
    def loss(a):
        return np.real(np.sum((VALUES[name](a) - centre) ** 2))

    for second in second_derivatives(loss, np.eye(2), np.array([[0.0, 1], [1, 0]])):
        with pytest.raises(co.NotDifferentiableError, match=r"values 1.* are repeated.*eigh_func"):
            second()


@pytest.mark.parametrize("name", DECOMPOSITIONS)
@pytest.mark.parametrize("values", [[1, 1, 3], [0, 0, 3]])
@double
def test_a_vector_outside_the_cluster_has_its_gradient(rng, name, values, dtype):
    def loss(a):
        w, v = DECOMPOSITIONS[name](a)
        top = np.argmax(np.abs(co.stop_gradient(w)), keepdims=True)
        return weighted(gram(np.take_along_axis(v, top[None], 1))) + np.real(np.sum(w**2))

    for a in clustered(rng, values, dtype):
        assert_true_gradient(loss, a)


@pytest.mark.parametrize("name", DECOMPOSITIONS)
@every_dtype
def test_vectors_of_repeated_values_are_refused(rng, name, dtype):
    for a in clustered(rng, [2, 2, 5], dtype):
        match = rf"linalg.{name}: the \w+ ?values 2\S*(, \S+)? are repeated.*eigh_function.*polar"
        assert_refused(lambda a: weighted(abs(DECOMPOSITIONS[name](a)[1]) ** 2), a, match)


@pytest.mark.parametrize("name", DECOMPOSITIONS)
@pytest.mark.parametrize(
    ("f", "values"), [(np.log, [1.0, 1, 1]), (np.log, [1.0, 1, 2]), (np.sin, [0.0, 0, 2])]
)
def test_a_function_that_vanishes_on_the_cluster_is_refused(name, f, values):
    def loss(a):
        w, v = DECOMPOSITIONS[name](a)
        return np.real(np.sum((v * f(w)) @ v.T))

    with pytest.raises(co.NotDifferentiableError, match="repeated"):
        co.grad(loss)(np.diag(values))


def test_an_unused_degenerate_matrix_in_a_stack_does_no_harm(rng):
    stack = np.stack([with_eigenvalues(rng, [1, 2, 3]), np.eye(3)])
    for decompose in DECOMPOSITIONS.values():
        assert_true_gradient(lambda a, f=decompose: np.sum(abs(f(a)[1][0]) ** 4), stack)


@pytest.mark.parametrize("a", [[[1.0, 1], [0, 1]], [[0.0, 1], [0, 0]], np.eye(4, k=1)])
@pytest.mark.parametrize("name", ["eig", "eigvals"])
def test_a_defective_matrix_is_refused(a, name):
    assert_refused(lambda a: np.real(np.sum(VALUES[name](a) ** 2)), np.array(a), "defective")


def test_graded_values_keep_their_relative_accuracy():
    a = np.diag([1, 1e-17, 1e-30])
    for name in VALUES:
        gradient = co.grad(lambda a, f=VALUES[name]: np.real(np.sum(np.log(f(a)))))(a)
        assert_allclose(gradient, np.linalg.inv(a))


@pytest.mark.parametrize("shape", [(4, 3), (3, 3)])
@double
def test_a_null_vector_has_its_gradient(rng, shape, dtype):
    a = with_values(rng, shape, [2, 1, 0], dtype)
    assert_true_gradient(lambda a: weighted(gram(np.linalg.svd(a).Vh[-1:].T)), a)


def test_the_long_vector_of_a_zero_singular_value_is_refused(rng):
    def rebuilt(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return np.sum((u * s) @ vh)

    a = np.eye(3, 2) * [2, 0]
    assert_refused(lambda a: np.sum(np.linalg.svd(a, False).U[:, 1]), a, "zero|kink")
    assert_refused(rebuilt, a, "zero|kink")
    assert_allclose(co.grad(rebuilt)(a[:2]), np.ones((2, 2)))


def test_a_phase_that_jumps_is_refused(rng):
    a = scipy.linalg.block_diag(5, with_eigenvalues(rng, [1, 2], complex))
    assert_true_gradient(lambda a: weighted(abs(np.linalg.eigh(hermitian(a))[1]) ** 4), a)
    with pytest.raises(co.NotDifferentiableError, match="phase"):
        co.grad(lambda a: np.sum(np.imag(np.linalg.eigh(a)[1])))(a)


# Extra columns and rank-deficient QR


@pytest.mark.parametrize("basis", [lambda a: la.svd(a).U, lambda a: la.qr(a, "complete").Q])
@double
def test_the_span_of_extra_columns_has_its_gradient(rng, basis, dtype):
    for a in (draw(rng, (6, 4), dtype), np.eye(6, 4, dtype=dtype)):
        assert_true_gradient(lambda a: weighted(gram(basis(a)[:, 4:])), a)


def test_an_unknown_turn_of_extra_columns_is_refused(rng):
    with_intercept = np.column_stack([np.ones(6), draw(rng, (6, 3))])
    assert_refused(lambda a: la.svd(a).U[0, 5], with_intercept, "full_matrices=False")
    assert_refused(lambda a: la.svd(a.T).Vh[5, 0], with_intercept, "full_matrices=False")
    with pytest.raises(co.NotDifferentiableError, match="jumps"):
        co.grad(lambda a: la.qr(a, "complete").Q[2, 3])(np.eye(4, 2))


@pytest.mark.parametrize("shape", [(5, 3), (3, 4)])
@double
def test_qr_before_the_first_dependent_column(rng, shape, dtype):
    a = draw(rng, shape, dtype)
    a[:, 1] = 2 * a[:, 0]
    assert_true_gradient(lambda a: weighted(la.qr(a).Q[:, 0]) + weighted(la.qr(a).R[0]), a)
    assert_refused(lambda a: weighted(la.qr(a).Q[:, 2]), a, "rank deficient.*columns.* 2 of")
    assert_refused(lambda a: weighted(la.qr(a).R[1]), a, "rank deficient")


def test_qr_of_a_square_matrix_whose_last_column_is_dependent(rng):
    assert_two_derivatives(rng, lambda a: tuple(la.qr(a)), [np.arange(1.0, 10).reshape(3, 3)])


# The ways out


@pytest.mark.parametrize("values", [[1, 1, 1], [0, 0, 2], [1, 1 + 1e-9, 1 + 1e-5], [-1, 1, 1.001]])
@double
def test_eigh_function_agrees_with_expm_to_second_order(rng, values, dtype):
    a, v = with_eigenvalues(rng, values, dtype), draw(rng, (3, 3), dtype)

    def ours(a):
        return weighted(la.eigh_function(hermitian(a), np.exp, np.exp) ** 2)

    def peer(a):
        return weighted(la.expm(hermitian(a)) ** 2)

    assert_allclose(co.grad(ours)(a), co.grad(peer)(a), atol=1e-11)
    for second in second_derivatives(ours, a, v):
        assert_allclose(second(), next(second_derivatives(peer, a, v))(), atol=1e-8)


@pytest.mark.parametrize(
    ("f", "df", "values", "expected"),
    [
        (np.log, np.reciprocal, [1e-20, 1e-18, 1], np.log(100) / 99e-20),
        (np.square, lambda w: 2 * w, [-1, 1, 5], 0),
        (np.sign, np.zeros_like, [-1e-9, 1e-9, 1], 1e9),
        (lambda w: np.exp(w) - 1, np.exp, [0, 1e-17, 1], 1),
        (np.reciprocal, lambda w: -(w**-2), [-1, 1, 2], 1),
    ],
)
def test_eigh_function_needs_no_step_size(f, df, values, expected):
    gradient = co.grad(lambda a: 2 * la.eigh_function(a, f, df)[0, 1])(np.diag(values) * 1.0)
    assert_allclose(gradient[0, 1], expected, rtol=1e-12)


def test_eigh_function_takes_a_constant_slope():
    hessian = co.hessian(lambda a: la.eigh_function(a, lambda w: 2 * w, lambda w: 2)[0, 0])
    assert_array_equal(hessian(np.eye(2)), 0)


def test_eigh_function_names_an_eigenvalue_outside_the_domain():
    with pytest.raises(co.LinAlgError, match="f is nan at the eigenvalue -1"):
        la.eigh_function(-np.eye(2), np.log, np.reciprocal)
    root = (np.sqrt, lambda w: 0.5 / np.sqrt(w))
    assert_refused(lambda a: np.sum(la.eigh_function(a, *root)), np.zeros((2, 2)), "df is inf")


@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (3, 4)])
@double
def test_polar_at_repeated_singular_values(rng, shape, dtype):
    assert_two_derivatives(rng, la.polar, [np.eye(*shape, dtype=dtype)])
    deficient = with_values(rng, shape, [1, 1, 0], dtype)
    assert_refused(lambda a: weighted(la.polar(a)[0]), deficient, "rank deficient")


# Symmetric inputs and norms


def test_the_symmetric_gradient():
    gradient = co.grad(lambda a: 2 * np.sum(np.log(np.diag(np.linalg.cholesky(a)))))
    assert_allclose(gradient(np.array([[4.0, 2], [2, 3]])), [[0.375, -0.25], [-0.25, 0.5]])


@pytest.mark.parametrize(
    "f",
    [
        la.cholesky,
        la.eigvalsh,
        lambda a: la.eigh(a)[1],
        lambda a: la.pinv(a, hermitian=True),
        lambda a: la.svd(a, compute_uv=False, hermitian=True),
        lambda a: la.eigh_function(a, np.exp, np.exp),
    ],
)
def test_an_asymmetric_input_runs_but_is_not_differentiated(f):
    a = np.array([[4.0, 0], [2, 3]])
    assert_array_equal(f(a), f(np.array([[4.0, 2], [2, 3]])))
    assert_refused(lambda a: np.sum(f(a)), a, "not symmetric.*up to 2")


@pytest.mark.parametrize(
    ("shape", "ord"),
    [
        *[(3, p) for p in (None, 0, 0.5, 1, 3, -1, np.inf, -np.inf)],
        *[((2, 3), p) for p in ("fro", "nuc", 1, 2, -2, np.inf)],
    ],
)
@double
def test_a_norm_has_slope_zero_at_zero(shape, ord, dtype):
    zero = np.zeros(shape, dtype)
    assert_array_equal(co.grad(np.linalg.norm)(zero, ord), zero)
    assert co.jvp(lambda x: np.linalg.norm(x, ord), (zero,), (zero + 1,))[1] == 0


def test_second_derivatives_of_a_norm_at_zero(rng):
    for second in second_derivatives(np.linalg.norm, np.zeros(2), np.ones(2)):
        with pytest.raises(co.NotDifferentiableError, match="kink"):
            second()

    def distances(x):
        return (np.linalg.norm(x[:, None] - x, axis=-1),)

    assert_two_derivatives(rng, distances, [draw(rng, (3, 2))])
    assert_two_derivatives(rng, lambda x: (np.linalg.norm(x, 4),), [np.array([1.0, 0, -2])])


@pytest.mark.parametrize("scale", [1e200, 1e-200, np.float32(1e30), np.float32(1e-30)])
def test_a_norm_neither_overflows_nor_underflows(scale):
    value, gradient = co.value_and_grad(np.linalg.norm)(np.array([3 * scale, 4 * scale]))
    assert_allclose([value / scale, *gradient], [5, 0.6, 0.8], rtol=1e-6)


def test_cond_of_a_singular_matrix():
    for p in (None, 1):
        assert la.cond(np.zeros((2, 2)), p) == np.inf
        assert_refused(lambda a, p=p: la.cond(a, p), np.diag([1.0, 0]), "singular")
