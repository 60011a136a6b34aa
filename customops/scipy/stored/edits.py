"""A sparse matrix while entries are assigned to it, at the cost of those entries alone."""

from __future__ import annotations

import collections
import itertools
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ...ops.common.values import holds_tensor
from ...ops.sparse.patterns import Pattern

Source = tuple[int, int]
"""Which of the assigned arrays holds an entry, and where."""


class Edits:
    """Each stored place and the source of its value. The values are gathered once, at the end."""

    def __init__(self, pattern: Pattern, values: Array) -> None:
        self._shape, self._dtype, self._arrays = pattern.shape, values.dtype, [values]
        self._rows: dict[int, dict[int, Source]] = collections.defaultdict(dict)
        for i, (row, column) in enumerate(_pairs(pattern.rows, pattern.columns)):
            self._rows[row][column] = 0, i

    def entry(self, row: int, column: int) -> Array:
        if (source := self._rows[row].get(column)) is None:
            return self._dtype.type(0)
        values = self._arrays[source[0]]
        return values[source[1]] if values.ndim else values[()]

    def block(self, rows: Array, columns: Array) -> tuple[Pattern, Array]:
        """The part of the matrix at each pair of these rows and columns."""
        found = [
            (i, j, self._rows[row][column])
            for i, row in enumerate(rows.ravel().tolist())
            for j, column in enumerate(columns.ravel().tolist())
            if column in self._rows[row]
        ]
        return self._gathered(found, (rows.size, columns.size))

    def finished(self) -> tuple[Pattern, Array]:
        found = [(i, j, source) for i, row in self._rows.items() for j, source in row.items()]
        return self._gathered(found, self._shape)

    def assign(self, rows: Array, columns: Array, values: Any, crossed: bool) -> None:
        """`values` is dense or sparse. A constant zero frees its place, and a Tensor never does."""
        shape = np.broadcast_shapes(rows.shape, columns.shape)
        if hasattr(values, "pattern") and not (crossed and values.shape == shape):
            values = values.toarray()
        if hasattr(values, "pattern"):
            self._clear(rows, columns)
            tidy = values.merged()
            rows, columns = rows[tidy.pattern.rows, 0], columns[0, tidy.pattern.columns]
            values, shape = tidy.values, rows.shape
        elif crossed and not holds_tensor(values) and not values.ndim and not values:
            return self._clear(rows, columns)
        numbers = np.arange(values.size)
        fits = values.size == np.prod(shape) and values.squeeze().shape == _squeezed(shape)
        try:
            numbers = numbers if fits else np.broadcast_to(numbers.reshape(values.shape), shape)
        except ValueError:
            raise co.ShapeError(f"cannot assign shape {values.shape} to {shape} places.") from None
        values = (values.ravel() if values.ndim else values).astype(self._dtype)
        kept = np.ones(values.size, bool) if holds_tensor(values) else np.ravel(values != 0)
        places = _pairs(*np.broadcast_arrays(rows, columns))
        for (row, column), i in zip(places, numbers.ravel().tolist(), strict=True):
            if kept[i]:
                self._rows[row][column] = len(self._arrays), i
            else:
                self._rows[row].pop(column, None)
        self._arrays.append(values)

    def _clear(self, rows: Array, columns: Array) -> None:
        unwanted = set(columns.ravel().tolist())
        for i in rows.ravel().tolist():
            for column in [j for j in self._rows[i] if j in unwanted]:
                del self._rows[i][column]

    def _gathered(self, found: list[tuple[int, int, Source]], shape: Any) -> tuple[Pattern, Array]:
        found.sort(key=lambda entry: entry[2])
        parts = [np.zeros(0, self._dtype)]
        for number, group in itertools.groupby(found, lambda entry: entry[2][0]):
            values, places = self._arrays[number], [entry[2][1] for entry in group]
            values = values if values.ndim else values.reshape(1)
            parts.append(values if places == list(range(len(values))) else values[places])
        rows, columns = ([entry[i] for entry in found] for i in range(2))
        return Pattern(rows, columns, shape), np.concatenate(parts)


def _pairs(rows: Array, columns: Array) -> Any:
    return zip(rows.ravel().tolist(), columns.ravel().tolist(), strict=True)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(n for n in shape if n != 1)
