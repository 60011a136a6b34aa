"""The Python functions of `scipy.special`. Its ufuncs take Tensors as they are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special as _sp

import customops as co
from customops import Array

from ..ops import special as _ops
from ..ops.common.arguments import checked_axes, checked_int, no_out, only_default
from ..ops.common.layout import moved
from ..ops.common.values import floating, holds_tensor
from ..ops.special.cylinder import SphericalBessel
from ..ops.special.gamma import HurwitzZeta, Polygamma
from ..ops.special.hypergeometric import LambertW
from .replacing import Function, array, falling_back_on, replaces

__all__ = [
    "comb",
    "factorial",
    "h1vp",
    "h2vp",
    "ivp",
    "jvp",
    "kvp",
    "lambertw",
    "log_softmax",
    "logsumexp",
    "multigammaln",
    "perm",
    "polygamma",
    "softmax",
    "softplus",
    "spherical_in",
    "spherical_jn",
    "spherical_kn",
    "spherical_yn",
    "yvp",
    "zeta",
]
__getattr__ = falling_back_on(_sp)
_replaces = replaces(_sp)


@_replaces
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    weights = array(b) if holds_tensor(b) else b
    return _ops.logsumexp(array(a), axis, weights, keepdims, return_sign)


def _along_rows(layer: Function, x: Any, axis: Any) -> Array:
    """A layer that works along one axis, applied along any number of them."""
    x = floating(array(x))
    axes = checked_axes(axis, x.ndim, layer.__name__)
    last = range(x.ndim - len(axes), x.ndim)
    rows = moved(x, axes, last)
    flat = rows.reshape(*rows.shape[: last.start], math.prod(rows.shape[last.start :]))
    return moved(layer(flat, -1).reshape(rows.shape), last, axes)


@_replaces
def softmax(x: Any, axis: Any = None) -> Array:
    return _along_rows(co.ops.nn.softmax, x, axis)


@_replaces
def log_softmax(x: Any, axis: Any = None) -> Array:
    return _along_rows(co.ops.nn.log_softmax, x, axis)


@_replaces
def softplus(x: Any, **kwargs: Any) -> Array:
    return np.logaddexp(0, array(x), **kwargs)


@_replaces
def zeta(x: Any, q: Any = None, out: None = None) -> Array:
    no_out("zeta", out)
    if q is None:
        raise co.NotDifferentiableError("zeta: only the derivative by q is known.")
    return HurwitzZeta()(array(x) if holds_tensor(x) else x, array(q))


@_replaces
def polygamma(n: Any, x: Any) -> Array:
    n, x = array(n), floating(array(x))
    if not isinstance(n, co.Tensor) and not n.ndim and n.dtype.kind in "iu":
        return Polygamma(int(n))(x) if n else _sp.digamma(x)
    s = np.where(n == 0, 2, n + 1)
    return np.where(n == 0, _sp.digamma(x), (-1.0) ** s * _sp.gamma(s) * HurwitzZeta()(s, x))


@_replaces
def multigammaln(a: Any, d: int) -> Array:
    a, d = array(a), checked_int(d, "multigammaln: d", 1)
    if not isinstance(plain := co.stop_gradient(a), co.Tensor):
        _sp.multigammaln(plain, d)  # refuses an `a` outside the domain
    return d * (d - 1) / 4 * math.log(math.pi) + sum(_sp.gammaln(a - j / 2) for j in range(d))


@_replaces
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Array:
    only_default("factorial", exact=(exact, False))
    n = array(n)
    if extend != "zero":
        return _sp.gamma(n + 1.0)
    return np.where(n < 0, 0, _sp.gamma(np.where(n < 0, 0, n) + 1.0))


def _counting(function: Function, n: Array, k: Array) -> Array:
    possible = (k <= n) & (k >= 0)
    return np.where(possible, function(np.where(possible, n, 1), np.where(possible, k, 1)), 0)


@_replaces
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Array:
    only_default("comb", exact=(exact, False))
    return _counting(_sp.binom, array(N) + array(k) - 1 if repetition else array(N), array(k))


@_replaces
def perm(N: Any, k: Any, exact: bool = False) -> Array:
    only_default("perm", exact=(exact, False))
    return _counting(lambda n, k: _sp.poch(n - k + 1, k), array(N), array(k))


@_replaces
def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Array:
    return LambertW(float(tol))(array(z), array(k))


def _named(name: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = name
    return _replaces(function)


def _spherical(kind: str) -> Function:
    op = SphericalBessel(kind)

    def spherical(n: Any, z: Any, derivative: bool = False) -> Array:
        return (op.slope if derivative else op)(array(n), array(z))

    return _named(f"spherical_{kind}n", spherical)


def _derivative(name: str, bessel: Any, below: int, above: int) -> Function:
    def derivative(v: Any, z: Any, n: int = 1) -> Array:
        v, z, n = array(v), array(z), checked_int(n, f"{name}: n", 0)
        weights = [math.comb(n, i) * below ** (n - i) * above**i / 2**n for i in range(n + 1)]
        return sum(weight * bessel(v - n + 2 * i, z) for i, weight in enumerate(weights))

    return _named(name, derivative)


spherical_jn, spherical_yn, spherical_in, spherical_kn = map(_spherical, "jyik")
jvp, yvp = _derivative("jvp", _sp.jv, 1, -1), _derivative("yvp", _sp.yv, 1, -1)
ivp, kvp = _derivative("ivp", _sp.iv, 1, 1), _derivative("kvp", _sp.kv, -1, -1)
h1vp, h2vp = _derivative("h1vp", _sp.hankel1, 1, -1), _derivative("h2vp", _sp.hankel2, 1, -1)
