"""Every linear algebra function with inputs that suit it, and derivatives by differences."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.testing import assert_allclose

import customops as co
from customops.ops import linalg as la


def draw(rng, shape, dtype="float64"):
    x = np.asarray(rng.normal(size=shape))
    return (x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def with_values(rng, shape, values, dtype="float64"):
    """A dense matrix with the given singular values."""
    u, _, vh = np.linalg.svd(draw(rng, shape, dtype), full_matrices=False)
    return ((u * np.asarray(values)[..., None, :]) @ vh).astype(dtype)


def with_eigenvalues(rng, values, dtype="float64"):
    q = np.linalg.qr(draw(rng, (len(values),) * 2, dtype)).Q
    return hermitian((q * values) @ q.conj().T).astype(dtype)


def hermitian(a):
    return (a + np.conj(a).mT) / 2


def gram(a):
    return a @ a.conj().mT


class Case(NamedTuple):
    """`f(namespace, *inputs)`, to be run on our functions and on NumPy's or SciPy's."""

    f: Any
    shapes: list

    def ours(self, *inputs):
        return floating(self.f(la, *inputs))

    def inputs(self, rng, shapes, dtype, batch=()):
        """Inputs of the given shapes. A matrix has well separated singular values."""
        return [
            with_values(rng, batch + shape, np.linspace(2.5, 1, min(shape[-2:])), dtype)
            if len(shape) > 1
            else draw(rng, batch + shape, dtype)
            for shape in shapes
        ]


class Peers:
    """NumPy's and SciPy's functions, with the differences that are documented."""

    def __getattr__(self, name):
        return getattr(np.linalg, name, None) or getattr(scipy.linalg, name)

    def eig(self, a):
        return tuple(x.astype(np.result_type(a, np.complex64)) for x in np.linalg.eig(a))

    def eigvals(self, a):
        return self.eig(a)[0]

    def cond(self, a, p=None):
        return np.real(np.linalg.cond(a, p))  # older NumPy gives it a complex dtype

    def legacy_svd(self, a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return s, u, vh.conj().mT

    def eigh_function(self, a, f, df):
        w, v = np.linalg.eigh(a)
        return (v * f(w)[..., None, :]) @ v.conj().mT

    def legacy_lstsq(self, b, a):
        b, n = b.reshape(len(b), -1), a.shape[1]
        tail = np.linalg.qr(a, "complete").Q[:, n:].conj().T @ b
        return (np.concatenate([np.linalg.lstsq(a, b)[0], tail]),)

    def lstsq(self, a, b, rcond=None):
        x, _, rank, s = np.linalg.lstsq(a, b, rcond)
        squares = np.sum(np.abs(b - a @ x) ** 2, axis=0).reshape(-1)
        return x, squares if a.shape[0] > a.shape[1] else squares[:0], rank, s


SQUARE = [[(3, 3)], [(2, 1, 1)]]
ANY = [[(5, 3)], [(2, 2, 4)], [(3, 3)], [(1, 1)]]
SYSTEMS = [[(3, 3), (3,)], [(3, 3), (2, 3, 2)], [(2, 1, 2, 2), (3, 2, 1)]]
FITS = [[(5, 3), (5, 2)], [(2, 4), (2,)], [(3, 3), (3, 1)]]

CASES = {
    "solve": Case(lambda la, a, b: la.solve(a, b), SYSTEMS),
    "solve_upper": Case(lambda la, a, b: la.solve_triangular(a + 3, b), SYSTEMS[:1]),
    "solve_lower": Case(
        lambda la, a, b: la.solve_triangular(a, b, "C", True, True), [[(3, 3), (3, 2)]]
    ),
    "inv": Case(lambda la, a: la.inv(a), SQUARE),
    "cholesky": Case(lambda la, a: la.cholesky(gram(a)), SQUARE),
    "cholesky_upper": Case(lambda la, a: la.cholesky(gram(a), upper=True), SQUARE[:1]),
    "det": Case(lambda la, a: la.det(a), SQUARE),
    "slogdet": Case(lambda la, a: la.slogdet(a), SQUARE),
    "eigh": Case(lambda la, a: la.eigh(gram(a)), SQUARE),
    "eigh_upper": Case(lambda la, a: la.eigh(gram(a), "U"), SQUARE[:1]),
    "eigvalsh": Case(lambda la, a: la.eigvalsh(gram(a)), SQUARE),
    "eig": Case(lambda la, a: la.eig(a), SQUARE),
    "eigvals": Case(lambda la, a: la.eigvals(a), SQUARE),
    "svd": Case(lambda la, a: la.svd(a, False), [*ANY, [(3, 4)]]),
    "svd_full": Case(lambda la, a: la.svd(a), ANY),
    "svd_hermitian": Case(lambda la, a: la.svd(hermitian(a), hermitian=True), SQUARE[:1]),
    "legacy_svd": Case(lambda la, a: la.legacy_svd(a), ANY[:2]),
    "svdvals": Case(lambda la, a: la.svdvals(a), ANY),
    "qr": Case(lambda la, a: la.qr(a), ANY),
    "qr_complete": Case(lambda la, a: la.qr(a, "complete"), [*ANY[:2], [(4, 3)]]),
    "qr_r": Case(lambda la, a: la.qr(a, "r"), ANY[:2]),
    "pinv": Case(lambda la, a: la.pinv(a), ANY),
    "pinv_cut": Case(lambda la, a: la.pinv(a, 0.55), ANY[:3]),
    "pinv_hermitian": Case(lambda la, a: la.pinv(gram(a), hermitian=True), SQUARE[:1]),
    "lstsq": Case(lambda la, a, b: la.lstsq(a, b), FITS),
    "lstsq_cut": Case(lambda la, a, b: la.lstsq(a, b, 0.55), FITS),
    "legacy_lstsq": Case(lambda la, a, b: la.legacy_lstsq(b, a)[0], FITS),
    "expm": Case(lambda la, a: la.expm(a), SQUARE),
    "polar": Case(lambda la, a: la.polar(a), [[(4, 2)], [(2, 3)], [(3, 3)]]),
    "polar_left": Case(lambda la, a: la.polar(a, "left"), [[(4, 2)], [(2, 3)]]),
    "eigh_function": Case(lambda la, a: la.eigh_function(gram(a), np.log, np.reciprocal), SQUARE),
    "eigh_function_complex": Case(
        lambda la, a: la.eigh_function(
            hermitian(a), lambda w: np.exp(1j * w), lambda w: 1j * np.exp(1j * w)
        ),
        SQUARE[:1],
    ),
    "vector_norm": Case(
        lambda la, a: la.vector_norm(a, axis=(0, 2), keepdims=True, ord=3), [[(2, 2, 3)]]
    ),
    "cond": Case(lambda la, a: (la.cond(a), la.cond(a, -2), la.cond(a, 1)), SQUARE[:1]),
    "matrix_power": Case(
        lambda la, a: tuple(la.matrix_power(a, n) for n in (-3, 0, 1, 2, 6, 7)), SQUARE[:1]
    ),
    "norm": Case(lambda la, x: la.norm(x), [[()], [(3,)], [(2, 2, 3)]]),
    "norm_of_vectors": Case(
        lambda la, x: tuple(la.norm(x, p, -1) for p in (0, 0.5, 1, 2, -1.5, np.inf, -np.inf)),
        [[(2, 3)]],
    ),
    "norm_of_matrices": Case(
        lambda la, x: tuple(
            la.norm(x, p, (2, 0), True) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
        ),
        [[(3, 1, 2)]],
    ),
}
ROWS = [(name, shapes) for name, case in CASES.items() for shapes in case.shapes]


def label(value):
    return value if isinstance(value, str) else "+".join("x".join(map(str, s)) for s in value)


def floating(result):
    parts = result if isinstance(result, tuple) else (result,)
    return tuple(part for part in parts if part.dtype.kind in "fc")


def inner(xs, ys):
    """The real inner product, in as few ops as will do: each is slow under nested transforms."""
    products = [
        np.real(np.conj(x) * y) if np.iscomplexobj(x) or np.iscomplexobj(y) else x * y
        for x, y in zip(xs, ys, strict=True)
    ]
    return sum(map(np.sum, products[1:]), np.sum(products[0])) if products else 0


def differences(f, inputs, directions, step=1e-4):
    """The derivative of a tuple-valued `f` along `directions`, to fourth order in the step."""
    values = [
        f(*(x + t * step * d for x, d in zip(inputs, directions, strict=True)))
        for t in (-2, -1, 1, 2)
    ]
    return [(a - 8 * b + 8 * c - d) / (12 * step) for a, b, c, d in zip(*values, strict=True)]


def numerical_gradient(loss, a, step=1e-4):
    gradient = np.zeros_like(a)
    for index in np.ndindex(a.shape):
        for unit in (1, 1j) if a.dtype.kind == "c" else (1,):
            direction = np.zeros_like(a)
            direction[index] = unit
            gradient[index] += unit * differences(lambda x: (loss(x),), [a], [direction], step)[0]
    return gradient


def assert_all_close(actual, expected, tolerance):
    scale = max([np.abs(y).max(initial=1) for y in expected])
    for x, y in zip(actual, expected, strict=True):
        assert np.shape(x) == np.shape(y)
        assert_allclose(x, y, rtol=0, atol=tolerance * scale, equal_nan=False)


def assert_two_derivatives(rng, f, inputs, tolerance=1e-7):
    """Check both modes at first order, and all four pairings at second, against differences."""
    every = tuple(range(len(inputs)))
    u, v = ([draw(rng, x.shape, x.dtype) for x in inputs] for _ in range(2))
    weights = np.concatenate([np.ravel(draw(rng, y.shape, y.dtype)) for y in f(*inputs)])

    def loss(*xs):
        ys = f(*xs)
        ys = ys[0].ravel() if len(ys) == 1 else np.concatenate([y.ravel() for y in ys])
        return inner([weights + 0.25 * ys], [ys])

    def slope(*xs):
        return co.jvp(loss, xs, v)[1]

    gradient = co.grad(loss, every)
    assert_all_close(co.jvp(f, inputs, v)[1], differences(f, inputs, v), tolerance)
    expected = differences(lambda *xs: (loss(*xs),), inputs, v)
    assert_all_close([inner(gradient(*inputs), v)], expected, tolerance)

    expected = differences(gradient, inputs, v)
    assert_all_close(co.jvp(gradient, inputs, v)[1], expected, tolerance)
    twice = co.grad(lambda *xs: inner(gradient(*xs), v), every)
    assert_all_close(twice(*inputs), expected, tolerance)
    assert_all_close(co.grad(slope, every)(*inputs), expected, tolerance)
    assert_all_close([co.jvp(slope, inputs, u)[1]], [inner(expected, u)], tolerance)
