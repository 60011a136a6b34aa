"""`forward` gives the shapes and dtypes that `infer_outputs` says."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...core.calling import hooks
from ...core.spec import Spec
from .. import remedies
from ..measures import epsilon, is_floating, is_narrow
from ..points import Point
from ..report import Finding
from ..subjects import Arrays, Failure, calling
from ..trial import Trial

__all__: list[str] = []


def check_inference(trial: Trial, point: Point) -> Iterator[Finding]:
    if not hooks.can_infer(trial.op):
        trial.note("the op has no signature and no infer_outputs, so graphs and bridges refuse it")
        return
    try:
        _hold_to_specs(trial, point.inputs, point.outputs)
    except Failure as failure:
        widens = is_narrow(epsilon(point.inputs)) and any(
            y.dtype.char in "dD" for y in point.outputs
        )
        remedy = f"\n{remedies.DOUBLE_PRECISION}" * (failure.cause == "dtype" and widens)
        yield Finding(failure.cause, f"{failure}{remedy}")
    trial.checked["infer_outputs"] = None


def advise_on_mixed_dtypes(trial: Trial, point: Point) -> None:
    """An op need not take mixed precisions, so what goes wrong with them is only a note."""
    floating = [i for i, x in enumerate(point.inputs) if x.dtype == np.float64]
    if len(floating) < 2 or "float32" not in trial.op.checks.dtypes or point.case.is_large:
        return
    for narrow in floating[:3] if hooks.can_infer(trial.op) else ():
        inputs = [
            x.astype(np.float32) if i == narrow and is_floating(x) else x
            for i, x in enumerate(point.inputs)
        ]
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
        specs = hooks.as_tuple(hooks.infer(trial.op, [Spec.of(x) for x in inputs]))
        hooks.check_against_specs(trial.op, outputs, specs)
