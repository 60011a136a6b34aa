"""`customops convert`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..core.errors import InputError, UnknownOpError, UnsupportedError

__all__ = ["add_commands"]

_LARGEST_MODEL = 2**31 - 1  # bytes in one protocol buffer


def add_commands(subparsers: Any) -> None:
    summary = "convert between ONNX models and saved graphs"
    parser = subparsers.add_parser(
        "convert",
        help=summary,
        description="Convert between ONNX models and saved graphs. A name that ends in .onnx is "
        "a model, and any other is a saved graph.",
    )
    parser.set_defaults(run=_convert)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("target", metavar="TARGET")
    parser.add_argument(
        "--ops",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or a .py file that registers ops or converters which the source needs",
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="OP",
        help="write this registered op as a customops node, so that it keeps its own backward",
    )


def _is_onnx(path: str) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def _convert(arguments: argparse.Namespace) -> None:
    import customops as co

    from ..graph.archives import replacing

    source, target = arguments.source, arguments.target
    if not (_is_onnx(source) or _is_onnx(target)):
        raise InputError(f"convert: one of {source!r} and {target!r} must end in .onnx.")
    if arguments.keep and not _is_onnx(target):
        raise InputError("convert: --keep applies only when the target is an .onnx model.")
    if arguments.ops:
        from ..checks import targets

        targets.resolve(arguments.ops)
    try:
        graph = co.from_onnx(source) if _is_onnx(source) else co.load(source)
    except UnknownOpError as error:
        error.add_note("Name the module or the .py file that registers it with --ops.")
        raise
    if not _is_onnx(target):
        co.save(graph, target)
        return
    model = co.to_onnx(graph, keep=arguments.keep)
    if sum(weight.nbytes for weight in graph.weights.values()) > _LARGEST_MODEL:
        raise UnsupportedError(
            "convert: the weights exceed the 2 GB that one .onnx file holds. In Python, call "
            "onnx.save(co.to_onnx(graph), path, save_as_external_data=True)."
        )
    with replacing(target) as stream:
        stream.write(model.SerializeToString())
