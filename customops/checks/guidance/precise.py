"""An op's hooks in a higher precision than that of some inputs, as a witness."""

from __future__ import annotations

import numpy as np

from ...core.arrays import Array
from ..measures import is_floating, widened
from ..subjects.failures import Failure
from ..subjects.subject import Arrays, Call, Can, Cotangents, Subject
from ..tolerances import precision_of
from .source import Source
from .watching import Watch

_IS_LONGER = np.finfo(np.longdouble).eps < np.finfo(np.float64).eps


def precise_call(subject: Subject, source: Source, inputs: Arrays) -> Call | None:
    """In double precision for narrow inputs, and in long double for those in double precision.

    No op declares long double, so it goes only to plain code, and counts only if it comes back.
    """
    try:
        if precision_of(inputs).narrow:
            wide = [widened(x) for x in inputs]
            return subject.run(wide, subject.needs(wide)) if subject.widens(inputs) else None
        layout = subject.layout(inputs)
        has_rows = layout is not None and layout.leading and Can.TAKE_BATCHES not in subject.can
        if has_rows or not (_IS_LONGER and source.is_plain):
            return None
        watch = Watch(subject, [_longer(x) for x in inputs])
    except Failure:
        return None

    def pull(cotangents: Cotangents) -> list[Array | None]:
        return watch.pull([g if g is None else _longer(g) for g in cotangents])

    kept = all(y.dtype == np.longdouble for y in watch.outputs if is_floating(y))
    return Call(watch.outputs, pull) if kept else None


def _longer(x: Array) -> Array:
    return x.astype(np.longdouble) if x.dtype.kind == "f" else x
