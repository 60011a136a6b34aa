"""`vjp`, `grad` and `value_and_grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from ..core.arrays import Array, freeze
from ..core.calling.rules import Derivatives
from ..core.errors import InputError, ShapeError
from ..core.spec import FLOATING, Spec
from ..core.tracing.constants import Constant
from ..core.tracing.memory import array_under, private
from ..core.tracing.tensor import Tensor
from ..core.trees import Tree
from . import boundary, debugging
from .recording import blame, comparisons, tape
from .recording.liveness import Call, Slot, shows_everything

__all__ = ["grad", "value_and_grad", "vjp"]

P = ParamSpec("P")

ArgNums = int | Sequence[int]

_KEPT_BYTES = 1 << 20


class Recording:
    """One run of a function on a tape. Integer arguments are passed as they are."""

    def __init__(
        self,
        transform: str,
        function: Callable[..., Any],
        arguments: Tree,
        has_aux: bool,
        describe: boundary.Describe,
        values: list[Array] | None = None,
    ) -> None:
        self.arguments = arguments
        values = values or boundary.values(arguments.leaves, describe)
        self.input_specs = [Spec.of(value) for value in values]
        self._describe, self._given = describe, values
        with (blame.SitedTape if debugging.is_on() else tape.Tape)() as trace:
            inputs = [
                trace.watch(x if isinstance(x, Tensor) else freeze(x))
                if x.dtype.kind in FLOATING
                else leaf
                for x, leaf in zip(values, arguments.leaves, strict=True)
            ]
            # The sweep needs only the slots.
            self._inputs = [x.marker() if trace.owns(x) else None for x in inputs]
            result = function(*boundary.lent(arguments, inputs))
            del inputs
            self.aux = None
            if has_aux:
                result, self.aux = boundary.split_aux(trace, result, transform)
            self.result = Tree(result)
            name = boundary.describing(f"{transform}: the function's result", self.result)
            outputs = boundary.values(self.result.leaves, name)
        self.result.leaves.clear()
        self._tape = trace
        self._outputs = [y.marker() if trace.owns(y) else None for y in outputs]
        self._values = [trace.unwrapped(y) for y in outputs]
        self.output_specs = [Spec.of(y) for y in outputs]

    def take_value(self) -> Any:
        """The function's result. The recording lets go of it, since a sweep has no use for it."""
        return self.result.rebuild(boundary.results(boundary.drained(self._values)))

    def gradients(
        self, seeds: Derivatives, release: bool = False, masks: Derivatives = ()
    ) -> list[Array | None]:
        """The gradient of each argument leaf, given the cotangent of each result leaf."""
        trace = self._tape
        faults: Sequence[debugging.Fault | None] | None = None
        if trace.compared:
            self.check_dependence()
        sweep = functools.partial(trace.sweep, self._outputs, seeds, self._inputs)
        # A NaN is traced by a second sweep. Keeping the tape for it raises the peak of memory by
        # the gradients' size at most, so only large ones do without.
        if release and self._is_large() and trace.gains_by_release and not debugging.is_on():
            with blame.flagged(trace) as faults:
                gradients = sweep(True, masks)
        else:
            gradients = sweep(False, masks)
        if debugging.first_not_finite(gradients) is not None and self.is_to_blame(seeds):
            pairs = zip(self._inputs, gradients, strict=True)
            ends = [trace.slot_of(x) for x, g in pairs if not debugging.is_finite(g)]
            faults = (
                faults
                if faults is not None
                else [blame.Blame(trace).fault(ends, functools.partial(sweep, False, masks))]
            )
            if faults and faults[0]:
                faults[0].report()
        return boundary.derivatives(boundary.drained(gradients), self.input_specs)

    def _is_large(self) -> bool:
        arrays = map(array_under, self._given)
        return sum([_KEPT_BYTES + 1 if x is None else x.nbytes for x in arrays]) > _KEPT_BYTES

    def is_to_blame(self, directions: Derivatives) -> bool:
        """Whether a derivative that is not finite comes from finite inputs, and is final."""
        given = [*self._given, *directions]
        finite = debugging.first_not_finite(given) is None
        return finite and shows_everything([*given, *self._tape.outer])

    def check_dependence(self) -> None:
        """Warn, once, of an argument that reaches the result through comparisons alone."""
        compared = self._tape.compared
        if compared and not hasattr(self._tape, "warned"):
            calls, (inputs, outputs) = self._tape.outline, self._ends()
            filled = {s for s, x in zip(inputs, self.input_specs, strict=True) if 0 not in x.shape}
            used, matched = comparisons.upstream(calls, outputs), self._tape.matched
            unused = filled - used - {None}
            if unused and (found := unused & comparisons.upstream(calls, compared)):
                comparisons.warn(self._describe(min(map(inputs.index, found))))
            elif matched and (found := comparisons.elements_left_out(calls, inputs, matched, used)):
                comparisons.warn_of_equality(self._describe(min(map(inputs.index, found))))
        compared.clear()

    def report(self, call: Call, derivative: Array) -> None:
        """Tell of a call whose tangent was the first that is not finite."""
        if fault := blame.Blame(self._tape).traced_back(call, derivative):
            fault.report()

    def calls(self) -> tuple[Sequence[Call], list[Slot], list[Slot]]:
        """What was recorded, and the slots of the argument leaves and of the result leaves."""
        return self._tape.calls, *self._ends()

    def _ends(self) -> tuple[list[Slot], list[Slot]]:
        slot_of = self._tape.slot_of
        return list(map(slot_of, self._inputs)), list(map(slot_of, self._outputs))

    @property
    def outer(self) -> list[Tensor]:
        """A Tensor of each enclosing transform that took part."""
        return self._tape.outer


def vjp(f: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Evaluate `f(*args)`, and return `(out, pullback)`, or `(out, pullback, aux)`.

    `pullback(cotangent)` takes a cotangent of `out`'s structure and returns a tuple with the
    gradient of each argument. It may be called many times. An integer array's gradient is None.
    """
    boundary.check_callable(f, "vjp")
    arguments = Tree(args)
    run = Recording("vjp", f, arguments, has_aux, boundary.describing("vjp: args", arguments))

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        what = "pullback: the cotangent"
        leaves = run.result.match(cotangent, what)
        seeds = boundary.directions(leaves, run.output_specs, boundary.describing(what, run.result))
        return arguments.rebuild(run.gradients(seeds))

    return (run.take_value(), pullback, run.aux) if has_aux else (run.take_value(), pullback)


def value_and_grad(
    f: Callable[P, Any], argnums: ArgNums = 0, has_aux: bool = False
) -> Callable[P, Any]:
    """Like `grad`, but the function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return _value_and_grad("value_and_grad", f, argnums, has_aux)


def grad(f: Callable[P, Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the gradient of `f`, whose result must be a real scalar.

    The gradient is by the positional argument `argnums`, an array or nested tuples, lists and
    dicts of arrays; a tuple of argnums gives a tuple of gradients. With `has_aux`, `f` returns
    `(value, aux)` and the new function `(gradient, aux)`.
    """
    both = _value_and_grad("grad", f, argnums, has_aux)

    @boundary.wraps(f, "grad")
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def _value_and_grad(
    transform: str, f: Callable[..., Any], argnums: ArgNums, has_aux: bool
) -> Callable[..., Any]:
    selection = Selection(transform, argnums)

    @boundary.wraps(f, transform)
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        run = selection.record(f, args, kwargs, has_aux)
        value = run.take_value()
        _check_real_scalar(transform, value)
        gradients = run.gradients([np.array(1, value.dtype)], release=True)
        return (value, run.aux) if has_aux else value, selection.rebuild(run, gradients)

    return value_and_gradient


class Selection:
    """The positional arguments that `argnums` picks for differentiation."""

    def __init__(self, transform: str, argnums: ArgNums) -> None:
        self._transform = transform
        self._single = not isinstance(argnums, Sequence)
        self._numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
        if not all(isinstance(n, int | np.integer) and type(n) is not bool for n in self._numbers):
            raise InputError(f"{transform}: argnums must be an int or ints, got {argnums!r}.")

    def record(
        self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], has_aux: bool
    ) -> Recording:
        transform = self._transform
        if not all(-len(args) <= n < len(args) for n in self._numbers):
            raise InputError(
                f"{transform}: argnums is {self._numbers}, but the call has {len(args)} "
                "positional arguments. Pass the differentiated arguments by position."
            )
        chosen = {n % len(args): args[n] for n in self._numbers}
        if len(chosen) < len(self._numbers):
            raise InputError(f"{transform}: argnums {self._numbers} names an argument twice.")
        arguments = Tree(tuple(chosen.values()))

        def describe(index: int) -> str:
            return f"{transform}: args{Tree(chosen).path(index)}"

        values = boundary.values(arguments.leaves, describe)
        for index, value in enumerate(values):
            is_data = index in arguments.in_objects and value.shape  # such as a mesh's indices
            if value.dtype.kind not in FLOATING and not is_data:
                raise InputError(
                    f"{describe(index)} has dtype {value.dtype}, and only floating and complex "
                    "values have derivatives. Convert it (3.0 for 3), or leave it out of argnums."
                )

        def partial(*watched: Any) -> Any:
            given = [x if i in chosen else _constant(f, x) for i, x in enumerate(args)]
            for i, x in zip(chosen, watched, strict=True):
                given[i] = x
            return f(*given, **kwargs)

        return Recording(transform, partial, arguments, has_aux, describe, values)

    def rebuild(self, run: Recording, leaves: Sequence[Any]) -> Any:
        """One value for each leaf of the chosen arguments, in the structure that argnums asks."""
        results = run.arguments.rebuild(leaves)
        return results[0] if self._single else results


def _constant(f: Callable[..., Any], x: Any) -> Any:
    """An argument that is not differentiated. Unedited code may write a derivative to it."""
    if type(x) is np.ndarray and x.dtype.kind in FLOATING and hasattr(f, "__traceable__"):
        return Constant(x.copy("K"))
    return private(x) if isinstance(x, Tensor) else x


def _check_real_scalar(transform: str, value: Any) -> None:
    start = f"{transform}: the function must return a real floating scalar, got"
    if not isinstance(value, np.ndarray | Tensor):
        got = "None" if value is None else f"a {type(value).__name__}"
        raise InputError(f"{start} {got}. To return more than the loss, pass has_aux=True.")
    if value.shape != ():
        raise ShapeError(
            f"{start} shape {value.shape}. Reduce it with np.sum, or use co.jacobian or co.vjp."
        )
    if value.dtype.kind != "f":
        fix = "Take np.real or np.abs of it." if value.dtype.kind == "c" else "It has no gradient."
        raise InputError(f"{start} dtype {value.dtype}. {fix}")
