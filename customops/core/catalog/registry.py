"""Ops by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .. import plugins
from ..errors import DefinitionError, InputError, PluginError, UnknownOpError, registered_name
from ..op.function import UserFunction

__all__ = ["create", "get", "list_ops", "register"]

C = TypeVar("C", bound=type[UserFunction])

_classes: dict[str, type[UserFunction]] = {}


def register(name: str) -> Callable[[C], C]:
    """Class decorator: make an op available under a name, which saved data refers to.

    A name that is taken raises, unless the same class is being defined again.
    """
    if not isinstance(name, str) or not name.strip():
        raise DefinitionError(
            f'register: expected a name, got {name!r}. Write @co.register("package.op").'
        )

    def add(cls: C) -> C:
        if not (isinstance(cls, type) and issubclass(cls, UserFunction)):
            raise DefinitionError(
                f"register({name!r}): expected a subclass of co.UserFunction, got {cls!r}."
            )
        plugins.load()
        holder = _classes.get(name, cls)
        if _origin(holder) != _origin(cls):
            raise DefinitionError(
                f"register: the name {name!r} is taken by {_origin(holder)}, so {_origin(cls)} "
                "cannot have it. Choose another, such as one that starts with your package's."
            )
        _classes[name] = cls
        if registered_name(cls) is None:
            cls._registered_name = name  # type: ignore[attr-defined]
            cls.__unpickle__ = unpickle_op, (name,)
        return cls

    return add


def get(name: str) -> type[UserFunction]:
    """The class registered under `name`. Plugins are loaded if it takes that to find it."""
    if not isinstance(name, str):
        raise InputError(f"get: expected the name of an op, got {name!r}.")
    if name not in _classes:
        plugins.load()
    if name not in _classes:
        found = plugins.load_plugins()
        if name not in _classes:
            raise _unknown(name, [plugin for plugin in found if plugin.error is not None])
    return _classes[name]


def create(name: str, /, **attributes: Any) -> UserFunction:
    """An instance of the op registered under `name`."""
    return get(name)(**attributes)


def unpickle_op(name: str) -> UserFunction:
    """An op whose attributes a pickle is about to set."""
    return object.__new__(get(name))


unpickle_op.__module__ = "customops"  # pickles name it, so its path must outlast any move


def list_ops() -> list[str]:
    """The sorted names of all ops: built in, from plugins and registered by this program."""
    plugins.load()
    plugins.warn_about(plugins.load_plugins())
    return sorted(_classes)


def registered() -> dict[str, type[UserFunction]]:
    """The ops that are registered now, without loading any."""
    return dict(_classes)


def package_of(cls: type) -> str:
    """The top-level package that provides an op, by which the command line selects ops."""
    return cls.__module__.partition(".")[0]


def _origin(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _unknown(name: str, broken: list[plugins.Plugin]) -> UnknownOpError:
    import difflib

    near = difflib.get_close_matches(name, list(_classes))
    near += [n for n in sorted(_classes) if n.rpartition(".")[2] == name.lower() and n not in near]
    message = f"No op is registered as {name!r}. "
    if near:
        message += f"Did you mean {' or '.join(map(repr, near))}?"
    else:
        message += "Import the module that registers it, or install its plugin."
    if not broken:
        return UnknownOpError(message)
    error = PluginError(message + "".join(f"\nThe {plugin}" for plugin in broken))
    error.__cause__ = broken[0].error
    return error


def _adopt(name: str, loaded: Any) -> None:
    """An entry point may name an op class that no decorator has registered."""
    if isinstance(loaded, type) and registered_name(loaded) is None:
        register(name)(loaded)


plugins.on_entry_point.append(_adopt)
