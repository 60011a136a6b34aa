"""One large matrix as A = Q R, with Q kept as reflections and never formed.

NumPy and SciPy each have a BLAS thread pool, and they slow each other down. So every product with
these factors goes through SciPy, like the factorization.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from customops import Array

from .matrices import is_complex

_WORTHWHILE = 4096  # entries; below it NumPy's SVD costs less than the calls into SciPy
_BLOCK = 32
_LARGEST = 1e140  # beyond this range the SVD of A itself, which rescales, is the safer way


class Householder:
    """The factors of a plain matrix in double precision that is tall or square."""

    def __init__(self, a: Array) -> None:
        from scipy.linalg import get_blas_funcs, get_lapack_funcs

        geqrt, self._gemqrt = get_lapack_funcs(("geqrt", "gemqrt"), (a,))
        self._trsm, self._gemm = get_blas_funcs(("trsm", "gemm"), (a,))
        self._reflections, self._blocks, _ = geqrt(min(a.shape[1], _BLOCK), a)
        self.r = np.asfortranarray(np.triu(self._reflections[: a.shape[1]]))

    @classmethod
    def attempt(cls, a: Array) -> Householder | None:
        """The factors, if `a` is one large matrix that is not wide, finite and of ordinary size."""
        if a.ndim > 2 or a.size < _WORTHWHILE or len(a) < a.shape[1]:
            return None
        factors = cls(a)
        return factors if 1 / _LARGEST < np.abs(factors.r).max() < _LARGEST else None

    def singular_values(self) -> Array:
        from scipy.linalg import svdvals

        return svdvals(self.r, check_finite=False)

    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        """The SVD of R, whose values are those of A."""
        from scipy.linalg import svd

        return svd(self.r, check_finite=False)

    def values_pullback(self, gs: Array) -> Array:
        """U diag(gs) V^H for the SVD of A, with slope 0 for a value of 0."""
        u, s, vh = self.svd
        rotated = np.zeros(self._reflections.shape, u.dtype, order="F")
        rotated[: len(s)] = self.product(u * np.where(s == 0, 0, gs), vh)
        return self.rotate(rotated)

    def rotate(self, x: Array, back: bool = False) -> Array:
        """Q x for the complete Q, or with `back` Q^H x."""
        trans = ("C" if is_complex(self.r) else "T") if back else "N"
        return self._gemqrt(self._reflections, self._blocks, x, "L", trans)[0]

    def solve(self, x: Array, back: bool = False) -> Array:
        """R^-1 x, or with `back` R^-H x."""
        return self._trsm(1, self.r, x, trans_a=2 if back else 0)

    def product(self, x: Array, y: Array) -> Array:
        return self._gemm(1, x, y)
