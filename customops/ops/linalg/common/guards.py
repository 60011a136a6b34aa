"""Refusing a derivative where the data say that there is none.

Under `vmap` and in graphs a rule cannot branch on values. So a rule computes a mask of the bad
places and passes one of its values through an op that raises when it runs.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import customops as co
from customops import Array

from ...common.verifying import Examples, Rng, checks_on
from .matrices import DType, MatrixOp, adjoint, hermitian_part

_STAGES = ("value", "derivative", "nonzero derivative")
_NAMED_VALUES = 6


@co.register("linalg.refuse")
class Refuse(co.UserFunction):
    """The identity on x, which raises NotDifferentiableError if `mask` holds anywhere."""

    problem: str = ""
    """The message. Its `{}` stands for the entries of `values` under the mask."""
    stage: str = "value"
    """When to raise: on the call ("value"), when the result is differentiated ("derivative"), or
    only if that direction is not zero under the mask ("nonzero derivative")."""

    signature = "(),(),()->()"
    keeps = ("inputs",)
    checks = checks_on(mask=co.domains.integers(0, 1))

    def __post_init__(self) -> None:
        if self.stage not in _STAGES:
            raise co.InputError(f"stage must be one of {_STAGES}, got {self.stage!r}.")

    def infer_outputs(self, x: co.Spec, mask: co.Spec, values: co.Spec) -> co.Spec:
        return co.Spec(co.dims.broadcast_shapes(x.shape, mask.shape, values.shape), x.dtype)

    def forward(self, ctx: co.Context, x: Array, mask: Array, values: Array) -> Array:
        shape = np.broadcast_shapes(x.shape, mask.shape, values.shape)
        if self.stage == "value" and 0 not in shape and mask.any():
            mask, values = np.broadcast_arrays(mask != 0, values)
            named = list(dict.fromkeys(f"{value:.6g}" for value in values[mask][:1000].tolist()))
            listed = ", ".join(named[:_NAMED_VALUES]) + ", ..." * (len(named) > _NAMED_VALUES)
            error = co.NotDifferentiableError(self.problem.replace("{}", listed))
            error.located = True  # the message names the op that the user called
            raise error
        return np.broadcast_to(x, shape)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None, None]:
        return self.jvp(ctx, g), None, None

    def jvp(self, ctx: co.Context, direction: Array, *_: Array) -> Array:
        _x, mask, values = ctx.inputs
        if self.stage == "nonzero derivative":
            mask = np.logical_and(mask, direction != 0)
        return refuse(direction, mask, self.problem, values)

    @classmethod
    def variants(cls) -> Iterator[Refuse]:
        yield cls("", "nonzero derivative")


def refuse(x: Array, mask: Array, problem: str, values: Array = 0.0, stage: str = "value") -> Array:
    """`x`, unless `mask` holds anywhere. `mask` and `values` broadcast to x's shape."""
    if not isinstance(mask, co.Tensor) and not mask.any():
        return x
    return Refuse(problem, stage)(x, mask, co.stop_gradient(values))


@co.register("linalg.hermitian_direction")
class HermitianDirection(MatrixOp):
    """(g + g^H) / 2, after a check that `a` is Hermitian.

    An op that reads one triangle of `a` is differentiated as a function on Hermitian matrices.
    That is its derivative only if the other triangle agrees.
    """

    what: str = "eigh"

    signature = "(n,n),(n,n)->(n,n)"
    keeps = ()
    checks = checks_on(a=co.domains.symmetric)

    def infer_outputs(self, g: co.Spec, a: co.Spec) -> co.Spec:
        return co.Spec(super().infer_outputs(g, a).shape, g.dtype)

    def forward(self, ctx: co.Context, g: Array, a: Array) -> Array:
        error, size = (np.abs(x).max((-2, -1), initial=0) for x in (a - adjoint(a), a))
        asymmetric = error > np.cbrt(np.finfo(a.dtype).eps) * size
        problem = (
            f"linalg.{self.what}: a is not symmetric (Hermitian): it differs from its conjugate "
            "transpose by up to {}. The op reads one triangle, and its derivative is that on "
            "symmetric matrices. Pass (a + a.conj().mT) / 2."
        )
        refuse(error, asymmetric, problem, error)
        return np.broadcast_to(hermitian_part(g), np.broadcast_shapes(g.shape, a.shape))

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None]:
        return hermitian_part(g), None

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=(2, 3, 3)), hermitian_part(rng.normal(size=(3, 3)))


def hermitian_direction(g: Array, a: Array, what: str) -> Array:
    return HermitianDirection(what)(g, co.stop_gradient(a))


def resolution(dtype: DType) -> float:
    """The relative distance below which two computed eigenvalues count as one.

    Matrices are factored in double precision, so in single the input's rounding dominates.
    """
    return max(8 * float(np.finfo(dtype).eps), 1e-13)


def noise(dtype: DType) -> float:
    """The relative size below which a quantity that should cancel counts as zero."""
    return float(np.finfo(dtype).eps) ** 0.5
