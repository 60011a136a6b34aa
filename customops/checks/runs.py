"""All the checks of one op: which run, on which points, in what order, and what they add up to."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from . import advice, cases, outside_state
from .cases import Case
from .ends import near_ends
from .gradients import check_gradients
from .measures import epsilon, is_floating, is_narrow
from .points import Point
from .promises import (
    batching,
    forward_mode,
    inference,
    layouts,
    linearity,
    precision,
    purity,
    second_order,
    selection,
    storage,
)
from .report import CAUSES, Finding, Status, ranked
from .subjects import Failure, Needs, OpSubject, calling
from .survey import survey
from .trial import Trial

__all__: list[str] = []

_IMPURE = {"mutation", "shared_state", "nondeterministic"}
"""After one of these, no two calls can be compared."""
_EXPLAINING = {*CAUSES[: CAUSES.index("memory_layout")], "scale"}
"""Beside one of these, a mismatch is the same fault again, without its explanation."""
_SECOND_ORDER_CASES = ("values up to 12", "inputs with zeros", "inputs with ties", "0-d inputs")


class Run:
    """Constructing one runs every check that needs only NumPy. `finish` runs the rest."""

    def __init__(
        self,
        op: UserFunction,
        inputs: Sequence[Any],
        seed: int,
        rtol: float | None,
        needs: Needs | None = None,
    ) -> None:
        self.op, self._given = op, bool(inputs)
        self.trial = trial = Trial(OpSubject(op, needs), seed, rtol or op.checks.rtol)
        self._primary: list[Point] = []
        """The points that the witnesses judge. Those in narrower dtypes are compared with them."""
        chosen = [cases.given_case(op, inputs, "the given inputs")] if inputs else self._cases()
        remembered = outside_state.snapshot(op)
        self.points, sound = survey(trial, chosen)
        trial.apply(inference.check_inference, self.points)
        if not _IMPURE & trial.findings.keys():
            calls = _several(_of_kind(sound, "ordinary"), 4) + _several(
                _of_kind(sound, "extreme"), 1
            )
            trial.apply(purity.check_purity, calls)
        if not _IMPURE & trial.findings.keys():
            self._check_pure_op(sound)
        self._blame_outside_state(remembered)

    def _cases(self) -> list[Case]:
        op, trial = self.op, self.trial
        found: list[Case] = []
        try:
            if "examples" in settings_of(op).hooks:
                with calling("examples"):
                    found = cases.example_cases(op, trial.seed)
            if not found and settings_of(op).signature is not None:
                with calling("generating inputs"):
                    found = list(cases.generated_cases(op, trial.seed))
        except Failure as failure:
            trial.findings["raised"] = Finding("raised", str(failure))
        if not found and not trial.findings:
            trial.note(
                "there are no inputs to verify the op on. Set its signature, write "
                "examples(self, rng), or pass inputs"
            )
        return found

    def _check_pure_op(self, sound: list[Point]) -> None:
        trial = self.trial
        narrow = [point for point in sound if self._has_wider_twin(point)]
        primary = self._primary = [point for point in sound if point not in narrow]
        if self._given:
            primary += survey(trial, [cases.widened_case(point.case) for point in narrow])[1]
        # An ordinary point with many elements comes first, and sets the scale for the others.
        primary.sort(key=lambda point: point.case.label != "ordinary values")
        for point in primary:
            trial.accuracy(point)
        ordinary = _of_kind(primary, "ordinary")
        forward_only = [point for point in self.points if point not in sound]
        shapes = _distinct(_of_kind(primary + forward_only, "ordinary", "edge"))

        trial.apply(linearity.check_linearity, _several(ordinary, 2))
        trial.apply(selection.check_selection, _several(ordinary, 3))
        # C code is often called only for one dtype, so the layouts of each are tried.
        trial.apply(layouts.check_layouts, _several(ordinary, 3))
        if not self._given:
            trial.apply(layouts.check_layouts, _several(_of_kind(narrow, "ordinary"), 2)[1::2])
        trial.apply(storage.check_storage, _several(ordinary, 1))
        if trial.findings.keys() & {"value", "mutation"}:
            return
        if trial.apply(batching.check_batched_outputs, shapes):
            # The rows of a batch affect each other, so differences taken row by row would mislead.
            primary[:] = [point for point in primary if not (point.layout and point.layout.leading)]
        else:
            # Elementwise ops are left to the finite differences, which say more about them.
            cores = [p for p in shapes if p in primary and p.layout and any(p.layout.input_ranks)]
            trial.apply(batching.check_batched_gradients, cores)
        if not self._given and not trial.findings and "batching" not in trial.checked:
            self._check_stacked(_several(ordinary, 2))
        if not self.op.checks.surrogate:
            ends = [end for p in ordinary[:1] if p.case.generated for end in near_ends(trial, p)]
            check_gradients(trial, primary + ends)
            if trial.compared:
                trial.checked["finite differences"] = None
        if trial.findings.keys() - {"serialization", "dtype"}:
            return

        # These take the first-order rule in double precision for the truth.
        trial.apply(precision.check_precision, narrow)
        trial.apply(batching.check_batch_hook, _several(ordinary, 3))
        if "jvp" in settings_of(self.op).hooks:
            trial.apply(forward_mode.check_jvp, primary)
        if not trial.findings:
            unusual = [point for point in primary if point.case.label in _SECOND_ORDER_CASES]
            second_order.check_second_order(trial, _several(ordinary, 3) + unusual)
        # The check of second derivatives covers the derived jvp, as that by the cotangent.
        if not trial.findings and not trial.checked.keys() & {"jvp", "second derivatives"}:
            trial.apply(forward_mode.check_jvp, _several(ordinary, 1))
        for point in ordinary[:1]:
            inference.advise_on_mixed_dtypes(trial, point)

    def _check_stacked(self, points: Sequence[Point]) -> None:
        """Hooks that claim to handle leading axes are held to it, even if no example has any."""
        trial = self.trial
        for point in points:
            if stacked := list(batching.stacked_cases(trial, point)):
                _, sound = survey(trial, [point.case, *stacked])
                if not trial.apply(batching.check_batched_outputs, sound):
                    trial.apply(batching.check_batched_gradients, sound)
                if not trial.findings:
                    trial.apply(inference.check_inference, sound)

    def _has_wider_twin(self, point: Point) -> bool:
        """Whether the inputs are in a narrow dtype, and the op takes them in double precision."""
        kinds = {x.dtype.kind for x in point.inputs if is_floating(x)}
        declared = {np.dtype(name).kind for name in self.op.checks.dtypes}
        wide = "complex128" if "c" in kinds & declared else "float64"
        return is_narrow(epsilon(point.inputs)) and wide in self.op.checks.dtypes

    def _blame_outside_state(self, before: outside_state.Snapshot) -> None:
        """A stale cache repeats itself faithfully, so it shows only as a wrong gradient."""
        for first in ranked(self.trial.findings.values())[:1]:
            vague = first.cause in ("nondeterministic", "zero", "mismatch")
            if vague and (name := outside_state.changed(self.op, before)):
                hint = f"The hooks keep arrays in {name!r}. Are those of an earlier call used?"
                message = first.message.replace("\n", f" {hint}\n", 1)
                finding = dataclasses.replace(first, cause="shared_state", message=message)
                self.trial.findings[finding.cause] = finding

    def finish(self, bridges: bool) -> Status:
        """Consult the frameworks, whose tracers a hook may keep, and give the verdict."""
        trial = self.trial
        for point in _of_kind(self._primary, "ordinary")[:1] if not trial.findings else ():
            advice.advise(trial, point)
        if self._primary and ("reference" in settings_of(self.op).hooks or not trial.findings):
            from .oracle import check_against_jax

            check_against_jax(trial, self._primary)
        if bridges and not trial.findings:
            from .promises.frameworks import check_frameworks

            check_frameworks(trial, _several(_of_kind(self.points, "ordinary"), 1))
        if _EXPLAINING & trial.findings.keys():
            trial.findings.pop("mismatch", None)
        if trial.findings:
            return "failed"
        if gap := self._not_compared():
            trial.notes = {gap: [], **trial.notes} if self.points else trial.notes
            return "passed" if self._given and trial.compared else "inconclusive"
        return "passed"

    def _not_compared(self) -> str | None:
        trial = self.trial
        differentiable = [point for point in self._primary if point.is_differentiable]
        if not differentiable:
            finite = any(point.is_finite for point in self._primary)
            if finite and trial.checked.keys() & {"JAX", "infer_outputs"}:
                return None
            return "the op has no derivative, and nothing else could be compared"
        wanted = {i for point in differentiable for i in point.wanted if point.inputs[i].size}
        if wanted and wanted <= trial.compared:
            return None
        missing = " and ".join(map(trial.subject.name, sorted(wanted - trial.compared)))
        reason = "neither finite differences nor JAX could judge it"
        if self.op.checks.surrogate:
            reason = "only a reference can judge a surrogate gradient"
        return f"the gradient for {missing or 'an empty input'} was not compared: {reason}"


def _of_kind(points: Sequence[Point], *kinds: str) -> list[Point]:
    return [point for point in points if point.case.kind in kinds]


def _distinct(points: Sequence[Point]) -> list[Point]:
    """The first point of each combination of shapes and dtypes."""
    first: dict[Any, Point] = {}
    for point in points:
        first.setdefault(tuple((x.shape, x.dtype) for x in point.inputs), point)
    return list(first.values())


def _several(points: Sequence[Point], count: int) -> list[Point]:
    """For each dtype, up to `count` points of different shapes: the first, and others far apart."""
    groups: dict[Any, list[Point]] = {}
    for point in _distinct(points):
        groups.setdefault(tuple(x.dtype for x in point.inputs), []).append(point)
    return [
        group[k]
        for group in groups.values()
        for k in dict.fromkeys(np.linspace(0, len(group) - 1, count).round().astype(int))
    ]
