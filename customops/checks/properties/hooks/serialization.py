"""A serialized copy computes the same as the op."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ....core.catalog.serialization import Decoder, Encoder
from ....core.errors import SerializationError
from ....core.op.function import UserFunction
from ....core.op.immutable import attributes_of
from ....core.op.settings import settings_of
from ...findings import Finding
from ...inputs import sampling
from ...inputs.points import Point
from ...subjects.failures import Failure, calling
from ...subjects.ops import OpSubject, op_of
from ...trial import Trial
from .attributes import with_attribute


def check_serialization(trial: Trial, point: Point) -> Iterator[Finding]:
    op = op_of(trial.subject)
    own = "serialize" in settings_of(op).hooks
    try:
        with calling("serialize"):
            Encoder().state(op)
    except Failure as failure:
        if isinstance(failure.__cause__, SerializationError) and not (own and _gives_state(op)):
            trial.note(f"the op cannot be saved: {failure.__cause__}")
        else:
            yield Finding("serialization", str(failure))
        return

    problem = _round_trip(trial, point)
    trial.checked["serialization"] = None
    # An attribute that is dropped at its default value comes back by luck.
    lucky = (own or "deserialize" in settings_of(op).hooks) and not point.case.is_large
    for name, value in attributes_of(op).items() if lucky else ():
        changed = sampling.other_value(value)
        other = None if problem or changed is None else with_attribute(point, name, changed)
        if other is not None and (problem := _round_trip(trial, other)):
            problem.message = f"with another value of {name!r}, {problem.message}"
    if problem is not None:
        yield problem


def _gives_state(op: UserFunction) -> bool:
    """Whether `serialize` itself returns, as opposed to refusing on purpose."""
    try:
        op.serialize()
    except SerializationError:
        return False
    return True


def _round_trip(trial: Trial, point: Point) -> Finding | None:
    op = op_of(point.subject)
    try:
        with calling("serialize"):
            state = json.loads(json.dumps(Encoder().state(op)))
        with calling("deserialize"):
            copy = Decoder().rebuild(type(op), op.version, state)
            subject = OpSubject(copy)
            subject.allow(point.subject.allowed)
    except Failure as failure:
        return Finding("serialization", str(failure))
    changed = [
        f"{name!r} comes back as {getattr(copy, name, None)!r:.60} for {value!r:.60}"
        for name, value in attributes_of(op).items()
        if repr(getattr(copy, name, None)) != repr(value)
    ]
    hint = f": {'; '.join(changed)}" if changed else ""
    try:
        got = point.results(subject.run(point.inputs, point.needs))
    except Failure as failure:
        return Finding("serialization", f"a serialized copy fails{hint}.\n{failure}")
    rtol = trial.repeatability(point)
    expected = point.results()
    if found := point.difference("the original", got, expected, rtol):
        message = f"{found[0]} of a serialized copy differs from the original's{hint}."
        return Finding("serialization", message, comparison=found[1])
    return None
