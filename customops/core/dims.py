"""Sizes that are not known yet, and the arithmetic that shape inference does on them.

A `Dim` is a polynomial with integer coefficients. Its variables are names, and applications of
the functions that polynomials are not closed under (`//`, `min`, `max`, broadcasting). Every
function here also takes plain ints and then returns plain ints.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .errors import ShapeError, TracingError

__all__ = [
    "Dim",
    "Shape",
    "Size",
    "broadcast_shapes",
    "compatible",
    "is_static",
    "maximum",
    "minimum",
    "named",
    "substitute",
    "unify",
    "unknown",
]

# The static types are loose on purpose: hooks do arithmetic on sizes without caring which.
Size: TypeAlias = Any
"""An int or a `Dim`."""
Shape: TypeAlias = tuple[Any, ...]

Atom: TypeAlias = str | tuple[Any, ...]  # a name, or (function, *sizes)
Terms: TypeAlias = dict[tuple[Atom, ...], int]

_UNKNOWN_PREFIX = "?"
_unknown_ids = itertools.count()


class Dim:
    """A symbolic size. It equals its own text, so `shape == ("batch", 3)` reads as it should.

    `==` asks whether two sizes are the same expression; `compatible` asks whether they may be
    equal. An ordering that depends on the names' values raises. A size that involves an
    unknown also equals None.
    """

    __slots__ = ("_text", "names", "terms")
    __array_priority__ = 50.0

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.names: frozenset[str] = frozenset(
            name for monomial in terms for atom in monomial for name in _atom_names(atom)
        )
        self._text = _polynomial_text(terms)

    @property
    def name(self) -> str | None:
        """The name, if this size is a bare name."""
        return self._text if self._text in self.names else None

    @property
    def is_unknown(self) -> bool:
        return any(name.startswith(_UNKNOWN_PREFIX) for name in self.names)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "None" if self.is_unknown else repr(self._text)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim):
            return self.terms == other.terms
        if other is None:
            return self.is_unknown
        return self._text == other if isinstance(other, str) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)

    def __add__(self, other: Size) -> Size:
        if not _is_size(other):
            return NotImplemented
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _size(terms)

    def __mul__(self, other: Size) -> Size:
        if not _is_size(other):
            return NotImplemented
        terms: Terms = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            monomial = tuple(sorted(left + right, key=_atom_text))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _size(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if _is_size(other) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other if _is_size(other) else NotImplemented

    def __pow__(self, exponent: int) -> Size:
        if not isinstance(exponent, int) or exponent < 0:
            return NotImplemented
        return math.prod([self] * exponent)

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self) if _is_size(other) else NotImplemented

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other if _is_size(other) else NotImplemented

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self if _is_size(other) else NotImplemented

    def __ge__(self, other: Size) -> bool:
        if _never_negative(self - other):
            return True
        if _never_negative(other - self - 1):
            return False
        raise TracingError(
            f"the order of the sizes {self} and {other} is not known until the graph runs. "
            "Use co.dims.minimum or co.dims.maximum, or compare only sizes that are ints."
        )

    def __gt__(self, other: Size) -> bool:
        return self.__ge__(other + 1)

    def __lt__(self, other: Size) -> bool:
        return not self.__ge__(other)

    def __le__(self, other: Size) -> bool:
        return not self.__gt__(other)

    def _not_a_number(self, *_: object, **__: object) -> NoReturn:
        raise TracingError(
            f"the size {self} is not known until the graph runs, so it is not a Python number. "
            "It supports +, -, *, // and %, and it can be an operand of a Tensor."
        )

    __index__ = __float__ = __bool__ = _not_a_number


def named(name: str) -> Dim:
    """The size with this name."""
    return Dim({(name,): 1})


def unknown() -> Dim:
    """A size about which nothing is known, distinct from every other."""
    return named(f"{_UNKNOWN_PREFIX}{next(_unknown_ids)}")


def is_static(shape: Iterable[Size]) -> bool:
    """Whether every size is an int."""
    return not any(isinstance(size, Dim) for size in shape)


def compatible(a: Size | Sequence[Size], b: Size | Sequence[Size]) -> bool:
    """Whether two sizes, or two shapes, may be equal once their names have values."""
    if isinstance(a, Sequence) and isinstance(b, Sequence):
        return len(a) == len(b) and all(map(compatible, a, b))
    difference: Size = operator.sub(a, b)
    return isinstance(difference, Dim) or bool(difference == 0)


def unify(a: Size, b: Size, what: str = "sizes") -> Size:
    """The more informative of two sizes that have to be equal."""
    if not compatible(a, b):
        raise ShapeError(f"{what} must be equal, got {a} and {b}.")
    if isinstance(a, Dim) and (not isinstance(b, Dim) or (a.is_unknown and not b.is_unknown)):
        return b
    return a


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


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """`np.broadcast_shapes` for shapes that may hold symbolic sizes."""
    result: list[Size] = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        try:
            result.append(_broadcast(*sizes))
        except ShapeError:
            listed = " and ".join(str(tuple(shape)) for shape in shapes)
            raise ShapeError(f"shapes {listed} cannot be broadcast together.") from None
    return tuple(reversed(result))


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size` with some or all of its names replaced."""
    if not isinstance(size, Dim):
        return size

    def value(atom: Atom) -> Size:
        if isinstance(atom, str):
            return values[atom] if atom in values else named(atom)
        return FUNCTIONS[atom[0]](*(substitute(argument, values) for argument in atom[1:]))

    return sum(c * math.prod(map(value, monomial)) for monomial, c in size.terms.items())


def _broadcast(*sizes: Size) -> Size:
    distinct = [size for size in dict.fromkeys(sizes) if size != 1]
    known = [size for size in distinct if not isinstance(size, Dim)]
    if len(known) > 1:
        raise ShapeError(f"sizes {known[0]} and {known[1]} cannot be broadcast together.")
    if known or len(distinct) < 2:
        return (known or distinct or [1])[0]
    return _apply_symmetric("broadcast", *distinct)


def _floordiv(a: Size, b: Size) -> Size:
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return a // b
    if a == b:
        return 1
    if b == 0:
        raise ShapeError(f"the size {a} is divided by zero.")
    if len(_terms(b)) > 1:
        return _size({(("//", a, b),): 1})
    # (q * b + r) // b == q + r // b for any integer q: move the divisible terms out.
    ((factors, divisor),) = _terms(b).items()
    quotient: Terms = {}
    for monomial, coefficient in _terms(a).items():
        rest = _without(monomial, factors)
        if rest is not None and (coefficient % divisor == 0 or not monomial):
            quotient[rest] = coefficient // divisor
    whole = _size(quotient)
    remainder = a - whole * b
    if remainder == 0 or not (isinstance(remainder, Dim) or factors):
        return whole
    return whole + _size({(("//", remainder, b),): 1})


FUNCTIONS: dict[str, Callable[..., Size]] = {
    "//": _floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": _broadcast,
}


def _without(monomial: tuple[Atom, ...], factors: tuple[Atom, ...]) -> tuple[Atom, ...] | None:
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
        match list(_terms(size).items()):
            case [((tuple() as atom,), 1)] if atom[0] == function:
                arguments.update(atom[1:])
            case _:
                arguments.add(size if isinstance(size, Dim) else int(size))
    return _size({((function, *sorted(arguments, key=str)),): 1})


def _never_negative(size: Size) -> bool:
    def atom_never_negative(atom: Atom) -> bool:
        if isinstance(atom, str) or atom[0] == "broadcast":
            return True
        return (any if atom[0] == "max" else all)(map(_never_negative, atom[1:]))

    return all(
        coefficient >= 0 and all(map(atom_never_negative, monomial))
        for monomial, coefficient in _terms(size).items()
    )


def _is_size(value: object) -> bool:
    return isinstance(value, Dim | int | np.integer)


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): int(size)}


def _size(terms: Terms) -> Size:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _atom_names(atom: Atom) -> Iterable[str]:
    if isinstance(atom, str):
        return (atom,)
    return (name for size in atom[1:] if isinstance(size, Dim) for name in size.names)


def _atom_text(atom: Atom) -> str:
    if isinstance(atom, str):
        return atom
    if atom[0] == "//":
        a, b = (str(s) if not isinstance(s, Dim) or s.name else f"({s})" for s in atom[1:])
        return f"({a}//{b})"
    return f"{atom[0]}({', '.join(map(str, atom[1:]))})"


def _polynomial_text(terms: Terms) -> str:
    products = {"*".join(map(_atom_text, monomial)): c for monomial, c in terms.items()}
    text = ""
    for product in sorted(products, key=lambda product: (not product, product)):
        coefficient = products[product]
        factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not product else []
        text += (" - " if coefficient < 0 else " + ") + "*".join(filter(None, [*factors, product]))
    return text[3:] if text.startswith(" + ") else "-" + text[3:]
