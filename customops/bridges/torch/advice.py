"""Warnings about calls that work, but not as their author may think."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ...core.errors import CustomOpsError, label
from ...core.op.function import UserFunction
from ...graph.io.text import subgraphs
from .. import calls
from ..graphs import Function
from . import operators
from .native.flattening import flattened, in_two_passes
from .native.programs import programs
from .tensors import spec_of


def _is_called_by_export() -> bool:
    if not torch.compiler.is_compiling():
        return False
    frames = traceback.walk_stack(None)
    return any(frame.f_globals.get("__name__") == "torch.export" for frame, _ in frames)


_is_exporting = getattr(torch.compiler, "is_exporting", _is_called_by_export)  # not in PyTorch 2.6


def on_copy(op: UserFunction, tensors: Sequence[torch.Tensor]) -> None:
    """Say, once for each op, that tensors on an accelerator go through the host."""
    handle = operators.handle_of(op)
    if handle.warned:
        return
    handle.warned = True
    needs_grad = tuple(x.requires_grad for x in tensors)
    try:
        programs(
            *(
                (in_two_passes, op, tensors, needs_grad)
                if any(needs_grad)
                else (flattened, op, tensors)
            )
        )
        fix = "Its hooks can be traced, so co.to_torch(op, native=True) would keep them there."
    except (CustomOpsError, TypeError, ValueError) as error:
        fix = f"It has to, since its hooks cannot be traced. {error}"
    device = next(x.device for x in tensors if not x.is_cpu)
    warnings.warn(
        f"{label(calls.subject(op))} runs on the host: each call copies its tensors from {device} "
        f"and back. {fix}",
        RuntimeWarning,
        stacklevel=2,
    )


def on_export(op: UserFunction, tensors: Sequence[torch.Tensor]) -> None:
    """An exported program holds no rules, so PyTorch would differentiate the formulas in it."""
    if not _is_exporting():
        return
    if isinstance(op, Function):
        op = op.traced([spec_of(x, {}) for x in tensors])
    for inner in _surrogates(calls.subject(op)):
        warnings.warn(
            f"{label(inner)} is exported as the formula in its forward, whose derivative is not "
            "what its backward gives. The values are right, but do not differentiate the program.",
            RuntimeWarning,
            stacklevel=2,
        )


def _surrogates(op: Any) -> Iterator[UserFunction]:
    if op.checks.surrogate:
        yield op
    for _, graph in subgraphs(op):
        for inner in dict.fromkeys(node.op for node in graph.nodes if node.op):
            yield from _surrogates(inner)
