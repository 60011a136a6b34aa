"""Vector and matrix norms, and the condition number and rank that follow from them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes
from ..common.batching import InAxes
from ..common.layout import reduced_shape
from ..common.sizes import count
from ..common.squares import magnitude
from ..common.values import conj, floating, floating_dtype, part_dtype, squared_magnitude
from ..common.verifying import COMPLEX, Examples, Rng
from .common.guards import refuse
from .common.matrices import identity, matrices, per_matrix, sample
from .determinants import slogdet
from .singular import svd, svdvals
from .systems import inv

__all__ = ["cond", "matrix_norm", "matrix_rank", "norm", "vector_norm"]

_KINK = (
    "linalg.norm: the norm has a kink at this input, where its gradient is taken as zero and its "
    "second derivative does not exist. Its square has one, if it is written norm(x)**2."
)


@co.register("linalg.norm")
class Norm(co.UserFunction):
    """The vector norm y = sum(abs(x)**p)**(1 / p) over any axes, for a finite p other than 0.

    Forward:  if a power overflows or underflows, x is first divided by its extreme entry
    Backward: the slope is (x / abs(x)) (abs(x) / y)**(p - 1)
    Edges:    where y = 0, and at a zero entry, the slope is 0. If that is a kink (y = 0, or p < 2
              other than 1), a second derivative along that entry is refused.
    """

    ord: float = 2.0
    axes: tuple[int, ...] | None = None
    """None is all axes."""
    keepdims: bool = False

    checks = COMPLEX

    def __post_init__(self) -> None:
        if not isinstance(self.ord, numbers.Real) or self.ord == 0 or not math.isfinite(self.ord):
            raise co.InputError(
                f"ord must be a finite number other than 0, got {self.ord!r}. The function "
                "co.ops.linalg.norm takes the other orders."
            )
        self.ord = float(self.ord)

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        shape = reduced_shape(x.shape, self._axes(x.ndim), self.keepdims)
        return co.Spec(shape, part_dtype(floating_dtype(x)))

    def forward(self, ctx: co.Context, x: Array) -> Array:
        axes, x = self._axes(x.ndim), floating(x)
        limits = np.finfo(x.dtype)
        with np.errstate(all="ignore"):
            total = self._powers(x, axes)
            y = total ** (1 / self.ord)
            if x.size and not ((total > limits.tiny / limits.eps) & (total < np.inf)).all():
                size = np.abs(x)
                scale = (np.max if self.ord > 0 else np.min)(size, axes, keepdims=True)
                scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
                y = scale * self._powers(size / scale, axes) ** (1 / self.ord)
        return y if self.keepdims else np.squeeze(y, axes)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        slope, kink = self._slope(ctx)
        return self._final(self._spread(g, slope.ndim) * slope, kink)

    def jvp(self, ctx: co.Context, dx: Array) -> Array:
        slope, kink = self._slope(ctx)
        if ctx.higher_order and isinstance(slope, co.Tensor):
            slope = refuse(slope, kink & (dx != 0), _KINK, stage="derivative")
        return np.sum(np.real(conj(slope) * dx), self._axes(dx.ndim), keepdims=self.keepdims)

    def _slope(self, ctx: co.Context) -> tuple[Array, Array]:
        """The gradient of the norm, and where it has a kink."""
        (x,), p = ctx.inputs, self.ord
        y = self._spread(ctx.outputs[0], x.ndim)
        kink = y == 0
        if p == 2:
            return self._final(x, kink) / np.where(kink, 1, y), kink
        flat = kink | (x == 0)
        kink = flat if p < 2 and p != 1 else kink
        x = np.where(flat, 1, self._final(x, kink))
        size = np.abs(x)
        return np.where(flat, 0, x / size * (size / np.where(flat, 1, y)) ** (p - 1)), kink

    @staticmethod
    def _final(x: Array, kink: Array) -> Array:
        if not isinstance(x, co.Tensor):
            return x
        return refuse(x, kink, _KINK, stage="nonzero derivative")

    def _axes(self, ndim: int) -> tuple[int, ...]:
        return checked_axes(self.axes, ndim, "axes")

    def _spread(self, y: Array, ndim: int) -> Array:
        return y if self.keepdims else np.expand_dims(y, self._axes(ndim))

    def _powers(self, x: Array, axes: tuple[int, ...]) -> Array:
        powers = squared_magnitude(x) if self.ord == 2 else np.abs(x) ** self.ord
        return np.asarray(np.sum(powers, axes, keepdims=True))

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        axes = tuple(axis + 1 for axis in self._axes(x.ndim - 1))
        return Norm(self.ord, axes, self.keepdims)(x), 0

    def reference(self, x: Array) -> Array:
        powers = abs(x) ** self.ord
        return powers.sum(self.axes, keepdims=self.keepdims) ** (1 / self.ord)

    def examples(self, rng: Rng) -> Examples:
        yield (sample(rng, 2, 3, 4),)

    @classmethod
    def variants(cls) -> Iterator[Norm]:
        yield from (cls(), cls(3.5, (1,), keepdims=True))


def _operand(x: Array, what: str) -> Array:
    return floating(co.as_value(x, f"linalg.{what}: x"))


def _extreme(sizes: Array, axis: Any, ord: Any, keepdims: bool) -> Array:
    """The largest of `sizes`, or for a negative `ord` the smallest."""
    empty = any(sizes.shape[i] == 0 for i in checked_axes(axis, sizes.ndim, "norm"))
    if ord > 0 and (empty or not co.dims.is_static(sizes.shape)):
        return np.max(sizes, axis, keepdims=keepdims, initial=0)
    if empty:
        raise co.ShapeError(f"linalg.norm: ord={ord} takes a minimum, but the axis is empty.")
    return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)


def _vector_norm(x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    ord = ord[()] if isinstance(ord, np.ndarray) else ord
    if not isinstance(ord, numbers.Real):
        raise co.InputError(f"linalg.norm: ord must be a number for vectors, got {ord!r}.")
    if ord == 0:
        return np.sum((x != 0).astype(part_dtype(x.dtype)), axes, keepdims=keepdims)
    if ord == 1:
        return np.sum(np.abs(x), axes, keepdims=keepdims)
    if math.isinf(ord):
        return _extreme(np.abs(x), axes, ord, keepdims)
    y = Norm(float(ord), axes, keepdims)(x)

    def square(x: Array) -> Array:
        return np.sum(squared_magnitude(x), axes, keepdims=keepdims)

    return magnitude(y, ("norm", axes, keepdims), square, x, is_root=True) if ord == 2 else y


def _matrix_norm(x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if ord in (None, "fro", "f"):
        return _vector_norm(x, 2, axes, keepdims)
    x = np.moveaxis(x, axes, (-2, -1))
    if ord == "nuc":
        y = np.sum(svdvals(x), -1)
    elif ord in (2, -2):
        y = _extreme(svdvals(x), -1, ord, False)
    elif ord in (1, -1, np.inf, -np.inf):
        y = _extreme(np.sum(np.abs(x), -2 if abs(ord) == 1 else -1), -1, ord, False)
    else:
        raise co.InputError(
            "linalg.norm: for matrices ord must be 'fro', 'nuc', 1, 2, inf or the negative of "
            f"one of those numbers, got {ord!r}."
        )
    return np.expand_dims(y, axes) if keepdims else y


@co.implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """The vector norm along one axis or the matrix norm along two, as `numpy.linalg.norm`."""
    x = _operand(x, "norm")
    axes, keepdims = checked_axes(axis, x.ndim, "linalg.norm"), bool(keepdims)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, 2 if ord is None else ord, axes, keepdims)
    if len(axes) != 2:
        raise co.ShapeError(
            f"linalg.norm: expected one axis or two, got {len(axes)} of shape {x.shape}. "
            "vector_norm takes any number."
        )
    return _matrix_norm(x, ord, axes, keepdims)


@co.implements(np.linalg.vector_norm)
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The vector norm over any number of axes."""
    x = _operand(x, "vector_norm")
    axes = checked_axes(axis, x.ndim, "linalg.vector_norm")
    return _vector_norm(x, 2 if ord is None else ord, axes, bool(keepdims))


@co.implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The norm of the matrices in the last two axes."""
    return norm(matrices(x, "matrix_norm"), ord, (-2, -1), keepdims)


@co.implements(np.linalg.cond)
def cond(x: Array, p: Any = None) -> Array:
    """The condition number in the norm `p`, and inf for a singular matrix."""
    by_svd = p in (None, 2, -2)
    x = _operand(matrices(x, "cond", square=not by_svd), "cond")
    if any(size == 0 for size in x.shape[-2:]):
        raise co.LinAlgError(f"linalg.cond: not defined for empty matrices, got shape {x.shape}.")
    if by_svd:
        s = svdvals(x)
        ends = [np.max(s, -1), np.min(s, -1)]
        top, bottom = reversed(ends) if p == -2 else ends
        singular = bottom == 0
        ratio = top / np.where(singular, 1, bottom)
    else:
        singular = slogdet(co.stop_gradient(x)).sign == 0
        regular = np.where(per_matrix(singular), identity(x.shape[-1], x.dtype), x)
        ratio = matrix_norm(regular, ord=p) * matrix_norm(inv(regular), ord=p)
    problem = "linalg.cond: the matrix is singular, so its condition number has no derivative."
    return refuse(np.where(singular, np.inf, ratio), singular, problem, stage="derivative")


@co.implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    """The number of singular values above `tol`, or above `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise co.InputError("linalg.matrix_rank: pass tol or rtol, not both.")
    a = co.stop_gradient(_operand(A, "matrix_rank"))
    if a.ndim < 2:
        return np.any(a != 0).astype(np.intp)
    s = svd(a, False, compute_uv=False, hermitian=hermitian)
    if tol is None:
        largest = np.max(s, -1, initial=0)
        if rtol is None:
            longer = np.maximum(count(a, -2), count(a, -1)).astype(s.dtype)
            tol = largest * (longer * np.finfo(s.dtype).eps)
        else:
            tol = largest * co.as_value(rtol, "linalg.matrix_rank: rtol")
    return np.sum(s > np.expand_dims(co.as_value(tol, "linalg.matrix_rank: tol"), -1), -1)
