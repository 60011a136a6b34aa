"""`check` for a function of PyTorch tensors or JAX arrays, and for an op that wraps one."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.op import domains
from ...core.op.settings import settings_of
from ..diagnosis.snippets import native_snippet
from ..findings import Finding
from ..inputs import sampling
from ..inputs.cases import Case
from ..inputs.generation import cases_of
from ..measures import is_floating, is_hermitian, largest, replaced, same_bits
from ..properties.frameworks.batches import fitted_cases
from ..report import Report
from ..subjects.failures import Failure, calling
from ..subjects.frameworks.base import DeviceLost, NativeSubject, dtypes_of, native
from ..subjects.frameworks.loading import subject_for
from ..subjects.frameworks.wrapping import Source, Wrapped
from ..subjects.subject import Arrays
from ..trial import Options, Trial
from .runner import quiet, run
from .verdict import summarized

_MOST_EXAMPLES = 200
_TO_DECLARE = (
    "If it takes only some dtypes or values, pass checks=co.Checks(dtypes=..., domain=...). If it "
    "takes only some shapes, or arguments that are no arrays, pass examples. A Triton kernel needs "
    'device="cuda", or without a GPU TRITON_INTERPRET=1.'
)

Trials = dict[Trial, list[Case]]


def check_call(
    package: str, f: Any, args: Sequence[Any], reference: Any, options: Options
) -> Report:
    """Verify a function at the arguments that it was given."""
    start = time.perf_counter()
    subject = subject_for(package, f, args, options.seed)
    subject.reference = reference
    if not any(subject.needs(subject.inputs)):
        raise InputError("check: no argument is a floating array, so nothing has a gradient.")
    with quiet(), subject.isolated():
        try:
            return _finished(subject.title, _given(subject, options, "the given inputs"), start)
        except DeviceLost as error:
            return _failed(subject.title, error, options)


def check_wrapped(op: Wrapped, args: Sequence[Any], reference: Any, options: Options) -> Report:
    """Verify an op of `from_torch` or `from_jax`, on given inputs, examples or generated ones."""
    start, name, source = time.perf_counter(), type(op).__name__, op.source
    trials: Trials = {}
    with quiet(), contextlib.ExitStack() as stack:

        def subject_of(args: Sequence[Any]) -> NativeSubject:
            subject = source.subject(args, options.seed)
            subject.declare(op, reference or source.reference)
            stack.enter_context(subject.isolated())
            return subject

        try:
            if args:
                trials = _given(subject_of(args), options, "the given inputs")
            elif source.examples is not None:
                stack.enter_context(source.subject((), options.seed).isolated(seeded=True))
                for number, example in enumerate(_examples(source, options.seed)):
                    subject = subject_of(example)
                    dtypes = op.checks.dtypes if source.has_checks else ()
                    trials |= _given(subject, options, f"example {number}", dtypes)
            elif op.signature is not None:
                cases = cases_of(op, options.seed)
                trials = _generated(subject_of(cases[0].inputs), op, cases, options)
            if trials:
                return _finished(name, trials, start)
        except (Failure, DeviceLost) as error:
            return _failed(name, error, options)
    note = "there are no inputs to verify the op on. Give it a signature or examples"
    return Report(name, "inconclusive", notes=[note], seed=options.seed)


def _failed(name: str, error: Exception, options: Options) -> Report:
    lost = "\nThe CUDA context is lost, and this process cannot use the GPU again."
    finding = Finding("raised", str(error) + lost * isinstance(error, DeviceLost), op=name)
    return Report(name, "failed", [finding], seed=options.seed)


def _examples(source: Source, seed: int) -> list[Sequence[Any]]:
    with calling("examples"):
        given = source.examples
        drawn = given(sampling.generator(seed, "examples")) if callable(given) else given
        examples = itertools.islice(drawn, _MOST_EXAMPLES)
        return [args if isinstance(args, tuple | list) else (args,) for args in examples]


def _given(
    subject: NativeSubject, options: Options, label: str, dtypes: Sequence[str] = ()
) -> Trials:
    """The subject's own inputs, cast to each of `dtypes` if there are any."""
    cases = [
        Case(tuple(_cast(x, np.dtype(dtype)) for x in subject.inputs), label) for dtype in dtypes
    ] or [Case(subject.inputs, label)]
    trial = Trial(subject, options, cases[0])
    for i in _symmetric_inputs(subject, cases[0].inputs):
        subject.domains[i] = domains.symmetric
        trial.note(
            f"it takes {subject.name(i)} to be symmetric, so only the symmetric part of its "
            "gradient was judged"
        )
    return {trial: _accepted(trial, cases)}


def _generated(subject: NativeSubject, op: Wrapped, cases: list[Case], options: Options) -> Trials:
    trial = Trial(subject, options)
    subject.reshapes = _may_shrink(subject, op)
    fitted = fitted_cases(subject, op, cases)
    for note in fitted.notes:
        trial.note(note.rstrip("."))
    if fitted.finding:
        trial.add(fitted.finding, Case(fitted.finding.inputs, "ordinary values"))
    return {trial: _accepted(trial, fitted.cases)}


def _may_shrink(subject: NativeSubject, op: Wrapped) -> bool:
    """Cut indices could send a kernel out of bounds, and JAX would compile for every shape."""
    signature = settings_of(op).signature
    assert signature is not None
    is_free = all(isinstance(size, str) for core in signature.inputs for size in core)
    is_plain = len(subject.inputs) == subject.arguments and all(map(is_floating, subject.inputs))
    return subject.package == "torch" and is_free and is_plain


def _accepted(trial: Trial, cases: list[Case]) -> list[Case]:
    """Without the dtypes and the ordinary shapes that the function refuses, if it takes others."""
    if len(cases) < 2:
        return cases
    refusals: dict[tuple[Any, ...], Failure | None] = {}

    def key(case: Case) -> tuple[Any, ...]:
        return tuple((x.shape, x.dtype) for x in case.inputs)

    for case in (case for case in cases if case.kind == "ordinary"):
        try:
            refusals[key(case)] = None
            trial.subject.value(case.inputs)
        except Failure as failure:
            refusals[key(case)] = failure if failure.cause == "raised" else None
    working = {tuple(dtype for _, dtype in k) for k, failure in refusals.items() if failure is None}
    if not working:
        return cases
    for case in cases:
        if refusal := refusals.get(key(case)):
            takes_dtype = dtypes_of(case.inputs) in working
            what = "some shapes" if takes_dtype else case.inputs[0].dtype.name
            trial.note(f"it refuses {what}: {refusal.headline}", case if takes_dtype else None)
    return [c for c in cases if dtypes_of(c.inputs) in working and not refusals.get(key(c))]


def _cast(x: Array, dtype: np.dtype[Any]) -> Array:
    is_alike = is_floating(x) and (x.dtype.kind != "c" or dtype.kind == "c")
    return x.astype(dtype) if is_alike else x


def _symmetric_inputs(subject: NativeSubject, inputs: Arrays) -> Iterator[int]:
    """The symmetric matrices of which the function ignores one triangle, or which must stay so."""
    for i, x in enumerate(inputs):
        if i in subject.domains or not (subject.needs(inputs)[i] and is_hermitian(x)):
            continue
        step = np.full(x.shape, 0.03 * (largest(x) or 1))
        try:
            outputs = subject.value(inputs)
        except Failure:
            return
        effects = []
        for part in (np.triu(step, 1), np.tril(step, -1)):
            try:
                moved = subject.value(replaced(inputs, [i], [(x + part).astype(x.dtype)]))
                effects.append(not all(map(same_bits, moved, outputs)))
            except Failure:
                effects.append(len(effects) > 0 and not effects[0])
        if effects[0] != effects[1]:
            yield i


def _finished(name: str, trials: Trials, start: float) -> Report:
    run(trials, start)
    for trial in trials:
        subject = native(trial.subject)
        if trial.points and not any(point.outputs for point in trial.points):
            trial.note(f"it returns no array of {subject.package}'s")
        for remark in subject.remarks:
            trial.note(remark)
        for j in subject.frozen_outputs:
            trial.note(f"output {j} is cut off from the gradient, so it was taken to have none")
        if "raised" in trial.findings and not (trial.points or trial.given):
            trial.findings["raised"].message += f"\n{_TO_DECLARE}"
        for finding in trial.findings.values():
            finding.snippet = native_snippet(subject, finding.inputs, trial.options.arguments())
    return summarized(name, list(trials), start)
