"""`linearize` and `hvp`: one run of a function, for any number of directions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, read_only
from ..core.calling import context
from ..core.calling.context import Context
from ..core.calling.rules import Derivatives
from ..core.errors import InputError
from ..core.op.settings import settings_of
from ..core.tracing.tensor import innermost_trace
from ..core.trees import Tree
from . import boundary, forward
from .debugging import first_not_finite
from .recording.liveness import Slot, slots_of
from .reverse import Recording, grad, vjp

__all__ = ["hvp", "linearize"]


class _Step:
    """One recorded call, as a map from its inputs' tangents to its outputs'."""

    def __init__(self, ctx: Context, sources: Sequence[Slot], outputs: Sequence[Slot]) -> None:
        self.ctx, self.sources, self.outputs = context.completed(ctx), sources, outputs
        """The slots of the inputs, and of those outputs that the result depends on."""
        self.call = ctx, sources, outputs
        self.last_uses: list[Slot] = []
        self._op, self._wanted = context.op_of(ctx), tuple([s is not None for s in outputs])

    @functools.cached_property
    def _transposed(self) -> Callable[[Derivatives], Derivatives]:
        return forward.transposed(self._op, self.ctx, self._wanted, release=False)

    def push(self, tangents: Derivatives) -> Derivatives:
        """As `forward.push`, but a `backward` is traced once for all the directions to come."""
        has_own_way = "jvp" in settings_of(self._op).hooks or settings_of(self._op).loops
        if has_own_way or innermost_trace([*tangents, *context.held_inputs(self.ctx)]):
            return forward.push(self._op, self.ctx, tangents, self._wanted)
        return self._transposed(tangents)


class Linearized:
    """A recording, swept forward."""

    def __init__(self, run: Recording) -> None:
        calls, self._inputs, self._outputs = run.calls()
        self._run, self._steps = run, []
        run.check_dependence()
        used = set(self._outputs) - {None}
        for ctx, sources, outputs in reversed(calls):
            if not used.isdisjoint(slots_of(outputs)):
                step = _Step(ctx, sources, [s if s in used else None for s in slots_of(outputs)])
                step.last_uses = list({*sources} - used - {None})
                used.update(step.last_uses)
                self._steps.append(step)
        self._steps.reverse()

    def __call__(self, directions: Derivatives, warn: bool = True) -> list[Array | None]:
        """The tangent of each result leaf, given that of each argument leaf."""
        results = self._sweep(directions, None)
        if warn and first_not_finite(results) is not None and self._run.is_to_blame(directions):
            origins: dict[Slot, Any] = {}
            with np.errstate(all="ignore"):
                self._sweep(directions, origins)
            if found := [origins[slot] for slot in self._outputs if slot in origins]:
                self._run.report(*found[0])
        return boundary.derivatives(results, self._run.output_specs)

    def _sweep(self, directions: Derivatives, origins: dict[Slot, Any] | None) -> Derivatives:
        """`origins` gets, for each tangent that is not finite, the call at which that began."""
        tangents: dict[Slot, Any] = dict(zip(self._inputs, directions, strict=True))
        tangents[None] = None
        for step in self._steps:
            given = list(map(tangents.get, step.sources))
            if any(tangent is not None for tangent in given):
                for slot, tangent in zip(step.outputs, step.push(given), strict=True):
                    tangents[slot] = read_only(tangent) if slot is not None else None
                    if origins is not None and (bad := first_not_finite([tangent])) is not None:
                        earlier = [origins[s] for s in step.sources if s in origins]
                        origins[slot] = earlier[0] if earlier else (step.call, bad)
            for slot in step.last_uses:
                tangents.pop(slot, None)
        return list(map(tangents.get, self._outputs))


def linearize(f: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Evaluate `f(*args)` once, and return `(out, push)`, or `(out, push, aux)`.

    `push(*tangents)` is the derivative along one tangent for each argument, as `jvp` gives it. It
    may be called many times, and repeats none of the work of `f`.
    """
    boundary.check_callable(f, "linearize")
    arguments = Tree(args)
    run = Recording(
        "linearize", f, arguments, has_aux, boundary.describing("linearize: args", arguments)
    )
    linear = Linearized(run)

    def push(*tangents: Any) -> Any:
        if len(tangents) != len(args):
            raise InputError(
                f"push: expected a tangent for each of {len(args)} arguments, got {len(tangents)}."
            )
        what = "push: tangents"
        leaves, describe = arguments.match(tangents, what), boundary.describing(what, arguments)
        return run.result.rebuild(linear(boundary.tangents(leaves, run.input_specs, describe)))

    return (run.take_value(), push, run.aux) if has_aux else (run.take_value(), push)


def hvp(f: Callable[..., Any], x: Any, *args: Any) -> Callable[[Any], Any]:
    """The function that multiplies a direction by the Hessian of the scalar `f(x, *args)` by `x`.

    `f` and its gradient are evaluated once, here. The Hessian is symmetric, so a product is one
    reverse sweep through the gradient.
    """
    gradient = grad(f)
    pullback = vjp(lambda x: gradient(x, *args), x)[1]
    return lambda direction: pullback(direction)[0]
