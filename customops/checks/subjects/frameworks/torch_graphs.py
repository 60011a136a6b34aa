"""Running and reading the graphs of PyTorch's autograd."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from ....core.errors import NotDifferentiableError


def gradients_of(
    outputs: Sequence[torch.Tensor],
    leaves: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor],
    missing: float = 0,
    **options: bool,
) -> list[torch.Tensor]:
    """The gradient for each leaf, or `missing` if none reaches it. No other `.grad` changes."""
    ys = [y for y in outputs if y.requires_grad]
    gs = [g for y, g in zip(outputs, seeds, strict=True) if y.requires_grad]
    found: Sequence[torch.Tensor | None] = [None] * len(leaves)
    try:
        if ys:
            found = torch.autograd.grad(ys, leaves, gs, allow_unused=True, **options)
    except RuntimeError as error:
        if "use_reentrant" not in str(error):
            raise
        found = _by_accumulating(ys, leaves, gs, options)
    return [
        torch.full_like(x, missing) if g is None else g.to_dense()
        for x, g in zip(leaves, found, strict=True)
    ]


def _by_accumulating(ys: Any, leaves: Any, gs: Any, options: Any) -> list[torch.Tensor | None]:
    """A reentrant checkpoint works only under `backward`, which writes to each leaf's `.grad`."""
    reached = {*leaves, *(node.variable for node in _nodes(ys) if hasattr(node, "variable"))}
    before = {x: x.grad for x in reached}
    try:
        for x in reached:
            x.grad = None
        torch.autograd.backward(ys, gs, **options)
        return [x.grad for x in leaves]
    finally:
        for x, grad in before.items():
            x.grad = grad


def refuse_if_opaque(gradients: Sequence[torch.Tensor], seeds: Sequence[torch.Tensor]) -> None:
    """Raise unless autograd has recorded the whole way from the seeds to the gradients.

    Gradients G are linear in the seeds g, so for any u, the derivative of u.G along g is u.G.
    """
    if any(node.name().endswith("Error") for node in _nodes(gradients)):
        raise NotDifferentiableError("backward is marked once_differentiable")
    for gradient in gradients:
        u = gradient.detach().nan_to_num(0, 0, 0).sgn()
        found = gradients_of([gradient], seeds, [u.clone()], retain_graph=True)
        terms = [(a.conj() * g.detach()).real.float() for a, g in zip(found, seeds, strict=True)]
        whole = float(gradient.detach().abs().float().sum())
        rounding = 4 * torch.finfo(u.dtype).eps * sum(float(t.abs().sum()) for t in terms)
        if abs(sum(float(t.sum()) for t in terms) - whole) > 0.02 * whole + rounding + 1e-12:
            raise NotDifferentiableError(
                "autograd cannot see through backward, so a double backward silently leaves "
                "terms out; with @once_differentiable it would raise"
            )


def has_rule_of_its_own(gradients: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> bool:
    """Whether backward has itself applied an autograd.Function."""
    added = set(_nodes(gradients)) - set(_nodes(outputs))
    return any(isinstance(node, BackwardCFunction) for node in added)


def drops_tangents(outputs: Sequence[torch.Tensor]) -> bool:
    """Whether any result came from an operator whose backward torch.library registered."""
    return any(node.name().startswith("GeneratedBackwardFor") for node in _nodes(outputs))


def reads_storage(outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> bool:
    """Whether as_strided was applied to an input, and no autograd.Function took part."""
    given = {x.grad_fn for x in inputs}
    nodes = set(_nodes(outputs)) - given
    return not any(isinstance(node, BackwardCFunction) for node in nodes) and any(
        node.name().startswith("AsStrided") and node.next_functions[0][0] in given for node in nodes
    )


def _nodes(tensors: Sequence[torch.Tensor]) -> Iterator[Any]:
    pending, seen = [x.grad_fn for x in tensors], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            yield node
