"""`customops inspect`."""

from __future__ import annotations

import argparse
import collections
import json
from typing import Any

from ..core.errors import count
from ._common import (
    add_command,
    add_graph_arguments,
    check_output,
    graph_files,
    load_graph,
    write_output,
)

__all__ = ["add_commands"]


def add_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "inspect", _inspect, "show a saved graph with its shapes")
    add_graph_arguments(parser)
    add = parser.add_argument
    add("--summary", action="store_true", help="leave out the list of nodes")
    add("--json", action="store_true", help="print inputs, outputs, weights and ops as JSON")
    add("--svg", metavar="FILE", help="also write a picture")


def _inspect(arguments: argparse.Namespace) -> None:
    from ..graph.io import text

    graph = load_graph(arguments)
    if arguments.svg:
        check_output(arguments.svg, graph_files(arguments))
        write_output(arguments.svg, graph._repr_svg_().encode())
    ops = collections.Counter(node.op_name for node in graph.nodes if node.op is not None)
    if arguments.json:
        parts = {
            "inputs": [_entry(v.name, v) for v in graph.input_values],
            "outputs": [_entry(v.name, v) for v in graph.output_values],
            "weights": [_entry(*item) for item in graph.weights.items()],
            "state": [_entry(*item) for item in graph.variables.items()],
        }
        print(json.dumps({"name": graph.name, **parts, "ops": dict(ops.most_common())}, indent=2))
        return
    weights = graph.weights.values()
    print(f"graph {text.headline(graph)}" if arguments.summary else f"{graph}\n")
    print(f"ops: {', '.join(f'{n} {text.quoted(op)}' for op, n in ops.most_common()) or 'none'}")
    print(
        f"weights: {count(len(weights), 'array')}, {sum(w.size for w in weights):,} values, "
        f"{sum(w.nbytes for w in weights):,} bytes"
    )
    if graph.variables:
        print(f"state: {', '.join(map(text.quoted, graph.variables))}")


def _entry(name: str, value: Any) -> dict[str, Any]:
    shape = [s if type(s) is int else None if s.is_unknown else str(s) for s in value.shape]
    return {"name": name, "dtype": value.dtype.name, "shape": shape}
