"""The matrix product, for every rank and broadcast that `np.matmul` takes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from typing_extensions import override

import customops as co
from customops import Array

from ..common import threads
from ..common.batching import InAxes
from ..common.values import conj
from ..common.verifying import ALL_DTYPES

__all__ = ["user_matmul"]


@co.register("user_matmul")
@co.traits(labelled_by="name")
class UserMatmul(co.UserFunction):
    """`left @ right`.

    Forward:  C = A B, where a vector A is one row and a vector B one column
    Backward: dA = G B^H and dB = A^H G, each summed over the axes it was broadcast along
    Source:   differentiate C = A B

    The sums happen inside the products, so no broadcast gradient is ever formed.
    """

    shape: Any = None
    """The trailing axes of the result, to be checked. None, -1 or a name is any size."""
    stop_gradients: bool = False
    """Whether both inputs are constants."""
    name: str = ""
    """A label, shown in errors."""

    signature = "(m?,k),(k,n?)->(m?,n?)"
    vectorized = True
    keeps = ("inputs",)

    @property
    def checks(self) -> co.Checks:
        return co.Checks(dtypes=ALL_DTYPES, order=2, surrogate=self.stop_gradients)

    def __post_init__(self) -> None:
        if self.shape is not None:
            several = np.iterable(self.shape) and not isinstance(self.shape, str)
            sizes = self.shape if several else (self.shape,)
            checked = co.Spec([None if size == -1 else size for size in sizes]).shape
            self.shape = tuple(size if isinstance(size, int) else None for size in checked)

    @override
    def infer_outputs(self, left: co.Spec, right: co.Spec) -> co.Spec:
        shape = super().infer_outputs(left, right).shape
        self._check_declared(shape)
        return co.Spec(shape, np.result_type(left.dtype, right.dtype))

    @override
    def forward(self, ctx: co.Context, left: Array, right: Array) -> Array:
        if left.ndim <= 2 and right.ndim <= 2:
            # BLAS is quickest with nothing to transpose, as in a dense layer after a convolution.
            transposed = all(type(x) is np.ndarray and x.flags.fnc for x in (left, right))
            result = np.matmul(right.T, left.T).T if transposed else np.matmul(left, right)
        else:
            a, b = _as_matrices(left, right)
            result = _product(a, b, co.dims.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
            result = _without_vector_axes(result, left.ndim, right.ndim)
        self._check_declared(result.shape)
        return result

    @override
    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        if self.stop_gradients:
            return None, None
        left, right = ctx.inputs
        a, b = _as_matrices(left, right)
        if right.ndim == 1:
            g = g.reshape(*g.shape, 1)
        if left.ndim == 1:
            g = g.reshape(*g.shape[:-1], 1, g.shape[-1])
        needs_left, needs_right = ctx.needs_grad
        return (
            _shaped(_product(g, conj(b).mT, a.shape[:-2]), left.shape) if needs_left else None,
            _shaped(_product(conj(a).mT, g, b.shape[:-2]), right.shape) if needs_right else None,
        )

    @override
    def batch(self, in_axes: InAxes, left: Array, right: Array) -> tuple[Array, int]:
        pairs = zip((left, right), in_axes, strict=True)
        p, q = (x.shape if axis is None else x.shape[1:] for x, axis in pairs)
        shape = self.infer_outputs(co.Spec(p, left.dtype), co.Spec(q, right.dtype)).shape
        rank = max(len(p), len(q), 2)

        def aligned(x: Array, axis: int | None, own: co.dims.Shape) -> Array:
            return _shaped(x, (1 if axis is None else x.shape[0], *[1] * (rank - len(own)), *own))

        op = self if self.shape is None else UserMatmul(None, self.stop_gradients, self.name)
        product = op(
            aligned(left, in_axes[0], p), aligned(right, in_axes[1], (*q, 1) if len(q) == 1 else q)
        )
        return product.reshape(product.shape[0], *shape), 0

    def _check_declared(self, shape: co.dims.Shape) -> None:
        if self.shape is None:
            return
        pairs = zip(reversed(self.shape), reversed(shape), strict=False)
        if len(self.shape) > len(shape) or not all(
            declared is None or co.dims.compatible(declared, size) for declared, size in pairs
        ):
            which = f" of {self.name!r}" if self.name else ""
            raise co.ShapeError(
                f"the result{which} has shape {shape}, which does not end in the declared "
                f"shape {self.shape}. Correct the shape argument, or leave it out."
            )

    @override
    def reference(self, left: Array, right: Array) -> Array:
        import jax

        product = jax.numpy.matmul(left, right, precision="highest")
        return jax.lax.stop_gradient(product) if self.stop_gradients else product

    @classmethod
    def variants(cls) -> Iterator[UserMatmul]:
        yield from (cls(), cls(stop_gradients=True, name="frozen"))


def user_matmul(
    left: Array, right: Array, shape: Any = None, stop_gradients: bool = False, name: str = ""
) -> Array:
    """`np.matmul(left, right)`, with no broadcast gradient ever formed.

    `shape` declares the trailing axes of the result and is checked. `stop_gradients=True` makes
    both inputs constants. `name` labels the op in errors and saved graphs.
    """
    return UserMatmul(shape, stop_gradients, name)(left, right)


co.implements(np.matmul, np.linalg.matmul)(UserMatmul())


def _shaped(x: Array, shape: co.dims.Shape) -> Array:
    return x if co.dims.is_static(shape) and x.shape == shape else x.reshape(shape)


def _as_matrices(left: Array, right: Array) -> tuple[Array, Array]:
    return (
        left.reshape(1, *left.shape) if left.ndim == 1 else left,
        right.reshape(*right.shape, 1) if right.ndim == 1 else right,
    )


def _without_vector_axes(product: Array, left_rank: int, right_rank: int) -> Array:
    *leading, m, n = product.shape
    return product.reshape([*leading, *[m][: left_rank - 1], *[n][: right_rank - 1]])


def _product(a: Array, b: Array, leading: co.dims.Shape) -> Array:
    """`a @ b` summed down to the leading axes `leading`, as one batched product.

    A leading axis that only `a` has joins its rows, one that only `b` has joins its columns, and
    one that is summed joins the contracted axis. What is left is a true batch axis.
    """
    if a.ndim == b.ndim == 2:
        return np.matmul(a, b)
    rank = max(a.ndim, b.ndim) - 2
    (m, k), n = a.shape[-2:], b.shape[-1]
    of_a, of_b, target = (
        (1,) * (rank - len(shape)) + shape for shape in (a.shape[:-2], b.shape[:-2], leading)
    )
    shared, rows, columns, summed, idle = [], [], [], [], []
    for axis, (p, q, size) in enumerate(zip(of_a, of_b, target, strict=True)):
        if p == q == size == 1:
            idle.append(axis)
        elif p == q == size:
            shared.append(axis)
        elif (p, q) == (size, 1):
            rows.append(axis)
        elif (p, q) == (1, size):
            columns.append(axis)
        elif p == q and size == 1:
            summed.append(axis)
        else:  # symbolic sizes, whose broadcasting is settled only when the graph runs
            return co.sum_to(np.matmul(a, b), (*leading, m, n))
    if not (rows or columns or summed):
        return np.matmul(a, b).reshape(*leading, m, n)

    def size_of(axes: list[int], shape: co.dims.Shape) -> Any:
        return math.prod(shape[axis] for axis in axes)

    batch, depth = [target[axis] for axis in shared], size_of(summed, of_a) * k
    a = a.reshape(*of_a, m, k).transpose([*shared, *rows, rank, *summed, rank + 1, *columns, *idle])
    b = b.reshape(*of_b, k, n).transpose([*shared, *summed, rank, *columns, rank + 1, *rows, *idle])
    a = a.reshape(*batch, size_of(rows, of_a) * m, depth)
    b = b.reshape(*batch, depth, size_of(columns, of_b) * n)
    order = [*shared, *rows, rank, *columns, rank + 1, *summed, *idle]
    sizes = (*target, m, n)
    if not isinstance(a, co.Tensor) and not isinstance(b, co.Tensor):
        a, b = _dense_matrices(a), _dense_matrices(b)
        result = np.empty(sizes, np.result_type(a, b))
        if _multiply_into(result.transpose(order), a, b):
            return result.reshape(*leading, m, n)
    product = np.matmul(a, b).reshape([sizes[axis] for axis in order])
    restored = product.transpose([order.index(axis) for axis in range(rank + 2)])
    return restored.reshape(*leading, m, n)


def _dense_matrices(x: Array) -> Array:
    """`x` with no broadcasting inside its matrices, which BLAS cannot take.

    The cotangent of a sum is such an array. One matrix is filled for all that are equal.
    """
    pairs = zip(x.strides[-2:], x.shape[-2:], strict=True)
    if not any(stride == 0 and size > 1 for stride, size in pairs):
        return x
    distinct = x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]
    return np.broadcast_to(np.ascontiguousarray(distinct), x.shape)


def _multiply_into(result: Array, a: Array, b: Array) -> bool:
    """Write `a @ b` straight into a transposed view, if BLAS can. This saves a strided copy."""
    try:
        out = result.reshape((*a.shape[:-1], b.shape[-1]), copy=False)
    except ValueError:
        return False
    if out.strides[-1] == out.itemsize:
        threads.matmul(a, b, out)
    elif out.strides[-2] == out.itemsize:
        threads.matmul(b.mT, a.mT, out.mT)
    else:
        return False
    return True
