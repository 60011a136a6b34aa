"""Nodes that make tensors, read their shapes or rearrange their entries."""

from __future__ import annotations

import itertools
import math
from typing import Any, Literal

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.errors import ShapeError, UnsupportedError
from ....core.tracing.tensor import broadcast_to, symbolic
from ....ops import reshape
from ....ops.common.arguments import checked_axis
from ....ops.common.layout import arange
from ....ops.common.sizes import positions
from ....ops.shape.joining import Split
from ..conventions import dtype_of
from ..folding import entries, shape_of, sizes
from ._axes import with_axes
from ._table import converts


@converts("Constant")
def _constant(
    *,
    value: Array = None,
    sparse_value: Array = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> Array:
    forms: list[tuple[Any, Any]] = [(value, None), (sparse_value, None)]
    forms += [(value_int, np.int64), (value_ints, np.int64)]
    forms += [(value_float, np.float32), (value_floats, np.float32)]
    given = [np.asarray(data, dtype) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise ShapeError(f"a Constant has one value, got {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def _constant_of_shape(shape: Array, *, value: Array = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return broadcast_to(symbolic(fill, fill.dtype), tuple(sizes(shape)))


@converts("Range")
def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    start, limit, delta = (x.reshape(()) if x.ndim else x for x in (start, limit, delta))
    if start.dtype == np.float16:
        start, limit, delta = (x.astype(dtype_of(stash_type)) for x in (start, limit, delta))
    if start.dtype.kind == "f":
        length = np.ceil((limit - start) / delta).astype(np.int64)
    else:
        length = (limit - start + delta - np.sign(delta)) // delta
    (size,) = sizes(np.maximum(length, 0))
    return start + arange(size).astype(start.dtype) * delta


@converts("EyeLike")
def _eye_like(x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    ones = positions(x, 0)[:, None] + k == positions(x, 1)
    return ones.astype(dtype_of(dtype) if dtype else x.dtype)


@converts("Shape")
def _shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return shape_of(x, range(x.ndim)[start:end])


@converts("Size")
def _size(x: Array) -> Array:
    total = symbolic(np.array(1), np.int64)
    return math.prod(np.unstack(shape_of(x)), start=total)


@converts("Reshape")
def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    target = entries(shape, copying=None if allowzero else x)
    if all(size is not None for size in target):
        if any(isinstance(size, int) and size < -1 for size in target):
            raise ShapeError(f"cannot reshape {x.shape} into {tuple(target)}")
        return reshape(x, target, special_zero=not allowzero)
    own = shape_of(x)
    if not allowzero:
        copied = np.pad(own, (0, len(target)))[: len(target)]
        shape = np.where(shape == 0, copied, shape)
    free = shape == -1
    rest = np.prod(own) // np.maximum(np.prod(np.where(free, 1, shape)), 1)
    return reshape(x, sizes(np.where(free, rest, shape)))


@converts("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.ndim else checked_axis(axis, x.ndim, "axis")
    rows, columns = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    if x.size == 0 or not dims.is_static(x.shape):
        return reshape(x, (rows, columns))
    # As few fixed sizes as possible, so that the graph can be given others.
    return reshape(x, {0: (1, -1), 1: (0, -1)}.get(axis, (-1, columns)), special_zero=True)


@converts("Squeeze")
def _squeeze(x: Array, axes: Any = None) -> Array:
    if axes is None:
        if not dims.is_static(x.shape):
            raise UnsupportedError(
                f"without axes, the rank of the result depends on the sizes {x.shape}; fix them "
                "with shapes="
            )
        return np.squeeze(x)
    return with_axes(
        axes, x.ndim, lambda chosen: np.squeeze(x, chosen), lambda i: dims.compatible(x.shape[i], 1)
    )


@converts("Unsqueeze")
def _unsqueeze(x: Array, axes: Any) -> Array:
    return with_axes(axes, x.ndim + len(entries(axes)), lambda chosen: np.expand_dims(x, chosen))


@converts("Transpose")
def _transpose(x: Array, *, perm: Any = None) -> Array:
    return np.transpose(x, perm)


@converts("Expand")
def _expand(x: Array, shape: Array) -> Array:
    return broadcast_to(x, dims.broadcast_shapes(x.shape, sizes(shape)))


@converts("Tile")
def _tile(x: Array, repeats: Array) -> Array:
    if repeats.shape != (x.ndim,):
        raise ShapeError(f"expected {x.ndim} repeats, got shape {repeats.shape}")
    return np.tile(x, sizes(repeats))


@converts("Concat")
def _concat(*xs: Array, axis: int) -> Array:
    return np.concatenate(xs, axis)


@converts("Split")
def _split(
    x: Array, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> Any:
    axis = checked_axis(axis, x.ndim, "axis")
    if split is not None and entries(split):
        return Split(tuple(sizes(split)), axis)(x)
    if num_outputs is None:
        return np.split(x, outputs, axis)
    length = x.shape[axis]
    piece = (length + num_outputs - 1) // num_outputs
    ends = [*(dims.minimum(piece * i, length) for i in range(num_outputs)), length]
    return Split(tuple(b - a for a, b in itertools.pairwise(ends)), axis)(x)


@converts("DepthToSpace")
def _depth_to_space(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    (n, c, h, w), b = x.shape, blocksize
    c = c // (b * b)
    if mode == "DCR":
        blocks = x.reshape(n, b, b, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c, h * b, w * b)


@converts("SpaceToDepth")
def _space_to_depth(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(n, c, h // b, b, w // b, b).transpose(order)
    return blocks.reshape(n, c * b * b, h // b, w // b)


@converts("Trilu")
def _trilu(x: Array, k: Any = 0, *, upper: int = 1) -> Array:
    above = positions(x, -1) - positions(x, -2)[:, None]
    return np.where(above >= k if upper else above <= k, x, np.zeros((), x.dtype))
