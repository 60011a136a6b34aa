"""Telling which framework a call belongs to, without importing one that is not in use."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from .base import NativeSubject
from .nests import leaves_of


def framework_of(f: Any, args: Sequence[Any]) -> str | None:
    """The package whose arrays the arguments hold, or whose module `f` is."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None:
        leaves = [f, *(leaf for _, leaf in leaves_of(args))]
        if any(isinstance(leaf, torch.Tensor | torch.nn.Module) for leaf in leaves):
            return "torch"
    if jax is not None and any(isinstance(x, jax.Array) for x in jax.tree.leaves((f, args))):
        return "jax"
    return None


def subject_for(
    package: str, f: Any, args: Sequence[Any], seed: int, device: Any = None
) -> NativeSubject:
    """With a `device`, NumPy arrays among `args` become the framework's."""
    if package == "jax":
        from .jax_subject import JaxSubject

        return JaxSubject(f, args, seed, device)
    from .torch_subject import TorchSubject

    return TorchSubject(f, args, seed, device)
