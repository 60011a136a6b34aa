"""What a traced function took for granted about sizes, and what happens where that fails.

A function that was told `n != 1`, or that read the number 4 from a shape, may or may not rely on
it. So it is traced again at the size in question, and the two graphs are run on random values. Only
if they differ does anything change: the graph refuses `n = 1`, and `reshape` gives the new trace.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import dims
from ..core.arrays import Array
from ..core.calling.context import Context
from ..core.calling.hooks import as_tuple
from ..core.catalog.registry import register
from ..core.dims.branching import Notes
from ..core.errors import ShapeError
from ..core.op.function import UserFunction
from ..core.op.traits import traits
from ..core.spec import Spec
from .graph import Graph
from .ir.sizes import substituted

Record = Callable[[Sequence[Spec]], tuple[Graph, Notes]]
"""Traces the function for one Spec per input."""

_USUAL_SIZES = (7, 4, 6, 2, 1, 0)
_MOST_GUESSES = 3000
_MOST_ELEMENTS = 2e7


@register("assume_unequal")
@traits(primitive=True)
class AssumeUnequal(UserFunction):
    """The identity, in a graph that is right only while the sizes `left` and `right` differ."""

    left: Any
    right: Any
    place: str = ""
    signature = "()->()"
    keeps = ()

    def infer_outputs(self, x: Spec) -> Spec:
        if self.left == self.right:
            raise ShapeError(
                f"the traced function compared a named size with another ({self.place}) and was "
                f"told that they differ, but now both are {self.left}. Branch with co.cond on "
                "co.dims.as_operand(size), or trace at these sizes."
            )
        return x

    def forward(self, ctx: Context, x: Array) -> Array:
        self.infer_outputs(x)
        return x

    def backward(self, ctx: Context, g: Array) -> Array:
        return self(g)

    @classmethod
    def variants(cls) -> Iterator[AssumeUnequal]:
        yield cls(3, 1)


class Origin(NamedTuple):
    """The function behind a graph, if it has looked at sizes."""

    record: Record

    def reshaped(self, old: Graph, new: Graph) -> Graph:
        """`new`, unless the function would have given something else for its inputs."""
        before, after = (_fixed(_specs(graph), {}) for graph in (old, new))
        # A function whose closure has changed since, or that draws numbers, is no witness.
        if self._agrees(new, after) is False and self._agrees(old, before):
            new = traced(self.record, _specs(new))
            new.__dict__.update({k: v for k, v in vars(old).items() if k == "nesting"})
        new.__dict__["origin"] = self
        return new

    def guarded(self, graph: Graph, notes: Notes) -> Graph:
        specs = _specs(graph)
        asked = {(str(a), str(b)): (a, b, place) for a, b, place in notes.unequal}
        for a, b, place in asked.values():
            sizes = _equalizing(a, b, specs)
            if sizes is not None and not self._agrees(graph, _fixed(specs, sizes)):
                op = AssumeUnequal(a, b, place)
                graph = graph.replace({y: op(y) for y in graph.outputs})
        return graph

    def _agrees(self, graph: Graph, specs: Sequence[Spec]) -> bool | None:
        """Whether a new trace computes the same. None if there is no telling."""
        if sum(math.prod(spec.shape) for spec in specs) > _MOST_ELEMENTS:
            return None
        rng, verdict = np.random.default_rng(0), None
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            try:
                fresh = self.record(specs)[0]
            except Exception:  # the function may refuse these sizes in any way
                return None
            for bounds in ((0.2, 0.9), (-1.5, -0.2), (-2.0, 2.0)):
                inputs = [_drawn(rng, spec, *bounds) for spec in specs]
                ours, theirs = _results(graph, inputs), _results(fresh, inputs)
                if theirs is None:
                    continue
                if ours is None or len(ours) != len(theirs) or not all(map(_close, ours, theirs)):
                    return False
                verdict = True
        return verdict


def traced(record: Record, specs: Sequence[Spec]) -> Graph:
    graph, notes = record(specs)
    if notes.unequal:
        graph = Origin(record).guarded(graph, notes)
    if notes.has_read:
        graph.__dict__["origin"] = Origin(record)
    return graph


def _specs(graph: Graph) -> list[Spec]:
    return [value.spec for value in graph.input_values]


def _names(sizes: Sequence[Any]) -> list[str]:
    return sorted({name for size in sizes if isinstance(size, dims.Dim) for name in size.names})


def _fixed(specs: Sequence[Spec], sizes: dict[str, int]) -> list[Spec]:
    names = _names([size for spec in specs for size in spec.shape])
    return substituted(list(specs), dict.fromkeys(names, _USUAL_SIZES[0]) | sizes)


def _equalizing(a: Any, b: Any, specs: Sequence[Spec]) -> dict[str, int] | None:
    """Sizes of the inputs at which `a == b`. A size that depends on the data cannot be chosen."""
    names = _names([a, b])
    if not {*names} <= {*_names([size for spec in specs for size in spec.shape])}:
        return None
    number = next((int(x) for x in (a, b) if not isinstance(x, dims.Dim) and 0 < x < 1e9), 1)
    guesses = [*_USUAL_SIZES, number, 2 * number, *range(number - 8, number + 9), *range(3, 1025)]
    choices = itertools.product(dict.fromkeys(n for n in guesses if n >= 0), repeat=len(names))
    for choice in itertools.islice(choices, _MOST_GUESSES):
        sizes = dict(zip(names, choice, strict=True))
        try:
            if dims.substitute(a, sizes) == dims.substitute(b, sizes):
                return sizes
        except ZeroDivisionError:
            continue
    return None


def _drawn(rng: np.random.Generator, spec: Spec, low: float, high: float) -> Array:
    """Integers are 0, which is an index into any axis."""
    values = rng.uniform(low, high, (2, *spec.shape))
    if spec.dtype.kind == "b":
        return values[0] > 0
    kept = values[0] + 1j * values[1] if spec.dtype.kind == "c" else values[0]
    return np.asarray(kept * (spec.dtype.kind in "fc")).astype(spec.dtype)


def _results(graph: Graph, inputs: Sequence[Array]) -> tuple[Array, ...] | None:
    try:
        return as_tuple(graph(*inputs))
    except Exception:  # an op may refuse these values in any way
        return None


def _close(a: Array, b: Array) -> bool:
    if np.shape(a) != np.shape(b):
        return False
    rtol = np.finfo(b.dtype).eps ** 0.6 if b.dtype.kind in "fc" else 0
    size = np.max(abs(b * 1.0), initial=0, where=np.isfinite(b))
    return np.allclose(a, b, rtol, rtol * size, equal_nan=True)
