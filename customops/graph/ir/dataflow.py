"""A graph's nodes, inputs and outputs, and the tables that follow from them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self, TypeVar

from ...core.errors import InputError
from ...core.op import attributes
from ...core.spec import FLOATING
from . import nodes, structure
from .nodes import Node, Value


class UnknownNameError(InputError, KeyError):
    """A graph has nothing of this name."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class Dataflow(attributes.Value):
    """What passes, runners and writers see of a Graph. They make new ones with `edited`."""

    name: str
    nodes: tuple[Node, ...]
    """Every node after its arguments, starting with the parameters."""
    input_values: tuple[Value, ...]
    output_values: tuple[Value, ...]
    sink_values: tuple[Value, ...]
    copies: dict[Value, Value]
    """What became of the caller's values, if cutting or naming took a copy of the nodes."""
    nesting: Any = None
    """The containers in which a traced function took its inputs, around their indices."""

    def __init__(self, outputs: Any, inputs: Any, sinks: Any, name: str) -> None:
        self.__dict__.update(structure.assemble(outputs, inputs, sinks), name=name)

    def find(self, name: str) -> Value:
        if not isinstance(name, str) or name not in self.named_values:
            import difflib

            near = (
                difflib.get_close_matches(str(name), self.named_values)
                or list(self.named_values)[:20]
            )
            listed = f"Its names include {near}." if near else "Name Tensors with co.named."
            raise UnknownNameError(f"{self.label} has no Tensor named {name!r}. {listed}")
        return self.named_values[name]

    def edited(
        self, outputs: Sequence[Value], inputs: Sequence[Value], sinks: Sequence[Value]
    ) -> Self:
        """A graph with this one's name, which is called in the same way if it can be."""
        graph = type(self)(outputs, inputs, sinks, self.name)
        if len(inputs) == len(self.input_values):
            graph.__dict__["nesting"] = self.nesting
        return graph

    @property
    def label(self) -> str:
        return f"Graph {self.name!r}" if self.name else "The graph"

    @functools.cached_property
    def named_values(self) -> dict[str, Value]:
        return {v.name: v for node in self.nodes if node.name for v in node.values if v.name}

    @functools.cached_property
    def weight_values(self) -> dict[str, Value]:
        return {
            name: value
            for name, value in self.named_values.items()
            if value.node.kind == "constant" and value.dtype.kind in FLOATING
        }

    @functools.cached_property
    def variables(self) -> dict[str, Value]:
        """The result of each `read_value`, by id."""
        return {node.data: Value(node) for node in self.nodes if node.kind == "read_value"}

    @functools.cached_property
    def result_nodes(self) -> list[Node]:
        return [nodes.passing("result", value).node for value in self.output_values]

    @functools.cached_property
    def last_uses(self) -> dict[Node, list[Value]]:
        """The values that are no longer needed once a node has run."""
        seen, dying = set(self.output_values), {}
        for node in reversed(self.nodes[len(self.input_values) :]):
            dying[node] = [v for v in dict.fromkeys((*node.args, *node.values)) if v not in seen]
            seen.update(dying[node])
        return dying

    @functools.cached_property
    def fingerprint(self) -> int:
        return hash(tuple([(node.op_name, node.specs) for node in self.nodes]))


G = TypeVar("G", bound=Dataflow)
