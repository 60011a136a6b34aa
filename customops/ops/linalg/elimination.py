"""Gaussian elimination: the LU factors of a dense matrix, and systems in banded storage.

A band holds entry (i, j) of its matrix at row `above + i - j` and column j, as LAPACK's does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.layout import arange
from ..common.values import cast, conj
from ..common.verifying import Examples, Rng, checks_on
from ..shape.padding import zero_padded
from .common.matrices import MatrixOp, adjoint, column, common_dtype, identity, sample
from .systems import SolveTriangular


@co.register("linalg.lu_factor")
class LuFactor(MatrixOp):
    """P A = L U: both factors in one matrix, without L's unit diagonal, and LAPACK's row swaps.

    Backward: P gA = L^-H (tril(L^H gL, -1) + triu(gU U^H)) U^-H. An A that is not square is first
              completed with the identity, which leaves its factors as they are.
    Edges:    the swaps are held fixed, and a zero pivot raises
    Source:   L^-1 P dA U^-1 = L^-1 dL + dU U^-1, which are strictly lower and upper triangular
    """

    signature = "(m,n)->(m,n),(k)"
    keeps = ("outputs",)

    def infer_outputs(self, a: co.Spec) -> tuple[co.Spec, co.Spec]:
        swaps = co.Spec((*a.shape[:-2], co.dims.minimum(*a.shape[-2:])), np.int32)
        return co.Spec(a.shape, common_dtype(a)), swaps

    def forward(self, ctx: co.Context, a: Array) -> tuple[Array, Array]:
        from scipy.linalg import get_lapack_funcs

        lu, swaps = (np.empty(x.shape, x.dtype) for x in self.infer_outputs(co.Spec.of(a)))
        getrf = get_lapack_funcs("getrf", (lu,))
        for i in np.ndindex(a.shape[:-2]) if a.size else ():
            lu[i], swaps[i], _ = getrf(a[i])
        return lu, swaps

    def backward(self, ctx: co.Context, g: Array, _: None) -> Array:
        lu, swaps = ctx.outputs
        m, n = lu.shape[-2:]
        size = co.dims.maximum(m, n)
        eye = identity(size, lu.dtype)
        if m != n:
            lu, g = (zero_padded(zero_padded(x, -2, 0, size - m), -1, 0, size - n) for x in (lu, g))
            lu = lu + eye * (arange(size) >= cast(co.dims.minimum(m, n), np.intp))
        lower = np.tril(adjoint(np.tril(lu, -1) + eye) @ np.tril(g, -1), -1)
        core = lower + np.triu(np.triu(g) @ adjoint(np.triu(lu)))
        core = SolveTriangular(unit_diagonal=True)(adjoint(lu), core)
        ga = adjoint(SolveTriangular()(lu, adjoint(core)))[..., :m, :n]
        return np.take_along_axis(ga, column(np.argsort(RowOrder(m)(swaps), -1)), -2)

    def examples(self, rng: Rng) -> Examples:
        for shape in [(2, 3, 3), (4, 2), (2, 3)]:
            yield (sample(rng, *shape),)


@co.register("linalg.row_order")
class RowOrder(co.UserFunction):
    """The order of `size` rows after row i has been swapped with row `swaps[i]`, for each i."""

    size: co.dims.Size = 3

    signature = "(k)->(m)"
    keeps = ()
    checks = checks_on(["float64"], swaps=co.domains.integers(0, 3))

    def infer_outputs(self, swaps: co.Spec) -> co.Spec:
        return co.Spec((*swaps.shape[:-1], self.size), np.intp)

    def forward(self, ctx: co.Context, swaps: Array) -> Array:
        order = list(range(self.size))
        for i, j in enumerate(swaps.tolist()):
            order[i], order[j] = order[j], order[i]
        return np.array(order, np.intp)

    def examples(self, rng: Rng) -> Examples:
        yield (np.array([2, 1]),)


def shifted_rows(x: Array, offset: int) -> Array:
    """Row j is row j + offset of `x`, or zeros beyond its ends."""
    padded = zero_padded(x, -2, max(-offset, 0), max(offset, 0))
    return padded[..., offset:, :] if offset >= 0 else padded[..., :offset, :]


def _band_of_product(x: Array, y: Array, offsets: range) -> Array:
    """The diagonals of x y^H that lie `offsets` below the main one, as a band."""
    return np.stack([np.sum(shifted_rows(x, d) * conj(y), -1) for d in offsets], -2)


def _lapack(name: str, *arguments: Any, **options: Any) -> Any:
    from scipy.linalg import get_lapack_funcs

    *results, info = get_lapack_funcs(name, arguments[:1])(*arguments, **options)
    if info > 0:
        problem = "is singular" if name == "gbtrf" else "is not positive definite"
        raise co.LinAlgError(f"the matrix {problem}, as its first {info} columns show.")
    return results


class _BandedSystem(MatrixOp):
    signature = "(r,n),(n,k)->(n,k)"
    vectorized = False

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=(3, 5)) / 2 + self.dominant(), rng.normal(size=(5, 2))

    def dominant(self) -> Array:
        return np.array([[4], [0], [0]])


@co.register("linalg.solve_banded")
class SolveBanded(_BandedSystem):
    """The solution of A X = B, or with `adjoint` of A^H X = B, for a banded A.

    Backward: as for solve, on the band alone and with the same factors
    """

    above: int = 0
    """The number of diagonals above the main one."""
    adjoint: bool = False

    def forward(self, ctx: co.Context, band: Array, b: Array) -> Array:
        below = len(band) - self.above - 1
        room = np.zeros((below + len(band), band.shape[1]), common_dtype(band, b), order="F")
        room[below:] = band
        lu, swaps = _lapack("gbtrf", room, below, self.above) if b.size else (room, room)

        def solve(b: Array, adjoint: bool) -> Array:
            if not b.size:
                return b.astype(lu.dtype)
            # The wrapper renumbers the swaps in place, and a pullback may run in several threads.
            return _lapack("gbtrs", lu, below, self.above, b, swaps.copy(), trans=2 * adjoint)[0]

        ctx.state = solve
        return solve(b, self.adjoint)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        band, (x,), other = ctx.inputs[0], ctx.outputs, not self.adjoint
        gb = SolveBanded(self.above, other)(band, g) if ctx.higher_order else ctx.state(g, other)
        if not ctx.needs_grad[0]:
            return None, gb
        offsets = range(-self.above, band.shape[0] - self.above)
        return -_band_of_product(*((x, gb) if self.adjoint else (gb, x)), offsets), gb

    def dominant(self) -> Array:
        return np.roll(super().dominant(), self.above)

    @classmethod
    def variants(cls) -> Iterator[SolveBanded]:
        yield from (cls(1), cls(2, adjoint=True))


@co.register("linalg.solveh_banded")
class SolveDefiniteBanded(_BandedSystem):
    """The solution of A X = B, from the lower band of a Hermitian positive definite A.

    Backward: as for solve, with each entry of the band standing for its mirror image too
    """

    def forward(self, ctx: co.Context, band: Array, b: Array) -> Array:
        (ctx.state,) = _lapack("pbtrf", band.astype(common_dtype(band, b)), lower=1)
        return self._solve(ctx.state, b)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        band, (x,) = ctx.inputs[0], ctx.outputs
        gb = self(band, g) if ctx.higher_order else self._solve(ctx.state, g)
        offsets = range(band.shape[0])
        both = _band_of_product(gb, x, offsets) + _band_of_product(x, gb, offsets)
        return -np.concatenate([both[:1] / 2, both[1:]]), gb

    @staticmethod
    def _solve(factor: Array, b: Array) -> Array:
        return _lapack("pbtrs", factor, b, lower=1)[0] if b.size else b.astype(factor.dtype)


@co.register("linalg.cholesky_banded")
class CholeskyBanded(MatrixOp):
    """The band of L with A = L L^H, from the lower band of A.

    Backward: a step of the factorization takes a column (d**2, d v) to (d, v), and subtracts v v^H
              from the rest. The steps are undone from the last, with S the gradient of that rest.
    """

    signature = "(r,n)->(r,n)"
    vectorized = False
    keeps = ("outputs",)

    def forward(self, ctx: co.Context, band: Array) -> Array:
        return _lapack("pbtrf", band.astype(common_dtype(band)), lower=1)[0]

    def backward(self, ctx: co.Context, g: Array) -> Array:
        (factor,), (rows, n) = ctx.outputs, g.shape
        inside = column(np.arange(rows)) + np.arange(n) < n
        s, found = np.zeros((rows - 1, rows - 1), g.dtype), []
        steps = zip(
            np.where(inside, factor, 0).T[::-1], np.where(inside, g, 0).T[::-1], strict=True
        )
        for entries, cotangents in steps:
            d, v = entries[:1].real, entries[1:]
            below = (cotangents[1:] - 2 * (s @ v)) / d
            corner = (cotangents[:1] - conj(v) @ below).real / (2 * d)
            found.append(np.concatenate([corner, below]))
            s = np.block([[corner, conj(below) / 2], [column(below) / 2, s]])[:-1, :-1]
        return np.where(inside, np.stack(found[::-1], -1), g)  # LAPACK leaves the corner as it is

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(3, 4)) / 2 + [[4], [0], [0]],)
