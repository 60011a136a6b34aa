"""Immutable values with declared attributes: the part of an op that is like a dataclass."""

from __future__ import annotations

import contextlib
import functools
import inspect
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from ..errors import DefinitionError, ImmutableError, InputError, TracingError, locate, op_error
from . import attributes
from .contents import alike, is_data, same_content
from .settings import SETTINGS

_BOOKKEEPING = frozenset({"__settings__", "_building", "_given", "_hash", "_is_fixed", "_sized"})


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
            kwargs[name] = value
        if hasattr(self, "__post_init__"):
            before = self.__dict__.copy()
            self.__dict__["_building"] = True
            try:
                self.__post_init__()
            except Exception as error:
                locate(error, self, "__post_init__")
                raise
            finally:
                del self.__dict__["_building"]
            self._remember(kwargs, before)

    def _remember(self, arguments: dict[str, Any], before: dict[str, Any]) -> None:
        """Keep the arguments that `__post_init__` may have changed, to make this value again."""
        for name, argument in arguments.items():
            old, new = before[name], self.__dict__[name]
            if new is old and type(old) not in (list, dict):
                continue
            given = self.__dict__.setdefault("_given", {})
            if attributes.is_plain(argument):
                given[name] = attributes.frozen(argument if type(old) in (list, dict) else old)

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
        if type(self) is not type(other) or self._identity() != other._identity():
            return False
        # What was read from a file, or drawn at random, does not follow from the attributes.
        mine, theirs = self.__dict__, other.__dict__
        for name in (mine.keys() | theirs.keys()) - self._fields.keys() - _BOOKKEEPING:
            if _is_cached(self, name) and not (is_data(mine.get(name)) and name in theirs):
                continue
            if not (name in mine and name in theirs and self._same(other, name)):
                return False
        return True

    def _same(self, other: Immutable, name: str) -> bool:
        assumed = (self, other)  # a closure or a bound method may lead back to them
        return same_content(self.__dict__[name], other.__dict__[name], assumed)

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
            if name not in ("__settings__", "_hash", "_is_fixed") and not _is_cached(self, name)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            self._store(name, value)


def fields_of(value: Immutable | type[Immutable]) -> dict[str, attributes.Field]:
    """The attributes that a class declares."""
    return value._fields


def attributes_of(value: Immutable) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value._fields}


def data_of(value: Immutable) -> dict[str, Any]:
    """The attributes, and whatever else `__post_init__` has assigned."""
    return {
        name: item
        for name, item in vars(value).items()
        if name not in _BOOKKEEPING and not _is_cached(value, name)
    }


def given_to(value: Immutable) -> dict[str, Any] | None:
    """The plain arguments that `__post_init__` has replaced. None if it has replaced none."""
    return vars(value).get("_given")


def arguments_of(value: Immutable) -> dict[str, Any]:
    """The arguments from which the constructor makes this value again.

    They are the attributes, unless `__post_init__` would change those a second time.
    """
    current = attributes_of(value)
    if not (given := given_to(value)):
        return current
    with contextlib.suppress(Exception):  # `__post_init__` may refuse its own results
        if all(map(alike, attributes_of(type(value)(**current)).values(), current.values())):
            return current
    return current | given


def _is_cached(value: Immutable, name: str) -> bool:
    return isinstance(getattr(type(value), name, None), functools.cached_property)
