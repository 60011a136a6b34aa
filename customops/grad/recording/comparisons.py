"""A warning for an argument that reaches the result through comparisons, whose slope is zero."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from ...core.errors import IndependenceWarning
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


def warn(what: str) -> None:
    warnings.warn(
        f"{what} is compared, but the result does not depend on it in any other way, so its "
        "derivative is zero. That is right for a step function. If the comparisons are a search, "
        "such as a bisection, solve with co.ops.implicit.root or customops.scipy.optimize.",
        IndependenceWarning,
        stacklevel=callers_frame()[1],
    )
