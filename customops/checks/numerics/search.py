"""Searching a point for an element of a gradient that finite differences contradict.

A random direction screens all elements of an input at once. Only when that is disputed are its
elements tried alone, by bisection if there are many, and the verdict is always about one element.

The tolerance of that comparison follows the gradient's typical size. Elements that are too faint to
show beside it are screened again among themselves, and only for gross errors.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..findings import Comparison
from ..inputs import sampling
from ..inputs.points import Direction, Point
from ..measures import finite_part, inner, is_floating, largest, widened
from ..subjects.failures import Failure
from ..subjects.subject import times
from .accuracy import Accuracy
from .directional import SAFETY, Probe, Rows

WITNESS = "finite differences"

_FEW = 64
"""Up to this many parts of a direction are all tried alone."""
_GROSS = 0.1
"""The relative error that no tolerance excuses."""
_PLAIN = 1e-3
"""The relative error that counts at a guided point."""
_FAINT = 1e-3
"""An element is faint if its effect is below this share of the typical one."""


class Basis(NamedTuple):
    """A direction, cut into parts that each keep the inputs inside their domains."""

    rows: Rows
    direction: Direction
    labels: Mapping[int, Array]
    """The part to which each element belongs."""
    parts: Array

    def only(self, parts: Array) -> Direction:
        """The direction along a run of consecutive parts."""
        return {
            i: v * ((self.labels[i] >= parts[0]) & (self.labels[i] <= parts[-1]))
            for i, v in self.direction.items()
        }


class Dispute(NamedTuple):
    """One part of a direction along which, in one cell, the gradient is wrong."""

    probe: Probe
    cell: int

    @property
    def pull(self) -> int:
        return self.cell // self.probe.rows.count

    @property
    def row(self) -> int:
        return self.cell % self.probe.rows.count


class Search:
    """The comparison of all gradients at one point."""

    def __init__(self, point: Point, accuracy: Accuracy) -> None:
        self.point, self.accuracy = point, accuracy
        self.compared: set[int] = set()
        """The inputs for which the differences were sharp enough to judge something."""
        self.singular: set[int] = set()
        """The inputs whose gradient is not finite where the function has no derivative."""
        self.marginal: Dispute | None = None
        """An element that is outside `rtol`, but too narrowly to fail the op alone."""
        self._kinked = False
        self._slack = accuracy.slack
        if accuracy.declared and point.case.kind != "ordinary":
            # A solver's tolerance holds for ordinary problems. Elsewhere only a gross error counts.
            self._slack = max(accuracy.slack, min(_GROSS / accuracy.rtol, 1e3))
        if point.case.kind == "end":  # a guard such as 1 / (x + 1e-12) starts to show there
            self._slack = _GROSS / accuracy.rtol
        self.dispute = next(self._disputes(), None)

    def _disputes(self) -> Iterator[Dispute]:
        point = self.point
        for i in point.wanted:
            if point.inputs[i].size:
                for basis in coordinates(point, self.accuracy, i):
                    yield from self._along(basis)
                    yield from self._among_faint(basis)
        if self._kinked and (ties := _preserving(point, self.accuracy, point.rng("ties"))):
            yield from self._along(ties)

    def _along(self, basis: Basis) -> Iterator[Dispute]:
        whole = Probe(basis.rows, basis.direction)
        if len(basis.parts) == 1:
            yield from self._judge(whole)
            return
        self._count(whole)
        settled = np.isfinite(whole.error) | basis.rows.tainted
        if np.all(settled & (whole.excess <= 1) & np.isfinite(whole.claim)):
            return
        self._kinked = True
        for part in self._suspects(basis, whole):
            yield from self._judge(Probe(basis.rows, basis.only(np.array([part]))))

    def _among_faint(self, basis: Basis) -> Iterator[Dispute]:
        point, rows = self.point, basis.rows
        if point.case.kind != "ordinary" or point.case.is_large or self.accuracy.rtol > 1e-6:
            return
        ((index, v),) = basis.direction.items()
        own, usual = rows.scales[index]
        sizes = np.maximum(own.effect, 1e-2 * usual.effect).reshape(len(point.pulls), -1)
        step = 1e-3  # long, since rounding is the limit here and a rough slope will do
        for pull, (_, gradients) in enumerate(point.pulls):
            effects = abs(inner(gradients[index], v))
            faint = (effects < _FAINT * _by_element(sizes[pull], v)) & (v != 0)
            if sampling.is_symmetric(point.subject.domain(index), v):
                faint = faint & faint.mT
            if not faint.any():
                continue
            among = basis._replace(direction={index: np.asarray(v * faint)})
            gaps = rows.claims(among.direction) - rows.central(among.direction, step)
            excess = finite_part(abs(gaps) * step / (SAFETY * rows.noise)).reshape(sizes.shape)
            excess = excess[pull] * (
                abs(gaps).reshape(sizes.shape)[pull] > 1e-4 * rows.of_input(effects * faint)
            )
            if excess.max() > 1:
                cell = pull * rows.count + int(np.argmax(excess))
                part = _bisected(among, cell, gaps[cell], step)
                dispute = Dispute(Probe(rows, among.only(np.array([part])), alone=True), cell)
                if self._is_gross(dispute) and self._holds(dispute):
                    yield dispute

    def _is_gross(self, dispute: Dispute) -> bool:
        """Whether a faint element is far off, and is not merely what is left of a cancellation."""
        point, probe, cell = self.point, dispute.probe, dispute.cell
        rows, ((index, v),) = probe.rows, probe.direction.items()
        if not (probe.resolved[cell] and probe.excess[cell] * self.accuracy.rtol > _GROSS):
            return False
        # In a tail, a slope such as 1 - tanh**2 is only as exact as that of the steep part.
        gap = abs(probe.claim[cell] - probe.slope[cell])
        far = {index: finite_part(v / abs(v)) * point.steps[index]}
        rises = np.array([rows.change(far, step)[cell] for step in (-0.95, -0.5, 0.5, 0.95)])
        if gap < _FAINT * largest(rises):
            return False

        def claim(gradients: list[Array]) -> Array:
            return rows.claim(gradients, probe.direction)[dispute.row]

        # Rounding, even that of a rule in float32, changes with the cotangents or the inputs.
        cotangents = point.pulls[dispute.pull][0]
        for factor in point.rng("factors").uniform(0.5, 2, 8):
            try:
                scaled = claim(point.run().pull(times(float(factor), cotangents)))
            except Failure:
                return False
            if abs(scaled / factor - probe.claim[cell]) > gap / 50:
                return False
        return not point.unsteadiness(cotangents, claim, gap / 8, step=1e-5)

    def _suspects(self, basis: Basis, whole: Probe) -> Iterator[int]:
        point = self.point
        if len(basis.parts) <= _FEW and not point.case.is_large:
            yield from basis.parts
            return
        for i in basis.direction:
            broken = sum(~np.isfinite(g[i]) for _, g in point.pulls) * (basis.direction[i] != 0)
            labels = np.broadcast_to(basis.labels[i], broken.shape)[broken > 0]
            yield from np.unique(labels)[: 1 if point.case.is_large else 8]
        if np.any(np.isfinite(whole.claim) & (whole.excess > 1)):
            cell = int(np.argmax(np.where(np.isfinite(whole.claim), whole.excess, 0)))
            yield _bisected(basis, cell, whole.claim[cell] - whole.slope[cell], whole.step)
        elif not point.case.is_large:
            yield from point.rng("parts").choice(basis.parts, 8, replace=False)

    def _count(self, probe: Probe) -> None:
        is_flat = (SAFETY * probe.error < 1e-6 * probe.usual) & ~probe.rows.blind
        if np.any((probe.resolved | is_flat) & np.isfinite(probe.claim)):
            self.compared.update(i for i, v in probe.direction.items() if v.any())

    def _judge(self, probe: Probe) -> Iterator[Dispute]:
        self._count(probe)
        excess = probe.excess
        if self.point.case.kind != "ordinary":
            excess = np.where(probe.rows.tainted, 0, excess)
        if self.point.case.guided:
            excess = np.where(np.isfinite(probe.claim) & ~self._is_plain_to_see(probe), 0, excess)
        # Smoothness along ties is no derivative, and neither is that of an axis too short to vary.
        degenerate = (self.point.case.kind == "edge") & (probe.slope == 0)
        excess = np.where(
            ~np.isfinite(probe.claim) & (degenerate | (probe.rows.index is None)), 0, excess
        )
        self._kinked |= not np.isfinite(probe.error).all()
        several = probe.rows.index is not None and not _is_of_one_number(probe)
        if several and np.any(excess > 1) and _has_ties(self.point):
            # However slight the kink, several tied elements have more slopes than the two seen.
            jump = abs(probe.left - probe.right)
            kink = (jump > 1e-5 * abs(probe.slope)) & (probe.error > jump / 2)
            excess = np.where(kink & np.isfinite(probe.claim), 0, excess)
        for cell in np.argsort(-excess, kind="stable")[: 1 if self.point.case.is_large else 3]:
            if excess[cell] > self._slack:
                if self._holds(dispute := Dispute(probe, cell)):
                    yield dispute
                self._kinked = True
            elif excess[cell] > 1 and self.marginal is None:
                self.marginal = Dispute(probe, cell)
        if np.any(~np.isfinite(probe.claim) & ~probe.rows.tainted):
            self.singular.update(probe.direction)

    def _holds(self, dispute: Dispute) -> bool:
        """Whether a dispute survives other steps, and the function is smooth where it arose."""
        point, probe, cell, row = self.point, dispute.probe, dispute.cell, dispute.row
        rows = probe.rows
        if not point.case.is_large:
            again = Probe(rows, probe.direction, shift=0.61, alone=probe.alone)
            if not again.excess[cell] > self._slack / 2:
                return False
        gap = abs(probe.claim[cell] - probe.slope[cell])
        if self.accuracy.declared and not point.case.is_large:
            # An adaptive solver's own error has a slope, which only long steps average out.
            misses = [abs(probe.central(rung)[cell] - probe.claim[cell]) for rung in (-2, -3)]
            if any(miss < gap / 4 for miss in misses):
                return False
        if not np.isfinite(gap):
            gap = 0.04 * (abs(probe.slope[cell]) + probe.size[cell] + probe.usual[cell])
        usual = probe.usual[cell] or np.inf
        cotangents = point.pulls[dispute.pull][0]

        def claim(gradients: list[Array]) -> Array:
            return rows.claim(gradients, probe.direction)[row]

        if rows.index is None:
            draw = functools.partial(_preserving_direction, point, self.accuracy)
            return not point.unsteadiness(cotangents, claim, gap / 4, draw, usual=usual)
        index = rows.index
        if point.case.kind == "minute":  # the neighbours must be clear of the cancellation
            return not point.unsteadiness(cotangents, claim, gap / 4, step=1e-4, usual=usual)
        if point.case.kind != "special" and not _has_ties(point):
            # No kink is within reach of the differences, so only rounding is left to rule out. A
            # longer step would let the mere curvature of a fast function excuse a small error.
            exact = np.isfinite(probe.claim[cell]) and self.accuracy.noise < 100 * point.unit
            step = point.unit**0.64 if exact else None
            return not point.unsteadiness(cotangents, claim, gap / 4, step=step, usual=usual)

        # Among three tied values, moving one leaves the median alone in both directions: the
        # kink shows only in the gradients of the row as a whole.
        def whole_row(gradients: list[Array]) -> Array:
            # An input that broadcasts against this one has no single such row.
            own = [Rows(point, self.accuracy, i).shape == rows.shape for i in point.wanted]
            parts = [gradients[i] for i in point.wanted]
            return np.concatenate(
                [
                    g.reshape(rows.count, -1)[row] if same else g.ravel()
                    for g, same in zip(parts, own, strict=True)
                ]
            )

        length = largest(probe.direction[index].reshape(rows.count, -1)[row])
        return not point.unsteadiness(cotangents, whole_row, gap / length / 4, usual=usual / length)

    def _is_plain_to_see(self, probe: Probe) -> Array:
        """At a guided point, a series that ends early or a tail that is cut off is no fault."""
        gap, slope = abs(probe.claim - probe.slope), abs(probe.slope)
        if self.point.case.kind == "edge":  # along a long axis, a gradient may shrink
            return gap > _PLAIN * (slope + probe.size)
        is_small = any(0 < largest(self.point.inputs[i]) < 1e-2 for i in probe.direction)
        is_off = (gap > _GROSS * slope) & (gap > 1e-6 * probe.usual) & (not is_small)
        return is_off | (gap > _PLAIN * (slope + probe.usual))


def coordinates(point: Point, accuracy: Accuracy, index: int) -> Iterator[Basis]:
    """The elements of one input: their real parts, then any imaginary ones."""
    x, domain = point.inputs[index], point.subject.domain(index)
    rows = Rows(point, accuracy, index)
    labels = np.arange(x.size // rows.count).reshape(x.shape[len(rows.shape) :])
    if sampling.is_symmetric(domain, x) and labels.ndim >= 2:
        labels = np.minimum(labels, labels.mT)
    v = point.direction(point.rng(f"direction {index}"), index)
    for part in (v.real, np.asarray(1j * v.imag)) if x.dtype.kind == "c" else (v,):
        moving = (part != 0).reshape(rows.count, -1).any(axis=0)
        if moving.any():
            parts = np.flatnonzero(np.bincount(labels.ravel()[moving]))
            yield Basis(rows, {index: part}, {index: labels}, parts)


def gradient_by_differences(
    point: Point, accuracy: Accuracy, index: int, pull: int, known: Probe | None = None
) -> Comparison:
    """One input's gradient beside the true one: all of it, or if it is long, a sample."""
    x = point.inputs[index]
    claimed = widened(point.pulls[pull][1][index])
    if sampling.is_symmetric(point.subject.domain(index), x):
        claimed = sampling.hermitian(claimed)  # symmetric steps see only this part
    expected, tolerance = np.zeros_like(claimed), np.zeros(x.shape)
    for basis in coordinates(point, accuracy, index):
        rows, unknown = basis.rows, np.array(basis.direction[index] != 0)
        for probe in _sampled(basis, known):
            v = probe.direction[index].reshape(rows.count, -1)
            cells = slice(pull * rows.count, (pull + 1) * rows.count)
            squared = np.sum(inner(v, v), axis=1)
            weights = np.where(v != 0, v / squared[:, None], 0)
            sharp = np.isfinite(probe.error[cells])[:, None] & (v != 0)
            expected += np.where(sharp, weights * probe.slope[cells, None], 0).reshape(x.shape)
            tolerance += np.where(sharp, abs(weights) * probe.tolerance[cells, None], 0).reshape(
                x.shape
            )
            unknown &= ~sharp.reshape(x.shape)
        expected[unknown] = np.nan
    what = point.subject.gradient_name(index)
    return Comparison(what, WITNESS, claimed, expected, tolerance)


def _sampled(basis: Basis, known: Probe | None) -> Iterator[Probe]:
    """A probe for each of a few parts. One that was made already is not made again."""
    point, ((index, v),) = basis.rows.point, basis.direction.items()
    parts = basis.parts
    if known is not None and known.rows.index == index and inner(known.direction[index], v).any():
        yield known
        labels = np.broadcast_to(basis.labels[index], v.shape)
        parts = parts[parts != labels[known.direction[index] != 0].flat[0]]
    most = 0 if point.case.is_large else _FEW
    if len(parts) > most:
        spaced = np.linspace(0, len(parts) - 1, most // 2).astype(int)
        parts = parts[np.unique(spaced)]
    for part in parts:
        yield Probe(basis.rows, basis.only(np.array([part])))


def _bisected(basis: Basis, cell: int, gap: float, step: float) -> int:
    """The part that holds most of a cell's `gap`, at one central difference for each halving."""
    rows, parts = basis.rows, basis.parts
    gradients = rows.point.pulls[cell // rows.count][1]
    while len(parts) > 1:
        lower, upper = np.array_split(parts, 2)
        direction = basis.only(lower)
        claim = rows.claim(gradients, direction)[cell % rows.count]
        lower_gap = claim - rows.central(direction, step)[cell]
        parts, gap = (
            (lower, lower_gap)
            if abs(lower_gap) >= abs(gap - lower_gap)
            else (upper, gap - lower_gap)
        )
    return int(parts[0])


def _is_of_one_number(probe: Probe) -> bool:
    """Whether each cell is a function of a single element."""
    rows, inputs = probe.rows, probe.rows.point.inputs
    return rows.index is not None and len(inputs) == 1 and rows.count == inputs[0].size


def _by_element(values: Array, like: Array) -> Array:
    """A value for each row of an input, repeated for each of its elements."""
    return np.repeat(values, like.size // values.size).reshape(like.shape)


def _magnitudes(point: Point) -> Array:
    return np.concatenate([abs(widened(x)).ravel() for x in point.inputs if is_floating(x)])


def _has_ties(point: Point) -> bool:
    magnitudes = np.sort(_magnitudes(point))
    return bool(magnitudes[0] == 0 or np.any(magnitudes[1:] == magnitudes[:-1]))


def _preserving(point: Point, accuracy: Accuracy, rng: sampling.Rng) -> Basis | None:
    """A direction that keeps zeros zero and moves values of equal magnitude together.

    The function is smooth along it at the kinks that zeros and ties cause, so that any valid
    choice of gradient there has the same component along it.
    """
    if not _has_ties(point):
        return None
    values = np.unique(finite_part(_magnitudes(point)))
    steps = np.where(values > 0, np.inf, 0.0)
    labels = {}
    for i, x in enumerate(point.inputs):
        if is_floating(x):
            labels[i] = np.searchsorted(values, finite_part(abs(widened(x))))
            own = point.steps[i] * point.needs[i]
            np.minimum.at(steps, labels[i], own)
    speeds = steps * sampling.signed(rng, steps.shape) / 1.5
    direction = {
        i: np.asarray(finite_part(np.sign(widened(point.inputs[i]))) * speeds[labels[i]])
        for i in point.wanted
        if point.inputs[i].size
    }
    parts = np.flatnonzero(speeds)
    return Basis(Rows(point, accuracy, None), direction, labels, parts) if parts.size else None


def _preserving_direction(point: Point, accuracy: Accuracy, rng: sampling.Rng) -> Direction:
    basis = _preserving(point, accuracy, rng)
    assert basis is not None
    return basis.direction
