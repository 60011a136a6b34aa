"""Results do not depend on how inputs and cotangents lie in memory.

Each view here is cut from a buffer so large that C code which ignores strides reads wrong values
and stays inside it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ...core.arrays import Array
from ..findings import Finding
from ..inputs.points import Point
from ..measures import is_floating, same_bits
from ..numerics.rounding import first_difference
from ..subjects.failures import Failure
from ..subjects.frameworks.base import native
from ..subjects.subject import Arrays, Can, Cotangents
from ..trial import Trial


def _strided(x: Array) -> Array:
    view = np.ones((*x.shape, 2), x.dtype)[..., 0]
    view[...] = x
    return view


def _reversed(x: Array) -> Array:
    view = np.flip(np.ones((2, *x.shape), x.dtype)[0, ...])
    view = np.asarray(view)
    view[...] = x
    return view


def _broadcast(x: Array) -> Array:
    return np.broadcast_to(x.copy()[:1], x.shape) if x.ndim and x.size else x


def _constant(x: Array) -> Array:
    """What a sum or a mean sends back: one number, with a stride of 0 along every axis."""
    return np.broadcast_to(x.flatten()[:1].reshape((1,) * x.ndim), x.shape) if x.size else x


def _transposed(x: Array) -> Array:
    return np.array(x.mT, order="C").mT if x.ndim > 2 else x


def _sliced(x: Array) -> Array:
    """Rows stay contiguous and aligned, but lie apart, and the first starts at an offset."""
    if not x.ndim:
        return x
    view = np.ones((*x.shape[:-1], x.shape[-1] + 32), x.dtype)[..., 16:-16]
    view[...] = x
    return view


Layouts = dict[str, Callable[[Array], Array]]

_IN_NUMPY: Layouts = {
    "in Fortran order": lambda x: np.array(x, order="F"),
    "strided": _strided,
    "reversed in memory": _reversed,
    "broadcast": _broadcast,
}
_IN_FRAMEWORKS: Layouts = {
    "transposed": _IN_NUMPY["in Fortran order"],
    "strided": _strided,
    "expanded from one number, with stride 0": _constant,
    "slices of longer rows": _sliced,
    "expanded from one row, with stride 0": _broadcast,
    "transposed in their last two axes": _transposed,
}


def check_layouts(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.is_finite:
        return
    subject, rtol = point.subject, trial.tolerance(point)
    is_native = Can.RUN_NATIVELY in subject.can
    plain = point.results()
    for layout, side, inputs, cotangents in _arrangements(point, is_native):
        expected, arguments = plain, (_contiguous(inputs), _contiguous(cotangents))
        when = f"when the {side} are {layout}"
        if not all(map(_is_same, (*inputs, *cotangents), (*point.inputs, *point.cotangents))):
            try:
                expected = point.results(point.run(arguments[0]), arguments[1])
            except Failure:
                continue
        try:
            got = point.results(point.run(inputs), cotangents)
        except Failure as failure:
            if is_native and failure.cause == "raised":
                trial.note(f"{when}, {failure.headline}")
                continue
            cause = "mutation" if failure.cause == "mutation" else "memory_layout"
            yield Finding(cause, f"{when}, {failure}")
            return
        trial.checked["memory layouts"] = None
        found = first_difference(point, "contiguous arrays", got, expected, rtol, arguments)
        if found and side == "inputs":
            if is_native and native(subject).reads_storage:
                trial.note("it applies as_strided to an input, so its results depend on the layout")
                continue
            if is_native and native(subject).is_random and not same_bits(got[0], expected[0]):
                trial.note("the random numbers that it draws depend on the layout of its inputs")
                continue
            if not point.precision.narrow and point.is_ill_conditioned(rtol, arguments[0]):
                continue
        if found:
            message = f"{found[0]} changes {when}. {subject.words.to_lay_out}"
            yield Finding("memory_layout", message, comparison=found[1])
            return


def _arrangements(point: Point, is_native: bool) -> Iterator[tuple[str, str, Arrays, Cotangents]]:
    """The name of each layout, who gets it, and the inputs and cotangents for that."""
    layouts = list((_IN_FRAMEWORKS if is_native else _IN_NUMPY).items())
    for name, arrange in layouts[: 4 if point.case.is_large else None]:
        inputs: Arrays = point.inputs
        if arrange not in (_broadcast, _constant):
            inputs = tuple(map(arrange, inputs))
        elif point.layout is not None and point.layout.leading:
            # Repeating a row of a core axis could make a matrix singular.
            ranks = zip(inputs, point.layout.input_ranks, strict=True)
            inputs = tuple(arrange(x) if x.ndim > rank else x for x, rank in ranks)
        elif is_native and arrange is _broadcast:
            inputs = tuple(arrange(x) if x.ndim > 1 and is_floating(x) else x for x in inputs)
        if any(x is not y for x, y in zip(inputs, point.inputs, strict=True)):
            yield name, "inputs", inputs, point.cotangents
        cotangents = [None if g is None else arrange(g) for g in point.cotangents]
        if any(g is not h for g, h in zip(cotangents, point.cotangents, strict=True)):
            yield name, f"{point.subject.words.cotangent}s", point.inputs, cotangents


def _is_same(a: Array | None, b: Array | None) -> bool:
    return a is None or same_bits(a, b)


def _contiguous(arrays: Cotangents) -> Cotangents:
    return [None if x is None else np.array(x, order="C") for x in arrays]
