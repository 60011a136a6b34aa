"""PyTorch's tensors from and to the host's arrays, in any dtype and memory layout."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from ....core.arrays import Array
from ....core.errors import InputError
from ..devices import Device
from .nests import map_leaves

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)
_DTYPES = {np.dtype(BFLOAT16 if n == "bfloat16" else n): getattr(torch, n) for n in _NAMES}


def is_plain(x: Any) -> bool:
    """Whether it is a dense tensor in a dtype that the host has. Any other passes through."""
    return (
        isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and not x.is_nested
        and x.dtype in _DTYPES.values()
    )


def to_host(x: torch.Tensor) -> Array:
    if x.dtype == torch.bfloat16:
        return x.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    return x.numpy(force=True)


def to_tensor(x: Array, device: torch.device) -> torch.Tensor:
    """A tensor with these values, which may share their memory and must not be written to."""
    if isinstance(x, torch.Tensor):
        return x.to(device)
    x = np.require(x, requirements=("C", "W"))
    if x.dtype == BFLOAT16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(x).to(device)


def have_same_values(a: torch.Tensor, b: torch.Tensor) -> bool:
    """By content, since a kernel's stores leave PyTorch's version counter as it is."""
    return a.shape == b.shape and (a.equal(b) or bool(((a == b) | (a.isnan() & b.isnan())).all()))


def private_copy(x: torch.Tensor, like: Array = None) -> torch.Tensor:
    """A copy that passes gradients on to `x`, and lies in memory as the array `like` does."""
    if isinstance(like, np.ndarray) and like.size:
        base = like.base if isinstance(like.base, np.ndarray) else like
        offset = (like.ctypes.data - base.ctypes.data) // like.itemsize if base is not like else 0
        if offset or not like.flags.c_contiguous:
            strides = tuple(abs(stride) // like.itemsize for stride in like.strides)
            return in_layout(x, strides, max(offset, 0))
    return x.clone(memory_format=torch.contiguous_format)


def in_layout(x: torch.Tensor, strides: tuple[int, ...], offset: int = 0) -> torch.Tensor:
    return _InLayout.apply(x, strides, offset)


class _InLayout(torch.autograd.Function):
    """The buffer is so large that a kernel which ignores strides stays inside it."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, strides: tuple[int, ...], offset: int) -> torch.Tensor:
        span = sum(size * stride for size, stride in zip(x.shape, strides, strict=True))
        view = x.new_ones(offset + span + x.numel()).as_strided(x.shape, strides, offset)
        distinct = tuple(slice(None if stride else 1) for stride in strides)
        view[distinct] = x[distinct]
        return view.detach()

    @staticmethod
    def backward(ctx: Any, g: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return g, None, None


class TorchDevice(Device):
    xp = torch

    def __init__(self, device: torch.device) -> None:
        self._device, self.has_tf32 = device, device.type != "cpu"

    def put(self, x: Array) -> Array:
        return to_tensor(x, self._device)

    def get(self, x: Array) -> Array:
        return to_host(x)

    def cast(self, x: Array, dtype: np.dtype[Any]) -> Array:
        return x.to(self._device, _DTYPES[np.dtype(dtype)])

    def uniform(self, rng: np.random.Generator, size: int) -> Array:
        generator = torch.Generator(self._device).manual_seed(int(rng.integers(2**31)))
        return torch.rand(size, generator=generator, device=self._device, dtype=torch.float32)


def usable_device(name: Any) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"from_torch: the device {name!r} cannot be used: {reason}") from None


def on_device(args: Sequence[Any], device: torch.device) -> Any:
    """Nested arguments with their arrays and tensors as tensors on a device."""

    def placed(_: str, x: Any) -> Any:
        if isinstance(x, np.ndarray | np.generic):
            return to_tensor(np.asarray(x), device)
        return x.detach().to(device).requires_grad_(x.requires_grad) if is_plain(x) else x

    return map_leaves(placed, tuple(args))
