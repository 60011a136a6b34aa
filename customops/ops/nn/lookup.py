"""Embedding: reading rows of a table, and its transpose, adding into them.

Both ops take a stack of tables, `(*stack, rows, width)`, with ids that start with the same axes.
That is how `vmap` gives each example its own table.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape, checked_int
from ..common.batching import InAxes, with_batch_axis
from ..common.layout import Shape
from ..common.verifying import REAL_DTYPES, Examples, Rng, checks_on
from ._numbers import check_integers, check_range

__all__ = ["embedding"]


class _Lookup(co.UserFunction):
    padding_idx: int | None = None
    """The row that reads as zeros and gets no gradient. It may count from the end."""

    keeps = ("inputs",)
    checks = checks_on(REAL_DTYPES, ids=co.domains.integers(0, 4))

    def __post_init__(self) -> None:
        if self.padding_idx is not None:
            self.padding_idx = checked_int(self.padding_idx, "padding_idx")

    def _rows_shape(self, ids: co.Spec, table: Shape) -> Shape:
        check_integers("ids", ids)
        if len(table) < 2:
            raise co.ShapeError(f"weights has shape {table}, expected (rows, width).")
        *stack, rows, width = table
        check_shape("ids", ids.shape, (*stack, *ids.shape[len(stack) :]), "ids for each table")
        index = self.padding_idx
        if index is not None and co.dims.is_static((rows, index)) and not -rows <= index < rows:
            raise co.IndexingError(f"padding_idx is {index}, out of range for {rows} rows.")
        return (*ids.shape, width)


@co.register("nn.embedding")
class Embedding(_Lookup):
    """weights[ids].

    Backward: each cotangent row is added to the row that it was read from
    Edges:    repeated ids accumulate; an id outside `range(rows)` raises
    """

    def infer_outputs(self, ids: co.Spec, weights: co.Spec) -> co.Spec:
        return co.Spec(self._rows_shape(ids, weights.shape), weights.dtype)

    def forward(self, ctx: co.Context, ids: Array, weights: Array) -> Array:
        self._rows_shape(ids, weights.shape)
        *stack, rows, width = weights.shape
        check_range("ids", ids, rows, "rows")
        table = weights.reshape(math.prod(stack) * rows, width)
        y = np.take(table, _flat_rows(ids.astype(np.intp), weights.shape), axis=0)
        if self.padding_idx is not None:
            y[ids == self.padding_idx % rows] = 0
        return y

    def backward(self, ctx: co.Context, g: Array) -> tuple[None, Array]:
        ids, weights = ctx.inputs
        return None, EmbeddingTranspose(self.padding_idx, weights.shape)(ids, g)

    def batch(self, in_axes: InAxes, ids: Array, weights: Array) -> tuple[Array, int]:
        if in_axes[1] is None:
            stack = weights.ndim - 2
            return self(np.moveaxis(ids, 0, stack) if stack else ids, weights), stack
        return self(*with_batch_axis(in_axes, ids, weights)), 0

    def reference(self, ids: Array, weights: Array) -> Array:
        import jax.numpy as jnp

        *stack, rows, width = weights.shape
        ids = ids.astype(int)
        table = weights.reshape(math.prod(stack) * rows, width)
        y = jnp.take(table, _flat_rows(ids, weights.shape), axis=0, mode="clip")
        if self.padding_idx is not None:
            y = jnp.where((ids == self.padding_idx % rows)[..., None], 0, y)
        if y.dtype.kind in "biu":
            return y
        # Compiled code cannot raise, so an id out of range spoils its row and the gradient.
        return y * jnp.where((ids < 0) | (ids >= rows), jnp.nan, 1).astype(y.dtype)[..., None]

    def examples(self, rng: Rng) -> Examples:
        yield np.array([[0, 3, 1], [1, 1, 2]]), rng.normal(size=(4, 3))

    @classmethod
    def variants(cls) -> Iterator[Embedding]:
        yield from (cls(), cls(-1))


@co.register("nn.embedding_transpose")
class EmbeddingTranspose(_Lookup):
    """A table of zeros of this `shape`, with each row of `values` added at its id."""

    shape: Shape = (4, 3)

    def infer_outputs(self, ids: co.Spec, values: co.Spec) -> co.Spec:
        check_shape("values", values.shape, self._rows_shape(ids, self.shape), "a row for each id")
        return co.Spec(self.shape, values.dtype)

    def forward(self, ctx: co.Context, ids: Array, values: Array) -> Array:
        self.infer_outputs(ids, values)
        rows, width = self.shape[-2:]
        check_range("ids", ids, rows, "rows")
        table = np.zeros(self.shape, np.promote_types(values.dtype, np.float32))
        # `np.add.at` has a fast loop only for a flat array and values of the same dtype.
        places = _flat_rows(ids.astype(np.intp), self.shape)[..., None] * width + np.arange(width)
        np.add.at(table.ravel(), places.ravel(), values.astype(table.dtype, copy=False).ravel())
        if self.padding_idx is not None:
            table[..., self.padding_idx, :] = 0
        return table.astype(values.dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> tuple[None, Array]:
        return None, Embedding(self.padding_idx)(ctx.inputs[0], g)

    def batch(self, in_axes: InAxes, ids: Array, values: Array) -> tuple[Array, int]:
        ids, values = with_batch_axis(in_axes, ids, values)
        return EmbeddingTranspose(self.padding_idx, (ids.shape[0], *self.shape))(ids, values), 0

    def reference(self, ids: Array, values: Array) -> Array:
        import jax

        read, zeros = Embedding(self.padding_idx), jax.numpy.zeros(self.shape, values.dtype)
        return jax.vjp(lambda table: read.reference(ids, table), zeros)[1](values)[0]

    def examples(self, rng: Rng) -> Examples:
        yield np.array([0, 3, 1, 1]), rng.normal(size=(4, 3))

    @classmethod
    def variants(cls) -> Iterator[EmbeddingTranspose]:
        yield cls(0)


def embedding(ids: Any, weights: Array, padding_idx: int | None = None) -> Array:
    """The rows of weights `(rows, width)` at integer `ids` of any rank: `(*ids.shape, width)`.

    The row `padding_idx`, which may count from the end, reads as zeros and gets no gradient.
    """
    weights = co.as_value(weights, "embedding: weights")
    if weights.ndim != 2:
        raise co.ShapeError(
            f"embedding: weights has shape {weights.shape}, expected (rows, width)."
        )
    return Embedding(padding_idx)(ids, weights)


def _flat_rows(ids: Array, shape: Shape) -> Array:
    """The ids as rows of all the stacked tables, laid end to end."""
    *stack, rows, _ = shape
    tables = np.arange(math.prod(stack)).reshape([*stack, *[1] * (ids.ndim - len(stack))])
    return ids + tables * rows
