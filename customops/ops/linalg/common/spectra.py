"""What the rules of eig, eigh and svd share: repeated values, and the phase of complex vectors.

The derivative of a vector divides by the gaps between its value and the others. Inside a cluster
of repeated values that is 0 / 0 at best, and its limit depends on the loss in a way that the
cotangents do not show. So a loss that uses such vectors is refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ...common.values import conj
from .guards import noise, refuse, resolution
from .matrices import MatrixOp, column, is_complex, reciprocal, row


class Spectrum:
    """The values `w` of a decomposition, and which of them cannot be told apart."""

    def __init__(self, w: Array, what: str, conditions: Array = None) -> None:
        self.w, self.what = w, what
        self.noun = "singular values" if "svd" in what else "eigenvalues"
        constant = co.stop_gradient(w)
        size = np.abs(constant)
        radius = resolution(w.dtype) * np.max(size, axis=-1, keepdims=True, initial=0)
        self.zero = size <= radius
        radius = radius if conditions is None else radius * conditions
        self.tied = np.abs(row(constant) - column(constant)) <= (row(radius) + column(radius)) / 2
        self.repeated = np.sum(self.tied, axis=-1) > 1

    def inverse_gaps(self) -> Array:
        """F with F_ij = 1 / (w_j - w_i), and 0 on the diagonal and inside clusters."""
        return reciprocal(row(self.w) - column(self.w), self.tied)

    def checked(self, g: Array, gw: Array, used: Array) -> Array:
        """The cotangent `g` of vectors, unless the loss depends on the basis of a cluster.

        `used` says which vectors have a cotangent. In V f(w) V^H a cluster with f(w) = 0 leaves
        its vectors none, although it depends on them. That shows in `gw`, the cotangent of the
        values: it differs within the cluster, or the repeated value is 0 and has a cotangent.
        """
        floor = significant(gw)
        uneven = np.any(self.tied & (np.abs(row(gw) - column(gw)) > row(floor)), axis=-1)
        bad = self.repeated & (used | uneven | (self.zero & (np.abs(gw) > floor)))
        problem = (
            f"linalg.{self.what}: the {self.noun} {{}} are repeated, so their vectors have no "
            "derivative. A loss of the values alone has a gradient, and in reverse mode so has "
            "one of the other vectors. For a function of a Hermitian matrix use "
            "co.ops.linalg.eigh_function, for u @ vh co.ops.linalg.polar, and otherwise expm, "
            "pinv or lstsq."
        )
        return refuse(g, row(bad), problem, row(self.w))

    def last_order(self, x: Array, also: Array = False) -> Array:
        """`x`, which may be differentiated again only if no value is repeated, or marked `also`."""
        problem = (
            f"linalg.{self.what}: the {self.noun} {{}} are repeated or at a kink, where only the "
            "first derivative is known, and that of vectors only in reverse mode. These are "
            "right there at second order: co.ops.linalg.eigh_function (its trace is sum(f(w))), "
            "co.ops.linalg.polar, expm, det and pinv."
        )
        return refuse(x, row(self.repeated | also), problem, row(self.w), "derivative")


def significant(g: Array) -> Array:
    """The size, along the last axis, below which an entry of `g` is taken for rounding."""
    return noise(g.dtype) * np.max(np.abs(co.stop_gradient(g)), axis=-1, keepdims=True, initial=0)


def columns_used(g: Array) -> Array:
    return np.any(g != 0, axis=-2)


def separated(w: Array, ctx: co.Context, toward: float) -> Array:
    """Under differentiation, `w` with exact copies of a nonzero value moved by one last bit.

    That is within LAPACK's error. It keeps f(w) from being exactly 0 on a whole cluster, as log is
    at the identity, which would hide from `Spectrum.checked` that the loss uses its vectors.
    """
    if ctx.needs_grad[0]:
        copies = np.tril(row(w) == column(w), -1).any(axis=-1) & (w.real != 0)
        w.real[copies] = np.nextafter(w.real[copies], w.real.dtype.type(toward))
    return w


@co.register("linalg.pivots")
class Pivots(MatrixOp):
    """Marks one entry in each column: the one in row `index`, or else the largest real part."""

    index: Any = None

    signature = "(m,k)->(m,k)"

    def infer_outputs(self, vectors: co.Spec) -> co.Spec:
        return co.Spec(vectors.shape, bool)

    def forward(self, ctx: co.Context, vectors: Array) -> Array:
        if not vectors.size:
            return np.zeros(vectors.shape, bool)
        rows = self.index
        if rows is None:
            rows = np.argmax(np.abs(vectors.real), axis=-2, keepdims=True)
        return np.broadcast_to(column(np.arange(vectors.shape[-2])) == rows, vectors.shape)

    @classmethod
    def variants(cls) -> Iterator[Pivots]:
        yield from (cls(), cls(0))


def phase_slope(v: Array, g: Array) -> tuple[Array, Array]:
    """The slope of the loss as each column of `v` turns in phase, and where it is significant."""
    slope = np.imag(np.sum(conj(v) * g, axis=-2))
    size, scale = np.abs(co.stop_gradient(slope)), np.sum(np.abs(co.stop_gradient(g)), axis=-2)
    rounding = np.where(size <= resolution(v.dtype) * scale, co.stop_gradient(slope), 0)
    return slope - rounding, size > noise(v.dtype) * scale


def without_phase(v: Array, g: Array, index: Any, spectrum: Spectrum) -> Array:
    """The cotangent of unit vectors `v`, with LAPACK's choice of their phase folded in.

    LAPACK makes one entry p of each vector real (see `Pivots`). So dv = e + i t v, where e is any
    derivative that keeps the norm and t = -Im(e_p / v_p). With c = Im(v^H g), the second term adds
    c t to the loss, which is the effect of adding -i c / conj(v_p) to g_p. The result has c = 0.
    Where v_p = 0 the phase jumps, and a loss that depends on it is refused.
    """
    if not is_complex(v):
        return g
    marks = Pivots(index)(co.stop_gradient(v))
    pivot = np.sum(np.where(marks, v, 0), axis=-2)
    lost = np.abs(co.stop_gradient(pivot)) < noise(v.dtype)
    slope, matters = phase_slope(v, g)
    problem = (
        f"linalg.{spectrum.what}: the phase of the complex vectors of the {spectrum.noun} {{}} "
        "jumps at this matrix, because the entry that LAPACK makes real is zero. Use reverse "
        "mode and a loss that does not depend on the phase, such as one of abs(v) or v v^H."
    )
    g = refuse(g, row(lost & matters), problem, row(spectrum.w))
    return g - np.where(marks, row(1j * slope * reciprocal(conj(pivot), lost)), 0)
