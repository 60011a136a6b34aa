"""A distribution of one variable as a subclass of SciPy's, whose methods also take Tensors."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

import customops as co
from customops import Array

from ...ops.common.values import cast, holds_tensor
from ..replacing import Function, array


@dataclasses.dataclass(frozen=True)
class Formulas:
    """A distribution with `loc` 0 and `scale` 1. Each function takes a point and the shapes."""

    log_density: Function
    cdf: Function | None = None
    sf: Function | None = None
    ppf: Function | None = None
    isf: Function | None = None
    logcdf: Function | None = None
    logsf: Function | None = None
    mean: Function | None = None
    var: Function | None = None
    support: Function = lambda *shapes: (-np.inf, np.inf)
    valid: Function = lambda *shapes: functools.reduce(
        np.logical_and, [s > 0 for s in shapes], True
    )
    open_ends: bool = False
    """Whether the density is 0 at the ends of the support, where its formula fails."""


class _Member:
    """One member of a family: its formulas, with values for the parameters."""

    def __init__(self, family: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.name, self.formulas = family.name, family.formulas
        self.discrete = isinstance(family, scipy.stats.rv_discrete)
        given = family.parameters.bind(*args, **kwargs)
        given.apply_defaults()
        values = [cast(array(x), np.float64) for x in given.args]
        values += [np.array(1.0)] * self.discrete
        self.shapes, self.loc, self.scale = values[:-2], values[-2], values[-1]
        self.low, self.high = self.formulas.support(*self.shapes)
        # A factor, so that bad parameters make the derivative NaN too.
        self.sound = np.where(self.formulas.valid(*self.shapes) & (self.scale > 0), 1, np.nan)

    def _formula(self, name: str) -> Function:
        if (formula := getattr(self.formulas, name)) is None:
            raise co.UnsupportedError(f"stats.{self.name} has no {name} for Tensors.")
        return formula

    def _standard(self, x: Array, outside: Array) -> Array:
        """`x` without location and scale. Where it is `outside`, a point inside stands for it."""
        low, high = co.stop_gradient((self.low, self.high))
        inner = np.clip(0.0, low + 1, high - 1) if self.discrete else np.clip(0.0, low + 0.5, high)
        inner = np.where(inner < high, inner, np.maximum(low, high - 1) / 2 + high / 2)
        z = (np.where(outside, 0, x) - self.loc) / self.scale
        return np.where(outside, np.maximum(np.floor(inner), low) if self.discrete else inner, z)

    def _located(self, x: Any) -> tuple[Array, Array]:
        x = cast(array(x), np.float64)
        return x, co.stop_gradient((x - self.loc) / self.scale)

    def log_density(self, x: Any, finish: Function = lambda y: y) -> Array:
        x, z = self._located(x)
        outside = (z < self.low) | (z > self.high) | np.isinf(z)
        if self.formulas.open_ends:
            outside = outside | (z == self.low) | (z == self.high)
        if self.discrete:
            outside = outside | (np.floor(z) < z)
        point = self._standard(x, outside)
        point = np.floor(point) if self.discrete else point
        inside = self.formulas.log_density(point, *self.shapes) - np.log(self.scale)
        return np.where(outside, finish(-np.inf), finish(inside)) * self.sound

    def tail(self, x: Any, name: str) -> Array:
        """`cdf`, `sf`, `logcdf` or `logsf`."""
        x, z = self._located(x)
        below, above = z < self.low if self.discrete else z <= self.low, z >= self.high
        point = self._standard(x, below | above)
        point = np.floor(point) if self.discrete else point
        own, other = ("cdf", "sf") if name.endswith("cdf") else ("sf", "cdf")
        ends = (0.0, 1.0) if name == own else (-np.inf, 0.0)
        if name == own or getattr(self.formulas, name):
            inside = self._formula(name)(point, *self.shapes)
        else:
            p, q = (self._formula(x)(point, *self.shapes) for x in (own, other))
            small = p < 0.5
            inside = np.where(
                small, np.log(np.where(small, p, 1)), np.log1p(-np.where(small, 0, q))
            )
        first, last = ends if own == "cdf" else ends[::-1]
        return np.where(below, first, np.where(above, last, inside)) * self.sound

    def quantile(self, q: Any, name: str) -> Array:
        q = cast(array(q), np.float64)
        end = (q == 0) | (q == 1)
        inside = self._formula(name)(np.where(end, 0.5, q), *self.shapes)
        z = np.where(end, np.where((q == 0) == (name == "ppf"), self.low, self.high), inside)
        return (self.loc + self.scale * z) * np.where((q >= 0) & (q <= 1), self.sound, np.nan)

    def mean(self) -> Array:
        return (self.loc + self.scale * self._formula("mean")(*self.shapes)) * self.sound

    def var(self) -> Array:
        spread = self.scale**2 * self._formula("var")(*self.shapes) * self.sound
        return spread + np.zeros_like(self.loc)


_AT_A_POINT: dict[str, Function] = {
    **dict.fromkeys(("logpdf", "logpmf"), _Member.log_density),
    **dict.fromkeys(("pdf", "pmf"), functools.partial(_Member.log_density, finish=np.exp)),
    **{x: functools.partial(_Member.tail, name=x) for x in ("cdf", "sf", "logcdf", "logsf")},
    **{x: functools.partial(_Member.quantile, name=x) for x in ("ppf", "isf")},
}
_OF_THE_WHOLE: dict[str, Function] = {
    "mean": _Member.mean,
    "var": _Member.var,
    "std": lambda member: np.sqrt(member.var()),
    "median": lambda member: member.quantile(0.5, "ppf"),
}


def _method(original: Function, ours: Function, takes_point: bool) -> Function:
    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not holds_tensor((args, kwargs)):
            return original(self, *args, **kwargs)
        if not takes_point:
            return ours(_Member(self, args, kwargs))
        given = inspect.signature(original).bind(self, *args, **kwargs)
        return ours(_Member(self, given.args[2:], given.kwargs), given.args[1])

    return method


def family(name: str, formulas: Formulas) -> Any:
    """SciPy's distribution of that name, extended. Freezing it gives SciPy's frozen class."""
    original = getattr(scipy.stats, name)
    base, kind = type(original), inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(x, kind) for x in (original.shapes or "").replace(",", " ").split()
    ]
    parameters.append(inspect.Parameter("loc", kind, default=0))
    if not isinstance(original, scipy.stats.rv_discrete):
        parameters.append(inspect.Parameter("scale", kind, default=1))
    body = {
        method: _method(getattr(base, method), ours, method in _AT_A_POINT)
        for method, ours in (_AT_A_POINT | _OF_THE_WHOLE).items()
        if hasattr(base, method)
    }
    facts = {"formulas": formulas, "parameters": inspect.Signature(parameters)}
    cls = type(
        base.__name__, (base,), body | facts | {"__module__": __name__, "__doc__": base.__doc__}
    )
    setattr(sys.modules[__name__], cls.__name__, cls)  # where pickle looks for it
    extended = copy.copy(original)
    extended.__class__ = cls
    return extended
