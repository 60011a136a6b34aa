"""Hypergeometric functions and their special cases: exponential integrals and polynomials.

Each is differentiated by its last argument, which shifts the parameters.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import conj
from ..common.verifying import checks_on
from .from_scipy import DEGREE, POSITIVE, REALS, sp, tabulate

_PARAMETER, _INSIDE = co.domains.interval(0.5, 3), co.domains.interval(-0.8, 0.8)


def _expn_slope(n: Array, x: Array, y: Array) -> Array:
    """-E_(n-1). SciPy has no negative orders, and E_0 is exp(-x) / x."""
    return -np.where(n < 1, y * (1 + 1 / np.where(n < 1, x, 1)), sp.expn(np.maximum(n, 1) - 1, x))


def _exp_over(x: Array) -> Array:
    """exp(x) / x, also where only the numerator overflows."""
    half = np.exp(x / 2)
    return half / x * half


tabulate("expi", lambda x, y: _exp_over(x), holomorphic=True, x=POSITIVE)
tabulate("exp1", lambda x, y: _exp_over(-x), holomorphic=True, x=POSITIVE)
tabulate("expn", None, _expn_slope, n=DEGREE, x=POSITIVE)
tabulate(
    "sici",
    lambda x, si, ci: (np.sinc(x / np.pi), np.cos(x) / x),
    holomorphic=True,
    outputs=2,
    x=POSITIVE,
)
tabulate(
    "shichi",
    lambda x, shi, chi: (np.sinc(1j * x / np.pi), np.cosh(x) / x),
    holomorphic=True,
    outputs=2,
    x=POSITIVE,
)
tabulate("spence", lambda x, y: -1 / sp.exprel(np.log(x)), x=POSITIVE)

tabulate("hyp0f1", None, lambda v, z, y: sp.hyp0f1(v + 1, z) / v, v=_PARAMETER, z=REALS)
for _name, _slope in {
    "hyp1f1": lambda a, b, x, y: a / b * sp.hyp1f1(a + 1, b + 1, x),
    "hyperu": lambda a, b, x, y: -a * sp.hyperu(a + 1, b + 1, x),
}.items():
    tabulate(_name, None, None, _slope, a=_PARAMETER, b=_PARAMETER, x=co.domains.interval(0.2, 2))
tabulate(
    "hyp2f1",
    *[None] * 3,
    lambda a, b, c, z, y: a * b / c * sp.hyp2f1(a + 1, b + 1, c + 1, z),
    a=_PARAMETER,
    b=_PARAMETER,
    c=_PARAMETER,
    z=_INSIDE,
)


def _polynomial(name: str, factor: Any, lower: Any, *parameters: str) -> None:
    """A family whose slope is `factor(n, ...)` times `lower(n - 1, ..., x)`, and 0 for n = 0."""

    def slope(n: Array, *rest: Array) -> Array:
        *given, x, _ = rest
        flat = n == 0
        below = lower(np.where(flat, 1, n) - 1, *given, x)
        # Below degree 0 a family is continued in ways that the recurrence does not follow.
        return np.where(flat, 0, np.where(n < 0, np.nan, factor(n, *given))) * below

    domains: dict[str, Any] = {"n": DEGREE, **dict.fromkeys(parameters, _PARAMETER), "x": _INSIDE}
    tabulate(f"eval_{name}", None, *[None] * len(parameters), slope, **domains)


_polynomial("legendre", lambda n: 1, lambda n, x: sp.eval_gegenbauer(n, 1.5, x))
_polynomial("chebyt", lambda n: n, lambda n, x: sp.eval_chebyu(n, x))
_polynomial("chebyu", lambda n: 2, lambda n, x: sp.eval_gegenbauer(n, 2.0, x))
_polynomial("hermite", lambda n: 2 * n, lambda n, x: sp.eval_hermite(n, x))
_polynomial("hermitenorm", lambda n: n, lambda n, x: sp.eval_hermitenorm(n, x))
_polynomial("laguerre", lambda n: -1, lambda n, x: sp.eval_genlaguerre(n, 1.0, x))
_polynomial(
    "genlaguerre", lambda n, a: -1, lambda n, a, x: sp.eval_genlaguerre(n, a + 1, x), "alpha"
)
_polynomial(
    "gegenbauer", lambda n, a: 2 * a, lambda n, a, x: sp.eval_gegenbauer(n, a + 1, x), "alpha"
)
_polynomial(
    "jacobi",
    lambda n, a, b: (n + a + b + 1) / 2,
    lambda n, a, b, x: sp.eval_jacobi(n, a + 1, b + 1, x),
    "alpha",
    "beta",
)


@co.register("special.lambertw")
class LambertW(co.UserFunction):
    """The complex w on branch k with w exp(w) = z. Its slope is exp(-w) / (1 + w), also at 0."""

    tol: float = 1e-8

    signature = "(),()->()"
    nondifferentiable = ("k",)
    keeps = ("outputs",)
    checks = checks_on(z=POSITIVE, k=co.domains.integers(-1, 2))

    def infer_outputs(self, z: co.Spec, k: co.Spec) -> co.Spec:
        return co.Spec(co.dims.broadcast_shapes(z.shape, k.shape), np.complex128)

    def forward(self, ctx: co.Context, z: Array, k: Array) -> Array:
        return sp.lambertw(z.astype(np.complex128), k, self.tol)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None]:
        (w,) = ctx.outputs
        return g * conj(np.exp(-w) / (1 + w)), None
