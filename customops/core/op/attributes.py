"""An op's attributes: how they are declared, frozen and compared."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import freeze
from ..dims import Dim
from ..errors import TracingError
from ..spec import Spec
from ..tracing.constants import Constant
from ..tracing.tensor import Tensor

REQUIRED: Any = inspect.Parameter.empty
_PLAIN = frozenset({int, str, bool, bytes, type(None), type(Ellipsis)})
_CLASS_VARIABLE = re.compile(r"['\"]?(\w+\.)*ClassVar\b")


class Value:
    """Base of the objects, ops among them, that compare by content when they are attributes."""

    __slots__ = ()


class Field(NamedTuple):
    """One declared attribute."""

    default: Any = REQUIRED
    factory: Callable[[], Any] | None = None


def declared_fields(cls: type) -> dict[str, Field]:
    """The attributes that the body of `cls` declares, in order."""
    fields = {}
    for name, annotation in inspect.get_annotations(cls).items():
        if not _CLASS_VARIABLE.match(str(annotation)):
            fields[name] = as_field(cls.__dict__.get(name, REQUIRED))
    return fields


def as_field(default: Any) -> Field:
    if not isinstance(default, dataclasses.Field):
        return Field(default)
    if default.default_factory is not dataclasses.MISSING:
        return Field(factory=default.default_factory)
    return Field() if default.default is dataclasses.MISSING else Field(default.default)


def frozen(value: Any) -> Any:
    """`value` cut loose from the caller: containers are copied, arrays copied and frozen."""
    kind = type(value)
    if kind in _PLAIN or kind is float:
        return value
    if kind is tuple or kind is list:
        return kind([frozen(item) for item in value])
    if kind is dict:
        return {key: frozen(item) for key, item in value.items()}
    if kind is np.ndarray or kind is Constant:
        return freeze(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _with_frozen_arrays(value)
    if isinstance(value, Tensor) or getattr(value, "requires_grad", None) is True:
        raise TracingError(
            "holds a Tensor, and no derivative can reach an attribute. Pass it as an input."
        )
    return value


def _with_frozen_arrays(record: Any) -> Any:
    """A named tuple with its arrays frozen. Its other fields stay the caller's own objects."""
    items = [x if isinstance(x, list | dict) else frozen(x) for x in record]
    if all(map(operator.is_, items, record)):
        return record
    copy = tuple.__new__(type(record), items)
    getattr(copy, "__dict__", {}).update(getattr(record, "__dict__", {}))
    return copy


def holds_symbolic_size(value: Any) -> bool:
    kind = type(value)
    if kind is tuple or kind is list:
        return any(type(item) is not int and holds_symbolic_size(item) for item in value)
    if kind is slice:
        return holds_symbolic_size((value.start, value.stop, value.step))
    return kind is Dim


def identity(value: Any) -> Any:
    """A key that two values share exactly when they have the same type and the same bits.

    Objects whose content is not known, such as callables, share it only with themselves.
    """
    kind = type(value)
    if kind in _PLAIN or isinstance(value, Value | Dim | Spec | np.dtype):
        return kind, value
    if kind is float or kind is complex:
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, tuple | list):
        return kind, tuple(map(identity, value))
    if kind is dict:
        return kind, frozenset((identity(key), identity(item)) for key, item in value.items())
    if kind is slice:
        return kind, identity((value.start, value.stop, value.step))
    if kind is np.ndarray or isinstance(value, np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    return object, id(value)


def is_plain(value: Any) -> bool:
    """Whether a value is made of numbers, strings and arrays alone."""
    if isinstance(value, tuple | list | dict):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return type(value) in _PLAIN or isinstance(
        value, float | complex | np.ndarray | np.generic | np.dtype | Dim | Value
    )
