"""Graphs: symbolic Tensors, control flow, state, editing, compiling and the file format."""

import sys

from ..core.moved import keep_paths
from . import graph
from .building import assign, constant, named, parameter, read_value, trace
from .control.calls import Call
from .control.checkpoints import Checkpoint, checkpoint
from .control.closures import closure
from .control.conditionals import Cond, cond
from .control.loops import While, while_loop
from .control.scans import Scan, scan
from .explaining import explain
from .files import load, save
from .graph import Graph
from .ir.nodes import Node, Value
from .runtime.compiled import Compiled, State
from .tracing import selections as _selections  # noqa: F401

__all__ = [
    "Call",
    "Checkpoint",
    "Compiled",
    "Cond",
    "Graph",
    "Node",
    "Scan",
    "State",
    "Value",
    "While",
    "assign",
    "checkpoint",
    "closure",
    "cond",
    "constant",
    "explain",
    "load",
    "named",
    "parameter",
    "read_value",
    "save",
    "scan",
    "trace",
    "while_loop",
]

keep_paths(__name__, {"control": "calls conditionals scans", "runtime": "compiled"})
sys.modules[f"{__name__}.description"] = graph  # for its `rebuild`
