"""Where ops come from: the package's own modules and installed plugins, imported on demand."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

ENTRY_POINT_GROUP = "customops.ops"

builtin_modules: list[str] = []
"""The modules that register built-in ops. The package fills this in, so that core names none."""

on_entry_point: list[Callable[[str, Any], None]] = []
"""Called with the name and the object of each entry point that loads."""


class Plugin(NamedTuple):
    """An entry point, and the error with which it failed to load, if it did."""

    name: str
    value: str
    error: BaseException | None = None

    @property
    def package(self) -> str:
        return self.value.partition(":")[0].partition(".")[0].strip()

    def __str__(self) -> str:
        failure = f" failed to load: {type(self.error).__name__}: {self.error}"
        return f"plugin {self.name!r} ({self.value}){failure if self.error else ''}"


class PluginWarning(UserWarning):
    """An installed plugin failed to load."""


_plugins: dict[tuple[str, str], Plugin] = {}
_is_postponed = contextvars.ContextVar("postponed", default=False)


def load() -> None:
    """Import the built-in ops. They come ahead of any other definition, so the order is fixed."""
    for module in () if _is_postponed.get() else builtin_modules:
        importlib.import_module(module)


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """For the definitions that the built-in ops are built on, and that so come ahead of them."""
    token = _is_postponed.set(True)
    try:
        yield
    finally:
        _is_postponed.reset(token)


def load_plugins() -> list[Plugin]:
    """Load each installed plugin once. A broken one is recorded and does not hide the rest."""
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        key = entry.name, entry.value
        if key not in _plugins:
            try:
                loaded = entry.load()
                for callback in on_entry_point:
                    callback(entry.name, loaded)
                _plugins[key] = Plugin(*key)
            except (Exception, SystemExit) as error:
                _plugins[key] = Plugin(*key, error)
        found.append(_plugins[key])
    return found


def warn_about(plugins: list[Plugin]) -> None:
    for plugin in plugins:
        if plugin.error is not None:
            warnings.warn(f"customops: {plugin}", PluginWarning, stacklevel=3)
