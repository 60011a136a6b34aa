"""The PyTorch operator that runs an op on the host. Compilers and tracers see it as one node.

Its first argument is a key that names the op. There is one operator for each count of inputs and
outputs, because PyTorch's fallback for batched gradients does not take lists of tensors.
"""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import secrets
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...core import dims
from ...core.calling import hooks
from ...core.calling.context import Types
from ...core.errors import UnknownOpError, hook_error
from ...core.op.function import UserFunction
from ...core.spec import Spec
from .. import calls, states
from .digests import digest
from .tensors import device_of, infer, output_types, spec_of, to_array, to_tensors

Specs = tuple[Spec, ...]


class Handle:
    """Keeps an op findable by a string, which is all that a compiled graph can hold."""

    def __init__(self, op: UserFunction) -> None:
        self.op = op
        self.key = f"{type(calls.subject(op)).__name__}_{digest(op)}"
        """The same in another process, so that PyTorch's cache of compiled code serves it."""
        if self.key in _handles:
            self.key += secrets.token_hex(8)
        self.warned = False
        self.promises: dict[Specs, Specs] = {}
        """The outputs that compilers were told of, by inputs with symbolic sizes."""
        self.output_specs = functools.lru_cache(maxsize=64)(self._output_specs)
        _handles[self.key] = self

    def _output_specs(self, types: Types) -> Specs:
        inputs = tuple([Spec(*pair) for pair in types])
        outputs = calls.output_specs(self.op, inputs)
        self._check_promises(inputs, outputs)
        return outputs

    def _check_promises(self, inputs: Specs, outputs: Specs) -> None:
        """Raise if `infer_outputs` answers otherwise for numbers than it did for their names."""
        for named, promised in list(self.promises.items()):
            if (sizes := _sizes(named, inputs)) is None:
                continue
            for spec, actual in zip(promised, outputs, strict=True):
                shape = tuple([dims.substitute(size, sizes) for size in spec.shape])
                if not dims.compatible(shape, actual.shape):
                    message = (
                        f"it gives shape {actual.shape} here, but gave {spec.shape} for symbolic "
                        "sizes, which equal no number. Do not branch on a size with ==, or "
                        "compile with dynamic=False."
                    )
                    raise hook_error(calls.subject(self.op), "infer_outputs", message, "shape")


def _sizes(named: Specs, given: Specs) -> dict[str, int] | None:
    """The value of each name, if `given` is an instance of `named`."""
    if [(s.ndim, s.dtype) for s in named] != [(s.ndim, s.dtype) for s in given]:
        return None
    sizes: dict[str, int] = {}
    for pattern, spec in zip(named, given, strict=True):
        for size, value in zip(pattern.shape, spec.shape, strict=True):
            # PyTorch compiles separately for sizes 0 and 1.
            if type(size) is not int and value > 1:
                size = sizes.setdefault(str(size), value)
            if size != value:
                return None
    return sizes


_handles: weakref.WeakValueDictionary[str, Handle] = weakref.WeakValueDictionary()
_compiled: set[Handle] = set()
"""The ops that a compiled graph may name at any later time."""
_library = torch.library.Library("customops", "FRAGMENT")
_operators: dict[tuple[int, int], Any] = {}
_lock = threading.Lock()

handle_of = functools.lru_cache(maxsize=512)(Handle)


def find(key: str) -> Handle:
    if (handle := _handles.get(key)) is None:
        raise UnknownOpError(
            f"A traced PyTorch program calls the op {key}, which lived in another process. "
            "Pickle the module itself, and compile or export it again."
        )
    return handle


def execute(
    op: UserFunction, tensors: Sequence[torch.Tensor], rules: Callable[[Any], None]
) -> tuple[torch.Tensor, ...]:
    """Apply an op, below autograd. `rules` gets each new operator, to make it differentiable."""
    arity = len(tensors), len(output_types(op, tensors))
    with _lock:
        if arity not in _operators:
            _operators[arity] = _define(*arity)
            rules(_operators[arity])
    handle = handle_of(op)
    outputs = _operators[arity](handle.key, *tensors)
    return tuple(outputs) if arity[1] > 1 else (outputs,)


def _define(inputs: int, outputs: int) -> Any:
    name = f"call_{inputs}_{outputs}"
    arguments = ", ".join(["str key", *(f"Tensor x{i}" for i in range(inputs))])
    schema = f"{name}({arguments}) -> ({', '.join(['Tensor'] * outputs)})"
    wanted = "flexible_layout", "cudagraph_unsafe", "pt2_compliant_tag"  # 2.6 lacks the second
    tags = [getattr(torch.Tag, tag) for tag in wanted if hasattr(torch.Tag, tag)]
    _library.define(schema, tags=tags)
    _library.impl(name, _on_host, "CompositeExplicitAutograd")
    torch.library.register_fake(f"customops::{name}", _without_data, lib=_library)
    return getattr(torch.ops.customops, name).default


def _on_host(key: str, *tensors: torch.Tensor) -> Any:
    handle = find(key)
    op, inputs = handle.op, list(map(to_array, tensors))
    arrays = calls.run(op, inputs, handle.output_specs(tuple([(x.shape, x.dtype) for x in inputs])))
    outputs = to_tensors(arrays)
    if (device := device_of(tensors)).type != "cpu":
        outputs = [y.to(device) for y in outputs]
    if calls.gives_tickets(op):
        states.release_with(outputs[-1].untyped_storage(), arrays[-1])
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _without_data(key: str, *tensors: torch.Tensor) -> Any:
    handle = find(key)
    _compiled.add(handle)
    inferred, sizes = infer(handle.op, tensors)
    if sizes:
        handle.promises[tuple([spec_of(x, {}) for x in tensors])] = hooks.as_tuple(inferred)
        handle.output_specs.cache_clear()
    outputs = [
        torch.empty(
            [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in shape],
            dtype=dtype,
            device=device_of(tensors),
        )
        for shape, dtype in output_types(handle.op, tensors)
    ]
    return tuple(outputs) if len(outputs) > 1 else outputs[0]
