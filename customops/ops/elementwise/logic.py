"""Comparisons, and the boolean and bitwise operators."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.ufuncs import route_ufunc, stepwise
from ..common.values import floating, is_weak
from ..common.verifying import checks_on

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift)
_SMALL = co.domains.integers(0, 8)

stepwise(globals(), *_COMPARISONS, np.isfinite, np.isinf, np.isnan, np.signbit)
stepwise(globals(), np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
stepwise(globals(), np.invert, np.bitwise_count, checks=checks_on(["float64"], x=_SMALL))
stepwise(globals(), *_BITWISE, np.gcd, np.lcm, checks=checks_on(["float64"], x=_SMALL, y=_SMALL))


def _route_for_integers(ufunc: Any) -> None:
    """A Python int takes the dtype of the integers beside it. A comparison needs it not to fit."""
    op = co.create(ufunc.__name__)

    def typed(x: Array, other: Array) -> Array:
        if type(x) is not int or other.dtype.kind not in "iu":
            return x
        if np.iinfo(other.dtype).min <= x <= np.iinfo(other.dtype).max:
            return np.array(x, other.dtype)
        if ufunc not in _COMPARISONS:
            raise co.InputError(f"{ufunc.__name__}: {x} does not fit in {other.dtype}.")
        return np.array(x)

    route_ufunc(ufunc, lambda x, y: op(typed(x, y), typed(y, x)))


for _ufunc in (*_COMPARISONS, *_BITWISE, np.gcd, np.lcm):
    _route_for_integers(_ufunc)


@co.implements(np.isclose)
def _isclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Array:
    b = b + 0.0 if is_weak(b) else floating(b)  # a difference of integers could wrap around
    a, b = co.stop_gradient((a, b))
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@co.implements(np.allclose)
def _allclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Array:
    return np.all(_isclose(a, b, rtol, atol, equal_nan))


@co.implements(np.array_equal)
def _array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    a1, a2 = co.as_value(a1), co.as_value(a2)
    if not co.dims.compatible(a1.shape, a2.shape):
        return False
    if a1.shape != a2.shape:
        raise co.UnsupportedError(
            f"array_equal: whether the shapes {a1.shape} and {a2.shape} are equal is not known "
            "until the graph runs. Give the sizes the same names."
        )
    return np.all((a1 == a2) | np.isnan(a1) & np.isnan(a2) if equal_nan else a1 == a2)


@co.implements(np.array_equiv)
def _array_equiv(a1: Array, a2: Array) -> Array:
    try:
        co.dims.broadcast_shapes(np.shape(a1), np.shape(a2))
    except co.ShapeError:
        return False
    return np.all(np.equal(a1, a2))


@co.implements(np.isin)
def _isin(
    element: Array,
    test_elements: Array,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    element, test_elements = co.stop_gradient((co.as_value(element), co.as_value(test_elements)))
    if not isinstance(element, co.Tensor) and not isinstance(test_elements, co.Tensor):
        return np.isin(element, test_elements, invert=invert)
    found = np.any(element[..., None] == test_elements.ravel(), axis=-1)
    return ~found if invert else found


@co.implements("numpy.in1d")
def _in1d(ar1: Array, ar2: Array, *args: Any, **options: Any) -> Array:
    return _isin(np.ravel(ar1), ar2, *args, **options)


@co.implements(np.isposinf)
def _isposinf(x: Array) -> Array:
    return np.isinf(x) & ~np.signbit(x)


@co.implements(np.isneginf)
def _isneginf(x: Array) -> Array:
    return np.isinf(x) & np.signbit(x)


@co.implements(np.isreal)
def _isreal(x: Array) -> Array:
    return np.imag(x) == 0


@co.implements(np.iscomplex)
def _iscomplex(x: Array) -> Array:
    return np.imag(x) != 0


co.traits(equality=True)(co.get("equal"))
co.traits(equality=False)(co.get("not_equal"))
