"""A graph as text: a line for each node, with its shapes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core import dims
from ...core.errors import count
from ...core.op.function import UserFunction
from ...core.op.immutable import attributes_of, fields_of
from ...core.trees import Tree
from ..ir.dataflow import Dataflow
from ..ir.nodes import Node, Value, type_text

_LONGEST_ATTRIBUTE = 60


def headline(graph: Dataflow) -> str:
    inputs, outputs = (
        ", ".join(f"{quoted(v.name)}: {shaped(v)}" if v.name else shaped(v) for v in values)
        for values in (graph.input_values, graph.output_values)
    )
    name = quoted(graph.name) if graph.name else ""
    return f"{name}({inputs}) -> ({outputs}), {count(len(graph.nodes), 'node')}"


def listing(graph: Dataflow) -> str:
    return "\n".join(_lines(graph, f"graph {quoted(graph.name)}" if graph.name else "graph", ""))


def _lines(graph: Dataflow, title: str, indent: str) -> Iterator[str]:
    values = [value for node in graph.nodes for value in node.values]
    numbers = (f"%{number}" for number in range(len(values)))
    labels = {value: quoted(value.name) if value.name else next(numbers) for value in values}

    def declared(values: Any) -> str:
        return ", ".join(f"{labels[value]}: {shaped(value)}" for value in values)

    def listed(values: tuple[Value, ...]) -> list[str]:
        return [labels[value] for value in values]

    yield f"{indent}{title}({declared(graph.input_values)}):"
    for node in graph.nodes[len(graph.input_values) :]:
        arguments = ", ".join([*listed(node.args), *details(node)])
        yield f"{indent}  {declared(node.values)} = {quoted(node.op_name)}({arguments})"
        for name, subgraph in subgraphs(node.op):
            yield from _lines(subgraph, name, f"{indent}    ")
    yield f"{indent}  return {', '.join(listed(graph.output_values))}".rstrip()


def details(node: Node) -> list[str]:
    """What a node holds beside its arguments: attributes not at their default, or its data."""
    if node.op is not None:
        return _attributes(node.op)
    if node.kind == "constant":
        return [_short(node.data) if node.data.size <= 4 else "..."]
    return [] if node.data is None else [_short(node.data)]


def subgraphs(op: UserFunction | None) -> list[tuple[str, Dataflow]]:
    attributes = {} if op is None else attributes_of(op)
    return [(name, value) for name, value in attributes.items() if isinstance(value, Dataflow)]


def _attributes(op: UserFunction) -> list[str]:
    shown = []
    for name, value in attributes_of(op).items():
        default = fields_of(op)[name].default
        simple = all(isinstance(x, int | float | str) for x in Tree(value).leaves)
        at_default = simple and type(value) is type(default) and value == default
        if not at_default and not isinstance(value, Dataflow):
            shown.append(f"{name}={_short(value)}")
    return shown


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray):
        listed = np.array2string(value, precision=6, separator=", ") if value.size <= 4 else None
        text = type_text(value) if listed is None else " ".join(listed.split())
    else:
        text = repr(value)
    cut = text if len(text) <= _LONGEST_ATTRIBUTE else f"{text[: _LONGEST_ATTRIBUTE - 3]}..."
    return printable(cut)


def shaped(value: Any) -> str:
    text = type_text(value)
    return text if dims.is_static(value.shape) else printable(text)


def quoted(name: str) -> str:
    """A name as it is if it is a plain one, and in quotes otherwise."""
    return name if all(c.isalnum() or c in "_./-" for c in name) else repr(name)


def printable(text: str) -> str:
    """`text` with escapes for the characters that a terminal or a page would act on."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )
