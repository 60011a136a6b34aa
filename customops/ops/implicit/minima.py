"""A minimizer, differentiated as the root of the conditions that hold at it.

They are that the gradient of f is a combination of the gradients of the active constraints, and
that those constraints hold with equality. The weights of the combination are further unknowns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import customops as co
from customops import Array

from ..common.values import floating, holds_tensor, known, stacked
from .callbacks import Callback, Function, Refused, joined
from .roots import at_root

_TOLERANCE = 1e-3
"""How far from a minimum, relative to its size, a solver may stop. Near it f is flat."""
_TOUCHING = 1e-4
"""The distance, relative to the size of x, within which a constraint is active."""


class Constraint(NamedTuple):
    """low <= function(x) <= high."""

    function: Callback
    low: Any
    high: Any


def _in_box(gradient: Function, x: Array, start: Any, low: Array, high: Array) -> Array:
    """Where x has no value yet, masks pick each entry's equation.

    An entry that touches a bound without being held back gets none, so its derivative raises.
    """
    point, below, above, start = co.stop_gradient((x, low, high, floating(stacked(start))))
    reach = _TOUCHING * np.maximum(np.max(np.abs(point)), np.minimum(np.max(np.abs(start)), 1))
    at_low = point - below <= reach
    at_high = ~at_low & (above - point <= reach)
    inward = at_low.astype(point.dtype) - at_high
    slope, pullback = co.vjp(gradient, point)
    slope, curvature = co.stop_gradient((slope, pullback(inward)[0]))
    firm = (inward * slope > 2 * reach * np.abs(curvature)) | (below == above)
    bound = np.where(at_low, low, np.where(at_high, high, 0))

    def conditions(x: Array) -> Array:
        return np.where(at_low | at_high, firm * (x - bound), gradient(x))

    return at_root(conditions, x, start, _TOLERANCE)


def at_minimum(
    f: Function,
    x: Array,
    start: Any,
    box: tuple[Array, Array] | None = None,
    constraints: Sequence[Constraint] = (),
) -> Array:
    """The constant vector `x`, with the derivative that it has as a minimizer of `f`."""
    gradient = co.grad(lambda x: floating(f(x)))
    if box is None and not constraints:
        return at_root(gradient, x, start, _TOLERANCE)
    if box and not constraints and holds_tensor(co.stop_gradient(x)):
        return _in_box(gradient, x, start, *box)
    x = known(x, "Which bounds and constraints of a minimum are active")
    reach = _TOUCHING * np.abs(x).max(initial=min(np.abs(known(start, "The start")).max(), 1))
    sides = [(Constraint(Callback(lambda x: x), *box), np.ones(x.size))] if box else []
    for constraint in constraints:
        rows = co.jacobian(lambda x, c=constraint: stacked(c.function.traced(x)).ravel())(x)
        sides.append((constraint, np.linalg.norm(co.stop_gradient(rows), axis=1)))
    active, inequalities = [], []
    for (function, low, high), lengths in sides:
        values, ends = (
            np.ravel(function(x)),
            [co.broadcast_to(stacked(end), lengths.shape) for end in (low, high)],
        )
        below, above = known(ends, "Which bounds and constraints of a minimum are active")
        at_low = (values - below <= reach * lengths) | (below == above)
        for end, sign, touched in (
            (ends[0], 1, at_low),
            (ends[1], -1, ~at_low & (above - values <= reach * lengths)),
        ):
            active.append((function.traced, end, sign, np.flatnonzero(touched)))
            inequalities += (below != above)[touched].tolist()
    if not inequalities:
        return at_root(gradient, x, start, _TOLERANCE)

    def slack(x: Array) -> Array:
        return joined(
            [sign * (stacked(c(x)).ravel()[at] - end[at]) for c, end, sign, at in active if len(at)]
        )

    normals = co.stop_gradient(co.jacobian(slack)(x))
    lengths = np.linalg.norm(normals, axis=1)
    normals = normals / lengths[:, None]
    forces = np.linalg.lstsq(normals.T, co.stop_gradient(gradient(x)))[0]
    unit = np.abs(forces).max(initial=0) / (reach / _TOUCHING or 1) or 1  # weights of the size of x

    def conditions(both: tuple[Array, Array]) -> tuple[Array, Array]:
        values, pullback = co.vjp(slack, both[0])
        return gradient(both[0]) - pullback(unit * both[1] / lengths)[0], values

    result = at_root(conditions, (x, forces / unit), start, _TOLERANCE)[0]
    curved = co.stop_gradient(co.vmap(co.vjp(gradient, x)[1])(normals)[0])
    firm = forces > 2 * reach * np.abs(np.sum(curved * normals, 1))
    if np.all(firm | ~np.array(inequalities)):
        return result
    return Refused(
        "a bound or a constraint touches the minimum without holding it back. A small change may "
        "free it or not, so the minimizer has a kink here."
    )(result)
