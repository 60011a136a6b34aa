import numpy as np
import pytest

import customops as co
from tests.ops.conformance import case, conform, since

P = np.polynomial.polynomial


def fixed(f, *shapes, **options):
    return case(f, *shapes, **{"named": False, "dtypes": ()} | options)


test_conforms = conform(
    [
        case(
            lambda a, b: [
                np.polyadd(a, b),
                np.polysub(b, a),
                np.polymul(a, b),
                np.polyint(a, 2, 1.5),
            ],
            (4,),
            (2,),
            dtypes=(),
            resizes=False,
        ),
        fixed(lambda u, v: [*np.polydiv(u, v), *np.polydiv(v, u)], (5,), (3,), low=1),
        fixed(lambda p: np.roots(p), (4,), low=0.5, batches=False, traces=False),
        fixed(
            lambda r: np.roots(np.poly(r + np.arange(3) * 5)),
            (3,),
            real=True,
            batches=False,
            traces=False,
        ),
        fixed(lambda r, a: [np.poly(r), np.poly(a)], (3,), (2, 2), real=True),
        fixed(
            lambda x, y, w: [np.polyfit(x, y, 1), *np.polyfit(x, y[:, 0], 1, w=w, cov=True)],
            (5,),
            (5, 2),
            (5,),
            real=True,
        ),
        since(
            np,
            "2.4.0",
            fixed(
                lambda x, y, c: [P.polyval2d(x, y, c), P.polygrid2d(x, y[:2], c)],
                (3,),
                (3,),
                (2, 4),
            ),
        ),
        since(np, "2.6.0", fixed(lambda x, c: P.polyvalnd((x, 2 * x, x**2), c), (3,), (2, 3, 2))),
    ]
)


def test_a_coefficient_that_is_zero_keeps_its_derivative():
    assert co.grad(lambda c: np.polyval(np.polymul(c, [1, 1]), 2))(np.array([0.0, 1])).tolist() == [
        6,
        3,
    ]
    remainder = co.grad(lambda u: np.polyval(np.polydiv(u, [1, 0, 0])[1], 2))
    assert remainder(np.array([1.0, 0, 3])).tolist() == [0, 2, 1]
    with pytest.raises(co.InputError, match="leading"):
        co.grad(lambda p: np.roots(p)[0])(np.array([0.0, 1, 2]))
