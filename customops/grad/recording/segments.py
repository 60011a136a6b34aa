"""A stretch of a tape that keeps its inputs alone, and is computed again when it is swept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array, snapshot
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.tracing.memory import array_under
from .. import derivatives
from . import held
from .liveness import Call, Slot, slots_of


class Segment:
    """Calls without their values. It replays ops and not Python, so a closure cannot change it."""

    def __init__(self) -> None:
        self._steps: list[tuple[UserFunction, Any, Sequence[Slot], Sequence[Array], Any]] = []
        self._given: dict[Slot, Array] = {}
        """The values that it takes from the tape before it."""
        self._made: set[Slot] = set()

    def arguments(self, op: UserFunction, sources: Sequence[Slot], values: Sequence[Array]) -> Any:
        """Keep what a call that is about to run takes from outside. Returns its constants."""
        for slot, x in zip(sources, values, strict=True):
            if slot is not None and slot not in self._made and slot not in self._given:
                self._given[slot] = _safe_from_writes(op, x)
        return [x if slot is None else None for slot, x in zip(sources, values, strict=True)]

    def add(
        self,
        op: UserFunction,
        numbers: held.Numbers,
        sources: Sequence[Slot],
        constants: Any,
        slots: Any,
    ) -> None:
        self._steps.append((op, numbers, sources, constants, slots))
        self._made.update(slots_of(slots))

    def outline(self) -> list[Any]:
        return [(None, sources, slots) for _, _, sources, _, slots in self._steps]

    def replayed(self) -> list[Call]:
        values, calls = dict(self._given), []
        with np.errstate(all="ignore"):  # the first run has given its warnings
            for op, numbers, sources, constants, slots in self._steps:
                op = held.as_noted(op, numbers, set()) if numbers else op
                pairs = zip(sources, constants, strict=True)
                inputs = [x if slot is None else values[slot] for slot, x in pairs]
                needs_grad = tuple([slot is not None for slot in sources])
                result, ctx = derivatives.record(op, inputs, needs_grad)
                outputs = result if type(result) is tuple else (result,)
                values.update(zip(slots_of(slots), outputs, strict=True))
                calls.append((ctx, sources, slots))
        return calls


def _safe_from_writes(op: UserFunction, x: Array) -> Array:
    """An array that is written in place is read only by ops that move or select its elements."""
    traits = settings_of(op).traits
    if not (traits.moves or traits.selects or traits.overwrites) or array_under(x) is None:
        return x
    return snapshot(x) if type(x) is np.ndarray else x.copy()
