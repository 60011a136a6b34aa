"""Cutting failing inputs down to the smallest that still fail in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ..findings import Finding
from ..inputs.cases import Case
from ..inputs.points import Point
from ..measures import is_floating
from ..subjects.subject import Arrays, Subject

Axes = dict[int, list[int]]
"""For some inputs, the axes that must be cut together."""

_ATTEMPTS = 40


def shrunk(
    point: Point, finding: Finding, again: Callable[[Case], Finding | None]
) -> tuple[Case, Finding]:
    subject, case = point.subject, point.case
    if not subject.reshapes:
        return case, finding
    if point.layout is None and finding.cause in ("raised", "shape"):
        return case, finding  # other shapes may fail only because the op does not take them
    if case.is_large:
        row = _worst_row(point, finding)
        if row is None or (found := again(row)) is None:
            return case, finding
        return row, found
    candidates = _smaller(subject, case.inputs)
    for _ in range(_ATTEMPTS):
        if (inputs := next(candidates, None)) is None:
            break
        if found := again(case._replace(inputs=inputs)):
            case, finding = case._replace(inputs=inputs), found
            candidates = _smaller(subject, inputs)
    rounded = case._replace(inputs=tuple(map(_rounded, case.inputs)))
    found = again(rounded)
    return (rounded, found) if found else (case, finding)


def _worst_row(point: Point, finding: Finding) -> Case | None:
    layout, comparison = point.layout, finding.comparison
    if layout is None or comparison is None or not layout.leading:
        return None
    if comparison.got.shape[: len(layout.leading)] != layout.leading:
        return None
    return point.case._replace(inputs=point.row(comparison.worst[: len(layout.leading)]))


def _smaller(subject: Subject, inputs: Arrays) -> Iterator[tuple[np.ndarray, ...]]:
    for name, axes in _groups(subject, inputs).items():
        size = max(inputs[i].shape[own[0]] for i, own in axes.items())
        half = size // 2
        cuts: list[slice | int] = [0] if isinstance(name, tuple) and size == 1 else []
        if size > 1:
            cuts = [slice(half), slice(half, None)]
        if size > 2:
            cuts += [slice(size - 1), slice(1, None)]
        for cut in cuts:
            yield tuple(
                _cut(subject, i, x, axes.get(i, []), cut, name, size) for i, x in enumerate(inputs)
            )


def _groups(subject: Subject, inputs: Arrays) -> dict[object, Axes]:
    """Axes by leading position and by core dimension. Without a signature, by their size."""
    layout, signature = subject.layout(inputs), subject.signature
    groups: dict[object, Axes] = {}
    for i, x in enumerate(inputs):
        names: list[object] = list(x.shape)
        if layout is not None and signature is not None:
            core = [
                d if isinstance(d, str) else None
                for d in signature.inputs[i]
                if d not in layout.missing
            ]
            names = [*(("leading", k) for k in range(x.ndim - len(core), 0, -1)), *core]
        for axis, name in enumerate(names):
            if name is not None:
                groups.setdefault(name, {}).setdefault(i, []).append(axis)
    return groups


def _cut(
    subject: Subject,
    index: int,
    x: np.ndarray,
    axes: list[int],
    cut: slice | int,
    name: object,
    size: int,
) -> np.ndarray:
    x = x[tuple(cut if k in axes and n == size else slice(None) for k, n in enumerate(x.shape))]
    if isinstance(cut, slice) and subject.domain(index).dimension == name:
        x = x % len(range(size)[cut])
    return np.array(x, order="C")


def _rounded(x: np.ndarray) -> np.ndarray:
    """Three significant digits, which read better than seventeen."""
    if not is_floating(x):
        return x
    parts = [np.char.mod("%.3g", part).astype(float) for part in (x.real, x.imag)]
    return np.asarray(parts[0] + 1j * parts[1] if x.dtype.kind == "c" else parts[0], x.dtype)
