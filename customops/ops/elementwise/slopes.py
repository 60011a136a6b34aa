"""Derivatives of elementary functions whose textbook formula cancels or overflows.

Each is computed in a stable form, and has a derivative of its own that is a product. Taking the
derivative of the stable form instead would cancel, or divide infinities, at second order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import customops as co
from customops import Array

from ..common.values import conj
from ..common.verifying import ALL_DTYPES, REAL_DTYPES, checks_on


def _softplus(x: Array) -> Array:
    small = np.exp(np.where(x < 0, x, -x))
    return np.where(x < 0, small, 1) / (1 + small)


def _tanh(x: Array) -> Array:
    """1 / cosh(x)**2. Beyond the limits that keep it from overflowing, it has long been zero."""
    if x.dtype.kind == "f" and isinstance(x, co.Tensor):  # a compiler's exp is its quickest
        small = np.exp(-2 * np.minimum(np.abs(x), 6000))
        return 4 * small / np.square(1 + small)
    if x.dtype.kind == "f":  # NumPy takes a pass over the memory for each operation
        with np.errstate(over="ignore"):
            return np.square(1 / np.cosh(x))
    limit = float(np.log(np.finfo(x.dtype).max)) - 1
    bounded = np.clip(x.real, -limit, limit)
    return np.square(1 / np.cosh(bounded + 1j * x.imag))


def _arcsin(x: Array) -> Array:
    """1 / sqrt(1 - x**2)."""
    if x.dtype.kind != "c":
        return 1 / np.sqrt((1 - x) * (1 + x))
    return 1 / np.sqrt(-(x - 1)) / np.sqrt(-(-x - 1))  # keeps a zero's sign, and so a cut's side


def _arcsinh(x: Array) -> Array:
    """1 / sqrt(1 + x**2)."""
    if x.dtype.kind != "c":
        return 1 / np.hypot(1, x)
    mirrored = np.signbit(x.real)  # the slope is even, and this settles the side of a cut
    x = np.where(mirrored, -x, x)
    return 1 / (np.sqrt(x - 1j) * np.sqrt(x + 1j))


def _arctan(x: Array) -> Array:
    """1 / (1 + x**2)."""
    if x.dtype.kind == "c":
        return 1 / (x - 1j) / (x + 1j)
    with np.errstate(over="ignore"):
        return 1 / (1 + x * x)


class _Formulas(NamedTuple):
    slope: Callable[[Array], Array]
    curvature: Callable[[Array, Array], Array]
    """The derivative of the slope s, from x and s."""
    domain: co.domains.Domain = co.domains.real


INSIDE_ONE = co.domains.interval(-0.95, 0.95)
ABOVE_ONE = co.domains.interval(1.05, 100)

_FORMULAS = {
    "softplus": _Formulas(_softplus, lambda x, s: s * SLOPES["softplus"](-x)),
    "tanh": _Formulas(_tanh, lambda x, s: -2 * np.tanh(x) * s),
    "arcsin": _Formulas(_arcsin, lambda x, s: x * s * s * s, INSIDE_ONE),
    "arctan": _Formulas(_arctan, lambda x, s: -2 * (x * s) * s),
    "arcsinh": _Formulas(_arcsinh, lambda x, s: -x * s * s * s),
    "arccosh": _Formulas(
        lambda x: 1 / np.sqrt(x - 1) / np.sqrt(-(-x - 1)), lambda x, s: -x * s * s * s, ABOVE_ONE
    ),
    "arctanh": _Formulas(lambda x: 1 / (1 - x) / (1 + x), lambda x, s: 2 * (x * s) * s, INSIDE_ONE),
}


@co.register("slope")
class Slope(co.UserFunction):
    """The derivative of the elementary function that `of` names."""

    of: str = "tanh"
    signature = "()->()"

    @property
    def checks(self) -> co.Checks:
        dtypes = REAL_DTYPES if self.of == "softplus" else ALL_DTYPES
        return checks_on(dtypes, x=_FORMULAS[self.of].domain)

    def __post_init__(self) -> None:
        if self.of not in _FORMULAS:
            raise co.InputError(f"expected one of {list(_FORMULAS)}, got {self.of!r}.")

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return _FORMULAS[self.of].slope(x)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * conj(_FORMULAS[self.of].curvature(ctx.inputs[0], ctx.outputs[0]))

    @classmethod
    def variants(cls) -> Iterator[Slope]:
        return map(cls, _FORMULAS)


SLOPES: dict[str, Slope] = {name: Slope(name) for name in _FORMULAS}
