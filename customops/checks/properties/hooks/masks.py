"""An input that holds logarithms may be masked with -inf, and the gradient stays finite."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.arrays import Array
from ....core.op import domains
from ...findings import Finding
from ...guidance.guide import Guide
from ...inputs.points import Point
from ...measures import is_floating, largest, replaced, widened
from ...subjects.failures import Failure
from ...trial import Trial
from ..gradients import check_gradients

_ABOUT_INFINITY = {"inf", "isinf", "isneginf", "isfinite"}


def check_masks(trial: Trial, guide: Guide) -> None:
    real = [i for i, domain in guide.free.items() if domain == domains.real]
    if guide.accuracy.declared or not guide.source.is_plain:
        return
    for group in [[i] for i in real] + [real] * (len(real) > 1):
        if not _holds_logarithms(guide, group if not guide.is_elementwise else real):
            continue
        names = " and ".join(map(guide.subject.name, group))
        for label, hidden in _masks(guide.base[group[0]]):
            masks = [np.resize(hidden, guide.base[i].shape) for i in group]
            masked = [
                np.where(m, -np.inf, guide.base[i]) for i, m in zip(group, masks, strict=True)
            ]
            inputs = replaced(guide.base, group, masked)
            if point := guide.point(inputs, f"-inf in {label} of {names}"):
                trial.guided += 1
                trial.checked["masks"] = None
                if not trial.apply(check_masked, [point]) and point.is_finite:
                    check_gradients(trial, [point] * point.has_finite_gradients)
            if trial.findings:
                return


def check_masked(trial: Trial, point: Point) -> Iterator[Finding]:
    """An output that is -inf gets a cotangent of zero."""
    outputs = [y for y in point.outputs if is_floating(y)]
    if not point.pulls or any(np.any(np.isnan(y) | (y == np.inf)) for y in outputs):
        return
    if not any(np.isneginf(x).any() for x in point.inputs if x.dtype.kind == "f"):
        return
    expects = bool(trial.source.forward_names & _ABOUT_INFINITY)
    is_void = not any(np.isfinite(y).any() for y in outputs)
    for i in point.wanted:
        broken = np.any([~np.isfinite(gradients[i]) for _, gradients in point.pulls], axis=0)
        if not broken.any():
            continue
        what = f"{point.subject.gradient_name(i)} is not finite"
        if (
            point.is_finite
            or expects
            or (not is_void and np.isfinite(point.inputs[i][broken]).any())
        ):
            message = f"{what} where -inf masks an element, although forward takes that mask."
            yield Finding("non_finite", message)
            return
        trial.note(f"{what} where a mask of -inf leaves an output at -inf", point.case)


def _masks(x: Array) -> Iterator[tuple[str, Array]]:
    if x.size > 1:
        place = np.broadcast_to(np.arange(x.shape[-1]), x.shape)
        yield "the first elements", place < max(x.shape[-1] // 2, 1)
        yield "the last element", place == x.shape[-1] - 1
        yield "all elements but one", place != x.shape[-1] // 2
    if x.ndim > 1:
        yield "a whole row", np.arange(x.size).reshape(x.shape) < x.shape[-1]
    yield "all elements", np.ones(x.shape, bool)


def _holds_logarithms(guide: Guide, group: list[int]) -> bool:
    """Whether the op shifts with these inputs, and an element far below the rest drops out.

    Softmax, logsumexp and max do both. An op that tests for infinity need not shift.
    """

    def outputs(shift: float, first: float = 0.0) -> Array:
        moved = [guide.base[i] + shift for i in group]
        moved[0] = moved[0] + first * (np.arange(moved[0].size) == 0).reshape(moved[0].shape)
        values = [np.asarray(x, guide.base[i].dtype) for i, x in zip(group, moved, strict=True)]
        with guide.bounded():
            found = guide.subject.value(replaced(guide.base, group, values))
        return np.concatenate([widened(y).ravel() for y in found if is_floating(y)])

    try:
        far, farther = outputs(0, -300), outputs(0, -600)
        settled = np.isclose(far, farther, 1e-9, 1e-9)
        drops_out = np.all(settled | np.isclose(farther - far, -300)) and settled.any()
        if guide.source.forward_names & _ABOUT_INFINITY:
            return bool(drops_out)
        low, middle, high = outputs(-3), outputs(0), outputs(3)
        is_even = np.allclose(far, outputs(0, 300), 1e-4, 1e-6)  # as a kernel of distances is
        bend = largest(low + high - 2 * middle)
    except (Failure, ValueError):  # the outputs' sizes may depend on the values
        return False
    return bool(
        drops_out and not is_even and bend <= 1e3 * guide.start.unit * (largest(middle) + 3)
    )
