"""Copying a graph node by node, which every edit and optimization is built on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ...core import dims
from ...core.errors import CustomOpsError, ShapeError
from ...core.op.function import UserFunction
from . import nodes
from .nodes import Node, Value
from .sizes import Sizes, learn, substituted


class Rewriter:
    """Maps old values to new ones. A node that nothing has changed for is shared, not copied."""

    def __init__(self) -> None:
        self.values: dict[Value, Value] = {}
        self.sizes: Sizes = {}
        self._resized = self._derived = False

    def __getitem__(self, olds: Iterable[Value]) -> list[Value]:
        return [self.values[old] for old in olds]

    def map(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        """Let `news` stand for `olds`, and their sizes for the names in those of `olds`."""
        for old, new in zip(olds, news, strict=True):
            self.values[old] = new
            if old.shape != new.shape and not _refines(old.shape, new.shape):
                self._resized = True
        if not all(old.node.static for old in olds):
            learn(olds, news, self.sizes)

    def copy(self, node: Node) -> None:
        """Map the values of `node`, whose arguments are mapped already."""
        self._follow(node, self.rebuilt(node, self[node.args]))

    def _follow(self, node: Node, news: list[Value]) -> None:
        if news[0].node.specs is node.specs and not node.measures:  # there is nothing to learn
            self.values.update(zip(node.values, news, strict=True))
        else:
            self.map(node.values, news)

    def rebuilt(
        self, node: Node, args: list[Value], names: tuple[str, ...] | None = None
    ) -> list[Value]:
        self._derived |= node.derived
        op, data = node.op, node.data
        if node.sizes:
            op, data = substituted((op, data), self.sizes)
        if op is node.op and data is node.data and names is None and tuple(args) == node.args:
            return node.values
        same = all(new.spec is old.spec for new, old in zip(args, node.args, strict=True))
        if op is not None and op is node.op and same and not node.measures:
            new = Node("op", tuple(args), node.specs)
            new.op, new.several, new.sizes = op, node.several, node.sizes
        elif op is not None:
            new = called(node, op, args)
        elif node.kind == "size":
            new = nodes.size(data, node.specs[0].dtype).node
        else:
            new = Node(node.kind, tuple(args), (args[0].spec,) if args else node.specs, data)
        new.names = node.names if names is None else names
        new.soft_names, new.derived = node.soft_names and names is None, node.derived
        return new.values

    def check_derivatives(self, what: str) -> None:
        if self._resized and self._derived:
            raise ShapeError(
                f"{what}: the graph holds a derivative that was traced at fixed sizes, and would "
                "be wrong at others. Trace it with named sizes, or edit first and then trace the "
                "derivative."
            )


def called(node: Node, op: UserFunction, args: Sequence[Value]) -> Node:
    """A call that takes the place of `node`. An error says which node that is."""
    try:
        new = nodes.call(op, args)
        if len(new.specs) != len(node.specs):
            raise ShapeError(f"it would have {len(new.specs)} outputs, not {len(node.specs)}.")
    except CustomOpsError as error:
        given = ", ".join(map(nodes.type_text, args))
        name = f" {node.name!r}" if node.name else ""
        error.args = (f"In the {node.op_name} node{name} on ({given}): {error}",)
        raise
    return new


def _refines(old: dims.Shape, new: dims.Shape) -> bool:
    """Whether `new` only gives values to the symbolic sizes of `old`."""
    pairs: Iterable[tuple[Any, Any]] = zip(old, new, strict=False)
    return len(old) == len(new) and all(isinstance(a, dims.Dim) or a == b for a, b in pairs)
