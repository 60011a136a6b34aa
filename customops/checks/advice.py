"""Notes on a gradient that is right only at the attributes that were verified."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator

import numpy as np

from ..core.op.function import UserFunction
from ..core.op.immutable import attributes_of
from ..core.op.settings import settings_of
from . import sampling
from .differences import Search
from .points import Point
from .probes import Accuracy
from .subjects import Failure
from .trial import Trial

__all__: list[str] = []

_MOST_ATTRIBUTES = 6


def advise(trial: Trial, point: Point) -> None:
    """Look around an ordinary point at which the gradients are right."""
    if trial.op.checks.surrogate or point.case.is_large or point.unit > 1e-5:
        return
    if point.pulls and point.is_finite:
        with contextlib.suppress(Failure):
            for text in _on_attributes(trial, point):
                trial.note(text)


def _on_attributes(trial: Trial, point: Point) -> Iterator[str]:
    """A factor that is missing does not show while its attribute is 1, nor a term while it is 0."""
    if "variants" in settings_of(trial.op).hooks:
        return
    for name, value in list(_float_attributes(trial.op))[:_MOST_ATTRIBUTES]:
        changed = sampling.other_value(value)
        other = trial.with_attribute(point, name, changed)
        if other and other.is_finite and Search(other, Accuracy.of(other, trial.rtol)).dispute:
            yield (
                f"the gradient is right for {name}={value:g}, but wrong for {name}={changed:.3g}. "
                "Write variants(cls) to verify other values of the attributes"
            )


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
