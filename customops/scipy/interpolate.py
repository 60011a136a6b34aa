"""`scipy.interpolate` for Tensors: splines of one variable, differentiable in point and data."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.interpolate as _original

import customops as co
from customops import Array

from ..ops.common.values import floating, holds_tensor
from .replacing import array, falling_back_on, on_arrays, stand_in

__all__ = ["CubicSpline", "interp1d", "make_interp_spline"]
__getattr__ = falling_back_on(_original)

_CURVES = (_original.PPoly, _original.BSpline, _original.UnivariateSpline, _original.interp1d)


def is_curve(x: Any) -> bool:
    """Whether `x` is one of SciPy's splines of one variable."""
    return isinstance(x, _CURVES) and type(x).__module__.startswith("scipy.")


def evaluate(curve: Any, x: Any, *args: Any, **kwargs: Any) -> Array:
    """`curve(x)`, where `x` may hold Tensors."""
    if not holds_tensor(x):
        return on_arrays(curve, x, *args, **kwargs)
    if kwargs.keys() - {"nu"} or len(args) > 1:
        raise co.UnsupportedError("On Tensors, a spline takes only the point and nu.")
    return _Pieces(curve)(x, *args, **kwargs)


class _Pieces:
    """A spline as a polynomial for each interval. With `data`, it is `curve` applied to those."""

    def __init__(self, curve: Any, data: Array = None, axis: int = 0) -> None:
        self._axis = getattr(curve, "axis", 0) if data is None else axis
        self._outside = _outside(curve)
        self._breaks, self._ends, table = _polynomials(curve)
        self._table = table if data is None else np.tensordot(table, data, 1)

    def __call__(self, x: Any, nu: int = 0) -> Array:
        x, (low, high), table = floating(array(x)), self._ends, self._table
        if self._outside == "periodic":
            x = low + (x - low) % (high - low)
        for _ in range(nu):
            powers = np.arange(len(table) - 1.0, 0, -1).reshape(-1, *[1] * (table.ndim - 1))
            table = table[:-1] * powers if len(table) > 1 else 0 * table
        piece = np.searchsorted(self._breaks[1:], co.stop_gradient(x), "right")
        column = (..., *[None] * (table.ndim - 2))
        offset = (x - co.at(self._breaks)[piece].get())[column]
        y, *coefficients = co.at(table)[:, piece].get()
        for coefficient in coefficients:
            y = y * offset + coefficient
        if isinstance(self._outside, tuple):
            y = np.where((x < low)[column], self._outside[0], y)
            y = np.where((x > high)[column], self._outside[1], y)
        if self._outside == "raise":
            if not holds_tensor(plain := co.stop_gradient(x)) and np.any(
                plain != np.clip(plain, low, high)
            ):
                raise co.InputError(f"a point lies outside the spline's range [{low}, {high}].")
            y = np.where(((x < low) | (x > high))[column], np.nan, y)
        if self._axis and x.ndim:
            y = np.moveaxis(y, range(x.ndim, x.ndim + self._axis), range(self._axis))
        return y

    def derivative(self, nu: int = 1) -> Any:
        return functools.partial(self, nu=nu)


def _polynomials(curve: Any) -> tuple[Array, tuple[float, float], Array]:
    """Each interval's start, the range, and the coefficients, from the highest power down."""
    if isinstance(curve, _original.PPoly):
        if curve.x[0] > curve.x[-1]:
            raise co.UnsupportedError("On Tensors, a spline's breakpoints must increase.")
        return curve.x[:-1], (curve.x[0], curve.x[-1]), curve.c
    if isinstance(curve, _original.interp1d):
        spline = vars(curve).get("_spline")
        if not spline.k if spline else vars(curve)["_kind"] != "linear":
            return _steps(curve)
        data = np.moveaxis(curve.y, curve.axis, 0)
        curve = _original.make_interp_spline(
            curve.x, data, spline.k if spline else 1, check_finite=False
        )
    elif isinstance(curve, _original.UnivariateSpline):
        curve = _original.BSpline(*curve._eval_args)  # noqa: SLF001
    curve = _original.BSpline(curve.t, curve.c, curve.k)
    breaks = np.unique(curve.t[curve.k : len(curve.t) - curve.k])
    factorials = np.cumprod([1, *range(1, curve.k + 1)])
    table = [curve(breaks[:-1], nu) / factorials[nu] for nu in range(curve.k, -1, -1)]
    return breaks[:-1], (breaks[0], breaks[-1]), np.stack(table)


def _steps(curve: Any) -> tuple[Array, tuple[float, float], Array]:
    """The same for an `interp1d` of steps. SciPy says to which side each jump belongs."""
    x = np.asarray(curve.x, float)
    jumps = np.unique([*x, *(x[:-1] / 2 + x[1:] / 2)])
    breaks = np.unique([np.nextafter(x[0], -np.inf), *jumps, *np.nextafter(jumps, np.inf)])
    inside = breaks if _outside(curve) == "extrapolate" else np.clip(breaks, x[0], x[-1])
    return breaks, (x[0], x[-1]), np.moveaxis(curve(inside), curve.axis, 0)[None]


def _holds_its_end(curve: Any, fill: Any) -> bool:
    """For two kinds, SciPy turns "extrapolate" into fill values that it takes from the data."""
    end = {"previous": -1, "next": 0}.get(vars(curve)["_kind"])
    if end is None or not isinstance(fill, tuple):
        return False
    return np.array_equal(fill[end], np.take(curve.y, end, curve.axis)) and fill[end + 1] is np.nan


def _outside(curve: Any) -> Any:
    """What a spline gives beyond its range: the two values, or the name of a rule."""
    if isinstance(curve, _original.UnivariateSpline):
        ends = tuple(curve(curve.get_knots()[[0, -1]]))
        return ("extrapolate", (0, 0), "raise", ends)[curve.ext]
    if isinstance(curve, _original.interp1d):
        fill = curve.fill_value
        if curve.bounds_error or isinstance(fill, str) or _holds_its_end(curve, fill):
            return "raise" if curve.bounds_error else "extrapolate"
        return fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
    return curve.extrapolate or (np.nan, np.nan)


def _through(original: Any, x: Any, y: Any, axis: int, /, *args: Any, **options: Any) -> Any:
    """The spline is linear in the data, so SciPy makes one for each sample, and they add up."""
    if holds_tensor((x, args, options)):
        raise co.UnsupportedError(f"{original.__name__}: only the values y may hold Tensors.")
    if not holds_tensor(y):
        return on_arrays(original, x, y, *args, axis=axis, **options)
    conditions = options.get("bc_type")
    if conditions not in (None, "not-a-knot", "natural", "clamped"):
        raise co.UnsupportedError(f"{original.__name__} of Tensors lacks bc_type={conditions!r}.")
    y = floating(array(y))
    basis = on_arrays(original, x, np.eye(y.shape[axis]), *args, axis=0, **options)
    return _Pieces(basis, np.moveaxis(y, axis, 0), axis % y.ndim)


@stand_in(_original.CubicSpline)
def CubicSpline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Any:
    return _through(_original.CubicSpline, x, y, axis, bc_type=bc_type, extrapolate=extrapolate)


@stand_in(_original.interp1d)
def interp1d(
    x: Any, y: Any, kind: Any = "linear", axis: int = -1, *rest: Any, **options: Any
) -> Any:
    options |= dict(
        zip(("copy", "bounds_error", "fill_value", "assume_sorted"), rest, strict=False)
    )
    return _through(_original.interp1d, x, y, axis, kind, **options)


def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    """`scipy.interpolate.make_interp_spline`, whose values `y` may hold Tensors."""
    return _through(
        _original.make_interp_spline, x, y, axis, k, t, bc_type=bc_type, check_finite=check_finite
    )
