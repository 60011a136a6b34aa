"""Every use of PyTorch's private API. If a part is gone, the answer is the slow but safe one."""

# mypy: allow-untyped-calls

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from ...core.errors import UnsupportedError


def _find(path: str, fallback: Any) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        return fallback


_transforms_active = _find("_C._are_functorch_transforms_active", lambda: True)
_dispatch_modes = _find("_C._len_torch_dispatch_stack", lambda: 1)
_has_storage = _find("_C._has_storage", lambda tensor: False)
_global_hooks = [
    _find(f"nn.modules.module._global_{kind}_hooks", True)
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]
_level = vars(forward_ad).get
_set_forward_mode = _find("autograd.forward_ad._set_fwd_grad_enabled", None)

graph_is_retained: Callable[[], bool] = _find(
    "_C._autograd._get_current_graph_task_keep_graph", lambda: False
)
"""Whether the backward pass that is running was asked to `retain_graph`."""


def only_autograd_is_watching() -> bool:
    """Whether no `torch.func` transform, tracer or level of dual tensors is active."""
    return not (_transforms_active() or _dispatch_modes() or _level("_current_level", 0) >= 0)


def is_plain_call(module: Any) -> bool:
    """Whether only autograd is watching, and no hook expects to see a module called."""
    try:
        return not (
            _transforms_active()
            or _dispatch_modes()
            or _level("_current_level", 0) >= 0
            or module._compiled_call_impl
            or module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or any(_global_hooks)
        )
    except AttributeError:
        return False


def has_dual_level() -> bool:
    return _level("_current_level", 0) >= 0


def forward_mode_enabled() -> contextlib.AbstractContextManager[Any]:
    """Lets an enclosing `torch.func.jvp` see what a `jvp` rule computes. PyTorch hides it."""
    if _set_forward_mode is None:
        raise UnsupportedError("Forward mode through an op does not work with this PyTorch.")
    return _set_forward_mode(True)


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without the Python wrappers that PyTorch puts around both passes."""
    if hasattr(node := getattr(function, "_backward_cls", None), "apply"):
        node.apply = function.backward  # type: ignore[union-attr]
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


def tangent(tensor: torch.Tensor) -> torch.Tensor | None:
    """A dual tensor's tangent. Under `vmap` it cannot be seen until the batch is unwrapped."""
    try:
        return forward_ad.unpack_dual(tensor).tangent
    except RuntimeError:
        return None


def has_data(tensor: torch.Tensor) -> bool:
    """Whether a tensor is an ordinary one with memory, and no tracer records what is done to it."""
    return not _dispatch_modes() and _is_ordinary(tensor)


def may_be_read(tensor: torch.Tensor) -> bool:
    """The same, but also under a mode that only looks on, as a counter of operations does."""
    return _is_ordinary(tensor) and get_proxy_mode() is None


def _is_ordinary(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    return plain and _has_storage(tensor)


def only_shapes_matter(tensor: torch.Tensor) -> bool:
    """Whether a tensor has no values, and nothing records what is done to it for a later run."""
    mode = getattr(tensor, "fake_mode", None)
    is_bare = tensor.is_meta if mode is None else mode.shape_env is None
    return is_bare and get_proxy_mode() is None


def base(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor of which this one is a view."""
    return tensor._base


def under_a_transform() -> bool:
    """Whether a `torch.func` transform or a level of dual tensors is active."""
    return _transforms_active() or has_dual_level()


def is_no_weight(tensor: torch.Tensor) -> bool:
    """Whether a tensor is neither a parameter nor a view, so that nobody will resize its memory."""
    return type(tensor) is torch.Tensor and tensor._base is None


def stored(x: torch.Tensor) -> torch.Tensor:
    """Forward mode has zeros without any memory. This gives them some."""
    return torch.zeros(x.shape, dtype=x.dtype, device=x.device) if x._is_zerotensor() else x


def while_loop(test: Any, body: Any, carry: Any, constants: Any) -> Any:
    """A loop as one node of what is being traced. `torch.while_loop` would start Dynamo anew."""
    return torch.ops.higher_order.while_loop(test, body, carry, constants)


def cond(*arguments: Any) -> Any:
    """The same for `torch.cond`."""
    return torch.ops.higher_order.cond(*arguments)
