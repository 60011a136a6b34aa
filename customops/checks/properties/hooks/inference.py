"""`forward` gives the shapes and dtypes that `infer_outputs` says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ....core.calling import hooks
from ....core.spec import Spec
from ...diagnosis import remedies
from ...findings import Finding
from ...inputs.points import Point
from ...measures import replaced
from ...subjects.failures import Failure, calling
from ...subjects.ops import op_of
from ...subjects.subject import Arrays
from ...tolerances import precision_of
from ...trial import Trial


def check_inference(trial: Trial, point: Point) -> Iterator[Finding]:
    if not hooks.can_infer(op_of(trial.subject)):
        trial.note("the op has no signature and no infer_outputs, so graphs and bridges refuse it")
        return
    try:
        _hold_to_specs(trial, point.inputs, point.outputs)
    except Failure as failure:
        widens = precision_of(point.inputs).narrow and any(
            y.dtype.char in "dD" for y in point.outputs
        )
        remedy = f"\n{remedies.DOUBLE_PRECISION}" * (failure.cause == "dtype" and widens)
        yield Finding(failure.cause, f"{failure}{remedy}")
    trial.checked["infer_outputs"] = None


def advise_on_mixed_dtypes(trial: Trial, points: Sequence[Point]) -> None:
    """An op need not take mixed precisions, so what goes wrong with them is only a note."""
    (point,) = points
    floating = [i for i, x in enumerate(point.inputs) if x.dtype == np.float64]
    if len(floating) < 2 or "float32" not in trial.subject.checks.dtypes or point.case.is_large:
        return
    for narrow in floating[:3] if hooks.can_infer(op_of(trial.subject)) else ():
        inputs = replaced(point.inputs, [narrow], [point.inputs[narrow].astype(np.float32)])
        try:
            _hold_to_specs(trial, inputs, trial.subject.value(inputs))
        except Failure as failure:
            name = trial.subject.name(narrow)
            trial.note(
                f"with {name} in float32 and the rest in float64, {str(failure).splitlines()[0]}"
            )
            return


def _hold_to_specs(trial: Trial, inputs: Arrays, outputs: Arrays) -> None:
    with calling("infer_outputs"):
        specs = hooks.as_tuple(hooks.infer(op_of(trial.subject), [Spec.of(x) for x in inputs]))
        hooks.check_against_specs(op_of(trial.subject), outputs, specs)
