"""Every NumPy function that can be routed is, and the rarer ones do what NumPy's do."""

import numpy as np
import pytest

import customops as co
from tests.ops.conformance import case, conform, since

WRITES = "copyto fill_diagonal place put put_along_axis putmask may_share_memory shares_memory"
DATES_AND_FILES = """busday_count busday_offset datetime_as_string is_busday save savetxt savez
    savez_compressed"""


def test_only_writes_dates_and_files_may_lack_a_route():
    routed = set(co.supported_functions())
    modules = (np, np.linalg, np.fft, np.emath, np.lib.stride_tricks, np.polynomial.polynomial)
    functions = {
        f
        for m in modules
        for name, f in vars(m).items()
        if type(f) is type(np.sum) and name[0] != "_"
    }
    assert {f.__name__ for f in functions - routed} <= {*WRITES.split(), *DATES_AND_FILES.split()}


def fixed(f, *shapes, **options):
    return case(f, *shapes, **{"real": True, "named": False, "dtypes": ()} | options)


def eager(f, *shapes, **options):
    return fixed(f, *shapes, batches=False, traces=False, **options)


def places(x):
    return np.argsort(x[0])[:2], np.argsort(x[1])


test_conforms = conform(
    [
        since(
            np,
            "2.6.0",
            fixed(
                lambda x: [
                    *np.top_k(x, 2),
                    *np.top_k(x, 3, axis=None, mode="smallest"),
                    *np.minmax(x, 0),
                    *np.minmax(x, initial=(-1, 1), keepdims=True),
                    np.sort(x, descending=True),
                    np.argsort(x > 0, stable=True, descending=True),
                    np.partition(x, 0, descending=True)[:, 0],
                ],
                (2, 4),
            ),
        ),
        fixed(
            lambda x, a: np.piecewise(
                x + 0 * a, [x < -1, x > 0], [a, np.sqrt, lambda x: a * x * x]
            ),
            (2, 4),
            (),
            named=True,
        ),
        fixed(
            lambda x: [
                np.piecewise(x, x > 0, [lambda x, p: x**p], 3),
                np.piecewise(x[0], [x[0] > 0], [np.exp, 2]),
            ],
            (4,),
        ),
        eager(lambda x: np.piecewise(x, [x > 0], [np.cumsum]), (6,)),
        fixed(
            lambda x: [
                x[np.ix_(*places(x))],
                np.ravel_multi_index(places(x[:, :2]), (2, 2), order="F"),
                *np.unravel_index(np.argmax(x), (3, 3), "F"),
            ],
            (3, 3),
        ),
        fixed(
            lambda x: [
                np.apply_over_axes(np.sum, x, (0, -1)),
                np.sort_complex(x),
                np.array_equiv(x, x[0]),
            ],
            (2, 3, 2),
            named=True,
        ),
        fixed(
            lambda a, b: [np.geomspace(a, b, 4), np.geomspace(-a, -9, 3, False, axis=-1)],
            (2,),
            (),
            low=1,
        ),
        fixed(
            lambda a, b: [
                np.linalg.tensorsolve(a + 9 * np.eye(4).reshape(a.shape), b),
                np.linalg.tensorinv(a),
            ],
            (2, 2, 4),
            (2, 2),
        ),
        eager(
            lambda x: [
                getattr(np.emath, f)(x)
                for f in ("sqrt", "log", "log2", "arcsin", "arccos", "arctanh")
            ],
            (5,),
        ),
        eager(
            lambda x: [
                np.emath.power(x, 1.5),
                np.emath.logn(3, x),
                np.emath.sqrt(x * x),
                np.real_if_close(x + 0j),
            ],
            (5,),
        ),
        eager(
            lambda x, y: [
                f(x, np.append(y, x[1]))
                for f in (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d)
            ],
            (3,),
            (2,),
        ),
        eager(
            lambda x: [
                *np.unique_all(x[[0, 1, 0]]),
                *np.unique_counts(x),
                np.trim_zeros(x * [0, 1, 0, 1, 0]),
                np.trim_zeros(x * [0, 1, 1, 0, 0], "b"),
            ],
            (5,),
        ),
        fixed(
            lambda x: [
                np.ones_like(x, order="C", subok=False) * np.add(x, 1, dtype=int, casting="unsafe"),
                np.clip(x, 0, 1, dtype=complex),
            ],
            (3,),
        ),
    ]
)


def test_answers_without_a_derivative_are_plain():
    def f(x):
        assert np.array_str(x) == "[1. 2.]"
        assert np.einsum_path("i,i", x, x)[0] == ["einsum_path", (0, 1)]
        return np.sum(x)

    co.grad(f)(np.array([1.0, 2.0]))


def test_a_piece_that_mixes_entries_is_refused_where_the_mask_is_not_known():
    with pytest.raises(co.NotDifferentiableError, match="each entry alone"):
        co.vmap(lambda x: np.piecewise(x, [x > 0], [np.cumsum]))(np.ones((2, 3)))
