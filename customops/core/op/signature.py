"""Gufunc signatures such as `(m?,k),(k,n?)->(m?,n?)`, and how shapes fit them."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from .. import dims
from ..errors import DefinitionError, ShapeError

__all__ = ["Layout", "Signature"]

Core = tuple[str | int, ...]

_DIMENSION = r"(?:[^\W\d]\w*\??|\d+)"
_OPERAND = rf"\((?:{_DIMENSION}(?:,{_DIMENSION})*,?)?\)"
_OPERANDS = rf"{_OPERAND}(?:,{_OPERAND})*"


class Layout(NamedTuple):
    """How one call's input shapes split into leading and core axes."""

    leading: dims.Shape
    """The inputs' leading axes, broadcast together."""
    input_ranks: tuple[int, ...]
    """The number of core axes of each input."""
    output_ranks: tuple[int, ...]
    sizes: dict[str, dims.Size]
    """The size of each core dimension that an input has."""
    missing: frozenset[str]
    """The optional dimensions that this call leaves out."""


class Signature(NamedTuple):
    """The core dimensions of each input and output."""

    text: str
    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]
    optional: frozenset[str]

    @staticmethod
    def parse(text: str) -> Signature:
        if not isinstance(text, str):
            raise DefinitionError(f"signature must be a string such as '(n)->()', got {text!r}.")
        return _parse(text)

    @property
    def elementwise(self) -> bool:
        return not any(self.inputs) and not any(self.outputs)

    def layout(self, shapes: tuple[dims.Shape, ...], names: Sequence[str]) -> Layout:
        """Fit input shapes to the signature. `names` describes each input for messages."""
        missing: set[str | int] = set()
        for core, shape in zip(self.inputs, shapes, strict=True):
            for name in core:
                if name in self.optional and len(shape) < sum(d not in missing for d in core):
                    missing.add(name)

        sizes: dict[str, dims.Size] = {}
        origins: dict[str | int, int] = {}
        leading, ranks = [], []
        for i, (declared, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            core = tuple(name for name in declared if name not in missing)
            split = len(shape) - len(core)
            if split < 0:
                raise ShapeError(
                    f"{names[i]} has shape {shape}, but signature {self.text} needs at least "
                    f"{len(core)} {'axis' if len(core) == 1 else 'axes'}."
                )
            for name, size in zip(core, shape[split:], strict=True):
                expected = name if isinstance(name, int) else sizes.get(name, size)
                first = origins.setdefault(name, i)
                if not dims.compatible(expected, size):
                    source = (
                        f"the signature fixes it at {name}"
                        if isinstance(name, int)
                        else f"it is {expected} in {names[first]} of shape {shapes[first]}"
                    )
                    raise ShapeError(
                        f"core dimension {name!r} of signature {self.text} is {size} in "
                        f"{names[i]} of shape {shape}, but {source}."
                    )
                if isinstance(name, str):
                    sizes[name] = dims.unify(expected, size)
            leading.append(shape[:split])
            ranks.append(len(core))
        try:
            broadcast = dims.broadcast_shapes(*leading)
        except ShapeError:
            listed = ", ".join(f"{names[i]} has {axes}" for i, axes in enumerate(leading))
            raise ShapeError(
                f"the leading axes cannot be broadcast under signature {self.text}: {listed}."
            ) from None
        output_ranks = tuple(sum(d not in missing for d in core) for core in self.outputs)
        return Layout(broadcast, tuple(ranks), output_ranks, sizes, frozenset(map(str, missing)))

    def output_shapes(self, layout: Layout) -> tuple[dims.Shape, ...]:
        """The full shape of each output. A name that no input has is an unknown size."""
        sizes: dict[str | int, dims.Size] = dict(layout.sizes.items())
        for core in self.outputs:
            for name in core:
                if name not in sizes:
                    sizes[name] = name if isinstance(name, int) else dims.unknown()
        return tuple(
            layout.leading + tuple(sizes[name] for name in core if name not in layout.missing)
            for core in self.outputs
        )


@functools.cache
def _parse(text: str) -> Signature:
    compact = re.sub(r"\s*([(),?]|->)\s*", r"\1", text)
    if not re.fullmatch(rf"(?:{_OPERANDS})?->{_OPERANDS}", compact):
        raise DefinitionError(
            f"signature {text!r} is malformed. Expected one group of core dimensions for each "
            "input and output, such as '(),()->()' or '(m,k),(k,n)->(m,n)'."
        )
    inputs, outputs = (
        tuple(
            tuple(int(d) if d.isdecimal() else d for d in re.findall(r"\w+", operand))
            for operand in re.findall(r"\([^)]*\)", side)
        )
        for side in compact.split("->")
    )
    return Signature(compact, inputs, outputs, frozenset(re.findall(r"(\w+)\?", compact)))
