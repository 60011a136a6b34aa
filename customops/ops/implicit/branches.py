"""Callbacks that are integrated: Python's branches along the way, and jumps that would move."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import holds_tensor, stacked
from .callbacks import Callback, Function, SolverError, is_plain, plain, real_parameters

_MOST_PATHS, _COMPARED_EVERY, _SAMPLES = 200, 100, 8
_BISECTIONS = 60
_JUMP = 1e-7
"""The change across a switch, relative to the function's size, from which it counts as a jump."""


class Rates(Callback):
    """The right-hand side of a differential equation, which a solver calls thousands of times.

    Tensors that it finds in an object cannot be swapped for their values, and computing with them
    is slow. So then a recording runs in its place, and is compared with it now and again.
    """

    _calls = 0
    _recording: Function | None = None
    _shapes: list[tuple[int, ...]]
    _countdown = _stride = 1

    def __init__(self, f: Function, args: Sequence[Any] = ()) -> None:
        super().__init__(f, args)
        self._samples: list[tuple[list[Any], Array]] = []
        """Some evenly spaced calls and their results."""

    def __call__(self, *x: Any) -> Any:
        self._countdown -= 1
        if self._countdown:
            return self._rates(x)
        kept, result = list(map(copy.copy, x)), self._rates(x)
        self._samples.append((kept, np.array(result)))
        if len(self._samples) > 2 * _SAMPLES:
            self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._countdown = self._stride
        return result

    def check_memory(self) -> None:
        """Raise if calls of the finished solve give other results now, as they do for a latch."""
        if samples := self._samples[::-1]:
            again = [Callback.__call__(self, *x) for x, _ in samples]
            _check_repeats(*(np.concatenate(y, None) for y in (again, [y for _, y in samples])))

    def _rates(self, x: Sequence[Any]) -> Any:
        if self._recording is None or list(map(np.shape, x)) != self._shapes:
            result = self._call(*x)
            if is_plain(result):
                return result
            self._calls += 1
            if self._calls == 1 and holds_tensor(result):
                self._shapes, self._recording = list(map(np.shape, x)), self._recorded(x)
            return self._handed_over(result)
        self._calls += 1
        result = self._recording(*x)
        if not self._calls % _COMPARED_EVERY:
            _check_repeats(np.asarray(super().__call__(*x)), result)
        return result

    def _recorded(self, x: Sequence[Any]) -> Function | None:
        x = list(map(np.asarray, x))
        if any(each.dtype.kind not in "fc" for each in x):
            self._calls = 0  # SciPy may start with integers
            return None
        function, captured = co.closure(lambda *x: stacked(self.traced(*x)), *x)
        return None if function.outcomes else function.repeated(*x, fixed=plain(captured))


def recorded(f: Function, first: Sequence[Any], visit: Function) -> tuple[Any, list[Array]]:
    """`co.closure` of `f` at the arguments `first`, with all the paths through `f` that matter.

    If `f` branches in Python, `visit` gets a plain stand-in for it, to call wherever the solver
    does. The result is NaN for arguments that take any other path.
    """
    paths, specs = [co.closure(f, *first)], [co.Spec.of(x) for x in first]
    if not any(isinstance(x, co.Spec) for x in first):
        _check_repeats(plain(f(*map(np.array, first))), paths[0][0](*first, *plain(paths[0][1])))
    if not paths[0][0].outcomes:
        return real_parameters(*paths[0], *specs)
    points, values = [first], [plain(paths[0][1])]

    def stand_in(*args: Any) -> Array:
        for (function, _), parameters in zip(paths[::-1], values[::-1], strict=True):
            with np.errstate(all="ignore"):
                result, applies = function.checked(*args, *parameters)
            if applies:
                return result
        if len(paths) == _MOST_PATHS:
            raise co.UnsupportedError(
                f"a solver's callback takes over {_MOST_PATHS} paths through its Python branches. "
                "Write them with np.where or np.interp."
            )
        points.append(list(map(np.array, args)))
        paths.append(co.closure(f, *points[-1]))
        values.append(plain(paths[-1][1]))
        return paths[-1][0](*args, *values[-1])

    def merged(*args: Array) -> Array:
        total: Array = np.nan
        for (function, captured), point in zip(paths, points, strict=True):
            # Where a path does not apply, it is evaluated at a point where it does.
            applies = function.checked(*co.stop_gradient((*args, *captured)))[1]
            safe = [np.where(applies, *pair) for pair in zip(args, point, strict=True)]
            total = np.where(applies, function(*safe, *captured), total)
        return total

    visit(stand_in)
    return real_parameters(*co.closure(merged, *specs), *specs)


def _check_repeats(again: Array, recording: Array) -> None:
    size = np.abs(again).max(initial=0, where=np.isfinite(again))
    if np.any(np.abs(again - recording) > 1e-5 * size + 1e-12):
        raise SolverError(
            "the callback gives another result when it is called again with the same arguments, "
            "so the solution has no derivative. Draw random numbers before the solve, and make "
            "anything that the callback remembers a part of the state."
        )


def check_for_jumps(
    function: Any, moving: Sequence[bool], visited: Function, parameters: Sequence[Array]
) -> None:
    """Raise if `function(*point, *parameters)` jumps at a place that depends on `moving` inputs.

    `visited()` gives the points of the solver's path in order. Such a jump would add a term to the
    derivative that differentiating under the integral sign does not see.
    """
    switches = function.switches(moving)
    if switches is None:
        return
    points = visited()

    def state(point: Sequence[Array]) -> list[bytes]:
        return [x.tobytes() for x in map(np.asarray, switches(*point, *parameters))]

    size = np.max([np.abs(function(*point, *parameters)) for point in points], 0)
    for low, end in itertools.pairwise(points):
        while (before := state(low)) != state(end):
            high = end
            for _ in range(_BISECTIONS):
                middle = [(a + b) / 2 for a, b in zip(low, high, strict=True)]
                low, high = (middle, high) if state(middle) == before else (low, middle)
            change = np.abs(function(*high, *parameters) - function(*low, *parameters))
            if not np.all(change <= _JUMP * size):
                raise SolverError(
                    f"the integrated function, or a derivative of it, jumps at {low[0]:.6g}, "
                    "and that place depends on what is being differentiated. Split the interval "
                    "there, and make the place a limit or an event."
                )
            low = high
