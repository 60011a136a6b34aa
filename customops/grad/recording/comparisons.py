"""Warnings for an argument that reaches the result through comparisons, whose slope is zero."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from ...core.calling.context import op_of
from ...core.errors import IndependenceWarning
from ...core.op.settings import settings_of
from ...core.tracing.tensor import Tensor
from ...core.tracing.traces import Trace, scope
from ..debugging import callers_frame
from .liveness import Call, Slot, slots_of


def decides(trace: Trace, inputs: Sequence[Tensor], result: object) -> bool:
    """Whether a call without a floating result is a choice by the function's own code.

    If that code is one of SciPy's solvers, which is then differentiated through its steps, warn.
    """
    is_test = len(inputs) == 1 and getattr(result, "dtype", np.dtype(bool)).kind == "b"
    if scope.get() is not trace or is_test:
        return False  # it is made by a rule, or it is a test such as isfinite
    if not inputs[0].shape and not hasattr(trace, "warned"):
        frame, level = callers_frame()
        if frame.f_globals.get("__name__", "").startswith(("scipy.optimize.", "scipy.integrate.")):
            trace.warned = True  # type: ignore[attr-defined]
            warnings.warn(
                f"SciPy's {frame.f_code.co_name} compares values that are being differentiated. "
                "The derivative of its steps need not be that of its solution, and may be zero as "
                "if the result did not depend on them. Run the function under co.traceable.",
                IndependenceWarning,
                stacklevel=level,
            )
    return True


def upstream(calls: Sequence[Call], slots: Iterable[Slot]) -> set[Slot]:
    found = set(slots) - {None}
    for _, sources, outputs in reversed(calls):
        if not found.isdisjoint(slots_of(outputs)):
            found.update(s for s in sources if s is not None)
    return found


def elements_left_out(
    calls: Sequence[Call], inputs: Sequence[Slot], slots: set[Slot], used: set[Slot]
) -> set[Slot]:
    """The inputs of which one of `slots` is an element that is not `used`, however it was read."""
    origins: dict[Slot, Slot] = {slot: slot for slot in inputs if slot is not None}
    names: dict[Slot, object] = {slot: slot for slot in origins}
    for ctx, sources, outputs in calls:
        if ctx is None or len(sources) != 1 or sources[0] not in origins:
            continue
        traits = settings_of(op := op_of(ctx)).traits
        for place, slot in enumerate(slots_of(outputs) if traits.moves or traits.selects else ()):
            origins[slot], names[slot] = origins[sources[0]], (op, place, names[sources[0]])
    read = {names[slot] for slot in used & names.keys()}
    return {origins[slot] for slot in slots & names.keys() if names[slot] not in read}


def warn_of_equality(what: str) -> None:
    warnings.warn(
        f"{what} has an element that == or != found equal to a constant, and that the code then "
        "did not use, so its derivative is zero. That is wrong if the code took a stored result "
        "from a cache, or a special formula for that value. Switch the cache off, or use the "
        "element in that formula too.",
        IndependenceWarning,
        stacklevel=callers_frame()[1],
    )


def warn(what: str) -> None:
    warnings.warn(
        f"{what} is compared, but the result does not depend on it in any other way, so its "
        "derivative is zero. That is right for a step function. If the comparisons are a search, "
        "such as a bisection, solve with co.ops.implicit.root or customops.scipy.optimize.",
        IndependenceWarning,
        stacklevel=callers_frame()[1],
    )
