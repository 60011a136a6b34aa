"""The values at which an op's hooks decide otherwise, and cases on them and on both sides.

Along a line through the inputs, each decision that the hooks take has a margin. Where that changes
sign, the root is narrowed down to neighbouring floats. What cannot be watched, such as code behind
`np.asarray`, is covered by taking each constant in the code for a threshold.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.op import domains
from ..inputs.cases import Case
from ..subjects.subject import Arrays
from .guide import Guide, inside, is_scalar
from .watching import Kind, Site

_GUARD = 1e-5
"""So close to a singular value, a test in `backward` alone merely guards a division."""
_FLOOR = {True: 1e-19, False: 1e-9}
"""For generated inputs, and for examples."""
_WHOLE_ARRAY = {"all", "any", "max", "min"}
"""With these, an elementwise op may take a short cut that depends on all its elements."""
_MOST_REPEATS = 4
"""A place in the code that decides more often than this is in a loop, and only its first counts."""
_MOST_ROOTS = 24
_MOST_CONSTANTS = 24
_MOST_WATCHES = 300
_MOST_ROWS = 30
"""For an op that is not elementwise, where each value is a case of its own."""

Key = tuple[Site, int, Kind]


class Line(NamedTuple):
    """Inputs as a function of one number."""

    label: str
    domain: domains.Domain
    at: Callable[[float], Arrays | None]
    batch: Callable[[Array], Arrays] | None = None
    """The inputs for many numbers at once, if the op is elementwise."""
    is_value: bool = True
    """Whether the number is the value of an element, and not a factor."""


class _Bracket(NamedTuple):
    key: Key
    column: int
    ends: tuple[float, float]
    margins: tuple[float, float]


def threshold_cases(guide: Guide) -> Iterator[Case]:
    """Those on the thresholds come first. A decision is followed on the first line that has it."""
    finder, constants = _Finder(guide), _constants(guide)
    on, beside, alone = [], [], []
    for line in _lines(guide):
        found = finder.along(line)
        if line.is_value:
            found = dict.fromkeys(constants, True) | found if guide.is_elementwise else found
        values = [t for t in found if inside(line.domain, t)]
        on += _cases(guide, line, values, "on a value that the op singles out")
        around = _around([t for t in values if found[t]], line.domain)
        # Below a floor such as 1e-30, which only keeps a logarithm finite, no input is expected.
        floor = min((abs(t) for t in values if 0 < abs(t) < _FLOOR[guide.is_generated]), default=0)
        around = [t for t in around if abs(t) > floor]
        beside += _cases(guide, line, around, "beside a value that the op singles out")
        if guide.is_elementwise and guide.source.names & _WHOLE_ARRAY:
            label = f"{line.label} alone beside a value that the op singles out"
            rows = filter(None, map(line.at, sorted(around, key=lambda t: (t < 0, abs(t)))))
            alone += [guide.case(row, label) for row in rows]
    if not guide.is_elementwise:
        on, beside = (cases[: int(_MOST_ROWS * guide.share)] for cases in (on, beside))
        beside += _filled_with(guide, constants)
    yield from on + beside + alone[: 2 * _MOST_ROWS]


def _cases(guide: Guide, line: Line, values: Sequence[float], where: str) -> list[Case]:
    """Very small values are kept apart, since the steps follow the largest in a case."""
    bands = collections.defaultdict(list)
    for t in values:
        bands[min(int(np.log10(abs(t) or 1) / 3), 0)].append(line.at(t))
    return [case for rows in bands.values() for case in guide.cases(rows, f"{line.label} {where}")]


def _filled_with(guide: Guide, constants: Sequence[float]) -> Iterator[Case]:
    """The constants and the values between them, dealt out over the elements of each input."""
    for i, domain in guide.free.items():
        x, rng = guide.base[i], guide.start.rng(f"constants {i}")
        marks = [t for t in constants if inside(domain, t) and t not in (0, 1, -1, 2, -2)]
        between = [(a + b) / 2 for a, b in itertools.pairwise(marks) if a * b > 0]
        values = [*marks, *between, *(t * 1.002 for t in marks)] if is_scalar(domain) else []
        count = max(x.size - 1, 1)
        for k in range(0, len(values), count)[:6]:
            filled, chunk = x.flatten(), values[k : k + count]
            filled[rng.permutation(x.size)[: len(chunk)]] = chunk
            label = f"{guide.subject.name(i)} at the constants in the op's code"
            yield from guide.cases([guide.with_values({i: filled.reshape(x.shape)})], label)


def _constants(guide: Guide) -> list[float]:
    """Beyond what its examples show, an op may have a number of iterations but no threshold."""
    reach = 1e3 if guide.is_generated else 3 * max(float(np.max(abs(x))) for x in guide.base)
    sizes = {
        abs(float(n))
        for n in guide.source.numbers
        if _GUARD < abs(n) <= (5 if guide.accuracy.declared else reach if type(n) is int else 1e3)
    }
    chosen = sorted(sizes, key=lambda size: abs(np.log(size)))[:_MOST_CONSTANTS]
    return sorted(sign * size for size in chosen for sign in (1, -1))


def _around(values: Sequence[float], domain: domains.Domain) -> list[float]:
    """Close by on both sides of each value, and half way to the next."""
    marks = sorted({*values, domain.low, domain.high})
    found = set()
    for before, t, after in zip(marks, marks[1:], marks[2:], strict=False):
        for gap in (before - t, after - t):
            reach = np.copysign(min(abs(gap), abs(t) or 1.0), gap)
            found |= {
                t + reach / 2,
                t + np.copysign(min(abs(reach) / 4, 1e-3 * (abs(t) or 1)), gap),
            }
    return sorted(t for t in found - {*marks} if inside(domain, t))


def _lines(guide: Guide) -> Iterator[Line]:
    base, free = guide.base, guide.free
    # Beside zeros, a sum or a difference can meet its threshold exactly.
    plain = {i: 0.0 if inside(d, 0.0) else 1.0 if inside(d, 1.0) else None for i, d in free.items()}
    bare = guide.with_values(
        {i: v for i, v in plain.items() if v is not None and is_scalar(free[i])}
    )
    for i, domain in free.items():
        name = guide.subject.name(i)
        if is_scalar(domain):
            yield _of_element(guide, base, i, name)
            if bare is not None and sum(base[k].size for k in free) > 1:
                yield _of_element(guide, bare, i, name)._replace(is_value=guide.is_elementwise)
    groups = [[i] for i in free if base[i].size > 1] + [list(free)] * (len(free) > 1)
    for group in [] if guide.is_elementwise else groups:

        def scaled(t: float, group: list[int] = group) -> Arrays | None:
            return guide.with_values({i: t * base[i] for i in group})

        names = " and ".join(map(guide.subject.name, group))
        yield Line(f"a multiple of {names}", domains.positive, scaled, is_value=False)


def _of_element(guide: Guide, base: Arrays, index: int, name: str) -> Line:
    def at(t: float) -> Arrays | None:
        x = base[index].copy()
        x.flat[0] = t
        return guide.with_values({index: x}, base)

    def batch(ts: Array) -> Arrays:
        return [np.full(ts.shape, ts if i == index else x, x.dtype) for i, x in enumerate(base)]

    is_batched = guide.is_elementwise and guide.takes_batches
    return Line(name, guide.free[index], at, batch if is_batched else None)


class _Finder:
    def __init__(self, guide: Guide) -> None:
        self._guide, self._watches = guide, _MOST_WATCHES * guide.share
        self._dtype = next((guide.base[i].dtype for i in guide.free), np.dtype(float))
        self._known: set[tuple[Key, bool]] = set()
        kinds = [d.kind for found in guide.decisions(guide.base).values() for d in found]
        self._is_blind = not (set(kinds) if guide.is_elementwise else set(kinds) - {"singularity"})

    def along(self, line: Line) -> dict[float, bool]:
        """The thresholds, each with whether its sides are worth a look. A pole's are not."""
        roots: dict[float, set[Key]] = collections.defaultdict(set)
        grid = self._grid(line)
        # A second pass finds the window that opens only around a root, as in abs(x - a) < b.
        for _ in range(0 if self._is_blind else 2):
            for t, key in self._roots(line, np.union1d(grid, list(roots)), roots):
                roots[t].add(key)
            if not roots or (not line.batch and len(roots) > 2):
                break
            grid = grid if line.batch else self._neighbours(grid, list(roots))
        marks = np.array([*roots, 0.0, line.domain.low, line.domain.high])
        found = {}
        for t, keys in roots.items():
            is_guard = t and np.any((marks != t) & (abs(marks - t) <= 1.01 * _GUARD))
            if not is_guard or any(
                site[0] == "forward" and k != "singularity" for site, _, k in keys
            ):
                found[t] = any(kind == "inequality" for _, _, kind in keys)
        return found

    @staticmethod
    def _neighbours(grid: Array, roots: list[float]) -> Array:
        places = np.searchsorted(grid, roots)
        return grid[np.clip(np.r_[places - 1, places, places + 1], 0, len(grid) - 1)]

    def _grid(self, line: Line) -> Array:
        guide = self._guide
        sizes = np.array([1e-14, 0.03, 0.5, 2.5, 10, 1e3, 1e7])
        if line.batch:
            far = np.geomspace(1e-60, 1e7, 68)
            sizes = np.r_[far, np.geomspace(0.01, 100, 80), np.abs(_constants(guide))]
        if guide.accuracy.declared:
            sizes = sizes[(sizes >= 1e-3) & (sizes <= 5)]
        elif not guide.source.is_plain:
            sizes = sizes[(sizes >= 1e-14) & (sizes <= 1e3)]
        ends = [end for end in (line.domain.low, line.domain.high) if np.isfinite(end) and end]
        grid = np.concatenate([end + np.r_[sizes, -sizes] for end in [0.0, *ends]] + [[0.0]])
        grid = np.unique(grid.astype(self._dtype)).astype(float)
        return grid[inside(line.domain, grid)]

    def _roots(
        self, line: Line, grid: Array, seen: dict[float, set[Key]]
    ) -> list[tuple[float, Key]]:
        found, brackets = [], []
        for key, margins in self._margins(line, grid).items():
            signs = np.sign(margins)
            zero = signs == 0
            # A margin that stays at zero comes from a clip, whose own decision marks the place.
            touches = zero & ~np.roll(zero, 1, 0) & ~np.roll(zero, -1, 0)
            crosses = np.r_[signs[:-1] * signs[1:] < 0, zero[:1] & False]
            rows, columns = np.nonzero(touches | crosses)
            places = dict(zip(rows[::-1], columns[::-1], strict=True))
            for row in sorted(places, key=lambda row: abs(grid[row]))[: 4 if line.batch else 2]:
                column, ends = places[row], grid[row : row + 2]
                if any(key in keys and ends[0] <= t <= ends[-1] for t, keys in seen.items()):
                    continue
                if touches[row, column]:
                    found.append((float(grid[row]), key))
                elif line.batch or key[2] != "singularity" or self._guide.is_elementwise:
                    pair = tuple(margins[row : row + 2, column])
                    brackets.append(_Bracket(key, column, tuple(ends), pair))
        return found + self._narrowed(line, brackets[: _MOST_ROOTS if line.batch else 6])

    def _narrowed(self, line: Line, brackets: list[_Bracket]) -> list[tuple[float, Key]]:
        """Secants settle a linear margin at once, and halving the floats between settles any."""
        found = []
        for step in range(128):
            trials = []
            for bracket in brackets:
                t = self._between(bracket, by_secant=step % 3 < 2)
                if t is not None and self._watches > 0:
                    trials.append((bracket, t))
                elif bracket.key[2] == "inequality":
                    nearer = int(abs(bracket.margins[1]) < abs(bracket.margins[0]))
                    found.append((float(bracket.ends[nearer]), bracket.key))
            if not trials:
                break
            margins, brackets = self._margins(line, np.array([t for _, t in trials])), []
            for row, ((key, column, ends, values), t) in enumerate(trials):
                known = key in margins and column < margins[key].shape[1]
                margin = margins[key][row, column] if known else np.nan
                if margin == 0:
                    found.append((t, key))
                elif margin * np.sign(values[0]) > 0:
                    brackets.append(_Bracket(key, column, (t, ends[1]), (margin, values[1])))
                elif margin * np.sign(values[0]) < 0:
                    brackets.append(_Bracket(key, column, (ends[0], t), (values[0], margin)))
        return found

    def _between(self, bracket: _Bracket, by_secant: bool) -> float | None:
        low, high = (self._dtype.type(end) for end in bracket.ends)
        first, last = np.nextafter(low, high), np.nextafter(high, low)
        if first >= high:
            return None
        a, b = np.array(bracket.margins)
        t = bracket.ends[0] + (bracket.ends[1] - bracket.ends[0]) * (a / (a - b))
        if not (by_secant and np.isfinite(t)):
            far_apart = low * high > 0 and not 0.25 < low / high < 4
            t = (
                np.sign(low) * np.sqrt(abs(low)) * np.sqrt(abs(high))
                if far_apart
                else low / 2 + high / 2
            )
        return float(np.clip(self._dtype.type(t), first, last))

    def _margins(self, line: Line, ts: Array) -> dict[Key, Array]:
        """For each decision, its margins: a row for each number, and NaN where it is not taken."""
        if line.batch:
            found = self._watch(line.batch(ts))[0]
            return {key: m.reshape(-1, 1) for key, m in found.items() if m.shape == ts.shape}
        rows, counts = zip(*(self._watch(line.at(t)) for t in ts), strict=True)
        margins = {}
        for key in dict.fromkeys(key for row in rows for key in row):
            # How often a test of convergence runs depends on the values.
            if len({count[key[0]] for count in counts if key[0] in count}) == 1:
                size = next(row[key].size for row in rows if key in row)
                taken = [row[key] if key in row and row[key].size == size else None for row in rows]
                margins[key] = np.array(
                    [np.full(size, np.nan) if m is None else m.ravel() for m in taken]
                )
        return margins

    def _watch(self, inputs: Arrays | None) -> tuple[dict[Key, Array], dict[Site, int]]:
        self._watches -= 1
        decisions = {} if inputs is None or self._watches < 0 else self._guide.decisions(inputs)
        margins: dict[Key, Array] = {
            (site, k, decision.kind): decision.margin
            for site, found in decisions.items()
            for k, decision in enumerate(found[: 1 if len(found) > _MOST_REPEATS else None])
            if decision.kind != "order"
        }
        return margins, {site: len(found) for site, found in decisions.items()}
