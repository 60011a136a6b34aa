"""The QR decomposition, and the derivative of the columns that complete an orthonormal basis."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import customops as co
from customops import Array

from ..common.layout import arange, exceeds
from ..common.verifying import Examples, Rng
from ..shape.padding import zero_padded
from .common.guards import noise, refuse, resolution
from .common.matrices import (
    MatrixOp,
    adjoint,
    common_dtype,
    diagonal,
    diagonal_matrix,
    identity,
    is_complex,
    lapack,
    largest_entry,
    matrices,
    per_matrix,
    row,
    sample,
    skew_part,
)
from .common.spectra import columns_used
from .systems import solve, solve_upper

__all__ = ["qr"]

_MODES = ("reduced", "complete", "r", "raw")


class QRResult(NamedTuple):
    Q: Array
    R: Array


@co.register("linalg.qr")
class Qr(MatrixOp):
    """A = Q R, for any shape. Let k = min(m, n), and let A1, Q1 and R1 be the first k columns.

    Backward: R = Q1^H A gives gA = Q1 gR and adds A gR^H to gQ1. Q1 depends on A1 alone:
              gA1 = (gQ1 - Q1 H) R1^-H, where the Hermitian H has the upper triangle of Q1^H gQ1.
              For the other columns of a complete Q, see `basis_pullback`.
    Edges:    from the first dependent column of A on, the columns of Q and the rows of R have no
              derivative. A loss of the earlier ones has its gradient, and any other is refused.
    Source:   Q1^H dA1 R1^-1 = Q1^H dQ1 + dR1 R1^-1: skew plus triangular with a real diagonal
    """

    mode: str = "reduced"

    signature = "(m,n)->(m,k),(k,n)"

    def __post_init__(self) -> None:
        if self.mode not in _MODES[:2]:
            raise co.InputError(f"mode must be 'reduced' or 'complete', got {self.mode!r}.")

    def infer_outputs(self, a: co.Spec) -> tuple[co.Spec, co.Spec]:
        (*leading, m, n), dtype = a.shape, common_dtype(a)
        k = m if self.mode == "complete" else co.dims.minimum(m, n)
        return co.Spec((*leading, m, k), dtype), co.Spec((*leading, k, n), dtype)

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, ...]:
        with lapack(a):
            return tuple(np.linalg.qr(a, "complete" if self.mode == "complete" else "reduced"))

    def backward(self, ctx: co.Context, gq: Array, gr: Array) -> Array:
        (a,), (q, r) = ctx.inputs, ctx.outputs
        k = co.dims.minimum(*a.shape[-2:])
        q1, g1 = q[..., :k], gq[..., :k]
        used = columns_used(g1)
        if q.shape[-1] != k and ctx.has_grad[0]:
            g1 = g1 + complement_pullback(q, gq[..., k:])
            used = used | np.any(gq[..., k:] != 0, axis=(-2, -1))[..., None]
        if not ctx.has_grad[1]:
            return q_pullback(q1, r, g1, used)
        gr = np.triu(gr[..., :k, :])
        return q1 @ gr + q_pullback(q1, r, g1 + a @ adjoint(gr), used | columns_used(gr.mT))

    def examples(self, rng: Rng) -> Examples:
        for shape in [(2, 4, 2), (2, 3), (3, 3)]:
            yield (sample(rng, *shape),)

    @classmethod
    def variants(cls) -> Iterator[Qr]:
        yield from (cls(), cls("complete"))


def q_pullback(q1: Array, r: Array, g: Array, used: Array) -> Array:
    """The gradient of A from the cotangent of Q1, of whose columns the loss has `used` some."""
    (m, k), n = q1.shape[-2:], r.shape[-1]
    r1 = r[..., :k, :k]
    sizes = np.abs(co.stop_gradient(r1))
    small = diagonal(sizes) <= resolution(r.dtype) * np.max(sizes, axis=-2, initial=0)
    index = arange(k)
    # The last column of a real square Q follows from the others, whatever A's last column is.
    dependent = small if is_complex(r) else small & (index != m - 1)
    lost = np.cumsum(dependent, axis=-1) > 0
    problem = (
        "linalg.qr: the matrix is rank deficient, so the columns {} of Q and those rows of R "
        "have no derivative. Use the earlier ones in reverse mode, or svd, pinv or lstsq."
    )
    g = refuse(g, row(lost & used), problem, row(index))
    g = refuse(g, row(lost), problem, row(index), "derivative")

    products = adjoint(q1) @ g
    upper = np.triu(products, 1)
    g = g - q1 @ (upper + adjoint(upper) + diagonal_matrix(np.real(diagonal(products))))
    # Under `small` the columns of g are zero, so any divisor of the right size will do.
    largest = np.max(sizes, axis=(-2, -1), initial=0)[..., None]
    r1 = r1 + diagonal_matrix(np.where(small, np.where(largest == 0, 1, largest), 0))
    ga = adjoint(solve_upper(r1, adjoint(g)))
    return ga if n == k else zero_padded(ga, -1, 0, n - k)


def complement_pullback(q: Array, g2: Array) -> Array:
    """The cotangent of Q1, from that of the extra columns Q2 of a complete Q.

    Staying orthogonal to Q1 fixes dQ2 = -Q1 dQ1^H Q2 + Q2 W up to a skew W, the turn of the basis.
    """
    k = q.shape[-1] - g2.shape[-1]
    q1, q2 = q[..., :k], q[..., k:]
    g1 = -q2 @ (adjoint(g2) @ q1)
    return g1 if can_turn(q2) == 0 else g1 + basis_pullback(q1, q2, *turn(q2, g2))


def can_turn(q2: Array) -> co.dims.Size:
    """1 if the columns can change without changing their span, and 0 if they cannot."""
    return exceeds(q2.shape[-1], 0 if is_complex(q2) else 1)


def turn(q2: Array, g2: Array) -> tuple[Array, Array]:
    """The cotangent K of the turn W, and whether the loss depends on the turn beyond rounding."""
    k = skew_part(adjoint(q2) @ g2)
    return k, largest_entry(k) > noise(k.dtype) * largest_entry(g2)


def basis_pullback(q1: Array, q2: Array, k: Array, turns: Array) -> Array:
    """The cotangent of Q1, from the cotangent K of the turn of the basis Q2.

    Q is a product of reflections, one for each column of Q1, so Q - I has the range of its first
    columns D. Thus Q2 = E2 + D Z, where E2 ends the identity and the top rows give Z. Its
    differential, with that of Q1^H Q2 = 0, gives W = Q2^H dQ1 Z - Z^H dQ1^H Q2 - Z^H Q1^H dQ1 Z.
    The top of D is singular where LAPACK skips a reflection, and there the basis jumps.
    """
    size = q1.shape[-1]
    eye = identity(size, q1.dtype)
    top = q1[..., :size, :] - eye
    jumps = per_matrix(np.any(np.linalg.svdvals(co.stop_gradient(top)) < noise(k.dtype), axis=-1))
    problem = (
        "linalg.qr: the basis in the extra columns of Q jumps at this matrix, which is already "
        "triangular in some column. Use reverse mode and a loss of their span, such as one of "
        "q2 @ q2.T, or mode='reduced'."
    )
    k = np.where(jumps, 0, refuse(k, jumps & turns, problem))
    z = solve(np.where(jumps, eye, top), q2[..., :size, :])
    spun = k @ adjoint(z)
    return 2 * q2 @ spun - q1 @ (z @ spun)


@co.implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    """The QR decomposition. `mode` is "reduced", "complete" or "r", or for arrays "raw"."""
    a = matrices(a, "qr")
    if mode not in _MODES:
        raise co.InputError(f"linalg.qr: mode must be one of {_MODES}, got {mode!r}.")
    if mode == "raw":
        if isinstance(a, co.Tensor):
            raise co.UnsupportedError(
                "linalg.qr: the packed reflections of mode='raw' have no derivative rule. Use "
                "mode='reduced', or co.stop_gradient(a)."
            )
        with lapack(a):
            return np.linalg.qr(a, "raw")
    return Qr()(a)[1] if mode == "r" else QRResult(*Qr(mode)(a))
