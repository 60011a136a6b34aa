"""Comparisons, boolean operators and `where`."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ._common import COMPLEX, REAL, Binary, Unary, numpy_ufunc

__all__: list[str] = []


def _predicate(ufunc: Any) -> None:
    """Define the op of a ufunc whose result is boolean, and so needs no `backward`."""
    body = {"__module__": __name__, "__doc__": f"numpy.{ufunc.__name__}.", "keeps": ()}
    name = ufunc.__name__.title().replace("_", "")
    cls: Any = type(name, (Unary if ufunc.nin == 1 else Binary,), body | {"checks": REAL})
    globals()[name] = numpy_ufunc(ufunc)(cls)  # where pickle looks for it


for _ufunc in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.isfinite, np.isinf, np.isnan, np.signbit),
):
    _predicate(_ufunc)


@co.register("where")
class Where(co.UserFunction):
    """x where the condition holds and y elsewhere. The cotangent is selected, not multiplied."""

    signature = "(),(),()->()"
    keeps = ("inputs",)
    checks = co.Checks({"condition": co.domains.integers(0, 2)}, COMPLEX.dtypes, order=2)

    def infer_outputs(self, condition: co.Spec, x: co.Spec, y: co.Spec) -> co.Spec:
        shape = co.dims.broadcast_shapes(condition.shape, x.shape, y.shape)
        return co.Spec(shape, np.result_type(x.dtype, y.dtype))

    def forward(self, ctx: co.Context, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def backward(self, ctx: co.Context, g: Array) -> tuple[None, Array, Array]:
        condition, (_, needs_x, needs_y) = ctx.inputs[0], ctx.needs_grad
        return (
            None,
            np.where(condition, g, 0) if needs_x else None,
            np.where(condition, 0, g) if needs_y else None,
        )


_WHERE = Where()


@co.implements(np.where)
def _where(condition: Array, x: Array = None, y: Array = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    return _WHERE(condition, x, y)
