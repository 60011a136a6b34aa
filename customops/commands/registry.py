"""`customops list` and `customops show`."""

from __future__ import annotations

import argparse
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from ..checks.diagnosis.markup import printable
from ..core import plugins
from ..core.catalog import registry
from ..core.op.attributes import REQUIRED
from ..core.op.function import UserFunction
from ..core.op.immutable import fields_of
from ..core.op.settings import HOOKS, SETTINGS
from ._common import add_command

__all__ = ["add_commands"]


def add_commands(subparsers: Any) -> None:
    summary = "list the registered ops, built in and from plugins"
    parser = add_command(subparsers, "list", _list, summary)
    parser.add_argument("text", nargs="?", default="", help="only names that contain this")
    parser.add_argument("--plugins", action="store_true", help="leave out the built-in ops")

    summary = "show an op's attributes, settings, hooks and documentation"
    parser = add_command(subparsers, "show", _show, summary)
    parser.add_argument("name", metavar="NAME", help="a registered name, a module or a .py file")


def _list(arguments: argparse.Namespace) -> None:
    plugins.load()
    for plugin in plugins.load_plugins():
        if plugin.error is not None:
            print(f"customops: warning: the {plugin}", file=sys.stderr)
    listed = {
        name: cls
        for name, cls in sorted(registry.registered().items())
        if arguments.text in name
        and not (arguments.plugins and registry.package_of(cls) == "customops")
    }
    width = max(map(len, listed), default=0)
    for name, cls in listed.items():
        summary = _documentation(cls).partition("\n")[0]
        print(printable(f"{name:{width}}  {summary}".rstrip()))


def _show(arguments: argparse.Namespace) -> None:
    from ..checks.targets import resolve

    pages = []
    for entry in resolve([arguments.name]):
        rows = [f"  {key:18} {value}" for key, value in _facts(entry.cls)]
        pages.append("\n".join([entry.name, *rows, "", _documentation(entry.cls)]).rstrip())
    print(printable("\n\n".join(pages)))


def _facts(cls: type[UserFunction]) -> Iterator[tuple[str, object]]:
    yield "class", f"{cls.__module__}.{cls.__qualname__}"
    inputs = list(inspect.signature(cls.forward).parameters.values())[2:]
    yield "inputs", ", ".join("*" * (p.kind is p.VAR_POSITIONAL) + p.name for p in inputs)
    attributes = [
        name if field.default is REQUIRED else f"{name}={field.default!r}"
        for name, field in fields_of(cls).items()
    ]
    yield "attributes", ", ".join(attributes) or "none"
    for name in SETTINGS:
        value = getattr(cls, name)
        if value is not None:
            yield name, "depends on the attributes" if hasattr(value, "__get__") else value
    own = [hook for hook in HOOKS if not getattr(getattr(cls, hook), "_is_default", False)]
    yield "hooks", ", ".join(own)


def _documentation(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "")
