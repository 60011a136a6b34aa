"""The shape and dtype of an array, without its values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import dims
from .errors import InputError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__all__ = ["Spec"]

NUMERIC = "fcibu"
"""The dtype kinds that ops take."""
FLOATING = "fc"
"""The dtype kinds that have derivatives."""

_set = object.__setattr__


class Spec:
    """A shape and a dtype. A size is an int, a name, or None for unknown."""

    __slots__ = ("dtype", "shape")
    shape: dims.Shape
    dtype: np.dtype[Any]

    def __init__(self, shape: Iterable[Any] | int, dtype: DTypeLike = "float64") -> None:
        sizes: Any = shape
        if type(shape) is not tuple and (isinstance(shape, str) or not np.iterable(shape)):
            sizes = (shape,)
        try:
            resolved = np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            raise InputError(f"Spec: {dtype!r} is not a dtype.") from None
        if resolved.kind not in NUMERIC:
            raise InputError(f"Spec: expected a numeric or boolean dtype, got {resolved}.")
        _set(self, "shape", tuple([s if type(s) is int and s >= 0 else _as_size(s) for s in sizes]))
        _set(self, "dtype", resolved if resolved.isnative else resolved.newbyteorder("="))

    @classmethod
    def of(cls, value: Any) -> Spec:
        """The Spec of an array or a Tensor."""
        shape, dtype = value.shape, value.dtype
        if type(value) is not np.ndarray or dtype.kind not in NUMERIC or not dtype.isnative:
            return cls(shape, dtype)
        spec = object.__new__(cls)  # there is nothing left to check
        _set(spec, "shape", shape)
        _set(spec, "dtype", dtype)
        return spec

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> dims.Size:
        return math.prod(self.shape)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Spec is immutable: build a new one.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Spec):
            return NotImplemented
        return self.dtype == other.dtype and _comparable(self.shape) == _comparable(other.shape)

    def __hash__(self) -> int:
        return hash((_comparable(self.shape), self.dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype.name!r})"


def _comparable(shape: dims.Shape) -> dims.Shape:
    return tuple(None if isinstance(s, dims.Dim) and s.is_unknown else s for s in shape)


def _as_size(size: object) -> dims.Size:
    if isinstance(size, int | np.integer) and not isinstance(size, bool) and size >= 0:
        return int(size)
    if isinstance(size, dims.Dim):
        return size
    if size is None:
        return dims.unknown()
    if isinstance(size, str) and size:
        return dims.named(size)
    raise ShapeError(f"Spec: a size is an int of at least 0, a name or None, got {size!r}.")
