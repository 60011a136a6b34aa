"""`save` and `load`. The format is described in docs/file-format.md."""

from __future__ import annotations

import os
from typing import IO, Any

from ..core.errors import InputError
from .graph import Graph

__all__ = ["load", "save"]

File = str | os.PathLike[str] | IO[bytes]


def save(graph: Graph, file: File) -> None:
    """Write a graph to a path or a binary file. If that fails, a file at the path stays whole."""
    from .io import archives

    if not isinstance(graph, Graph):
        raise InputError(f"save: expected (graph, file), got a {type(graph).__name__} first.")
    if _is_path(file, "save", "write"):
        with archives.replacing(file) as stream:
            archives.write(graph, stream)
    else:
        archives.write(graph, file)  # type: ignore[arg-type]


def load(
    file: File,
    *,
    max_bytes: int = 8 << 30,
    max_json_bytes: int = 256 << 20,
    max_depth: int = 200,
) -> Graph:
    """Read a graph from a path or a binary file. Ops come from the registry; no code is run.

    A file is refused if it unpacks to more than `max_bytes`, if its JSON alone is larger than
    `max_json_bytes`, or if that nests deeper than `max_depth`.
    """
    from .io import archives

    limits = archives.Limits(max_bytes, max_json_bytes, max_depth)
    for name, limit in limits._asdict().items():
        if not isinstance(limit, int | float) or not limit >= 0:
            raise InputError(f"load: {name} must be a number of at least 0, got {limit!r}.")
    if _is_path(file, "load", "read"):
        with open(file, "rb") as stream:  # type: ignore[arg-type]
            return archives.read(stream, os.fsdecode(file), limits, Graph)  # type: ignore[arg-type]
    return archives.read(file, "the file", limits, Graph)  # type: ignore[arg-type]


def _is_path(file: Any, function: str, method: str) -> bool:
    if isinstance(file, str | os.PathLike):
        return True
    if not hasattr(file, method) or hasattr(file, "encoding"):
        got = type(file).__name__
        raise InputError(f"{function}: expected a path or a file in binary mode, got {got}.")
    return False
