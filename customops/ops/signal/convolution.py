"""`np.convolve` and `np.correlate`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import customops as co
from customops import Array

from ..common.batching import InAxes, aligned_batches
from ..common.layout import exceeds, with_rank
from ..common.values import conj
from ..common.verifying import COMPLEX, Examples, Rng


@co.register("convolve")
class Convolve(co.UserFunction):
    """The convolution along the last axis: all of it, or the part where `v` lies within `a`.

    Backward: correlate the cotangent with the other input, which is again one of the two
    """

    valid: bool = False
    keeps = ("inputs",)
    checks = COMPLEX

    def infer_outputs(self, a: co.Spec, v: co.Spec) -> co.Spec:
        (*of_a, m), (*of_v, n) = a.shape, v.shape
        if 0 in (m, n) or (self.valid and co.dims.is_static((m, n)) and m < n):
            raise co.ShapeError(f"cannot convolve shape {a.shape} with {v.shape}.")
        shape = (*co.dims.broadcast_shapes(of_a, of_v), m - n + 1 if self.valid else m + n - 1)
        return co.Spec(shape, np.result_type(a.dtype, v.dtype))

    def forward(self, ctx: co.Context, a: Array, v: Array) -> Array:
        self.infer_outputs(*ctx.specs)
        if a.ndim == v.ndim == 1:
            return np.convolve(a, v, "valid" if self.valid else "full")
        if not self.valid:
            a, v = (a, v) if a.shape[-1] >= v.shape[-1] else (v, a)
            a = np.pad(a, [(0, 0)] * (a.ndim - 1) + [(v.shape[-1] - 1,) * 2])
        windows = np.lib.stride_tricks.sliding_window_view(a, v.shape[-1], -1)
        return np.einsum("...ij,...j->...i", windows, v[..., ::-1].copy())

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (a, v), grad_a, grad_v = ctx.inputs, None, None
        if ctx.needs_grad[0]:
            grad_a = co.sum_to(Convolve(not self.valid)(g, conj(v)[..., ::-1]), a.shape)
        if ctx.needs_grad[1]:
            mirrored = conj(a)[..., ::-1]
            longer, shorter = (mirrored, g) if self.valid else (g, mirrored)
            grad_v = co.sum_to(Convolve(True)(longer, shorter), v.shape)
        return grad_a, grad_v

    def batch(self, in_axes: InAxes, a: Array, v: Array) -> tuple[Array, int]:
        return self(*aligned_batches(in_axes, a, v)), 0

    def reference(self, a: Array, v: Array) -> Array:
        import jax.numpy as jnp

        def one(a: Array, v: Array) -> Array:
            return jnp.convolve(a, v, "valid" if self.valid else "full", precision="highest")

        return jnp.vectorize(one, signature="(m),(n)->(k)")(a, v)

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=5), rng.normal(size=3)
        yield rng.normal(size=4), rng.normal(size=(2, 2))

    @classmethod
    def variants(cls) -> Iterator[Convolve]:
        yield from (cls(False), cls(True))


def _convolved(a: Array, v: Array, mode: str, what: str) -> Array:
    a, v = (with_rank(co.as_value(x, f"{what}: an argument"), 1) for x in (a, v))
    if a.ndim != 1 or v.ndim != 1:
        raise co.ShapeError(f"{what}: expected vectors, got shapes {a.shape} and {v.shape}.")
    if mode not in ("full", "same", "valid"):
        raise co.InputError(f"{what}: mode must be 'full', 'same' or 'valid', got {mode!r}.")
    v = conj(v)[::-1] if what == "correlate" else v
    (m,), (n,) = a.shape, v.shape
    if mode == "valid" and co.dims.is_static((m, n)):
        return Convolve(True)(*((a, v) if m >= n else (v, a)))
    whole = Convolve()(a, v)
    if mode == "full":
        return whole
    whole = whole.reshape(m + n - 1)  # a graph with other sizes must not reuse the bounds below
    overhang = co.dims.minimum(m, n) - 1
    if mode == "valid":
        return whole[overhang : m + n - 1 - overhang]
    # NumPy swaps a shorter first argument of `correlate`, which rounds the middle the other way.
    swapped = exceeds(n, m) if what == "correlate" else 0
    start = (overhang + swapped) // 2
    return whole[start : start + co.dims.maximum(m, n)]


@co.implements(np.convolve)
def _convolve(a: Array, v: Array, mode: str = "full") -> Array:
    return _convolved(a, v, mode, "convolve")


@co.implements(np.correlate)
def _correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    return _convolved(a, v, mode, "correlate")
