"""A gradient bug that shipped, as two ops that differ only in their rule."""

from typing import NamedTuple

from tests.checks.zoo import make

BINARY = "(),()->()"


class Pair(NamedTuple):
    """`source` is the GitHub thread that describes the bug. The code is not taken from it."""

    source: str
    wrong: type
    mended: type
    strict: bool = False
    """Whether the fault is one that gets only a note unless the check is strict."""


def pair(source, signature, f, wrong, mended, strict=False, **body):
    """From `f(*inputs)` and two rules `vjp(*cotangents, *inputs)`."""
    return Pair(source, *(make(signature, f, vjp, **body) for vjp in (wrong, mended)), strict)


def slopes(source, f, wrong, mended, **body):
    """From a function of one number and two formulas for its slope."""
    return pair(source, "()->()", f, lambda g, x: g * wrong(x), lambda g, x: g * mended(x), **body)
