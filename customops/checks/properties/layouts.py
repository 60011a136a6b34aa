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
from ..subjects.failures import Failure
from ..subjects.subject import Cotangents
from ..trial import Trial

_ADVICE = "Use np.ascontiguousarray, or set copy_arguments = True."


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


_LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "in Fortran order": lambda x: np.array(x, order="F"),
    "strided": _strided,
    "reversed in memory": _reversed,
    "broadcast": _broadcast,
}


def check_layouts(trial: Trial, point: Point) -> Iterator[Finding]:
    if not point.is_finite:
        return
    rtol = trial.tolerance(point)
    drawn: Cotangents = point.cotangents if point.pulls else ()

    plain = point.results()
    for layout, arrange in _LAYOUTS.items():
        for side in ("inputs", "cotangents")[: 1 + bool(drawn)]:
            inputs, cotangents, expected = point.inputs, drawn, plain
            if side == "cotangents":
                cotangents = [None if g is None else arrange(g) for g in drawn]
            elif arrange is not _broadcast:
                inputs = tuple(map(arrange, inputs))
            elif (layout_ := point.layout) is not None and layout_.leading:
                ranks = zip(inputs, layout_.input_ranks, strict=True)
                inputs = tuple(arrange(x) if x.ndim > rank else x for x, rank in ranks)
            else:
                continue  # repeating a row of a core axis could make a matrix singular
            if arrange is _broadcast:
                try:
                    expected = point.results(
                        point.run(_contiguous(inputs)), _contiguous(cotangents)
                    )
                except Failure:
                    continue
            try:
                got = point.results(point.run(inputs), cotangents)
            except Failure as failure:
                cause = "mutation" if failure.cause == "mutation" else "memory_layout"
                yield Finding(cause, f"when the {side} are {layout}, {failure}")
                return
            trial.checked["memory layouts"] = None
            found = point.difference("contiguous arrays", got, expected, rtol, point.rounding)
            if found and not (side == "inputs" and point.is_ill_conditioned(rtol)):
                message = f"{found[0]} changes when the {side} are {layout}. {_ADVICE}"
                yield Finding("memory_layout", message, comparison=found[1])
                return


def _contiguous(arrays: Cotangents) -> Cotangents:
    return [None if x is None else np.array(x, order="C") for x in arrays]
