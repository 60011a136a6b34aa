"""What is under test: a function of arrays with a pullback. Here that is an op's hooks."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.calling import call, hooks
from ..core.errors import CustomOpsError, HookError, ImmutableError
from ..core.op import domains
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.op.signature import Layout
from ..grad import derivatives
from .measures import is_floating, same_bits

__all__: list[str] = []

Arrays = Sequence[Array]
Cotangents = Sequence[Array | None]
Needs = tuple[bool, ...]

_MACHINERY = (
    *(f"{Path(__file__).parent.parent / part}{os.sep}" for part in ("core", "grad", "checks")),
    *(contextlib.__file__, str(Path(importlib.__file__).parent), "<frozen"),
)
_READ_ONLY = re.compile(r"read-?only|not writ(e)?able|must (have flags.*|be )writ(e)?able", re.I)


class Failure(Exception):
    """A hook raised, or did something that it must never do. It becomes a finding."""

    def __init__(self, hook: str, cause: str, message: str) -> None:
        super().__init__(message)
        self.hook, self.cause = hook, cause


@contextlib.contextmanager
def calling(hook: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a Failure, whose `__cause__` it is."""
    try:
        yield
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        raise _failure(hook, error) from error


def user_line(error: BaseException) -> str:
    """The last line of the user's own code that led to an error, after a newline, or else ""."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_MACHINERY)
    ]
    # If the op itself is installed, every line is a library's, and the first is the hook's.
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames[:1]
    return f"\n{own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""


def _failure(hook: str, error: BaseException) -> Failure:
    where = user_line(error)
    text = f"{hook} raised {type(error).__name__}: {error}"
    if isinstance(error, HookError):
        return Failure(hook, error.cause, str(error))
    if isinstance(error, ImmutableError):
        return Failure(hook, "shared_state", text + where)
    if _READ_ONLY.search(str(error)) and not isinstance(error, CustomOpsError):
        message = (
            f"{hook} writes to an array that it was given ({error}). Work on a copy, or set "
            "copy_arguments = True."
        )
        return Failure(hook, "mutation", message + where)
    return Failure(hook, "raised", text + where)


class Call(NamedTuple):
    """One forward pass."""

    outputs: tuple[Array, ...]
    pull: Callable[[Cotangents], list[Array]]
    """Gives an array for each input that needs a gradient, and None for the others."""
    ctx: Any = None


class Subject:
    """A function whose pullback is to be compared with a witness."""

    noun = "gradient"
    negligible = 0.0
    """A derivative below this is no fault where rounding has made the function stand still."""

    def name(self, index: int) -> str:
        """How messages name an input."""
        raise NotImplementedError

    def apply(self, inputs: Arrays) -> Any:
        """The function as a user calls it, on arrays or Tensors."""
        raise NotImplementedError

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        """The outputs, when no derivative is wanted."""
        raise NotImplementedError

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        raise NotImplementedError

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


class OpSubject(Subject):
    """An op, with its hooks run as the engine runs them, on arrays in the layout given."""

    def __init__(self, op: UserFunction, only: Needs | None = None) -> None:
        self.op, self.settings = op, settings_of(op)
        self._only = only
        """The inputs whose gradients matter, if not all that have one."""

    def name(self, index: int) -> str:
        extra = index - len(self.settings.names)
        return repr(self.settings.name(index) + (f"[{extra}]" if extra >= 0 else ""))

    def domain(self, index: int) -> domains.Domain:
        return self.settings.domain(index)

    def needs(self, inputs: Arrays) -> Needs:
        return self._only or self.settings.differentiable(inputs)

    def layout(self, inputs: Arrays) -> Layout | None:
        if self.settings.signature is None:
            return None
        return self.settings.layout(self.op, tuple(x.shape for x in inputs))

    def apply(self, inputs: Arrays) -> Any:
        return self.op(*inputs)

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        with calling("forward"):
            return hooks.as_tuple(call.evaluate(self.op, inputs))

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        with calling("forward"), unchanged("forward", {"input": inputs}):
            result, ctx = hooks.recorded_forward(self.op, inputs, needs)
        outputs = hooks.as_tuple(result)
        return Call(outputs, functools.partial(self._pull, ctx, inputs, outputs), ctx)

    def _pull(
        self, ctx: Any, inputs: Arrays, outputs: Arrays, cotangents: Cotangents
    ) -> list[Array | None]:
        watched = {"input": inputs, "cotangent": cotangents}
        if self.settings.keeps_outputs:
            watched["output"] = outputs
        with calling("backward"), unchanged("backward", watched):
            gradients = derivatives.pull(self.op, ctx, cotangents)
        return filled(gradients, inputs, ctx.needs_grad)


def filled(derivatives: Cotangents, likes: Arrays, wanted: Sequence[bool]) -> list[Array | None]:
    """An array, zeros if need be, for each derivative that is wanted."""
    return [
        None if not want else np.zeros_like(like) if d is None else np.asarray(d)
        for d, like, want in zip(derivatives, likes, wanted, strict=True)
    ]


def times(factor: float, cotangents: Cotangents) -> Cotangents:
    return [None if g is None else np.asarray(factor * g) for g in cotangents]


@contextlib.contextmanager
def unchanged(hook: str, arrays: dict[str, Cotangents]) -> Iterator[None]:
    """Catch writes that get past the read-only flag, as those of C code do, and undo them."""
    saved = [
        (noun, i, x, x.copy())
        for noun, group in arrays.items()
        for i, x in enumerate(group)
        if x is not None
    ]
    yield
    changed = [(f"{noun} {i}", x, old) for noun, i, x, old in saved if not same_bits(x, old)]
    for _, x, old in changed:
        if x.flags.writeable:
            x[...] = old
    if changed:
        message = (
            f"{hook} overwrites {changed[0][0]}, although it is read-only. Work on a copy, or "
            "set copy_arguments = True."
        )
        raise Failure(hook, "mutation", message)
