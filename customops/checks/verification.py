"""`check` and `verify`: which checks run, on which points and in what order."""

from __future__ import annotations

import contextlib
import numbers
import reprlib
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core import registry
from ..core.errors import InputError, VerificationError, registered_name
from ..core.function import UserFunction
from . import cases, snippets
from .cases import Case
from .gradients import check_gradients
from .measures import epsilon, is_floating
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
from .report import Finding, Report, Status, ranked
from .subjects import Failure, Needs, OpSubject, calling
from .survey import survey
from .trial import Trial

__all__ = ["check", "verify"]

Target = UserFunction | type[UserFunction] | str

_IMPURE = {"mutation", "shared_state", "nondeterministic"}
"""After one of these, no two calls can be compared."""


def check(
    target: Target, *inputs: Any, seed: int = 0, rtol: float | None = None, bridges: bool = False
) -> Report:
    """Verify an op, an op class or a registered name, and return the Report.

    A class or a name stands for all of its `variants`. `inputs` replace the generated ones. `rtol`
    replaces the op's own, and `bridges` also runs it through each installed framework. An
    exception in a hook is a finding.
    """
    check_options(seed, rtol)
    cls = registry.get(target) if isinstance(target, str) else target
    if not isinstance(cls, UserFunction) and not (
        isinstance(cls, type) and issubclass(cls, UserFunction)
    ):
        hint = " For a function that is built from ops, use co.check_function." * callable(target)
        raise InputError(
            f"check: expected an op, an op class or a registered name, got {target!r}.{hint}"
        )
    name = target if isinstance(target, str) else display_name(cls)
    try:
        ops = [cls] if isinstance(cls, UserFunction) else variants_of(cls)
    except Failure as failure:
        return Report(name, "failed", [Finding(failure.cause, str(failure), op=name)], seed=seed)

    start = time.perf_counter()
    with quiet():
        runs = [Run(op, inputs, seed, rtol) for op in ops]
        for run in runs:  # last, because a hook may keep JAX's tracers
            run.consult_frameworks(bridges)
    report = Report(name, "passed" if runs else "inconclusive", seed=seed)
    if not runs:
        report.notes.append("variants yields no op, so nothing was verified")
    options = (
        {"seed": seed} | ({"rtol": rtol} if rtol else {}) | ({"bridges": True} if bridges else {})
    )
    for number, run in enumerate(runs):
        for finding in run.trial.findings.values():
            finding.op = describe(run.op)
            variant = None if run.op is cls else number
            finding.snippet = snippets.snippet(run.op, finding.inputs, options, variant)
        report.findings += run.trial.findings.values()
        prefix = f"{describe(run.op)}: " if len(runs) > 1 else ""
        for note in run.trial.note_texts():
            shared = all(note in other.trial.note_texts() for other in runs)
            report.notes.append(note if shared else prefix + note)
        report.checked += run.trial.checked
        report.cases += len(run.points)
        if report.status != "failed" and run.status != "passed":
            report.status = run.status
    report.findings = ranked(report.findings)
    report.notes, report.checked = (
        list(dict.fromkeys(report.notes)),
        list(dict.fromkeys(report.checked)),
    )
    report.seconds = time.perf_counter() - start
    return report


def verify(
    target: Target, *inputs: Any, seed: int = 0, rtol: float | None = None, bridges: bool = False
) -> Report:
    """`check`, which raises a VerificationError with the Report unless the op passed."""
    __tracebackhide__ = True
    report = check(target, *inputs, seed=seed, rtol=rtol, bridges=bridges)
    if not report.passed:
        raise VerificationError(str(report), report)
    return report


def check_options(seed: object, rtol: object) -> None:
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"check: seed must be an int of at least 0, got {seed!r}.")
    if rtol is not None and not (isinstance(rtol, numbers.Real) and 0 < float(rtol) < 1):
        raise InputError(f"check: rtol must lie between 0 and 1, got {rtol!r}.")


def variants_of(cls: type[UserFunction]) -> list[UserFunction]:
    try:
        with calling("variants"):
            ops = list(cls.variants())
    except Failure as failure:
        if isinstance(failure.__cause__, InputError):
            failure.args = (f"{failure}\nWrite variants(cls) to yield the instances to verify.",)
        raise
    for op in ops:
        if not isinstance(op, UserFunction):
            raise Failure("variants", "raised", f"variants yielded {op!r}, expected an op.")
    return ops


def display_name(target: UserFunction | type[UserFunction]) -> str:
    cls = target if isinstance(target, type) else type(target)
    return registered_name(cls) or cls.__name__


def describe(op: UserFunction) -> str:
    """An op with its attributes, on one short line."""
    short = reprlib.Repr()
    short.maxother = short.maxstring = 48
    listed = ", ".join(f"{name}={short.repr(value)}" for name, value in op._attributes().items())
    return " ".join(f"{type(op).__name__}({listed})".split())


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Extreme inputs make hooks warn, and that says nothing about their derivatives."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class Run:
    """All the checks of one op."""

    def __init__(
        self,
        op: UserFunction,
        inputs: Sequence[Any],
        seed: int,
        rtol: float | None,
        needs: Needs | None = None,
    ) -> None:
        self.op, self._given = op, bool(inputs)
        self.trial = Trial(OpSubject(op, needs), seed, rtol or op.checks.rtol)
        self.points: list[Point] = []
        self._primary: list[Point] = []
        """The points that the witnesses judge. Those in narrower dtypes are compared with them."""
        chosen = [cases.given_case(op, inputs, "the given inputs")] if inputs else self._cases()
        self.points, sound = survey(self.trial, chosen)
        self._check_promises(sound)

    def _cases(self) -> list[Case]:
        op, trial = self.op, self.trial
        found: list[Case] = []
        try:
            if "examples" in op._plan.hooks:
                with calling("examples"):
                    found = cases.example_cases(op, trial.seed)
            if not found and op._plan.signature is not None:
                with calling("generating inputs"):
                    found = list(cases.generated_cases(op, trial.seed))
        except Failure as failure:
            trial.findings["raised"] = Finding("raised", str(failure))
        if not found and not trial.findings:
            trial.note(
                "there are no inputs to verify the op on. Set its signature, write examples(self, rng), or pass inputs"
            )
        return found

    def _check_promises(self, sound: list[Point]) -> None:
        trial = self.trial
        trial.apply(inference.check_inference, self.points)
        if _IMPURE & trial.findings.keys():
            return
        ordinary = [point for point in sound if point.case.kind == "ordinary"]
        trial.apply(
            purity.check_purity,
            _several(ordinary, 4) + _several([p for p in sound if p.case.kind == "extreme"], 2),
        )
        if _IMPURE & trial.findings.keys():
            return

        narrow = [point for point in sound if self._has_wider_twin(point)]
        primary = [point for point in sound if point not in narrow]
        if self._given:
            primary += survey(trial, [cases.widened_case(point.case) for point in narrow])[1]
        # An ordinary point with many elements comes first, and sets the scale for the others.
        primary.sort(key=lambda point: point.case.label != "ordinary values")
        for point in primary:
            trial.accuracy(point)
        self._primary = primary
        ordinary = [point for point in primary if point.case.kind == "ordinary"]
        shaped = _distinct([point for point in primary if point.case.kind in ("ordinary", "edge")])

        trial.apply(linearity.check_linearity, _several(ordinary, 2))
        trial.apply(selection.check_selection, _several(ordinary, 3))
        trial.apply(layouts.check_layouts, _several(ordinary, 3))
        trial.apply(storage.check_storage, _several(ordinary, 1))
        by_shape = _distinct(
            [p for p in self.points if p.case.kind in ("ordinary", "edge") and p not in narrow]
        )
        trial.apply(batching.check_leading_axes, by_shape)
        if "value" in trial.findings or "mutation" in trial.findings:
            return
        if not self.op.checks.surrogate:
            # Where the rows of a batch affect each other, differences taken row by row mislead.
            coupled = (
                "batching" in trial.findings
                and trial.findings["batching"].comparison is not None
                and "output" in trial.findings["batching"].comparison.what
            )
            check_gradients(
                trial, [p for p in primary if not (coupled and p.layout and p.layout.leading)]
            )
            if trial.compared:
                trial.checked["finite differences"] = None
        if trial.findings.keys() - {"serialization", "dtype"}:
            return
        trial.apply(precision.check_precision, narrow)
        trial.apply(
            batching.check_batch_hook, _several([p for p in shaped if p.case.kind == "ordinary"], 3)
        )
        trial.apply(forward_mode.check_jvp, primary)
        if not trial.findings:
            second = [p for p in primary if second_order.suits(p)]
            chosen = _several([p for p in second if p.case.kind == "ordinary"], 3)
            chosen += [p for p in second if p.case.label in _SECOND_ORDER_CASES]
            second_order.check_second_order(trial, chosen)
        for point in ordinary[:1]:
            inference.advise_on_mixed_dtypes(trial, point)

    def _has_wider_twin(self, point: Point) -> bool:
        if epsilon(point.inputs) < 1e-10:
            return False
        wide = {x.dtype.name for x in cases.widened_case(point.case).inputs if is_floating(x)}
        return bool(wide & set(self.op.checks.dtypes)) and (
            "complex128" not in wide or "complex128" in self.op.checks.dtypes or self._given
        )

    def consult_frameworks(self, bridges: bool) -> None:
        trial = self.trial
        explicit = "reference" in self.op._plan.hooks
        if self._primary and (explicit or not trial.findings):
            from .oracle import check_against_jax

            check_against_jax(trial, self._primary)
        if bridges and not trial.findings:
            from .promises.frameworks import check_frameworks

            check_frameworks(
                trial, _several([p for p in self.points if p.case.kind == "ordinary"], 1)
            )
        self.status = self._conclude()

    def _conclude(self) -> Status:
        trial = self.trial
        if trial.findings:
            if len(
                trial.findings.keys()
                & {
                    "sign",
                    "scale",
                    "transpose",
                    "swapped",
                    "conjugate",
                    "not_linear",
                    "ignores_cotangent",
                }
            ):
                trial.findings.pop("mismatch", None)
            return "failed"
        wanted = {
            i for p in self._primary if p.is_differentiable for i in p.wanted if p.inputs[i].size
        }
        missing = " and ".join(map(trial.subject.name, sorted(wanted - trial.compared)))
        if missing:
            reason = "neither finite differences nor JAX could judge it"
            if self.op.checks.surrogate:
                reason = "only a reference can judge a surrogate gradient"
            trial.notes = {
                f"the gradient for {missing} was not compared: {reason}": [],
                **trial.notes,
            }
            return "passed" if self._given and trial.compared else "inconclusive"
        if not wanted and any(p.is_differentiable for p in self.points):
            trial.note("no gradient had any elements to compare")
            return "inconclusive"
        finite = any(point.is_finite for point in self._primary)
        if not wanted and not (finite and trial.checked.keys() & {"JAX", "infer_outputs"}):
            trial.note("the op has no derivative, and nothing else could be compared")
            return "inconclusive"
        return "passed"


_SECOND_ORDER_CASES = ("values up to 12", "inputs with zeros", "inputs with ties", "0-d inputs")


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
