"""`check` and `verify`: from a target to its Report."""

from __future__ import annotations

import contextlib
import numbers
import reprlib
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.catalog import registry
from ..core.errors import InputError, VerificationError, registered_name
from ..core.op.function import UserFunction
from ..core.op.immutable import attributes_of
from .report import Finding, Report, Status, ranked
from .runs import Run
from .snippets import snippet
from .subjects import Failure, calling

__all__ = ["check", "verify"]

Target = UserFunction | type[UserFunction] | str


def check(
    target: Target, *inputs: Any, seed: int = 0, rtol: float | None = None, bridges: bool = False
) -> Report:
    """Verify an op, an op class or a registered name, and return the Report.

    A class or a name stands for all of its `variants`. `inputs` replace the generated ones. `rtol`
    replaces the op's own, and `bridges` also runs it through each installed framework. An
    exception in a hook is a finding.
    """
    check_options(seed, rtol)
    found = registry.get(target) if isinstance(target, str) else target
    cls = found if isinstance(found, type) else type(found)
    if not issubclass(cls, UserFunction):
        hint = " For a function that is built from ops, use co.check_function." * callable(target)
        raise InputError(
            f"check: expected an op, an op class or a registered name, got {target!r}.{hint}"
        )
    name = target if isinstance(target, str) else registered_name(cls) or cls.__name__
    try:
        ops = [found] if isinstance(found, UserFunction) else variants_of(cls)
    except Failure as failure:
        return Report(name, "failed", [Finding(failure.cause, str(failure), op=name)], seed=seed)
    if not ops:
        return Report(name, "inconclusive", notes=["variants yields no op to verify"], seed=seed)

    start = time.perf_counter()
    with quiet():
        runs = [Run(op, inputs, seed, rtol) for op in ops]
        statuses: set[Status] = {run.finish(bridges) for run in runs}
    options = {"seed": int(seed), "rtol": rtol and float(rtol), "bridges": bridges or None}
    findings = []
    for number, run in enumerate(runs):
        for finding in run.trial.findings.values():
            finding.op = describe(run.op)
            variant = None if run.op is found else number
            finding.snippet = snippet(run.op, finding.inputs, options, variant)
            findings.append(finding)
    return Report(
        name,
        "failed" if findings else "inconclusive" if "inconclusive" in statuses else "passed",
        ranked(findings),
        _notes(runs),
        int(seed),
        list(dict.fromkeys(check for run in runs for check in run.trial.checked)),
        cases=sum(len(run.points) for run in runs),
        seconds=time.perf_counter() - start,
    )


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
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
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


def describe(op: UserFunction) -> str:
    """An op with its attributes, on one short line."""
    short = reprlib.Repr()
    short.maxother = short.maxstring = 48
    listed = ", ".join(f"{name}={short.repr(value)}" for name, value in attributes_of(op).items())
    return " ".join(f"{type(op).__name__}({listed})".split())


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Extreme inputs make hooks warn, and that says nothing about their derivatives."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _notes(runs: Sequence[Run]) -> list[str]:
    """Each note once. One that is not about all variants names its own."""
    texts = [list(run.trial.note_texts()) for run in runs]
    notes = [
        note if all(note in other for other in texts) else f"{describe(run.op)}: {note}"
        for run, own in zip(runs, texts, strict=True)
        for note in own
    ]
    return list(dict.fromkeys(notes))
