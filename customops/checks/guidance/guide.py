"""The ordinary inputs from which all guided ones start, and what may be changed in them."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...core.arrays import Array
from ...core.op import domains
from ..inputs import sampling
from ..inputs.cases import Case, Kind
from ..inputs.points import Point
from ..measures import is_floating, largest, replaced, typical
from ..numerics.accuracy import Accuracy
from ..numerics.search import Search
from ..subjects.failures import Failure
from ..subjects.subject import Arrays, Can
from .lines import Follower, Line, TooMuchWork
from .source import Source
from .watching import Decisions, Watch

_SPARE_LINES = 600_000
"""A guided call may take this many lines of Python beyond twenty ordinary calls."""
_MOST_INPUTS = 4
_SMALLEST_BLOCK = 16
_LARGEST_START = 500


class Guide:
    """Guided inputs may make a series or a solver run for ever, so their work is bounded."""

    def __init__(
        self, start: Point, accuracy: Accuracy, source: Source, reached: set[Line]
    ) -> None:
        self.start, self.accuracy, self.source, self._reached = start, accuracy, source, reached
        self.subject, self.is_generated = start.subject, start.case.generated
        signature = self.subject.signature
        self.is_elementwise = signature is not None and signature.elementwise
        self.takes_batches = Can.TAKE_BATCHES in self.subject.can
        self.base: Arrays = start.inputs
        """The inputs of one row, if the op has rows and does not insist on its examples' shapes."""
        if start.layout and (self.is_generated or self.is_elementwise or not self.takes_batches):
            self.base = start.row((0,) * len(start.layout.leading))
        visited: list[Line] = []
        with Follower(source.codes, visited.append, math.inf).following() as follower:
            start.results()
        rows = 1 if self.takes_batches or not start.layout else math.prod(start.layout.leading)
        self.passes = len(visited) / rows
        """The op's own lines in one call, each of which may be a pass over its arrays."""
        if self.is_elementwise and max(source.sizes, default=0) < _SMALLEST_BLOCK:
            # With no sign of blocks, a long batch is not worth what a library may spend on it.
            self.passes = max(self.passes, follower.count / rows / 10)
        self.share = min(max(1000 * rows / (follower.count + 1), 0.2), 1)
        """How much of the usual number of guided calls an op of this many lines gets."""
        self._limit = 20 * follower.count + _SPARE_LINES
        self.refused: list[int] = []
        """The inputs of an example at whose other values the gradient is wrong."""

    @staticmethod
    def suits(point: Point) -> bool:
        is_real = (
            all(x.dtype.kind != "c" for x in (*point.inputs, *point.outputs))
            and not point.precision.half
        )
        is_small = all(x.size for x in point.inputs) and point.case.size <= _LARGEST_START
        return is_real and is_small and bool(point.pulls) and any(m.any() for m in point.usable)

    @functools.cached_property
    def free(self) -> dict[int, domains.Domain]:
        """The floating inputs that may take other values, each with the set of those."""
        floating = [i for i, x in enumerate(self.base) if is_floating(x)][:_MOST_INPUTS]
        if self.is_generated:
            return {i: self.subject.domain(i) for i in floating}
        return {i: domain for i in floating if (domain := self._room(i))}

    def _room(self, index: int) -> domains.Domain | None:
        """Examples may keep to a constraint that nothing declares, such as being sorted. An input
        has none if the gradient is right for fresh values too."""
        declared, x = self.subject.domain(index), self.start.inputs[index]
        if declared.kind not in ("real", "positive", "interval") and x.ndim < 2:
            return None
        if not 1e-4 <= (typical(x) or 1) <= max(largest(x), 1) <= 1e4 or np.any(
            abs(x[x != 0]) < 1e-7
        ):
            return None  # it has units of its own, in which other values may mean nothing
        narrower = [d for d in (domains.positive, domains.interval(0, 1)) if inside(d, x).all()]
        rng, was_wrong = self.start.rng(f"room {index}"), False
        for domain in [declared, *(narrower if declared == domains.real else ())]:
            for regime in ("ordinary", "negative", "positive")[: 3 if x.size < 6 else 1]:
                fresh = sampling.sample(rng, domain, x.shape, x.dtype, regime, x)
                point = self.point(replaced(self.start.inputs, [index], [fresh]), "", "edge")
                if point is None or not point.is_finite:
                    break
                search = Search(point, self.accuracy)
                if search.dispute and self._is_foreseen(index, point):
                    return domain
                was_wrong |= search.dispute is not None
                if search.dispute or not search.compared:
                    break
            else:
                self.refused += [index] * was_wrong
                return domain
        self.refused += [index] * was_wrong
        return None

    def _is_foreseen(self, index: int, point: Point) -> bool:
        """Whether `forward` has a branch for values that lie beyond an example of no structure."""
        if not _is_unstructured(example := self.start.inputs[index]):
            return False
        usual, fresh = (self.decisions(p.inputs) for p in (self.start, point))
        for site in (site for site in usual.keys() & fresh.keys() if site[0] == "forward"):
            for a, b in zip(usual[site], fresh[site], strict=False):
                is_direct = a.kind == "inequality" and np.array_equal(abs(a.left), abs(example))
                side = np.unique(np.sign(a.margin))
                if is_direct and side.size == 1 and np.any(b.margin * side < 0):
                    return True
        return False

    def with_values(self, values: dict[int, Array], base: Arrays | None = None) -> Arrays | None:
        """The base with some inputs replaced, unless one would leave its domain."""
        inputs = list(self.base if base is None else base)
        for i, x in values.items():
            inputs[i] = np.array(np.broadcast_to(x, inputs[i].shape), inputs[i].dtype)
            if not inside(self.free[i], inputs[i]).all():
                return None
        return inputs

    @contextlib.contextmanager
    def bounded(self) -> Iterator[Follower]:
        """Raises a Failure if the hooks that run inside take too many lines."""
        try:
            with Follower(
                self.source.hooks, self._reached.add, self._limit
            ).following() as follower:
                yield follower
        except TooMuchWork:
            raise Failure("forward", "raised", "the op takes too long.") from None

    @contextlib.contextmanager
    def supervised(self) -> Iterator[None]:
        """Raises TooMuchWork if any one call inside does not end, as a point's neighbour may not.

        Following lines slows every call, so only hooks with a `while` loop pay for it.
        """
        follower = Follower((), self._reached.add, 5 * self._limit, afresh=self.source.entries)
        with follower.following() if self.source.iterates else contextlib.nullcontext():
            yield

    def case(self, inputs: Arrays, label: str, kind: Kind = "special") -> Case:
        return Case(tuple(map(np.array, inputs)), label, kind, self.is_generated, guided=True)

    def point(self, inputs: Arrays, label: str, kind: Kind = "special") -> Point | None:
        """None unless both passes run."""
        with contextlib.suppress(Failure), self.bounded():
            return self.start.beside(self.case(inputs, label, kind))
        return None

    def cases(
        self, rows: Sequence[Arrays | None], label: str, kind: Kind = "special"
    ) -> list[Case]:
        """One case for each row, or for an elementwise op, one for all."""
        kept = [row for row in rows if row is not None]
        if self.is_elementwise and kept:
            kept = [[np.stack(column) for column in zip(*kept, strict=True)]]
        return [self.case(row, label, kind) for row in kept]

    def decisions(self, inputs: Arrays) -> Decisions:
        """Those of both hooks, as far as they get."""
        found: Decisions = {}
        with contextlib.suppress(Failure), self.bounded():
            watch = Watch(self.subject, inputs)
            found = watch.decisions
            watch.pull()
        return found


def inside(domain: domains.Domain, x: Array) -> Array:
    """Which elements lie between a domain's ends."""
    return (x > domain.low) & (x < domain.high)


def _is_unstructured(x: Array) -> bool:
    """Of both signs, in no order, without repeats, and with no row of unit length or sum."""
    if x.size < 4 or not x.min() < 0 < x.max() or np.unique(abs(x)).size < x.size:
        return False
    for axis in range(x.ndim):
        steps, sums = np.diff(x, axis=axis), [np.sum(x**k, axis) for k in (1, 2)]
        is_sorted = steps.size and (np.all(steps > 0) or np.all(steps < 0))
        if is_sorted or any(np.allclose(s, np.round(s), atol=1e-5) for s in sums):
            return False
    return True


def is_scalar(domain: domains.Domain) -> bool:
    """Whether a domain restricts each element alone."""
    return domain.kind in ("real", "positive", "interval")
