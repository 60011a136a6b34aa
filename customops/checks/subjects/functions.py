"""A function that is built from ops as a subject, and the calls of ops that it makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.calling import hooks
from ...core.calling.call import bind
from ...core.errors import InputError
from ...core.op import domains
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.tracing.tensor import Tensor
from ...core.tracing.traces import Trace
from ...core.trees import Tree
from ..measures import is_floating, replaced, widened
from .failures import Failure, calling
from .ops import OpSubject, differentiated
from .subject import Arrays, Call, Can, Needs, Subject


class Recorded(NamedTuple):
    op: UserFunction
    inputs: Arrays
    needs: Needs


class CalledOp(OpSubject):
    """An op as a function calls it. Calls that differ only in values need not be `thorough`."""

    def __init__(self, call: Recorded, thorough: bool) -> None:
        super().__init__(call.op)
        self._needs = call.needs
        self.can &= ~(Can.VARY_ATTRIBUTES | Can.RUN_ON_JAX | Can.RUN_REFERENCE | Can.GUIDE)
        if not thorough:
            self.can &= Can.BE_DIFFERENCED | Can.NARROW

    def needs(self, inputs: Arrays) -> Needs:
        return self._needs


class FunctionSubject(Subject):
    """A function of the floating leaves of its arguments."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._f, self._arguments = f, Tree(args)
        leaves = self._arguments.leaves
        if any(isinstance(leaf, Tensor) for leaf in leaves):
            raise InputError("check_function: expected arrays, but got a Tensor.")
        self._places = [
            k
            for k, leaf in enumerate(leaves)
            if isinstance(leaf, float | complex)
            or (hasattr(leaf, "__array__") and is_floating(np.asarray(leaf)))
        ]
        self.inputs = tuple(np.array(leaves[k], order="C") for k in self._places)
        self.title = getattr(f, "__qualname__", type(f).__name__)
        self.symmetric: Sequence[int] = ()
        """The inputs that may only move symmetrically."""

    def domain(self, index: int) -> domains.Domain:
        return domains.symmetric if index in self.symmetric else domains.real

    def name(self, index: int) -> str:
        return f"args{self._arguments.path(self._places[index])}"

    def apply(self, inputs: Arrays) -> tuple[Array, ...]:
        leaves = replaced(self._arguments.leaves, self._places, inputs)
        return tuple(Tree(self._f(*self._arguments.rebuild(leaves))).leaves)

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        # Not on plain arrays, which lack a Tensor's `.at` and which `f` might overwrite.
        with calling("the function"), _Recorder(None) as recorder:
            outputs = self.apply([_Seen(recorder, x) for x in inputs])
            return tuple(np.asarray(recorder.unwrapped(y)) for y in outputs)

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        return differentiated(lambda *xs: self.apply(xs), inputs, "the function", "the gradient")

    def widens(self, inputs: Arrays) -> bool:
        try:
            call = self.run([widened(x) for x in inputs], ())
            call.pull(
                [np.ones_like(y) if is_floating(np.asarray(y)) else None for y in call.outputs]
            )
        except Failure:
            return False
        return True

    def calls(self, inputs: Arrays) -> list[Recorded]:
        """Every call of an op that depends on the arguments, as far as the function runs."""
        calls: list[Recorded] = []
        try:
            with calling("the function"), _Recorder(calls) as recorder:
                self.apply([_Seen(recorder, x.copy()) for x in inputs])
        except Failure:
            pass  # the comparison reports it
        return calls


class _Seen(Tensor):
    """A floating value that depends on the function's arguments."""

    def __init__(self, trace: _Recorder, value: Array) -> None:
        self._trace, self._value = trace, value


class _Recorder(Trace):
    """Follows the same values as a tape does, and lists the calls that they take part in."""

    differentiates = True

    def __init__(self, calls: list[Recorded] | None) -> None:
        super().__init__()
        self._calls = calls

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()
        values = [self.unwrapped(x) for x in inputs]
        if self._calls is not None and (op.checks.surrogate or not settings_of(op).composite):
            self._calls.append(
                Recorded(op, [x.copy() for x in values], tuple(map(self.owns, inputs)))
            )
        if settings_of(op).composite:
            return op.expand(*inputs)  # type: ignore[attr-defined]
        result = bind(op, values)
        outputs = tuple(_Seen(self, y) if is_floating(y) else y for y in hooks.as_tuple(result))
        return outputs if type(result) is tuple else outputs[0]
