"""Every check, in the order in which they run: where it looks, and what it needs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..findings import Premise
from ..guidance.guide import Guide
from ..inputs.points import Point, of_kind
from ..properties.execution import choose_judged, note_allowed_writes
from ..properties.forward_mode import check_jvp
from ..properties.frameworks.accumulation import check_accumulation
from ..properties.frameworks.modes import check_modes
from ..properties.frameworks.reference import check_reference
from ..properties.frameworks.widening import check_against_twin, find_twins, measure_precision
from ..properties.gradients import check_gradients
from ..properties.hooks.attributes import advise_on_attributes
from ..properties.hooks.batching import check_batch_hook, check_rows, check_stacked
from ..properties.hooks.bridges import check_bridges
from ..properties.hooks.guided import (
    check_ends,
    check_long_axes,
    check_special_points,
    check_thresholds,
    guided,
    note_unreached_lines,
)
from ..properties.hooks.inference import advise_on_mixed_dtypes, check_inference
from ..properties.hooks.magnitudes import check_given_magnitudes, check_magnitudes
from ..properties.hooks.masks import check_masked, check_masks
from ..properties.hooks.missing import check_beside_missing, check_missing_values
from ..properties.hooks.serialization import check_serialization
from ..properties.hooks.symmetry import check_symmetry
from ..properties.hooks.threads import check_threads
from ..properties.kinks import check_kinks
from ..properties.large_steps import check_large_steps
from ..properties.layouts import check_layouts
from ..properties.linearity import check_linearity
from ..properties.precision import check_precision
from ..properties.purity import check_purity
from ..properties.second_order import check_second_order
from ..properties.selection import check_selection
from ..subjects.frameworks.base import dtypes_of, native
from ..subjects.subject import Can
from ..trial import PointCheck, Trial


class Check(NamedTuple):
    """A row of the table. It runs if the subject is able and the premise holds."""

    name: str
    run: Callable[[Trial, Sequence[Point]], object]
    points: Callable[[Trial], Sequence[Point]]
    needs: Can = Can(0)
    assumes: Premise = Premise.REPEATABLE
    urgency: int = 2
    """When time is short, the rows run in this order."""
    thorough: bool = False
    """Whether it waits for the last round then, as the rows that make their own inputs do."""
    overhead: Callable[[], float] = float
    """The seconds that it may take at a stretch, beside the calls of the subject."""
    is_asked: Callable[[Trial], object] = bool


def _each(check: PointCheck) -> Callable[[Trial, Sequence[Point]], object]:
    """Run a check of one point until it fails, and shrink the inputs at which it does."""
    return lambda trial, points: trial.apply(check, points)


def _against_jax(trial: Trial, points: Sequence[Point]) -> None:
    from ..properties.hooks import jax_oracle  # which loads JAX

    jax_oracle.check_against_jax(trial, points)


def _jax_seconds() -> float:
    return 0.3 if "jax" in sys.modules else 2.0


def _ordinary(count: int) -> Callable[[Trial], list[Point]]:
    return lambda trial: _several(of_kind(trial.judged, "ordinary"), count)


def _sound(trial: Trial) -> list[Point]:
    return trial.sound


def _judged(trial: Trial) -> list[Point]:
    return trial.judged


def _first(trial: Trial) -> list[Point]:
    return of_kind(trial.judged, "ordinary")[:1]


def _for_purity(trial: Trial) -> list[Point]:
    ordinary, extreme = (of_kind(trial.sound, kind) for kind in ("ordinary", "extreme"))
    return _several(ordinary, 4) + _several(extreme, 1)


def _for_layouts(trial: Trial) -> list[Point]:
    """C code is often called only for one dtype, so the layouts of each are tried."""
    narrow = [] if trial.given else _several(of_kind(trial.narrow, "ordinary"), 2)[1::2]
    return _ordinary(3)(trial) + narrow


def _largest(trial: Trial) -> list[Point]:
    """For each dtype, the point with the most outputs."""
    points = of_kind(trial.judged, "ordinary", "edge")
    points.sort(key=lambda point: sum(y.size for y in point.outputs))
    return list({dtypes_of(point.inputs): point for point in points}.values())


def _every_shape(trial: Trial) -> list[Point]:
    forward_only = [point for point in trial.points if point not in trial.sound]
    return _distinct(of_kind(trial.judged + forward_only, "ordinary", "edge"))


def _for_differences(trial: Trial) -> list[Point]:
    return [
        p
        for p in trial.judged
        if not p.precision.half and not trial.referenced >= {*p.wanted} > set()
    ]


def _for_large_steps(trial: Trial) -> list[Point]:
    """An op gets them where it has no wider dtype. Half precision has no other differences."""
    if Can.RUN_NATIVELY not in trial.subject.can:
        return [
            p for p in _ordinary(2)(trial) if p.precision.narrow and Can.RUN_HOOKS in p.subject.can
        ]
    usual = _ordinary(3)(trial)
    return usual + [point for point in trial.judged if point.precision.half and point not in usual]


def _has_reference(trial: Trial) -> bool:
    return native(trial.subject).reference is not None


def _starts(trial: Trial) -> list[Point]:
    """Where guided inputs may start: at ordinary values, or at an example with several elements."""
    ordinary = of_kind(trial.judged, "ordinary")
    return sorted(ordinary, key=lambda p: (not p.case.sets_scale, not p.is_finite, p.case.size < 6))


def _for_kinks(trial: Trial) -> list[Point]:
    """Generated values meet a kink only by design, as ties or along an axis too short to vary."""
    return [
        point
        for point in trial.judged
        if point.case.kind == "special" or not (point.case.generated and point.has_finite_gradients)
    ]


def _for_threads(trial: Trial) -> list[Point]:
    return [point for point in _first(trial) if not point.case.is_large]


def _is_given(trial: Trial) -> bool:
    return trial.given is not None


def _guided(name: str, check: Callable[[Trial, Guide], None]) -> Check:
    return Check(
        name,
        guided(check),
        _starts,
        _WATCH,
        _GRADIENTS,
        thorough=True,
        is_asked=lambda trial: not trial.given,
    )


def _for_second_order(trial: Trial) -> list[Point]:
    return _ordinary(3)(trial) + [point for point in trial.judged if point.case.second_order]


def _for_derived_jvp(trial: Trial) -> list[Point]:
    """The check of second derivatives covers it, as the derivative by the cotangent."""
    return [] if trial.checked.keys() & {"jvp", "second derivatives"} else _ordinary(1)(trial)


def _for_bridges(trial: Trial) -> list[Point]:
    return _several(of_kind(trial.points, "ordinary"), 1)


def _wants_bridges(trial: Trial) -> bool:
    return trial.options.bridges


def _allows_writes(trial: Trial) -> bool:
    return "mutation" in trial.options.allow


def _distinct(points: Sequence[Point]) -> list[Point]:
    """The first point of each combination of shapes and dtypes."""
    first: dict[Any, Point] = {}
    for point in points:
        first.setdefault(tuple((x.shape, x.dtype) for x in point.inputs), point)
    return list(first.values())


def _several(points: Sequence[Point], count: int) -> list[Point]:
    """For each dtype, up to `count` points of different shapes: the first, and others far apart."""
    groups: dict[Any, list[Point]] = {}
    for point in _distinct(points):
        groups.setdefault(tuple(x.dtype for x in point.inputs), []).append(point)
    return [
        group[k]
        for group in groups.values()
        for k in dict.fromkeys(np.linspace(0, len(group) - 1, count).round().astype(int))
    ]


_NOTHING, _, _VALUES, _GRADIENTS, _FLAWLESS = Premise
_NATIVE = Can.RUN_NATIVELY
_WATCH = Can.GUIDE | Can.BE_DIFFERENCED
_LAST: dict[str, Any] = {"thorough": True, "overhead": _jax_seconds}

# Frameworks come last, since a hook may keep one of their tracers.
TABLE = (
    Check("infer_outputs", _each(check_inference), lambda t: t.points, Can.RUN_HOOKS, _NOTHING, 0),
    Check("writes", note_allowed_writes, lambda t: t.sound, is_asked=_allows_writes),
    Check("working precision", measure_precision, lambda t: t.sound, _NATIVE, urgency=0),
    Check("purity", _each(check_purity), _for_purity, urgency=0),
    Check("double precision", choose_judged, lambda t: t.sound, urgency=0),
    Check("linearity", _each(check_linearity), _ordinary(2), urgency=1),
    Check("needs_grad", _each(check_selection), _ordinary(3), Can.SELECT),
    Check("memory layouts", _each(check_layouts), _for_layouts, Can.TAKE_VIEWS),
    Check("accumulation", _each(check_accumulation), _largest, _NATIVE),
    Check(
        "reference",
        check_reference,
        lambda t: t.sound,
        _NATIVE,
        _VALUES,
        0,
        is_asked=_has_reference,
    ),
    Check("wider dtypes", find_twins, lambda t: t.judged, _NATIVE | Can.BE_DIFFERENCED, _VALUES, 1),
    Check("serialization", _each(check_serialization), _ordinary(1), Can.RUN_HOOKS),
    Check("batching", check_rows, _every_shape, Can.TAKE_BATCHES, _VALUES, 1),
    Check("stacked examples", check_stacked, _ordinary(2), Can.TAKE_BATCHES, _FLAWLESS),
    Check("finite differences", check_gradients, _for_differences, Can.BE_DIFFERENCED, _VALUES, 1),
    Check(
        "large steps", _each(check_large_steps), _for_large_steps, Can.BE_DIFFERENCED, _GRADIENTS, 1
    ),
    Check("narrow dtypes", _each(check_against_twin), lambda t: list(t.twins), _NATIVE, _GRADIENTS),
    Check("kinks", _each(check_kinks), _for_kinks, Can.BE_DIFFERENCED, _GRADIENTS),
    Check("both triangles", _each(check_symmetry), _first, _WATCH, _GRADIENTS),
    _guided("domain ends", check_ends),
    _guided("special points", check_special_points),
    _guided("thresholds", check_thresholds),
    _guided("masks", check_masks),
    Check("masks", _each(check_masked), _judged, _WATCH, _GRADIENTS, is_asked=_is_given),
    _guided("missing values", check_missing_values),
    Check(
        "missing values",
        _each(check_beside_missing),
        _judged,
        _WATCH,
        _GRADIENTS,
        is_asked=_is_given,
    ),
    _guided("magnitudes", check_magnitudes),
    Check("magnitudes", check_given_magnitudes, _sound, _WATCH, _GRADIENTS, is_asked=_is_given),
    _guided("long axes", check_long_axes),
    Check("narrow dtypes", _each(check_precision), lambda t: t.narrow, Can.NARROW, _GRADIENTS),
    Check("batch", _each(check_batch_hook), _ordinary(3), Can.BATCH_BY_RULE, _GRADIENTS),
    Check("jvp", _each(check_jvp), lambda t: t.judged, Can.PUSH_BY_RULE, _GRADIENTS),
    Check("second derivatives", check_second_order, _for_second_order, Can.NEST, _FLAWLESS),
    Check("derived jvp", _each(check_jvp), _for_derived_jvp, Can.PUSH, _FLAWLESS),
    Check(
        "modes",
        check_modes,
        _for_bridges,
        _NATIVE,
        _FLAWLESS,
        is_asked=lambda t: t.options.under or t.options.bridges,
        thorough=True,
    ),
    Check("mixed dtypes", advise_on_mixed_dtypes, _first, Can.RUN_HOOKS, _GRADIENTS),
    Check("attributes", advise_on_attributes, _first, Can.VARY_ATTRIBUTES, _FLAWLESS),
    Check("threads", _each(check_threads), _for_threads, Can.TAKE_THREADS, _FLAWLESS),
    Check("lines", note_unreached_lines, _sound, Can.GUIDE, _FLAWLESS, thorough=True),
    Check(
        "reference",
        _against_jax,
        lambda t: t.judged,
        Can.RUN_REFERENCE,
        _NOTHING,
        overhead=_jax_seconds,
    ),
    Check("JAX", _against_jax, lambda t: t.judged, Can.RUN_ON_JAX, _FLAWLESS, **_LAST),
    Check(
        "bridges",
        check_bridges,
        _for_bridges,
        Can.RUN_HOOKS,
        _FLAWLESS,
        is_asked=_wants_bridges,
        **_LAST,
    ),
)
