"""One set of inputs, with what sets it apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.calling import call
from ...core.errors import InputError, op_error
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.tracing.tensor import Tensor
from ..measures import widened

Kind = Literal["ordinary", "edge", "special", "extreme", "minute", "end", "closed"]
"""An edge case has an unusual shape, a special one has zeros or ties, an extreme one has unusual
magnitudes, and a minute one is all but zero. An end case all but leaves a domain, and a closed one
is on its end. Only on an ordinary one must `forward` work."""
_LARGE = 20_000


class Case(NamedTuple):
    """One set of inputs."""

    inputs: tuple[Array, ...]
    label: str
    """What sets the inputs apart, as the object of "for": "an empty batch"."""
    kind: Kind = "ordinary"
    generated: bool = False
    """Whether the inputs come from the signature, so that the op may not be meant for them."""
    sets_scale: bool = False
    """Whether the values are ordinary and so many that the other cases are measured by them."""
    second_order: bool = False
    """Whether it is one of the few unusual cases at which second derivatives are tried."""
    guided: bool = False
    """Whether it was chosen to be hard for this op, so that only a gross error counts."""

    @property
    def size(self) -> int:
        return sum(x.size for x in self.inputs)

    @property
    def is_large(self) -> bool:
        """Whether every call of a hook has to be worth its cost."""
        return self.size > _LARGE

    def __str__(self) -> str:
        return f"{self.label} ({', '.join(f'{x.dtype}{list(x.shape)}' for x in self.inputs)})"


def given_case(op: UserFunction, inputs: Sequence[Any], label: str) -> Case:
    """A private copy of inputs as the op would get them. Raises if it could not be called so."""
    values = call.prepare(op, inputs)
    if any(isinstance(x, Tensor) for x in values):
        raise op_error(InputError, op, "", "verification needs arrays, but got a Tensor.")
    if settings_of(op).signature is not None:
        settings_of(op).layout(op, tuple(x.shape for x in values))
    return Case(tuple(np.array(x, order="C") for x in values), label)


def widened_case(case: Case) -> Case:
    return case._replace(inputs=tuple(map(widened, case.inputs)))
