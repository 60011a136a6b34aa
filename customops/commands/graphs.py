"""`customops inspect` and `customops run`."""

from __future__ import annotations

import argparse
import collections
import json
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import CustomOpsError, InputError, count

if TYPE_CHECKING:
    from ..graph import Graph

__all__ = ["add_commands"]

_LIMITS = ("max_bytes", "max_json_bytes", "max_depth")


def add_commands(subparsers: Any) -> None:
    add = _parser(subparsers, "inspect", "show a saved graph with its shapes", _inspect)
    add("--summary", action="store_true", help="leave out the list of nodes")
    add("--json", action="store_true", help="print inputs, outputs, weights and ops as JSON")
    add("--svg", metavar="FILE", help="also write a picture")

    add = _parser(subparsers, "run", "run a saved graph on arrays from files", _run)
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


def _parser(subparsers: Any, name: str, summary: str, run: Any) -> Any:
    parser = subparsers.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)
    parser.add_argument("file", metavar="FILE", help="a file from co.save, or an .onnx model")
    parser.add_argument(
        "--ops",
        action="append",
        default=[],
        metavar="TARGET",
        help="a module or a .py file that registers ops which the graph uses",
    )
    limits = parser.add_argument_group("limits on the file, as in co.load")
    for limit in _LIMITS:
        limits.add_argument(f"--{limit.replace('_', '-')}", type=int, metavar="N")
    return parser.add_argument


def _load(arguments: argparse.Namespace) -> Graph:
    import customops as co

    if arguments.ops:
        from ..checks import targets

        targets.resolve(arguments.ops)
    if Path(arguments.file).suffix.lower() == ".onnx":
        return co.from_onnx(arguments.file)
    limits = {k: getattr(arguments, k) for k in _LIMITS if getattr(arguments, k) is not None}
    try:
        return co.load(arguments.file, **limits)
    except co.UnknownOpError as error:
        error.add_note("Name the module or the .py file that registers it with --ops.")
        raise


def _inspect(arguments: argparse.Namespace) -> None:
    from ..graph import text

    graph = _load(arguments)
    if arguments.svg:
        Path(arguments.svg).write_text(graph._repr_svg_(), encoding="utf-8")
    ops = collections.Counter(node.op_name for node in graph.nodes if node.op is not None)
    if arguments.json:
        parts = {
            "inputs": [_entry(v.name, v) for v in graph.input_values],
            "outputs": [_entry(v.name, v) for v in graph.output_values],
            "weights": [_entry(*item) for item in graph.weights.items()],
            "state": [_entry(*item) for item in graph._variables.items()],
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
    if graph._variables:
        print(f"state: {', '.join(map(text.quoted, graph._variables))}")


def _entry(name: str, value: Any) -> dict[str, Any]:
    shape = [s if type(s) is int else None if s.is_unknown else str(s) for s in value.shape]
    return {"name": name, "dtype": value.dtype.name, "shape": shape}


def _run(arguments: argparse.Namespace) -> None:
    from ..graph import archives, text

    graph, target = _load(arguments), arguments.output
    names: list[str] = []
    for i, value in enumerate(graph.output_values):
        name = value.name if value.name and value.name not in names else f"output_{i}"
        while name in names or (name != value.name and name in graph):
            name += "_"
        names.append(name)
    single = target is not None and Path(target).suffix.lower() == ".npy"
    if single and len(names) != 1:
        raise InputError(f"the graph has {count(len(names), 'output')}, so write a .npz file.")

    inputs = _inputs(graph, arguments.input)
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


def _inputs(graph: Graph, assignments: list[str]) -> list[Array]:
    names = [value.name or str(i) for i, value in enumerate(graph.input_values)]
    places = {str(i): i for i in range(len(names))} | {name: i for i, name in enumerate(names)}
    given: dict[int, Array] = {}
    for assignment in assignments:
        for name, array in _named_arrays(assignment, names):
            if name not in places:
                raise InputError(f"the graph has no input {name!r}. Its inputs are {names}.")
            if places[name] in given:
                raise InputError(f"the input {name!r} is given twice.")
            given[places[name]] = array
    if missing := [name for i, name in enumerate(names) if i not in given]:
        raise InputError(f"no value for {missing}. Give each input as --input NAME=FILE.npy.")
    return [given[i] for i in range(len(names))]


def _named_arrays(assignment: str, names: list[str]) -> list[tuple[str, Array]]:
    """What one --input gives. A name and a path may both hold an equals sign."""
    name = max((n for n in names if assignment.startswith(f"{n}=")), key=len, default=None)
    if name is None and "=" in assignment and not Path(assignment).exists():
        name = assignment.partition("=")[0]
    path = Path(assignment if name is None else assignment[len(name) + 1 :]).expanduser()
    with path.open("rb") as file:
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
