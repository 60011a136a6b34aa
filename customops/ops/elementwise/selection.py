"""Choosing between values by a condition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import cast, weak_or_value
from ..common.verifying import checks_on


@co.register("where")
@co.traits(selects=True)
class Where(co.UserFunction):
    """x where the condition holds and y elsewhere. The cotangent is selected, not multiplied."""

    signature = "(),(),()->()"
    keeps = ("inputs",)
    checks = checks_on(condition=co.domains.integers(0, 2))

    def infer_outputs(self, condition: co.Spec, x: co.Spec, y: co.Spec) -> co.Spec:
        shape = co.dims.broadcast_shapes(condition.shape, x.shape, y.shape)
        return co.Spec(shape, np.result_type(x.dtype, y.dtype))

    def forward(self, ctx: co.Context, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array, Array]:
        condition, (is_floating, needs_x, needs_y) = ctx.inputs[0], ctx.needs_grad
        return (
            np.zeros_like(condition) if is_floating else None,
            np.where(condition, g, 0) if needs_x else None,
            np.where(condition, 0, g) if needs_y else None,
        )


_WHERE = Where()


@co.implements(np.where)
def _where(condition: Array, x: Array = None, y: Array = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    return _WHERE(condition, x, y)


@co.implements(np.select)
def _select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise co.InputError(
            f"select: expected one choice for each condition and at least one, got "
            f"{len(condlist)} conditions and {len(choicelist)} choices."
        )
    *choices, result = (weak_or_value(x, "select: a choice") for x in (*choicelist, default))
    result = cast(result, np.result_type(*choices, result))
    for condition, choice in reversed(list(zip(map(co.as_value, condlist), choices, strict=True))):
        if condition.dtype != bool:
            raise co.InputError(f"select: a condition must be boolean, got {condition.dtype}.")
        result = np.where(condition, choice, result)
    return result


@co.implements(np.nan_to_num)
def _nan_to_num(
    x: Array, copy: bool = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    if not copy:
        raise co.UnsupportedError("nan_to_num cannot change a Tensor in place: leave copy=True.")
    if x.dtype.kind == "c":
        real, imag = (_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        return real + 1j * imag
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    above = cast(largest if posinf is None else posinf, x.dtype)
    below = cast(-largest if neginf is None else neginf, x.dtype)
    return _select([np.isnan(x), x == np.inf, x == -np.inf], [cast(nan, x.dtype), above, below], x)
