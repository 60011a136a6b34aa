"""`from_torch` and `from_jax`: a framework's function as an op."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ....core.arrays import Array
from ....core.calling.context import Context
from ....core.errors import InputError, NotDifferentiableError, label
from ....core.op.checks import Checks
from ....core.op.function import UserFunction
from ....core.op.settings import settings_of
from .base import NativeSubject, argument_names, identifier, parameter_names, title_of
from .loading import subject_for
from .nests import leaves_of

__all__ = ["from_jax", "from_torch"]


class Wrapped(UserFunction):
    """An op whose hooks call a framework's function, which the verifier runs on its own arrays."""

    vectorized = True
    source: ClassVar[Source]

    def backward(self, ctx: Context, /, *grad_outputs: Any) -> Any:
        if ctx.higher_order:
            message = (
                f"{label(self)}: second derivatives do not pass through {self.source.package}."
            )
            raise NotDifferentiableError(message)
        pairs = zip(grad_outputs, ctx.has_grad, strict=True)
        cotangents = [np.asarray(g) if used and g is not None else None for g, used in pairs]
        return tuple(ctx.state(cotangents)[: len(ctx.needs_grad)])

    def batch(self, in_axes: tuple[int | None, ...], /, *inputs: Any) -> Any:
        """Row by row, since a kernel seldom takes a batch of each of its inputs."""
        count = next(len(x) for x, axis in zip(inputs, in_axes, strict=True) if axis is not None)
        if not count:
            return NotImplemented
        pairs = list(zip(inputs, in_axes, strict=True))
        rows = [self(*(x if axis is None else x[k] for x, axis in pairs)) for k in range(count)]
        if isinstance(rows[0], tuple):
            return tuple(map(np.stack, zip(*rows, strict=True))), (0,) * len(rows[0])
        return np.stack(rows), 0


class Source(NamedTuple):
    package: str
    f: Any
    examples: Any
    reference: Any
    device: Any
    is_named: bool
    has_checks: bool

    def subject(self, args: Sequence[Any], seed: int) -> NativeSubject:
        return subject_for(
            self.package, self.f, args, seed, self.device or self._default_device(args)
        )

    def _default_device(self, args: Sequence[Any]) -> Any:
        if self.package == "jax":
            return ""
        tensors = [x for _, x in leaves_of(args)] + list(getattr(self.f, "parameters", list)())
        return next((x.device for x in tensors if hasattr(x, "is_cuda")), "cpu")


def from_torch(
    f: Callable[..., Any],
    *,
    signature: str | None = None,
    examples: Any = None,
    checks: Checks | None = None,
    reference: Callable[..., Any] | None = None,
    device: Any = None,
    name: str | None = None,
) -> UserFunction:
    """An op from a function of PyTorch tensors, an `autograd.Function` or a module.

    The verifier generates its inputs from `signature`, or takes `examples`: tuples of arguments,
    or a function of a NumPy generator that yields them. `reference` is as in `check`, and `device`
    is where the tensors go. Called on NumPy arrays, the op has first derivatives.
    """
    return _wrapped("torch", f, signature, examples, checks, reference, device, name)


def from_jax(
    f: Callable[..., Any],
    *,
    signature: str | None = None,
    examples: Any = None,
    checks: Checks | None = None,
    reference: Callable[..., Any] | None = None,
    device: Any = None,
    name: str | None = None,
) -> UserFunction:
    """An op from a function of JAX arrays, such as a `custom_vjp`. See `from_torch`."""
    return _wrapped("jax", f, signature, examples, checks, reference, device, name)


def _wrapped(
    package: str,
    f: Any,
    signature: Any,
    examples: Any,
    checks: Any,
    reference: Any,
    device: Any,
    name: Any,
) -> UserFunction:
    for what, value in (("f", f), ("reference", f if reference is None else reference)):
        if not callable(value):
            raise InputError(f"from_{package}: {what} must be callable, got {value!r}.")
    if not (examples is None or callable(examples) or isinstance(examples, list | tuple)):
        raise InputError(
            f"from_{package}: examples must be a list of tuples of arguments, or a function of a "
            f"generator that yields them; got {examples!r}."
        )
    if not (name is None or (isinstance(name, str) and name.strip())):
        raise InputError(f"from_{package}: name must be a string, got {name!r}.")
    source = Source(package, f, examples, reference, device, name is not None, checks is not None)

    def forward(self: Wrapped, ctx: Context, *inputs: Array) -> Any:
        call = source.subject(inputs, 0).use(ctx.needs_grad)
        ctx.state = call.pull
        return call.outputs[0] if len(call.outputs) == 1 else call.outputs

    # `checks.domain` names the inputs as `f` does, or else by their positions.
    checks = Checks() if checks is None else checks
    keys: list[Any] = list(checks.domain) if isinstance(checks, Checks) else []
    count = max([len(parameter_names(f)), *(k + 1 for k in keys if isinstance(k, int))])
    names = [identifier(n) or n for n in argument_names(f, count)]
    if keys:
        domain = {names[k] if isinstance(k, int) else k: checks.domain[k] for k in keys}
        if unknown := [key for key in domain if key not in names]:
            raise InputError(
                f"from_{package}: checks.domain names {unknown[0]!r}, but the function's "
                f"parameters are {parameter_names(f) or 'unnamed'}. A position, such as 0, "
                "also serves as a key."
            )
        checks = dataclasses.replace(checks, domain=domain)
    kinds = inspect.Parameter
    parameters = [
        kinds(n, kinds.POSITIONAL_OR_KEYWORD, default=None) for n in ("_op", "_ctx", *names)
    ]
    forward.__signature__ = inspect.Signature([*parameters, kinds("_rest", kinds.VAR_POSITIONAL)])  # type: ignore[attr-defined]
    body = {
        "__module__": inspect.stack(0)[2].frame.f_globals.get("__name__", "__main__"),
        "__doc__": getattr(f, "__doc__", None),
        "forward": forward,
        "signature": signature,
        "checks": checks,
        "source": source,
    }
    op = type(name or title_of(f), (Wrapped,), body)()
    settings_of(op)  # which raises now for settings that do not fit
    return op
