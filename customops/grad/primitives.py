"""The two ops that the transforms themselves are built from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core import dims
from ..core.arrays import Array
from ..core.calling.context import Context
from ..core.catalog.registry import register
from ..core.dispatch import implements
from ..core.errors import ShapeError
from ..core.op.checks import Checks
from ..core.op.function import UserFunction
from ..core.op.traits import traits
from ..core.spec import Spec
from ..core.tracing.tensor import Tensor, as_value, summed, unbroadcast
from ..core.trees import Tree
from .composite import Composite

__all__ = ["stop_gradient", "sum_to"]


@register("stop_gradient")
@traits(primitive=True)
class StopGradient(Composite):
    """The identity, as a constant: it takes a value out of every enclosing derivative.

    It is an op so that `vmap` carries it inward and a graph records it.
    """

    signature = "()->()"
    keeps = ()  # type: ignore[assignment]
    checks = Checks(surrogate=True)

    def infer_outputs(self, x: Spec) -> Spec:
        return x

    def forward(self, ctx: Context, x: Array) -> Array:
        return x

    def backward(self, ctx: Context, g: Array) -> tuple[None]:
        return (None,)

    jvp = backward

    def expand(self, x: Array) -> Array:
        return self(x._value) if x._trace.differentiates else x

    def reference(self, x: Array) -> Array:
        import jax

        return jax.lax.stop_gradient(x)


def stop_gradient(x: Any) -> Any:
    """`x`, an array or a nested container of arrays, as a constant.

    Under `grad` and `jvp` the result is a plain array, which any code can take.
    """
    tree = Tree(x)
    return tree.rebuild(_STOP(leaf) if isinstance(leaf, Tensor) else leaf for leaf in tree.leaves)


_STOP = StopGradient()


@register("sum_to")
@traits(primitive=True, converts=True, moves=True)
class SumTo(UserFunction):
    """Undo broadcasting.

    Forward:  sum x over the axes along which `shape` would be broadcast to x's shape
    Backward: broadcast the cotangent to x's shape; each op is the other's transpose
    """

    shape: dims.Shape = ()
    keeps = ()
    checks = Checks(dtypes=("float32", "float64", "complex128"), order=2)

    def infer_outputs(self, x: Spec) -> Spec:
        self._check(x.shape)
        return Spec(self.shape, x.dtype)

    def forward(self, ctx: Context, x: Array) -> Array:
        self._check(x.shape)
        return summed(x, self.shape)

    def backward(self, ctx: Context, g: Array) -> Array:
        return np.broadcast_to(g, ctx.specs[0].shape)

    def batch(self, in_axes: tuple[int | None, ...], x: Array) -> tuple[Array, int]:
        padding = (1,) * (x.ndim - 1 - len(self.shape))
        summed = sum_to(x, (x.shape[0], *padding, *self.shape))
        return summed.reshape(x.shape[0], *self.shape), 0

    def _check(self, shape: dims.Shape) -> None:
        pairs = zip(reversed(self.shape), reversed(shape), strict=False)
        if len(self.shape) > len(shape) or not all(
            target == 1 or dims.compatible(target, size) for target, size in pairs
        ):
            raise ShapeError(f"shape {self.shape} does not broadcast to the input's, {shape}.")

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        yield (rng.normal(size=(2, 3, 4)),)
        yield (rng.normal(size=(3, 1)),)

    @classmethod
    def variants(cls) -> Iterator[SumTo]:
        return (cls(shape) for shape in [(), (3, 1)])


def sum_to(x: Array, shape: dims.Shape) -> Array:
    """Sum `x` over the axes along which `shape` broadcasts to it. It takes arrays and Tensors."""
    x, shape = as_value(x, "sum_to: the input"), tuple(shape)
    return x if x.shape == shape else SumTo(shape)(x)


@implements(unbroadcast)
def _unbroadcast(x: Array, shape: dims.Shape) -> Array:
    return SumTo(shape)(x)
