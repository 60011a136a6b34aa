"""On arrays each function is SciPy's, so SciPy is the oracle for values and for differences."""

import numpy as np
import pytest
import scipy.linalg

import customops as co
from customops.scipy import linalg as sl
from tests.ops.conformance import assert_same, case, conform, on_tensor, since


def regular(a):
    return a / 2 + 4 * np.eye(*a.shape[-2:])


def hermitian(a):
    return a + a.conj().mT


def definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-2])


def band(ab, row):
    return ab / 2 + 5 * np.eye(len(ab))[:, [row]]


def real_diagonal(ab, row):
    return np.where(np.arange(len(ab))[:, None] == row, band(ab, row).real, ab / 2)


def eigh(*args, **options):
    """Without the vectors' signs, which SciPy's default driver flips under a change of 1e-6."""
    w, v = sl.eigh(*args, **options)
    return w, v * v[:1].real


def fixed(f, *shapes, **options):
    return case(f, *shapes, **{"named": False, "dtypes": ()} | options)


def eager(f, *shapes, **options):
    return fixed(f, *shapes, batches=False, traces=False, **options)


S, V, B = (3, 3), (3,), (3, 2)
STRUCTURES = ["sym", "her", "pos", "diagonal", "tridiagonal", "lower triangular"]

test_systems = conform(
    [
        case(lambda a, b: sl.solve(regular(a), b), S, V, named=False, dtypes=("float32",)),
        since(
            scipy,
            "1.16.0",
            fixed(lambda a, b: sl.solve(regular(a), b, transposed=True), (2, 3, 3), B, real=True),
        ),
        fixed(
            lambda a, b: [
                sl.solve(regular(a.real) + 0.1 * np.triu(a, 1), b, assume_a=s) for s in STRUCTURES
            ],
            S,
            V,
        ),
        fixed(lambda a: [sl.inv(regular(a)), sl.det(a)], S),
        fixed(lambda a, b: sl.solve_triangular(regular(a), b, "T", True), S, B),
        case(
            lambda a, b: sl.cho_solve(sl.cho_factor(a @ a.T.conj() + np.diag(np.abs(b))), b),
            S,
            V,
            dtypes=(),
        ),
        fixed(lambda a, b: sl.cho_solve((sl.cholesky(definite(a), lower=True), True), b), S, B),
        case(
            lambda a, b: [sl.lu_solve(sl.lu_factor(a), b, trans) for trans in range(3)],
            S,
            V,
            dtypes=(),
        ),
        case(lambda a: sl.lu(a), (4, 2), dtypes=("float32",)),
        fixed(lambda a: [*sl.lu(a, permute_l=True), sl.lu(a, p_indices=True)[0]], (3, 4)),
        fixed(lambda a: sl.lu_factor(a), S),
        fixed(lambda ab, b: sl.solve_banded((2, 1), band(ab, 1), b), (4, 5), (5,)),
        fixed(lambda ab, b: sl.solveh_banded(real_diagonal(ab, 2), b), (3, 5), (5, 2)),
        fixed(lambda ab, b: sl.solveh_banded(real_diagonal(ab, 0), b, lower=True), (2, 4), (4,)),
        fixed(lambda ab: sl.cholesky_banded(real_diagonal(ab, 2)), (3, 4)),
        fixed(
            lambda ab, b: sl.cho_solve_banded(
                (sl.cholesky_banded(real_diagonal(ab, 0), lower=True), True), b
            ),
            (2, 3),
            V,
        ),
        fixed(lambda ab, b: sl.cho_solve_banded((real_diagonal(ab, 1), False), b), (2, 3), V),
        fixed(lambda c, b: sl.solve_circulant(c + 9 * np.eye(3)[0], b), V, B),
        fixed(
            lambda c, r, b: [
                sl.solve_toeplitz((c + 9 * np.eye(3)[0], r), b),
                sl.matmul_toeplitz((c, r), b),
            ],
            V,
            V,
            V,
        ),
        fixed(lambda a, b: sl.lstsq(regular(a), b)[0::3], (4, 2), (4,)),
        fixed(lambda a: [sl.pinv(regular(a)), sl.pinvh(definite(a)), sl.norm(a, 1)], B),
    ]
)

test_decompositions = conform(
    [
        fixed(lambda a: eigh(hermitian(a)), S),
        fixed(lambda a: eigh(hermitian(a), lower=False, subset_by_index=[1, 2]), (4, 4)),
        fixed(lambda a, b: eigh(hermitian(a), definite(b)), S, S),
        fixed(
            lambda a, b: [
                x for k in (2, 3) for x in eigh(hermitian(a), definite(b), type=k, lower=False)
            ],
            S,
            S,
            real=True,
        ),
        fixed(
            lambda a, b: eigh(hermitian(a), definite(b), subset_by_index=[0, 1]), S, S, real=True
        ),
        eager(
            lambda a, b: sl.eigvalsh(hermitian(a), definite(b), subset_by_value=(0, np.inf)), S, S
        ),
        eager(
            lambda d, e: sl.eigh_tridiagonal(d, e, select="i", select_range=(0, 1)),
            V,
            (2,),
            real=True,
        ),
        eager(lambda a: sl.eig(a / 9 + np.diag([1, 2, 4])), S),
        eager(lambda a, b: sl.eigvals(a / 9 + np.diag([1, 2, 4]), regular(b / 9)), S, S),
        fixed(
            lambda a: [*sl.svd(a, full_matrices=False), sl.svdvals(a), *sl.polar(a)], B, real=True
        ),
        eager(lambda a: [sl.orth(a), (n := sl.null_space(a.T)) @ n.T], B, real=True),
        fixed(lambda a: [*sl.qr(a), *sl.qr(a, mode="economic"), *sl.qr(a, mode="r")], B, real=True),
        eager(lambda a: sl.qr(a, pivoting=True), S),
        fixed(sl.orthogonal_procrustes, B, B),
    ]
)

test_functions_and_equations = conform(
    [
        fixed(lambda a, e: [sl.expm(a), *sl.expm_frechet(a, e)], (2, 2), (2, 2), real=True),
        since(scipy, "1.16.0", fixed(lambda a: sl.sqrtm(regular(a)), S)),
        fixed(
            lambda a: [sl.logm(regular(a)), sl.fractional_matrix_power(regular(a), 0.3).real],
            (2, 2),
            real=True,
        ),
        fixed(
            lambda a: [f(a / 3) for f in (sl.cosm, sl.sinm, sl.tanm, sl.coshm, sl.sinhm, sl.tanhm)],
            (2, 2),
        ),
        case(
            lambda a, b, q: sl.solve_sylvester(a + 9 * np.eye(3), b, q),
            S,
            (2, 2),
            B,
            named=False,
            dtypes=(),
        ),
        fixed(lambda a, q: sl.solve_continuous_lyapunov(regular(a), q), S, S),
        fixed(lambda a, q: sl.solve_discrete_lyapunov(a / 8, q), S, S),
        fixed(
            lambda a, b, q, r: sl.solve_continuous_are(a, regular(b), definite(q), definite(r)),
            *[(2, 2)] * 4,
            real=True,
        ),
        fixed(
            lambda a, b, q, r: sl.solve_discrete_are(a, regular(b), definite(q), definite(r)),
            *[(2, 2)] * 4,
            real=True,
        ),
    ]
)

test_constructors = conform(
    [
        fixed(
            lambda c, r: [sl.toeplitz(c), sl.toeplitz(c, r), sl.hankel(c), sl.hankel(c, r)], V, (2,)
        ),
        fixed(
            lambda a, b: [sl.block_diag(a, [[b[0], 1.0]], b), sl.circulant(b), sl.khatri_rao(a, a)],
            B,
            V,
        ),
        fixed(
            lambda f, s: [
                sl.leslie(f, s),
                sl.companion(f + 3),
                sl.fiedler(f),
                sl.diagsvd(s, 2, 3),
                sl.convolution_matrix(f, 4, "same"),
            ],
            V,
            (2,),
            real=True,
        ),
    ]
)


def test_every_replacement_has_scipys_name_and_any_other_name_is_scipys():
    assert all(callable(getattr(scipy.linalg, name)) for name in sl.__all__)
    assert sl.hilbert is scipy.linalg.hilbert and sl.LinAlgError is np.linalg.LinAlgError


@pytest.mark.parametrize("shape", [(5,), (5, 2)])
@pytest.mark.parametrize("rank", [1, 2])
def test_lstsq_has_scipys_residuals(shape, rank, rng):
    a, b = rng.normal(size=(5, 2)) * [1, rank - 1], rng.normal(size=shape)
    assert_same(on_tensor(lambda a: sl.lstsq(a, b)[1], a), scipy.linalg.lstsq(a, b)[1])


@pytest.mark.parametrize("options", [{}, {"lower": False}, {"subset_by_index": [1, 3]}])
@pytest.mark.parametrize("second", [False, True])
def test_eigenvectors_have_scipys_signs(options, second, rng):
    a, b = hermitian(rng.normal(size=(6, 6))), definite(rng.normal(size=(6, 6))) if second else None
    assert_same(
        on_tensor(lambda a: sl.eigh(a, b, **options), a), scipy.linalg.eigh(a, b, **options), 1e-9
    )


def test_a_gaussian_process_has_jaxs_gradient(jax64, rng):
    import jax.scipy.linalg

    a, y = definite(rng.normal(size=(5, 5))), rng.normal(size=5)

    def loss(xp, la, a):
        factor = la.cho_factor(a, lower=True)
        return y @ la.cho_solve(factor, y) + 2 * xp.sum(xp.log(xp.diag(factor[0])))

    expected = jax.grad(lambda a: loss(jax.numpy, jax.scipy.linalg, a))(a)
    assert_same(co.grad(lambda a: loss(np, sl, a))(a), hermitian(expected) / 2, 1e-10)


def test_a_banded_matrix_is_factored_once_for_both_passes(monkeypatch, rng):
    asked, get = [], scipy.linalg.get_lapack_funcs
    monkeypatch.setattr(
        scipy.linalg, "get_lapack_funcs", lambda name, *a: asked.append(name) or get(name, *a)
    )
    co.grad(lambda ab: np.sum(sl.solve_banded((1, 1), ab, np.ones(6))))(
        band(rng.normal(size=(3, 6)), 1)
    )
    assert asked == ["gbtrf", "gbtrs", "gbtrs"]


def test_a_triangle_alone_gives_scipys_eigenvalues_and_refuses_a_derivative(rng):
    a, b = np.tril(rng.normal(size=S)), np.tril(definite(rng.normal(size=S)))
    assert_same(on_tensor(sl.eigvalsh, a, b), scipy.linalg.eigvalsh(a, b))
    with pytest.raises(co.NotDifferentiableError, match="not symmetric"):
        co.grad(lambda a: sl.eigvalsh(a, b)[0])(a)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda a: sl.sqrtm(a * [1, 0]), co.LinAlgError),
        (lambda a: sl.logm(-a), co.LinAlgError),
        (lambda a: sl.solve_sylvester(a, -a, a), co.LinAlgError),
        (lambda a: sl.solve(-a, a, assume_a="pos"), co.LinAlgError),
        (lambda a: sl.solve_banded((0, 1), 0 * a, a), co.LinAlgError),
        (lambda a: sl.solveh_banded(-a, a), co.LinAlgError),
        (lambda a: sl.lu_factor(0 * a)[0], co.LinAlgError),
        (lambda a: sl.solve(a, [np.nan, a[0, 0]]), ValueError),
        (lambda a: sl.eig(a, a)[0].real, co.UnsupportedError),
        (lambda a: sl.schur(a)[0], co.TracingError),
    ],
)
def test_what_has_no_derivative_raises(f, error):
    with pytest.raises(error):
        co.grad(lambda a: np.sum(f(a)))(np.eye(2))
