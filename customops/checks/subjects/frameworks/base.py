"""What the subjects of all frameworks share."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import random
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from ....core.arrays import Array
from ....core.errors import HookError
from ....core.op import domains
from ....core.op.function import UserFunction
from ...measures import is_floating
from ...tolerances import Precision
from ..failures import Failure
from ..subject import Arrays, Call, Can, Needs, Subject

MODES = ("compile", "vmap", "autocast")
"""The transformations under which a function can be asked to give the same results."""


class DeviceLost(Exception):
    """A kernel has left its device unusable for the rest of the process."""


class NativeSubject(Subject):
    """A function of a framework's arrays. Its inputs are all the arrays that it is given.

    Each call gets private copies of them on their own devices, and the same random state.
    """

    package: ClassVar[str]
    """The name of the framework's module."""
    inputs: tuple[Array, ...]
    """The values that were given, on the host."""
    names: list[str]
    judged: Needs
    arguments: int
    """How many of the inputs are arguments. The rest are a module's parameters and buffers."""
    reference: Any = None
    mode = ""
    """One of `MODES`, if it runs under any."""
    wrapper: UserFunction | None = None
    is_random = False
    """Whether it has drawn random numbers, which may depend on the inputs' dtype and layout."""
    reads_storage = False
    """Whether it openly addresses its inputs' memory, which gives their layout a meaning."""
    is_used = False
    """Whether it is called for its results, and not to be verified."""
    is_witness = False
    """Whether it is a reference, whose gradient for an input that it never uses is unknown."""

    def __init__(self, f: Any, seed: int) -> None:
        self.f, self.title = f, title_of(f)
        self.can = Can.BE_DIFFERENCED | Can.SELECT | Can.PUSH_BY_RULE | Can.NEST | Can.RUN_NATIVELY
        self.holders = [h for h in (f, type(f), getattr(f, "__self__", None)) if _is_own(h)]
        self.holders += [types.SimpleNamespace(function=f)]
        self.remarks: dict[str, None] = {}
        """Notes on what it declared or refused while it ran."""
        self.domains: dict[int, domains.Domain] = {}
        self.precisions: dict[tuple[Any, ...], Precision] = {}
        """For some combinations of dtypes, the precision that it was found to work in."""
        self._random_states = [
            (
                random.Random(seed + k).getstate(),
                np.random.RandomState(seed % 2**31 + k).get_state(),
            )
            for k in range(2)
        ]

    def name(self, index: int) -> str:
        return repr(self.names[index])

    def needs(self, inputs: Arrays) -> Needs:
        return tuple(j and is_floating(x) for j, x in zip(self.judged, inputs, strict=True))

    def domain(self, index: int) -> domains.Domain:
        return self.domains.get(index, domains.real)

    def precision(self, inputs: Arrays, outputs: Arrays) -> Precision:
        return self.precisions.get(dtypes_of(inputs)) or super().precision(inputs, outputs)

    def declare(self, op: UserFunction, reference: Any) -> None:
        """Take over what an op that wraps the function says about it."""
        self.title, self.checks, self.reference = type(op).__name__, op.checks, reference
        self.wrapper = op
        for i, name in enumerate(self.names):
            if domain := op.checks.domain.get(name) or op.checks.domain.get(identifier(name)):
                self.domains[i] = domain
        self.can &= ~Can.of(BE_DIFFERENCED=op.checks.surrogate, NEST=op.checks.order == 1)

    def use(self, needs: Needs) -> Call:
        """A call on the given inputs for use, with fresh random numbers and plain exceptions."""
        self.is_used = True
        self.allow(["mutation"])
        needs = (*needs, *[False] * (len(self.inputs) - len(needs)))
        call = _plainly(self.run, self.inputs, needs)
        return call._replace(pull=functools.partial(_plainly, call.pull))

    def as_witness(self, reference: Any) -> NativeSubject:
        """Another function of the same framework, which takes the same arguments."""
        other = copy.copy(self)
        other.f, other.is_witness, other.remarks = reference, True, {}
        other.frozen_outputs = ()
        other.allow(["mutation"])
        return other

    def under(self, mode: str) -> NativeSubject | None:
        """The same function under one of `MODES`, if the framework has it."""
        raise NotImplementedError

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments, with something else in the place of each input."""
        raise NotImplementedError

    def code_for(self, index: int, values: str, dtype: str) -> str:
        """Code that makes an input from a list of values."""
        raise NotImplementedError

    @contextlib.contextmanager
    def isolated(self, seeded: bool = False) -> Iterator[None]:
        """Whatever the calls inside do to the caller's random state is undone afterwards."""
        states = random.getstate(), np.random.get_state()
        try:
            if seeded:
                self.reseed()
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])

    def reseed(self, backward: bool = False) -> None:
        """Backward gets a state of its own, so that a mask which it draws again is another one."""
        if not self.is_used:
            python, numpy = self._random_states[backward]
            random.setstate(python)
            np.random.set_state(numpy)


def dtypes_of(arrays: Arrays) -> tuple[Any, ...]:
    return tuple(x.dtype for x in arrays)


def title_of(f: Any) -> str:
    """`MyFunction` for `MyFunction.apply`, and the class for an object that has no name."""
    while isinstance(f, functools.partial):
        f = f.func
    if isinstance(owner := getattr(f, "__self__", None), type):
        return owner.__name__
    return str(getattr(f, "__name__", None) or getattr(f, "_name", None) or type(f).__name__)


def parameter_names(f: Any) -> list[str]:
    """The names of the positional parameters, as far as they can be found out."""
    overload = getattr(f, "_opoverload", None) or getattr(f, "default", f)
    if schema := getattr(overload, "_schema", None):
        return [a.name for a in schema.arguments if not a.kwarg_only]  # of a torch.library operator
    owner = getattr(f, "__self__", None)
    f = getattr(owner if isinstance(owner, type) else f, "forward", None) or getattr(f, "fun", f)
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return names[names[:1] == ["ctx"] :]


def argument_names(f: Any, count: int) -> list[str]:
    names = parameter_names(f)
    return [names[k] if k < len(names) else f"args[{k}]" for k in range(count)]


def identifier(name: str) -> str:
    """A variable for an input: `args_0` for `args[0]`."""
    return re.sub(r"\W+", "_", name).strip("_")


def _plainly(f: Callable[..., Any], *args: Any) -> Any:
    try:
        return f(*args)
    except Failure as failure:
        error = failure.__cause__ or HookError(str(failure))
    raise error


def _is_own(holder: Any) -> bool:
    """Whether it is the user's object or class, and has attributes."""
    package = str(getattr(holder, "__module__", "builtins")).partition(".")[0]
    return hasattr(holder, "__dict__") and package not in ("builtins", "torch", "jax", "jaxlib")


def native(subject: Subject) -> NativeSubject:
    """A subject that can run natively, as such."""
    assert isinstance(subject, NativeSubject)
    return subject
