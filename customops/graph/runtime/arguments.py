"""Checking what a graph is called with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.errors import InputError, ShapeError, count
from ...core.tracing.tensor import Tensor, as_value
from ...core.trees import Tree, is_container
from ..ir.dataflow import Dataflow
from ..ir.nodes import Value, type_text
from ..ir.sizes import fits, learn


def positional(graph: Dataflow, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
    """One array or Tensor for each input of the graph."""
    declared = graph.input_values
    if graph.nesting is not None and not named and _is_nested(graph, inputs):
        outline = Tree(graph.nesting)
        leaves = outline.match(inputs, f"{graph.label}: args")
        inputs = [leaf for _, leaf in sorted(zip(outline.leaves, leaves, strict=True))]
    following = [value.name for value in declared[len(inputs) :]]
    if len(inputs) + len(named) != len(declared) or (named and named.keys() != set(following)):
        listed = ", ".join(f"{v.name or i}: {type_text(v)}" for i, v in enumerate(declared))
        keywords = f" and the keywords {list(named)}" if named else ""
        raise InputError(
            f"{graph.label} expects {count(len(declared), 'input')} ({listed}), got "
            f"{len(inputs)}{keywords}."
        )
    given = [*inputs, *(named[name] for name in following)]
    return [
        converted(x, value, f"{graph.label}: {input_label(graph, i)}")
        for i, (x, value) in enumerate(zip(given, declared, strict=True))
    ]


def _is_nested(graph: Dataflow, inputs: Sequence[Any]) -> bool:
    containers = any(x is None or is_container(x) for x in inputs)
    return containers and len(inputs) == len(graph.nesting)


def overrides(graph: Dataflow, weights: Any) -> dict[str, Array]:
    """The values of `weights=`, in the graph's order."""
    if not isinstance(weights, Mapping):
        got = type(weights).__name__
        raise InputError(f"{graph.label}: weights must be a dict of arrays by name, got {got}.")
    for name in weights:
        if name not in graph.weight_values:
            raise InputError(
                f"{graph.label} has no weight {name!r}. Its weights, the named floating "
                f"constants, are {list(graph.weight_values)}."
            )
    return {
        name: converted(weights[name], value, f"{graph.label}: weight {name!r}")
        for name, value in graph.weight_values.items()
        if name in weights
    }


def input_label(graph: Dataflow, index: int) -> str:
    name = graph.input_values[index].name
    return f"input {index} ({name!r})" if name else f"input {index}"


def converted(x: Any, declared: Value, what: str) -> Array:
    """`x` as an array or a Tensor. Python numbers and lists take the dtype, if they fit in it."""
    value = as_value(x, what)
    if type(x) in (int, float, complex, list, tuple) and value.dtype != declared.dtype:
        kinds = value.dtype.kind + declared.dtype.kind
        if kinds == "iu" or not value.size or np.can_cast(value.dtype, declared.dtype, "same_kind"):
            try:
                return np.array(x, declared.dtype)
            except OverflowError as error:
                raise InputError(f"{what} does not fit in {declared.dtype}: {error}.") from None
    if isinstance(value, Tensor):
        value._trace.check_alive()
        return value._held()
    if not value.dtype.isnative:
        return value.astype(value.dtype.newbyteorder("="))
    return value


def check(owner: str, labels: Sequence[str], declared: Sequence[Any], given: Sequence[Any]) -> None:
    """Raise unless each value has its declared dtype and shape, with one size for each name."""
    sizes = learn(declared, given, {})
    for label, want, got in zip(labels, declared, given, strict=True):
        if got.dtype != want.dtype:
            raise InputError(
                f"{owner}: {label} has dtype {got.dtype}, expected {want.dtype}. Convert it with "
                f".astype({want.dtype.name!r})."
            )
        if not fits(want, got, sizes):
            origins = [
                f"{name} is {sizes[name]} in {source}"
                for size in dict.fromkeys(want.shape)
                if isinstance(size, dims.Dim) and len(want.shape) == len(got.shape)
                for name in sorted(size.names & sizes.keys())
                if (source := _source(name, labels, declared))
            ]
            where = f", where {' and '.join(origins)}" if origins else ""
            raise ShapeError(
                f"{owner}: {label} has shape {got.shape}, expected {want.shape}{where}."
            )


def _source(name: str, labels: Sequence[str], declared: Sequence[Any]) -> str | None:
    return next((label for label, v in zip(labels, declared, strict=True) if name in v.shape), None)
