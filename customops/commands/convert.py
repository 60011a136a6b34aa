"""`customops convert`."""

from __future__ import annotations

import argparse
from typing import Any

from ..core.errors import InputError, UnsupportedError
from ._common import (
    add_command,
    add_graph_arguments,
    check_output,
    graph_files,
    is_onnx,
    load_graph,
    write_output,
)

__all__ = ["add_commands"]

_LARGEST_MODEL = 2**31 - 1  # bytes in one protocol buffer


def add_commands(subparsers: Any) -> None:
    summary = "convert between ONNX models and saved graphs"
    parser = add_command(subparsers, "convert", _convert, summary)
    add_graph_arguments(parser, "SOURCE", limits=False)
    parser.add_argument(
        "target", metavar="TARGET", help="a model if it ends in .onnx, and otherwise a saved graph"
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="OP",
        help="write this registered op as a customops node, so that it keeps its own backward",
    )


def _convert(arguments: argparse.Namespace) -> None:
    import customops as co

    source, target = arguments.file, arguments.target
    if not (is_onnx(source) or is_onnx(target)):
        raise InputError(f"convert: one of {source!r} and {target!r} must end in .onnx.")
    if arguments.keep and not is_onnx(target):
        raise InputError("convert: --keep applies only when the target is an .onnx model.")
    check_output(target, [source])
    graph = load_graph(arguments)
    check_output(target, graph_files(arguments))
    if not is_onnx(target):
        co.save(graph, target)
        return
    if sum(weight.nbytes for weight in graph.weights.values()) > _LARGEST_MODEL:
        raise UnsupportedError(
            "convert: the weights exceed the 2 GB that one .onnx file holds. In Python, call "
            "onnx.save(co.to_onnx(graph), path, save_as_external_data=True)."
        )
    write_output(target, co.to_onnx(graph, keep=arguments.keep).SerializeToString())
