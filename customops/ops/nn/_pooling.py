"""What the pooling ops share: their attributes, and reducing windows one axis at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self, TypeVar

import numpy as np

import customops as co
from customops import Array

from ..common.batching import InAxes
from ..common.layout import Shape
from ..common.verifying import REAL, Examples, Rng
from .windows import Window, as_one_batch, checked_padding, checked_sizes, spatial_rank

P = TypeVar("P", bound="Pooling")


class Pooling(co.UserFunction):
    """An op on the windows of `(n, c, *sizes)`. A size is an int, or a tuple with one per axis."""

    kernel: Any = 2
    stride: Any = None
    """Default: the kernel."""
    padding: Any = 0
    """An entry may be a pair (before, after)."""
    dilation: Any = 1
    ceil_mode: bool = False
    """Whether a last, partial window counts, provided that it starts before the data ends."""

    checks = REAL

    def __post_init__(self) -> None:
        self.kernel = checked_sizes(self.kernel, "kernel")
        self.stride = self.kernel if self.stride is None else checked_sizes(self.stride, "stride")
        self.padding = checked_padding(self.padding)
        self.dilation = checked_sizes(self.dilation, "dilation")
        self.ceil_mode = bool(self.ceil_mode)

    def window(self, rank: int) -> Window:
        """The geometry, spelled out for `rank` spatial axes."""
        return Window.of(rank, self.kernel, self.stride, self.padding, self.dilation)

    def geometry(self, shape: Shape) -> tuple[Window, Shape]:
        """The window on an input of this shape, and how many lie along each axis."""
        window = self.window(spatial_rank(shape))
        if 0 in shape[2:]:
            raise co.ShapeError(f"x has shape {shape}, with an empty spatial axis.")
        for extent, pair in zip(window.extent, window.padding, strict=True):
            if co.dims.is_static((extent, *pair)) and max(pair) >= extent:
                raise co.ShapeError(
                    f"padding is {window.padding}, but must be smaller than the kernel's span, "
                    f"{window.extent}, or a window would hold nothing but padding."
                )
        return window, window.counts(shape[2:], self.ceil_mode)

    def pooled_shape(self, shape: Shape) -> Shape:
        return shape[:2] + self.geometry(shape)[1]

    def sibling(self, cls: type[P], **attributes: Any) -> P:
        """An op of another class on the same windows."""
        shared = self.kernel, self.stride, self.padding, self.dilation, self.ceil_mode
        return cls(*shared, **attributes)

    def batch(self, in_axes: InAxes, *inputs: Array) -> tuple[Array, int]:
        return as_one_batch(self, in_axes, *inputs)

    def jax_reduce(self, x: Array, identity: Any, function: Any) -> Array:
        from jax import lax

        window, counts = self.geometry(x.shape)
        return lax.reduce_window(
            x,
            identity,
            function,
            (1, 1, *window.kernel),
            (1, 1, *window.stride),
            ((0, 0), (0, 0), *window.reach(x.shape[2:], counts)),
            window_dilation=(1, 1, *window.dilation),
        )

    def examples(self, rng: Rng) -> Examples:
        rank = 2 if isinstance(self.kernel, int) else len(self.kernel)
        yield (rng.normal(size=(2, 2, *range(6, 6 - rank, -1))),)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls(), cls((3,), 2, ((1, 0),), ceil_mode=True))


def reduce_windows(ufunc: Any, identity: Any, x: Array, window: Window, counts: Shape) -> Array:
    """Reduce each window of `(n, c, *sizes)`. The result is new, and ordered in memory as `x`."""
    for axis, count in enumerate(counts):
        lead = (slice(None),) * (axis + 2)
        size = x.shape[axis + 2]
        y = np.empty_like(x, shape=(*x.shape[: axis + 2], count, *x.shape[axis + 3 :]))
        if 2 * count <= window.kernel[axis] > 4:
            for place, data in window.axis_windows(axis, size, count):
                ufunc.reduce(x[*lead, data], axis + 2, None, y[*lead, place], True, identity)
        else:
            taps = [(y[*lead, a], x[*lead, b]) for a, b in window.axis_taps(axis, size, count)]
            taps.sort(key=lambda tap: tap[0].shape != y.shape)
            if len(taps) > 1 and taps[1][0].shape == y.shape:
                ufunc(taps.pop(0)[1], taps.pop(0)[1], out=y)
            else:
                y.fill(identity)
            for target, values in taps:
                ufunc(target, values, out=target)
        x = y
    return x
