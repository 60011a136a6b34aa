"""Differences over large steps, for results whose rounding drowns those over small ones.

Along a segment from x - d to x + d, the change of g.f equals the integral of G.d, where G is the
gradient for the cotangent g. Five values of f show which outputs are cubics along the segment, up
to rounding. Only those get a cotangent, so that kinks and jumps stay out and Simpson's rule gives
the integral. The signs of d follow the gradient, so that the terms add up and their noise does not.

All arithmetic on whole arrays runs on the subject's device.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core.arrays import Array
from ..inputs import sampling
from ..inputs.points import Point
from ..measures import finite_part, replaced, typical, widened
from ..subjects.devices import Device
from ..subjects.failures import Failure
from ..subjects.subject import Arrays, Call, Cotangents
from ..tolerances import precision_of

Style = Literal["signed", "positive", "aligned", "still"]
"""A cotangent has random signs, is positive, has the outputs' signs, or has random signs on just
the outputs that do not move. The middle two bring out terms such as the mean in a normalization."""


class Measured(NamedTuple):
    """The two sides along one segment."""

    change: float
    claim: float
    noise: float
    """The standard deviation of their difference, if the gradient is right."""
    slack: float
    """What rounding may add to that difference systematically."""
    doubt: float
    """What Simpson's rule may add, where the gradient changes much along the segment."""


class Step(NamedTuple):
    """How far the elements move: by `size` times their own magnitude, or times a common one."""

    size: float
    own: bool


class _Walk(NamedTuple):
    """What the outputs do along one segment."""

    ends: tuple[Arrays, Arrays]
    half: Array
    """Half the distance between the ends, after rounding."""
    change: Array
    noise: Array
    smooth: Array
    moving: Array
    still: Array


class Segments:
    """The segments on which one real input moves, as seen in the outputs of one pull."""

    def __init__(self, point: Point, index: int, pull: int) -> None:
        self.point, self.index, self.pull = point, index, pull
        self._live = [j for j, g in enumerate(point.pulls[pull][0]) if g is not None]
        x, ys = point.inputs[index], [point.outputs[j] for j in self._live]
        self._dtype = np.result_type(np.float32, *(a.dtype for a in (x, *ys) if a.itemsize > 4))
        device = point.subject.device(index)
        self._device = device = device if device.has_double or self._dtype == "f4" else Device()
        self._xp, self._rng = device.xp, point.rng(f"segments {index} {pull}")
        self._x, self._y = self._flat([device.put(x)]), self._flat(list(map(device.put, ys)))
        self._usable = self._xp.isfinite(self._y) & (abs(self._y) < 1e15)
        self._y = self._xp.where(self._usable, self._y, 0)
        self._out, self._in = precision_of(ys), precision_of([x])
        self._typical = typical(device.sample(self._y))
        self._rms = float(np.sqrt(np.mean(finite_part(widened(device.sample(self._x))) ** 2)))
        self._least = self._out.smallest + 1e-3 * self._out.unit * _norm(self._y) / math.sqrt(
            len(self._y)
        )
        self._domain = point.subject.domain(index)
        # Beyond this, a fourth difference relative to the output's size is no rounding.
        self._roughest = min(max(64 * point.unit, 1e-10), 0.012)
        self._seen: dict[Step, list[float]] = {}

    def best_step(self, own: bool) -> Step | None:
        """The step at which the outputs move most clearly, if they are smooth at any."""
        precision = self.point.precision
        if own and not self._rms:
            return None
        ratio, size = (
            (2, 0.25) if precision.half else (4, 2.0**-6 if precision.narrow else 2.0**-12)
        )
        least, most = 2 * self._in.unit, 0.5 if own else 4 * max(1, 1 / (self._rms or 1))
        size /= 1 if own else 2
        enough = precision.bias / 10 * math.sqrt(self._y.shape[0])
        best, lowest = size, self._blur(Step(size, own))
        for factor in (1 / ratio, ratio):
            trying = size * factor
            while least <= trying <= most and lowest > min(enough, 10 * precision.bias):
                blur = self._blur(Step(trying, own))
                # Where nothing moves, only a longer step can help, and there a tie is a gain.
                if blur < lowest or (blur == lowest and (factor > 1 or math.isinf(blur))):
                    best, lowest = trying, blur
                elif (math.isfinite(lowest) and blur > 1.2 * lowest) or factor < 1 <= blur:
                    break
                trying *= factor
            if best < size and math.isfinite(lowest):
                break
        return Step(best, own) if math.isfinite(lowest) else None

    def measure(self, step: Step, style: Style, among: Array = None) -> Measured | None:
        """One segment, on which the elements `among` move. None if the subject fails on it."""
        xp, y = self._xp, self._y
        weights = (0.5 + self._uniform(y)) * self._usable
        if style != "positive":
            weights = weights * _signs(xp, y if style == "aligned" else self._uniform(y) - 0.5)
        try:
            walk = self._walk(step, self._guided(step, weights), among)
            chosen = walk.smooth & (walk.still if style == "still" else walk.moving)
            g = self._flat(self._cotangents(weights * chosen), self._live)
            terms = [
                xp.where(walk.half != 0, self._gradient(call, g) * walk.half, 0)
                for call in (self._run(walk.ends[0]), self._centre, self._run(walk.ends[1]))
            ]
        except Failure:
            return None
        bend = terms[0] + terms[2] - 2 * terms[1]
        claim, curved = 2 * _total(terms[1]) + _total(bend) / 3, abs(_total(bend)) / 3
        noise = math.hypot(_norm(g * walk.noise), _norm(bend) / 6, self._in.unit * _norm(terms[1]))
        slack = curved * min(1, 0.1 + curved / (abs(claim) or 1))
        sizes = abs(terms[0]) + abs(terms[1]) + abs(terms[2]) + 1e-37
        doubt = _total(abs(bend) * ((abs(bend) + abs(terms[2] - terms[0])) / sizes) ** 2) / 6
        slack += self._in.smallest * _total(abs(walk.half))
        # An output that moves by a few units rounds alike on every segment, which does not average.
        units = self._out.unit * abs(y)
        slack += _norm(g * units * (6 * units / (6 * units + abs(walk.change) + 1e-37)) ** 2)
        if style == "still":  # rounding may have swallowed the whole change
            size = abs(y) + (self._typical or self._rms)
            slack += 2 * self.point.unit * _total(abs(g) * size)
        found = Measured(_total(g * walk.change), claim, noise, slack, doubt)
        return found if all(map(math.isfinite, found)) else None

    def has_no_effect(self, step: Step) -> bool:
        """Whether the gradient is only noise, which another cotangent's rounding turns around.

        The segments have already shown that the outputs do not contradict a gradient of zero.
        """
        weights = (0.5 + self._uniform(self._y)) * self._usable
        weights = weights * _signs(self._xp, self._uniform(self._y) - 0.5)
        beside = self._x + self._lengths(step._replace(size=8 * self._in.unit)) * (
            self._uniform(self._x) - 0.5
        )
        try:
            here = self._gradient(self._centre, weights)
            call = self._run(self._inputs(self._in_domain(beside)))
            there = self._gradient(call, 1.37 * weights) / 1.37
            walk = self._walk(step, self._along(here), None)
        except Failure:
            return False
        steady = _norm(walk.change * walk.smooth) <= 4 * _norm(walk.noise * walk.smooth)
        return steady and _norm(here - there) >= 0.3 * _norm(here)

    def is_staircase(self, step: Step) -> bool:
        """Whether outputs that move along a step stand still on one just long enough to show."""
        try:
            long = self._walk(step, self._pilot, None)
            units = abs(long.change) / (self._out.unit * (abs(self._y) + self._typical) + 1e-37)
            reach = typical(self._device.sample(units * long.moving))
            size = max(4 * step.size / max(reach, 4), 2 * self._in.unit)
            shorts = [self._walk(step._replace(size=size * k), self._pilot, None) for k in (1, 1.3)]
        except Failure:
            return False
        return min(_total(long.moving & (s.change != 0)) for s in shorts) <= _total(long.moving) / 2

    def slope(self, step: Step, element: int) -> tuple[float, float]:
        """One element of the true gradient for the point's own cotangents, and its error."""
        cotangents = self.point.pulls[self.pull][0]
        g = self._flat([self._device.put(cotangents[j]) for j in self._live])
        among = np.arange(self._x.shape[0]) == element
        try:
            walk = self._walk(step, self._xp.where(self._x < 0, -1.0, 1.0), among)
        except Failure:
            return math.nan, 0.0
        length = 2 * _total(walk.half)
        if not length or not bool((walk.smooth | (g == 0)).all()):
            return math.nan, 0.0
        slope = _total(g * walk.change) / length
        changed = (walk.change != 0) | (not bool((walk.change != 0).any()))
        bias = min(step.size**2, 0.1) * (abs(slope) + _norm(g * walk.change) / abs(length))
        return slope, 3 * _norm(g * walk.noise * changed) / abs(length) + bias

    def _blur(self, step: Step) -> float:
        """The noise in an output beside its change. 1 if none moves, infinite if most are rough."""
        noise = change = clean = rough = 0.0
        is_few = self._y.shape[0] <= 16
        for _ in range(3 if is_few and not self.point.case.is_large else 1):
            try:
                walk = self._walk(step, self._pilot, None)
            except Failure:
                return math.inf
            kept = walk.smooth & walk.moving
            # A few outputs may round well by luck, which must not favour a short step.
            unlucky = is_few * self._out.unit * _norm(self._y * kept)
            noise = math.hypot(noise, _norm(walk.noise * kept), unlucky)
            change = math.hypot(change, _norm(walk.change * kept))
            clean, rough = clean + _total(kept), rough + _total(self._usable & ~walk.smooth)
        if rough > 2 * clean:
            return math.inf
        return min(noise / change * (1 + rough / clean), 0.99) if change else 1.0

    @functools.cached_property
    def _pilot(self) -> Array:
        gradient = self.point.pulls[self.pull][1][self.index]
        return self._along(self._flat([self._device.put(gradient)]))

    def _guided(self, step: Step, weights: Array) -> Array:
        """The gradient's signs beside the point, where its rounding errors are other ones."""
        beside = self._x + self._lengths(step) * (self._uniform(self._x) - 0.5) / 2
        return self._along(
            self._gradient(self._run(self._inputs(self._in_domain(beside))), weights)
        )

    def _along(self, gradient: Array) -> Array:
        drawn = self._uniform(self._x) - 0.5
        return _signs(self._xp, self._xp.where(abs(gradient) > 0, gradient, drawn))

    def _lengths(self, step: Step) -> Array:
        xp, x = self._xp, self._x
        lengths = step.size * (abs(x) if step.own else 0 * x + (self._rms or 1.0))
        if self._domain.kind != "real":
            most = self._flat([self._device.put(self.point.steps[self.index] / 2)])
            lengths = xp.where(lengths < most, lengths, most)
        return xp.where(xp.isfinite(x), lengths, 0)

    def _in_domain(self, x: Array) -> Array:
        given = self.point.inputs[self.index]
        if not sampling.is_symmetric(self._domain, given):
            return x
        square = x.reshape(given.shape)
        return ((square + square.mT) / 2).reshape(-1)

    def _walk(self, step: Step, signs: Array, among: Array) -> _Walk:
        xp, x, y = self._xp, self._x, self._y
        d = self._in_domain(signs * self._lengths(step) * (0.6 + 0.4 * self._uniform(x)))
        if among is not None:
            d = self._in_domain(d * self._device.put(among.ravel()))
        # The end that is further from zero has the coarser grid, so the other one is exact.
        outward = _signs(xp, x)
        d = xp.where(d != 0, (self._rounded(x + outward * abs(d)) - x) * outward * _signs(xp, d), 0)
        ends = [self._rounded(x + t * d) for t in (-1, 1)]
        stops = [self._inputs(at) for at in (ends[0], x - d / 2, x + d / 2, ends[1])]
        a, near_a, near_b, b = (self._values(inputs) - y for inputs in stops)
        fourth, size = abs(a + b - 4 * (near_a + near_b)), abs(y) + abs(b - a) + self._typical
        finite = self._usable & xp.isfinite(fourth)
        fourth, size = xp.where(finite, fourth, 0), xp.where(finite, size, 0)
        # The inner stops decide what moves, since their rounding is not that of the ends.
        rise = abs(near_b - near_a)
        still = ~(rise > 1.5 * self._out.unit * abs(y) + self._least)
        moving = finite & ~still & (fourth < 2 * rise)
        ratios = self._device.sample(xp.where(finite & ~still, fourth / size, -1))
        seen = self._seen.setdefault(step, [])
        seen += list(ratios[ratios >= 0][:256]) if len(seen) < 256 else []
        level = min(max(np.median(seen) if seen else 0, self._out.unit / 2), self._roughest)
        smooth = finite & (fourth <= 6 * float(level) * size)
        # Rounding gives a fourth difference 35 times the variance that it gives the change.
        usual = float(level) * (size - self._typical)
        noise = xp.where(fourth > usual, fourth, usual) / 4
        half = xp.where(d != 0, (ends[1] - ends[0]) / 2, 0)
        return _Walk(
            (stops[0], stops[3]), half, xp.where(finite, b - a, 0), noise, smooth, moving, still
        )

    def _rounded(self, x: Array) -> Array:
        cast = self._device.cast
        return cast(cast(x, self.point.inputs[self.index].dtype), self._dtype)

    def _inputs(self, x: Array) -> Arrays:
        given = self.point.inputs[self.index]
        moved = self._device.cast(x, given.dtype).reshape(given.shape)
        return replaced(self.point.inputs, [self.index], [moved])

    def _values(self, inputs: Arrays) -> Array:
        return self._flat(self._fitting(self.point.subject.value(inputs)), self._live)

    @functools.cached_property
    def _centre(self) -> Call:
        return self._run(self._inputs(self._x))

    def _run(self, inputs: Arrays) -> Call:
        call = self.point.run(inputs)
        self._fitting(call.outputs)
        return call

    def _gradient(self, call: Call, weights: Array) -> Array:
        return self._flat([call.pull(self._cotangents(weights))[self.index]])

    def _fitting(self, outputs: Arrays) -> Arrays:
        if not self.point.fits(outputs):
            raise Failure("forward", "shape", "the outputs' shapes depend on the values.")
        return outputs

    def _cotangents(self, weights: Array) -> list[Array | None]:
        cotangents: list[Array | None] = [None] * len(self.point.outputs)
        start = 0
        for j in self._live:
            y = self.point.outputs[j]
            cotangents[j] = self._device.cast(weights[start : start + y.size], y.dtype).reshape(
                y.shape
            )
            start += y.size
        return cotangents

    def _flat(self, arrays: Cotangents, places: Iterable[int] | None = None) -> Array:
        chosen = arrays if places is None else [arrays[j] for j in places]
        return self._xp.concatenate([self._device.cast(x, self._dtype).reshape(-1) for x in chosen])

    def _uniform(self, like: Array) -> Array:
        return self._device.uniform(self._rng, like.shape[0])


def _signs(xp: Any, x: Array) -> Array:
    return xp.where(x < 0, -1.0, 1.0)


def _total(x: Array) -> float:
    return float(x.sum())


def _norm(x: Array) -> float:
    """Scaled first, since squares of float32 values underflow."""
    scale = float(abs(x).max())
    return scale * math.sqrt(_total((x / scale) ** 2)) if scale else 0.0
