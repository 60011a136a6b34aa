"""Where a sparse matrix stores values, and the ops that take those values as an input."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.batching import InAxes
from ..common.values import conj
from ..implicit.callbacks import Shared, SolverError
from ..linalg.common.matrices import common_dtype, is_complex, side_by_side


class _OnColumns(co.UserFunction):
    """An op on stored values and a dense matrix, which treats each column of that alike."""

    checks = co.Checks(dtypes=("float32", "float64", "complex128"), order=2)

    def batch(self, in_axes: InAxes, values: Array, b: Array) -> Any:
        if in_axes[0] is not None:
            return NotImplemented
        y = self(values, side_by_side(b))
        return y.reshape(y.shape[0], b.shape[0], b.shape[2]), 1


@co.register("sparse.matmul")
class Pattern(Shared, _OnColumns):
    """Y = A X, for the matrix A whose stored values are the first input.

    The op holds the row and the column of each stored value. Values at the same place add up.

    Backward: gX = A^H G, and the stored values get their entries of G X^H
    """

    rows: Array
    columns: Array
    shape: tuple[int, int]

    keeps = ("inputs",)

    def __init__(self, rows: Array, columns: Array, shape: Sequence[int]) -> None:
        shape = operator.index(shape[0]), operator.index(shape[1])
        super().__init__(np.asarray(rows, np.intp), np.asarray(columns, np.intp), shape)

    def infer_outputs(self, values: co.Spec, x: co.Spec) -> co.Spec:
        return co.Spec((self.shape[0], x.shape[1]), np.result_type(values.dtype, x.dtype))

    def forward(self, ctx: co.Context, values: Array, x: Array) -> Array:
        return self.filled(values) @ x

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (values, x), (needs_values, needs_x) = ctx.inputs, ctx.needs_grad
        return (
            self.sampled(g, x) if needs_values else None,
            self.transposed(conj(values), g) if needs_x else None,
        )

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        yield rng.normal(size=len(self.rows)), rng.normal(size=(self.shape[1], 2))

    @classmethod
    def variants(cls) -> Iterator[Pattern]:
        yield cls([0, 0, 1, 2, 0], [0, 3, 1, 0, 3], (3, 4))

    @functools.cached_property
    def transposed(self) -> Pattern:
        return Pattern(self.columns, self.rows, self.shape[::-1])

    @functools.cached_property
    def merged(self) -> tuple[Pattern, Array]:
        """The distinct places, row by row, and the one to which each stored value goes."""
        keys, targets = np.unique(self.keys, return_inverse=True)
        return Pattern(*np.divmod(keys, max(self.shape[1], 1)), self.shape), targets

    @functools.cached_property
    def _factorings(self) -> dict[str, Callable[[Array], Factors]]:
        return {}

    def factored(self, values: Array, options: dict[str, Any], lu: Any = None) -> Factors:
        """The factors, which are kept for the latest values. `lu` is SciPy's, if it has them."""
        if (key := repr(options)) not in self._factorings:
            places = self.rows, self.columns, self.shape
            self._factorings[key] = _factoring(places, options, [] if lu is None else [lu])
        return self._factorings[key](values)

    def copy(self) -> Pattern:
        """An equal pattern that keeps factors of its own."""
        return Pattern(self.rows, self.columns, self.shape)

    @property
    def keys(self) -> Array:
        return self.rows * self.shape[1] + self.columns

    @property
    def is_diagonal(self) -> bool:
        """Whether it has the places of a square's diagonal, in order."""
        steps = np.arange(self.shape[0])
        same = np.array_equal(self.rows, steps) and np.array_equal(self.columns, steps)
        return same and self.shape[0] == self.shape[1]

    def filled(self, values: Array) -> Any:
        """SciPy's matrix of plain values."""
        from scipy.sparse import coo_array

        return coo_array((values, (self.rows, self.columns)), self.shape)

    def sampled(self, left: Array, right: Array) -> Array:
        """The entries of left @ right^H at the stored places."""
        return np.sum(co.at(left)[self.rows].get() * conj(co.at(right)[self.columns].get()), -1)

    def pairs(self, other: Pattern) -> tuple[Array, Array]:
        """Which stored values of this matrix and the other meet in their product."""
        order = np.argsort(other.rows, stable=True)
        counts = np.bincount(other.rows, minlength=other.shape[0])
        starts, each = (np.cumsum(counts) - counts)[self.columns], counts[self.columns]
        own = np.repeat(np.arange(len(each)), each)
        return own, order[np.arange(len(own)) + (starts - np.cumsum(each) + each)[own]]


@co.lowering("formula", Pattern)
def _by_gathering(op: Pattern, values: Array, x: Array) -> Array:
    terms = values[:, None] * x[op.columns]
    return co.at(np.zeros((op.shape[0], x.shape[1]), terms.dtype))[op.rows].add(terms)


@co.register("sparse.solve")
class Solve(_OnColumns):
    """X with A X = B, or with `adjoint` A^H X = B.

    Backward: gB solves the other system for G, and the values get their entries of -gB X^H
    """

    pattern: Pattern
    options: dict[str, Any]
    """Those of `scipy.sparse.linalg.splu`."""
    adjoint: bool = False

    def infer_outputs(self, values: co.Spec, b: co.Spec) -> co.Spec:
        return co.Spec(b.shape, common_dtype(values, b))

    def forward(self, ctx: co.Context, values: Array, b: Array) -> Array:
        x = self.pattern.factored(values, self.options)(b, self.adjoint)
        return x.astype(common_dtype(values, b), copy=False)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        values, (x,) = ctx.inputs[0], ctx.outputs
        gb = Solve(self.pattern, self.options, not self.adjoint)(values, g)
        if not ctx.needs_grad[0]:
            return None, gb
        return self.pattern.sampled(*((-x, gb) if self.adjoint else (-gb, x))), gb

    def jvp(self, ctx: co.Context, change: Array, db: Array) -> Array:
        if ctx.needs_grad[0]:
            pattern = self.pattern.transposed if self.adjoint else self.pattern
            db = db - pattern(conj(change) if self.adjoint else change, ctx.outputs[0])
        return self(ctx.inputs[0], db)

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        values = rng.uniform(-1, 1, len(self.pattern.rows))
        diagonal = self.pattern.rows == self.pattern.columns
        yield values + 8 * diagonal, rng.normal(size=(self.pattern.shape[0], 2))

    @classmethod
    def variants(cls) -> Iterator[Solve]:
        for adjoint in (False, True):
            yield cls(Pattern([0, 1, 2, 0, 2, 0], [0, 1, 2, 2, 1, 2], (3, 3)), {}, adjoint)


def _factoring(
    places: tuple[Array, Array, tuple[int, int]], options: dict[str, Any], first: list[Any]
) -> Callable[[Array], Factors]:
    """It does not hold the pattern that holds it, so that the factors are freed with that."""

    @co.reuse
    def factor(values: Array) -> Any:
        import scipy.sparse.linalg

        matrix = Pattern(*places).filled(values.astype(common_dtype(values), copy=False)).tocsc()
        if first:
            return Factors(first.pop(), matrix)
        try:
            return Factors(
                scipy.sparse.linalg.splu(matrix, **(options or _ordering(matrix))), matrix
            )
        except RuntimeError as error:
            raise SolverError(f"the sparse matrix cannot be factored: {error}.") from None

    return factor


def _ordering(matrix: Any) -> dict[str, Any]:
    """A matrix whose diagonal dominates needs no row swaps, and so takes a sparser ordering."""
    lengths = np.diff(matrix.indptr)
    if not (lengths.size and 0 < lengths.min() <= lengths.max() <= 100):
        return {}
    totals = np.add.reduceat(np.abs(matrix.data), matrix.indptr[:-1])
    dominant = np.all(totals <= 2.000001 * np.abs(matrix.diagonal()))
    return {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}} if dominant else {}


class Factors:
    """SuperLU's factors of `matrix`, for a right-hand side of any dtype."""

    def __init__(self, lu: Any, matrix: Any) -> None:
        self.lu, self._matrix, self._checked = lu, matrix, False

    def __call__(self, b: Array, adjoint: bool) -> Array:
        dtype = self._matrix.dtype
        if is_complex(b) and dtype.kind != "c":
            return self(b.real, adjoint) + 1j * self(b.imag, adjoint)
        if self._checked:
            return self.lu.solve(b.astype(dtype), "H" if adjoint else "N")
        # If only rounding kept a pivot from zero, a generic side has no solution. One goes along.
        matrix = self._matrix.conj().T if adjoint else self._matrix
        generic = (np.random.default_rng(0).uniform(-0.5, 1.5, len(b))) * (
            abs(matrix) @ np.ones(len(b))
        )
        x = self.lu.solve(np.column_stack([b, generic]).astype(dtype), "H" if adjoint else "N")
        if not np.linalg.norm(matrix @ x[:, -1] - generic) <= 1e-3 * np.linalg.norm(generic):
            raise SolverError("the sparse matrix is singular to working precision.")
        self._checked = True
        return x[:, :-1]
