"""On arrays each function is SciPy's, so SciPy is the oracle for values and for differences."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import customops as co
from customops.scipy import sparse
from customops.scipy.sparse import linalg
from tests.ops.conformance import case, conform, since
from tests.ops.implicit.derivatives import follows

ROWS, COLUMNS = [0, 2, 1, 0, 2, 1], [0, 1, 2, 0, 2, 0]
CONSTANT = scipy.sparse.csr_array(np.array([[1.0, 0, 2], [0, 3, 0], [4, 0, 5]]))


def triplets(v, kind="csr_array"):
    return getattr(sparse, kind)((v, (ROWS, COLUMNS)), shape=(3, 3))


def regular(v):
    return (triplets(v) + 9 * sparse.eye_array(3)).tocsc()


def dense(f, *shapes, **options):
    def densely(*xs):
        return [
            np.asarray(y) if isinstance(y, np.matrix) else y.toarray() if sparse.issparse(y) else y
            for y in f(*xs)
        ]

    return case(densely, *shapes, **{"named": False, "dtypes": ()} | options)


V, X = (6,), (3,)
test_conforms = conform(
    [
        dense(
            lambda v: [triplets(v, k) for k in ("csr_matrix", "csc_array", "coo_array")],
            V,
            dtypes=("float32",),
        ),
        dense(lambda v: [triplets(v, k).data for k in ("csr_matrix", "csc_array", "coo_array")], V),
        dense(
            lambda v: [
                sparse.csc_array((v[:3], [2, 0, 1], [0, 2, 2, 3]), shape=(3, 3)),
                sparse.csr_array(v.reshape(2, 3)),
            ],
            V,
        ),
        dense(
            lambda v, x: [
                (a := triplets(v)) @ x,
                x @ a,
                a.T.conj() @ v.reshape(3, 2),
                a @ a.T @ a,
                a * a.T,
                a * x,
                a.dot(x),
            ],
            V,
            X,
        ),
        dense(
            lambda v, x: [
                (a := triplets(v, "csr_matrix")) * x,
                x * a,
                a * a,
                a**2,
                a.sum(0),
                a[1],
                a[[0, 1], [0, 2]],
            ],
            V,
            X,
        ),
        dense(
            lambda v, k: [
                k * (a := triplets(v)) - a.T / k,
                CONSTANT @ a + CONSTANT,
                CONSTANT - a,
                a + np.eye(3),
                abs(a),
                a.power(2),
            ],
            V,
            (),
        ),
        dense(
            lambda v: [
                (a := triplets(v)).diagonal(-1),
                a.sum(1),
                a.sum(),
                a[1:, ::-1],
                a[[2, 0]],
                a[0, 0],
                a[0, 1],
                a[np.ix_([0, 0], [2, 0])],
                linalg.norm(a),
            ],
            V,
        ),
        dense(
            lambda v, x: [
                sparse.diags([x, v[:2], v[5]], [0, 1, -2]),
                sparse.diags_array(x, offsets=-1),
                sparse.spdiags(v.reshape(2, 3), [1, -1], 3, 3),
            ],
            V,
            X,
        ),
        dense(
            lambda v: [
                sparse.kron(a := triplets(v), CONSTANT[:2]),
                sparse.kronsum(CONSTANT, a),
                sparse.bmat([[a, None], [CONSTANT, a]]),
                sparse.block_diag([a, CONSTANT]),
                sparse.vstack([a, a]),
                sparse.triu(a, 1),
            ],
            V,
        ),
        dense(
            lambda v, b: [
                linalg.spsolve(regular(v), b),
                linalg.spsolve(CONSTANT, b[:, 0]),
            ],
            V,
            (3, 2),
        ),
        since(
            scipy,
            "1.16.0",
            dense(
                lambda v, b: [linalg.spsolve_triangular(sparse.tril(regular(v), format="csr"), b)],
                V,
                (3, 2),
            ),
        ),
        dense(
            lambda v, b: (
                [linalg.splu(regular(v)).solve(b, t) for t in "NTH"]
                + [linalg.factorized(CONSTANT)(b.real)]
            ),
            V,
            X,
        ),
        dense(
            lambda x, k: [
                CONSTANT @ x,
                x @ CONSTANT,
                CONSTANT.dot(x),
                k * CONSTANT,
                CONSTANT * k,
                CONSTANT / k,
                scipy.sparse.csr_matrix(CONSTANT) * x,
            ],
            X,
            (),
        ),
    ]
)


@pytest.mark.parametrize("name", ["cg", "gmres", "bicgstab", "minres"])
@pytest.mark.parametrize("as_operator", [False, True])
def test_an_iterative_solver(name, as_operator):
    def matrix(v):
        return regular(v) if name in ("gmres", "bicgstab") else regular(v) + regular(v).T

    def solved(v):
        a = matrix(v)
        system = linalg.LinearOperator((3, 3), lambda x: a @ x) if as_operator else a
        x, info = getattr(linalg, name)(system, v[:3], rtol=1e-12, M=sparse.diags(1 / a.diagonal()))
        assert info == 0
        return x

    follows(
        solved,
        lambda v: np.linalg.solve(matrix(v).toarray(), v[:3]),
        np.arange(1.0, 7),
        second=name == "cg",
    )


def test_a_stored_zero_keeps_its_derivative():
    def f(v):
        a = sparse.diags(v).tocsr()
        a.eliminate_zeros()
        return linalg.spsolve(a @ sparse.eye(2) + a - a + sparse.eye(2), np.ones(2)).sum()

    assert co.grad(f)(np.zeros(2)).tolist() == [-1, -1]


def poisson(k):
    d = sparse.diags([-1.0, 1.0], [-1, 0], shape=(len(k), len(k) - 1))
    return (d.T @ sparse.diags(k) @ d).tocsc()


def test_one_factorization_serves_several_sides_and_the_hessian(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *a, **k: calls.append(1) or splu(*a, **k)
    )

    def f(k):
        a = poisson(k)
        return np.sum(linalg.spsolve(a, linalg.spsolve(a, np.ones(4))) ** 2)

    co.hessian(f)(np.ones(5))
    assert len(calls) == 1


def test_a_matrix_too_large_to_be_dense():
    n = 200_000
    gradient = co.grad(lambda k: linalg.spsolve(poisson(k) + sparse.eye(n), np.ones(n))[0])(
        np.ones(n + 1)
    )
    assert gradient[0] == pytest.approx(-(((np.sqrt(5) - 1) / 2) ** 3))


def test_the_classes_answer_for_both_kinds():
    assert type(triplets(np.ones(6))) is scipy.sparse.csr_array and isinstance(
        CONSTANT, sparse.csr_array
    )

    def f(v):
        a = triplets(v)
        assert isinstance(a, sparse.csr_array) and not isinstance(a, sparse.csc_array)
        assert (a.nnz, a.indptr.tolist(), a.indices.tolist()) == (5, [0, 1, 3, 5], [0, 0, 2, 1, 2])
        return a.sum()

    co.grad(f)(np.ones(6))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda k: linalg.spsolve(0 * poisson(k), k[1:]), co.LinAlgError),
        (
            lambda k: linalg.spsolve(
                (d := sparse.diags([-1.0, 1.0], [0, 1], shape=(9, 10))).T
                @ sparse.diags(np.sqrt(k[1:]))
                @ d,
                k - k.mean(),
            ),
            co.LinAlgError,
        ),
        (lambda k: linalg.cg(poisson(k), k[1:], maxiter=1)[0], co.NotDifferentiableError),
        (lambda k: linalg.splu(poisson(k)).U.data, co.NotDifferentiableError),
        (lambda k: scipy.sparse.csr_array(poisson(k)).data, (ValueError, TypeError)),
        (lambda k: poisson(k) @ k, co.ShapeError),
    ],
)
def test_what_has_no_derivative_raises(f, error):
    with pytest.raises(error):
        co.grad(lambda k: np.sum(f(k)))(np.linspace(1, 2, 10))
