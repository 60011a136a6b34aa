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

__all__ = ["add_commands"]

_TAKEN = {"customops", "jax", "numpy", "pytest", "rich", "scipy", "tests", "torch"}

_OP = '''\
"""The ops of $project. Importing this module registers them."""

import numpy as np

import customops as co


@co.register("$package.softplus")
class Softplus(co.UserFunction):
    """A smooth maximum of x and 0.

    Forward:  y = log(1 + exp(beta x)) / beta
    Backward: dx = dy (1 - exp(-beta y))
    """

    beta: float = 1.0
    signature = "()->()"
    checks = co.Checks(order=2)

    def forward(self, ctx, x):
        return np.logaddexp(0, self.beta * x) / self.beta

    def backward(self, ctx, g):
        (y,) = ctx.outputs
        return -g * np.expm1(-self.beta * y)

    @classmethod
    def variants(cls):
        yield cls()
        yield cls(beta=2.5)
'''

_TEST = '''\
"""Facts about the ops. The `customops` option in pyproject.toml adds their verification."""

import numpy as np

import customops as co
from $package import Softplus


def test_softplus_at_zero():
    value, slope = co.value_and_grad(Softplus(beta=2.0))(0.0)
    assert np.isclose(value, np.log(2) / 2)
    assert np.isclose(slope, 0.5)
'''

_PYPROJECT = """\
[build-system]
requires = ["setuptools>=68"]
build-backend = "setuptools.build_meta"

[project]
name = "$project"
version = "0.1.0"
description = "Ops for customops."
requires-python = ">=3.11"
# customops is not on PyPI, so it is not listed here: install it first, by path or git URL.
dependencies = ["numpy"]

[project.entry-points."customops.ops"]
$package = "$package"

[tool.setuptools]
packages = ["$package"]

[tool.pytest.ini_options]
pythonpath = ["."]
customops = ["$package"]
"""

_WORKFLOW = """\
# Set the repository variable CUSTOMOPS_SOURCE to where pip finds customops, such as
# git+https://<host>/<owner>/customops.git@<commit>.
name: Verify

on: [push, pull_request]

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          CUSTOMOPS_SOURCE: ${{ vars.CUSTOMOPS_SOURCE }}
        run: pip install "$${CUSTOMOPS_SOURCE:?set this repository variable}" pytest .
      - name: Verify the ops and run the tests
        run: pytest
"""

_README = """\
# $project

Ops for customops. Install customops first, by path or git URL. Then:

```sh
customops verify $package  # check every op against finite differences and JAX
pytest  # the same, and the tests in tests/
pip install -e .  # now co.create("$package.softplus") works in any program
```
"""

_FILES = {
    "$package/__init__.py": _OP,
    "tests/test_$package.py": _TEST,
    "pyproject.toml": _PYPROJECT,
    ".github/workflows/verify.yml": _WORKFLOW,
    "README.md": _README,
}


def add_commands(subparsers: Any) -> None:
    summary = "write a plugin package with an op, its entry point, a test and a CI workflow"
    parser = add_command(subparsers, "new", _new, summary)
    parser.add_argument("name", metavar="NAME", help="the folder to write, which names the package")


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

    files = {root / fill(path): fill(text) for path, text in _FILES.items()}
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
