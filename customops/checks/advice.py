"""Notes on uses that an op never promised to serve, but would get silently wrong."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator

import numpy as np

from ..core import domains
from ..core.checks import Checks
from ..core.function import UserFunction
from . import sampling
from .differences import Search
from .measures import is_square, largest
from .points import Direction, Point
from .probes import SAFETY, Accuracy, Probe, Rows
from .subjects import Failure
from .trial import Trial

__all__: list[str] = []

_MOST_ATTRIBUTES = 6


def advise(trial: Trial, point: Point) -> None:
    """Look around an ordinary point at which the gradients are right."""
    if trial.op.checks.surrogate or point.case.is_large or point.unit > 1e-5:
        return
    if point.pulls and point.is_finite:
        for notes in (_on_attributes, _on_complex_inputs, _on_asymmetric_inputs):
            with contextlib.suppress(Failure):
                for text in notes(trial, point):
                    trial.note(text)


def _on_attributes(trial: Trial, point: Point) -> Iterator[str]:
    """A factor that is missing does not show while its attribute is 1, nor a term while it is 0."""
    if "variants" in trial.op._plan.hooks:
        return
    for name, value in list(_float_attributes(trial.op))[:_MOST_ATTRIBUTES]:
        changed = sampling.other_value(value)
        other = trial.with_attribute(point, name, changed)
        if other and other.is_finite and Search(other, Accuracy.of(other, trial.rtol)).dispute:
            yield (
                f"the gradient is right for {name}={value:g}, but wrong for {name}={changed:.3g}. "
                "Write variants(cls) to verify other values of the attributes"
            )


def _float_attributes(op: UserFunction) -> Iterator[tuple[str, float]]:
    """Also those such as `scale: float = 1`."""
    declared = {
        name
        for cls in type(op).__mro__
        for name, annotation in inspect.get_annotations(cls).items()
        if annotation in (float, "float")
    }
    for name, value in op._attributes().items():
        if isinstance(value, float | np.floating) or (type(value) is int and name in declared):
            yield name, float(value)


def _on_complex_inputs(trial: Trial, point: Point) -> Iterator[str]:
    """Only a missing conjugate is told: other ops take complex values by accident, if at all."""
    checks = trial.op.checks
    if checks.dtypes != Checks().dtypes or any(d != domains.real for d in checks.domain.values()):
        return
    if any(x.dtype.kind == "c" for x in point.inputs):
        return
    parts = point.random_direction(point.rng("imaginary parts"))
    inputs = tuple(
        np.asarray(x + 0.2j * parts[i]) if i in parts else x for i, x in enumerate(point.inputs)
    )
    turned = trial.point(point.case._replace(inputs=inputs))
    if not turned.is_finite or not any(y.dtype.kind == "c" for y in turned.outputs):
        return
    direction = turned.random_direction(turned.rng("complex"))
    rows = Rows(turned, trial.accuracy(point), None)
    slopes = rows.central(direction, 1e-6)
    for slope, claim, (cotangents, _) in zip(
        slopes, rows.claims(direction), turned.pulls, strict=True
    ):
        flipped = turned.run().pull([g if g is None else np.asarray(g.conj()) for g in cotangents])
        mended = rows.claim([g if g is None else g.conj() for g in flipped], direction)[0]
        if abs(mended - slope) < 1e-3 * abs(claim - slope):
            yield (
                "forward also takes complex values, and there the gradient lacks a conjugate. If "
                "the op may get any, return g * conj(f'(x)) and add 'complex128' to checks.dtypes"
            )
            return


def _on_asymmetric_inputs(trial: Trial, point: Point) -> Iterator[str]:
    """An op that reads one triangle gives the symmetric gradient on purpose. Others should not."""
    accuracy = trial.accuracy(point)
    for i in point.wanted:
        x = point.inputs[i]
        if not (is_square(x) and sampling.is_symmetric(point.subject.domain(i), x)):
            continue
        rows = Rows(point, accuracy, i)
        v = point.direction(point.rng("triangles"), i)
        upper, lower = np.triu(v, 1), np.tril(v, -1)
        if not (_is_read(rows, {i: upper}) and _is_read(rows, {i: lower})):
            continue
        if largest(Probe(rows, {i: upper - lower}).excess) > 10 * accuracy.slack:
            yield (
                f"forward reads both triangles of {point.subject.name(i)}, but only the "
                "symmetric part of its gradient is right. That is enough while the matrix "
                "moves symmetrically. Otherwise look for a missing transpose"
            )


def _is_read(rows: Rows, direction: Direction) -> bool:
    change = rows.change(direction, 1e-2)
    return bool(np.any(abs(change) > 10 * SAFETY * rows.noise))
