"""The ways to apply a PyTorch function to tensors: plainly, transformed, or as a reference."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .nests import leaves_of
from .torch_state import Modules, Substituting
from .torch_tensors import is_plain

Tensors = Sequence[torch.Tensor]


class Application(NamedTuple):
    """A function, and how the tensors of a call map to its arguments and its modules."""

    f: Any
    arguments_from: Callable[[Tensors], tuple[Any, ...]]
    arguments: int
    """How many of the tensors are arguments."""
    modules: Modules


def plainly(call: Application, tensors: Tensors) -> list[torch.Tensor]:
    return _tensors_in(call.f(*call.arguments_from(tensors)))


def under_autocast(call: Application, tensors: Tensors) -> list[torch.Tensor]:
    kind = next((x.device.type for x in tensors if not x.is_cpu), "cpu")
    with torch.autocast(kind, torch.bfloat16):
        return plainly(call, tensors)


def under_vmap(call: Application, tensors: Tensors) -> list[torch.Tensor]:
    """The last row of a batch whose other rows hold other values."""
    rows = [
        torch.stack([x.detach() * k if x.is_floating_point() else x for k in (0.9, 0.8)] + [x])
        for x in tensors[: call.arguments]
    ]
    return [y[-1] for y in torch.vmap(lambda *xs: plainly(call, xs), randomness="same")(*rows)]


def as_reference(call: Application, tensors: Tensors) -> list[torch.Tensor]:
    """A module's reference may close over its parameters, take them last, or have its own."""
    args, held = call.arguments_from(tensors), tensors[call.arguments :]
    if not held:
        return plainly(call, tensors)
    others = dict(zip(map(id, call.modules.tensors), held, strict=True))
    own = Modules([("", call.f)])
    if [x.shape for x in own.tensors] == [x.shape for x in held]:
        others |= zip(map(id, own.tensors), held, strict=True)
    pairs = zip(held, call.modules.tensors, strict=True)
    parameters = [x for x, given in pairs if isinstance(given, torch.nn.Parameter)]
    if not _takes(call.f, args) and _takes(call.f, (*args, *parameters)):
        args = (*args, *parameters)
    with Substituting(others):
        return _tensors_in(call.f(*args))


def _takes(f: Any, args: Sequence[Any]) -> bool:
    try:
        inspect.signature(f).bind(*args)
    except (TypeError, ValueError):
        return False
    return True


def _tensors_in(result: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves_of(result) if is_plain(leaf)]
