"""The geometry of a sliding window, which convolution and pooling share."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_int, is_sequence
from ..common.batching import InAxes, merged, unmerged, with_batch_axis
from ..common.layout import Shape, Size

Pairs = tuple[tuple[Size, Size], ...]
Slices = tuple[slice, ...]
F = TypeVar("F", bound=Callable[..., Any])


def _remembered(function: F) -> F:
    """A layer asks for the same geometry on every call, and on small inputs that shows."""
    return cast(F, functools.lru_cache(maxsize=512)(function))


def checked_sizes(value: Any, name: str, least: int = 1) -> Any:
    """An int for all axes, or a tuple with one for each."""
    if is_sequence(value):
        return tuple([checked_int(size, name, least) for size in value])
    return checked_int(value, name, least)


def checked_padding(value: Any) -> Any:
    """An int for all sides, or a tuple with an int or a pair for each axis."""
    if is_sequence(value):
        return tuple([checked_sizes(sides, "padding", 0) for sides in value])
    return checked_int(value, "padding", 0)


def per_axis(value: Any, rank: int, name: str) -> tuple[Any, ...]:
    if not is_sequence(value):
        return (value,) * rank
    if len(value) != rank:
        raise co.ShapeError(
            f"{name} is {value}, but the input has {rank} spatial axes after its batch and "
            "channel axes. Give one int, or one entry for each axis."
        )
    return tuple(value)


def padding_pairs(padding: Any, rank: int) -> Pairs:
    if rank == 1 and is_sequence(padding) and [*map(is_sequence, padding)] == [False, False]:
        padding = (padding,)
    pairs = [tuple(p) if is_sequence(p) else (p, p) for p in per_axis(padding, rank, "padding")]
    if any(len(pair) != 2 for pair in pairs):
        raise co.ShapeError(f"padding is {padding}: an axis takes an int or (before, after).")
    return tuple(pairs)


def spatial_rank(shape: Shape) -> int:
    if len(shape) < 3:
        raise co.ShapeError(
            f"x has shape {shape}, expected (batch, channels, *spatial) with at least one spatial "
            "axis. For a single example, pass x[None]."
        )
    return len(shape) - 2


class Window(NamedTuple):
    """Tap `k` of window `p` reads position `p * stride + k * dilation - before` of each axis."""

    kernel: Shape
    stride: tuple[int, ...]
    padding: Pairs
    dilation: tuple[int, ...]

    @staticmethod
    @_remembered
    def of(rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Window:
        """The window with every argument spelled out for `rank` axes."""
        return Window(
            per_axis(kernel, rank, "kernel"),
            per_axis(stride, rank, "stride"),
            padding_pairs(padding, rank),
            per_axis(dilation, rank, "dilation"),
        )

    @property
    @_remembered
    def extent(self) -> Shape:
        """How many positions a window spans along each axis."""
        return tuple([(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)])

    @_remembered
    def counts(self, sizes: Shape, ceil_mode: bool = False) -> Shape:
        """How many windows lie along each axis.

        In ceil mode a last, partial window counts too, unless it starts after the data.
        """
        counts = []
        for size, extent, stride, (before, after) in zip(
            sizes, self.extent, self.stride, self.padding, strict=True
        ):
            slack = after - extent
            if ceil_mode:
                slack = co.dims.minimum(slack + stride - 1, -1)
            count = (size + before + slack) // stride + 1
            if isinstance(count, int) and count < 1:
                padded = tuple(n + sum(p) for n, p in zip(sizes, self.padding, strict=True))
                raise co.ShapeError(
                    f"the kernel {self.kernel} spans {self.extent}, which is larger than the "
                    f"padded input, {padded}. Use a smaller kernel or dilation, or more padding."
                )
            counts.append(count)
        return tuple(counts)

    @_remembered
    def spans(self, counts: Shape) -> Shape:
        """How many positions, padding included, `counts` windows cover along each axis."""
        return tuple(
            [(n - 1) * s + e for n, s, e in zip(counts, self.stride, self.extent, strict=True)]
        )

    @_remembered
    def reach(self, sizes: Shape, counts: Shape) -> Pairs:
        """The padding that ends with the last window. It is negative where data is left over."""
        triples = zip(self.padding, self.spans(counts), sizes, strict=True)
        return tuple([(before, span - size - before) for (before, _), span, size in triples])

    def overlap(self, sizes: Shape, counts: Shape) -> tuple[Slices, Slices]:
        """Where the data lies among the covered positions, and which part of the data that is."""
        covered, data = [], []
        for size, span, (before, _) in zip(sizes, self.spans(counts), self.padding, strict=True):
            length = max(0, min(size, span - before))
            covered.append(slice(before, before + length))
            data.append(slice(length))
        return tuple(covered), tuple(data)

    @_remembered
    def axis_taps(self, axis: int, size: int, count: int) -> tuple[tuple[slice, slice], ...]:
        """For each tap along one axis: the windows in which it meets data, and that data."""
        offsets = [
            k * self.dilation[axis] - self.padding[axis][0] for k in range(self.kernel[axis])
        ]
        return tuple([_inside(offset, self.stride[axis], count, size) for offset in offsets])

    def axis_windows(self, axis: int, size: int, count: int) -> Iterator[tuple[slice, slice]]:
        """For each window along one axis: its place in the output, and the data that it holds."""
        for p in range(count):
            offset = p * self.stride[axis] - self.padding[axis][0]
            yield slice(p, p + 1), _inside(offset, self.dilation[axis], self.kernel[axis], size)[1]

    def taps(self, sizes: Shape, counts: Shape) -> Iterator[tuple[Any, Any]]:
        """`axis_taps` for the whole kernel in C order, as indices of the trailing axes."""
        for tap in itertools.product(*map(self.axis_taps, itertools.count(), sizes, counts)):
            windows, data = zip(*tap, strict=True)
            yield (..., *windows), (..., *data)

    def view(self, covered: Array, counts: Shape, writeable: bool = False) -> Array:
        """`(n, c, *spans, ...)` seen as `(n, c, *kernel, *counts, ...)`, without a copy."""
        end = 2 + len(counts)
        steps = covered.strides[2:end]
        return np.lib.stride_tricks.as_strided(
            covered,
            (*covered.shape[:2], *self.kernel, *counts, *covered.shape[end:]),
            (
                *covered.strides[:2],
                *[step * d for step, d in zip(steps, self.dilation, strict=True)],
                *[step * s for step, s in zip(steps, self.stride, strict=True)],
                *covered.strides[end:],
            ),
            writeable=writeable,
        )

    def covered(self, x: Array, counts: Shape) -> Array:
        """The positions of `(n, c, *sizes, ...)` that the windows cover, padded with zeros."""
        end, spans = 2 + len(counts), self.spans(counts)
        inside, data = self.overlap(x.shape[2:end], counts)
        result = np.zeros((*x.shape[:2], *spans, *x.shape[end:]), x.dtype)
        result[:, :, *inside] = x[:, :, *data]
        return result


def _inside(offset: int, step: int, count: int, size: int) -> tuple[slice, slice]:
    """Of `count` positions from `offset` on, which lie in `range(size)`, and where."""
    first = max(0, -(offset // step))
    length = max(0, min(count, (size - 1 - offset) // step + 1) - first)
    start = offset + first * step
    return slice(first, first + length), slice(start, start + length * step, step)


def as_one_batch(op: co.UserFunction, in_axes: InAxes, *inputs: Array) -> tuple[Array, int]:
    """The `batch` hook of an op whose inputs and output all start with the same batch axis."""
    inputs = tuple(with_batch_axis(in_axes, *inputs))
    return unmerged(op(*map(merged, inputs)), *inputs[0].shape[:2])
