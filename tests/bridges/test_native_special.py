"""The special functions that are put together from PyTorch's, over all their range."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special as sp
import torch

import customops as co

ENDS = [0.0, 1.0, -1.0, 1e-30, -1e-9, 0.3, -0.7, 2.0, -3.0, 17.5, -40.25, 150.0, np.nan]
POWERS = [0.0, 1e-25, -1e-9, 0.5, -2.0, 3.0]
ANGLES = [*range(-450, 451, 45), 1e-20, 179.999999, 36_000_030.5]
GRIDS = {
    **dict.fromkeys(["boxcox", "boxcox1p", "inv_boxcox", "inv_boxcox1p", "powm1"], (ENDS, POWERS)),
    **dict.fromkeys(["exprel", "loggamma", "rgamma"], ([*ENDS, np.inf],)),
    **dict.fromkeys(["sindg", "cosdg"], (ANGLES,)),
    "pseudo_huber": (ENDS[:-1], ENDS[:-1]),
}
FAMILIES = {
    **dict.fromkeys(["chebyt", "chebyu", "hermite", "hermitenorm", "laguerre", "legendre"], ()),
    "gegenbauer": (0.75,),
    "genlaguerre": (-0.5,),
    "jacobi": (-0.5, 2.25),
}


def native(f):
    return co.to_torch(f, native=True)


@pytest.mark.parametrize("name", GRIDS)
def test_values_are_scipys_also_at_the_ends(name):
    inputs = np.array(list(itertools.product(*GRIDS[name])), float).T
    got = native(co.create(f"special.{name}"))(*map(torch.tensor, inputs))
    np.testing.assert_allclose(got, getattr(sp, name)(*inputs), rtol=1e-12, atol=0)


@pytest.mark.parametrize(("name", "exact"), [("tandg", mpmath.tan), ("cotdg", mpmath.cot)])
def test_tangents_in_degrees(name, exact):
    x = np.array(ANGLES, float)
    got, scipys = native(getattr(sp, name))(torch.tensor(x)).numpy(), getattr(sp, name)(x)
    whole = x % 90 == 0
    np.testing.assert_array_equal(got[whole], scipys[whole])
    with mpmath.workdps(40):
        expected = [float(exact(mpmath.radians(angle))) for angle in x[~whole]]
    np.testing.assert_allclose(got[~whole], expected, rtol=1e-14)


def test_the_derivatives_of_exprel_do_not_cancel():
    points = [-300, -8.5, -3.1, -2.9, -1.9, -1e-7, 0, 1e-3, 1.9, 2.1, 2.9, 3.1, 30, 600]
    x = torch.tensor(points, dtype=torch.float64, requires_grad=True)
    y = native(sp.exprel)(x)
    for n in 1, 2, 3:
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        expected = [float(mpmath.hyp1f1(n + 1, n + 2, point)) / (n + 1) for point in points]
        np.testing.assert_allclose(y.detach(), expected, rtol=1e-13)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_basis_of_polynomials_compiles(family):
    def basis(x):
        return getattr(sp, f"eval_{family}")(np.array([[0], [1], [4], [9]]), *FAMILIES[family], x)

    points = np.linspace(-1.5, 1.5, 7)
    x = torch.tensor(points, requires_grad=True)
    y = torch.compile(native(basis), fullgraph=True, backend="aot_eager")(x)
    np.testing.assert_allclose(y.detach(), basis(points), rtol=1e-12, atol=1e-14)
    slopes = (basis(points + 1e-6) - basis(points - 1e-6)).sum(0) / 2e-6
    np.testing.assert_allclose(torch.autograd.grad(y.sum(), x)[0], slopes, rtol=1e-6)


@pytest.mark.parametrize("degree", [2.5, -1.0, np.nan])
def test_other_degrees_are_refused(degree):
    with pytest.raises(co.UnsupportedError, match="whole degrees"):
        native(lambda x: sp.eval_legendre(degree, x))(torch.ones(2))
