"""An op as a subject."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.calling import call, hooks
from ...core.op import domains
from ...core.op.function import UserFunction
from ...core.op.immutable import attributes_of
from ...core.op.settings import settings_of
from ...core.op.signature import Layout
from ...grad import derivatives, forward, vjp
from ..measures import replaced
from .failures import calling
from .subject import Arrays, Call, Can, Cotangents, Needs, Subject, filled


class OpSubject(Subject):
    """An op, with its hooks run as the engine runs them, on arrays in the layout given."""

    reshapes = True
    stands_for_class = False
    """Whether the caller asked about the op's class, and so about any attributes that it takes."""
    in_place: UserFunction | None = None
    """The op as it was given, if `op` is a twin that gets copies of its arguments."""

    def __init__(self, op: UserFunction) -> None:
        self.op, self.settings, self.checks = op, settings_of(op), settings_of(op).checks
        self.title, self.attributes = describe(op), attributes_of(op)
        self.signature = self.settings.signature
        self.made_of_differences = self.settings.differences_rtol is not None
        self.holders = [op, *(cls for cls in type(op).__mro__ if cls not in UserFunction.__mro__)]
        written, surrogate = self.settings.hooks, op.checks.surrogate
        self.can = Can.SELECT | Can.NARROW | Can.PUSH | Can.RUN_HOOKS | Can.GUIDE | Can.TAKE_THREADS
        self.can |= Can.of(
            BE_DIFFERENCED=not surrogate,
            TAKE_VIEWS=not op.copy_arguments,
            PUSH_BY_RULE="jvp" in written,
            NEST=op.checks.order != 1,
            TAKE_BATCHES=self.signature is not None and not self.settings.loops,
            BATCH_BY_RULE="batch" in written,
            VARY_ATTRIBUTES="variants" not in written and not surrogate,
            RUN_ON_JAX="reference" not in written and not surrogate,
            RUN_REFERENCE="reference" in written,
        )

    def allow(self, causes: Iterable[str]) -> None:
        """An op that may write to its arguments gets copies, as if it set `copy_arguments`."""
        super().allow(causes)
        if "mutation" in self.allowed and not self.settings.copies:
            self.in_place, self.op = self.op, object.__new__(type(self.op))
            self.settings = copy.copy(self.settings)
            self.settings.copies, self.settings.plain_backward = True, False
            vars(self.op).update(vars(self.in_place), __settings__=self.settings)
            self.can &= ~Can.TAKE_VIEWS

    def widens(self, inputs: Arrays) -> bool:
        declared = {np.dtype(name).kind for name in self.checks.dtypes}
        is_complex = "c" in declared and any(x.dtype.kind == "c" for x in inputs)
        return ("complex128" if is_complex else "float64") in self.checks.dtypes

    def name(self, index: int) -> str:
        extra = index - len(self.settings.names)
        return repr(self.settings.name(index) + (f"[{extra}]" if extra >= 0 else ""))

    def domain(self, index: int) -> domains.Domain:
        return self.settings.domain(index)

    def needs(self, inputs: Arrays) -> Needs:
        return self.settings.differentiable(inputs)

    def layout(self, inputs: Arrays) -> Layout | None:
        if self.settings.signature is None:
            return None
        return self.settings.layout(self.op, tuple(x.shape for x in inputs))

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        with calling("forward"):
            return hooks.as_tuple(call.evaluate(self.op, inputs))

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        with calling("forward", input=inputs):
            result, ctx = hooks.recorded_forward(self.op, inputs, needs)
        outputs = hooks.as_tuple(result)

        def pull(cotangents: Cotangents) -> list[Array | None]:
            kept = outputs if self.settings.keeps_outputs else ()
            with calling("backward", input=inputs, cotangent=cotangents, output=kept):
                return filled(derivatives.pull(self.op, ctx, cotangents), inputs, needs)

        def push(tangents: Cotangents, wanted: Needs) -> list[Array | None]:
            with calling("jvp", input=inputs, tangent=tangents):
                return filled(forward.push(self.op, ctx, tangents, wanted), outputs, wanted)

        return Call(outputs, pull, push)

    def run_gradients(self, inputs: Arrays, needs: Needs, cotangents: Cotangents) -> Call:
        wanted = [i for i, needed in enumerate(needs) if needed]
        live = [j for j, g in enumerate(cotangents) if g is not None]

        def outputs_of(*xs: Array) -> tuple[Array, ...]:
            return hooks.as_tuple(self.op(*replaced(inputs, wanted, xs)))

        def gradients(*values: Array) -> tuple[Array, ...]:
            _, pullback = vjp(outputs_of, *values[: len(wanted)])
            return pullback(tuple(replaced(cotangents, live, values[len(wanted) :])))

        values = [*(inputs[i] for i in wanted), *(cotangents[j] for j in live)]
        return differentiated(gradients, values, *["backward, when it is differentiated,"] * 2)


def differentiated(f: Callable[..., Any], inputs: Arrays, forward: str, backward: str) -> Call:
    """A call of a function that is built from ops. The last two say what raised, if one does."""
    with calling(forward):
        outputs, pullback = vjp(f, *inputs)

    def pull(cotangents: Cotangents) -> list[Array | None]:
        with calling(backward):
            return filled(pullback(tuple(cotangents)), inputs, [True] * len(inputs))

    return Call(outputs, pull)


def describe(op: UserFunction) -> str:
    """An op with its attributes, on one short line."""
    short = reprlib.Repr()
    short.maxother = short.maxstring = 48
    listed = ", ".join(f"{name}={short.repr(value)}" for name, value in attributes_of(op).items())
    return " ".join(f"{type(op).__name__}({listed})".split())


def op_of(subject: Subject) -> UserFunction:
    """The op behind a subject that can run hooks."""
    assert isinstance(subject, OpSubject)
    return subject.op
