"""The gradient from the smallest magnitudes of a dtype to the largest.

Most rules in textbooks lose something out there: `1 - tanh(x)**2` rounds to zero, and `x / y**2`
overflows. That is a note. It is a fault if `forward` stays in range, `backward` does not, and the
true gradient is of an ordinary size or the function is still rising.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Array
from ...findings import Comparison, Finding
from ...guidance.guide import Guide, inside
from ...guidance.precise import precise_call
from ...inputs import sampling
from ...inputs.cases import Case
from ...inputs.points import Point
from ...measures import finite_part, is_floating, replaced, widened
from ...subjects.failures import Failure
from ...subjects.subject import Arrays, Cotangents
from ...tolerances import precision_of
from ...trial import Trial

_TAILS = np.array([9.0, 13, 17, 21, 27, 33, 41, 55, 80, 100, 300, 700, 1e3])
_NEAR = 1e6
"""Within this factor of 1, a gradient has to be finite wherever `forward` stays in range."""
_LOST = 0.02
_PRECISE = "the op in higher precision"


class Loss(NamedTuple):
    """Where an input's gradient is off, by row."""

    rows: Array
    grave: Array
    """The rows in which it matters, should `backward` turn out to leave the dtype's range."""
    got: Array
    expected: Array
    witness: str


def check_magnitudes(trial: Trial, guide: Guide) -> None:
    if guide.accuracy.declared or not guide.source.is_plain:
        return
    dtypes = {guide.start.inputs[i].dtype for i in guide.free}
    dtypes |= {np.dtype(name) for name in guide.subject.checks.dtypes if name == "float32"}
    for dtype in sorted(dtypes, key=lambda dtype: -dtype.itemsize):
        base = [x.astype(dtype) if is_floating(x) else x for x in guide.base]
        groups = [[i] for i in guide.free] + [list(guide.free)] * (len(guide.free) > 1)
        for group, is_large in itertools.product(groups, (True, False)):
            sizes = _sizes(guide, dtype, is_large, is_alone=len(group) < len(guide.free))
            rows = [row for size in sizes if (row := _scaled(guide, base, group, size))]
            names = " and ".join(map(guide.subject.name, group))
            label = f"very {'large' if is_large else 'small'} values in {names}"
            with contextlib.suppress(Failure):
                if guide.is_elementwise and rows:
                    _judge(trial, guide.cases(rows, label)[0], len(rows), guide)
                for row in [] if guide.is_elementwise else rows:
                    if not _judge(trial, guide.case(row, label), 1, guide):
                        break  # further out, LAPACK would be handed infinities
            if trial.findings:
                return


def check_given_magnitudes(trial: Trial, points: Sequence[Point]) -> None:
    for point in points:
        floats = [abs(x) for x in point.inputs if is_floating(x)]
        is_far = any(np.any((x > _TAILS[0]) | ((x < 1e-3) & (x > 0))) for x in floats)
        is_real = all(x.dtype.kind != "c" for x in (*point.inputs, *point.outputs))
        is_fit = point.pulls and not (point.case.is_large or point.precision.half or trial.rtol)
        if is_far and is_real and is_fit and all(x.size and np.isfinite(x).all() for x in floats):
            inputs = point.row(()) if point.layout else point.inputs
            rank = len(point.layout.leading) if point.layout else 0
            if rank:
                inputs = tuple(x.reshape(-1, *x.shape[rank:]) for x in inputs)
            with contextlib.suppress(Failure):
                _judge(
                    trial,
                    point.case._replace(inputs=inputs),
                    len(inputs[0]) if rank else 1,
                    None,
                    bool(rank),
                )


def _sizes(guide: Guide, dtype: np.dtype[Any], is_large: bool, is_alone: bool) -> Array:
    """From the ordinary outwards. An elementwise op takes many at once, in both signs."""
    info = np.finfo(dtype)
    end = float(info.max) / 16 if is_large else float(info.tiny) * 16
    if not guide.is_elementwise:
        near = ([30.0] if guide.is_generated else [30.0, 1e3]) if is_large else []
        return np.r_[near, end ** np.array([0.55] if is_alone else [0.3, 0.55, 0.9])]
    sizes = np.r_[_TAILS, 1e4, 1e5] if is_large else np.array([1e-4, 1e-5])
    sizes = np.r_[sizes, np.geomspace(_NEAR if is_large else 1 / _NEAR, end, 24)]
    return np.outer(sizes * guide.start.rng("sizes").uniform(0.9, 1, sizes.size), [1, -1]).ravel()


def _scaled(guide: Guide, base: Arrays, group: list[int], size: float) -> Arrays | None:
    values = []
    for k, i in enumerate(group):
        x = np.asarray(1 - 0.3 * k / len(group)) if guide.is_elementwise else widened(base[i])
        values.append(np.asarray(size * x, base[i].dtype))
    is_valid = all(inside(guide.free[i], x).all() for i, x in zip(group, values, strict=True))
    return replaced(base, group, values) if is_valid else None


def _judge(
    trial: Trial, case: Case, count: int, guide: Guide | None, stacked: bool = False
) -> bool:
    """Returns whether `forward` is finite. Suspect rows are tried again alone."""
    stacked = stacked or bool(guide and guide.is_elementwise)
    with guide.bounded() if guide else contextlib.nullcontext():
        if not stacked and guide and _leaves_range(trial, case.inputs, "over")[0]:
            return False
        far = _Far(trial, case.inputs, count)
    trial.checked["magnitudes"] = None
    trial.guided += guide is not None
    for i in far.wanted:
        for loss in far.losses(i):
            grave, other = np.flatnonzero(loss.grave), np.flatnonzero(loss.rows)
            for place in dict.fromkeys([*grave[:2], *grave[-1:], *other[:2]]):
                row = tuple(np.array(x[place]) for x in case.inputs) if stacked else case.inputs
                _report(trial, case._replace(inputs=row), i)
                if trial.findings:
                    return False
    return bool(far.finite.all())


def _report(trial: Trial, case: Case, index: int) -> None:
    far, what = _Far(trial, case.inputs, 1, draw=1), trial.subject.gradient_name(index)
    sizes = np.concatenate([abs(x[x != 0]) for x in case.inputs if is_floating(x)] + [[1.0]])
    size = sizes.max() if sizes.max() ** 3 * sizes.min() > 1 else sizes.min()
    for loss in far.losses(index):
        got, expected = float(loss.got[0]), float(loss.expected[0])
        forward, backward = _leaves_range(trial, case.inputs, "over" if size > 1 else "under")
        is_rising = expected != 0 and got == 0 and size > _NEAR and abs(expected) < 1e-3
        overflows = backward or not np.isfinite(got) or (is_rising and far.is_mended(index))
        where = f"at a magnitude of {size:.2g} in {far.dtype}"
        if not far.is_scalar and loss.witness != _PRECISE:
            where += ", along a random direction"
        values = f"{where}, {what} is {got:.4g} and the true one is {expected:.4g}"
        comparison = Comparison(
            what, loss.witness, *map(np.array, (got, expected, _LOST * abs(expected)))
        )
        cause = "non_finite" if not np.isfinite(got) else "mismatch" if got else "zero"
        if loss.grave[0] and overflows and not forward:
            message = f"{values}: backward leaves the range of the dtype where forward does not."
            trial.add(Finding(cause, message, comparison=comparison), case)
            return
        is_tail = size <= _TAILS[-1] and (size < 1 or abs(expected) < 1e-3)
        is_real = overflows or is_tail or loss.witness == _PRECISE
        if is_real and index not in trial.inaccurate:
            trial.inaccurate.add(index)
            message = f"relative accuracy is lost in a far tail: {values}."
            trial.advise(Finding(cause, message, comparison=comparison), case)


def _leaves_range(trial: Trial, inputs: Arrays, how: str) -> tuple[bool, bool]:
    """Whether NumPy reports an overflow, or else an underflow, in `forward` and in `backward`."""
    subject, seen = trial.subject, []
    try:
        with np.errstate(**{how: "raise"}):  # type: ignore[arg-type]
            call = subject.run(inputs, subject.needs(inputs))
    except Failure:
        return True, False
    with np.errstate(**{how: "call"}, call=lambda *_: seen.append(how)):  # type: ignore[arg-type]
        call.pull([np.ones_like(y) if is_floating(y) else None for y in call.outputs])
    return False, bool(seen)


class _Far:
    """Rows of inputs whose magnitudes have nothing in common, so that each is measured alone."""

    def __init__(self, trial: Trial, inputs: Arrays, count: int, draw: int = 0) -> None:
        self._trial, self._subject, self._inputs, self._count = trial, trial.subject, inputs, count
        self._rng = sampling.generator(trial.options.seed, f"magnitudes {draw}")
        needs = self._subject.needs(inputs)
        self.wanted = [i for i, needed in enumerate(needs) if needed]
        self.dtype = inputs[self.wanted[0]].dtype
        self._info = np.finfo(self.dtype)
        call = self._subject.run(inputs, needs)
        self._outputs = [np.array(y) for y in call.outputs]
        floats = [y for y in self._outputs if is_floating(y)]
        has_one_output = sum(y.size for y in floats) == count
        self.is_scalar = has_one_output and all(inputs[i].size == count for i in self.wanted)
        self._cotangents: Cotangents = [
            None
            if not is_floating(y)
            else np.ones_like(y)
            if has_one_output
            else sampling.signed(self._rng, y.shape, y.dtype)
            for y in self._outputs
        ]
        self._gradients: list[Array] = [
            g if g is None else widened(np.array(g)) for g in call.pull(self._cotangents)
        ]
        self._size = self._weighted([abs(y) if is_floating(y) else y for y in self._outputs], abs)
        self.finite = np.isfinite(self._size)
        self._precise = self._precisely(inputs)

    def losses(self, index: int) -> Iterator[Loss]:
        """Differences can show a fault. The op in higher precision also sees into flat tails."""
        precise = self._by_precision(index)
        if self._precise is None or self._count > 1 or precise is not None or self._trial.given:
            differences = self._by_differences(index)
            yield from [differences] * bool(differences.rows.any())
        yield from [precise] if precise else []

    def is_mended(self, index: int) -> bool:
        return self._by_precision(index) is not None

    def _precisely(self, inputs: Arrays) -> list[Array] | None:
        """The gradients, in the rows where the outputs agree, and NaN in the others."""
        call = precise_call(self._subject, self._trial.source, inputs)
        if call is None or [y.shape for y in call.outputs] != [y.shape for y in self._outputs]:
            return None
        try:
            found = call.pull([g if g is None else widened(g) for g in self._cotangents])
        except Failure:
            return None
        if len(found) != len(inputs) or any(
            np.shape(found[i]) != inputs[i].shape or found[i] is None for i in self.wanted
        ):
            return None
        errors = [
            abs(y - z) if is_floating(y) else y
            for y, z in zip(call.outputs, self._outputs, strict=True)
        ]
        self.finite &= self._weighted(errors, abs) <= 1e-4 * self._size
        return found

    def _by_precision(self, index: int) -> Loss | None:
        if self._precise is None:
            return None
        got, true = (g[index].reshape(self._count, -1) for g in (self._gradients, self._precise))
        wrong = self._is_normal(true) & ~(abs(got - true) <= _LOST * abs(true))
        wrong |= ~np.isfinite(got) & (abs(true) < 1)
        wrong &= self.finite[:, None]
        for _ in range(2 if wrong.any() else 0):  # rounding the inputs must not explain it
            nudged = [
                x * (1 + 4 * self._info.eps * sampling.signed(self._rng, x.shape, x.dtype))
                if is_floating(x)
                else x
                for x in self._inputs
            ]
            finite, beside = self.finite.copy(), self._precisely([np.asarray(x) for x in nudged])
            self.finite = finite
            if beside is None:
                return None
            wrong &= abs(beside[index].reshape(true.shape) - true) <= _LOST / 4 * abs(true)
        if not wrong.any():
            return None
        worst = np.arange(self._count), np.argmax(wrong, axis=1)
        rows = wrong.any(axis=1)
        grave = rows & ~np.isfinite(got[worst]) & self._is_near()
        return Loss(rows, grave, got[worst], true[worst].astype(float), _PRECISE)

    def _by_differences(self, index: int) -> Loss:
        x, domain = widened(self._inputs[index]), self._subject.domain(index)
        reach = np.minimum(abs(x), np.minimum(x - domain.low, domain.high - x))
        v = reach if self.is_scalar else reach * sampling.signed(self._rng, x.shape)
        v = sampling.hermitian(v) if sampling.is_symmetric(domain, x) else v
        terms = np.where(v != 0, self._gradients[index] * v, 0).reshape(self._count, -1)
        claim, length = terms.sum(axis=1), abs(v).reshape(self._count, -1).max(axis=1)
        inputs = self._inputs
        if precision_of(inputs).narrow and self._subject.widens(inputs):
            inputs = [widened(x) for x in inputs]
        unit = precision_of(inputs).unit

        def central(step: float) -> Array:
            ahead, behind = (
                self._weighted(
                    self._subject.value(
                        replaced(inputs, [index], [np.asarray(x + h * v, inputs[index].dtype)])
                    )
                )
                for h in (step, -step)
            )
            return (ahead - behind) / (2 * step)

        step = unit**0.38
        slope = central(step)
        margin = _LOST * (abs(slope) + np.sum(abs(finite_part(terms)), axis=1))
        wrong = self.finite & ~(abs(claim - slope) <= margin) & (length > 0)
        error = (
            abs(central(4.3 * step) - slope) + 10 * unit * self._size / step
            if wrong.any()
            else margin
        )
        sure = wrong & (error < _LOST / 10 * abs(slope))
        sure &= self._is_normal(slope / length) & (abs(slope) > self._info.tiny / self._info.eps)
        true = abs(slope) / length
        far = sum(
            np.sum(abs(y).reshape(self._count, -1) > _NEAR, axis=1)
            for y in self._inputs
            if is_floating(y)
        )
        rises = (
            (far == 1)
            & (length > _NEAR)
            & (true < 1)
            & (abs(slope) > 1e-4 * np.maximum(self._size, 1))
        )
        broken = (
            wrong & ~np.isfinite(claim) & (abs(slope) + error < 1e-3 * length) & self._is_near()
        )
        # Products of several arrays overflow in places that no author can be asked to foresee.
        is_simple = self.is_scalar or sum(map(is_floating, self._inputs)) == 1
        grave = sure & (((true > 1e-3) & (true < 1e3) & is_simple) | rises) | broken
        return Loss(sure | broken, grave, claim / length, slope / length, "finite differences")

    def _is_near(self) -> Array:
        sizes = [
            np.where(x == 0, 1, abs(x)).reshape(self._count, -1)
            for x in self._inputs
            if is_floating(x)
        ]
        return np.all((np.hstack(sizes) <= _NEAR) & (np.hstack(sizes) >= 1 / _NEAR), axis=1)

    def _is_normal(self, values: Array) -> Array:
        """Well within the dtype's range, so that a rule can be asked to deliver them."""
        return (abs(values) > self._info.tiny / self._info.eps) & (
            abs(values) < self._info.max * self._info.eps
        )

    def _weighted(self, outputs: Arrays, weigh: Any = np.asarray) -> Array:
        if [y.shape for y in outputs] != [y.shape for y in self._outputs]:
            return np.full(self._count, np.nan)
        pairs = zip(outputs, self._cotangents, strict=True)
        terms = [
            (widened(y) * weigh(g)).reshape(self._count, -1)
            for y, g in pairs
            if g is not None and y.size
        ]
        return sum((t.sum(axis=1) for t in terms), np.zeros(self._count))
