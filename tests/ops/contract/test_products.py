import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import customops as co
from tests.ops.conformance import assert_same, case, conform, on_tensor


def einsum(subscripts, *shapes, **options):
    def f(*operands):
        return np.einsum(subscripts, *operands, **options)

    f.__name__ = subscripts
    return case(f, *shapes)


PAIRS = [((), (3,)), ((3,), (3,)), ((2, 3), (3,)), ((2, 0), (0,)), ((4, 2, 3), (5, 3, 3))]

test_conforms = conform(
    [
        *(
            case(f, *pair, resizes=(0,) not in pair)
            for f in (np.dot, np.inner, np.kron, np.outer)
            for pair in PAIRS
        ),
        case(lambda x: (x.dot(2.0), np.dot([1, 2], x), np.inner(3, x)), (2, 3)),
        case(np.vdot, (2, 3), (3, 2)),
        case(
            lambda x, y: (np.vecdot(x, y), np.linalg.vecdot(x, y[:, 0].T, axis=0)),
            (3, 3),
            (3, 1, 3),
        ),
        case(
            lambda x, y: (
                np.tensordot(x, y),
                np.tensordot(x, y, 0),
                np.tensordot(x, y, ([2, 1], [1, 0])),
                np.linalg.tensordot(x, y, axes=(0, -1)),
            ),
            (2, 3, 4),
            (3, 4, 2),
        ),
        case(
            lambda x, y: (np.cross(x, y), np.linalg.cross(x, y), np.cross(x.T, y, 0, -1, 0)),
            (2, 3),
            (3,),
            named=False,
        ),
        case(np.linalg.outer, (2,), (3,)),
        case(lambda *xs: np.linalg.multi_dot(xs), (5,), (5, 2), (2, 6), (6, 3)),
        case(lambda *xs: np.linalg.multi_dot(xs), (4, 5), (5, 2), (2,)),
        einsum("ij,jk", (2, 3), (3, 4)),
        einsum("ba", (2, 3)),
        einsum("aB", (2, 3)),
        einsum("ii", (3, 3)),
        einsum("iji->ji", (3, 2, 3)),
        einsum("iii,i->", (2, 2, 2), (2,)),
        einsum(",i->i", (), (3,)),
        einsum("ij,ij->ij", (1, 3), (2, 1)),
        einsum("ij,jk->k", (2, 0), (0, 3)),
        einsum("ij,jk->ki", (2, 1), (3, 4)),
        einsum("b i j, b k j -> b k i", (2, 3, 4), (2, 5, 4)),
        einsum("...ij,j...->i...", (5, 1, 2, 3), (3, 4)),
        einsum("i...,...", (2, 3), (4, 1)),
        einsum("ij,jk,kl,j->li", (2, 3), (3, 4), (4, 2), (3,), optimize=True),
        einsum("ij,jk,kl", (2, 3), (3, 4), (4, 2), optimize=["einsum_path", (1, 2), (0, 1)]),
        einsum("i,i", (3,), (3,), dtype=complex),
        case(
            lambda x, y: (np.einsum(x, [0, 30], y, [30, ...]), np.einsum(x, [0, 1], [1])),
            (2, 3),
            (3, 4),
        ),
    ]
)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="NumPy 2.2 added them")
def test_matvec_and_vecmat(rng):
    def f(a, v):
        return np.matvec(a, v), np.vecmat(v, a)

    a, v = rng.normal(size=(2, 3, 3)) * 1j, rng.normal(size=(4, 1, 3)) + 1j
    assert_same(on_tensor(f, a, v), f(a, v))


@settings(max_examples=100)
@given(st.lists(st.text("abcde", max_size=3), min_size=1, max_size=4), st.randoms())
def test_any_einsum_equals_numpy_and_is_its_gradient_times_an_operand(terms, random):
    sizes = dict(zip("abcde", random.choices([0, 1, 2, 2, 3, 3], k=5), strict=True))
    labels = sorted(set("".join(terms)))
    subscripts = (
        f"{','.join(terms)}->{''.join(random.sample(labels, random.randint(0, len(labels))))}"
    )
    rng = np.random.default_rng(0)
    xs = [rng.normal(size=[sizes[label] for label in term]) for term in terms]
    y, pullback = co.vjp(lambda *xs: np.einsum(subscripts, *xs), *xs)
    assert_same(y, np.einsum(subscripts, *xs), 1e-10)
    for x, gradient in zip(xs, pullback(y), strict=True):
        np.testing.assert_allclose(np.sum(x * gradient), np.sum(y * y), atol=1e-12)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.dot(x, x),
        lambda x: np.inner(x, x.T),
        lambda x: np.tensordot(x, x, 1),
        lambda x: np.cross(x, np.ones(4)),
        lambda x: np.linalg.cross(x.T, x.T),
        lambda x: np.linalg.outer(x, x),
        lambda x: np.linalg.multi_dot([x]),
        *(
            lambda x, s=s: np.einsum(s, x)
            for s in ("i", "ii", "ij,j", "ij->k", "ij->ii", "i.j", "...->")
        ),
        lambda x: np.einsum("ij,jk", x, x),
        lambda x: np.einsum("ij", x, dtype=np.float32),
    ],
)
def test_bad_calls_raise(f):
    with pytest.raises(co.InputError):
        on_tensor(f, np.ones((2, 3)))


@pytest.mark.parametrize("width", [1, 3])
def test_einsum_broadcasts_a_named_size_that_turns_out_to_be_one(width, rng):
    a, b = rng.normal(size=(2, 3)), rng.normal(size=(4, width))
    total = co.value_and_grad(lambda a, b: np.sum(np.einsum("ij,kj->ik", a, b)), 1)
    value, db = co.trace(total, co.Spec((2, "m")), co.Spec((4, "n")))(a, b)
    np.testing.assert_allclose(value, np.einsum("ij,kj->", a, b))
    np.testing.assert_allclose(db, np.tile(a.sum(0).reshape(width, -1).sum(1), (4, 1)))
