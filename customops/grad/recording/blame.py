"""Finding on a tape the op that made a gradient NaN or infinite. It runs only if one is."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.calling import context
from ...core.calling.call import evaluate
from ...core.calling.hooks import as_tuple
from ...core.calling.rules import Derivatives
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.tracing.memory import array_under
from ..debugging import Fault, Site, first_not_finite, is_finite
from .liveness import Call, Liveness, Slot, slots_of
from .tape import Tape


class SitedTape(Tape):
    """The tape under `debug`, which also keeps each call's line and inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.sites: dict[int, Site] = {}

    def forgetting(self) -> Any:
        return contextlib.nullcontext()

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        site, first = Site.here(inputs), len(self.calls)
        result = super().process(op, inputs)
        for ctx, _, _ in self.calls[first:]:
            self.sites.setdefault(id(ctx), site)
        return result


class Blame(Liveness):
    """A sweep that notes, for each cotangent that is not finite, the call at which that began."""

    def __init__(self, tape: Tape) -> None:
        tape.unfold()
        self._calls, self._sites = tape.calls, getattr(tape, "sites", {})
        super().__init__(self._calls, ())
        self._origins: dict[Slot, tuple[Call, Array]] = {}
        self._ends: set[Slot] = set()
        self._last: tuple[Call, Array] | None = None

    def pull(self, call: Call, given: Derivatives) -> tuple[Derivatives, Derivatives]:
        gradients, masks = super().pull(call, given)
        origins = [self._origins[s] for s in slots_of(call[2]) if s in self._origins]
        for slot, g in zip(call[1], gradients, strict=True):
            if not is_finite(g):
                self._origins.setdefault(slot, origins[0] if origins else (call, array_under(g)))
            elif g is not None and slot in self._ends:
                self._last = call, None  # finite terms can add up to an overflow
        return gradients, masks

    def fault(self, ends: Sequence[Slot], sweep: Any) -> Fault | None:
        """What spoilt the gradients of `ends` in `sweep(self)`. None if a constant did."""
        self._ends = set(ends)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            sweep(self)
            origin = next((self._origins[s] for s in ends if s in self._origins), self._last)
            return origin and self.traced_back(*origin)

    def traced_back(self, call: Call, derivative: Array) -> Fault | None:
        """The fault of a call's rule, or that of the earliest call whose value led to it."""
        values: dict[Slot, Array] = {}
        for each in self._calls:
            values |= {
                s: x for s, x in zip(each[1], self._inputs(each), strict=True) if x is not None
            }
            with contextlib.suppress(Exception):
                values.update(zip(slots_of(each[2]), each[0].outputs, strict=True))
        what, found, suspects = "derivative", derivative, {*call[1], *slots_of(call[2])} - {None}
        for each in reversed(self._calls):
            outputs = [s for s in slots_of(each[2]) if s in suspects]
            if outputs and not all(s in values for s in outputs):
                values.update(self._computed(each))
            bad = first_not_finite(map(values.get, outputs))
            if bad is not None:
                call, what, found = each, "value", bad
            if bad is not None or not all(s in values for s in outputs):
                suspects.update(s for s in each[1] if s is not None)
        if first_not_finite(self._inputs(call)) is not None:
            return None
        return Fault(context.op_of(call[0]), what, found, self._sites.get(id(call[0])))

    def _inputs(self, call: Call) -> Sequence[Array | None]:
        site = self._sites.get(id(call[0]))
        return site.inputs if site else context.held_inputs(call[0]) or [None] * len(call[1])

    def _computed(self, call: Call) -> Iterator[tuple[Slot, Array]]:
        """The outputs of a call that kept its inputs alone."""
        op, inputs = context.op_of(call[0]), self._inputs(call)
        cheap = settings_of(op).traits.primitive or self._sites
        shapes = [None if type(x) is not np.ndarray else x.shape for x in inputs]
        if cheap and shapes == [spec.shape for spec in call[0].specs]:
            yield from zip(slots_of(call[2]), as_tuple(evaluate(op, inputs)), strict=True)


@contextlib.contextmanager
def flagged(tape: Tape) -> Iterator[list[Fault]]:
    """For a sweep that frees the tape: the ops whose rules raise the processor's flags."""
    ops, faults = [context.op_of(ctx) for ctx, _, _ in tape.calls], []

    def note(kind: str, flag: int) -> None:
        if tape.length < len(ops):
            faults.append(Fault(ops[tape.length], "derivative"))

    modes = np.geterr()
    kinds: Any = {
        k: "call" for k in ("divide", "over", "invalid") if modes[k] in ("warn", "ignore")
    }
    with np.errstate(call=np.geterrcall() or note, **kinds if not np.geterrcall() else {}):
        yield faults
