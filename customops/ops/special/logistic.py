"""The logistic function, its inverse, and sums in the log domain."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes, reduced_axes
from ..common.ufuncs import Binary, Unary
from ..common.values import cast, conj, floating_dtype, is_weak
from ..common.verifying import REAL, REAL_DTYPES, checks_on
from ..nn.activations import softmax
from ..reduce.reductions import as_rows, filled_outside
from .from_scipy import scipy_ufunc, sp

__all__ = ["expit", "logit", "logsumexp", "xlogy"]


@scipy_ufunc("expit")
class Expit(Unary):
    """y = 1 / (1 + exp(-x)). The slope is y expit(-x), since y (1 - y) cancels for large x."""

    checks = REAL

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return g * (ctx.outputs[0] * expit(-ctx.inputs[0]))


@scipy_ufunc("logit")
class Logit(Unary):
    """log(x / (1 - x)), with slope 1 / (x (1 - x))."""

    keeps = ("inputs",)
    checks = checks_on(REAL_DTYPES, x=co.domains.interval(0, 1))

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (x,) = ctx.inputs
        return g / (x * (1 - x))


@scipy_ufunc("xlogy")
class Xlogy(Binary):
    """x log(y), and 0 where x is 0.

    Backward: the slopes are log(y) and x / y
    Edges:    where x = y = 0 the slope by y is 0, since the function is 0 along x = 0
    """

    keeps = ("inputs",)
    checks = checks_on(y=co.domains.positive)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (x, y), (needs_x, needs_y) = ctx.inputs, ctx.needs_grad
        return (
            conj(xlogy(conj(g), y)) if needs_x else None,
            conj(conj(g) * x / np.where((x == 0) & (y == 0), 1, y)) if needs_y else None,
        )


@co.register("special.logsumexp")
class LogSumExp(co.UserFunction):
    """y = log(S) with S = sum(b exp(a)) along the last axis.

    Backward: the slopes are exp(a) / S by b, and b times that by a. They are formed as
              e / sum(b e) with e = exp(a - y), in which the rounding of y cancels.
    Edges:    an entry of -inf has slope 0, even if all are; entries of +inf share the slope 1.
              Where the weights make S zero, the slopes by them are not finite, as that of log is.
    """

    weighted: bool = False
    """Whether b is a second input. The outputs are then log(abs(S)) and the sign of S for real
    inputs, and log(S) and 1 for complex ones."""

    vectorized = True
    checks = checks_on(REAL_DTYPES, b=co.domains.positive)

    @property
    def signature(self) -> str:
        return "(n),(n)->(),()" if self.weighted else "(n)->()"

    def forward(self, ctx: co.Context, a: Array, b: Array = None) -> Any:
        if b is None:
            return self._total(a)
        dtype = floating_dtype(a, b)
        a, b = np.broadcast_arrays(a.astype(dtype, copy=False), b.astype(dtype, copy=False))
        if dtype.kind == "c" or not a.size:
            return self._total(a, b), np.ones(a.shape[:-1], dtype)
        y, sign = sp.logsumexp(a, -1, b, return_sign=True)
        return y.astype(dtype), sign.astype(dtype)

    @staticmethod
    def _total(a: Array, b: Array = None) -> Array:
        if not a.size:
            return np.full(a.shape[:-1], -np.inf, a.dtype)
        return sp.logsumexp(a, -1, b).astype(a.dtype)

    def backward(self, ctx: co.Context, g: Array, g_sign: Array = None) -> Any:
        a = ctx.inputs[0]
        level = np.expand_dims(np.real(co.stop_gradient(ctx.outputs[0])), -1)
        unbounded = np.isinf(level)
        limit = np.where(np.real(a) == np.inf, 0, np.array(-np.inf, level.dtype))
        shifted = np.where(unbounded, limit, a - np.where(unbounded, 0, level))
        if self.weighted:  # an entry without weight may lie far above the level
            b = ctx.inputs[1]
            shifted = np.where((level == -np.inf) & (np.real(a) > -np.inf), np.inf, shifted)
            huge = np.real(shifted) > math.log(np.finfo(level.dtype).max)
            terms = b * np.exp(np.where(huge & (b == 0), -np.inf, shifted))
        elif isinstance(a, co.Tensor) and a.dtype.kind == "f":  # its slope does not cancel
            empty = level == -np.inf
            return np.expand_dims(g, -1) * np.where(empty, 0, softmax(np.where(empty, 0, shifted)))
        else:
            terms = np.exp(shifted)
        total = np.sum(terms, axis=-1, keepdims=True)
        scale = np.expand_dims(g, -1) / conj(np.where(total == 0, 1, total))
        if not self.weighted:
            return scale * conj(terms)
        if not ctx.needs_grad[1]:
            return scale * conj(terms), None
        return scale * conj(terms), scale * conj(np.exp(shifted))

    def reference(self, a: Array, b: Array = None) -> Any:
        from jax.scipy.special import logsumexp

        return logsumexp(a, -1, b, return_sign=self.weighted)

    @classmethod
    def variants(cls) -> Iterator[LogSumExp]:
        yield from (cls(), cls(weighted=True))


def logsumexp(
    a: Array, axis: Any = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a), axis))` without overflow, as `scipy.special.logsumexp`."""
    operands = [co.as_value(a, "logsumexp: a")]
    if is_weak(b):
        b = np.array(b, np.result_type(operands[0].dtype, b))
    if b is not None:
        operands.append(co.as_value(b, "logsumexp: b"))
    shape = co.dims.broadcast_shapes(*(x.shape for x in operands)) or (1,)
    axes = checked_axes(axis, len(shape), "logsumexp")
    operands = [as_rows(co.broadcast_to(x, shape), axes) for x in operands]

    result = LogSumExp(b is not None)(*operands)
    y, sign = (result, None) if b is None else result
    if y.dtype.kind == "c":
        results = [np.real(y), np.exp(1j * np.imag(y))] if return_sign else [y]
    elif return_sign:
        results = [y, (y != -np.inf).astype(y.dtype) if sign is None else sign]
    else:
        results = [y if sign is None else y * np.where(sign < 0, np.nan, np.ones((), y.dtype))]
    if keepdims:
        results = [np.expand_dims(result, axes) for result in results]
    return tuple(results) if return_sign else results[0]


@co.implements(np.logaddexp.reduce)
def _logaddexp_reduce(
    a: Array,
    axis: Any = 0,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    if a.dtype.kind == "c":
        raise co.InputError(f"logaddexp.reduce: expected real numbers, got {a.dtype}.")
    axes = reduced_axes(axis, a.ndim, "logaddexp.reduce")
    a = filled_outside(cast(a, dtype or np.promote_types(a.dtype, np.float16)), where, -np.inf)
    total = LogSumExp()(as_rows(a, axes))
    total = total if initial is None else np.logaddexp(total, cast(initial, total.dtype))
    return np.expand_dims(total, axes) if keepdims else total


expit, logit, xlogy = Expit(), Logit(), Xlogy()
