"""Giving values to the names in a size, and finding those values from known shapes."""

from __future__ import annotations

from collections.abc import Mapping

from .algebra import FUNCTIONS, Atom, Dim, Size, from_terms, named, without
from .text import atom_text, product_text


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size` with some or all of its names replaced.

    A key may also be the text of a part that `solve` could not take apart, such as `(n//2)`.
    """
    if not isinstance(size, Dim):
        return size
    if str(size) in values:
        return values[str(size)]
    if size.name:
        return size
    return sum(c * _product(monomial, values) for monomial, c in size.terms.items())


def unbound(size: Size, values: Mapping[str, Size]) -> set[str]:
    """The names in `size` that `substitute` would leave."""
    if not isinstance(size, Dim) or str(size) in values:
        return set()
    left = (atom for monomial in size.terms for atom in _open(monomial, values))
    return {name for atom in left for name in _unbound_in(atom, values)}


def solve(size: Size, value: Size, values: dict[str, Size]) -> None:
    """Add to `values` what follows from `size == value`. Whether that holds is not checked."""
    if not unbound(size, values):
        return
    pending = [monomial for monomial in size.terms if _open(monomial, values)]
    if len(pending) == 1:
        (monomial,) = pending
        left = _open(monomial, values)
        factor = size.terms[monomial] * _product(without(monomial, left) or (), values)
        rest = substitute(
            from_terms({m: c for m, c in size.terms.items() if m != monomial}), values
        )
        if factor != 0:
            solution = (value - rest) // factor
            values[product_text(left)] = solution if type(solution) is Dim else max(solution, 0)
            return
    values[str(size)] = value


def _unbound_in(atom: Atom, values: Mapping[str, Size]) -> set[str]:
    if atom_text(atom) in values:
        return set()
    if isinstance(atom, str):
        return {atom}
    return {name for argument in atom[1:] for name in unbound(argument, values)}


def _open(monomial: tuple[Atom, ...], values: Mapping[str, Size]) -> tuple[Atom, ...]:
    """The factors of a product that have no value, alone or together."""
    left = tuple(atom for atom in monomial if _unbound_in(atom, values))
    return () if len(left) > 1 and product_text(left) in values else left


def _product(monomial: tuple[Atom, ...], values: Mapping[str, Size]) -> Size:
    result: Size = 1
    if len(monomial) > 1:
        left = tuple(atom for atom in monomial if _unbound_in(atom, values))
        if len(left) > 1 and product_text(left) in values:
            result, monomial = values[product_text(left)], without(monomial, left) or ()
    for atom in monomial:
        if (text := atom_text(atom)) in values:
            result = result * values[text]
        elif isinstance(atom, str):
            result = result * named(atom)
        else:
            result = result * FUNCTIONS[atom[0]](*(substitute(x, values) for x in atom[1:]))
    return result
