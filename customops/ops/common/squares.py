"""Squares of functions that have a kink at zero, such as `abs(x)**2`, which have none.

The slope of a magnitude r is 0 at its kink, so the chain rule would give r**2 the curvature 0
there. A magnitude therefore carries a note of how to compute its square without the root. Scaling
and rearranging pass the note on, and a square, an even power or a product with itself uses it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import customops as co
from customops import Array

Operation = Callable[[Array, Array], Array]
_DEEPEST = 8
_REARRANGING = frozenset(
    {operator.getitem, np.reshape, np.ravel, np.transpose, np.matrix_transpose, np.swapaxes}
    | {np.moveaxis, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.broadcast_to}
    | {np.copy, np.astype, np.take, np.flip, np.roll, np.tile, np.repeat, np.fft.fftshift}
    | {np.fft.ifftshift, np.diagonal, np.diag, np.triu, np.tril, np.positive}
)
_JOINING = frozenset({np.stack, np.concatenate, np.hstack, np.vstack, np.column_stack})
_INNER = frozenset({np.matmul, np.dot, np.inner, np.vdot, np.vecdot})


class _Note(NamedTuple):
    source: tuple[Any, ...]
    """Equal for two magnitudes of the same values."""
    square: Callable[[], Array]
    scalings: tuple[tuple[Operation, Array], ...] = ()
    """The products and quotients that lead from the magnitude to this Tensor."""
    is_root: bool = False
    """Whether NumPy finds the magnitude from its square, so that the two overflow together."""
    depth: int = 0

    def compute(self, run: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """`run(function, *args, **kwargs)`, where an argument has this note."""
        is_inner = function in _INNER and len(args) == 2 and not kwargs and all(map(_of, args))
        if is_inner and args[0].ndim == 1 and args[0].shape == args[1].shape:
            return np.sum(args[0] * args[1])
        y = run(function, *args, **kwargs)
        if not (args and isinstance(y, co.Tensor)) or y.note or self.depth >= _DEEPEST:
            return y
        if function is np.negative:
            y.note = self._replace(
                scalings=(*self.scalings, (np.multiply, -1)), depth=self.depth + 1
            )
        elif function in _JOINING or (function in _REARRANGING and _of(args[0]) is self):
            joins, rest, options = function in _JOINING, _fixed(args[1:]), _fixed(kwargs)

            def square(*parts: Array) -> Array:
                squares = list(map(np.square, parts))
                return function(squares if joins else squares[0], *rest, **options)

            parts = args[0] if joins else args[:1]
            # A square in a narrower dtype than the result's would lose digits.
            if all(_of(x) and np.can_cast(y.dtype, x.dtype) for x in parts):
                magnitude(y, object(), square, *parts)
        return y


def _fixed(x: Any) -> Any:
    """An argument, such as an index, where no later write reaches it."""
    if isinstance(x, dict):
        return {name: _fixed(item) for name, item in x.items()}
    if type(x) in (tuple, list):
        return type(x)(map(_fixed, x))
    return _kept(x, 0) if isinstance(x, co.Tensor | np.ndarray) else x


def magnitude(
    y: Array, kind: Any, square: Callable[..., Array], *inputs: Array, is_root: bool = False
) -> Array:
    """`y`, with the note that it is the root of `square(*inputs)`. `kind` tells squares apart."""
    if isinstance(y, co.Tensor) and y.dtype.kind == "f":
        kept, dtype = [_kept(x, _DEEPEST) for x in inputs], y.dtype
        source = (kind, *(x if isinstance(x, int | float) else id(x) for x in kept))
        depth = 1 + max((note.depth for note in map(_of, kept) if note), default=0)
        y.note = _Note(source, lambda: _as(square(*kept), dtype), (), is_root, depth)
    return y


def _as(x: Array, dtype: np.dtype[Any]) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def _kept(x: Array, depth: int) -> Array:
    """`x` where no later write reaches it. A chain of notes would keep all its past alive."""
    if not isinstance(x, co.Tensor):
        return x if isinstance(x, int | float | complex) else np.array(x)
    return x.snapshot() if not x.note or x.note.depth < depth else np.positive(x)


def _of(x: Any) -> _Note | None:
    return x.note if isinstance(x, co.Tensor) else None


def is_magnitude(x: Any) -> bool:
    return _of(x) is not None


def squared(square: Callable[[Array], Array], x: Array) -> Array:
    """`square(x)`, to every order also where `x` is a magnitude at its kink."""
    note = _of(x)
    return square(x) if note is None else _product(note, note.scalings * 2, lambda: square(x))


def scaled(operation: Operation, x: Array, y: Array, commutes: bool) -> Array:
    """The product or quotient `operation(x, y)`, of which an operand has a note."""
    first, second = _of(x), _of(y) if commutes else None
    if first and second and first.source == second.source:
        return _product(first, first.scalings + second.scalings, lambda: operation(x, y))
    result, (note, other) = operation(x, y), (first, y) if first else (second, x)
    if note and note.depth < _DEEPEST and not isinstance(other, co.dims.Dim):
        scalings = (*note.scalings, (operation, _kept(other, 0)))
        result.note = _Note(note.source, note.square, scalings, note.is_root, note.depth + 1)
    return result


def _product(
    note: _Note, scalings: Sequence[tuple[Operation, Array]], ordinary: Callable[[], Array]
) -> Array:
    def smooth() -> Array:
        square = note.square()
        for operation, factor in scalings:
            square = operation(square, factor)
        return square

    if note.is_root or not scalings:
        return smooth()
    # Away from the kink the ordinary order serves, in which nothing overflows before it is scaled.
    result = ordinary()
    at_kink = co.stop_gradient(result) == 0
    if not isinstance(at_kink, co.Tensor) and not at_kink.any():
        return result
    with np.errstate(all="ignore"):
        square = smooth()
    return np.where(at_kink & (co.stop_gradient(square) == 0), square, result)
