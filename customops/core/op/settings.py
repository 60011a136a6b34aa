"""An op's settings, validated once and put in the form that the engine reads on every call."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dims
from ..errors import CustomOpsError, DefinitionError, InputError, count, locate, op_error
from ..spec import FLOATING
from . import domains
from .checks import Checks
from .signature import Layout, Signature
from .traits import traits_of

if TYPE_CHECKING:
    from .function import UserFunction

SETTINGS = (
    "signature",
    "vectorized",
    "copy_arguments",
    "nondifferentiable",
    "keeps",
    "version",
    "checks",
)
HOOKS = (
    "forward",
    "backward",
    "infer_outputs",
    "serialize",
    "deserialize",
    "jvp",
    "batch",
    "reference",
    "examples",
    "variants",
)
_CACHED_LAYOUTS = 256


class Settings:
    """What the engine needs to know about an op."""

    def __init__(self, op: UserFunction) -> None:
        cls = type(op)
        self.hooks = frozenset(
            hook for hook in HOOKS if not getattr(getattr(cls, hook), "_is_default", False)
        )
        """The hooks that the op overrides."""
        loops = cls.__rows__ is not None
        if loops:  # the engine runs the hooks of the op in each row
            self.hooks |= {"forward", "backward"}
        if "jvp" in self.hooks:  # the default backward transposes it
            self.hooks |= {"backward"}
        if "forward" not in self.hooks:
            raise DefinitionError("forward is missing. Define forward(self, ctx, *inputs).")
        self.names, self.fewest, self.rest = _parameters(cls.forward)
        self.most = math.inf if self.rest else len(self.names)
        self.traits = traits = traits_of(cls)

        self.signature = None if op.signature is None else Signature.parse(op.signature)
        self.elementwise = self.signature is not None and self.signature.elementwise
        self.output_count = None
        self.fits_shapes, self.loops = False, loops
        if self.signature is not None:
            arity = len(self.signature.inputs)
            if not self.fewest <= arity <= self.most:
                raise DefinitionError(
                    f"signature {self.signature.text} has {count(arity, 'input')}, but forward "
                    f"takes {self._arity_text()} after ctx."
                )
            self.fewest = self.most = arity
            self.output_count = len(self.signature.outputs)
            self.fits_shapes = arity > 1 or not self.elementwise
            vectorized = self.elementwise if op.vectorized is None else op.vectorized
            self.loops = not vectorized

        self.may_give_one = self.output_count in (None, 1)

        keeps = kept(op.keeps)
        self.keeps_inputs = "inputs" in keeps
        self.keeps_outputs = "outputs" in keeps
        self.copies = bool(op.copy_arguments)
        self.composite = getattr(cls, "__composite__", False)
        self.nondifferentiable = self._known("nondifferentiable", _names(op.nondifferentiable))
        if not isinstance(checks := op.checks, Checks):
            raise DefinitionError(f"checks must be a co.Checks, got {checks!r}.")
        self.input_dtypes = _input_dtypes(op)
        self.differences_rtol = getattr(cls.backward, "differences_rtol", None)
        """The accuracy of a `backward` that is made of differences."""
        if self.input_dtypes or self.differences_rtol:
            listed = [name for name in checks.dtypes if name in self.input_dtypes]
            checks = dataclasses.replace(
                checks,
                dtypes=listed or self.input_dtypes or checks.dtypes,
                rtol=checks.rtol or self.differences_rtol,
            )
        self.checks = checks
        """The op's `checks`, completed by what its other settings say."""
        self.domains = checks.domain
        self._known("checks.domain", self.domains)
        integers = self.traits.integer_inputs
        if integers is None:
            integers = [name for name, domain in self.domains.items() if domain.is_integer]
        self.integers = self._known("integer_inputs", _names(integers))
        if type(op.version) is not int or op.version < 1:
            raise DefinitionError(f"version must be an int of at least 1, got {op.version!r}.")
        self.plain_backward = "backward" in self.hooks and not (
            self.nondifferentiable or self.copies or self.loops
        )
        """Whether `backward` can be called with nothing arranged beforehand."""
        restricts = self.fits_shapes or self.input_dtypes or self.composite
        self.takes_any_one = self.fewest <= 1 <= self.most and not restricts
        """Whether a call with one floating input needs no check."""
        self.foreign = not (traits.primitive or self.composite or loops)
        """Whether its hooks are a user's, whose commonest mistakes the engine looks out for."""
        self.vetted: set[Any] = set()
        """The kinds of complex calls at which `backward` has been compared with a difference."""
        self.remarkable = traits.selects or traits.multilinear or traits.equality is not None
        may_hold = bool(vars(op) or cls._fields) or hasattr(cls, "__post_init__")
        self.remarkable |= (self.foreign and may_hold) or loops or traits.unfolds
        """Whether the tape has a trait to act on when it records a call."""
        self.layouts: dict[tuple[dims.Shape, ...], Layout] = {}

    def name(self, index: int) -> str:
        """The parameter of `forward` that receives an input."""
        return self.names[index] if index < len(self.names) else str(self.rest)

    def describe(self, index: int) -> str:
        """How messages name an input: `input 1 ('weight')`."""
        return f"input {index} ({self.name(index)!r})"

    def domain(self, index: int) -> domains.Domain:
        return self.domains.get(self.name(index), domains.real)

    def holds_integers(self, index: int) -> bool:
        return self.name(index) in self.integers

    def differentiable(self, inputs: Sequence[Any]) -> tuple[bool, ...]:
        """Which of a call's inputs have a derivative."""
        return tuple(
            x.dtype.kind in FLOATING and self.name(i) not in self.nondifferentiable
            for i, x in enumerate(inputs)
        )

    def check_arity(self, op: UserFunction, given: int) -> None:
        if not self.fewest <= given <= self.most:
            raise op_error(InputError, op, "", f"expected {self._arity_text()}, got {given}.")

    def layout(self, op: UserFunction, shapes: tuple[dims.Shape, ...]) -> Layout:
        """How `shapes` fit the op's signature. Raises if they do not."""
        layout = self.layouts.get(shapes)
        if layout is None:
            assert self.signature is not None
            try:
                names = [self.describe(i) for i in range(len(shapes))]
                layout = self.signature.layout(shapes, names)
            except CustomOpsError as error:
                locate(error, op, "")
                raise
            if len(self.layouts) >= _CACHED_LAYOUTS:
                self.layouts.clear()
            self.layouts[shapes] = layout
        return layout

    def _arity_text(self) -> str:
        names = ", ".join([*self.names, f"*{self.rest}"] if self.rest else self.names)
        if self.most == self.fewest:
            return f"{count(self.fewest, 'input')} ({names})"
        if self.rest:
            return f"at least {count(self.fewest, 'input')} ({names})"
        return f"{self.fewest} to {self.most} inputs ({names})"

    def _known(self, setting: str, names: Iterable[str]) -> frozenset[str]:
        parameters = [*self.names, self.rest] if self.rest else list(self.names)
        for name in names:
            if name not in parameters:
                raise DefinitionError(
                    f"{setting} names {name!r}, but forward's inputs are {parameters}."
                )
        return frozenset(names)


class LazySettings:
    """Builds a Settings on first use. A class shares one, unless a setting is a property."""

    def __get__(self, op: UserFunction | None, cls: type[UserFunction]) -> Settings:
        if op is None:
            return self  # type: ignore[return-value]
        try:
            settings = Settings(op)
        except CustomOpsError as error:
            locate(error, op, "")
            raise
        if any(
            hasattr(getattr(cls, name, None), "__get__") for name in (*SETTINGS, "input_dtypes")
        ):
            op.__dict__["__settings__"] = settings
        else:
            cls.__settings__ = settings  # type: ignore[assignment]
        return settings


def settings_of(op: UserFunction) -> Settings:
    return op.__settings__


def _input_dtypes(op: UserFunction) -> tuple[np.dtype[Any], ...]:
    """The setting, narrowest first. A released class may use its name for something else."""
    listed = None if "input_dtypes" in vars(op) else getattr(op, "input_dtypes", None)
    try:
        dtypes = [np.dtype(entry) for entry in _names(listed) if entry is not None]
    except (TypeError, ValueError):
        return ()
    floating = all(dtype.kind in FLOATING for dtype in dtypes)
    return tuple(sorted(dtypes, key=lambda x: (x.kind == "c", x.itemsize))) if floating else ()


def kept(keeps: Any) -> tuple[str, ...]:
    names = _names(keeps)
    if not all(name in ("inputs", "outputs") for name in names):
        raise DefinitionError(f"keeps may list 'inputs' and 'outputs', got {keeps!r}.")
    return names


def _names(value: Any) -> tuple[str, ...]:
    return tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)


@functools.lru_cache(maxsize=1024)
def _parameters(forward: Callable[..., Any]) -> tuple[tuple[str, ...], int, str | None]:
    """The named inputs of `forward`, how many are required, and the name of its `*rest`."""
    parameters = inspect.signature(forward).parameters.values()
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    if len(positional) < 2 and rest is None:
        raise DefinitionError("forward must take self and ctx before its inputs.")
    inputs = positional[2:]
    return tuple(p.name for p in inputs), sum(p.default is p.empty for p in inputs), rest
