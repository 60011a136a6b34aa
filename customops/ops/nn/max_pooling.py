"""Max pooling.

Near any input it is linear: it picks one tap of each window, the winner. So its derivatives are
the pair of linear ops `PoolScatter` and `PoolGather`, which take the winners as integers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape
from ..common.layout import Shape
from ..common.values import real_dtype
from ..common.verifying import Examples, Rng
from ._numbers import check_integers, check_range, masked
from ._pooling import Pooling, reduce_windows
from .windows import Window

__all__ = ["max_pool"]

_FEW_TAPS = 9
"""Up to this many, a pass over the output for each tap is quicker than indexing."""


@co.register("nn.max_pool")
class MaxPool(Pooling):
    """The largest value of each window. Padding never wins.

    Backward: each window's cotangent is added at its winner
    Edges:    of tied values the first in C order wins, as in PyTorch; NaN beats every number
    """

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        real_dtype(x)
        return co.Spec(self.pooled_shape(x.shape), x.dtype)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return reduce_windows(np.maximum, _lowest(x), x, *self.geometry(x.shape))

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (x,), (y,) = ctx.inputs, ctx.outputs
        if ctx.higher_order:
            return self.sibling(PoolScatter, sizes=x.shape[2:])(self.sibling(PoolWinners)(x), g)
        window = self.window(x.ndim - 2)
        return _scatter(_winners(x, y, window), g, window, x.shape[2:])

    def reference(self, x: Array) -> Array:
        import jax

        lowest = np.array(_lowest(x), x.dtype)
        if x.dtype.kind != "f":
            return self.jax_reduce(x, lowest, jax.lax.max)

        # JAX's own rule for a window's maximum has neither dilation nor every higher derivative.
        @jax.custom_jvp
        def pool(x: Array) -> Array:
            return self.jax_reduce(x, lowest, jax.lax.max)

        @pool.defjvp
        def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
            winners = self.sibling(PoolWinners).reference(*primals)
            return pool(*primals), self.sibling(PoolGather).reference(winners, *tangents)

        return pool(x)


@co.register("nn.pool_winners")
class PoolWinners(Pooling):
    """Which tap of each window `MaxPool` picks, counted in C order."""

    keeps = ()

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(self.pooled_shape(x.shape), np.int32)

    def forward(self, ctx: co.Context, x: Array) -> Array:
        y = self.sibling(MaxPool)(x)
        return _winners(x, y, self.window(x.ndim - 2)).astype(np.int32)

    def reference(self, x: Array) -> Array:
        import jax
        import jax.numpy as jnp

        x = jax.lax.stop_gradient(x)
        y = self.jax_reduce(x, np.array(_lowest(x), x.dtype), jax.lax.max)[:, :, None]
        taps, real = _jax_taps(self, x), _jax_taps(self, jnp.ones((1, 1, *x.shape[2:]), bool))
        return jnp.argmax(((taps == y) | (taps != taps)) & real, axis=2).astype(np.int32)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield cls(3, 2, 1)


class _Routing(Pooling):
    keeps = ("inputs",)
    checks = co.Checks({"winners": co.domains.integers(0, 2)}, order=2)

    def _window_of(self, winners: Array) -> Window:
        window = self.window(winners.ndim - 2)
        check_range("winners", winners, math.prod(window.kernel), "taps")
        return window

    def _check(self, winners: co.Spec, shape: Shape) -> None:
        check_integers("winners", winners)
        check_shape("winners", winners.shape, self.pooled_shape(shape), "one for each window")

    def _example(self, rng: Rng, sizes: Shape) -> tuple[Array, Array]:
        x = rng.normal(size=(2, 2, *sizes))
        return self.sibling(PoolWinners)(x), x

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield cls((3, 2), 2, (1, 0))


@co.register("nn.pool_gather")
class PoolGather(_Routing):
    """The value at each window's winner. `PoolScatter` is its transpose."""

    def infer_outputs(self, winners: co.Spec, x: co.Spec) -> co.Spec:
        self._check(winners, x.shape)
        return co.Spec(winners.shape, x.dtype)

    def forward(self, ctx: co.Context, winners: Array, x: Array) -> Array:
        self._check(winners, x.shape)
        window = self._window_of(winners)
        covered = window.covered(x, winners.shape[2:])
        return covered.ravel()[_positions(winners, window, covered.shape)]

    def backward(self, ctx: co.Context, g: Array) -> tuple[None, Array]:
        winners, x = ctx.inputs
        return None, self.sibling(PoolScatter, sizes=x.shape[2:])(winners, g)

    def reference(self, winners: Array, x: Array) -> Array:
        import jax.numpy as jnp

        taps = _jax_taps(self, x)
        chosen = winners[:, :, None] == np.arange(taps.shape[2]).reshape(-1, *[1] * (x.ndim - 2))
        return jnp.where(chosen, taps, 0).sum(2, dtype=x.dtype)

    def examples(self, rng: Rng) -> Examples:
        yield self._example(rng, (5, 4))


@co.register("nn.pool_scatter")
class PoolScatter(_Routing):
    """Zeros with the spatial axes `sizes`, and each window's value added at its winner."""

    sizes: Shape = (5, 4)

    def infer_outputs(self, winners: co.Spec, y: co.Spec) -> co.Spec:
        shape = (*y.shape[:2], *self.sizes)
        self._check(winners, shape)
        check_shape("y", y.shape, winners.shape, "one value for each window")
        return co.Spec(shape, y.dtype)

    def forward(self, ctx: co.Context, winners: Array, y: Array) -> Array:
        self.infer_outputs(winners, y)
        return _scatter(winners, y, self._window_of(winners), self.sizes)

    def backward(self, ctx: co.Context, g: Array) -> tuple[None, Array]:
        return None, self.sibling(PoolGather)(ctx.inputs[0], g)

    def reference(self, winners: Array, y: Array) -> Array:
        import jax

        zeros = jax.numpy.zeros((*y.shape[:2], *self.sizes), y.dtype)
        return jax.vjp(lambda x: self.sibling(PoolGather).reference(winners, x), zeros)[1](y)[0]

    def examples(self, rng: Rng) -> Examples:
        winners, _ = self._example(rng, self.sizes)
        yield winners, rng.normal(size=winners.shape)


def max_pool(
    x: Array,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest value in each window of x `(n, c, *sizes)`. The stride defaults to the kernel.

    With `ceil_mode` a last, partial window counts too, unless it would start after the data.
    """
    return MaxPool(kernel, stride, padding, dilation, ceil_mode)(x)


def _lowest(x: Array) -> Any:
    if x.dtype.kind in "biu":
        return False if x.dtype.kind == "b" else np.iinfo(x.dtype).min
    real_dtype(x)
    return -np.inf


def _winners(x: Array, y: Array, window: Window) -> Array:
    """The first tap of each window of `x` that holds the window's maximum, `y`."""
    counts, total = y.shape[2:], math.prod(window.kernel)
    if total > max(_FEW_TAPS, 4 * math.prod(counts)):  # few, large windows
        data, real = (
            window.view(window.covered(v, counts), counts).reshape(*v.shape[:2], total, *counts)
            for v in (x, np.ones((1, 1, *x.shape[2:]), bool))
        )
        return np.argmax(((data == y[:, :, None]) | (data != data)) & real, axis=2)

    has_nan = np.isnan(y.max(initial=0))
    winners = np.zeros_like(y, np.min_scalar_type(total - 1))
    searching = np.ones_like(y, bool)
    for windows, data in list(window.taps(x.shape[2:], counts))[:-1]:
        still = searching[windows]
        still &= x[data] != y[windows]
        if has_nan:
            still &= ~np.isnan(x[data])
        winners += searching.view(np.uint8)
    return winners


def _positions(winners: Array, window: Window, shape: Shape) -> Array:
    """The winners' flat indices in the covered positions, which have this shape."""
    indices = window.view(
        np.arange(math.prod(shape[2:])).reshape(1, 1, *shape[2:]), winners.shape[2:]
    )
    corner = (0,) * len(window.kernel)
    taps, starts = indices[0, 0, ..., *corner].ravel(), indices[0, 0, *corner]
    planes = np.arange(shape[0] * shape[1]).reshape(*shape[:2], *[1] * len(corner))
    return taps[winners] + starts + planes * math.prod(shape[2:])


def _scatter(winners: Array, y: Array, window: Window, sizes: Shape) -> Array:
    counts, shape = y.shape[2:], (*y.shape[:2], *sizes)
    if math.prod(window.kernel) > _FEW_TAPS:
        covered: Array = np.zeros((*y.shape[:2], *window.spans(counts)), y.dtype)
        np.add.at(covered.ravel(), _positions(winners, window, covered.shape).ravel(), y.ravel())
        x: Array = np.zeros(shape, y.dtype)
        inside, data = window.overlap(sizes, counts)
        x[..., *data] = covered[..., *inside]
        return x

    values = np.empty_like(winners, y.dtype)
    if values.strides == y.strides:
        values = y
    else:  # one reordering now, in place of one for each tap
        values[...] = y
    apart = all(s >= e for s, e in zip(window.stride, window.extent, strict=True))
    tiled = window.stride == window.kernel == window.extent and all(
        after >= 0 for _, after in window.reach(sizes, counts)
    )
    x = (np.empty_like if tiled else np.zeros_like)(values, shape=shape)
    for tap, (windows, data) in enumerate(window.taps(sizes, counts)):
        won = winners[windows] == tap
        if apart:
            masked(won, values[windows], out=x[data])
        else:
            x[data] += masked(won, values[windows])
    return x


def _jax_taps(op: Pooling, x: Array) -> Array:
    """The windows of `x`, padded with zeros, as `(n, c, taps, *counts)`."""
    import jax

    window, counts = op.geometry(x.shape)
    reach = [(*pair, 0) for pair in ((0, 0), (0, 0), *window.reach(x.shape[2:], counts))]
    covered = jax.lax.pad(x, np.zeros((), x.dtype), reach)
    unpadded = window._replace(padding=((0, 0),) * len(counts))
    if math.prod(window.kernel) > _FEW_TAPS:
        indices = np.arange(math.prod(covered.shape[2:])).reshape(1, 1, *covered.shape[2:])
        indices = window.view(indices, counts).reshape(-1, *counts)
        return covered.reshape(*x.shape[:2], math.prod(covered.shape[2:]))[:, :, indices]
    taps = [
        jax.lax.slice(
            covered,
            (0, 0, *[part.start for part in data[1:]]),
            (*x.shape[:2], *[part.stop - part.step + 1 for part in data[1:]]),
            (1, 1, *window.stride),
        )
        for _, data in unpadded.taps(covered.shape[2:], counts)
    ]
    return jax.numpy.stack(taps, axis=2)
