"""`np.emath`: functions whose real input turns complex if some entry is outside the real domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import cast, known, stacked


def _continued(x: Array, outside: Callable[[Array], Array] = lambda x: x < 0) -> Array:
    x = stacked(x)
    if x.dtype.kind == "c" or not np.any(outside(known(x, "emath: the dtype of the result"))):
        return x
    return cast(x, np.result_type(x.dtype, np.complex64))


def _route(name: str, *outside: Any) -> None:
    co.implements(getattr(np.emath, name))(lambda x: getattr(np, name)(_continued(x, *outside)))


for _name in ("sqrt", "log", "log2", "log10"):
    _route(_name)
for _name in ("arcsin", "arccos", "arctanh"):
    _route(_name, lambda x: np.abs(x) > 1)


@co.implements(np.emath.logn)
def _logn(n: Array, x: Array) -> Array:
    return np.log(_continued(x)) / np.log(_continued(n))


@co.implements(np.emath.power)
def _power(x: Array, p: Array) -> Array:
    p = stacked(p)
    negative = p.dtype.kind == "i" and np.any(known(p, "emath: the dtype of the result") < 0)
    return np.power(_continued(x), p * 1.0 if negative else p)


@co.implements(np.real_if_close, views="own")
def _real_if_close(a: Array, tol: float = 100) -> Array:
    if a.dtype.kind != "c":
        return a
    plain = known(a, "real_if_close: the dtype of the result")
    return a if np.iscomplexobj(np.real_if_close(plain, tol)) else a.real
