"""Immutable values with declared attributes: the part of an op that is like a dataclass."""

from __future__ import annotations

import functools
import inspect
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from ..errors import DefinitionError, ImmutableError, InputError, TracingError, locate, op_error
from . import attributes
from .settings import SETTINGS


class _Constructor:
    """Shows the attributes as the constructor's arguments to `help` and editors."""

    def __get__(self, op: object, cls: type[Immutable]) -> inspect.Signature | None:
        if op is not None:
            return None
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature(
            [inspect.Parameter(n, kind, default=f.default) for n, f in cls._fields.items()],
            __validate_parameters__=False,
        )


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class Immutable(attributes.Value):
    """An immutable value whose annotated class fields are its constructor's arguments."""

    if TYPE_CHECKING:
        _fields: ClassVar[dict[str, attributes.Field]]
    _fields = {}
    _sized = False
    """Whether an attribute holds a symbolic size, so that only a graph can run the op."""
    __signature__ = _Constructor()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        fields: dict[str, attributes.Field] = {}
        for base in reversed(cls.__mro__[1:]):
            fields.update(getattr(base, "_fields", {}))
        for name in fields.keys() & cls.__dict__.keys():
            fields[name] = attributes.as_field(cls.__dict__[name])
        cls._fields = fields | attributes.declared_fields(cls)

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        fields = self._fields
        if len(args) > len(fields) or not kwargs.keys() <= fields.keys():
            unknown = [name for name in kwargs if name not in fields]
            got = f"has no attribute {unknown[0]!r}" if unknown else f"got {len(args)} arguments"
            raise op_error(
                InputError,
                self,
                "",
                f"{got}; its attributes are {list(fields)}. Attributes go to the constructor "
                f"and inputs to the call: {type(self).__name__}(...)(x).",
            )
        for name, value in zip(fields, args, strict=False):
            if name in kwargs:
                raise op_error(InputError, self, "", f"attribute {name!r} was given twice.")
            kwargs[name] = value
        for name, (default, factory) in fields.items():
            value = kwargs[name] if name in kwargs else factory() if factory else default
            if value is attributes.REQUIRED:
                raise op_error(InputError, self, "", f"attribute {name!r} needs a value.")
            self._store(name, value)
        if hasattr(self, "__post_init__"):
            self.__dict__["_building"] = True
            try:
                self.__post_init__()
            except Exception as error:
                locate(error, self, "__post_init__")
                raise
            finally:
                del self.__dict__["_building"]

    def _store(self, name: str, value: Any) -> None:
        try:
            self.__dict__[name] = attributes.frozen(value)
        except TracingError as error:
            raise op_error(TracingError, self, "", f"attribute {name!r} {error}") from None
        if name in self._fields and attributes.holds_symbolic_size(value):
            self.__dict__["_sized"] = True

    if not TYPE_CHECKING:  # a visible __setattr__ would stop type checkers from seeing typos

        def __setattr__(self, name: str, value: Any) -> None:
            if "_building" not in self.__dict__:
                raise ImmutableError(
                    f"cannot assign {name!r}: a {type(self).__name__} is immutable and shared "
                    "between calls. Keep what backward needs in ctx.state; declare an attribute "
                    f"as an annotated class field ({name}: float = ...)."
                )
            if name in SETTINGS:
                raise DefinitionError(f"{name!r} is a class setting: make it a property.")
            self._store(name, value)

    def __delattr__(self, name: str) -> None:
        raise ImmutableError(f"cannot delete {name!r}: a {type(self).__name__} is immutable.")

    def _identity(self) -> Any:
        return tuple([attributes.identity(getattr(self, name)) for name in self._fields])

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Immutable):
            return NotImplemented
        return type(self) is type(other) and self._identity() == other._identity()

    def __hash__(self) -> int:
        if "_hash" not in self.__dict__:
            self.__dict__["_hash"] = hash((type(self), self._identity()))
        return self.__dict__["_hash"]

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in attributes_of(self).items())
        return f"{type(self).__name__}({listed})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.__dict__.items()
            if name not in ("__settings__", "_hash")
            and not isinstance(getattr(type(self), name, None), functools.cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            self._store(name, value)


def fields_of(value: Immutable | type[Immutable]) -> dict[str, attributes.Field]:
    """The attributes that a class declares."""
    return value._fields


def attributes_of(value: Immutable) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value._fields}
