"""Symbolic sizes and their arithmetic.

A `Dim` is a polynomial with integer coefficients. Its variables, the atoms, are names and
applications of the functions that polynomials are not closed under (`//`, `min`, `max`,
broadcasting).
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ..dispatch import dispatch
from ..errors import ShapeError, TracingError
from . import branching
from .text import atom_text, polynomial_text

# The static types are loose on purpose: hooks do arithmetic on sizes without caring which.
Size: TypeAlias = Any
"""An int or a `Dim`."""
Shape: TypeAlias = tuple[Any, ...]

Atom: TypeAlias = str | tuple[Any, ...]  # a name, or (function, *sizes)
Terms: TypeAlias = dict[tuple[Atom, ...], int]

_UNKNOWN_PREFIX = "?"
_unknown_ids = itertools.count()
_MOST_FACTORS = 4096  # in one product of polynomials, which stored data could otherwise blow up


def as_operand(size: Dim) -> Any:
    """A size as a Tensor that promotes like a Python int. Graphs route this."""
    return dispatch(as_operand, size)


def _beyond_integers(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    """An operator whose result is not a size. With a number or an array it gives a Tensor."""

    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, Dim | int | float | complex | np.number | np.ndarray):
            return NotImplemented
        operand = as_operand(self)
        return function(other, operand) if reflected else function(operand, other)

    return method


def _arithmetic(
    function: Callable[[Any, Any], Any], on_sizes: Callable[[Size, Size], Size]
) -> tuple[Any, Any]:
    """An operator and its reflection, which give a size if both operands are sizes."""
    beyond, beyond_reflected = _beyond_integers(function), _beyond_integers(function, True)

    def direct(self: Dim, other: Any) -> Any:
        return on_sizes(self, other) if _is_size(other) else beyond(self, other)

    def reflected(self: Dim, other: Any) -> Any:
        return on_sizes(other, self) if _is_size(other) else beyond_reflected(self, other)

    return direct, reflected


def _add(a: Size, b: Size, sign: int = 1) -> Size:
    terms = dict(terms_of(a))
    for monomial, coefficient in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * coefficient
    return from_terms(terms)


def _multiply(a: Size, b: Size) -> Size:
    if math.prod(sum(len(m) + 1 for m in terms_of(size)) for size in (a, b)) > _MOST_FACTORS:
        raise ShapeError("a product of symbolic sizes has too many terms.")
    terms: Terms = {}
    for (left, c), (right, d) in itertools.product(terms_of(a).items(), terms_of(b).items()):
        monomial = tuple(sorted(left + right, key=atom_text))
        terms[monomial] = terms.get(monomial, 0) + c * d
    return from_terms(terms)


class Dim:
    """A symbolic size. It equals its own text, so `shape == ("batch", 3)` reads as it should.

    `==` asks whether two sizes are the same expression; `compatible` asks whether they may be
    equal. An ordering that depends on the names' values raises. A size that involves an
    unknown also equals None. Arithmetic whose result is not a size, such as `1 / n` or
    `np.sqrt(n)`, gives a Tensor of the graph.
    """

    __slots__ = ("_text", "is_unknown", "name", "names", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.names: frozenset[str] = frozenset(
            name for monomial in terms for atom in monomial for name in _atom_names(atom)
        )
        self._text = polynomial_text(terms)
        self.name = self._text if self._text in self.names else None
        """The name, if this size is a bare name."""
        self.is_unknown = any(name.startswith(_UNKNOWN_PREFIX) for name in self.names)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "None" if self.is_unknown else repr(self._text)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        if other is None:
            return self.is_unknown
        if isinstance(other, str):
            return self._text == other
        if isinstance(other, Dim) and self.terms == other.terms:
            return True
        if not isinstance(other, Dim | int | float | np.number):
            return NotImplemented
        branching.check_comparison(self, other)
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)

    __add__, __radd__ = _arithmetic(operator.add, _add)
    __sub__, __rsub__ = _arithmetic(operator.sub, lambda a, b: _add(a, b, -1))
    __mul__, __rmul__ = _arithmetic(operator.mul, _multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, lambda a, b: _floordiv(a, b))
    __mod__, __rmod__ = _arithmetic(operator.mod, lambda a, b: a - a // b * b)
    __truediv__ = _beyond_integers(operator.truediv)
    __rtruediv__ = _beyond_integers(operator.truediv, reflected=True)
    __rpow__ = _beyond_integers(operator.pow, reflected=True)

    def __neg__(self) -> Size:
        return self * -1

    def __pos__(self) -> Size:
        return self

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int | np.integer):
            if exponent >= 0:
                return math.prod([self] * exponent)
            exponent = float(exponent)
        return _beyond_integers(operator.pow)(self, exponent)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        sizes = [x[()] if type(x) is np.ndarray and not x.shape else x for x in args]
        if ufunc in _ON_SIZES and method == "__call__" and all(map(_is_size, sizes)):
            if ufunc in (np.equal, np.not_equal) and sizes[0] is not sizes[1]:
                branching.check_comparison(*sizes)
            return _ON_SIZES[ufunc](*(x if isinstance(x, Dim) else int(x) for x in sizes))
        operands = (as_operand(x) if isinstance(x, Dim) else x for x in args)
        return getattr(ufunc, method)(*operands, **kwargs)

    def __ge__(self, other: Size) -> bool:
        if not _is_size(other):
            return NotImplemented
        if _never_negative(self - other):
            return True
        if _never_negative(other - self - 1):
            return False
        raise TracingError(
            f"the order of the sizes {self} and {other} is not known until the graph runs. "
            "Use co.dims.minimum or co.dims.maximum; for a predicate of co.cond, compare "
            "co.dims.as_operand(size)."
        )

    def __gt__(self, other: Size) -> bool:
        return self >= other + 1 if _is_size(other) else NotImplemented

    def __lt__(self, other: Size) -> bool:
        return not self >= other if _is_size(other) else NotImplemented

    def __le__(self, other: Size) -> bool:
        return not self > other if _is_size(other) else NotImplemented

    def _not_a_number(self, *_: object, **__: object) -> NoReturn:
        raise TracingError(
            f"the size {self} is not known until the graph runs, so it is not a Python number. "
            "It supports arithmetic and NumPy's ufuncs (np.sqrt, not math.sqrt). For an array of "
            "that size use np.zeros_like(x) or co.broadcast_to(value, shape); to loop, co.scan."
        )

    __index__ = __float__ = __bool__ = _not_a_number


def named(name: str) -> Dim:
    """The size with this name."""
    return Dim({(name,): 1})


def unknown() -> Dim:
    """A size about which nothing is known, distinct from every other."""
    return named(f"{_UNKNOWN_PREFIX}{next(_unknown_ids)}")


def minimum(a: Size, b: Size) -> Size:
    """`min` for sizes."""
    if _never_negative(b - a):
        return a
    return b if _never_negative(a - b) else _apply_symmetric("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    """`max` for sizes."""
    if _never_negative(b - a):
        return b
    return a if _never_negative(a - b) else _apply_symmetric("max", a, b)


def broadcast(*sizes: Size) -> Size:
    distinct = [size for size in dict.fromkeys(sizes) if size != 1]
    distinct = [size for size in distinct if _capped(size) not in distinct]
    known = [size for size in distinct if not isinstance(size, Dim)]
    if len(known) > 1:
        raise ShapeError(f"sizes {known[0]} and {known[1]} cannot be broadcast together.")
    if known or len(distinct) < 2:
        return (known or distinct or [1])[0]
    return _apply_symmetric("broadcast", *distinct)


def _capped(size: Size) -> Dim | tuple[()]:
    """The n of `min(n, k)` for an int k >= 1, which if it broadcasts against n at all gives n."""
    match list(terms_of(size).items()):
        case [((("min", a, b),), 1)]:
            cap, n = (a, b) if type(a) is int else (b, a)
            if type(cap) is int and cap >= 1:
                return n
    return ()


def _floordiv(a: Size, b: Size) -> Size:
    a, b = (size if isinstance(size, Dim) else int(size) for size in (a, b))
    if b == 0:
        raise ShapeError(f"the size {a} is divided by zero.")
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return a // b
    if a == b:
        return 1
    if len(terms_of(b)) > 1:
        return from_terms({(("//", a, b),): 1})
    # (q * b + r) // b == q + r // b for any integer q: move the divisible terms out.
    ((factors, divisor),) = terms_of(b).items()
    quotient: Terms = {}
    for monomial, coefficient in terms_of(a).items():
        rest = without(monomial, factors)
        if rest is not None and (coefficient % divisor == 0 or not monomial):
            quotient[rest] = coefficient // divisor
    whole = from_terms(quotient)
    remainder = a - whole * b
    if remainder == 0 or not (isinstance(remainder, Dim) or factors):
        return whole
    if not factors and divisor > 0:  # (x // c + k) // b == (x + k * c) // (c * b) for c, b > 0
        offset = remainder.terms.get((), 0)
        match list(terms_of(remainder - offset).items()):
            case [((("//", x, int() as c),), 1)] if c > 0:
                return whole + (x + offset * c) // (c * b)
    return whole + from_terms({(("//", remainder, b),): 1})


FUNCTIONS: dict[str, Callable[..., Size]] = {
    "//": _floordiv,
    "min": lambda *sizes: functools.reduce(minimum, sizes),
    "max": lambda *sizes: functools.reduce(maximum, sizes),
    "broadcast": broadcast,
}

_ON_SIZES: dict[np.ufunc, Callable[..., Size]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.negative: operator.neg,
    np.minimum: minimum,
    np.maximum: maximum,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}


def without(monomial: tuple[Atom, ...], factors: tuple[Atom, ...]) -> tuple[Atom, ...] | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _apply_symmetric(function: str, *sizes: Size) -> Size:
    """An associative, commutative and idempotent function, flattened so that it stays small."""
    arguments: set[Size] = set()
    for size in sizes:
        match list(terms_of(size).items()):
            case [((tuple() as atom,), 1)] if atom[0] == function:
                arguments.update(atom[1:])
            case _:
                arguments.add(size if isinstance(size, Dim) else int(size))
    return from_terms({((function, *sorted(arguments, key=str)),): 1})


def _never_negative(size: Size) -> bool:
    def atom_never_negative(atom: Atom) -> bool:
        if isinstance(atom, str) or atom[0] == "broadcast":
            return True
        return (any if atom[0] == "max" else all)(map(_never_negative, atom[1:]))

    return all(
        coefficient >= 0 and all(map(atom_never_negative, monomial))
        for monomial, coefficient in terms_of(size).items()
    )


def _is_size(value: object) -> bool:
    return isinstance(value, Dim | int | np.integer)


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): int(size)}


def from_terms(terms: Terms) -> Size:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _atom_names(atom: Atom) -> Iterable[str]:
    if isinstance(atom, str):
        return (atom,)
    return (name for size in atom[1:] if isinstance(size, Dim) for name in size.names)
