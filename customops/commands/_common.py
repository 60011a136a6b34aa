"""What several commands share: their parsers, the graphs they read and the files they write."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError, UnknownOpError

if TYPE_CHECKING:
    from ..graph import Graph

_LIMITS = ("max_bytes", "max_json_bytes", "max_depth")


def add_command(
    subparsers: Any, name: str, run: Callable[[argparse.Namespace], int | None], summary: str
) -> argparse.ArgumentParser:
    """The parser of a command. `run` gets its arguments and returns the exit code, None for 0."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = subparsers.add_parser(name, help=summary, description=description)
    parser.set_defaults(run=run)
    return parser


def add_graph_arguments(
    parser: argparse.ArgumentParser, metavar: str = "FILE", limits: bool = True
) -> None:
    """The arguments that `load_graph` reads."""
    parser.add_argument("file", metavar=metavar, help="a file from co.save, or an .onnx model")
    parser.add_argument(
        "--ops",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or a .py file that registers ops or converters which the graph needs",
    )
    parser.add_argument(
        "--follow-symlinks",
        action="store_true",
        help="read an ONNX model's external data through links, as in the Hugging Face cache",
    )
    group = parser.add_argument_group("limits on a saved graph, as in co.load")
    for limit in _LIMITS if limits else ():
        group.add_argument(_flag(limit), type=int, metavar="N")


def load_graph(arguments: argparse.Namespace) -> Graph:
    import customops as co

    from ..checks.targets import import_target

    path = arguments.file
    limits = {k: v for k, v in vars(arguments).items() if k in _LIMITS and v is not None}
    if limits and is_onnx(path):
        raise InputError(
            f"{_flag(next(iter(limits)))} applies only to a saved graph, and {path!r} is an ONNX "
            "model. Leave it out."
        )
    for module in arguments.ops:
        import_target(module)  # it need not define an op: it may hold only converters
    try:
        if is_onnx(path):
            return co.from_onnx(path, follow_symlinks=arguments.follow_symlinks)
        return co.load(path, **limits)
    except UnknownOpError as error:
        error.add_note("Name the module or the .py file that registers it with --ops.")
        raise


def graph_files(arguments: argparse.Namespace) -> Iterator[str]:
    """The files that `load_graph` has read. A model is parsed again only if they are asked for."""
    yield arguments.file
    if is_onnx(arguments.file):
        from ..bridges.onnx.files import external_files

        yield from map(str, external_files(arguments.file))


def is_onnx(path: str) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def check_output(path: str, sources: Iterable[str] = ()) -> None:
    """Refuse to write over a folder, Python code or a file that the command reads."""
    if Path(path).is_dir():
        what = "a folder"
    elif path.endswith(".py"):
        what = "the name of a Python file"
    elif Path(path).is_file() and any(
        os.path.exists(s) and Path(path).samefile(s) for s in sources
    ):
        what = "a file that this command reads"
    else:
        return
    raise InputError(f"the output would overwrite {path!r}, which is {what}. Give another name.")


def write_output(path: str, data: bytes) -> None:
    """If this fails, a file at the path stays whole."""
    from ..graph.io.archives import replacing

    with replacing(path) as stream:
        stream.write(data)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
