"""Ops and graphs in other frameworks. A framework is imported when its bridge is first used."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..core.errors import MissingExtraError

if TYPE_CHECKING:
    from .onnx import from_onnx, onnx_converter, to_onnx

__all__ = ["from_onnx", "onnx_converter", "to_jax", "to_onnx", "to_torch"]

_ONNX = ("from_onnx", "onnx_converter", "to_onnx")


def to_jax(op: Callable[..., Any], *, native: bool = False) -> Callable[..., Any]:
    """An op, a graph or a function of ops as a function of JAX arrays, under every transform.

    The hooks run on the host, in NumPy. With `native`, they are traced into JAX operations
    instead, which XLA fuses and can run on an accelerator; a hook that cannot be traced raises.
    Either way derivatives come from the op's own rules.
    """
    return _load("jax", "jax.function").bridge(op, native)


def to_torch(
    op: Callable[..., Any], *, native: bool = False, parameters: bool | Iterable[str] = False
) -> Any:
    """An op, a graph or a function of ops as a `torch.nn.Module`.

    It works under autograd, dual tensors, `torch.func` and `torch.compile`, and can be pickled.
    The hooks run on the host, in NumPy. With `native`, they are traced into PyTorch operations on
    the tensors' own device; a hook that cannot be traced raises. With `parameters`, a graph's
    weights, or those of them that are named, become the module's parameters.
    """
    return _load("torch", "torch.function").Bridged(op, native, parameters)


def _load(framework: str, module: str) -> ModuleType:
    _require(framework)
    return importlib.import_module(f"{__name__}.{module}")


def _require(framework: str) -> None:
    try:
        importlib.import_module(framework)
    except ImportError as error:
        target = "." if framework == "jax" else f'".[{framework}]"'
        raise MissingExtraError(
            f"This needs {framework}, which cannot be imported ({error}). "
            f"In a clone of customops, run: pip install {target}",
            name=framework,
        ) from error


def _deferred(name: str) -> Callable[..., Any]:
    """Stands for a function of the ONNX bridge, so that only calling it needs the extra."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return getattr(_load("onnx", "onnx"), name)(*args, **kwargs)

    function.__name__ = function.__qualname__ = name
    return function


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _ONNX:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(_load("onnx", "onnx"), name)
        except ImportError:
            return _deferred(name)
