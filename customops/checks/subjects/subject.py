"""What is under test: a function of arrays with a pullback, and what else it can do."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.op import domains
from ...core.op.checks import Checks
from ...core.op.signature import Layout, Signature
from ..measures import is_floating
from ..tolerances import Precision, precision_of
from .devices import Device

Arrays = Sequence[Array]
Cotangents = Sequence[Array | None]
Needs = tuple[bool, ...]


class Can(enum.Flag):
    """What a subject can do beyond `value` and `run`. Each check names those that it needs."""

    BE_DIFFERENCED = enum.auto()
    """Its gradient is meant to be the derivative of its outputs."""
    SELECT = enum.auto()
    """It is told which gradients are needed."""
    TAKE_VIEWS = enum.auto()
    """It sees how its arguments lie in memory."""
    NARROW = enum.auto()
    """It is held to its results in double precision when it runs in a narrower dtype."""
    PUSH = enum.auto()
    """Calls have `push`."""
    PUSH_BY_RULE = enum.auto()
    """That forward mode has a rule of its own."""
    NEST = enum.auto()
    """It has `run_gradients`, for second derivatives."""
    RUN_NATIVELY = enum.auto()
    """It is a function of a framework's arrays."""
    RUN_HOOKS = enum.auto()
    """It is an op, as are the subjects with any of the abilities below."""
    TAKE_BATCHES = enum.auto()
    BATCH_BY_RULE = enum.auto()
    VARY_ATTRIBUTES = enum.auto()
    RUN_ON_JAX = enum.auto()
    RUN_REFERENCE = enum.auto()
    GUIDE = enum.auto()
    """Its hooks are worth reading and watching, and may be tried on any values."""
    TAKE_THREADS = enum.auto()

    @classmethod
    def of(cls, **abilities: object) -> Can:
        """Those whose value is true."""
        return cls(sum(cls[name].value for name, value in abilities.items() if value))


class Words(NamedTuple):
    """How findings speak to the author of a subject."""

    cotangent: str = "cotangent"
    needs: str = "ctx.needs_grad"
    state: str = "ctx.state"
    higher_order: str = "when ctx.higher_order is true"
    to_keep: str = "Keep what backward needs in ctx.state, and return fresh arrays."
    to_lay_out: str = "Use np.ascontiguousarray, or set copy_arguments = True."
    to_repeat: str = "A seed must be an integer input."
    to_stop_at_first_order: str = "If first derivatives are enough, set checks.order = 1."


class Call(NamedTuple):
    """One forward pass."""

    outputs: tuple[Array, ...]
    pull: Callable[[Cotangents], list[Array]]
    """Gives an array for each input that needs a gradient, and None for the others."""
    push: Any = None
    """Maps tangents, and which outputs' tangents are wanted, to those."""


class Subject:
    """A function whose pullback is to be compared with a witness."""

    title: str
    """How findings name the subject."""
    can = Can.BE_DIFFERENCED
    checks = Checks()
    made_of_differences = False
    reshapes = False
    """Whether it may be tried on inputs of other shapes."""
    holders: Sequence[object] = ()
    """The objects in whose attributes and functions it could keep something between calls."""
    signature: Signature | None = None
    attributes: Mapping[str, Any] = {}
    words = Words()
    frozen_outputs: Sequence[int] = ()
    """The floating outputs that it declares to have no derivative."""
    means_to_nest = True
    """Whether its second derivatives are there on purpose, as far as can be told."""
    noun = "gradient"
    negligible = 0.0
    """A derivative below this is no fault where rounding has made the function stand still."""
    allowed: frozenset[str] = frozenset()
    """The causes of faults that the caller accepts."""

    def allow(self, causes: Iterable[str]) -> None:
        self.allowed = frozenset(causes)

    def name(self, index: int) -> str:
        """How messages name an input."""
        raise NotImplementedError

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        """The outputs, when no derivative is wanted."""
        raise NotImplementedError

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        raise NotImplementedError

    def run_gradients(self, inputs: Arrays, needs: Needs, cotangents: Cotangents) -> Call:
        """A call that gives the needed gradients, from the inputs and the cotangents there are."""
        raise NotImplementedError

    def precision(self, inputs: Arrays, outputs: Arrays) -> Precision:
        return precision_of([*inputs, *outputs])

    def device(self, index: int) -> Device:
        """Where an input lives."""
        return Device()

    def widens(self, inputs: Arrays) -> bool:
        """Whether it also takes these narrow inputs in double precision."""
        return False

    def domain(self, index: int) -> domains.Domain:
        return domains.real

    def needs(self, inputs: Arrays) -> Needs:
        """Which inputs have a gradient."""
        return tuple(map(is_floating, inputs))

    def layout(self, inputs: Arrays) -> Layout | None:
        """The leading axes along which the function treats each row alone, if it promises any."""
        return None

    def gradient_name(self, index: int) -> str:
        return f"the {self.noun} for {self.name(index)}"


def filled(derivatives: Cotangents, likes: Arrays, wanted: Sequence[bool]) -> list[Array | None]:
    """An array, zeros if need be, for each derivative that is wanted."""
    return [
        None if not want else np.zeros_like(like) if d is None else np.asarray(d)
        for d, like, want in zip(derivatives, likes, wanted, strict=True)
    ]


def times(factor: float, cotangents: Cotangents) -> Cotangents:
    return [None if g is None else np.asarray(factor * g, g.dtype) for g in cotangents]
