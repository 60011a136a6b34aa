"""One directional derivative: what the gradients claim, against finite differences."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ...core.dims import Shape
from ...core.tracing.tensor import unbroadcast
from ..inputs.points import Direction, Point
from ..measures import finite_part, inner, largest, typical, widened
from ..subjects.failures import Failure
from . import extrapolation
from .accuracy import Accuracy, Scale

SAFETY = 10
"""How many times its estimated error a witness must be off before that counts."""

_MOST_LADDERS = 4096


def _row_sums(x: Array, count: int) -> Array:
    if x.size == count and x.dtype.kind == "f":
        return x.ravel()
    return np.add.reduce(x.reshape(count, -1), 1)


def _where_weighted(weights: Array, terms: Array) -> Array:
    """A term whose weight is zero counts as zero, even if it is not finite."""
    return terms if np.count_nonzero(weights) == weights.size else np.where(weights != 0, terms, 0)


def _root_mean_squares(sizes: Array) -> Array:
    """That of each row, which neither overflows nor underflows."""
    if sizes.shape[1] <= 1:
        return sizes.sum(axis=1)
    if sizes.size < 512:
        return np.hypot.reduce(sizes, axis=1) / math.sqrt(sizes.shape[1])
    peaks = sizes.max(axis=1, keepdims=True)
    scaled = sizes / np.where(peaks > 0, peaks, 1)
    return peaks[:, 0] * np.sqrt(np.einsum("ij,ij->i", scaled, scaled) / sizes.shape[1])


class Rows:
    """The parts of a point that are judged separately: each pull, times each row of one input.

    An op with a signature treats the rows of a batch alone, so one call moves all of them and
    tells the slope of each. The arrays here have one cell for each pull and row.
    """

    def __init__(self, point: Point, accuracy: Accuracy, index: int | None) -> None:
        self.point, self.accuracy, self.index = point, accuracy, index
        layout = None if index is None else point.layout
        self._batch: Shape = () if layout is None else layout.leading
        self.shape: Shape = ()
        if layout is not None and index is not None:
            x = point.inputs[index]
            self.shape = x.shape[: x.ndim - layout.input_ranks[index]]
        self.count = math.prod(self.shape)
        self.moving = point.wanted if index is None else [index]

    def of_outputs(self, terms: Sequence[Array]) -> Array:
        """The sum of arrays shaped like outputs over whatever each row affects."""
        total = np.zeros(math.prod(self._batch))
        for t in terms:
            if t.size:
                total = total + _row_sums(t, total.size)
        if self._batch == self.shape:
            return total
        return unbroadcast(total.reshape(self._batch), self.shape).ravel()

    def of_input(self, terms: Array) -> Array:
        return _row_sums(np.asarray(terms), self.count)

    def claim(self, gradients: Sequence[Array], direction: Direction) -> Array:
        return sum(
            self.of_input(_where_weighted(v, inner(gradients[i], v))) for i, v in direction.items()
        )

    def claims(self, direction: Direction) -> Array:
        """The slope that the gradients claim in each cell."""
        return np.concatenate([self.claim(g, direction) for _, g in self.point.pulls])

    def central(self, direction: Direction, step: float) -> Array:
        return (self.change(direction, step) - self.change(direction, -step)) / (2 * step)

    def change(self, direction: Direction, step: float) -> Array:
        """How much a step changes the outputs, weighted by the cotangents. NaN if unknown."""
        point = self.point
        try:
            outputs = point.subject.value(point.moved(direction, step))
        except Failure:
            outputs = ()
        if not point.fits(outputs):
            return np.full(len(point.pulls) * self.count, np.nan)
        return np.concatenate(
            [
                self.of_outputs(
                    [
                        _where_weighted(g, inner(widened(y) - base, g))
                        for y, base, g in zip(outputs, point.outputs, cotangents, strict=True)
                        if g is not None
                    ]
                )
                for cotangents, _ in point.pulls
            ]
        )

    @functools.cached_property
    def magnitude(self) -> Array:
        """The size of the values whose rounding errors add up in `change`."""
        point, cells = self.point, []
        usual = [*self.accuracy.outputs, *[0.0] * len(point.outputs)]
        for cotangents, gradients in point.pulls:
            outputs = [
                abs(g) * (np.where(g != 0, abs(widened(y)), 0) + size)
                for y, g, size in zip(point.outputs, cotangents, usual, strict=False)
                if g is not None
            ]
            inputs = [
                finite_part(abs(widened(point.inputs[i]) * gradients[i])) for i in self.moving
            ]
            scale = max(map(largest, [*outputs, *inputs])) or 1.0
            squares = self.of_outputs([(y / scale) ** 2 for y in outputs])
            squares = squares + sum(self.of_input((x / scale) ** 2) for x in inputs)
            cells.append(scale * np.sqrt(squares + 1e-300))
        return np.concatenate(cells)

    @property
    def noise(self) -> Array:
        """The rounding error expected in `change`."""
        return 2 * self.accuracy.noise * self.magnitude + 1e-290

    @functools.cached_property
    def tainted(self) -> Array:
        """The cells with an output that is not finite, whose gradients mean nothing."""
        rows = self.of_outputs([1.0 * ~mask for mask in self.point.usable]) > 0
        return np.tile(rows, len(self.point.pulls))

    @functools.cached_property
    def blind(self) -> Array:
        """The cells in which no output is finite, where agreeing on zero proves nothing."""
        usable = self.point.usable
        return np.concatenate(
            [
                self.of_outputs(
                    [1.0 * m for m, g in zip(usable, cotangents, strict=True) if g is not None]
                )
                == 0
                for cotangents, _ in self.point.pulls
            ]
        )

    @functools.cached_property
    def scales(self) -> dict[int, tuple[Scale, Scale]]:
        """For each input that moves, the scale of its gradient in each cell, and the usual one."""
        point = self.point

        def in_cells(index: int, weights: Array, least: Array) -> Array:
            cells = []
            for _, gradients in point.pulls:
                g = finite_part(abs(widened(gradients[index])) * weights).reshape(self.count, -1)
                rms = _root_mean_squares(g)
                cells.append(np.maximum(rms, typical(rms)))
            return np.maximum(np.concatenate(cells), self.accuracy.declared * least)

        scales = {}
        for i in self.moving:
            usual = self.accuracy.usual(point, i)
            own = Scale(in_cells(i, 1.0, usual.gradient), in_cells(i, point.steps[i], usual.effect))
            scales[i] = own, usual
        return scales


class Probe:
    """The comparison along one direction, in each cell of some rows.

    One that stands `alone` takes no tolerance from the rest of the gradient.
    """

    def __init__(
        self, rows: Rows, direction: Direction, shift: float = 1.0, alone: bool = False
    ) -> None:
        self.rows, self.direction, self.alone = rows, direction, alone
        pulls = rows.point.pulls
        self.steps = extrapolation.ladder(rows.point.unit) * shift
        self._changes: dict[int, tuple[Array, Array]] = {}
        self.claim = rows.claims(direction)

        # What one element contributes. It does not grow with the number of elements that move.
        self.size = self.usual = self._length = np.zeros_like(self.claim)
        for i, v in direction.items():
            moved = np.maximum(rows.of_input(v != 0), 1)
            length, share = (
                np.concatenate([rows.of_input(part) / moved] * len(pulls))
                for part in (abs(v), finite_part(abs(v) / rows.point.steps[i]))
            )
            self._length = np.maximum(self._length, length)
            if not alone:
                own, usual = rows.scales[i]
                self.size = np.maximum(self.size, own.along(length, share))
                self.usual = np.maximum(self.usual, usual.along(length, share))

        self.slope: Array = np.zeros(self.claim.size)
        self.error: Array = np.zeros(self.claim.size)
        self.rival = self.left = self.right = np.full(self.claim.size, np.nan)
        self._settle()

    def central(self, rung: int) -> Array:
        if rung not in self._changes:
            step = self.steps[rung]
            self._changes[rung] = (
                self.rows.change(self.direction, step),
                self.rows.change(self.direction, -step),
            )
        ahead, behind = self._changes[rung]
        return (ahead - behind) / (2 * self.steps[rung])

    def _settle(self) -> None:
        """Agreement is no accident, so it needs no error estimate. Only a dispute climbs."""
        accuracy = self.rows.accuracy
        rung = min(int(np.searchsorted(self.steps, accuracy.noise ** (1 / 3))), len(self.steps) - 3)
        self.step = self.steps[rung]
        """A step at which a plain central difference is at its best."""
        close = accuracy.rtol * (self.size + 1e-3 * self.usual)
        self.slope = self.central(rung)
        disputed = ~(abs(self.slope - self.claim) <= close)
        if disputed.any():
            rung = min(rung + 2, len(self.steps) - 2)
            refined = extrapolation.extrapolated(self.central(rung), self.central(rung + 1))
            self.slope = np.where(disputed, refined, self.slope)
            disputed = ~(abs(self.slope - self.claim) <= close)
        hopeless = self.rows.tainted & ~np.isfinite(self.claim)
        self.error[disputed] = np.inf
        cells: Array = np.flatnonzero(disputed & ~hopeless)
        if cells.size:
            if cells.size > _MOST_LADDERS:
                gaps = np.nan_to_num(abs(self.slope - self.claim) / close, nan=np.inf)[cells]
                widest = np.argsort(-gaps, kind="stable")[: _MOST_LADDERS // 2]
                cells = np.union1d(cells[widest], cells[:: 2 * cells.size // _MOST_LADDERS])
            self._climb(cells)

    def _climb(self, cells: Array) -> None:
        rows, accuracy = self.rows, self.rows.accuracy
        ahead, behind = (np.empty((len(self.steps), cells.size)) for _ in range(2))
        for rung in range(len(self.steps)):
            self.central(rung)
            ahead[rung], behind[rung] = (side[cells] for side in self._changes.pop(rung))
        magnitude = rows.magnitude[cells]
        roughness = (accuracy.declared * 3 * accuracy.rtol + 1e-5) * magnitude + 1e-15
        noise = rows.noise[cells]
        reach = 0.25 / self._length[cells]
        found = extrapolation.slopes(self.steps, ahead, behind, noise, roughness, reach)
        for name, values in found._asdict().items():
            column = getattr(self, name).copy()
            column[cells] = values
            setattr(self, name, column)
        # A function that stands still may have lost a speck to rounding: log(1 + exp(x)) at -50.
        claim = abs(self.claim[cells])
        speck = (claim < 1e-14) & (self.usual[cells] < 1e-9) & (magnitude < 1e-9)
        speck |= claim < rows.point.subject.negligible
        self.error[cells[speck & ((found.slope == 0) | (found.rival == 0))]] = np.inf
        worst = int(np.argmax(np.nan_to_num(self.excess[cells], nan=-1.0)))
        plain = (ahead - behind)[:, worst] / (2 * self.steps)
        misses = np.nan_to_num(
            abs(plain - found.slope[worst]) + noise[worst] / self.steps, nan=np.inf
        )
        self.step = self.steps[np.argmin(misses)]

    @property
    def resolved(self) -> Array:
        """The cells in which the differences are sharp enough to tell right from wrong."""
        scale = abs(finite_part(self.slope)) + self.size
        scale = scale + np.where(np.isfinite(self.claim), 0, self.usual)
        return np.isfinite(self.slope) & (SAFETY * self.error <= 0.1 * scale) & ~self.rows.blind

    @property
    def tolerance(self) -> Array:
        rtol = self.rows.accuracy.rtol
        return SAFETY * self.error + rtol * (abs(self.slope) + self.size + 1e-2 * self.usual)

    @property
    def excess(self) -> Array:
        """By how many times `rtol` the claim is off, beyond what the differences leave open."""
        rtol = self.rows.accuracy.rtol
        gap = np.fmin(abs(self.claim - self.slope), abs(self.claim - self.rival))
        gap = gap - SAFETY * self.error - 1e-2 * rtol * self.usual
        # The slope along many elements grows with their number, and the tolerance must not.
        own = np.minimum(abs(self.slope), np.where(self.size > 0, 30 * self.size, np.inf))
        excess = np.where(gap > 0, gap / (rtol * (own + self.size)), 0.0)
        if (is_finite := np.isfinite(self.claim)).all():
            return excess
        return np.where(is_finite, excess, np.where(self.resolved & ~self.rows.tainted, np.inf, 0))
