"""How a symbolic size is written. The text is canonical, so it also orders and names sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .algebra import Atom, Terms


def atom_text(atom: Atom) -> str:
    if isinstance(atom, str):
        return atom
    if atom[0] == "//":
        a, b = (str(s) if isinstance(s, int) or s.name else f"({s})" for s in atom[1:])
        return f"({a}//{b})"
    return f"{atom[0]}({', '.join(map(str, atom[1:]))})"


def product_text(monomial: tuple[Atom, ...]) -> str:
    return "*".join(map(atom_text, monomial))


def polynomial_text(terms: Terms) -> str:
    products = {product_text(monomial): c for monomial, c in terms.items()}
    text = ""
    for product in sorted(products, key=lambda product: (not product, product)):
        coefficient = products[product]
        factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not product else []
        text += (" - " if coefficient < 0 else " + ") + "*".join(filter(None, [*factors, product]))
    return text[3:] if text.startswith(" + ") else "-" + text[3:]
