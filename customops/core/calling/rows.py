"""Splitting a call with leading axes into its core calls, and joining their results."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import dims
from ..arrays import Array
from ..spec import Spec
from ..tracing.tensor import Tensor, added

if TYPE_CHECKING:
    from ..op.function import UserFunction


class Rows:
    """The core calls of `op` that the broadcast leading axes of some inputs stand for.

    Only NumPy functions are used, so the same code splits arrays and Tensors.
    """

    def __init__(
        self, op: UserFunction, shapes: Sequence[dims.Shape], ranks: Sequence[int]
    ) -> None:
        self.op, self.ranks = op, ranks
        self._own = [shape[: len(shape) - rank] for shape, rank in zip(shapes, ranks, strict=True)]
        self.leading = dims.broadcast_shapes(*self._own)

    @functools.cached_property
    def _sources(self) -> list[list[int]]:
        """For each input, which of its own rows each core call reads."""
        return [
            np.broadcast_to(np.arange(math.prod(own)).reshape(own), self.leading).ravel().tolist()
            for own in self._own
        ]

    def core_specs(self, specs: Sequence[Spec]) -> list[Spec]:
        return [Spec(s.shape[len(own) :], s.dtype) for s, own in zip(specs, self._own, strict=True)]

    def split_inputs(self, values: Sequence[Array | None]) -> list[tuple[Array, ...]]:
        """The inputs, or their tangents, of each core call."""
        columns = []
        for value, own, sources in zip(values, self._own, self._sources, strict=True):
            rows = _split(value, own)
            columns.append([rows[source] for source in sources])
        return list(zip(*columns, strict=True))

    def split_outputs(self, values: Sequence[Array | None]) -> list[tuple[Array, ...]]:
        """The outputs, or their cotangents, of each core call."""
        return list(zip(*(_split(value, self.leading) for value in values), strict=True))

    def join(self, rows: Sequence[Array | None]) -> Array:
        """One output, or its tangent, from that of each core call. None is zero."""
        return _stack(rows, self.leading)

    def join_gradients(self, index: int, rows: Sequence[Array | None]) -> Array:
        """One input's gradient: a row that several calls read gets their sum. None is zero."""
        totals: list[Array] = [None] * math.prod(self._own[index])
        for source, row in zip(self._sources[index], rows, strict=True):
            if row is not None:
                dtype = row.dtype
                totals[source] = row if totals[source] is None else added(totals[source], row)
        totals = [t if t is None or t.dtype == dtype else t.astype(dtype) for t in totals]
        return _stack(totals, self._own[index])


def rows_of(op: UserFunction, shapes: Sequence[dims.Shape]) -> Rows | None:
    """The core calls that a call stands for, if it runs row by row. Every loop starts here."""
    settings = op.__settings__
    if not settings.loops:
        return None
    if op.__rows__ is not None:
        return op.__rows__(shapes)
    layout = settings.layout(op, tuple(shapes))
    return Rows(op, shapes, layout.input_ranks) if layout.leading else None


def _split(value: Array | None, leading: dims.Shape) -> list[Array]:
    total = math.prod(leading)
    if value is None or not leading:
        return [value] * total
    flat = value.reshape(total, *value.shape[len(leading) :])
    return list(flat) if isinstance(flat, Tensor) else [flat[i, ...] for i in range(total)]


def _stack(rows: Sequence[Array | None], leading: dims.Shape) -> Array:
    sample = next((row for row in rows if row is not None), None)
    if sample is None:
        return None
    filled = [np.zeros(sample.shape, sample.dtype) if row is None else row for row in rows]
    return np.stack(filled).reshape(leading + sample.shape)
