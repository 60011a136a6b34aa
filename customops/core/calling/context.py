"""The object that one call's hooks share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..arrays import Array
from ..errors import NotDifferentiableError, hook_error
from ..spec import FLOATING, Spec
from ..tracing.tensor import broadcast_to, full
from .rows import Rows, rows_of

if TYPE_CHECKING:
    from ..op.function import UserFunction

__all__ = ["Context"]

Types = Sequence[tuple[Any, Any]]
"""A (shape, dtype) pair for each of several values: Specs without the cost of making them."""


class Deferred:
    """Stands for a `ctx.state` that is computed, or refused, when it is first read."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self.compute = compute


def _refuse_state() -> NoReturn:
    raise NotDifferentiableError(
        "ctx.state cannot be read while the rule is itself being differentiated, because nothing "
        "says how the state depends on the inputs. Branch on ctx.higher_order, and there compute "
        "what you need from ctx.inputs and ctx.outputs with NumPy functions or other ops."
    )


REFUSED = Deferred(_refuse_state)
"""The state of a call that had Tensors among its inputs."""


class Context:
    """What `forward` leaves for `backward` and `jvp`. There is one for each call."""

    __slots__ = (
        "_input_types",
        "_inputs",
        "_op",
        "_output_types",
        "_outputs",
        "_state",
        "has_grad",
        "higher_order",
        "needs_grad",
    )

    needs_grad: tuple[bool, ...]
    """Whether each input's derivative is wanted. `forward` can read it too."""
    has_grad: tuple[bool, ...]
    """Whether each output has a cotangent (in `jvp`: whether its tangent is wanted)."""
    higher_order: bool
    """Whether the hook is being traced, and so gets Tensors in place of arrays."""
    _output_types: Types

    def __init__(
        self,
        op: UserFunction,
        inputs: tuple[Array, ...],
        needs_grad: tuple[bool, ...],
        input_types: Types | None = None,
    ) -> None:
        self._op = op
        self._inputs: tuple[Array, ...] | None = inputs
        self._outputs: tuple[Array, ...] | None = None
        self._input_types = input_types or [(x.shape, x.dtype) for x in inputs]
        self._state: Any = None
        self.needs_grad = needs_grad
        self.has_grad = (True,)
        self.higher_order = False

    @property
    def inputs(self) -> tuple[Array, ...]:
        """The call's inputs, if the op keeps them."""
        if self._inputs is None:
            raise self._not_kept("inputs")
        return self._inputs

    @property
    def outputs(self) -> tuple[Array, ...]:
        """The call's outputs, if the op keeps them."""
        if self._outputs is None:
            raise self._not_kept("outputs")
        return self._outputs

    @property
    def specs(self) -> tuple[Spec, ...]:
        """The inputs' shapes and dtypes, whatever the op keeps."""
        return tuple([Spec(shape, dtype) for shape, dtype in self._input_types])

    @property
    def state(self) -> Any:
        """Anything that `forward` leaves for `backward`, such as a factorization."""
        if type(self._state) is Deferred:
            self._state = self._state.compute()
        return self._state

    @state.setter
    def state(self, value: Any) -> None:
        self._state = value

    def _keep(self, outputs: tuple[Array, ...]) -> None:
        """End the forward pass: record the outputs and let go of what `keeps` leaves out."""
        settings = self._op.__settings__
        self._output_types = [(y.shape, y.dtype) for y in outputs]
        self._outputs = outputs if settings.keeps_outputs else None
        if not settings.keeps_inputs:
            self._inputs = None

    def _clone(self) -> Context:
        clone = Context.__new__(Context)
        for name in Context.__slots__:
            setattr(clone, name, getattr(self, name))
        return clone

    def _not_kept(self, what: str) -> Exception:
        if not hasattr(self, "_output_types"):
            return hook_error(self._op, "forward", f"ctx.{what} is not set until forward returns.")
        return hook_error(
            self._op,
            "backward",
            f"ctx.{what} was freed, because keeps = {self._op.keeps!r}. Add {what!r} to keeps, "
            "or read ctx.specs if shapes and dtypes are enough.",
        )


def is_traced(ctx: Context) -> bool:
    return ctx._state is REFUSED


def has_state_at_hand(ctx: Context) -> bool:
    return type(ctx._state) is not Deferred


def output_specs(ctx: Context) -> list[Spec]:
    return [Spec(*pair) for pair in ctx._output_types]


def floating_outputs(ctx: Context) -> tuple[bool, ...]:
    return tuple([dtype.kind in FLOATING for _, dtype in ctx._output_types])


def held_inputs(ctx: Context) -> tuple[Array, ...]:
    return ctx._inputs or ()


def point(ctx: Context) -> tuple[Sequence[Array], Sequence[Array]]:
    """The call's inputs and outputs, with placeholders for what was let go."""
    inputs = ctx._inputs or [None] * len(ctx._input_types)
    return (
        [full(s, 0) if x is None else x for x, s in zip(inputs, ctx.specs, strict=True)],
        ctx._outputs or [full(spec, 0) for spec in output_specs(ctx)],
    )


def completed(ctx: Context) -> Context:
    """A ctx with a placeholder for an input that the tape let go, since no gradient reads it."""
    if any(x is None for x in held_inputs(ctx)):
        ctx = ctx._clone()
        ctx._inputs = tuple(point(ctx)[0])
    return ctx


def rows_in(ctx: Context) -> Rows | None:
    return rows_of(ctx._op, [shape for shape, _ in ctx._input_types])


def broadcast(ctx: Context) -> Context:
    """An elementwise call's ctx as if each input had the outputs' shape."""
    shape = ctx._output_types[0][0]
    if all(own == shape for own, _ in ctx._input_types):
        return ctx
    ctx = ctx._clone()
    ctx._input_types = [(shape, dtype) for _, dtype in ctx._input_types]
    ctx._inputs = ctx._inputs and tuple(
        [x if x is None else broadcast_to(x, shape) for x in ctx._inputs]
    )
    return ctx


def op_of(ctx: Context) -> UserFunction:
    return ctx._op
