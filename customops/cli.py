"""The `customops` command. Each module of `customops.commands` adds its own subcommands."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from . import __version__, commands
from .core.errors import CustomOpsError

__all__ = ["main"]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="customops",
        description="Verify, list and inspect custom ops and the graphs that use them.",
    )
    parser.add_argument("--version", action="version", version=f"customops {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        if add_commands := getattr(importlib.import_module(module.name), "add_commands", None):
            add_commands(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 for success, 1 if an op did not pass and 2 for a wrong call."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a name's letters
    try:
        status = arguments.run(arguments) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (CustomOpsError, OSError) as error:
        from .graph.io.text import printable  # a message may quote what a file holds

        message = "\n".join([f"customops: error: {error}", *getattr(error, "__notes__", ())])
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("customops: interrupted", file=sys.stderr)
        return 130
