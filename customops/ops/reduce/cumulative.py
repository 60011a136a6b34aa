"""Running sums, products and extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axis, one_axis
from ..common.batching import AxisOp, InAxes
from ..common.layout import along, full, with_size
from ..common.ufuncs import route_method
from ..common.values import cast, conj
from ..common.verifying import COMPLEX, REAL, Examples, Rng, checks_on


def shifted(x: Array, first: int) -> Array:
    """`x` moved one place along its last axis, with `first` in the place that this frees."""
    start = full(with_size(x.shape, -1, 1), first, x.dtype)
    return np.concatenate([start, x], -1)[..., :-1]


class _Running(AxisOp):
    checks = COMPLEX

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        checked_axis(self.axis, x.ndim, "axis")
        return co.Spec(x.shape, np.cumsum(np.empty(0, x.dtype)).dtype)

    def examples(self, rng: Rng) -> Examples:
        x = rng.normal(size=(2, 5))
        yield (x,)
        yield (x * [[1, 0, 1, 0, 1], [0, 1, 1, 1, 1]],)


@co.register("cumsum")
@co.traits(moves=True)
class Cumsum(_Running):
    """The running sum. Its transpose is the running sum from the other end."""

    keeps = ()

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.cumsum(x, self.axis)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        wide = cast(g, np.promote_types(g.dtype, np.float32))
        return np.flip(np.cumsum(np.flip(wide, self.axis), self.axis), self.axis)


@co.register("cumprod")
class Cumprod(_Running):
    """The running product, y[i] = x[i] y[i-1].

    Backward: dx[i] = y[i-1] s[i], where s[i] = g[i] + x[i+1] s[i+1]
    Edges:    that has no division, so it is right at zeros to every order
    """

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return np.cumprod(x, self.axis)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        x, y, g = (np.swapaxes(v, self.axis, -1) for v in (*ctx.inputs, *ctx.outputs, g))
        return np.swapaxes(conj(shifted(y, 1)) * _adjoint(conj(x), g), self.axis, -1)


@co.register("linear_recurrence")
class LinearRecurrence(co.UserFunction):
    """y[i] = a[i] y[i-1] + b[i] along the last axis, starting from y[0] = b[0].

    Backward: db[i] = g[i] + a[i+1] db[i+1], the same recurrence from the other end, and
              da[i] = db[i] y[i-1]
    """

    signature = "(n),(n)->(n)"
    vectorized = True
    checks = checks_on(a=co.domains.interval(-1, 1))

    def forward(self, ctx: co.Context, a: Array, b: Array) -> Array:
        a, b = np.broadcast_arrays(a, b)
        return _solved(a, b.astype(np.result_type(a, b)))

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        grad_b = _adjoint(conj(ctx.inputs[0]), g)
        return grad_b * conj(shifted(ctx.outputs[0], 0)) if ctx.needs_grad[0] else None, grad_b

    def reference(self, a: Array, b: Array) -> Array:
        import jax

        def compose(first: Any, second: Any) -> Any:
            return first[0] * second[0], second[0] * first[1] + second[1]

        a, b = jax.numpy.broadcast_arrays(a, b)
        return jax.lax.associative_scan(compose, (a, b), axis=a.ndim - 1)[1]


def _adjoint(a: Array, g: Array) -> Array:
    return LinearRecurrence()(shifted(a[..., ::-1], 0), g[..., ::-1])[..., ::-1]


def _solved(a: Array, b: Array) -> Array:
    """Overwrite `b` with the recurrence's solution. Two steps make one, which halves the length."""
    if b.shape[-1] > 1:
        odd = a[..., 1::2]
        b[..., 1::2] += odd * b[..., :-1:2]
        _solved(odd * a[..., :-1:2], b[..., 1::2])
        b[..., 2::2] += a[..., 2::2] * b[..., 1:-1:2]
    return b


def _route(op: type[_Running], function: Any, standard: Any, ufunc: Any) -> None:
    @co.implements(function)
    def running(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
        a, axis = one_axis(cast(a, dtype), axis, function.__name__)
        return cast(op(axis)(a), dtype)

    @co.implements(standard)
    def with_initial(
        x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        if axis is None and x.ndim > 1:
            raise co.InputError(f"{standard.__name__}: shape {x.shape} needs an axis.")
        y, axis = running(x, axis, dtype), axis or 0
        if not include_initial:
            return y
        return np.concatenate([full(with_size(y.shape, axis, 1), ufunc.identity, y.dtype), y], axis)

    route_method(ufunc.accumulate, running)


_route(Cumsum, np.cumsum, np.cumulative_sum, np.add)
_route(Cumprod, np.cumprod, np.cumulative_prod, np.multiply)


@co.register("record_holder")
class RecordHolder(_Running):
    """The index of the largest, or the smallest, entry so far. Of equal ones it is the latest."""

    largest: bool = True
    keeps = ()
    checks = REAL

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(super().infer_outputs(x).shape, np.intp)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        records = (np.maximum if self.largest else np.minimum).accumulate(x, self.axis)
        places = along(np.arange(x.shape[self.axis]), self.axis, x.ndim)
        return np.maximum.accumulate(np.where((x == records) | np.isnan(x), places, 0), self.axis)

    def batch(self, in_axes: InAxes, *xs: Array) -> tuple[Array, int]:
        return RecordHolder(self.axis + 1, self.largest)(*xs), 0


def _route_record(ufunc: Any) -> None:
    @co.implements(ufunc.accumulate)
    def running(a: Array, axis: int = 0) -> Array:
        axis = checked_axis(axis, a.ndim, f"{ufunc.__name__}.accumulate")
        return np.take_along_axis(a, RecordHolder(axis, ufunc is np.maximum)(a), axis)


_route_record(np.maximum)
_route_record(np.minimum)
