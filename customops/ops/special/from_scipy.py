"""Ops that take their values and dtypes from `scipy.special`, which loads on first use."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

import customops as co
from customops import Array

from ..common.ufuncs import U, Ufunc
from ..common.values import conj, floating_dtype, is_weak, part_dtype
from ..common.verifying import ALL_DTYPES, REAL_DTYPES, checks_on

REALS, POSITIVE = co.domains.interval(-4, 4), co.domains.interval(0.2, 8)
FRACTION, DEGREE = co.domains.interval(0.05, 0.95), co.domains.integers(0, 5)
"""Where the special functions are verified. Tests against mpmath cover their tails."""


class _Module:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module("scipy.special"), name)


sp: Any = _Module()
"""`scipy.special`. Its ufuncs take arrays and Tensors, so rules that call them can be traced."""


class _LazyUfunc:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, op: object, cls: Any) -> Any:
        cls.ufunc = getattr(sp, self.name)
        return cls.ufunc


def scipy_ufunc(name: str) -> Callable[[U], U]:
    """Class decorator: register an op as `special.<name>`, and route SciPy's ufunc to it."""

    def define(cls: U) -> U:
        cls.ufunc = _LazyUfunc(name)
        co.register(f"special.{name}")(cls)
        co.implements(f"scipy.special.{name}")(cls())
        return cls

    return define


class _Tabulated(Ufunc):
    slopes: ClassVar[tuple[Any, ...]]
    holomorphic: ClassVar[bool]

    def backward(self, ctx: co.Context, *gs: Array) -> tuple[Array, ...]:
        inputs, outputs = ctx.inputs, ctx.outputs
        if not self.holomorphic and any(x.dtype.kind == "c" for x in inputs):
            raise co.NotDifferentiableError("the derivative is implemented for real input only.")

        def gradient(slope: Any) -> Array:
            slopes = slope(*inputs, *outputs)
            triples = zip(gs, slopes if len(gs) > 1 else [slopes], ctx.has_grad, strict=True)
            terms = [g * conj(co.as_value(s)) for g, s, used in triples if used]
            return sum(terms[1:], terms[0])

        pairs = zip(self.slopes, ctx.needs_grad, strict=True)
        return tuple(gradient(slope) if needed else None for slope, needed in pairs)


def tabulate(
    name: str, *slopes: Any, holomorphic: bool = False, outputs: int = 1, **inputs: Any
) -> None:
    """Define and route the op of one of SciPy's ufuncs.

    `inputs` names the arguments, in order, with their domains. Each has one of `slopes`: a function
    of the inputs and then the outputs that gives the slope of each output, or None if the
    derivative by that argument is not known, so that asking for it raises. The slopes serve complex
    input only if the function is `holomorphic`.
    """

    def forward(self: Ufunc, ctx: co.Context, *values: Array) -> Any:
        return type(self).ufunc(*values)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(x, kind) for x in ("self", "ctx", *inputs)]
    forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    body = {
        "__module__": __name__,
        "__doc__": f"scipy.special.{name}({', '.join(inputs)}).",
        "signature": f"{','.join(['()'] * len(inputs))}->{','.join(['()'] * outputs)}",
        "nondifferentiable": tuple(x for x, s in zip(inputs, slopes, strict=True) if s is None),
        "checks": checks_on(ALL_DTYPES if holomorphic and all(slopes) else REAL_DTYPES, **inputs),
        "slopes": slopes,
        "holomorphic": holomorphic,
        "forward": forward,
    }
    cls: Any = type(name.title().replace("_", ""), (_Tabulated,), body)
    globals()[cls.__name__] = scipy_ufunc(name)(cls)  # where pickle looks for it
    if len(inputs) > 1:
        op = cls()
        co.implements(f"scipy.special.{name}")(lambda *values: _with_real_numbers(op, *values))


def _with_real_numbers(op: _Tabulated, *inputs: Array) -> Any:
    """A Python number beside a complex argument would become complex, which no order can be."""
    real = part_dtype(floating_dtype(*(co.as_value(x) for x in inputs if not is_weak(x))))
    return op(*(np.array(x, real) if type(x) in (int, float) else x for x in inputs))
