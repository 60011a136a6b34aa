"""Generated cases in the shapes that a framework's function takes.

A signature says nothing about leading axes, and a kernel seldom broadcasts them: it wants a batch
in its first few inputs, and often exactly one such axis. The verifier finds out before it starts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....core.dims import Shape
from ....core.op.function import UserFunction
from ....core.op.settings import settings_of
from ....core.op.signature import Layout
from ...findings import Finding
from ...inputs.cases import Case
from ...inputs.points import Point
from ...measures import is_floating
from ...numerics.rounding import first_difference
from ...subjects.failures import Failure
from ...subjects.frameworks.base import NativeSubject, dtypes_of
from ...tolerances import HALF


class Batching(NamedTuple):
    """The first `batched` inputs have leading axes, and `rank` of them if that is not None."""

    batched: int
    rank: int | None


class Fitted(NamedTuple):
    cases: list[Case]
    notes: list[str]
    finding: Finding | None = None


def fitted_cases(subject: NativeSubject, op: UserFunction, cases: Sequence[Case]) -> Fitted:
    """`cases` have the arguments alone, with any leading axes that the signature allows."""
    settings = settings_of(op)

    def split(case: Case) -> tuple[Layout, set[Shape]]:
        layout = settings.layout(op, tuple(x.shape for x in case.inputs))
        pairs = zip(case.inputs, layout.input_ranks, strict=True)
        return layout, {x.shape[: x.ndim - rank] for x, rank in pairs}

    uniform = [(case, split(case)[0]) for case in cases if len(split(case)[1]) == 1]
    usable = [(case, layout) for case, layout in uniform if 0 not in layout.leading]
    notes: list[str] = []
    for dtypes in dict.fromkeys(dtypes_of(case.inputs) for case, _ in usable):
        own = [(case, layout) for case, layout in usable if dtypes_of(case.inputs) == dtypes]
        sample, layout = max(own, key=lambda pair: pair[0].sets_scale)
        ways, faults = _ways(subject, sample, layout)
        if ways:
            break
    else:
        finding = next(iter(faults), None)
        return Fitted([complete(subject, sample)] if finding is None else [], notes, finding)
    first = _point(subject, _arranged(sample, layout, ways[0]))
    if first and (finding := _against_signature(first, op)):
        return Fitted([], [], finding)
    notes += [fault.message for fault in faults[:1]]
    if faults and not ways[0].batched:
        return Fitted([], [], faults[0])
    fitted = [_arranged(case, layout, ways[0]) for case, layout in usable]
    for way in (way for way in ways[1:] if way.batched):
        fitted += [
            _arranged(case, layout, way)._replace(
                sets_scale=False, label=f"a batch in {way.batched} of the inputs"
            )
            for case, layout in usable
            if case.sets_scale
        ]
    return Fitted([complete(subject, case) for case in fitted], notes)


def complete(subject: NativeSubject, case: Case) -> Case:
    """With a module's parameters and buffers, in the dtype of the arguments."""
    dtype = next((x.dtype for x in case.inputs if is_floating(x) and x.dtype.kind != "c"), None)
    held = [
        x.astype(dtype) if dtype is not None and is_floating(x) and x.dtype.kind != "c" else x
        for x in subject.inputs[subject.arguments :]
    ]
    return case._replace(inputs=(*case.inputs, *held))


def _against_signature(point: Point, op: UserFunction) -> Finding | None:
    """Only core axes count, since a loss may sum over the leading ones."""
    signature = settings_of(op).signature
    assert signature is not None
    shapes = [y.shape for y in point.outputs]
    arguments = point.inputs[: len(signature.inputs)]
    layout = settings_of(op).layout(op, tuple(x.shape for x in arguments))
    cores = signature.output_shapes(layout._replace(leading=()))
    fits = len(shapes) >= len(cores) and all(
        len(shape) >= len(core)
        and all(a == b for a, b in zip(shape[::-1], core[::-1], strict=False) if type(b) is int)
        for shape, core in zip(shapes, cores, strict=False)
    )
    message = f"the outputs have the shapes {shapes}, which do not fit {signature.text}."
    return None if fits else Finding("shape", message, point.inputs)


def _ways(
    subject: NativeSubject, case: Case, layout: Layout
) -> tuple[list[Batching], list[Finding]]:
    """How the function takes batches, and what it gives wrongly for those that it accepts."""
    ways, faults = [], []
    for batched in [*range(1, len(case.inputs) + 1), 0]:
        ranks = [
            r for r in range(4) if _point(subject, _arranged(case, layout, Batching(batched, r)))
        ]
        ranks = [r for r in ranks if (r > 0) == (batched > 0)]
        if not ranks:
            continue
        takes_any = len(ranks) == 3 and _point(subject, _arranged(case, layout, Batching(0, 0)))
        way = Batching(batched, None if takes_any else ranks[0])
        if batched and (fault := _mixes_rows(subject, case, layout, Batching(batched, ranks[0]))):
            faults.append(fault)
        else:
            ways.append(way)
    return ways, faults


def _mixes_rows(
    subject: NativeSubject, case: Case, layout: Layout, way: Batching
) -> Finding | None:
    """Whether the last row of a batch gives something else than it does alone."""
    point = _point(subject, _arranged(case, layout, way))
    assert point is not None and way.rank is not None
    last = (slice(-1, None),) * way.rank
    alone = [x[last].copy() if i < way.batched else x for i, x in enumerate(point.inputs)]
    leading = point.inputs[0].shape[: way.rank]
    row = point.beside(point.case._replace(inputs=tuple(alone)))
    if row is None or (subject.package == "torch" and subject.is_random):
        return None
    pairs = zip(point.outputs, row.outputs, strict=True)
    got = [y[last] if y.shape[: way.rank] == leading else None for y, _ in pairs]
    padding = [None] * len(point.inputs)
    precision = max(point.precision, HALF)
    found = first_difference(
        row, "the row alone", [*got, *padding], row.results(), 0, None, precision
    )
    if found is None:
        return None
    names = " and ".join(map(subject.name, range(way.batched)))
    where = f"with leading axes in {names}{' alone' * (way.batched < subject.arguments)}"
    message = f"{where}, {found[0]} for a row differs from that for the row by itself."
    return Finding("batching", message, point.inputs, found[1])


def _point(subject: NativeSubject, case: Case) -> Point | None:
    """Faults other than a refusal are left for the checks to find."""
    allowed = subject.allowed
    try:
        subject.allow(["mutation"])
        point = Point(subject, complete(subject, case), 0)
        point.pulls  # noqa: B018
    except Failure:
        return None
    finally:
        subject.allow(allowed)
        subject.remarks.clear()
    return point


def _arranged(case: Case, layout: Layout, way: Batching) -> Case:
    count = math.prod(layout.leading)
    leading = layout.leading
    if way.rank is not None and len(leading) != way.rank:
        leading = ((1,) * way.rank + (count,))[1:]
    inputs = []
    for i, (x, rank) in enumerate(zip(case.inputs, layout.input_ranks, strict=True)):
        rows = x.reshape(count, *x.shape[x.ndim - rank :])
        is_batched = i < way.batched and leading
        inputs.append(np.array(rows.reshape(leading + rows.shape[1:]) if is_batched else rows[0]))
    return case._replace(inputs=tuple(inputs))
