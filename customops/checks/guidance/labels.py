"""Integer and boolean inputs: the labels that an op treats apart, repeats, and empty masks."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from ...core.arrays import Array
from ..inputs.cases import Case
from ..inputs.points import Point
from ..measures import replaced
from ..numerics.search import Search
from ..subjects.failures import Failure
from .guide import Guide
from .sizes import resized

_SETTINGS_FOR_LABELS = ("ignore", "pad", "blank", "mask", "void")


def label_cases(guide: Guide) -> Iterator[Case]:
    """A label outside its domain is tried only if the op shows that it expects that one."""
    integers = [i for i, x in enumerate(guide.base) if x.dtype.kind in "iu"]
    attributes = {k: v for k, v in guide.subject.attributes.items() if type(v) is int}
    expected = {v for k, v in attributes.items() if any(s in k for s in _SETTINGS_FOR_LABELS)}
    for i in integers[:2]:
        x, domain = guide.base[i], guide.subject.domain(i)
        compared = {
            int(b)
            for decisions in guide.decisions(guide.base).values()
            for d in decisions
            for a, b in ((d.left, d.right), (d.right, d.left))
            if d.kind == "equality" and b.ndim == 0 and b.dtype.kind in "iu"
            if a.dtype == x.dtype and np.array_equal(a.ravel(), x.ravel())
        }
        low, high = x.min(), x.max() + 1
        if guide.is_generated:
            low, high = (0, high) if domain.dimension else (domain.low, domain.high)
        valid = {v for v in attributes.values() if low <= v < high}
        if guide.source.is_plain:
            others = sorted(v for v in {*attributes.values()} - expected if not low <= v < high)
            valid |= compared | expected | {v for v in others if _is_singled_out(guide, i, v)}
        for value in sorted(valid)[:6]:
            if not np.iinfo(x.dtype).min <= value <= np.iinfo(x.dtype).max:
                continue
            label = f"labels equal to {value} in {guide.subject.name(i)}"
            bases = [guide.base]
            if guide.is_generated and domain.dimension and high <= value < 5000:
                bases += filter(None, [resized(guide, domain.dimension, value + 2)])
            for base, every in itertools.product(bases, (2, 1)):
                labels = base[i].copy()
                labels.flat[::every] = value
                yield from guide.cases([replaced(base, [i], [labels])], label)


def _is_singled_out(guide: Guide, index: int, label: int) -> bool:
    """Whether `forward` takes a label, and refuses those on both sides of it."""

    def takes(value: int) -> bool:
        with contextlib.suppress(Failure, OverflowError), guide.bounded():
            labels = np.full_like(guide.base[index], value)
            guide.subject.value(replaced(guide.base, [index], [labels]))
            return True
        return False

    return takes(label) and not takes(label - 1) and not takes(label + 1)


def emptied_points(guide: Guide) -> Iterator[Point]:
    """An example whose mask or lengths select nothing, if the op takes its values in any order.

    A gradient that is finite and wrong here may only show that the op is not meant for this.
    """
    inputs = guide.start.inputs
    if guide.is_generated or not guide.source.is_plain:
        return
    for i in [i for i, x in enumerate(inputs) if x.dtype.kind in "biu" and _may_vary(x)][:2]:
        x, name = inputs[i], guide.subject.name(i)
        shuffled = guide.start.rng(f"labels {i}").permutation(x.ravel())
        shuffled[-1] = shuffled[0]
        first_row = np.arange(x.size).reshape(x.shape) < (x.shape[-1] if x.ndim > 1 else 1)
        for k, values in enumerate([shuffled.reshape(x.shape), x * ~first_row, np.zeros_like(x)]):
            point = guide.point(replaced(inputs, [i], [values]), f"zeros in {name}")
            if point is None or not point.is_finite:
                break
            if k and not point.has_finite_gradients:
                yield point
            elif Search(point, guide.accuracy).dispute:
                guide.refused.append(i)
                break


def _may_vary(x: Array) -> bool:
    """Offsets, as of a sparse matrix's rows, are trusted by the compiled code that reads them."""
    flat = x.ravel()
    return x.size > 1 and (x.dtype == bool or flat[0] != 0 or bool(np.any(flat[1:] < flat[:-1])))
