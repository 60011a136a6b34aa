"""`checkpoint`: a function whose intermediate values are computed again instead of being kept."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ...core.arrays import Array
from ...core.catalog.registry import register
from ...core.op.traits import traits
from ...core.spec import Spec
from ...core.tracing.traces import scope
from ...core.trees import Tree
from ...grad import boundary
from ...grad.recording.tape import Tape
from ..building import trace
from ..tracing import symbolic
from . import subgraphs
from .calls import Wrapped, as_one_op, is_array
from .subgraphs import lent

__all__ = ["Checkpoint", "checkpoint"]

P = ParamSpec("P")
R = TypeVar("R")


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, but reverse mode keeps only what it takes in, and runs its ops again going backward.

    The ops run again and not the Python, so `f` may branch on values, draw random numbers and use
    outer Tensors, and a later change to its closure has no effect.
    """

    @boundary.wraps(f, "checkpoint")
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        arguments = Tree((args, kwargs))
        if symbolic.any_symbolic(arguments.leaves):
            return as_one_op(Checkpoint, f, *args, **kwargs)
        args, kwargs = arguments.rebuild(lent(x) if is_array(x) else x for x in arguments.leaves)
        with forgetting():
            return f(*args, **kwargs)

    return checkpointed


@contextlib.contextmanager
def forgetting() -> Iterator[None]:
    """No tape that is running keeps the values that are computed within the block."""
    with contextlib.ExitStack() as stack:
        running = scope.get()
        while running is not None:
            if isinstance(running, Tape):
                stack.enter_context(running.forgetting())
            running = running.enclosing
        yield


@register("checkpoint")
@traits(primitive=True)
class Checkpoint(Wrapped):
    """Runs `graph` as one node, so that no pass shares its intermediate values with its rule's."""

    def expand(self, *inputs: Array) -> tuple[Array, ...] | None:
        if symbolic.any_symbolic(inputs) or symbolic.recorder() is not symbolic.GRAPHS:
            return None
        with forgetting():
            return tuple(subgraphs.apply(self.graph, inputs))

    def likewise(self, purpose: Any, function: Callable[..., Any], *args: Any) -> Any:
        return checkpoint(function)(*args)

    @classmethod
    def variants(cls) -> Iterator[Checkpoint]:
        yield cls(trace(lambda x, y: np.sum(x * y * x, axis=0), Spec(("n", 2)), Spec(2)))
