"""A subject at one set of inputs, with random cotangents and the gradients that it claims."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import NotDifferentiableError
from ...core.op.signature import Layout
from ..findings import Comparison
from ..measures import compare, finite_part, is_floating, is_hermitian, largest, same_bits, typical
from ..subjects.failures import Failure
from ..subjects.subject import Arrays, Call, Cotangents, Subject
from ..tolerances import precision_of
from . import sampling
from .cases import Case

Direction = Mapping[int, Array]
"""How some of the inputs move."""

_MOST_PULLS = 4
_OVERFLOWING = 1e150
_MINUTE = 1e-6
_MOST_MINUTE = 16


class Point:
    """Each output is pulled back alone, so that a large one cannot hide a fault in a small one."""

    def __init__(self, subject: Subject, case: Case, seed: int) -> None:
        self.subject, self.case, self.seed = subject, case, seed
        self.inputs = case.inputs
        self.needs = subject.needs(case.inputs)
        self.wanted = [i for i, needed in enumerate(self.needs) if needed]
        self.outputs = tuple(np.array(y, order="C") for y in self.run().outputs)
        self.precision = subject.precision(self.inputs, self.outputs)
        self.unit = self.precision.unit
        self.refusals: dict[int, Failure] = {}
        """The outputs that `backward` declines to differentiate here."""

    def beside(self, case: Case, subject: Subject | None = None) -> Point | None:
        """The point for another case or subject, if both passes run there."""
        with contextlib.suppress(Failure):
            if subject is not None:
                subject.allow(self.subject.allowed)
            other = Point(subject or self.subject, case, self.seed)
            other.pulls  # noqa: B018
            return other
        return None

    def row(self, place: tuple[Any, ...]) -> tuple[Array, ...]:
        """The inputs at an index into their leading axes, once those are broadcast together."""
        assert self.layout is not None
        return tuple(
            np.array(np.broadcast_to(x, self.layout.leading + x.shape[x.ndim - rank :])[place])
            for x, rank in zip(self.inputs, self.layout.input_ranks, strict=True)
        )

    def fits(self, outputs: Arrays) -> bool:
        """Whether other outputs have the shapes of these."""
        return [y.shape for y in outputs] == [y.shape for y in self.outputs]

    def rng(self, purpose: str) -> sampling.Rng:
        return sampling.restarted(self.seed, purpose)

    def run(self, inputs: Arrays | None = None) -> Call:
        return self.subject.run(self.inputs if inputs is None else inputs, self.needs)

    @property
    def is_differentiable(self) -> bool:
        return bool(self.wanted) and any(map(is_floating, self.outputs))

    @functools.cached_property
    def layout(self) -> Layout | None:
        """How the inputs split into rows, if the outputs have the same rows."""
        layout = self.subject.layout(self.inputs)
        if layout and any(y.shape[: len(layout.leading)] != layout.leading for y in self.outputs):
            return None
        return layout

    @functools.cached_property
    def usable(self) -> list[Array]:
        """For each output, the elements that are finite and far from overflowing."""
        return [
            abs(y) < min(_OVERFLOWING, precision_of([y]).largest / 1e6 + 1e4)
            if is_floating(y)
            else np.ones(y.shape, bool)
            for y in self.outputs
        ]

    @functools.cached_property
    def is_finite(self) -> bool:
        return all(mask.all() for mask in self.usable)

    @property
    def has_finite_gradients(self) -> bool:
        return all(np.isfinite(g[i]).all() for _, g in self.pulls for i in self.wanted)

    @functools.cached_property
    def steps(self) -> dict[int, Array]:
        """For each floating input, the step of each element, which is also its unit."""
        return {i: self._steps(i) for i, x in enumerate(self.inputs) if is_floating(x)}

    def _steps(self, index: int) -> Array:
        """A minute element is near zero, unless the outputs show that it has a unit of its own."""
        x, domain = self.inputs[index], self.subject.domain(index)
        steps = sampling.step_sizes(domain, x)
        if self.case.is_large or sampling.is_symmetric(domain, x):
            return steps
        if domain.kind == "real" and 0 < largest(steps) < 1:
            is_near_zero = largest(x) < _MINUTE and not self._responds(index, x)
            if is_near_zero or self.case.kind == "minute":
                return np.ones_like(steps)
        for k in np.flatnonzero((x != 0) & (abs(x) < _MINUTE * steps))[:_MOST_MINUTE]:
            v = np.zeros_like(x)
            v.flat[k] = x.flat[k]
            if self.case.kind != "minute" and self._responds(index, v):
                steps.flat[k] = abs(x.flat[k])
        return steps

    def _responds(self, index: int, v: Array) -> bool:
        with contextlib.suppress(Failure):
            pairs = zip(self.subject.value(self.moved({index: v}, 0.1)), self.outputs, strict=False)
            return any(
                is_floating(y) and y.shape == z.shape and largest(z - y) > 1e-5 * largest(y)
                for z, y in pairs
            )
        return False

    def random_cotangents(self, rng: sampling.Rng) -> list[Array | None]:
        """A cotangent for every output that has a derivative."""
        return [
            np.asarray(sampling.signed(rng, y.shape, y.dtype) * mask)
            if is_floating(y) and j not in (*self.refusals, *self.subject.frozen_outputs)
            else None
            for j, (y, mask) in enumerate(zip(self.outputs, self.usable, strict=True))
        ]

    @functools.cached_property
    def pulls(self) -> list[tuple[Cotangents, list[Array]]]:
        """Pairs of cotangents and the gradients that the subject gives for them."""
        if not self.is_differentiable:
            return []
        self.refusals.clear()
        drawn = self.random_cotangents(self.rng("cotangents"))
        floating = [j for j, g in enumerate(drawn) if g is not None]
        pulls: list[tuple[Cotangents, list[Array]]] = []
        for group in filter(None, (floating[k::_MOST_PULLS] for k in range(_MOST_PULLS))):
            cotangents = [g if j in group else None for j, g in enumerate(drawn)]
            try:
                gradients = self.run().pull(cotangents)
            except Failure as failure:
                if not isinstance(failure.__cause__, NotDifferentiableError):
                    raise
                self.refusals.update(dict.fromkeys(group, failure))
            else:
                pulls.append((cotangents, [g if g is None else g.copy() for g in gradients]))
        if not pulls:
            raise self.refusals[floating[0]]
        return pulls

    @functools.cached_property
    def cotangents(self) -> list[Array | None]:
        """The cotangents of all the pulls at once."""
        columns = zip(*(cotangents for cotangents, _ in self.pulls), strict=True)
        return [next((g for g in column if g is not None), None) for column in columns]

    def results(
        self, call: Call | None = None, cotangents: Cotangents | None = None
    ) -> list[Array | None]:
        """The outputs of a call like this one, then its gradients, by default for `cotangents`."""
        call = call or self.run()
        if not (self.pulls and self.fits(call.outputs)):
            return [*call.outputs, *[None] * len(self.inputs)]
        return [*call.outputs, *call.pull(cotangents or self.cotangents)]

    def difference(
        self, witness: str, got: Cotangents, expected: Cotangents, rtol: float, floor: float = 0.0
    ) -> tuple[str, Comparison | None] | None:
        """The name of the first of two calls' `results` that differ, and how, if in value."""
        if len(got) != len(expected):
            return "the number of outputs", None
        for name, a, b in zip(self.result_names(), got, expected, strict=False):
            if a is None or b is None:
                continue
            if a.shape != b.shape:
                return f"the shape of {name}", None
            if (comparison := compare(name, witness, a, b, rtol, floor)) is not None:
                return name, comparison
        return None

    def result_names(self) -> Iterator[str]:
        """How messages name each of `results`."""
        count = len(self.outputs)
        outputs = [f"output {j}" if count > 1 else "the output" for j in range(count)]
        return itertools.chain(outputs, map(self.subject.gradient_name, range(len(self.inputs))))

    def direction(self, rng: sampling.Rng, index: int) -> Array:
        """A random direction for one input."""
        domain = self.subject.domain(index)
        return sampling.direction(rng, domain, self.inputs[index], self.steps[index])

    def random_direction(self, rng: sampling.Rng) -> Direction:
        return {i: self.direction(rng, i) for i in self.wanted}

    def moved(self, direction: Direction, step: float) -> tuple[Array, ...]:
        return tuple(
            np.asarray(x + step * direction[i], x.dtype) if i in direction else x
            for i, x in enumerate(self.inputs)
        )

    def neighbour(self, purpose: str, step: float = 0.05) -> tuple[Array, ...]:
        """Other inputs of the same shapes, close enough to keep most constraints on these."""
        rng = self.rng(purpose)
        factors = rng.uniform(0.5, 1, len(self.inputs))
        inputs = []
        for i, x in enumerate(self.inputs):
            if is_floating(x):
                v = self.direction(rng, i)
                if is_hermitian(x):
                    v = sampling.hermitian(v)
                limit = np.maximum(abs(v) / np.where(x == 0, np.inf, abs(x)), 1)
                x = np.asarray(
                    x + step * factors[i] * v / limit * ((x != 0) | (not x.any())), x.dtype
                )
            elif x.ndim and self.subject.domain(i).is_integer:
                x = np.roll(x, 1)
            inputs.append(x)
        return tuple(inputs)

    @functools.cached_property
    def rounding(self) -> float:
        """What rounding may leave of a result that should be zero."""
        return 100 * self.unit * max(map(typical, self.outputs))

    def is_ill_conditioned(self, rtol: float, inputs: Arrays | None = None) -> bool:
        """Whether a change in the last digits of the inputs moves the results by about `rtol`."""
        if inputs is not None and not all(map(same_bits, inputs, self.inputs)):
            other = self.beside(self.case._replace(inputs=tuple(inputs)))
            return other is None or not other.is_finite or other.is_ill_conditioned(rtol)
        expected = self.results()
        rng = self.rng("conditioning")
        for _ in range(2 if self.case.is_large else 6):
            try:
                got = self.results(self.run(self.moved(self.random_direction(rng), 4 * self.unit)))
            except Failure:
                return True
            if self.difference("", got, expected, rtol / 10, self.rounding):
                return True
        return False

    def is_flat_tail(self, index: int, cotangents: Cotangents, size: float, gap: float) -> bool:
        """Whether every element lies where the function has levelled off, and `gap` is rounding.

        There a slope such as 1 - tanh**2, of this `size`, is only as exact as the steep part's,
        and no element shows how steep that is. How far the outputs lie apart is a lower bound.
        """
        rises = [
            largest(y - y.flat[0]) * largest(g)
            for y, g in zip(self.outputs, cotangents, strict=True)
            if g is not None and y.size
        ]
        slope = max(rises, default=0.0) / (largest(self.inputs[index]) or 1.0)
        return size < 1e-2 * slope and gap < 1e5 * self.unit * slope

    def unsteadiness(
        self,
        cotangents: Cotangents,
        measure: Callable[[list[Array]], Array],
        enough: float,
        draw: Callable[[sampling.Rng], Direction] | None = None,
        step: float | None = None,
        usual: float = np.inf,
    ) -> bool:
        """Whether a measure of the gradients varies by `enough` among points right beside this.

        It does at a kink, at a singularity and where rounding swamps the gradient, and then a
        difference of that size proves nothing. The point itself is left out, so that a rule which
        is wrong only there gets no excuse. Beside a pole the neighbours are far smaller than the
        point, so it is also enough that they vary by much of their own size plus the `usual` one.
        """
        rng = self.rng("neighbours")
        first = None
        for attempt in range(3 if self.case.is_large else 20):
            if attempt != 1:  # the first two lie on opposite sides
                direction = (draw or self.random_direction)(rng)
            length = (-1) ** attempt * (step or self.unit ** (1 / 2.3)) * rng.uniform(0.3, 1)
            try:
                call = self.run(self.moved(direction, length))
                if not self.fits(call.outputs):
                    return True
                value = measure(call.pull(cotangents))
            except Failure:
                return True
            if first is None:
                first, enough = value, min(enough, (largest(value) + usual) / 4)
            if np.any(abs(value - first) > enough) or np.any(
                np.isfinite(value) != np.isfinite(first)
            ):
                return True
        return False


def relative_noise(f: Callable[[float], Arrays], spacing: float, quantile: float) -> float | None:
    """What sixth differences leave of some arrays, relative to their size. None if `f` fails."""
    try:
        samples = [[np.array(y) for y in f(k * spacing)] for k in range(-3, 4)]
    except Failure:
        return None
    if len({tuple(y.shape for y in sample) for sample in samples}) > 1:
        return None
    relative = [0.0]
    for ys in zip(*samples, strict=True):
        if is_floating(ys[3]) and (size := typical(ys[3])):
            total = sum((-1) ** k * math.comb(6, k) * (y - ys[3]) for k, y in enumerate(ys))
            relative.append(np.quantile(finite_part(abs(total) / (abs(ys[3]) + size)), quantile))
    return float(max(relative)) / 15


def of_kind(points: Iterable[Point], *kinds: str) -> list[Point]:
    return [point for point in points if point.case.kind in kinds]
