"""Notes on a gradient that is right only at the attributes that were verified."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Sequence

import numpy as np

from ....core.op.function import UserFunction
from ....core.op.immutable import arguments_of
from ...diagnosis.snippets import snippet
from ...findings import ranked
from ...guidance.watching import Watch
from ...inputs import sampling
from ...inputs.points import Point
from ...numerics.accuracy import Accuracy
from ...numerics.search import Search
from ...subjects.failures import Failure, calling
from ...subjects.ops import OpSubject, op_of
from ...subjects.subject import Can
from ...trial import Trial
from ..gradients import check_gradients

_MOST_ATTRIBUTES = 6


def advise_on_attributes(trial: Trial, points: Sequence[Point]) -> None:
    """A factor that is missing does not show while its attribute is 1, nor a term while it is 0."""
    (point,) = points
    if point.case.is_large or point.precision.half or not point.pulls or not point.is_finite:
        return
    for name, value in list(_float_attributes(op_of(trial.subject)))[:_MOST_ATTRIBUTES]:
        resized = sampling.other_value(value)
        for changed in (resized, -(value or resized)):
            other = with_attribute(point, name, changed)
            if not (
                other and other.is_finite and Search(other, Accuracy.of(other, trial.rtol)).dispute
            ):
                continue
            text = f"the gradient is right for {name}={value:g}, but wrong for {name}={changed:.3g}"
            if changed != resized and _takes_another_branch(trial, point, other):
                _fail(trial, other, text)
                return
            trial.note(f"{text}. Write variants(cls) to verify other values of the attributes")
            break


def _takes_another_branch(trial: Trial, point: Point, other: Point) -> bool:
    """Whether a change of sign that `forward` takes in its stride misleads `backward`.

    A negative width or limit changes the branches of both, and is merely not meant to be used.
    """
    if not (isinstance(trial.subject, OpSubject) and trial.subject.stands_for_class):
        return False
    inputs = point.inputs
    if point.layout and Can.TAKE_BATCHES not in point.subject.can:
        inputs = point.row((0,) * len(point.layout.leading))
    try:
        before, after = (Watch(p.subject, inputs) for p in (point, other))
        before.pull()
        after.pull()
    except Failure:
        return False
    changed = {
        site[0]
        for site, decisions in before.decisions.items()
        for a, b in zip(decisions, after.decisions[site], strict=False)
        if a.kind == "inequality" and not np.array_equal(a.margin > 0, b.margin > 0)
    }
    return changed == {"backward"}


def _fail(trial: Trial, point: Point, text: str) -> None:
    inner = Trial(point.subject, trial.options._replace(allow=()))
    check_gradients(inner, [point])
    for finding in ranked(inner.findings.values())[:1]:
        message = (
            f"{text}: backward takes another branch than forward. Mend the rule, refuse that "
            "value in __post_init__, or write variants(cls)."
        )
        code = snippet(op_of(point.subject), finding.inputs, trial.options.arguments(), None)
        trial.add(
            dataclasses.replace(finding, message=message, op=point.subject.title, snippet=code),
            point.case,
        )


def with_attribute(point: Point, name: str, value: object) -> Point | None:
    """The same point for an op with one attribute changed, if that op works there."""
    op = op_of(point.subject)
    with contextlib.suppress(Failure), calling("__init__"):
        return point.beside(point.case, OpSubject(type(op)(**arguments_of(op) | {name: value})))
    return None


def _float_attributes(op: UserFunction) -> Iterator[tuple[str, float]]:
    """Also those such as `scale: float = 1`."""
    declared = {
        name
        for cls in type(op).__mro__
        for name, annotation in inspect.get_annotations(cls).items()
        if annotation in (float, "float")
    }
    for name, value in arguments_of(op).items():
        if isinstance(value, float | np.floating) or (type(value) is int and name in declared):
            yield name, float(value)
