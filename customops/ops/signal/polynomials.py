"""Polynomials as vectors of coefficients, the highest power first.

A coefficient that happens to be zero has a derivative like any other, so unlike NumPy these
functions never drop one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_int
from ..common.layout import along, with_rank
from ..common.sizes import positions
from ..common.values import cast, floating, stacked
from ..shape.padding import zero_padded


def _coefficients(p: Any, what: str) -> Array:
    p = with_rank(stacked(p), 1)
    if p.ndim != 1:
        raise co.ShapeError(f"{what}: expected a vector of coefficients, got shape {p.shape}.")
    return p


@co.implements(np.polyval)
def _polyval(p: Array, x: Array) -> Array:
    x = co.as_value(x)
    value = np.zeros_like(x)
    for coefficient in stacked(p):
        value = value * x + coefficient
    return value


@co.implements(np.polyder)
def _polyder(p: Array, m: int = 1) -> Array:
    p = _coefficients(p, "polyder")
    for _ in range(checked_int(m, "polyder: m", 0)):
        p = p[:-1] * positions(p, 0)[:0:-1]
    return p


@co.implements(np.polyint)
def _polyint(p: Array, m: int = 1, k: Any = None) -> Array:
    p, m = _coefficients(p, "polyint"), checked_int(m, "polyint: m", 0)
    constants = _coefficients(0.0 if k is None else k, "polyint: k")
    if 1 < len(constants) < m:
        raise co.ShapeError(f"polyint: k must be one number or {m}, got {len(constants)}.")
    for i in range(m):
        p = np.append(p / (positions(p, 0)[::-1] + 1), constants[i % len(constants)])
    return p


def _aligned(what: str, *polynomials: Any) -> list[Array]:
    a, b = (_coefficients(p, what) for p in polynomials)
    size = co.dims.maximum(a.shape[0], b.shape[0])
    return [zero_padded(p, 0, size - p.shape[0], 0) for p in (a, b)]


@co.implements(np.polyadd)
def _polyadd(a1: Array, a2: Array) -> Array:
    return np.add(*_aligned("polyadd", a1, a2))


@co.implements(np.polysub)
def _polysub(a1: Array, a2: Array) -> Array:
    return np.subtract(*_aligned("polysub", a1, a2))


@co.implements(np.polymul)
def _polymul(a1: Array, a2: Array) -> Array:
    return np.convolve(_coefficients(a1, "polymul"), _coefficients(a2, "polymul"))


@co.implements(np.polydiv)
def _polydiv(u: Array, v: Array) -> tuple[Array, Array]:
    rest, v = (_coefficients(p, "polydiv") + 0.0 for p in (u, v))
    rest, quotient = cast(rest, np.result_type(rest, v)), []
    while len(rest) >= len(v):
        quotient.append(rest[0] / v[0])
        rest = rest[1:] - zero_padded(quotient[-1] * v[1:], 0, 0, len(rest) - len(v))
    zero = np.zeros(1, rest.dtype)
    return np.stack(quotient) if quotient else zero, rest if len(rest) else zero


@co.implements(np.roots)
def _roots(p: Array) -> Array:
    p = floating(_coefficients(p, "roots"))
    if len(p) < 2:
        return np.array([])
    if not isinstance(plain := co.stop_gradient(p), co.Tensor) and plain[0] == 0:
        raise co.InputError("roots: the leading coefficient is zero. Leave it out.")
    companion = np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])
    roots = np.linalg.eigvals(companion)
    found = co.stop_gradient(roots)
    real = not (p.dtype.kind == "c" or isinstance(found, co.Tensor) or found.imag.any())
    return roots.real if real else roots


@co.implements(np.poly)
def _poly(seq_of_zeros: Array) -> Array:
    zeros = with_rank(floating(seq_of_zeros), 1)
    real = zeros.dtype.kind != "c"
    zeros = np.linalg.eigvals(zeros) if zeros.ndim == 2 else _coefficients(zeros, "poly")
    p: Array = np.ones(1, zeros.dtype)
    for zero in zeros:
        p = zero_padded(p, 0, 0, 1) - zero * zero_padded(p, 0, 1, 0)
    return p.real if real else p


@co.implements(np.polyfit)
def _polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: Any = None,
    cov: Any = False,
) -> Any:
    x, y, order = stacked(x) + 0.0, stacked(y) + 0.0, checked_int(deg, "polyfit: deg", 0) + 1
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    a = np.vander(x, order)
    if w is not None:
        a, y = a * along(stacked(w), 0, 2), y * along(stacked(w), 0, y.ndim)
    scale = np.linalg.vector_norm(a, axis=0)
    a = a / scale
    c, squares, rank, s = np.linalg.lstsq(a, y, rcond)
    c = c / along(scale, 0, c.ndim)
    if full or not cov:
        return (c, squares, rank, s, rcond) if full else c
    if cov != "unscaled" and len(x) <= order:
        raise co.InputError("polyfit: the covariance needs more points than coefficients.")
    spread = np.linalg.inv(a.T @ a) / np.outer(scale, scale)
    variance = 1 if cov == "unscaled" else squares / (len(x) - order)
    return c, (spread if y.ndim == 1 else spread[..., None]) * variance


def _lowest_first(c: Array, x: Array) -> Array:
    return _polyval(c[::-1], x)


@co.implements("numpy.polynomial.polynomial.polyval2d")
def _polyval2d(x: Array, y: Array, c: Array) -> Array:
    return _polyvalnd((x, y), c)


@co.implements("numpy.polynomial.polynomial.polyvalnd")
def _polyvalnd(pts: Any, c: Array) -> Array:
    points = list(map(stacked, pts))
    c = stacked(c)[(..., *[None] * points[0].ndim)]
    for x in points:
        c = _lowest_first(c, x)
    return c


@co.implements("numpy.polynomial.polynomial.polygrid2d")
def _polygrid2d(x: Array, y: Array, c: Array) -> Array:
    for points in map(stacked, (x, y)):
        c = _lowest_first(stacked(c)[(..., *[None] * points.ndim)], points)
    return c
