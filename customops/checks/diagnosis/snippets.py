"""Python code that reproduces a finding when it is pasted."""

from __future__ import annotations

import keyword
import math
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import registered_name
from ...core.op.function import UserFunction
from ...core.op.immutable import arguments_of
from ...core.op.settings import settings_of
from ..measures import is_floating
from ..subjects.frameworks.base import NativeSubject, identifier
from ..subjects.subject import Arrays

_MOST_ELEMENTS = 2000


class _NoLiteral(Exception):
    """A value cannot be written as code."""


def snippet(op: UserFunction, inputs: Arrays, options: list[str], variant: int | None) -> str:
    """`variant` is the op's place among its class's variants, if it came from there."""
    imports: list[str] = []
    try:
        lines = [f"op = {_op(op, imports)}"]
    except _NoLiteral:
        lines = [f"# op is the {type(op).__name__} that was verified."]
        if variant is not None:
            lines = [f"op = list({_class(type(op), imports)}.variants())[{variant}]"]
    arguments = ["op"]
    if sum(x.size for x in inputs) > _MOST_ELEMENTS:
        lines.append("inputs = report.findings[0].inputs  # too many values to list")
        arguments.append("*inputs")
    else:
        for i, x in enumerate(inputs):
            name = settings_of(op).name(i) + ("" if i < len(settings_of(op).names) else str(i))
            arguments.append(f"{name}_" if name in ("op", "np", "co", type(op).__name__) else name)
            lines.append(f"{arguments[-1]} = {_array(x)}")
    head = ["import numpy as np", "import customops as co", *dict.fromkeys(imports)]
    return "\n".join([*head, "", *lines, f"co.verify({', '.join(arguments + options)})"])


def native_snippet(subject: NativeSubject, inputs: Arrays, options: list[str]) -> str:
    """The same for a framework's function, with its own arrays."""
    imports = [f"import {subject.package}", "import customops as co"]
    lines: list[str] = []
    names: dict[int, str] = {}
    target = _reference_to(subject.wrapper or subject.f, subject.title, imports, lines)
    if subject.reference is not None and subject.wrapper is None:
        name = _reference_to(subject.reference, "reference", imports, lines)
        options = [f"reference={name}", *options]
    inputs = inputs[: subject.arguments]
    if sum(x.size for x in inputs) > _MOST_ELEMENTS:
        lines.append("# inputs are those that were verified, which have too many values to list.")
        arguments = ["*inputs"] * (subject.wrapper is None)
    else:
        for i, x in enumerate(inputs):
            name = identifier(subject.names[i])
            names[i] = (
                f"{name}_" if name in (target, "co", subject.package, *names.values()) else name
            )
            dtype = subject.inputs[i].dtype if subject.wrapper is None else x.dtype
            values = _values(x.astype(dtype))
            lines.append(f"{names[i]} = {subject.code_for(i, values, dtype.name)}")
            lines[-1] += f".reshape({x.shape})" * (not x.size)
        arguments = [
            repr(x)
            for x in subject.with_leaves(
                [*map(_Code, names.values()), *subject.inputs[subject.arguments :]]
            )
        ]
    call = f"co.verify({', '.join([target, *arguments, *options])})"
    return "\n".join([*dict.fromkeys(imports), "", *lines, call])


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def _reference_to(f: Any, name: str, imports: list[str], lines: list[str]) -> str:
    """An import of a function, or else a variable that the reader is to set."""
    owner = getattr(f, "__self__", None)
    if isinstance(owner, type):
        return f"{_class(owner, imports)}.{f.__name__}"
    module = sys.modules.get(getattr(f, "__module__", ""))
    for variable, value in vars(module).items() if module else ():
        if value is f or (isinstance(f, UserFunction) and type(value) is type(f)):
            return _class(
                types.SimpleNamespace(
                    __module__=f.__module__, __qualname__=variable, __name__=variable
                ),
                imports,
            )
    variable = "reference" if name == "reference" else "f"
    lines.append(
        f"# {variable} is the {name} that was verified."
        if variable == "f"
        else "# reference is the one that was given."
    )
    return variable


def _values(x: Array) -> str:
    """With the shortest digits that give the same values in their own dtype."""
    if is_floating(x):
        x = (
            x.astype(complex)
            if x.dtype.kind == "c"
            else x.astype(str if x.dtype.kind == "f" else float).astype(float)
        )
    return _literal(x.tolist(), [])


def _op(op: UserFunction, imports: list[str]) -> str:
    arguments = [f"{name}={_literal(value, imports)}" for name, value in arguments_of(op).items()]
    return f"{_class(type(op), imports)}({', '.join(arguments)})"


def _class(cls: Any, imports: list[str]) -> str:
    module, name = (
        sys.modules.get(cls.__module__),
        registered_name(cls) if isinstance(cls, type) else None,
    )
    top = cls.__qualname__.partition(".")[0]
    parts = cls.__module__.split(".")
    importable = (
        cls.__module__ != "__main__" and "<" not in cls.__qualname__ and hasattr(module, top)
    )
    if name is not None and not importable:
        return f"co.get({name!r})"
    if not importable:
        return cls.__name__
    path = getattr(module, "__file__", None)
    if path is not None:
        file = Path(path).resolve()
        depth = len(parts) - (file.name != "__init__.py")
        stem = file.parent.name if file.name == "__init__.py" else file.stem
        if stem != parts[-1] or not all(
            p.isidentifier() and not keyword.iskeyword(p) for p in parts
        ):
            imports.append("from customops.checks.targets import import_file")
            return f"import_file({str(file)!r}).{cls.__qualname__}"
        if "site-packages" not in file.parts and depth < len(file.parents):
            imports.append(f"import sys; sys.path.insert(0, {str(file.parents[depth])!r})")
    imports.append(f"from {cls.__module__} import {top}")
    return cls.__qualname__


def _literal(value: Any, imports: list[str]) -> str:
    kind = type(value)
    if value is None or value is Ellipsis or kind in (bool, int, str, bytes):
        return repr(value)
    if kind is float:
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if kind is complex:
        return f"complex({_literal(value.real, imports)}, {_literal(value.imag, imports)})"
    if kind in (list, tuple):
        items = ", ".join(_literal(item, imports) for item in value)
        return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
    if kind is dict:
        pairs = (f"{_literal(k, imports)}: {_literal(v, imports)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if kind is slice:
        return f"slice{_literal((value.start, value.stop, value.step), imports)}"
    if isinstance(value, np.dtype):
        return f"np.dtype({value.name!r})"
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fcibu"
    if is_array and value.size <= _MOST_ELEMENTS:
        return _array(np.asarray(value)) + "[()]" * isinstance(value, np.generic)
    if isinstance(value, UserFunction):
        return _op(value, imports)
    raise _NoLiteral


def _array(x: Array) -> str:
    if not x.size:
        return f"np.zeros({x.shape}, {x.dtype.name!r})"
    return f"np.array({_values(x)}, {x.dtype.name!r})"
