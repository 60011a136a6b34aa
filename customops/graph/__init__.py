"""Graphs: symbolic Tensors, control flow, state, editing, compiling and the file format."""

from .building import assign, constant, named, parameter, read_value, trace
from .calls import Call
from .compiled import Compiled, State
from .conditionals import Cond, cond
from .files import load, save
from .graph import Graph
from .nodes import Node, Value
from .scans import Scan, scan

__all__ = [
    "Call",
    "Compiled",
    "Cond",
    "Graph",
    "Node",
    "Scan",
    "State",
    "Value",
    "assign",
    "cond",
    "constant",
    "load",
    "named",
    "parameter",
    "read_value",
    "save",
    "scan",
    "trace",
]
