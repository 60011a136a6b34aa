"""A matrix with a fixed pattern and stored values that may be Tensors.

SciPy drops a stored value that happens to be zero from a sum or a product. Here the pattern of a
result follows from the patterns alone, so such a value keeps its derivative.
"""

from __future__ import annotations

import copy
import functools
import operator
import sys
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ...core.tracing.constants import ready
from ...core.tracing.refusals import beside_sparse
from ...ops.common.arguments import check_shape, checked_axis, checked_int, no_out
from ...ops.common.layout import with_rank
from ...ops.common.values import cast, holds_tensor, is_weak, known, stacked, weak_or_value
from ...ops.linalg.common.matrices import as_columns, from_columns
from ...ops.sparse.patterns import Pattern
from .edits import Edits

_FORMATS = ("csr", "csc", "coo", "dia", "lil", "dok", "bsr")
WRITTEN = ("lil", "dok")
"""The formats that are filled entry by entry."""


def is_sparse(x: Any) -> bool:
    scipy_sparse = sys.modules.get("scipy.sparse")
    return isinstance(x, Sparse) or bool(scipy_sparse and scipy_sparse.issparse(x))


class Sparse:
    """Stands in for one of SciPy's sparse arrays, or with `is_matrix` for a sparse matrix."""

    __array_ufunc__ = None
    __array_priority__ = 2000.0
    ndim = 2
    _edits: Edits | None

    def __init__(
        self,
        pattern: Pattern,
        values: Array,
        format: str = "csr",
        is_matrix: bool = False,
        distinct: int = 0,
    ) -> None:
        if format not in _FORMATS:
            raise co.InputError(f"expected one of the formats {_FORMATS}, got {format!r}.")
        self._pattern, self._values, self._edits = pattern, values, None
        self.format, self.is_matrix = format, is_matrix
        self.distinct = distinct or len(pattern.rows)
        """About how many places there are, to tell when repeated ones have piled up."""
        self._as_stored = False
        """Whether `values` are `data`: in the order and with the repeats that SciPy would have."""

    @classmethod
    def of(cls, x: Any) -> Sparse:
        """A Sparse as it is, SciPy's with its stored zeros, and a dense Tensor with every entry."""
        import scipy.sparse

        if isinstance(x, Sparse):
            return x
        if holds_tensor(x):
            x = with_rank(stacked(x), 2)
            return cls(Pattern(*np.divmod(np.arange(x.size), x.shape[1]), x.shape), x.flatten())
        x = x if is_sparse(x) else scipy.sparse.csr_array(np.atleast_2d(x))
        if x.ndim != 2:
            raise co.UnsupportedError(
                f"With Tensors a sparse array must be a matrix, got {x.shape}."
            )
        if holds_tensor(data := vars(x).get("data")):  # it was assigned to SciPy's matrix
            numbered = copy.copy(x)
            numbered.data = np.arange(1, data.size + 1).reshape(data.shape)
            return (found := cls.of(numbered)).holding(data.ravel()[found.values - 1])
        coo = x.tocoo(copy=True)
        return cls(
            Pattern(coo.row, coo.col, x.shape), coo.data, x.format, scipy.sparse.isspmatrix(x)
        )

    def like(
        self, rows: Array, columns: Array, values: Array, shape: Any = None, distinct: int = 0
    ) -> Sparse:
        """A matrix of the same kind, as the result of an operation."""
        format = "csc" if self.format == "csc" else "csr"
        return Sparse(
            Pattern(rows, columns, shape or self.shape), values, format, self.is_matrix, distinct
        )

    def holding(self, values: Array) -> Sparse:
        result = Sparse(self.pattern, values, self.format, self.is_matrix, self.distinct)
        result._as_stored = self._as_stored
        return result

    def _become(self, pattern: Pattern, values: Array, as_stored: bool) -> None:
        self._pattern, self._values, self._edits, self._as_stored = pattern, values, None, as_stored
        self.distinct = len(pattern.rows)

    def _settle(self) -> None:
        if self._edits is not None:
            self._become(*self._edits.finished(), False)

    @property
    def pattern(self) -> Pattern:
        self._settle()
        return self._pattern

    @property
    def values(self) -> Array:
        self._settle()
        return self._values

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    def __repr__(self) -> str:
        return f"<{self.format} sparse {self.shape} of {self.dtype} Tensors>"

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        """One object, as for SciPy's matrices. Their operators then leave the work to ours."""
        box = np.empty((), object)
        box[()] = self
        return box

    # Storage.

    def merged(self) -> Sparse:
        """The same matrix with one value at each place, row by row."""
        pattern, targets = self.pattern.merged
        values = co.at(np.zeros(len(pattern.rows), self.dtype))[targets].add(self.values)
        return Sparse(pattern, values, self.format, self.is_matrix)

    def keep_order(self) -> Sparse:
        self._as_stored = True
        return self

    def sum_duplicates(self) -> None:
        tidy = self.T.merged().T if self.format == "csc" else self.merged()
        self._become(tidy.pattern, tidy.values, True)

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """Does nothing, since a zero may have a derivative."""

    def _stored(self, *formats: str) -> Pattern:
        if self.format not in formats:
            raise AttributeError(
                f"a {self.format} matrix of Tensors lacks this. Call .to{formats[0]}()."
            )
        self._settle()
        if not self._as_stored:
            self.sum_duplicates()
        return self.pattern

    @property
    def data(self) -> Array:
        self._stored("csr", "csc", "coo")
        self._values = (
            ready(self._values.copy()) if type(self._values) is np.ndarray else self._values
        )
        return self._values

    @data.setter
    def data(self, values: Array) -> None:
        check_shape("data", stacked(values).shape, self.data.shape, "one for each stored value")
        self._values = values if isinstance(values, co.Tensor) else stacked(values)

    nnz = size = property(lambda self: len(self._stored(*_FORMATS).rows))
    row = property(lambda self: self._stored("coo").rows)
    col = property(lambda self: self._stored("coo").columns)
    coords = property(lambda self: (self.row, self.col))
    indices = property(lambda self: self._by_lines().columns)

    @property
    def indptr(self) -> Array:
        pattern = self._by_lines()
        return np.searchsorted(pattern.rows, np.arange(pattern.shape[0] + 1))

    def _by_lines(self) -> Pattern:
        pattern = self._stored("csr", "csc")
        return pattern if self.format == "csr" else pattern.transposed

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        if format in (None, self.format):
            return self.copy() if copy else self
        if self.format in WRITTEN and format not in WRITTEN and not holds_tensor(self.values):
            return self.to_scipy().asformat(format)
        if format == "coo" and self.format in ("csr", "csc"):
            return Sparse(
                self._stored(self.format), self.values.copy(), "coo", self.is_matrix
            ).keep_order()
        return Sparse(self.pattern, self.values.copy(), str(format), self.is_matrix, self.distinct)

    tocsr, tocsc, tocoo, tolil, todia, todok = (
        lambda self, copy=False, format=format: self.asformat(format, copy)
        for format in ("csr", "csc", "coo", "lil", "dia", "dok")
    )

    def to_scipy(self) -> Any:
        """SciPy's matrix of the values, without their derivatives."""
        import scipy.sparse

        kind = getattr(scipy.sparse, f"{self.format}_{'matrix' if self.is_matrix else 'array'}")
        return kind(self.pattern.filled(known(self.values, "SciPy's form of a sparse matrix")))

    def nonzero(self) -> tuple[Array, Array]:
        return self.to_scipy().nonzero()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a sparse matrix that holds Tensors has no attribute {name!r}.")

    def toarray(self, order: Any = None) -> Array:
        return co.at(np.zeros(self.shape, self.dtype))[self.pattern.rows, self.pattern.columns].add(
            self.values
        )

    def todense(self, order: Any = None) -> Array:
        return self.toarray()

    def copy(self) -> Sparse:
        return self.holding(self.values.copy())

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Sparse:
        return self.holding(self.values.astype(dtype))

    def transpose(self, axes: None = None, copy: bool = False) -> Sparse:
        result = self.holding(self.values.copy() if copy else self.values)
        result._pattern = self.pattern.transposed  # noqa: SLF001
        result.format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        return result

    def conjugate(self, copy: bool = True) -> Sparse:
        return self.holding(np.conjugate(self.values))

    conj, T = conjugate, property(transpose)
    real = property(lambda self: self.holding(self.values.real))
    imag = property(lambda self: self.holding(self.values.imag))

    # Parts.

    def chosen(self, mask: Array) -> Sparse:
        """The stored values under a mask."""
        return self.like(self.pattern.rows[mask], self.pattern.columns[mask], self.values[mask])

    def diagonal(self, k: int = 0) -> Array:
        part = self.chosen(self.pattern.columns - self.pattern.rows == k)
        size = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
        return co.at(np.zeros(size, self.dtype))[part.pattern.rows + min(k, 0)].add(part.values)

    def trace(self, offset: int = 0) -> Array:
        return np.sum(self.diagonal(offset))

    def sum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
        no_out("sum", out)
        if axis is None:
            return np.sum(self.values, dtype=dtype)
        lines = self if checked_axis(axis, 2, "sum") else self.T
        total = cast(lines @ np.ones(lines.shape[1], self.dtype), dtype)
        return np.expand_dims(total, axis) if self.is_matrix else total

    def mean(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
        count = self.shape[0] * self.shape[1] if axis is None else self.shape[axis]
        return self.sum(axis, dtype, out) / count

    def _places(self, key: Any) -> tuple[Array, Array, bool]:
        """The rows and the columns that an index picks, and whether it picks all their pairs."""
        keys = (*key, slice(None))[:2] if isinstance(key, tuple) else (key, slice(None))
        if not all(isinstance(k, int | np.integer | slice) for k in keys):
            keys = known(keys, "The index of a sparse matrix")
        rows, columns = map(_picked, self.shape, keys)
        crossed = rows.shape[1:] == (1,) and (columns.ndim == 1 or columns.shape[:-1] == (1,))
        return rows, columns, crossed or any(isinstance(k, slice) for k in keys)

    def _editing(self) -> Edits:
        if self._edits is None:
            tidy = self.merged()
            self._edits = Edits(tidy.pattern, tidy.values)
        return self._edits

    def __setitem__(self, key: Any, values: Any) -> None:
        rows, columns, crossed = self._places(key)
        values = Sparse.of(values) if is_sparse(values) else stacked(values)
        if crossed:
            rows, columns = rows.reshape(-1, 1), columns.reshape(1, -1)
        self._editing().assign(rows, columns, values, crossed)

    def setdiag(self, values: Any, k: int = 0) -> None:
        values = stacked(values)
        length = min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0))
        steps = np.arange(min(length, len(values)) if values.ndim else length)
        self[steps - min(k, 0), steps + max(k, 0)] = values[: len(steps)] if values.ndim else values

    def __getitem__(self, key: Any) -> Any:
        rows, columns, crossed = self._places(key)
        if not (crossed or rows.ndim or columns.ndim) and (self._edits or self.format in WRITTEN):
            return self._editing().entry(int(rows), int(columns))
        if crossed and self._edits and (self.is_matrix or (rows.ndim and columns.ndim)):
            return Sparse(*self._edits.block(rows, columns), self.format, self.is_matrix)
        if crossed:
            part = _selector(rows, self.shape[0]) @ self @ _selector(columns, self.shape[1]).T
            part.is_matrix = self.is_matrix
            # SciPy's arrays give a sparse vector here, which for Tensors is a dense one.
            return (
                part if self.is_matrix or (rows.ndim and columns.ndim) else part.toarray().ravel()
            )
        tidy, wanted = self.merged(), rows * self.shape[1] + columns
        stored = np.append(tidy.pattern.keys, -1)
        places = np.searchsorted(stored[:-1], wanted)
        found = np.append(tidy.values, np.zeros(1, self.dtype))[
            np.where(stored[places] == wanted, places, -1)
        ]
        return with_rank(found, 2) if self.is_matrix and found.ndim else found

    # Arithmetic.

    def __neg__(self) -> Sparse:
        return self.holding(-self.values)

    def __abs__(self) -> Sparse:
        return (tidy := self.merged()).holding(np.abs(tidy.values))

    def power(self, n: Any) -> Sparse:
        return (tidy := self.merged()).holding(tidy.values**n)

    def __add__(self, other: Any) -> Any:
        if is_weak(other) and other == 0:
            return self.copy()
        if not is_sparse(other):
            if not np.ndim(other):
                raise co.UnsupportedError("Adding a number to a sparse matrix would make it dense.")
            return self.toarray() + other
        other = Sparse.of(other)
        check_shape("The second sparse matrix", other.shape, self.shape, "that of the first")
        places = (
            np.concatenate([getattr(x.pattern, name) for x in (self, other)])
            for name in ("rows", "columns")
        )
        values = np.concatenate([self.values, other.values])
        total = self.like(
            next(places), next(places), values, distinct=max(self.distinct, other.distinct)
        )
        return total.merged() if len(total.pattern.rows) > 8 * total.distinct else total

    def __radd__(self, other: Any) -> Any:
        return Sparse.of(other) + self if is_sparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def multiply(self, other: Any) -> Sparse:
        """The product entry by entry."""
        if not is_sparse(other):
            if not np.ndim(other):
                return self.holding(self.values * other)
            factors = co.broadcast_to(stacked(other), self.shape)
            return self.holding(self.values * factors[self.pattern.rows, self.pattern.columns])
        a, b = self.merged(), Sparse.of(other).merged()
        check_shape("The second sparse matrix", b.shape, a.shape, "that of the first")
        _, i, j = np.intersect1d(a.pattern.keys, b.pattern.keys, True, return_indices=True)
        return self.like(a.pattern.rows[i], a.pattern.columns[i], a.values[i] * b.values[j])

    def dot(self, other: Any) -> Any:
        return self @ other if is_sparse(other) or np.ndim(other) else self.multiply(other)

    def __mul__(self, other: Any) -> Any:
        return self.dot(other) if self.is_matrix else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return Sparse.of(other) * self
        return (
            self.__rmatmul__(other) if self.is_matrix and np.ndim(other) else self.multiply(other)
        )

    def __imul__(self, other: Any) -> Any:
        return self._in_place(self * other, not (is_sparse(other) or np.ndim(other)))

    def __itruediv__(self, other: Any) -> Any:
        return self._in_place(self / other, not np.ndim(other))

    def __iadd__(self, other: Any) -> Any:
        return self._in_place(self + other, self.format in WRITTEN)

    def __isub__(self, other: Any) -> Any:
        return self._in_place(self - other, self.format in WRITTEN)

    def _in_place(self, result: Any, scipy_does: bool) -> Any:
        """Where SciPy changes the matrix itself, every other name for it sees the result."""
        if not scipy_does:
            return result
        result = Sparse.of(result)
        self._become(
            result.pattern, result.values, self._as_stored and result.pattern is self.pattern
        )
        return self

    def __truediv__(self, other: Any) -> Sparse:
        if is_sparse(other):
            raise co.UnsupportedError("Dividing by a sparse matrix would make the result dense.")
        return self.multiply(1 / weak_or_value(other))

    def __pow__(self, n: Any) -> Sparse:
        if not self.is_matrix:
            return self.power(n)
        return functools.reduce(operator.matmul, [self.copy()] * checked_int(n, "The power", 1))

    def __matmul__(self, other: Any) -> Any:
        other = Sparse.of(other) if is_sparse(other) else stacked(other)
        if other.ndim not in (1, 2) or not co.dims.compatible(other.shape[0], self.shape[1]):
            raise co.ShapeError(f"cannot multiply a sparse {self.shape} by shape {other.shape}.")
        if not isinstance(other, Sparse):
            return from_columns(self.pattern(self.values, as_columns(other, other)), other)
        for diagonal, full, side in ((other, self, "columns"), (self, other, "rows")):
            if diagonal.pattern.is_diagonal:
                rows, columns = full.pattern.rows, full.pattern.columns
                values = full.values * diagonal.values[getattr(full.pattern, side)]
                return self.like(rows, columns, values, full.shape, full.distinct)
        a, b = (x.merged() if len(x.pattern.rows) > x.distinct else x for x in (self, other))
        i, j = a.pattern.pairs(b.pattern)
        shape, fewest = (a.shape[0], b.shape[1]), max(a.distinct, b.distinct)
        return self.like(
            a.pattern.rows[i], b.pattern.columns[j], a.values[i] * b.values[j], shape, fewest
        )

    def __rmatmul__(self, other: Any) -> Any:
        return Sparse.of(other) @ self if is_sparse(other) else (self.T @ stacked(other).T).T


def _picked(size: int, key: Any) -> Array:
    if isinstance(key, int | np.integer):
        return np.array(range(size)[key])
    if isinstance(key, slice):
        return np.arange(*key.indices(size))
    key = np.asarray(key)
    inside = key.dtype.kind in "iu" and np.all((key >= 0) & (key < size))
    return key.astype(np.intp) if inside else np.arange(size)[key]


def take_over(matrix: Any) -> Sparse:
    """Turn SciPy's matrix itself into a Sparse, so that a Tensor can be written into it."""
    if not isinstance(matrix, Sparse):
        state = vars(Sparse.of(matrix))
        try:
            matrix.__class__ = Sparse
        except TypeError:  # DOK is a dict
            raise co.UnsupportedError(
                f"A Tensor cannot be written into this {matrix.format} matrix. Use its tolil()."
            ) from None
        matrix.__dict__ = state
    return matrix


_OPERATORS = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.matmul: "matmul"}


@co.implements(beside_sparse)
def _beside(ufunc: Any, left: Any, right: Any) -> Any:
    name = "truediv" if ufunc is np.divide and is_sparse(left) else _OPERATORS.get(ufunc)
    if name is None:
        raise co.UnsupportedError(f"{ufunc.__name__} does not take a Tensor and a sparse matrix.")
    if is_sparse(left):
        return getattr(Sparse.of(left), f"__{name}__")(right)
    return getattr(Sparse.of(right), f"__r{name}__")(left)


def _selector(chosen: Array, size: int) -> Sparse:
    """The matrix that picks these rows."""
    return Sparse(
        Pattern(np.arange(chosen.size), chosen.ravel(), (chosen.size, size)),
        np.ones(chosen.size, bool),
    )
