"""What an op's class declares about itself, so that no other code has to know it by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..errors import DefinitionError

__all__ = ["traits"]

C = TypeVar("C", bound=type)


class Traits(NamedTuple):
    primitive: bool = False
    """Back ends take the op as one of their own: JAX traces it in place of calling back, and ONNX
    writes it by its lowering or as one node, never as the formula in its `forward`."""
    integer_inputs: Sequence[str] | None = None
    """The inputs that hold integers, which are never promoted to floats. Default: those with an
    integer domain in `checks`."""
    shape_only: int | None = None
    """The position of an input of which nothing but the shape is read."""
    converts: bool = False
    """The op changes only the shape or the dtype, and does nothing where both stay."""
    moves: bool = False
    """Each gradient element is a sum of cotangent elements, times positive constants at most."""
    selects: bool = False
    """As `moves`, but the result does not depend on some input elements, whose gradient is zero."""
    multilinear: bool = False
    """No input's gradient reads that input, so the tape frees one that is alone in needing one."""
    linear: str | None = None
    """Whether the one output is linear in all its inputs "together" or in "each". Forward mode
    then applies the op to tangents, which is quicker than transposing its `backward`."""
    extends: bool = False
    """Its attribute `extension` is an op that gives the same outputs and then more, as a rule may
    need them. A graph that calls both on the same inputs runs only that one."""
    overwrites: bool = False
    """`forward` takes its first input, and `backward` its cotangent, through `co.overwritable`,
    and returns that array as the output or as the first gradient."""
    unfolds: bool = False
    """The op runs a compiled function, and its method `unfold` calls the ops inside instead."""
    equality: bool | None = None
    """For `==` and `!=`, with which code singles out a point: the result for equal inputs."""
    labelled_by: str | None = None
    """The attribute that names the op's node in a graph."""


def traits(**declared: Any) -> Callable[[C], C]:
    """Class decorator: declare traits of an op. A subclass may differ, so it inherits none."""
    if unknown := sorted(declared.keys() - set(Traits._fields)):
        raise DefinitionError(f"traits: there is no {unknown[0]!r} among {list(Traits._fields)}.")

    def declare(cls: C) -> C:
        cls.__traits__ = traits_of(cls)._replace(**declared)  # type: ignore[attr-defined]
        return cls

    return declare


def traits_of(cls: type) -> Traits:
    return cls.__dict__.get("__traits__", Traits())
