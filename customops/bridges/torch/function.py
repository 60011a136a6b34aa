"""`to_torch`: from what a PyTorch user passes to what an op takes, and back."""

# mypy: allow-untyped-calls

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ...core.arrays import as_array
from ...core.calling import hooks
from ...core.errors import InputError, UnsupportedError, op_error
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from .. import calls
from ..graphs import Inlined
from . import advice, autograd, eager, internals, operators, saving
from .tensors import NUMPY_DTYPES, TORCH_DTYPES, device_of, infer

__all__ = ["Bridged"]

_is_compiling = torch.compiler.is_dynamo_compiling
_SYMBOLIC = {torch.SymInt: 0, torch.SymFloat: 0.0}


class Bridged(torch.nn.Module):
    """An op, a graph or a function as a module. Its parameters, if any, are a graph's weights."""

    native = False
    _weight_names: tuple[str, ...] = ()

    def __init__(self, target: Any, native: bool = False, parameters: Any = False) -> None:
        super().__init__()
        self.op, self.native = calls.as_op(target, "to_torch"), bool(native)
        if parameters:
            weights = _chosen_weights(self.op, parameters)
            self._weight_names = tuple(weights)
            for name, array in weights.items():
                self.register_parameter(self._free(name), torch.nn.Parameter(torch.tensor(array)))
        self._connect()

    def _free(self, name: str) -> str:
        """A name that a parameter can have."""
        name = name.replace(".", "_")
        return self._free(f"{name}_") if hasattr(self, name) else name

    def _connect(self) -> None:
        self._handle = operators.handle_of(self.op)
        self._key = self._handle.key
        self._callers = eager.Caller(self.op, False), eager.Caller(self.op, True)
        self._is_short = not (self.native or self._weight_names)
        self._parameter_names = tuple(self._parameters)[: len(self._weight_names)]
        if type(self) is Bridged:
            self.__class__ = _with_code_of_its_own(self._key, self.native)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        if not (_is_compiling() or named) and self._is_short and internals.is_plain_call(self):
            for x in inputs:
                if type(x) not in eager.PLAIN:
                    break
            else:
                try:
                    return eager.apply(self._callers[torch.is_grad_enabled()], *inputs)
                except eager.NeedsConverting:
                    pass
        return super().__call__(*inputs, **named)

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        if self._weight_names:
            own = [getattr(self, name) for name in self._parameter_names]
            weights = dict(zip(self._weight_names, own, strict=True))
            named["weights"] = {**weights, **named.get("weights", {})}
        if _is_compiling():
            return _in_graph(self._key, self.native, *inputs, **named)
        if self.native:
            if torch.jit.is_tracing():  # type: ignore[attr-defined]
                raise UnsupportedError("torch.jit cannot trace a native op. Use torch.export.")
            return _call(calls.current(self.op), inputs, named, saving.apply, True)
        return _call(self.op, inputs, named, self._apply_to, False)

    def _apply_to(self, op: UserFunction, tensors: Sequence[torch.Tensor]) -> Any:
        """Inputs that had to be converted can still take the short way."""
        plain = op is self.op and all(type(x) in eager.PLAIN for x in tensors)
        if plain and internals.only_autograd_is_watching():
            with contextlib.suppress(eager.NeedsConverting):
                return hooks.as_tuple(eager.apply(self._callers[torch.is_grad_enabled()], *tensors))
        return autograd.apply(op, tensors)

    def extra_repr(self) -> str:
        return repr(calls.subject(self.op)) + ", native=True" * self.native

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return blank, (), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {k: v for k, v in state.items() if k not in ("_handle", "_key", "_callers")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._connect()


def blank() -> Bridged:
    """What a pickle fills with a module's state."""
    return Bridged.__new__(Bridged)


@functools.lru_cache(maxsize=512)
def _with_code_of_its_own(key: str, native: bool) -> type[Bridged]:
    """Dynamo compiles one code object eight times at most, so different ops must not share one."""

    def copied(f: Any) -> Any:
        return types.FunctionType(f.__code__.replace(), f.__globals__, None, None, f.__closure__)

    methods = {name: copied(vars(Bridged)[name]) for name in ("__call__", "forward")}
    return type("Bridged", (Bridged,), {**methods, "__module__": __name__})


def _chosen_weights(op: UserFunction, parameters: Any) -> dict[str, Any]:
    if not isinstance(op, Inlined):
        raise InputError("to_torch: parameters= is for a Graph, whose weights become parameters.")
    weights = op.op.graph.weights
    names = (
        weights if parameters is True else [parameters] if type(parameters) is str else parameters
    )
    if unknown := [name for name in names if name not in weights]:
        raise InputError(
            f"to_torch: the graph has no weight {unknown[0]!r}. It has {list(weights)}."
        )
    return {name: weights[name] for name in names}


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(key: str, native: bool, /, *inputs: Any, **named: Any) -> Any:
    """Dynamo records this call without looking inside, and AOTAutograd traces through it."""
    op = operators.find(key).op
    if native:
        return _call(calls.current(op), inputs, named, saving.apply, True)
    return _call(op, inputs, named, autograd.apply, False)


def _call(
    op: UserFunction,
    inputs: tuple[Any, ...],
    named: dict[str, Any],
    apply: Callable[..., Any],
    native: bool,
) -> Any:
    op, arguments = calls.with_arguments(op, inputs, named)
    given = [_checked(op, i, x) for i, x in enumerate(arguments)]
    arrays = [x for x in given if isinstance(x, torch.Tensor)]
    device = device_of(arrays)
    autocast = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(
        device.type
    )
    widens = autocast or (native and not isinstance(op, Inlined))
    dtypes = calls.input_dtypes(op, [_promotes_as(x, widens) for x in given])
    tensors = [
        x.to(dtype)
        if isinstance(x, torch.Tensor)
        else torch.full((), x, dtype=dtype, device=device)
        for x, dtype in zip(given, map(TORCH_DTYPES.__getitem__, dtypes), strict=True)
    ]
    several = type(infer(op, tensors)[0]) is tuple
    if native:
        advice.on_export(op, tensors)
    elif device.type not in ("cpu", "meta"):
        advice.on_copy(op, tensors)
    outputs = apply(op, tensors)
    floats = {x.dtype for x in arrays if autograd.is_floating(x)}
    small = floats.pop() if len(floats) == 1 else torch.float32
    if not autocast and (small not in NUMPY_DTYPES or (widens and small == torch.float16)):
        outputs = [y.to(small) if y.dtype == torch.float32 else y for y in outputs]
    return tuple(outputs) if several else outputs[0]


def _checked(op: UserFunction, index: int, value: Any) -> Any:
    if type(value) in (int, float, complex, *_SYMBOLIC):
        return value
    try:
        if not isinstance(value, torch.Tensor):
            return torch.tensor(np.ascontiguousarray(array := as_array(value)).reshape(array.shape))
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            raise InputError("is a sparse, nested or quantized tensor. Make it a dense one first.")
        if value.dtype not in NUMPY_DTYPES and not value.is_floating_point():
            raise InputError(f"has dtype {value.dtype}, which NumPy lacks.")
    except InputError as error:
        raise op_error(InputError, op, "", f"{settings_of(op).describe(index)} {error}") from None
    return value


def _promotes_as(value: Any, widens: bool) -> Any:
    """A dtype that NumPy has, or a Python scalar."""
    if not isinstance(value, torch.Tensor):
        return _SYMBOLIC.get(type(value), value)
    if value.dtype not in NUMPY_DTYPES or (widens and value.dtype == torch.float16):
        return np.dtype(np.float32)
    return NUMPY_DTYPES[value.dtype]
