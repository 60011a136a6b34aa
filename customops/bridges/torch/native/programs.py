"""A flattened graph, run on PyTorch tensors by calling the lowering of each node."""

# mypy: allow-untyped-calls

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ....core import dims
from ....core.arrays import Array, distinct
from ....core.catalog.lowerings import lowering, lowering_of
from ....core.errors import CustomOpsError, locate
from ....core.op.function import UserFunction
from ....core.op.immutable import attributes_of
from ....graph import Graph
from ....graph.ir.nodes import Node
from ... import editions
from .. import internals
from ..tensors import TORCH_DTYPES, device_of, evaluate, fixed_specs, spec_of
from .flattening import flattened

Tensors = Sequence[torch.Tensor]
lowers = functools.partial(lowering, "torch")


class Result(NamedTuple):
    """What a lowering has to give. A size that depends on the data is None."""

    shape: tuple[Any, ...]
    dtype: torch.dtype
    device: torch.device

    def cast(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return [x if x.dtype == self.dtype else x.to(self.dtype) for x in tensors]

    def zeros(self) -> torch.Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


def constant(data: Array, device: torch.device) -> torch.Tensor:
    """An array as a tensor. A single number is made on the device, and `number` can read it."""
    part, dtype = distinct(np.asarray(data)), TORCH_DTYPES[np.asarray(data).dtype]
    if part.size == 1:
        tensor = torch.full((), part.item(), dtype=dtype, device=device)
    else:
        tensor = torch.tensor(np.array(part, order="C"), device=device)
    tensor = tensor.expand(np.shape(data))
    tensor.customops_data = part  # type: ignore[attr-defined]
    return tensor


def number(tensor: torch.Tensor) -> Any:
    """The value of all elements of a graph's constant, or None for any other tensor."""
    part = getattr(tensor, "customops_data", None)
    return part.item() if part is not None and part.size == 1 else None


def contents(tensor: torch.Tensor) -> Array | None:
    """An array that broadcasts to the tensor, or None if only a compiler's later run has one."""
    part = getattr(tensor, "customops_data", None)
    return tensor.numpy(force=True) if part is None and internals.has_data(tensor) else part


class Program:
    """Runs a graph whose ops all have lowerings."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._body = [
            (node, node.op and lowering_of("torch", node.op), node.values, graph.last_uses[node])
            for node in graph.nodes[len(graph.input_values) :]
            if node.kind != "constant"
        ]
        self._on_device: dict[torch.device, dict[Any, Any]] = {}
        """The constants, and the Result of each node whose sizes are fixed."""

    def _prepared(self, device: torch.device) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for node in self.graph.nodes:
            if node.kind == "constant":
                found[node.values[0]] = constant(node.data, device)
            elif node.op is not None and node.static:
                found[node] = _results(node, {}, device)
        return found

    def __call__(self, tensors: Tensors, sizes: dict[str, Any], own: int = 0) -> list[torch.Tensor]:
        """The outputs, of which the first `own` share memory with no input and no other."""
        device, real = device_of(tensors), all(map(internals.has_data, tensors))
        if not real:  # what a tracer makes is good for its own trace alone
            prepared = self._prepared(device)
        elif (prepared := self._on_device.get(device)) is None:  # type: ignore[assignment]
            prepared = self._on_device[device] = self._prepared(device)
        tensors = [internals.stored(x if x.device == device else x.to(device)) for x in tensors]
        values = prepared | dict(zip(self.graph.input_values, tensors, strict=True))
        with _without_autocast(device):
            for node, lower, made, dying in self._body:
                values.update(zip(made, _run(node, lower, values, sizes, device), strict=True))
                for value in dying:
                    del values[value]
        outputs = [values[value] for value in self.graph.output_values]
        held = [*tensors, *(x for x in prepared.values() if isinstance(x, torch.Tensor))]
        for i, y in enumerate(outputs[:own]):
            outputs[i] = _unshared(y, held) if real else y.clone()
            held.append(outputs[i])
        return outputs


def _without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def _unshared(y: torch.Tensor, others: Tensors) -> torch.Tensor:
    memory = y.untyped_storage()
    whole = memory.nbytes() == y.numel() * y.element_size() and not (y.is_conj() or y.is_neg())
    if not whole or any(memory.data_ptr() == x.untyped_storage().data_ptr() for x in others):
        return y.clone()
    return y if internals.base(y) is None else y.detach()


def _results(node: Node, sizes: dict[str, Any], device: torch.device) -> Any:
    results = tuple(
        Result(tuple([evaluate(n, sizes) for n in spec.shape]), TORCH_DTYPES[spec.dtype], device)
        for spec in node.specs
    )
    return results if node.several else results[0]


def _run(node: Node, lower: Any, values: dict[Any, Any], sizes: Any, device: torch.device) -> Any:
    if node.op is None:
        dtype = TORCH_DTYPES[node.specs[0].dtype]
        return [torch.full((), evaluate(node.data, sizes), dtype=dtype, device=device)]
    op = _with_sizes(node.op, sizes) if node.sizes else node.op
    out = values.get(node) or _results(node, sizes, device)
    try:
        result = lower(op, out, *[values[arg] for arg in node.args])
    except Exception as error:
        locate(error, node.op, "forward")
        raise
    pairs = zip(result, out, strict=True) if node.several else [(result, out)]
    outputs = [y if y.dtype == like.dtype else y.to(like.dtype) for y, like in pairs]
    if node.measures:
        for spec, y in zip(node.specs, outputs, strict=True):
            found = zip(spec.shape, y.shape, strict=True)
            sizes.update({n.name: size for n, size in found if getattr(n, "name", None)})
    return outputs


def _with_sizes(op: UserFunction, sizes: dict[str, Any]) -> UserFunction:
    """A copy of an op for its lowering, with PyTorch's sizes in the place of named ones."""

    def replaced(value: Any) -> Any:
        if isinstance(value, slice):
            return slice(*replaced((value.start, value.stop, value.step)))
        if type(value) in (tuple, list):
            return tuple(map(replaced, value))
        return evaluate(value, sizes) if isinstance(value, dims.Dim) else value

    sized = object.__new__(type(op))
    vars(sized).update(vars(op), **{k: replaced(v) for k, v in attributes_of(op).items()})
    return sized


@functools.lru_cache(maxsize=512)
def _built(edition: int, build: Callable[..., Sequence[Graph]], *key: Any) -> Any:
    """The programs, or the error that prevents them."""
    try:
        return tuple(map(Program, build(*key)))
    except (CustomOpsError, TypeError, ValueError) as error:
        return error


def programs(build: Any, op: UserFunction, tensors: Tensors, *more: Any) -> tuple[Any, Any]:
    """The programs of `build(op, specs, *more)`, and the symbolic size behind each name in them.

    If the hooks need numbers for sizes, reading them makes PyTorch compile for those alone.
    """
    sizes: dict[str, Any] = {}

    def built(specs: Any) -> Any:
        return editions.up_to_date(op, lambda edition: _built(edition, build, op, specs, *more))

    found = built(tuple([spec_of(x, sizes) for x in tensors]))
    if sizes and isinstance(found, Exception):
        found, sizes = built(fixed_specs(tensors)), {}
    if isinstance(found, Exception):
        raise copy.copy(found).with_traceback(found.__traceback__) from found.__cause__
    return found, sizes


def run(op: UserFunction, tensors: Tensors) -> tuple[torch.Tensor, ...]:
    """Apply an op, below autograd."""
    (program,), sizes = programs(flattened, op, tensors)
    return tuple(program(tensors, sizes, len(program.graph.output_values)))
