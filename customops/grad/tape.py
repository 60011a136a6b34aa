"""Reverse mode: a list of calls, recorded forward and swept backward."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, memory_of, snapshot
from ..core.calling import rules
from ..core.calling.context import Context, floating_outputs
from ..core.calling.hooks import as_tuple, kept_result, run_forward
from ..core.calling.rules import Derivatives
from ..core.errors import locate
from ..core.op.function import UserFunction
from ..core.spec import FLOATING
from ..core.tracing.tensor import Tensor
from ..core.tracing.traces import Trace
from . import derivatives

_ndarray: Any = np.ndarray
_WORTH_A_SEARCH = 1 << 14  # bytes that take as long to copy as one call takes to look at

Slot = int | None
"""Where a value's cotangent accumulates. None for a constant."""


class Taped(Tensor):
    """A floating value whose gradient the tape can give. Integers are never wrapped."""

    __slots__ = ("_slot",)

    def __init__(self, trace: Trace, value: Array, slot: int) -> None:
        self._trace = trace
        self._value = value
        self._slot = slot

    def marker(self) -> Taped:
        """Names this Tensor to `sweep` without keeping its value alive."""
        return Taped(self._trace, None, self._slot)


class Tape(Trace):
    """Records each call as its ctx and the slots of its inputs and outputs.

    The record refers to values only through the ctx, so whatever an op does not keep is freed as
    soon as the program drops it. Every array on the tape is read-only.
    """

    differentiates = True

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Context, Sequence[Slot], int | list[Slot]]] = []
        self._slots = itertools.count()
        self._nested = False
        """Whether a Tensor of another transform has been seen."""

    def watch(self, value: Array) -> Taped:
        """A Tensor for an argument, which must not change while the tape lives."""
        self._nested |= isinstance(value, Tensor)
        return Taped(self, value, next(self._slots))

    def watch_where(self, values: Sequence[Array], mask: Sequence[bool]) -> list[Array]:
        return [self.watch(x) if flag else x for x, flag in zip(values, mask, strict=True)]

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        if not self.alive:
            self.check_alive()
        settings = op.__settings__
        if settings.composite and (result := op.expand(*inputs)) is not None:  # type: ignore[attr-defined]
            return result

        sources: Sequence[Slot]
        if len(inputs) == 1 and type(x := inputs[0]._value) is _ndarray:
            sources = (inputs[0]._slot,)
            ctx = Context(op, (x,), (True,), ((x.shape, x.dtype),))
        else:
            values, sources, needs_grad, plain = self._unwrap(inputs)
            if not plain:
                self._nested = True
                result, ctx = derivatives.record(op, values, needs_grad)
                return self._append(ctx, sources, result)
            ctx = Context(op, values, needs_grad)

        result = run_forward(op, ctx)
        if type(result) is not _ndarray or (dtype := result.dtype).kind not in FLOATING:
            return self._append(ctx, sources, kept_result(ctx, result))
        # The line above, written out for one floating output: the tape's speed is decided here.
        result = result.view()
        result.setflags(False)
        ctx._output_types = ((result.shape, dtype),)
        if settings.keeps_outputs:
            ctx._outputs = (result,)
        if not settings.keeps_inputs:
            ctx._inputs = None
        slot = next(self._slots)
        self._calls.append((ctx, sources, slot))
        return Taped(self, result, slot)

    def _unwrap(
        self, inputs: Sequence[Array]
    ) -> tuple[tuple[Array, ...], list[Slot], tuple[bool, ...], bool]:
        """The inputs' values, their slots, which have one, and whether all values are arrays."""
        values, needs_grad = [], []
        sources: list[Slot] = []
        plain = True
        for x in inputs:
            if type(x) is Taped and x._trace is self:
                sources.append(x._slot)
                needs_grad.append(True)
                x = x._value
            else:
                sources.append(None)
                needs_grad.append(False)
                if type(x) is _ndarray:
                    x = snapshot(x)
            if type(x) is not _ndarray:
                plain = False
            values.append(x)
        return tuple(values), sources, tuple(needs_grad), plain

    def _append(self, ctx: Context, sources: Sequence[Slot], result: Any) -> Any:
        slots = [next(self._slots) if wanted else None for wanted in floating_outputs(ctx)]
        if any(slot is not None for slot in slots):
            self._calls.append((ctx, sources, slots))
        outputs = tuple(
            y if slot is None else Taped(self, y, slot)
            for y, slot in zip(as_tuple(result), slots, strict=True)
        )
        return outputs if type(result) is tuple else outputs[0]

    def sweep(
        self, outputs: Sequence[Any], seeds: Derivatives, inputs: Sequence[Any], release: bool
    ) -> list[Array | None]:
        """The cotangents of `inputs`, given those of `outputs`. None is zero.

        With `release`, each call is dropped once it is passed, and the tape cannot be used again.
        """
        cotangents: dict[Slot, Array] = {}
        for output, seed in zip(outputs, seeds, strict=True):
            if seed is not None and (slot := self._slot_of(output)) is not None:
                cotangents[slot] = cotangents[slot] + seed if slot in cotangents else seed
        plain = not self._nested and not any(isinstance(seed, Tensor) for seed in seeds)

        calls = self._calls if release else self._calls.copy()
        while calls:
            ctx, sources, slots = calls.pop()
            op = ctx._op
            if type(slots) is int and plain and op.__settings__.plain_backward:
                # `derivatives.pull`, written out for one output and plain arrays. With its twin
                # in `process`, this halves the time of a chain of small ops.
                g = cotangents.pop(slots, None)
                if g is None:
                    continue
                g = g.view() if type(g) is _ndarray else _as_array(g)
                g.setflags(False)
                try:
                    gradients = op.backward(ctx, g)
                except Exception as error:
                    locate(error, op, "backward")
                    raise
                if type(gradients) is _ndarray and ctx._input_types == (
                    (gradients.shape, gradients.dtype),
                ):
                    slot = sources[0]
                    cotangents[slot] = (
                        cotangents[slot] + gradients if slot in cotangents else gradients
                    )
                    continue
                gradients = rules.checked_gradients(op, ctx, gradients)
            else:
                each: Sequence[Slot] = (slots,) if isinstance(slots, int) else slots
                given = [_as_array(cotangents.pop(slot, None)) for slot in each]
                if all(g is None for g in given):
                    continue
                gradients = derivatives.pull(op, ctx, given)
            for slot, g in zip(sources, gradients, strict=True):
                if g is not None:
                    cotangents[slot] = cotangents[slot] + g if slot in cotangents else g
        return [_as_array(cotangents.get(self._slot_of(x))) for x in inputs]

    def handed_over(self, value: Array) -> Array:
        """A result, made writable if no recorded call can read its memory. That saves a copy."""
        if type(value) is not _ndarray or value.nbytes < _WORTH_A_SEARCH * len(self._calls):
            return value
        memory = memory_of(value)
        if not (memory.flags.writeable and memory.flags.owndata) or any(
            ctx._state is not None
            or any(memory_of(x) is memory for x in (*(ctx._inputs or ()), *(ctx._outputs or ())))
            for ctx, _, _ in self._calls
        ):
            return value
        value = value.view()
        value.setflags(True)
        return value

    def _slot_of(self, value: object) -> Slot:
        return value._slot if isinstance(value, Taped) and value._trace is self else None


def _as_array(value: Any) -> Any:
    """The sum of two 0-d arrays is a NumPy scalar."""
    return np.array(value) if isinstance(value, np.generic) else value
