"""Ops as JSON data.

What JSON can say exactly is stored as it is. Anything else is an object with the one key
`$<type>`: see `encode`. Decoding builds only these types and registered ops.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import dims
from ..arrays import Array, freeze
from ..errors import (
    CustomOpsError,
    SerializationError,
    hook_error,
    locate,
    op_error,
    registered_name,
)
from ..op.attributes import frozen, is_plain
from ..op.contents import alike, is_data
from ..op.function import UserFunction
from ..op.immutable import data_of, fields_of, given_to
from ..op.settings import settings_of
from ..op.traits import traits_of
from ..spec import Spec
from . import registry

__all__ = ["from_dict", "to_dict"]

_STORABLE_KINDS = "fcibuSUmM"


def to_dict(op: UserFunction) -> dict[str, Any]:
    """An op's `name`, `version` and `state`, as data that `json.dumps` takes without loss."""
    return Encoder().op(op)


def from_dict(data: Mapping[str, Any]) -> UserFunction:
    """Rebuild an op from `to_dict`'s result, through the registry."""
    try:
        return Decoder().op(data)
    except RecursionError:
        raise SerializationError("from_dict: the data is nested too deeply.") from None


class Encoder:
    """Turns values into JSON data. A file format overrides `array` to store arrays its own way."""

    def op(self, op: UserFunction) -> dict[str, Any]:
        if not isinstance(op, UserFunction):
            raise SerializationError(f"to_dict: expected an instance of an op, got {op!r}.")
        name = registered_name(op)
        if name is None:
            message = 'the op has no name to be stored under. Add @co.register("package.op").'
            raise op_error(SerializationError, op, "", message)
        return {"name": name, "version": op.version, "state": self.state(op)}

    def state(self, op: UserFunction) -> dict[str, Any]:
        try:
            state = op.serialize()
        except Exception as error:
            locate(error, op, "serialize")
            raise
        if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
            message = f"returned {state!r}, expected a dict with strings for keys."
            raise hook_error(op, "serialize", message, "serialization")
        encoded = {}
        for key, value in _faithful(op, dict(state)).items():
            try:
                encoded[key] = self.encode(value)
            except SerializationError as error:
                if error.located:
                    raise
                raise op_error(
                    SerializationError,
                    op,
                    "serialize",
                    f"{key!r} {error} Write serialize and deserialize to store it as numbers, "
                    "strings, lists, tuples, dicts, dtypes or arrays.",
                ) from None
        return encoded

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"$float": _float_text(value)}
        if kind is list:
            return [item if type(item) is int else self.encode(item) for item in value]
        if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        tag, content = self._tagged(value)
        return {f"${tag}": content}

    def array(self, value: Array) -> Any:
        data = base64.b64encode(value.tobytes()).decode("ascii")
        return {"dtype": value.dtype.str, "shape": list(value.shape), "data": data}

    def _tagged(self, value: Any) -> tuple[str, Any]:
        kind = type(value)
        if kind is tuple:
            return "tuple", self.encode(list(value))
        if kind is dict:
            return "dict", self.encode([list(item) for item in value.items()])
        if kind is complex:
            return "complex", self.encode([value.real, value.imag])
        if kind is slice:
            return "slice", self.encode([value.start, value.stop, value.step])
        if kind is bytes:
            return "bytes", base64.b64encode(value).decode("ascii")
        if value is Ellipsis:
            return "ellipsis", None
        if kind is dims.Dim:
            return "dim", self.encode([[c, *monomial] for monomial, c in value.terms.items()])
        if kind is Spec:
            return "spec", [self.encode(list(value.shape)), value.dtype.str]
        if isinstance(value, UserFunction):
            return "op", self.op(value)
        if isinstance(value, np.dtype) and value.kind in _STORABLE_KINDS:
            return "dtype", value.str
        if kind is type and value in _SCALAR_TYPES.values():
            return "type", next(name for name, t in _SCALAR_TYPES.items() if t is value)
        if (kind is np.ndarray or isinstance(value, np.generic)) and (
            value.dtype.kind in _STORABLE_KINDS
        ):
            if kind is np.ndarray:
                return "array", self.array(value)
            return "scalar", Encoder.array(self, np.asarray(value))
        raise SerializationError(f"holds a {kind.__name__}, which cannot be stored.")


def _faithful(op: UserFunction, state: dict[str, Any]) -> dict[str, Any]:
    """A state from which the op comes back as it is, although `__post_init__` runs again."""
    given, fields = given_to(op), fields_of(op)
    held = {k: v for k, v in data_of(op).items() if is_data(v) or (k in state and is_plain(v))}
    held = {k: v for k, v in held.items() if k in state or k not in fields}
    if traits_of(type(op)).primitive or (given is None and held.keys() <= fields.keys()):
        return state
    changed: list[str] = []
    original = {name: value for name, value in (given or {}).items() if name in state}
    for candidate in [state, state | original][: 1 + bool(original)]:
        try:
            copy = data_of(type(op).deserialize(frozen(candidate), op.version))
        except Exception:  # `__post_init__` may refuse its own results
            continue
        changed = [name for name, value in held.items() if not alike(value, copy.get(name))]
        if not changed:
            return candidate
    if not changed or "deserialize" in settings_of(op).hooks:
        return state
    message = (
        f"{changed[0]!r} would come back with another value, since __post_init__ runs again when "
        "the op is loaded. Make that data an attribute which __post_init__ leaves as it is, or "
        "write serialize and deserialize."
    )
    raise op_error(SerializationError, op, "serialize", message)


class Decoder:
    """The inverse of `Encoder`."""

    def op(self, data: Any) -> UserFunction:
        keys = ["name", "version", "state"]
        if not isinstance(data, Mapping) or data.keys() != set(keys):
            got = f"the keys {list(data)}" if isinstance(data, Mapping) else type(data).__name__
            raise SerializationError(f"a stored op is a dict with the keys {keys}, got {got}.")
        name, version, state = (data[key] for key in keys)
        if not isinstance(name, str):
            raise SerializationError(f"a stored op's name must be a string, got {name!r}.")
        return self.rebuild(registry.get(name), version, state)

    def rebuild(self, cls: type[UserFunction], version: Any, state: Any) -> UserFunction:
        def refuse(message: str) -> SerializationError:
            return op_error(SerializationError, cls, "deserialize", message)

        def check_version(newest: Any) -> None:
            if isinstance(newest, int) and version > newest:
                raise refuse(
                    f"the data has version {version}, which is newer than the installed op's "
                    f"version {newest}. Upgrade the package that provides the op."
                )

        if type(version) is not int or version < 1:
            raise refuse(f"version must be an int of at least 1, got {version!r}.")
        if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
            raise refuse(f"state must be a dict with strings for keys, got {state!r}.")
        check_version(cls.version)
        values = {}
        for key, value in state.items():
            try:
                values[key] = self.decode(value)
            except (TypeError, ValueError, LookupError, ArithmeticError, SyntaxError) as error:
                if isinstance(error, CustomOpsError) and (
                    error.located or isinstance(error, LookupError)
                ):
                    raise
                raise refuse(f"the stored value of {key!r} is malformed: {error}") from None
        try:
            op = cls.deserialize(values, version)
        except Exception as error:
            locate(error, cls, "deserialize")
            raise
        if not isinstance(op, UserFunction):
            message = f"returned {op!r}, expected an instance of the op."
            raise hook_error(cls, "deserialize", message, "serialization")
        check_version(op.version)  # a version that is a property is known only now
        return op

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return [item if type(item) is int else self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        if not any(isinstance(key, str) and key.startswith("$") for key in data):
            return {key: self.decode(item) for key, item in data.items()}
        ((tag, content),) = data.items()
        if tag == "$op":
            return self.op(content)
        if tag == "$array":
            return self.array(content)
        if tag not in _BUILDERS:
            raise ValueError(f"unknown type {tag!r}.")
        return _BUILDERS[tag](self.decode(content))

    def array(self, content: Any) -> Array:
        return freeze(_inline_array(content))


def _float_text(value: float) -> str:
    return ("-" if math.copysign(1, value) < 0 else "") + repr(abs(value))


def _dtype(text: Any) -> np.dtype[Any]:
    if not isinstance(text, str) or np.dtype(text).kind not in _STORABLE_KINDS:
        raise ValueError(f"{text!r} is not a dtype that can be stored.")
    return np.dtype(text)


def _inline_array(content: Any) -> Array:
    data = base64.b64decode(content["data"], validate=True)
    return np.frombuffer(data, _dtype(content["dtype"])).reshape(content["shape"])


def _dim(terms: Any) -> dims.Size:
    def size(atom: Any) -> dims.Size:
        if isinstance(atom, str):
            return dims.named(atom)
        if not all(type(argument) in (int, dims.Dim) for argument in atom[1:]):
            raise ValueError(f"{atom!r} is not a size.")
        return dims.algebra.FUNCTIONS[atom[0]](*atom[1:])

    if not all(type(term[0]) is int for term in terms):
        raise ValueError(f"{terms!r} is not a size.")
    return sum(c * math.prod(map(size, atoms)) for c, *atoms in terms)


_SCALAR_TYPES: dict[str, type] = {t.__name__: t for t in (bool, int, float, complex)} | {
    f"numpy.{np.dtype(code).name}": np.dtype(np.dtype(code).name).type for code in "?bhiqBHIQefdFD"
}

_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$dict": dict,
    "$complex": lambda parts: complex(*parts),
    "$slice": lambda parts: slice(*parts),
    "$bytes": lambda text: base64.b64decode(text, validate=True),
    "$ellipsis": lambda _: Ellipsis,
    "$dim": _dim,
    "$spec": lambda parts: Spec(*parts),
    "$dtype": _dtype,
    "$type": _SCALAR_TYPES.__getitem__,
    "$scalar": lambda content: _inline_array(content)[()],
}
