"""Python code that reproduces a finding when it is pasted."""

from __future__ import annotations

import keyword
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import registered_name
from ...core.op.function import UserFunction
from ...core.op.immutable import attributes_of
from ...core.op.settings import settings_of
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


def _op(op: UserFunction, imports: list[str]) -> str:
    arguments = [f"{name}={_literal(value, imports)}" for name, value in attributes_of(op).items()]
    return f"{_class(type(op), imports)}({', '.join(arguments)})"


def _class(cls: type, imports: list[str]) -> str:
    module, name = sys.modules.get(cls.__module__), registered_name(cls)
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
    values = x.astype(complex if x.dtype.kind == "c" else float) if x.dtype.kind in "fc" else x
    if x.dtype.kind == "f":  # the shortest digits that give the same value in its own dtype
        values = x.astype(str).astype(float)
    return f"np.array({_literal(values.tolist(), [])}, {x.dtype.name!r})"
