"""Convolution and its two transposes on plain arrays, as matrix products over blocks of patches.

The kernels see an array as `(outer, channels, *spatial, inner)`, with the batch either outermost
or innermost and the other of the two axes of size 1. Innermost, every copy moves long runs and one
product serves the whole batch; results keep that order in memory, so the next layer finds it.
Large images stay outermost, where no array needs reordering. Either way the patches are built a
block at a time, which bounds their memory and keeps them in cache.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from customops import Array

from ..common import threads
from ..common.layout import Shape
from .windows import Window

_BLOCK_BYTES = 2 << 20
"""The size of one block of patches."""
_REORDER_BYTES = 32 << 20
"""Up to this size of input and output together, moving the batch innermost pays."""
_WIDE = 256
"""The number of columns from which a matrix product runs at full speed."""


def correlate(x: Array, w: Array, bias: Array, window: Window, groups: int, counts: Shape) -> Array:
    """y[n, o, p] = bias[o] + the sum over c and k of w[o, c, k] x[n, c, tap k of window p]."""
    shape = (len(x), len(w), *counts)
    if not (x.size and w.size):
        y = np.zeros(shape, x.dtype)
        return y if bias is None else y + bias.reshape(-1, *[1] * len(counts))
    innermost = _batch_goes_innermost(x.shape, shape, x.itemsize)
    x = _arranged(x, innermost)
    y = np.empty((len(x), len(w), *counts, x.shape[-1]), x.dtype)
    if shifts := _Shifts.if_cheaper(x.shape, y.shape, window, groups):
        filters = w.reshape(groups, -1, *w.shape[1:3], len(shifts.taps)).transpose(0, 4, 1, 3, 2)
        filters = filters.reshape(groups, 1, -1, w.shape[1] * w.shape[2])
        width, work = shifts.sharing(x, y, groups)

        def fill(block: Any, patches: Array) -> None:
            matrices = np.empty((*patches.shape[:3], filters.shape[2], patches.shape[4]), x.dtype)
            operands = (threads.strips(array, width) for array in (patches, matrices))
            np.matmul(filters[:, :, None], *operands)
            first, second, *others = shifts.parts(matrices)
            target = np.add(first, second, out=_by_row(y[block], groups))
            for part in others:
                target += part

        threads.starmap(fill, shifts.patches(x, groups, len(w)), work)
    else:
        filters = w.swapaxes(1, 2) if _overlaps(window, _columns(y.shape)) else w
        filters = filters.reshape(groups, 1, len(w) // groups, -1)
        for block, patches in _patches(x, window, groups, counts, len(w)):
            np.matmul(filters, patches, out=_matrices(y[block], groups, patches.shape[2]))
    if bias is not None:
        y += bias.reshape(-1, *[1] * (len(counts) + 1))
    return _restored(y, innermost)


def weight_gradient(x: Array, g: Array, window: Window, groups: int) -> Array:
    """dw[o, c, k] = the sum over n and p of g[n, o, p] x[n, c, tap k of window p]."""
    outputs, channels, (height, *rest) = g.shape[1], x.shape[1] // groups, window.kernel
    shape = (outputs, channels, *window.kernel)
    if not (x.size and g.size):
        return np.zeros(shape, x.dtype)
    innermost, counts = _batch_goes_innermost(x.shape, g.shape, x.itemsize), g.shape[2:]
    x, g = _arranged(x, innermost), _arranged(g, innermost)
    if shifts := _Shifts.if_cheaper(x.shape, g.shape, window, groups):
        width, work = shifts.sharing(x, g, groups)

        def share(block: Any, patches: Array) -> Array:
            unfolded = threads.strips(shifts.unfolded(_dense(g[block]), groups), width)
            return np.sum(threads.strips(patches, width) @ unfolded.mT, (0, 2, 3))

        shares = threads.starmap(share, shifts.patches(x, groups, outputs), work)
        dw = functools.reduce(operator.iadd, shares)
        dw = dw.reshape(groups, height, channels, -1, outputs // groups).transpose(0, 4, 2, 1, 3)
        return np.ascontiguousarray(dw).reshape(shape)
    pairs = (
        (patches, _matrices(_dense(g[block]), groups, patches.shape[2]))
        for block, patches in _patches(x, window, groups, counts, outputs)
    )
    if not _overlaps(window, _columns(g.shape)):
        return _total(part @ patches.mT for patches, part in pairs).reshape(shape)
    dw = _total(patches @ part.mT for patches, part in pairs)
    return np.ascontiguousarray(dw.mT.reshape(outputs, height, channels, *rest).swapaxes(1, 2))


def spread(g: Array, w: Array, window: Window, groups: int, sizes: Shape) -> Array:
    """dx[n, c, tap k of window p] += the sum over o of w[o, c, k] g[n, o, p]."""
    channels, counts = w.shape[1] * groups, g.shape[2:]
    shape = (len(g), channels, *sizes)
    if not (g.size and w.size):
        return np.zeros(shape, g.dtype)
    filters = w.reshape(groups, -1, *w.shape[1:])
    if (mirror := _mirrored(window, g.shape, shape)) is not None:
        flipped = np.flip(filters.swapaxes(1, 2), tuple(range(3, filters.ndim)))
        flipped = flipped.reshape(channels, -1, *window.kernel)
        return correlate(g, flipped, None, mirror, groups, sizes)

    innermost = _batch_goes_innermost(shape, g.shape, g.itemsize)
    g = _arranged(g, innermost)
    filters = filters.reshape(groups, 1, filters.shape[1], -1).mT
    # Room for the padding and for the data, of which a stride may leave the end uncovered.
    data = [slice(p, p + size) for (p, _), size in zip(window.padding, sizes, strict=True)]
    room = [max(span, part.stop) for span, part in zip(window.spans(counts), data, strict=True)]
    dx = np.zeros((len(g), channels, *room, g.shape[-1]), g.dtype)
    view = window.view(dx, counts, writeable=True)
    row_bytes = view[0].nbytes // counts[0]
    for images, blocks in _blocks(len(g), counts[0], row_bytes, w.nbytes):
        for rows in blocks:
            target = view[images, :, *[slice(None)] * len(counts), rows]
            patches = filters @ _matrices(_dense(g[images, :, rows]), groups, 1)
            patches = patches.reshape(target.shape)
            for tap in itertools.product(*map(range, window.kernel)):
                part = target[:, :, *tap]
                part += patches[:, :, *tap]
    return _restored(dx[:, :, *data], innermost)


class _Shifts(NamedTuple):
    """For few output channels: apply the later kernel axes to the output, not to the input.

    One product gives each of their taps' contribution at every position, and the contributions
    are added with a shift. No patch is copied out, and the product has many more rows, at the
    price of the positions near the edges that a tap does not need.
    """

    window: Window
    """The first kernel axis alone."""
    counts: Shape
    """The rows of the output, and every covered position along the later axes."""
    taps: list[tuple[slice, ...]]
    """Where, for each tap of the later axes, the output lies among those positions."""

    @classmethod
    def if_cheaper(cls, x: Shape, y: Shape, window: Window, groups: int) -> _Shifts | None:
        (height, *rest), counts = window.kernel, y[2:-1]
        spans, taps = window.spans(counts)[1:], math.prod(rest)
        columns = math.prod(spans) * x[-1]
        if taps == 1 or max(window.stride[1:]) > 1 or not _overlaps(window, columns):
            return None
        # Costs for each output position, in elements moved. One is worth a dozen multiply-adds.
        inputs, outputs = x[1] // groups, y[1] // groups
        waste = math.prod(spans) / math.prod(counts[1:])
        moved = waste * (1.5 * outputs * taps + inputs * height)
        wasted = (waste - 1) * outputs * inputs * height * taps / 12
        if moved + wasted >= inputs * taps * (1 + height):
            return None
        along = [
            [slice(k * dilation, k * dilation + count) for k in range(size)]
            for size, dilation, count in zip(rest, window.dilation[1:], counts[1:], strict=True)
        ]
        column = window._replace(kernel=(height, *[1] * len(rest)))
        return cls(column, (counts[0], *spans), [*itertools.product(*along)])

    def patches(self, x: Array, groups: int, outputs: int) -> Iterator[tuple[Any, Array]]:
        return _patches(x, self.window, groups, self.counts, outputs * len(self.taps))

    def sharing(self, x: Array, y: Array, groups: int) -> tuple[int, int]:
        """The width of the products' strips, and the work that threads may share."""
        columns = math.prod(self.counts[1:]) * x.shape[-1]
        size = x.shape[1] * self.window.kernel[0] * y.shape[1] * len(self.taps) // groups**2
        work = len(x) * groups * self.counts[0] * columns * size
        width = threads.strip_width(columns, size, work)
        return (width, work) if width else (columns, 0)

    def unfolded(self, g: Array, groups: int) -> Array:
        """The cotangent of a block's contributions: its own, `g`, at every shift."""
        source = _by_row(g, groups)
        columns = math.prod(self.counts[1:]) * g.shape[-1]
        cotangent = np.zeros(
            (*source.shape[:3], len(self.taps) * source.shape[3], columns), g.dtype
        )
        for part in self.parts(cotangent):
            part[...] = source
        return cotangent

    def parts(self, matrices: Array) -> list[Array]:
        """Each tap's share of the contributions, lined up with `_by_row` of the output."""
        positions = self.counts[1:]
        inner = matrices.shape[4] // math.prod(positions)
        split = matrices.reshape(*matrices.shape[:3], len(self.taps), -1, *positions, inner)
        return [split[:, :, :, index, :, *tap] for index, tap in enumerate(self.taps)]


def _total(products: Iterator[Array]) -> Array:
    """The sum of new arrays `(outer, groups, rows, m, n)` over all but groups, m and n."""
    sums = (p[0, :, 0] if p.shape[0] == p.shape[2] == 1 else p.sum((0, 2)) for p in products)
    return functools.reduce(operator.iadd, sums)


def _columns(y: Shape) -> int:
    """How many values one channel has in one row of the output."""
    return math.prod(y[3:])


def _overlaps(window: Window, columns: int) -> bool:
    """Whether each row of the output is a product of its own, on rows of the input in place."""
    return columns >= _WIDE and window.dilation[0] == 1 and window.stride[0] < window.kernel[0]


def _by_row(block: Array, groups: int) -> Array:
    """A view of a block as `(outer, groups, rows, channels of a group, *later axes, inner)`."""
    return block.reshape(len(block), groups, -1, *block.shape[2:]).swapaxes(2, 3)


def _mirrored(window: Window, given: Shape, result: Shape) -> Window | None:
    """The window with which `spread` is itself a correlation, where that is the cheaper way."""
    padding = tuple(
        (extent - 1 - before, extent - 1 - after)
        for extent, (before, after) in zip(window.extent, window.padding, strict=True)
    )
    possible = max(window.stride) == 1 and min(before for before, _ in padding) >= 0
    cheaper = math.prod(result[2:]) <= 1.5 * math.prod(given[2:]) and given[1] <= 2 * result[1]
    small_kernel = given[0] * math.prod(given[2:]) >= 8 * given[1]  # it has to be reordered
    return window._replace(padding=padding) if possible and cheaper and small_kernel else None


def _batch_goes_innermost(x: Shape, y: Shape, itemsize: int) -> bool:
    fits = (math.prod(x) + math.prod(y)) * itemsize <= _REORDER_BYTES
    return math.prod(y[2:]) < _WIDE or (x[0] >= 8 and fits)


def _arranged(x: Array, innermost: bool) -> Array:
    return x.transpose(*range(1, x.ndim), 0)[None] if innermost else x[..., None]


def _restored(x: Array, innermost: bool) -> Array:
    return x[0].transpose(-1, *range(x.ndim - 2)) if innermost else x[..., 0]


def _dense(block: Array) -> Array:
    """The block with each channel in one piece, as a matrix product needs it."""
    whole = block[0, 0].flags.c_contiguous and min(block.strides[:2]) >= 0
    apart = block.shape[1] == 1 or block.strides[1] >= block[0, 0].nbytes
    return block if whole and apart else np.ascontiguousarray(block)


def _matrices(block: Array, groups: int, rows: int) -> Array:
    """A view of a dense block as `(outer, groups, rows, channels of a group, columns)`."""
    return block.reshape(len(block), groups, block.shape[1] // groups, rows, -1).swapaxes(2, 3)


def _blocks(
    outer: int, rows: int, row_bytes: int, weight_bytes: int
) -> Iterator[tuple[slice, list[slice]]]:
    """Ranges of the outer axis, each with the ranges of rows that cut it into blocks.

    Each block reads all the weights, so large weights call for large blocks.
    """
    fitting = max(1, max(_BLOCK_BYTES, 2 * weight_bytes) // row_bytes)
    step = math.ceil(rows / math.ceil(rows / fitting))
    images = max(1, fitting // rows)
    blocks = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
    return ((slice(start, start + images), blocks) for start in range(0, outer, images))


def _patches(
    x: Array, window: Window, groups: int, counts: Shape, outputs: int
) -> Iterator[tuple[Any, Array]]:
    """Each block's index in the output, and its patches as `(outer, groups, rows, taps, columns)`.

    Where `_overlaps`, the taps run over the first kernel axis, then the channels, then the other
    kernel axes. In that order the matrices of neighbouring rows overlap in memory, so the first
    kernel axis is never copied out. Otherwise the block is one matrix, with its taps in the order
    of the weights. A block leaves room for its product, which has `outputs` channels.
    """
    rank, height, stride = len(counts), window.kernel[0], window.stride[0]
    columns = math.prod(counts[1:]) * x.shape[-1]
    taps = x.shape[1] // groups * math.prod(window.kernel)
    overlapping = _overlaps(window, columns)
    if overlapping:
        row_size = (taps // height * groups * stride + outputs) * columns
        lowering = window._replace(kernel=(1, *window.kernel[1:]), stride=(1, *window.stride[1:]))
        lowered = (window.spans(counts)[0], *counts[1:])
        order = (0, 1, 3 + rank, 3, 2, *range(4, 3 + rank), *range(4 + rank, 4 + 2 * rank))
    else:
        row_size = (taps * groups + outputs) * columns
        lowering, lowered = window, counts
        order = tuple(range(4 + 2 * rank))
    padded = any(p > 0 for pair in window.reach(x.shape[2:-1], counts) for p in pair)

    sizes = row_size * x.itemsize, taps * outputs * x.itemsize
    for images, blocks in _blocks(len(x), counts[0], *sizes):
        source = window.covered(x[images], counts) if padded else _dense(x[images])
        view = lowering.view(source, lowered)
        view = view.reshape(len(view), groups, -1, *view.shape[2:])
        for rows in blocks:
            read = rows
            if overlapping:
                read = slice(rows.start * stride, (rows.stop - 1) * stride + height)
            block = view[*[slice(None)] * (3 + rank), read].transpose(order)
            if overlapping:
                block = np.ascontiguousarray(block)
                shape = (len(block), groups, rows.stop - rows.start, taps, columns)
                row = block[0, 0, 0].nbytes
                steps = (block[0].nbytes, block[0, 0].nbytes, row * stride, row * height // taps)
                patches = np.ndarray(shape, block.dtype, block, 0, (*steps, block.itemsize))
            else:
                patches = block.reshape(len(block), groups, 1, taps, -1)
            yield (images, slice(None), rows), patches
