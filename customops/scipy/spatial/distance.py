"""`scipy.spatial.distance` for Tensors. Each metric takes vectors in the last axis."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.spatial.distance as _original

import customops as co
from customops import Array

from ...ops.common.arguments import check_shape, no_out
from ...ops.common.layout import with_rank
from ...ops.common.values import cast, floating, root, squared_magnitude
from ...ops.index.taking import take
from ..replacing import Function, array, falling_back_on, replaces

__all__ = [
    "braycurtis",
    "canberra",
    "cdist",
    "chebyshev",
    "cityblock",
    "correlation",
    "cosine",
    "euclidean",
    "mahalanobis",
    "minkowski",
    "pdist",
    "seuclidean",
    "sqeuclidean",
    "squareform",
]
__getattr__ = falling_back_on(_original)

_METRICS: dict[str, Function] = {}
_SHORT = {
    "braycurtis": "",
    "canberra": "",
    "chebyshev": "chebychev cheby cheb ch",
    "cityblock": "cblock cb c",
    "correlation": "co",
    "cosine": "cos",
    "euclidean": "euclid eu e",
    "mahalanobis": "mahal mah",
    "minkowski": "mi m pnorm",
    "seuclidean": "se s",
    "sqeuclidean": "sqe sqeuclid",
}


def _metric(function: Function) -> Function:
    """Decorator: a metric for `cdist` and `pdist`, and SciPy's function of two vectors."""

    @functools.wraps(function)
    def on_arrays(u: Any, v: Any, *args: Any, **kwargs: Any) -> Array:
        return function(floating(array(u)), floating(array(v)), *args, **kwargs)

    for name in (function.__name__, *_SHORT[function.__name__].split()):
        _METRICS[name] = function
    return replaces(_original)(on_arrays)


def _total(terms: Array, w: Any) -> Array:
    return np.sum(terms if w is None else array(w) * terms, -1)


@_metric
def minkowski(u: Array, v: Array, p: float = 2, w: Any = None) -> Array:
    if w is None:
        return np.linalg.vector_norm(u - v, axis=-1, ord=p)
    if p == np.inf:
        return np.max(np.where(array(w) > 0, np.abs(u - v), 0), -1)
    if isinstance(w, co.Tensor):  # its root would have no slope at a weight of 0
        return root(_total(squared_magnitude(u - v) if p == 2 else np.abs(u - v) ** p, w), p)
    return np.linalg.vector_norm((u - v) * array(w) ** (1 / p), axis=-1, ord=p)


@_metric
def euclidean(u: Array, v: Array, w: Any = None) -> Array:
    return minkowski(u, v, 2, w)


@_metric
def cityblock(u: Array, v: Array, w: Any = None) -> Array:
    return _total(np.abs(u - v), w)


@_metric
def chebyshev(u: Array, v: Array, w: Any = None) -> Array:
    return minkowski(u, v, np.inf, w)


@_metric
def sqeuclidean(u: Array, v: Array, w: Any = None) -> Array:
    return _total(np.square(u - v), w)


@_metric
def seuclidean(u: Array, v: Array, V: Any) -> Array:
    return np.linalg.vector_norm((u - v) / np.sqrt(array(V)), axis=-1)


@_metric
def mahalanobis(u: Array, v: Array, VI: Any) -> Array:
    return root(np.sum((u - v) @ with_rank(array(VI), 2) * (u - v), -1))


@_metric
def correlation(u: Array, v: Array, w: Any = None, centered: bool = True) -> Array:
    if centered:
        u, v = (x - (_total(x, w) / _total(np.ones_like(x), w))[..., None] for x in (u, v))
    distance = 1 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))
    # What lies outside [0, 2] is rounding error. Taking it away must leave the derivative as it is.
    plain = co.stop_gradient(distance)
    return distance - (plain - np.clip(plain, 0, 2))


@_metric
def cosine(u: Array, v: Array, w: Any = None) -> Array:
    return correlation(u, v, w, centered=False)


@_metric
def canberra(u: Array, v: Array, w: Any = None) -> Array:
    size = np.abs(u) + np.abs(v)
    return _total(np.abs(u - v) / np.where(size == 0, 1, size), w)


@_metric
def braycurtis(u: Array, v: Array, w: Any = None) -> Array:
    return _total(np.abs(u - v), w) / _total(np.abs(u + v), w)


def _points(x: Any, what: str) -> Array:
    x = cast(array(x), np.float64)
    if x.ndim != 2:
        raise co.ShapeError(f"{what}: expected a matrix with a point in each row, got {x.shape}.")
    return x


def _between(
    u: Array, v: Array, points: list[Array], metric: Any, options: dict[str, Any]
) -> Array:
    """The distances of vectors that broadcast together. `points` give the default scales."""
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        pairs = zip(u.reshape(-1, u.shape[-1]), v.reshape(-1, u.shape[-1]), strict=True)
        return array([metric(*pair, **options) for pair in pairs]).reshape(u.shape[:-1])
    function = _METRICS.get(metric.lower())
    if function is None:
        raise co.UnsupportedError(f"On Tensors the metrics are {list(_SHORT)}, not {metric!r}.")
    if function.__name__ == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(np.concatenate(points), 0, ddof=1)
    if function.__name__ == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(points).T)))
    return function(u, v, **options)


@replaces(_original)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: None = None, **kwargs: Any) -> Array:
    no_out("cdist", out)
    a, b = _points(XA, "cdist"), _points(XB, "cdist")
    check_shape("cdist: XB", b.shape[1:], a.shape[1:], "as many columns as XA")
    return _between(a[:, None], b[None], [a, b], metric, kwargs)


@replaces(_original)
def pdist(X: Any, metric: Any = "euclidean", *, out: None = None, **kwargs: Any) -> Array:
    no_out("pdist", out)
    x = _points(X, "pdist")
    first, second = np.triu_indices(len(x), 1)
    return _between(take(x, first, 0), take(x, second, 0), [x], metric, kwargs)


@replaces(_original)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Array:
    x = array(X)
    if not isinstance(plain := co.stop_gradient(x), co.Tensor):
        _original.squareform(plain, force, checks)  # refuses what is no table of distances
    numbers = _original.squareform(1 + np.arange(x.size).reshape(x.shape), force, checks=False)
    return take(np.concatenate([np.zeros(1, x.dtype), x], axis=None), numbers)
