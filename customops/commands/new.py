"""`customops new`: a plugin package that verifies as it stands."""

from __future__ import annotations

import argparse
import keyword
import os
import re
import shlex
import sys
from pathlib import Path
from string import Template
from typing import Any

from ..core.errors import InputError
from ._common import add_command
from ._templates import FRAMEWORKS, files_of

__all__ = ["add_commands"]

_TAKEN = {"customops", "jax", "numpy", "pytest", "rich", "scipy", "tests", "torch"}


def add_commands(subparsers: Any) -> None:
    summary = "write a plugin package with an op, its entry point, a test and a CI workflow"
    parser = add_command(subparsers, "new", _new, summary)
    parser.add_argument("name", metavar="NAME", help="the folder to write, which names the package")
    parser.add_argument(
        "--framework",
        choices=list(FRAMEWORKS),
        default="numpy",
        help="what the op is written in (default: numpy)",
    )


def _new(arguments: argparse.Namespace) -> None:
    root = Path(arguments.name)
    project = os.path.basename(os.path.realpath(root))
    package = project.replace("-", "_").lower()
    if not re.fullmatch(r"[a-z](\w*[a-z0-9])?", package, re.ASCII) or keyword.iskeyword(package):
        raise InputError(
            f"{project!r} cannot name a package. Start with a letter, and use letters, digits, "
            "'-' and '_', as in 'my-ops'."
        )
    if package in _TAKEN or package in sys.stdlib_module_names:
        raise InputError(f"a package named {package!r} would hide the module of that name.")

    def fill(text: str) -> str:
        return Template(text).safe_substitute(project=project, package=package)

    files = {root / fill(path): fill(text) for path, text in files_of(arguments.framework).items()}
    blocked = [path for path in files if path.exists() or path.is_symlink()]
    blocked += {p for path in files for p in path.parents if p.exists() and not p.is_dir()}
    if blocked:
        raise InputError(f"nothing was written, because {str(blocked[0])!r} exists.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        print(f"wrote {path}")
    print(f"\nNext: cd {shlex.quote(str(root))} && customops verify {package}")
