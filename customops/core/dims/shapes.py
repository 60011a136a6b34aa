"""Comparing and broadcasting shapes that may hold symbolic sizes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence

from ..errors import ShapeError
from .algebra import Dim, Shape, Size, broadcast


def is_static(shape: Iterable[Size]) -> bool:
    """Whether every size is an int."""
    return Dim not in map(type, shape)


def compatible(a: Size | Sequence[Size], b: Size | Sequence[Size]) -> bool:
    """Whether two sizes, or two shapes, may be equal once their names have values."""
    if a is b:
        return True
    if isinstance(a, Sequence) and isinstance(b, Sequence):
        return len(a) == len(b) and all(map(compatible, a, b))
    difference: Size = operator.sub(a, b)
    return isinstance(difference, Dim) or bool(difference == 0)


def unify(a: Size, b: Size, what: str = "sizes") -> Size:
    """The more informative of two sizes that have to be equal."""
    if not compatible(a, b):
        raise ShapeError(f"{what} must be equal, got {a} and {b}.")
    if isinstance(a, Dim) and (not isinstance(b, Dim) or (a.is_unknown and not b.is_unknown)):
        return b
    return a


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """`np.broadcast_shapes` for shapes that may hold symbolic sizes."""
    if len(shapes) == 1 or (len(shapes) == 2 and shapes[0] == shapes[1]):
        return tuple(shapes[0])
    result: list[Size] = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        try:
            result.append(broadcast(*sizes))
        except ShapeError:
            listed = " and ".join(str(tuple(shape)) for shape in shapes)
            raise ShapeError(f"shapes {listed} cannot be broadcast together.") from None
    return tuple(reversed(result))
