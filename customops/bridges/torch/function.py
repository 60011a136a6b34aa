"""`to_torch`: from what a PyTorch user passes to what an op takes, and back."""

# mypy: allow-untyped-calls

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ...core.arrays import as_array
from ...core.calling import hooks
from ...core.errors import InputError, op_error
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from .. import calls
from . import autograd, eager, internals, operators
from .tensors import NUMPY_DTYPES, TORCH_DTYPES, device_of, infer

__all__ = ["Bridged"]

_is_compiling = torch.compiler.is_dynamo_compiling
_SYMBOLIC = {torch.SymInt: 0, torch.SymFloat: 0.0}


class Bridged(torch.nn.Module):
    """An op or a graph as a module without parameters."""

    def __init__(self, target: Any) -> None:
        super().__init__()
        self.op = calls.as_op(target, "to_torch")
        self._connect()

    def _connect(self) -> None:
        self._handle = operators.handle_of(self.op)
        self._key = self._handle.key
        self._callers = eager.Caller(self.op, False), eager.Caller(self.op, True)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        if not (_is_compiling() or named) and internals.is_plain_call(self):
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
        if _is_compiling():
            return _in_graph(self._key, *inputs, **named)
        return _call(self.op, inputs, named, self._apply_to)

    def _apply_to(self, op: UserFunction, tensors: Sequence[torch.Tensor]) -> Any:
        """Inputs that had to be converted can still take the short way."""
        plain = op is self.op and all(type(x) in eager.PLAIN for x in tensors)
        if plain and internals.only_autograd_is_watching():
            with contextlib.suppress(eager.NeedsConverting):
                return hooks.as_tuple(eager.apply(self._callers[torch.is_grad_enabled()], *tensors))
        return autograd.apply(op, tensors)

    def extra_repr(self) -> str:
        return repr(calls.subject(self.op))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {k: v for k, v in state.items() if k not in ("_handle", "_key", "_callers")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._connect()


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(key: str, /, *inputs: Any, **named: Any) -> Any:
    """Dynamo records this call without looking inside, and AOTAutograd traces through it."""
    return _call(operators.find(key).op, inputs, named, autograd.apply)


def _call(
    op: UserFunction, inputs: tuple[Any, ...], named: dict[str, Any], apply: Callable[..., Any]
) -> Any:
    op, arguments = calls.with_arguments(op, inputs, named)
    given = [_checked(op, i, x) for i, x in enumerate(arguments)]
    arrays = [x for x in given if isinstance(x, torch.Tensor)]
    device = device_of(arrays)
    autocast = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(
        device.type
    )
    dtypes = calls.input_dtypes(op, [_promotes_as(x, autocast) for x in given])
    tensors = [
        x.to(dtype)
        if isinstance(x, torch.Tensor)
        else torch.full((), x, dtype=dtype, device=device)
        for x, dtype in zip(given, map(TORCH_DTYPES.__getitem__, dtypes), strict=True)
    ]
    several = type(infer(op, tensors)[0]) is tuple
    outputs = apply(op, tensors)
    floats = {x.dtype for x in arrays if autograd.is_floating(x)}
    if not autocast and len(floats) == 1 and (small := floats.pop()) not in NUMPY_DTYPES:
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


def _promotes_as(value: Any, autocast: bool) -> Any:
    """A dtype that NumPy has, or a Python scalar."""
    if not isinstance(value, torch.Tensor):
        return _SYMBOLIC.get(type(value), value)
    if value.dtype not in NUMPY_DTYPES or (autocast and value.dtype == torch.float16):
        return np.dtype(np.float32)
    return NUMPY_DTYPES[value.dtype]
