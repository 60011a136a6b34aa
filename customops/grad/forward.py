"""Forward mode: each value travels with its tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, read_only
from ..core.calling import rules
from ..core.calling.call import bind
from ..core.calling.context import Context, floating_outputs, output_specs, rows_in
from ..core.calling.hooks import as_tuple, row_contexts
from ..core.calling.rules import Derivatives
from ..core.errors import InputError, NotDifferentiableError
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import Spec
from ..core.tracing.tensor import Tensor, as_value, full
from ..core.tracing.traces import Trace
from ..core.trees import Tree
from . import boundary, derivatives
from .debugging import Fault, Site, first_not_finite, is_finite, is_on
from .recording import comparisons, tape
from .recording.liveness import shows_everything

__all__ = ["jvp"]

Tangent = Array | NotDifferentiableError | None
"""None is zero. An error stands for a tangent that does not exist, and is raised only if it
reaches the result: as in reverse mode, a value that nothing depends on needs no derivative."""

TRANSPOSE_AT = 2.0**-14
"""Any cotangent would do for a linear rule. A small one that is not zero also suits the rules that
mask zero cotangents, and those that clip large ones."""


class Dual(Tensor):
    """A floating value and its tangent."""

    fault: Fault | None = None
    """Where it began that the tangent is not finite."""

    def __init__(self, trace: Duals, value: Array, tangent: Tangent) -> None:
        self._trace, self._value, self.tangent = trace, value, tangent


class Duals(Trace):
    """Pushes tangents through each call as it is made."""

    differentiates = True
    watches = False
    """Whether it follows tangents that are not finite, for a warning."""
    compared = False

    def wrap(self, value: Array, tangent: Tangent) -> Array:
        return value if tangent is None else Dual(self, value, read_only(tangent))

    def tangent(self, value: Array) -> Array | None:
        """The tangent of a result. Raises if it does not exist."""
        tangent = value.tangent if self.owns(value) else None
        if isinstance(tangent, NotDifferentiableError):
            raise tangent
        return tangent

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()
        if settings_of(op).composite and (result := op.expand(*inputs)) is not None:  # type: ignore[attr-defined]
            return result
        given = [x.tangent if self.owns(x) else None for x in inputs]
        values = [self.unwrapped(x) for x in inputs]
        linear = settings_of(op).traits.linear
        if linear and not any(isinstance(t, NotDifferentiableError) for t in given):
            value = read_only(bind(op, values))
            output = self.wrap(value, as_value(_applied(op, linear, values, given)))
            if self.watches:
                self._follow(op, inputs, [output])
            return output
        result, ctx = derivatives.record(op, values, tuple([t is not None for t in given]))
        tangents = _tangents(op, ctx, given, floating_outputs(ctx))
        outputs = tuple(map(self.wrap, as_tuple(result), tangents))
        if self.watches and not any(floating_outputs(ctx)):
            self.compared |= comparisons.decides(self, inputs, result)
        elif self.watches:
            self._follow(op, inputs, outputs)
        return outputs if type(result) is tuple else outputs[0]

    def _follow(self, op: UserFunction, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        for y in filter(self.owns, outputs):
            value, tangent = first_not_finite([y._value]), first_not_finite([y.tangent])
            if value is None and tangent is None:
                continue
            y.fault = next((x.fault for x in inputs if self.owns(x) and x.fault), None)
            given = [*inputs, *(x.tangent for x in inputs if self.owns(x))]
            if y.fault is None and first_not_finite(given) is None:
                site = Site.here(inputs) if is_on() else None
                what, found = ("derivative", tangent) if value is None else ("value", value)
                y.fault = Fault(op, what, found, site)


def _applied(op: UserFunction, linear: str, values: list[Array], tangents: list[Any]) -> Array:
    """The tangent of a linear op. A Dual always has one, so at least one is not None."""
    if linear == "each":
        terms = [
            bind(op, [*values[:i], t, *values[i + 1 :]])
            for i, t in enumerate(tangents)
            if t is not None
        ]
        return sum(terms[1:], terms[0])
    pairs = zip(values, tangents, strict=True)
    return bind(op, [full(Spec.of(x), 0) if t is None else t for x, t in pairs])


def _tangents(
    op: UserFunction, ctx: Context, given: list[Tangent], wanted: tuple[bool, ...]
) -> Sequence[Tangent]:
    missing = next((t for t in given if isinstance(t, NotDifferentiableError)), None)
    if missing is None and any(wanted):
        try:
            return push(op, ctx, given, wanted)
        except NotDifferentiableError as error:
            missing = error
        if sum(wanted) > 1:  # some outputs may have a derivative although others have none
            alone = [tuple(w and i == j for j, w in enumerate(wanted)) for i in range(len(wanted))]
            return [_tangents(op, ctx, given, only)[i] for i, only in enumerate(alone)]
    return [missing if want else None for want in wanted]


def push(
    op: UserFunction, ctx: Context, tangents: Derivatives, wanted: tuple[bool, ...]
) -> Derivatives:
    """The tangents of a call's `wanted` outputs, from the tangents of its inputs."""
    if derivatives.runs_inline(ctx, tangents):
        return push_inline(op, ctx, tangents, wanted)
    return derivatives.as_op("pushforward", op, ctx, tangents, wanted)


def push_inline(
    op: UserFunction, ctx: Context, tangents: Derivatives, wanted: tuple[bool, ...]
) -> Derivatives:
    rules.check_differentiable(op, ctx.needs_grad)
    if rows := rows_in(ctx):
        calls = zip(row_contexts(ctx, rows), rows.split_inputs(tangents), strict=True)
        each = [push(rows.op, *call, wanted) for call in calls]
        return [rows.join([row[i] for row in each]) for i in range(len(wanted))]
    if "jvp" in settings_of(op).hooks:
        return rules.run_jvp(op, ctx, tangents, wanted)
    return transposed(op, ctx, wanted, release=True)(tangents)


def transposed(
    op: UserFunction, ctx: Context, wanted: tuple[bool, ...], release: bool
) -> Callable[[Derivatives], Derivatives]:
    """The jvp as the transpose of `backward`, which is linear. With `release` it serves once."""
    with tape.Tape() as trace:
        pairs = zip(output_specs(ctx), wanted, strict=True)
        cotangents = [trace.watch(full(s, TRANSPOSE_AT)) if want else None for s, want in pairs]
        with np.errstate(all="ignore"):
            gradients = rules.run_backward(op, ctx, cotangents)
    ends = [g.marker() if trace.owns(g) else None for g in gradients]  # type: ignore[union-attr]
    return lambda tangents: trace.sweep(ends, tangents, cotangents, release)


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Evaluate `f(*primals)` and its derivative along `tangents`.

    Returns `(out, tangent)`, or `(out, tangent, aux)`. An integer array's tangent is None.
    """
    boundary.check_callable(f, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise InputError(
            "jvp: primals and tangents must be tuples with an entry for each argument, got "
            f"{type(primals).__name__} and {type(tangents).__name__}. Write jvp(f, (x,), (v,))."
        )
    arguments = Tree(primals)
    values = boundary.values(arguments.leaves, boundary.describing("jvp: primals", arguments))
    describe = boundary.describing("jvp: tangents", arguments)
    leaves = arguments.match(tangents, "jvp: tangents")
    directions = boundary.tangents(leaves, [Spec.of(value) for value in values], describe)

    with Duals() as trace:
        trace.watches = shows_everything([*values, *directions])
        result = f(*boundary.lent(arguments, map(trace.wrap, values, directions)))
        if has_aux:
            result, aux = boundary.split_aux(trace, result, "jvp")
        tree = Tree(result)
        outputs = boundary.values(tree.leaves, boundary.describing("jvp: the result", tree))
    duals = list(filter(trace.owns, outputs))
    if trace.compared and not duals and not hasattr(trace, "warned"):
        comparisons.warn("jvp: an argument")
    if spoilt := [y.fault for y in duals if y.fault and not is_finite(y.tangent)]:
        spoilt[0].report()
    out = tree.rebuild(boundary.results(trace.unwrapped(y) for y in outputs))
    tangent = tree.rebuild(boundary.derivatives(map(trace.tangent, outputs), map(Spec.of, outputs)))
    return (out, tangent, aux) if has_aux else (out, tangent)
