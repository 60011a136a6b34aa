"""Keeps the elements that a result does not depend on out of its gradient.

Their cotangent is zero, but zero times an infinite or NaN slope is NaN. So beside each cotangent
goes a mask of the *live* elements, those that the result depends on. An op that selects starts a
mask, one that moves elements passes it on, and an elementwise op's gradient is set to zero outside
it. A cotangent that merely has the value zero is live.
"""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from ...core.arrays import Array
from ...core.calling import context
from ...core.calling.context import Context
from ...core.calling.rules import Derivatives
from ...core.errors import HookError, label
from ...core.op.settings import Settings, settings_of
from ...core.tracing.memory import array_under
from ...core.tracing.tensor import Tensor, full, unbroadcast
from .. import derivatives

Slot = int | None
Call = tuple[Context, Sequence[Slot], Any]


class RemovedPointWarning(RuntimeWarning):
    """A NaN was kept out of a gradient at a point that `==` or `!=` singled out."""


def slots_of(outputs: Any) -> Sequence[Slot]:
    return (outputs,) if type(outputs) is int else outputs


class Liveness:
    """The masks of one sweep. A slot with a cotangent and no mask is live throughout."""

    def __init__(self, calls: Iterable[Call], equalities: Sequence[Array]) -> None:
        self.masks: dict[Slot, Array] = {}
        self._equalities = equalities
        self._exposed: set[Slot] = set()
        """The slots whose mask would reach a rule that may make a NaN. No other needs one."""
        for ctx, sources, outputs in calls:
            kind = _kind(ctx)
            if kind == "nonlinear" or (kind and not self._exposed.isdisjoint(sources)):
                self._exposed.update(slot for slot in slots_of(outputs) if slot is not None)

    def note(self, slot: Slot, mask: Array | None, is_first: bool) -> None:
        """Account for one more term of a slot's cotangent."""
        if mask is not None and not is_first:
            mask = self.masks[slot] | mask if slot in self.masks else None
        if (
            mask is None
            or slot not in self._exposed
            or (not isinstance(mask, Tensor) and mask.all())
        ):
            self.masks.pop(slot, None)
        else:
            self.masks[slot] = mask

    def pull(self, call: Call, given: Derivatives) -> tuple[Derivatives, Derivatives]:
        """The gradients of a call's inputs, and their masks."""
        ctx, sources, outputs = call
        op, kind = context.op_of(ctx), _kind(ctx)
        masks = [self.masks.pop(slot, None) for slot in slots_of(outputs)]
        partial = any(mask is not None for mask in masks)
        nothing: Derivatives = [None] * len(sources)
        if kind == "moves":
            gradients = derivatives.pull(op, ctx, given)
            dropping = partial or settings_of(op).traits.selects
            if not dropping or self._exposed.isdisjoint(sources):
                return gradients, nothing
            ones = [
                g if g is None else full(spec, 1) if mask is None else mask.astype(spec.dtype)
                for g, mask, spec in zip(given, masks, context.output_specs(ctx), strict=True)
            ]
            return gradients, [n if n is None else n != 0 for n in derivatives.pull(op, ctx, ones)]
        used = [mask for mask, g in zip(masks, given, strict=True) if g is not None]
        if not kind or any(mask is None for mask in used):
            return derivatives.pull(op, ctx, given), nothing
        live = functools.reduce(operator.or_, used)
        if kind == "linear":
            gradients = derivatives.pull(op, ctx, given)
        else:
            gradients = self._masked(ctx, given, live)
        pairs = zip(sources, ctx.specs, strict=True)
        return gradients, [_any(live, x.shape) if s in self._exposed else None for s, x in pairs]

    def _masked(self, ctx: Context, given: Derivatives, live: Array) -> Derivatives:
        """An elementwise call's gradients, masked before they are summed over broadcast axes."""
        op = context.op_of(ctx)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            try:
                wide = derivatives.pull(op, context.broadcast(ctx), given)
            except HookError:  # its state remembers the shapes, and it sums for itself
                return derivatives.pull(op, ctx, given)
        for g in wide if self._equalities else ():
            self._warn_of_removed_points(op, g, live)
        return [
            g if g is None else _summed(np.where(live, g, 0), spec.shape)
            for g, spec in zip(wide, ctx.specs, strict=True)
        ]

    def _warn_of_removed_points(self, op: object, g: Array | None, live: Array) -> None:
        if g is None or (dropped := array_under(np.isnan(g) & ~live)) is None:
            return
        for equal in self._equalities:
            fits = equal.ndim <= dropped.ndim and all(
                a in (1, b) for a, b in zip(equal.shape[::-1], dropped.shape[::-1], strict=False)
            )
            if (dropped & equal).any() if fits else dropped.any():
                self._equalities = ()
                warnings.warn(
                    f"{label(op)} has no derivative at a point that the code singles out with == "
                    "or !=, so the gradient there is that of the other branch. If the function is "
                    "smooth through that point, as expm1(x) / x is through 0, this is not its "
                    "slope: give that branch the first terms of the series, as in 1 + x / 2.",
                    RemovedPointWarning,
                    stacklevel=2,
                )
                return


def kind_of(settings: Settings) -> str:
    """How an op treats a mask: "moves", "linear", "nonlinear", or "" if it ends it."""
    if settings.traits.moves or settings.traits.selects:
        return "moves"
    if not settings.elementwise:
        return ""
    reads_nothing = not (settings.keeps_inputs or settings.keeps_outputs)
    return "linear" if reads_nothing and settings.traits.primitive else "nonlinear"


def _kind(ctx: Context) -> str:
    """As `kind_of`, but a product with finite constants is linear."""
    kind = kind_of(settings := settings_of(context.op_of(ctx)))
    if kind == "nonlinear" and settings.traits.multilinear and sum(ctx.needs_grad) == 1:
        pairs = zip(context.held_inputs(ctx), ctx.needs_grad, strict=True)
        if all(needed or (type(x) is np.ndarray and np.isfinite(x).all()) for x, needed in pairs):
            return "linear"
    return kind


def _summed(x: Array, shape: Any) -> Array:
    return x if x.shape == shape else unbroadcast(x, shape)


def _any(mask: Array, shape: Any) -> Array:
    """The mask of an input that was broadcast to that of `mask`."""
    return mask if mask.shape == shape else unbroadcast(mask.astype(np.float32), shape) != 0


def has_nan(values: Derivatives) -> bool:
    return any(x is not None and np.isnan(cast(Array, array_under(x))).any() for x in values)


def shows_everything(values: Iterable[Any]) -> bool:
    """Whether a NaN would be seen now: there is data, and no derivative is still to be taken."""
    for x in values:
        while isinstance(x, Tensor):
            if x._trace.differentiates:
                return False
            x = x._value
        if not isinstance(x, np.ndarray | np.generic | None):
            return False
    return True
