"""`customops run`."""

from __future__ import annotations

import argparse
import itertools
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import CustomOpsError, InputError, count
from ._common import add_command, add_graph_arguments, check_output, graph_files, load_graph

if TYPE_CHECKING:
    from ..graph import Graph

__all__ = ["add_commands"]


def add_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "run", _run, "run a saved graph on arrays from files")
    add_graph_arguments(parser)
    add = parser.add_argument
    add(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=FILE",
        help="a .npy file for the input with that name or position; or a .npz file of inputs",
    )
    add("-o", "--output", metavar="FILE", help="a .npz file, or .npy for one (default: print)")
    add("--backend", choices=["numpy", "jax"], default="numpy", help="default: numpy")


def _run(arguments: argparse.Namespace) -> None:
    from ..graph.io import archives, text

    graph, target = load_graph(arguments), arguments.output
    input_names = [value.name or str(i) for i, value in enumerate(graph.input_values)]
    sources = [_source(assignment, input_names) for assignment in arguments.input]
    names = _output_names(graph)
    if target is not None:
        check_output(target, itertools.chain((p for _, p in sources), graph_files(arguments)))
    single = target is not None and Path(target).suffix.lower() == ".npy"
    if single and len(names) != 1:
        raise InputError(f"the graph has {count(len(names), 'output')}, so write a .npz file.")

    inputs = _inputs(sources, input_names)
    try:
        result = graph.compile(arguments.backend)(*inputs)
    except CustomOpsError:
        raise
    except Exception as error:  # an op refused the data
        notes = getattr(error, "__notes__", ())
        raise InputError(" ".join([f"{type(error).__name__}: {error}", *notes])) from error
    outputs = dict(zip(names, result if type(result) is tuple else (result,), strict=True))
    if single:
        with archives.replacing(target) as stream:
            np.save(stream, result)
    elif target is not None:
        with archives.replacing(target) as stream, zipfile.ZipFile(stream, "w") as archive:
            for name, array in outputs.items():  # np.savez would take some names for its arguments
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    for name, array in outputs.items():
        print(f"{text.quoted(name)}: {text.shaped(array)}", *([] if target else ["=", array]))


def _output_names(graph: Graph) -> list[str]:
    """A different name for each output."""
    names: list[str] = []
    for i, value in enumerate(graph.output_values):
        name = value.name if value.name and value.name not in names else f"output_{i}"
        while name in names or (name != value.name and name in graph):
            name += "_"
        names.append(name)
    return names


def _source(assignment: str, names: list[str]) -> tuple[str | None, str]:
    """The name, if any, and the path in one --input. Both may hold an equals sign."""
    name = max((n for n in names if assignment.startswith(f"{n}=")), key=len, default=None)
    if name is None and "=" in assignment and not Path(assignment).exists():
        name = assignment.partition("=")[0]
    return name, os.path.expanduser(assignment if name is None else assignment[len(name) + 1 :])


def _inputs(sources: list[tuple[str | None, str]], names: list[str]) -> list[Array]:
    places = {str(i): i for i in range(len(names))} | {name: i for i, name in enumerate(names)}
    given: dict[int, Array] = {}
    for source in sources:
        for name, array in _named_arrays(*source, names):
            if name not in places:
                raise InputError(f"the graph has no input {name!r}. Its inputs are {names}.")
            if places[name] in given:
                raise InputError(f"the input {name!r} is given twice.")
            given[places[name]] = array
    if missing := [name for i, name in enumerate(names) if i not in given]:
        raise InputError(f"no value for {missing}. Give each input as --input NAME=FILE.npy.")
    return [given[i] for i in range(len(names))]


def _named_arrays(name: str | None, path: str, names: list[str]) -> list[tuple[str, Array]]:
    """What one --input gives."""
    with open(path, "rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # NumPy, zipfile and zlib each have their own exceptions
            detail = "" if "pickle" in str(error) else f" ({error})"
            raise InputError(f"{path} is not a .npy or .npz file of numbers{detail}.") from None
    if name is None and "" not in arrays:
        return list(arrays.items())
    if name is None and len(names) != 1:
        raise InputError(f"say which of {names} {path} is for, as --input NAME={path}.")
    if len(arrays) != 1 and name not in arrays:
        raise InputError(f"{path} holds {list(arrays)}, and none of them is named {name!r}.")
    return [(name or names[0], arrays.get(name or "", next(iter(arrays.values()))))]
