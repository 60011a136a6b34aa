"""JAX as a witness: the op's `reference`, or else its `forward` run on JAX values.

JAX can be wrong, so converged finite differences outrank it. It decides where they cannot.
"""

from __future__ import annotations

import collections
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ....bridges.jax.numpy_on_jax import by_reference, run_on_jax
from ....core.arrays import Array
from ...diagnosis.mistakes import diagnose
from ...findings import Comparison, Finding
from ...guidance.precise import precise_call
from ...inputs import sampling
from ...inputs.points import Point
from ...measures import compare, finite_part, is_floating, largest, replaced, typical
from ...numerics.search import gradient_by_differences
from ...subjects.failures import Failure, calling
from ...subjects.ops import op_of
from ...subjects.subject import Arrays, Can
from ...trial import Trial

_MOST_SHAPES = 8
_QUICK_COMPILATION: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
}
_QUICKER: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
"""These compile in a quarter of the time, but not every version of XLA has them."""


def check_against_jax(trial: Trial, points: Sequence[Point]) -> None:
    """Each new shape costs a compilation, so only a `reference` is asked about several."""
    oracle = _Oracle(trial)
    groups = collections.defaultdict(list)
    for point in points:
        groups[tuple((x.shape, x.dtype) for x in point.inputs)].append(point)
    main, *others = sorted(groups.values(), key=lambda group: -len(group))
    others.sort(key=lambda group: (group[0].case.kind != "ordinary", -group[0].case.size))
    longest = sorted(others, key=lambda group: -group[0].case.size)[:2]
    others = [*longest, *(group for group in others if group not in longest)]
    del others[_MOST_SHAPES - 1 if oracle.explicit else 0 :]
    with jax.enable_x64(True):
        for point in (point for group in (main, *others) for point in group):
            try:
                findings = list(
                    oracle.judge(point, point in main or trial.subject.checks.surrogate)
                )
            except Failure as failure:
                if not oracle.explicit:
                    trial.note(f"JAX was no witness: forward {_reason(failure)}")
                    return
                if point.case.kind != "ordinary" or "JAX" in trial.checked:
                    trial.note(str(failure).splitlines()[0], point.case)
                    continue
                findings = [Finding("raised", str(failure))]
            for finding in findings:
                trial.add(finding, point.case)
            if findings or oracle.dropped:
                return


class _Oracle:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._op = copy.copy(op_of(trial.subject))  # keeps tracers out of its cached properties
        self.explicit = Can.RUN_REFERENCE in trial.subject.can
        self.dropped = False
        self._differentiates = True
        self._name = "the reference" if self.explicit else "JAX"
        self._compiled: dict[Any, Callable[..., Any]] = {}

    def judge(self, point: Point, with_gradients: bool) -> Iterator[Finding]:
        trial = self._trial
        try:
            outputs, pulled = self._evaluate(point, with_gradients and self._differentiates)
        except Failure as failure:
            if not (self.explicit and with_gradients and self._differentiates):
                raise
            outputs, pulled = self._evaluate(point, False)
            trial.note(f"JAX cannot differentiate the reference: {_reason(failure)}")
            self._differentiates = False
        rtol = 10 * trial.tolerance(point)
        usual = min(filter(None, trial.accuracy(point).outputs), default=0.0)
        found = point.difference(self._name, point.outputs, outputs, rtol, rtol * usual / 10)
        if found:
            yield from self._values_differ(point, *found)
            return
        trial.checked["JAX"] = None
        for pull, gradients in enumerate(pulled):
            for i, expected in zip(point.wanted, gradients, strict=True):
                if finding := self._judge_gradient(point, pull, i, expected):
                    yield finding
                    return

    def _values_differ(
        self, point: Point, name: str, comparison: Comparison | None
    ) -> Iterator[Finding]:
        trial = self._trial
        if point.case.kind != "ordinary" and not point.is_finite:
            return
        rtol = 10 * trial.tolerance(point)
        if comparison is not None and not _is_exact(point) and point.is_ill_conditioned(rtol):
            return
        if self.explicit:
            yield Finding(
                "value", f"{name} of forward differs from that of reference.", comparison=comparison
            )
        elif point.case.kind == "ordinary":
            trial.note(f"JAX was no witness: {name} of forward differs when it runs on JAX values")
            self.dropped = True

    def _judge_gradient(
        self, point: Point, pull: int, index: int, expected: Array
    ) -> Finding | None:
        trial, accuracy = self._trial, self._trial.accuracy(point)
        cotangents, gradients = point.pulls[pull]
        got, surrogate = gradients[index], trial.subject.checks.surrogate
        if not point.is_finite or not np.isfinite(expected).any():
            return None
        if sampling.is_symmetric(point.subject.domain(index), got):
            got, expected = sampling.hermitian(got), sampling.hermitian(expected)
        rtol = trial.tolerance(point) * accuracy.slack
        floor = rtol * max(accuracy.gradients[index], typical(expected), largest(expected) / 10)
        what = point.subject.gradient_name(index)
        comparison = compare(what, self._name, got, expected, rtol, floor)
        if comparison is None:
            trial.compared.add(index)
            return None
        wrong = comparison.excess > 1
        gap = largest(np.where(wrong, got - expected, 0)) or floor / rtol / 25
        if max(largest(got), largest(expected)) < min(point.rounding, 100 * point.unit):
            return None  # both are what rounding leaves of zero
        if point.is_flat_tail(index, cotangents, largest(expected), gap):
            return None
        if point.unsteadiness(cotangents, lambda found: finite_part(found[index]), gap / 4):
            return None
        if not surrogate:
            true = gradient_by_differences(point, accuracy, index, pull)
            sides_with_op = (true.excess <= accuracy.slack) & (
                abs(true.expected - expected) > true.tolerance
            )
            if np.any(sides_with_op & wrong):
                trial.note(
                    f"the JAX oracle is wrong about {what}: finite differences side with the op",
                    point.case,
                )
                trial.compared.add(index)
                return None
            # Of a long input they try only a sample, but their screening covered every element.
            sampled = np.isnan(true.expected[wrong]).all() and np.any(
                true.tolerance[true.excess <= 1] < gap
            )
            screened = sampled or (point.case.is_large and index in trial.compared)
            if screened or point.case.kind not in ("ordinary", "edge"):
                return None
            if self._is_outranked(point, pull, index, comparison):
                trial.note(
                    f"the JAX oracle is wrong about {what}: differences in higher precision "
                    "side with the op",
                    point.case,
                )
                trial.compared.add(index)
                return None
        trial.compared.add(index)
        return diagnose(point, index, pull, comparison)

    def _is_outranked(self, point: Point, pull: int, index: int, comparison: Comparison) -> bool:
        """Whether `forward` in higher precision gives the op's slope for the worst element."""
        at, x = comparison.worst, point.inputs[index]
        if x.dtype.kind == "c" or sampling.is_symmetric(point.subject.domain(index), x):
            return False

        def central(step: float) -> float:
            sides = []
            for sign in (1, -1):
                moved = x.copy()
                moved[at] += sign * step * point.steps[index][at]
                call = precise_call(
                    point.subject, self._trial.source, replaced(point.inputs, [index], [moved])
                )
                if call is None or not point.fits(call.outputs):
                    return np.nan
                sides.append((moved[at], call.outputs))
            (high, ahead), (low, behind) = sides
            triples = zip(ahead, behind, point.pulls[pull][0], strict=True)
            return float(
                sum(np.sum((a - b) * g) for a, b, g in triples if g is not None) / (high - low)
            )

        got, gap = comparison.got[at], abs(comparison.got[at] - comparison.expected[at])
        agrees = [abs(central(step) - got) < gap / 10 for step in 0.1 ** np.arange(1, 8)]
        return any(a and b for a, b in itertools.pairwise(agrees))

    def _evaluate(
        self, point: Point, with_gradients: bool
    ) -> tuple[list[Array], list[list[Array]]]:
        """The outputs, and for each pull the wanted gradients, in this package's convention."""
        op, wanted = self._op, point.wanted

        def outputs_of(inputs: Arrays) -> tuple[Array, ...]:
            result = by_reference(op, inputs) if self.explicit else run_on_jax(op, *inputs)
            results = result if isinstance(result, tuple | list) else (result,)
            return tuple(map(jax.numpy.asarray, results))

        def program(inputs: Arrays, pulls: list[dict[int, Array]]) -> Any:
            outputs = outputs_of(inputs)
            pulled: list[list[Array]] = []
            if not point.fits(outputs):
                return outputs, pulled
            for seeds in pulls:

                def loss(xs: Arrays, seeds: dict[int, Array] = seeds) -> Array:
                    ys = outputs_of(replaced(inputs, wanted, xs))
                    return sum((ys[j] * g.conj()).real.sum() for j, g in seeds.items())

                pulled.append([g.conj() for g in jax.grad(loss)([inputs[i] for i in wanted])])
            return outputs, pulled

        pulls = [
            {j: g for j, g in enumerate(cotangents) if g is not None}
            for cotangents, _ in (point.pulls if with_gradients else ())
        ]
        leaves, structure = jax.tree.flatten((point.inputs, pulls))
        key = structure, tuple((x.shape, x.dtype) for x in leaves)
        with calling("reference" if self.explicit else "forward"):
            if key not in self._compiled:
                try:
                    self._compiled[key] = _compiled(jax.jit(program).lower(point.inputs, pulls))
                except Exception:
                    if not self.explicit:
                        raise
                    # A reference may branch on values, which works only without compilation.
                    self._compiled[key] = lambda xs, seeds: program(
                        list(map(jax.numpy.asarray, xs)), seeds
                    )
            return jax.tree.map(np.asarray, self._compiled[key](point.inputs, pulls))


def _compiled(lowered: Any) -> Any:
    try:
        return lowered.compile(_QUICK_COMPILATION | _QUICKER)
    except (RuntimeError, ValueError):
        return lowered.compile(_QUICK_COMPILATION)


def _reason(failure: Failure) -> str:
    """What stopped JAX, without the op's name in front."""
    error = failure.__cause__
    text = str(error).partition("\n")[0].rstrip(".")
    return text.partition(": ")[2] if getattr(error, "located", False) else text


def _is_exact(point: Point) -> bool:
    """Whether an elementwise op got only zeros, so that rounding cannot excuse another value."""
    elementwise = point.layout is not None and not any(point.layout.input_ranks)
    return elementwise and not any(np.any(x) for x in point.inputs if is_floating(x))
