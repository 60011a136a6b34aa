"""The sets from which the verifier draws an op's inputs. No call is held to them."""

from __future__ import annotations

import math
import numbers
from typing import NamedTuple

from ..errors import DefinitionError

__all__ = [
    "Domain",
    "index",
    "integers",
    "interval",
    "invertible",
    "positive",
    "positive_definite",
    "real",
    "symmetric",
]


class Domain(NamedTuple):
    """A description of a set of arrays. Sampling from it is the verifier's job."""

    kind: str
    low: float = -math.inf
    high: float = math.inf
    dimension: str | None = None

    @property
    def is_integer(self) -> bool:
        return self.kind in ("integers", "index")

    def __repr__(self) -> str:
        if self.kind == "index":
            return f"index({self.dimension!r})"
        if self.kind in ("interval", "integers"):
            return f"{self.kind}({self.low}, {self.high})"
        return self.kind


real = Domain("real")
"""Any finite value; any complex value for a complex dtype."""
positive = Domain("positive", low=0.0)
"""Values above zero."""
invertible = Domain("invertible")
"""Well-conditioned matrices in the last two axes."""
symmetric = Domain("symmetric")
"""Symmetric (Hermitian) matrices in the last two axes."""
positive_definite = Domain("positive_definite")
"""Symmetric (Hermitian) positive definite matrices in the last two axes."""


def interval(lo: float, hi: float) -> Domain:
    """Values strictly between `lo` and `hi`, either of which may be infinite."""
    if not (isinstance(lo, numbers.Real) and isinstance(hi, numbers.Real) and lo < hi):
        raise DefinitionError(f"interval(lo, hi) needs numbers with lo < hi, got {lo!r}, {hi!r}.")
    return Domain("interval", lo, hi)


def integers(lo: int, hi: int) -> Domain:
    """Integers in `range(lo, hi)`."""
    if not (isinstance(lo, numbers.Integral) and isinstance(hi, numbers.Integral) and lo < hi):
        raise DefinitionError(f"integers(lo, hi) needs ints with lo < hi, got {lo!r}, {hi!r}.")
    return Domain("integers", lo, hi)


def index(dimension: str) -> Domain:
    """Integers in `range(n)`, where `n` is the size of a core dimension of the signature."""
    if not isinstance(dimension, str):
        raise DefinitionError(
            f"index() needs the name of a core dimension, got {dimension!r}. "
            "For a fixed range use integers(0, n)."
        )
    return Domain("index", dimension=dimension)
