"""Notes on a gradient that is right only at the attributes that were verified."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Sequence

import numpy as np

from ....core.op.function import UserFunction
from ....core.op.immutable import attributes_of
from ...inputs import sampling
from ...inputs.points import Point
from ...numerics.accuracy import Accuracy
from ...numerics.search import Search
from ...subjects.failures import Failure, calling
from ...subjects.ops import OpSubject, op_of
from ...trial import Trial

_MOST_ATTRIBUTES = 6


def advise_on_attributes(trial: Trial, points: Sequence[Point]) -> None:
    """A factor that is missing does not show while its attribute is 1, nor a term while it is 0."""
    (point,) = points
    if point.case.is_large or point.precision.half or not point.pulls or not point.is_finite:
        return
    for name, value in list(_float_attributes(op_of(trial.subject)))[:_MOST_ATTRIBUTES]:
        changed = sampling.other_value(value)
        other = with_attribute(point, name, changed)
        if other and other.is_finite and Search(other, Accuracy.of(other, trial.rtol)).dispute:
            trial.note(
                f"the gradient is right for {name}={value:g}, but wrong for {name}={changed:.3g}. "
                "Write variants(cls) to verify other values of the attributes"
            )


def with_attribute(point: Point, name: str, value: object) -> Point | None:
    """The same point for an op with one attribute changed, if that op works there."""
    op = op_of(point.subject)
    with contextlib.suppress(Failure), calling("__init__"):
        return point.beside(point.case, OpSubject(type(op)(**attributes_of(op) | {name: value})))
    return None


def _float_attributes(op: UserFunction) -> Iterator[tuple[str, float]]:
    """Also those such as `scale: float = 1`."""
    declared = {
        name
        for cls in type(op).__mro__
        for name, annotation in inspect.get_annotations(cls).items()
        if annotation in (float, "float")
    }
    for name, value in attributes_of(op).items():
        if isinstance(value, float | np.floating) or (type(value) is int and name in declared):
            yield name, float(value)
