"""Reverse mode: a list of calls, recorded forward and swept backward."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from sys import getrefcount
from typing import Any, cast

import numpy as np

from ...core import heap
from ...core.arrays import Array, snapshot, spare
from ...core.calling import rules
from ...core.calling.context import Context, floating_outputs, is_traced
from ...core.calling.hooks import as_tuple, kept_result, run_forward
from ...core.calling.rules import Derivatives, Patch
from ...core.calling.vetting import ALONE, vetted
from ...core.catalog import registry
from ...core.errors import locate
from ...core.op.function import UserFunction
from ...core.tracing.memory import array_under
from ...core.tracing.tensor import Tensor, added
from ...core.tracing.traces import Trace, scope
from .. import derivatives
from . import comparisons, held, liveness
from .liveness import Call, Liveness, Slot
from .segments import Segment

_ndarray: Any = np.ndarray
_new = object.__new__
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_WIDE = "fdgFDG"  # the floating dtypes but float16


class Taped(Tensor):
    """A floating value whose gradient the tape can give. Integers are never wrapped."""

    def __init__(self, trace: Trace, value: Array, slot: int, types: Any = None) -> None:
        self._trace = trace
        self._value = value
        self._slot = slot
        self._types = types
        """`((shape, dtype),)` if the value is known to be a plain array. Calls share it."""

    shape: Any = property(operator.attrgetter("_value.shape"), Tensor._reshape_in_place)
    dtype: Any = property(operator.attrgetter("_value.dtype"))  # without a call of Python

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
        self._calls: list[Any] = []
        """Each call's ctx, and the slots for the cotangents of its inputs and its outputs. A
        Segment stands in the place of a ctx, without slots. The three lie side by side, since a
        tuple for each would double what the garbage collector has to visit."""
        self._slots = itertools.count()
        self._shared = dict[Any, Any]().setdefault
        """One of each equal tuple. On a long tape, that spares the garbage collector."""
        self._latest: Any = ((None, None),)
        """The type of the latest result, which the next one often has too."""
        self._outer: dict[Trace, Tensor] = {}
        """A Tensor of each other transform that has been seen."""
        self._segment: Segment | None = None
        self._selects = self._has_segments = False
        self.compared: set[Slot] = set()
        """The slots by whose values the function has made a choice."""
        self.matched: set[Slot] = set()
        """Those that hold one number, which it found equal to a constant."""
        self._halves: set[Slot] = set()
        """The slots in float16, whose cotangents are added up in float32."""
        self._equalities: list[Array] = []
        """Where each `==` or `!=` on a differentiated value found it equal, if anywhere."""
        self._holders: list[tuple[Context, UserFunction, held.Numbers]] = []
        """The calls of ops that hold an object which may change."""

    @property
    def calls(self) -> Sequence[Call]:
        """Every call with its ctx, for which the segments are computed again."""
        if not self._has_segments:
            return _grouped(self._calls)
        return [each for call in _grouped(self._calls) for each in _inside(call, Segment.replayed)]

    @property
    def outline(self) -> list[Call]:
        """The same for their slots alone, which computes nothing."""
        return [each for call in _grouped(self._calls) for each in _inside(call, Segment.outline)]

    @property
    def length(self) -> int:
        return len(self._calls) // 3

    @property
    def outer(self) -> list[Tensor]:
        return list(self._outer.values())

    @property
    def gains_by_release(self) -> bool:
        """Not if a sweep may have to be made twice, nor if the tape keeps little anyway."""
        return not (self._selects or self._has_segments)

    def watch(self, value: Array) -> Taped:
        """A Tensor for an argument, which must not change while the tape lives."""
        if isinstance(value, Tensor):
            self._outer[value._trace] = value
        slot = next(self._slots)
        if value.dtype.char == "e":
            self._halves.add(slot)
        types = ((value.shape, value.dtype),) if type(value) is _ndarray else None
        return Taped(self, value, slot, types)

    def watch_where(self, values: Sequence[Array], mask: Sequence[bool]) -> list[Array]:
        return [self.watch(x) if flag else x for x, flag in zip(values, mask, strict=True)]

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        if not self.alive:
            self.check_alive()
        settings = op.__settings__
        if settings.composite and (result := op.expand(*inputs)) is not None:  # type: ignore[attr-defined]
            return result
        if self._segment is not None:
            return self._forgotten(self._segment, op, inputs)

        sources: Sequence[Slot]
        x = inputs[0]
        if len(inputs) == 1 and x._types:
            sources = (x._slot,)
            ctx = Context(op, (x._value,), (True,), x._types)
        elif (
            len(inputs) == 2
            and type(x) is Taped is type(y := inputs[1])
            and x._trace is y._trace
            and x._types
            and y._types
        ):
            sources = (x._slot, y._slot)
            ctx = Context(op, (x._value, y._value), (True, True), x._types + y._types)
        else:
            values, sources, needs_grad, types = self._unwrap(inputs)
            if len(types) < len(values):
                self._outer.update((x._trace, x) for x in values if isinstance(x, Tensor))
                result, ctx = derivatives.record(op, values, needs_grad)
                self._remark(op, ctx, result)
                return self._append(ctx, sources, result, inputs)
            ctx = Context(
                op, values, self._shared(needs_grad, needs_grad), self._shared(types, types)
            )

        result = run_forward(op, ctx)
        if settings.remarkable:
            if settings.traits.selects:
                self._selects = True
            else:
                self._remark(op, ctx, result)
        ((shape, last),) = types = self._latest
        if type(result) is not _ndarray or (
            (dtype := result.dtype) is not last and dtype.char not in _WIDE
        ):
            return self._append(ctx, sources, kept_result(ctx, result), inputs)
        # The line above, written out for one floating output: the tape's speed is decided here.
        result = result.view()
        result.setflags(False)
        if dtype is not last or result.shape != shape:
            types = ((result.shape, dtype),)
            self._latest = types = self._shared(types, types)
            heap.expect(result.nbytes)
        ctx._output_types = types
        if settings.keeps_outputs:
            ctx._outputs = (result,)
        if not settings.keeps_inputs:
            ctx._inputs = None
        y = _new(Taped)
        y._trace, y._value, y._types = self, result, types
        y._slot = slot = next(self._slots)
        self._calls += ctx, sources, slot
        return y

    @contextlib.contextmanager
    def forgetting(self) -> Iterator[None]:
        """The calls within the block keep no values, and run again when they are swept."""
        if self._segment is not None:
            yield
            return
        self._segment, self._has_segments = Segment(), True
        self._calls += self._segment, (), None
        try:
            yield
        finally:
            self._segment = None

    def _forgotten(self, segment: Segment, op: UserFunction, inputs: Sequence[Array]) -> Any:
        values, sources, needs_grad, _ = self._unwrap(inputs)
        constants = segment.arguments(op, sources, values)
        self._outer.update((x._trace, x) for x in values if isinstance(x, Tensor))
        result, ctx = derivatives.record(op, values, needs_grad)
        self._remark(op, ctx, result)
        numbers = self._holders.pop()[2] if self._holders and self._holders[-1][0] is ctx else {}
        count, result = len(self._calls), self._append(ctx, sources, result, inputs)
        if len(self._calls) > count:
            segment.add(op, numbers, sources, constants, self._calls[-1])
            del self._calls[count:]
        return result

    def unfold(self) -> None:
        """Record the calls inside each segment and compiled op, for masks to pass through."""
        self._calls, self._has_segments = _flat(self._unfolded(_grouped(self._calls))), False

    def _unfolded(self, calls: Iterable[Call]) -> Iterator[Call]:
        for call in calls:
            ctx, sources, slots = call
            if slots is None:
                yield from self._unfolded(cast(Segment, ctx).replayed())
            elif ctx._op.__settings__.traits.unfolds:
                with Tape() as inner, np.errstate(all="ignore"):
                    inner._slots, inner._halves = self._slots, self._halves
                    inner._equalities = self._equalities
                    pairs = zip(ctx.inputs, sources, strict=True)
                    inputs = [x if slot is None else Taped(inner, x, slot) for x, slot in pairs]
                    outputs = ctx._op.unfold(*inputs)  # type: ignore[attr-defined]
                    for y, slot in zip(outputs, liveness.slots_of(slots), strict=True):
                        if inner.owns(y):  # an identity, from its slot in there to that out here
                            inner.process(registry.create("sum_to", shape=y.shape), [y])
                            inner._calls[-1] = slot
                yield from self._unfolded(_grouped(inner._calls))
            else:
                yield call

    def _remark(self, op: UserFunction, ctx: Context, result: Any) -> None:
        """Act on the traits of an op that has been called."""
        traits, inputs = op.__settings__.traits, ctx._inputs
        self._selects |= traits.selects or traits.unfolds
        if (op.__settings__.foreign or op.__rows__) and (numbers := held.noted(op)):
            self._holders.append((ctx, op, numbers))
        if traits.multilinear and inputs and sum(ctx.needs_grad) == 1 and not is_traced(ctx):
            index = ctx.needs_grad.index(True)
            ctx._inputs = (*inputs[:index], None, *inputs[index + 1 :])
        elif traits.equality is not None and (found := array_under(result)) is not None:
            equal = found == traits.equality
            if scope.get() is self and equal.any():  # and not in the rule of an inner transform
                self._equalities.append(equal.copy())

    def _unwrap(self, inputs: Sequence[Array]) -> tuple[Any, Any, Any, Any]:
        """The inputs' values, their slots, which have one, and the types of the plain arrays."""
        values, types = [], []
        sources: list[Slot] = []
        needs_grad: list[bool] = []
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
            if type(x) is _ndarray:
                types.append((x.shape, x.dtype))
            values.append(x)
        return tuple(values), tuple(sources), tuple(needs_grad), tuple(types)

    def _append(self, ctx: Context, sources: Sequence[Slot], result: Any, inputs: Any) -> Any:
        slots = [next(self._slots) if wanted else None for wanted in floating_outputs(ctx)]
        for slot, (_, dtype) in zip(slots, ctx._output_types, strict=True):
            if dtype.char == "e":
                self._halves.add(slot)
        if any(slot is not None for slot in slots):
            self._calls += ctx, sources, slots
        elif comparisons.decides(self, inputs, result):
            self.compared.update(sources)
            equality = ctx._op.__settings__.traits.equality
            if equality is not None and None in sources and not result.shape:
                found = array_under(result)
                self.matched.update(sources if np.any(found == equality) else ())
        outputs = tuple(
            y if slot is None else Taped(self, y, slot)
            for y, slot in zip(as_tuple(result), slots, strict=True)
        )
        return outputs if type(result) is tuple else outputs[0]

    def sweep(
        self,
        outputs: Sequence[Any],
        seeds: Derivatives,
        inputs: Sequence[Any],
        release: bool,
        masks: Derivatives = (),
        live: Liveness | None = None,
    ) -> list[Array | None]:
        """The cotangents of `inputs`, given those of `outputs`. None is zero.

        With `release`, the tape cannot be used again, and each call is dropped once it is passed.
        `masks` may say which elements of each seed count. Where a NaN would show at once, a first
        sweep goes without masks, which are rarely needed. `live` sees every call, if it is given.
        """
        if self._holders:
            self._restore_holders(release)
        tensors = [*self._outer.values(), *(seed for seed in seeds if isinstance(seed, Tensor))]
        starts = list(itertools.zip_longest(map(self.slot_of, outputs), seeds, masks))
        ends = list(map(self.slot_of, inputs))
        if live is not None:
            return self._sweep(starts, ends, release, False, live)
        if not (self._selects or masks):
            return self._sweep(starts, ends, release, not tensors, None)
        if liveness.shows_everything(tensors):
            with np.errstate(invalid="ignore", divide="ignore"):
                gradients = self._sweep(starts, ends, False, not tensors, None)
            if not liveness.has_nan(gradients):
                if release:
                    self._calls.clear()
                return gradients
        self.unfold()
        return self._sweep(starts, ends, release, False, Liveness(self.calls, self._equalities))

    def _restore_holders(self, release: bool) -> None:
        unchanged: set[tuple[int, int]] = set()
        for ctx, op, numbers in self._holders:
            ctx._op = held.as_noted(op, numbers, unchanged)
        if release:
            self._holders.clear()

    def _sweep(
        self, starts: list[Any], ends: list[Slot], release: bool, plain: bool, live: Liveness | None
    ) -> list[Array | None]:
        cotangents: dict[Slot, Array] = {}
        owned: set[Slot] = set()  # the slots whose array nothing else refers to

        def add(slot: Slot, g: Array, mask: Array | None) -> None:
            if live is not None:
                live.note(slot, mask, slot not in cotangents)
            cotangents[slot] = added(cotangents[slot], g) if slot in cotangents else g

        def rounded(slot: Slot, g: Array | None) -> Array | None:
            if g is not None and slot in self._halves and g.dtype != np.float16:
                g = g.astype(np.float16)
            return _as_array(g)

        plain = plain and not self._halves
        for slot, seed, mask in starts:
            if seed is not None and slot is not None:
                add(slot, seed, mask)

        calls = self._calls if release else self._calls.copy()
        while calls:
            slots, sources, ctx = calls.pop(), calls.pop(), calls.pop()
            if (
                type(slots) is not int
                or not plain
                or not (settings := (op := ctx._op).__settings__).plain_backward
            ):
                if slots is None:
                    calls += _flat(ctx.replayed())
                    continue
                op, call = ctx._op, (ctx, sources, slots)
                given = [rounded(s, cotangents.pop(s, None)) for s in liveness.slots_of(slots)]
                if any(g is not None for g in given):
                    found, masks = (
                        live.pull(call, given) if live else (derivatives.pull(op, ctx, given), ())
                    )
                    for slot, g, mask in itertools.zip_longest(sources, found, masks):
                        if g is not None:
                            add(slot, g, mask)
                continue

            # The lines above, written out for one output and plain arrays. With their twin in
            # `process`, they halve the time of a chain of small ops.
            g = cotangents.pop(slots, None)
            if g is None:
                continue
            overwrites = settings.traits.overwrites
            if lent := overwrites and slots in owned and id(g):
                spare.add(lent)
            g = g.view() if type(g) is _ndarray else _as_array(g)
            g.setflags(False)
            try:
                references = getrefcount(gradients := op.backward(ctx, g))
                if settings.foreign and not (
                    references == ALONE
                    and type(gradients) is _ndarray
                    and gradients.base is None
                    and ((dtype := ctx._input_types[0][1]) is _DOUBLE or dtype is _SINGLE)
                ):
                    gradients = vetted(gradients, references, op, ctx)
            except Exception as error:
                locate(error, op, "backward")
                raise
            finally:
                if lent:
                    spare.discard(lent)
            if type(gradients) is _ndarray and ctx._input_types == (
                (gradients.shape, gradients.dtype),
            ):
                slot = sources[0]
                cotangents[slot] = cotangents[slot] + gradients if slot in cotangents else gradients
                continue
            if type(gradients) is Patch and len(sources) == 1:
                gradients = (gradients,)
            elif not _fit_two_inputs(gradients, sources, ctx._input_types):
                gradients = rules.checked_gradients(op, ctx, gradients, True)
            for index, g in enumerate(gradients):
                if g is None:
                    continue
                slot = sources[index]
                total = cotangents.get(slot)
                if type(g) is Patch:
                    if total is None:
                        total = np.zeros(*ctx._input_types[index])
                    elif slot not in owned or type(total) is not _ndarray:
                        total = np.array(total, order="C")
                    cotangents[slot] = g.add_to(total)
                elif total is not None:
                    cotangents[slot] = total + g
                else:
                    cotangents[slot] = g
                    if index or not overwrites:
                        continue
                owned.add(slot)
        return [rounded(slot, cotangents.get(slot)) for slot in ends]

    def slot_of(self, value: object) -> Slot:
        return value._slot if isinstance(value, Taped) and value._trace is self else None


def _grouped(flat: list[Any]) -> list[Call]:
    return list(zip(flat[::3], flat[1::3], flat[2::3], strict=True))


def _flat(calls: Iterable[Call]) -> list[Any]:
    return list(itertools.chain.from_iterable(calls))


def _inside(call: Call, calls_of: Callable[[Segment], list[Call]]) -> list[Call]:
    return calls_of(cast(Segment, call[0])) if call[2] is None else [call]


def _fit_two_inputs(gradients: Any, sources: Sequence[Slot], types: Any) -> bool:
    """The commonest result that `checked_gradients` would pass as it is, without its list."""
    if type(gradients) is not tuple or len(gradients) != 2 or len(types) != 2:
        return False
    for i in 0, 1:
        g = gradients[i]
        if sources[i] is None:
            if g is not None:
                return False
        elif type(g) is not _ndarray or (g.shape, g.dtype) != types[i]:
            return False
    return True


def _as_array(value: Any) -> Any:
    """The sum of two 0-d arrays is a NumPy scalar."""
    return np.array(value) if isinstance(value, np.generic) else value
