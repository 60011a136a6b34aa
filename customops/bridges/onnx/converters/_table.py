"""Converters by domain and node type.

A converter takes the node's inputs by position, with None for one that is left out, and its
attributes by keyword. So an attribute that it does not name is refused, and so is a value outside
a `Literal` annotation. What was an attribute in old opsets and is an input in new ones is one
parameter. The keywords `opset` and `outputs` give the opset and the number of outputs. Returning
NotImplemented asks for the standard's own definition.
"""

from __future__ import annotations

import functools
import inspect
import json
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from ....core.arrays import Array
from ....core.catalog.serialization import from_dict
from ....core.errors import DefinitionError, UnsupportedError
from ....core.op.function import UserFunction
from ....core.op.immutable import fields_of
from .. import schemas
from ..conventions import DOMAIN

__all__ = ["Converter", "onnx_converter"]

F = TypeVar("F", bound=Callable[..., Any])


class Converter:
    """A function with what its signature says that it accepts."""

    def __init__(self, function: Callable[..., Any], standard: bool) -> None:
        self.function, self.standard = function, standard
        self._is_op = isinstance(function, type) and issubclass(function, UserFunction)

    @functools.cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function, eval_str=self.standard).parameters

    def check(self, name: str, value: Any) -> None:
        """Raise unless the function obeys this attribute."""
        if self._is_op:
            accepted = name in fields_of(self.function)  # type: ignore[arg-type]
        elif name in self._parameters:
            annotation = self._parameters[name].annotation
            if typing.get_origin(annotation) is Literal and value not in annotation.__args__:
                raise UnsupportedError(f"attribute {name}={value!r} is not supported")
            accepted = True
        else:
            accepted = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        if not accepted:
            raise UnsupportedError(f"attribute {name!r} is not supported")

    def __call__(
        self, inputs: Sequence[Array], attributes: dict[str, Any], extras: dict[str, Any]
    ) -> Any:
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        if self._is_op:
            return self.function(**attributes)(*given)
        wanted = {name: value for name, value in extras.items() if name in self._parameters}
        return self.function(*given, **(wanted | attributes))


_STANDARD: dict[str, Converter] = {}
_USERS: dict[tuple[str, str], Converter] = {}


def converts(*op_types: str) -> Callable[[F], F]:
    """Decorator: the converter of these standard node types."""

    def register(function: F) -> F:
        _STANDARD.update(dict.fromkeys(op_types, Converter(function, standard=True)))
        return function

    return register


def onnx_converter(op_type: str, domain: str = "") -> Callable[[F], F]:
    """Decorator: make `from_onnx` turn the nodes of this type into calls of your own.

    A function gets the node's inputs as Tensors and its attributes by keyword, and returns its
    outputs. An op class is built from the attributes and called on the inputs. An attribute that
    neither names is an error. It takes precedence over earlier and built-in converters.
    """
    if not isinstance(op_type, str) or not op_type or not isinstance(domain, str):
        raise DefinitionError(
            'onnx_converter: expected a node type and a domain, as in @co.onnx_converter("Gelu", '
            f'domain="com.microsoft"), got {op_type!r} and {domain!r}.'
        )

    def register(function: F) -> F:
        if not callable(function):
            raise DefinitionError(f"onnx_converter: {function!r} is not a function or an op.")
        call = (lambda *xs: function(*xs)) if isinstance(function, UserFunction) else function
        _USERS[schemas.domain(domain), op_type] = Converter(call, standard=False)
        return function

    return register


def find(domain: str, op_type: str) -> Converter | None:
    if (domain, op_type) in _USERS:
        return _USERS[domain, op_type]
    if domain == DOMAIN:
        return _REGISTERED
    return None if domain else _STANDARD.get(op_type)


def _registered_op(*inputs: Array, name: str, version: int, state: str) -> Any:
    """A node that `to_onnx` wrote for an op without a standard form."""
    return from_dict({"name": name, "version": version, "state": json.loads(state)})(*inputs)


_REGISTERED = Converter(_registered_op, standard=False)
