"""`check_function`: the gradient of any function that is built from ops, and the op to blame."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.calling import hooks
from ..core.calling.call import bind
from ..core.catalog import registry
from ..core.errors import InputError, label
from ..core.op import domains
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.tracing.tensor import Tensor
from ..core.tracing.traces import Trace
from ..core.trees import Tree
from ..grad import boundary, vjp
from . import sampling, snippets, verification
from .cases import Case, widened_case
from .gradients import check_gradients
from .measures import epsilon, is_floating, is_hermitian, is_narrow, largest
from .promises import linearity, purity
from .report import Finding, Report, ranked
from .runs import Run
from .subjects import Arrays, Call, Cotangents, Failure, Needs, Subject, calling, filled
from .survey import survey
from .trial import Trial

__all__ = ["check_function"]

_CALLS_PER_OP = 8
"""How many calls of one op, spread over the run, are checked in the search for the culprit."""


def check_function(
    f: Callable[..., Any], *args: Any, seed: int = 0, rtol: float | None = None
) -> Report:
    """Compare the gradient of `f` at `args` with finite differences, and return the Report.

    Arguments and results may be nested containers, and floating arrays and floats among the
    arguments are differentiated. On a mismatch, the ops that `f` calls are checked at the inputs
    that they received, and the findings are about the one that is to blame.
    """
    boundary.check_callable(f, "check_function")
    verification.check_options(seed, rtol)
    start = time.perf_counter()
    subject = _Function(f, args)
    if not subject.case.inputs:
        raise InputError(
            "check_function: no argument is floating, so nothing has a gradient. Pass 3.0 for 3."
        )
    name = getattr(f, "__qualname__", type(f).__name__)
    with verification.quiet():
        calls = subject.calls(subject.case.inputs)
        subject.symmetric = list(_kept_symmetric(subject, calls))
        declared = max((call.op.checks.rtol or 0 for call in calls), default=0)
        trial = Trial(subject, seed, rtol or declared or None)
        for i in subject.symmetric:
            trial.note(
                f"an op needs {subject.name(i)} to stay symmetric, so only the symmetric part of "
                "its gradient was judged"
            )
        _compare(trial, subject.case)
        own = ranked(trial.findings.values())
        for finding in own:
            finding.op = name
        blamed = list(_blamed(calls, name, seed, rtol)) if own else []
    if own and not blamed and (stops := {label(c.op) for c in calls if c.op.checks.surrogate}):
        trial.note(
            f"by design, the gradient of {' and '.join(sorted(stops))} is not its derivative"
        )
    if not own and not trial.compared:
        trial.note("finite differences could not judge the gradient at these arguments")
    return Report(
        name,
        "failed" if own else "passed" if trial.compared else "inconclusive",
        blamed + own,
        list(trial.note_texts()),
        seed,
        list(trial.checked),
        cases=1,
        seconds=time.perf_counter() - start,
    )


def _compare(trial: Trial, case: Case) -> None:
    _, points = survey(trial, [case])
    if trial.apply(purity.check_purity, points) or not points:
        return
    if is_narrow(epsilon(case.inputs)):  # differences are far sharper in double precision
        wide = Trial(trial.subject, trial.seed, trial.rtol)
        points = survey(wide, [widened_case(case)])[1] or points
    trial.apply(linearity.check_linearity, points)
    check_gradients(trial, points)
    if trial.compared:
        trial.checked["finite differences"] = None


class _Recorded(NamedTuple):
    op: UserFunction
    inputs: Arrays
    needs: Needs


def _kept_symmetric(subject: _Function, calls: Sequence[_Recorded]) -> Iterator[int]:
    """The symmetric arguments that take some op out of its domain if they lose their symmetry."""

    def inside(calls: Sequence[_Recorded]) -> list[bool]:
        return [
            is_hermitian(x)
            for call in calls
            for i, x in enumerate(call.inputs)
            if sampling.is_symmetric(settings_of(call.op).domain(i), x)
        ]

    before, inputs = inside(calls), subject.case.inputs
    for i, x in enumerate(inputs) if any(before) else ():
        if is_hermitian(x):
            skew = sampling.signed(sampling.generator(0, "skew"), x.shape, x.dtype)
            moved = x + 0.01 * (largest(x) or 1) * (skew - sampling.hermitian(skew))
            after = inside(subject.calls([*inputs[:i], moved, *inputs[i + 1 :]]))
            if any(was and not now for was, now in zip(before, after, strict=False)):
                yield i


def _blamed(
    calls: Sequence[_Recorded], name: str, seed: int, rtol: float | None
) -> Iterator[Finding]:
    """The findings of each op that fails where it was called. Built-in ops are suspected last."""
    groups: dict[Any, list[_Recorded]] = {}
    for call in calls:
        groups.setdefault(
            (call.op, call.needs, *((x.shape, x.dtype) for x in call.inputs)), []
        ).append(call)
    guilty: set[type] = set()
    for builtin in (False, True):
        for group in groups.values():
            op = group[0].op
            if registry.is_builtin(type(op)) != builtin:
                continue
            most = 2 if builtin else _CALLS_PER_OP if len(group) > 64 else len(group)
            for number in np.unique(np.linspace(0, len(group) - 1, most).astype(int)):
                if type(op) in guilty:
                    break
                run = Run(op, group[number].inputs, seed, rtol, group[number].needs)
                for finding in ranked(run.trial.findings.values()):
                    guilty.add(type(op))
                    finding.op = verification.describe(op)
                    finding.message = (
                        f"{label(op)} is to blame, as {name} calls it: {finding.message}"
                    )
                    finding.snippet = snippets.snippet(op, finding.inputs, {"seed": seed}, None)
                    yield finding
        if guilty:
            return


class _Function(Subject):
    """A function of the floating leaves of its arguments."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._f, self._arguments = f, Tree(args)
        leaves = self._arguments.leaves
        if any(isinstance(leaf, Tensor) for leaf in leaves):
            raise InputError("check_function: expected arrays, but got a Tensor.")
        self._places = [
            k
            for k, leaf in enumerate(leaves)
            if isinstance(leaf, float | complex)
            or (hasattr(leaf, "__array__") and is_floating(np.asarray(leaf)))
        ]
        self.case = Case(
            tuple(np.array(leaves[k], order="C") for k in self._places), "the given arguments"
        )
        self.symmetric: Sequence[int] = ()
        """The inputs that may only move symmetrically."""

    def domain(self, index: int) -> domains.Domain:
        return domains.symmetric if index in self.symmetric else domains.real

    def name(self, index: int) -> str:
        return f"args{self._arguments.path(self._places[index])}"

    def apply(self, inputs: Arrays) -> tuple[Array, ...]:
        leaves = dict(enumerate(self._arguments.leaves)) | dict(
            zip(self._places, inputs, strict=True)
        )
        return tuple(Tree(self._f(*self._arguments.rebuild(leaves.values()))).leaves)

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        # Not on plain arrays, which lack a Tensor's `.at` and which `f` might overwrite.
        with calling("the function"), _Recorder(None) as recorder:
            outputs = self.apply([_Seen(recorder, x) for x in inputs])
            return tuple(np.asarray(boundary.unwrapped(recorder, y)) for y in outputs)

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        with calling("the function"):
            outputs, pullback = vjp(lambda *xs: self.apply(xs), *inputs)

        def pull(cotangents: Cotangents) -> list[Array | None]:
            with calling("the gradient"):
                return filled(pullback(tuple(cotangents)), inputs, needs)

        return Call(outputs, pull)

    def calls(self, inputs: Arrays) -> list[_Recorded]:
        """Every call of an op that depends on the arguments, as far as the function runs."""
        calls: list[_Recorded] = []
        try:
            with calling("the function"), _Recorder(calls) as recorder:
                self.apply([_Seen(recorder, x.copy()) for x in inputs])
        except Failure:
            pass  # the comparison reports it
        return calls


class _Seen(Tensor):
    """A floating value that depends on the function's arguments."""

    __slots__ = ()

    def __init__(self, trace: _Recorder, value: Array) -> None:
        self._trace, self._value = trace, value


class _Recorder(Trace):
    """Follows the same values as a tape does, and lists the calls that they take part in."""

    differentiates = True

    def __init__(self, calls: list[_Recorded] | None) -> None:
        super().__init__()
        self._calls = calls

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()
        values = [boundary.unwrapped(self, x) for x in inputs]
        if self._calls is not None and (op.checks.surrogate or not settings_of(op).composite):
            self._calls.append(
                _Recorded(op, [x.copy() for x in values], tuple(map(self.owns, inputs)))
            )
        if settings_of(op).composite:
            return op.expand(*inputs)  # type: ignore[attr-defined]
        result = bind(op, values)
        outputs = tuple(_Seen(self, y) if is_floating(y) else y for y in hooks.as_tuple(result))
        return outputs if type(result) is tuple else outputs[0]
