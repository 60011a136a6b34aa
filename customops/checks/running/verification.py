"""`check` and `verify`: from a target to its Report."""

from __future__ import annotations

import numbers
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...core.catalog import registry
from ...core.errors import InputError, VerificationError, registered_name
from ...core.op.function import UserFunction
from ..diagnosis.snippets import snippet
from ..findings import CAUSES, Finding
from ..inputs.cases import Case, given_case
from ..inputs.generation import cases_of
from ..report import Report
from ..subjects.failures import Failure, calling
from ..subjects.frameworks.base import MODES
from ..subjects.frameworks.loading import framework_of
from ..subjects.frameworks.wrapping import Wrapped
from ..subjects.ops import OpSubject
from ..tolerances import is_bfloat16
from ..trial import Options, Trial
from .frameworks import check_call, check_wrapped
from .runner import quiet, run
from .verdict import summarized

__all__ = ["Finding", "Report", "check", "verify"]

Target = Callable[..., Any] | str


def check(
    target: Target,
    *inputs: Any,
    seed: int = 0,
    rtol: float | None = None,
    bridges: bool = False,
    budget: float | None = None,
    strict: bool = False,
    allow: Iterable[str] = (),
    reference: Callable[..., Any] | None = None,
    under: Iterable[str] = (),
) -> Report:
    """Verify an op, an op class, a registered name or a framework's function. Returns the Report.

    A class or a name stands for all of its `variants`. `inputs` replace the generated ones. `rtol`
    replaces the op's own, and `bridges` also runs it through each installed framework. An
    exception in a hook is a finding.

    `budget` bounds the time in seconds, `strict` also fails lost accuracy in far tails and second
    derivatives at special points, and findings of the causes in `allow` become notes.

    Any callable whose `inputs` hold PyTorch tensors or JAX arrays is verified on those. Its
    `reference` is the same function in that framework or in NumPy, and `under` may list "compile",
    "vmap" and "autocast", under which it must give the same results.
    """
    options = checked_options(seed, rtol, bridges, budget, strict, allow, under)
    if not (reference is None or callable(reference)):
        raise InputError(f"check: reference must be a function or an op, got {reference!r}.")
    found = registry.get(target) if isinstance(target, str) else target
    cls = found if isinstance(found, type) else type(found)
    if issubclass(cls, Wrapped):
        return check_wrapped(cls(), inputs, reference, options)
    if not issubclass(cls, UserFunction):
        if callable(target) and (package := framework_of(target, inputs)):
            return check_call(package, target, inputs, reference, options)
        hint = (
            " Pass a PyTorch or JAX function its tensors, and for a function that is built from "
            "ops, use co.check_function."
        ) * callable(target)
        raise InputError(
            f"check: expected an op, an op class or a registered name, got {target!r}.{hint}"
        )
    if reference is not None:
        raise InputError("check: an op states its reference in its own hook, reference(self, ...).")
    name = target if isinstance(target, str) else registered_name(cls) or cls.__name__
    try:
        ops = [found] if isinstance(found, UserFunction) else variants_of(cls)
    except Failure as failure:
        return Report(name, "failed", [Finding(failure.cause, str(failure), op=name)], seed=seed)
    if not ops:
        return Report(name, "inconclusive", notes=["variants yields no op to verify"], seed=seed)

    start = time.perf_counter()
    with quiet():
        trials = dict(_trial(op, inputs, options) for op in ops)
        for trial in trials:
            trial.subject.stands_for_class = isinstance(found, type) and not inputs  # type: ignore[attr-defined]
        run(trials, start)
    for number, (op, trial) in enumerate(zip(ops, trials, strict=True)):
        for finding in trial.findings.values():
            variant = None if op is found else number
            finding.snippet = finding.snippet or snippet(
                op, finding.inputs, options.arguments(), variant
            )
    return summarized(name, list(trials), start)


def verify(
    target: Target,
    *inputs: Any,
    seed: int = 0,
    rtol: float | None = None,
    bridges: bool = False,
    budget: float | None = None,
    strict: bool = False,
    allow: Iterable[str] = (),
    reference: Callable[..., Any] | None = None,
    under: Iterable[str] = (),
) -> Report:
    """`check`, which raises a VerificationError with the Report unless the op passed."""
    __tracebackhide__ = True
    report = check(
        target,
        *inputs,
        seed=seed,
        rtol=rtol,
        bridges=bridges,
        budget=budget,
        strict=strict,
        allow=allow,
        reference=reference,
        under=under,
    )
    if not report.passed:
        raise VerificationError(str(report), report)
    return report


def checked_options(
    seed: Any,
    rtol: Any,
    bridges: bool = False,
    budget: Any = None,
    strict: bool = False,
    allow: Any = (),
    under: Any = (),
) -> Options:
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise InputError(f"check: seed must be an int of at least 0, got {seed!r}.")
    if rtol is not None and not (isinstance(rtol, numbers.Real) and 0 < float(rtol) < 1):
        raise InputError(f"check: rtol must lie between 0 and 1, got {rtol!r}.")
    if budget is not None and not (isinstance(budget, numbers.Real) and float(budget) > 0):
        raise InputError(f"check: budget must be a positive number of seconds, got {budget!r}.")
    causes = (
        tuple(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else (allow,)
    )
    for cause in causes:
        if not isinstance(cause, str) or cause not in CAUSES:
            raise InputError(f"check: allow lists {cause!r}, but the causes are {list(CAUSES)}.")
    modes = (under,) if isinstance(under, str) or not isinstance(under, Iterable) else tuple(under)
    modes = tuple("compile" if mode == "jit" else mode for mode in modes)
    if unknown := [mode for mode in modes if mode not in MODES]:
        raise InputError(f"check: under lists {unknown[0]!r}, but may list only {list(MODES)}.")
    rtol, budget = (None if x is None else float(x) for x in (rtol, budget))
    return Options(int(seed), rtol, bridges, budget, bool(strict), causes, modes)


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


def _trial(op: UserFunction, inputs: Sequence[Any], options: Options) -> tuple[Trial, list[Case]]:
    given = given_case(op, inputs, "the given inputs") if inputs else None
    trial = Trial(OpSubject(op), options, given)
    try:
        cases = [given] if given else cases_of(op, options.seed)
    except Failure as failure:
        trial.findings["raised"] = Finding("raised", str(failure))
        return trial, []
    if any(is_bfloat16(x.dtype) for case in cases for x in case.inputs):
        trial.note("bfloat16 was not tried, since only PyTorch and JAX functions take it")
        cases = [case for case in cases if all(not is_bfloat16(x.dtype) for x in case.inputs)]
    elif not cases:
        trial.note(
            "there are no inputs to verify the op on. Set its signature, write "
            "examples(self, rng), or pass inputs"
        )
    return trial, cases
