"""`check_function`: the gradient of any function that is built from ops, and the op to blame."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core.errors import InputError, label
from ...core.op.settings import settings_of
from ...grad import boundary
from ..diagnosis.snippets import snippet
from ..findings import Finding, ranked
from ..inputs import sampling
from ..inputs.cases import Case
from ..measures import is_hermitian, largest, replaced
from ..report import Report
from ..subjects.functions import CalledOp, FunctionSubject, Recorded
from ..trial import Options, Trial
from .runner import quiet, run
from .verdict import summarized
from .verification import checked_options

__all__ = ["check_function"]

_CALLS_PER_OP = 8
"""How many calls of one op, spread over the run, are checked in the search for the culprit."""


def check_function(
    f: Callable[..., Any],
    *args: Any,
    seed: int = 0,
    rtol: float | None = None,
    budget: float | None = None,
    strict: bool = False,
    allow: Iterable[str] = (),
) -> Report:
    """Compare the gradient of `f` at `args` with finite differences, and return the Report.

    Arguments and results may be nested containers, and floating arrays and floats among the
    arguments are differentiated. On a mismatch, the ops that `f` calls are checked at the inputs
    that they received, and the findings are about the one that is to blame. The options are
    those of `check`.
    """
    boundary.check_callable(f, "check_function")
    options = checked_options(seed, rtol, False, budget, strict, allow)
    start = time.perf_counter()
    subject = FunctionSubject(f, args)
    if not subject.inputs:
        raise InputError(
            "check_function: no argument is floating, so nothing has a gradient. Pass 3.0 for 3."
        )
    case = Case(subject.inputs, "the given arguments")
    with quiet():
        calls = subject.calls(subject.inputs)
        subject.symmetric = list(_kept_symmetric(subject, calls))
        declared = max((settings_of(call.op).checks.rtol or 0 for call in calls), default=0)
        trial = Trial(subject, options._replace(rtol=options.rtol or declared or None), case)
        for i in subject.symmetric:
            trial.note(
                f"an op needs {subject.name(i)} to stay symmetric, so only the symmetric part of "
                "its gradient was judged"
            )
        run({trial: [case]}, start)
        blamed = list(_blamed(calls, subject.title, options, start)) if trial.findings else []
    stops = sorted({label(call.op) for call in calls if call.op.checks.surrogate})
    if trial.findings and stops and not blamed:
        trial.note(f"by design, the gradient of {' and '.join(stops)} is not its derivative")
    report = summarized(subject.title, [trial], start)
    report.findings[:0] = blamed
    return report


def _kept_symmetric(subject: FunctionSubject, calls: Sequence[Recorded]) -> Iterator[int]:
    """The symmetric arguments that take some op out of its domain if they lose their symmetry."""

    def inside(calls: Sequence[Recorded]) -> list[bool]:
        return [
            is_hermitian(x)
            for call in calls
            for i, x in enumerate(call.inputs)
            if sampling.is_symmetric(settings_of(call.op).domain(i), x)
        ]

    before, inputs = inside(calls), subject.inputs
    for i, x in enumerate(inputs) if any(before) else ():
        if is_hermitian(x):
            skew = sampling.signed(sampling.generator(0, "skew"), x.shape, x.dtype)
            moved = x + 0.01 * (largest(x) or 1) * (skew - sampling.hermitian(skew))
            after = inside(subject.calls(replaced(inputs, [i], [moved])))
            if any(was and not now for was, now in zip(before, after, strict=False)):
                yield i


def _blamed(
    calls: Sequence[Recorded], name: str, options: Options, start: float
) -> Iterator[Finding]:
    """The findings of each op that fails where it was called."""
    groups: dict[Any, list[Recorded]] = {}
    for call in calls:
        key = call.op, call.needs, *((x.shape, x.dtype) for x in call.inputs)
        groups.setdefault(key, []).append(call)
    guilty: set[type] = set()
    for group in groups.values():
        op, most = group[0].op, _CALLS_PER_OP if len(group) > 64 else len(group)
        for number in np.unique(np.linspace(0, len(group) - 1, most).astype(int)):
            if type(op) in guilty:
                break
            case = Case(tuple(group[number].inputs), "the given inputs")
            trial = Trial(CalledOp(group[number], thorough=number == 0), options, case)
            run({trial: [case]}, start)
            for finding in ranked(trial.findings.values()):
                guilty.add(type(op))
                finding.message = f"{label(op)} is to blame, as {name} calls it: {finding.message}"
                finding.snippet = snippet(
                    op, finding.inputs, options._replace(rtol=None).arguments(), None
                )
                yield finding
