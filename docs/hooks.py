"""The reference pages that are written from the package.

MkDocs makes the API reference as it builds. The two lists are kept in the repository, to be read
there: run this file to renew them.
"""

from __future__ import annotations

import collections
import html
import importlib
import inspect
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import customops as co

NAMESPACES = ["", "ops", "ops.linalg", "ops.special", "ops.nn", "ops.rnn"]
NAMESPACES += ["ops.implicit", "rules", "domains", "dims"]
MODULES = ["numpy.linalg", "numpy.fft", "scipy.special", "numpy"]
IN_SOME_RELEASES = {"numpy": ["in1d", "minmax", "top_k", "polynomial.polynomial.polyvalnd"]}
REPLACEMENTS = ["customops.numpy"] + [
    f"customops.scipy.{name}"
    for name in (
        *("fft", "integrate", "interpolate", "linalg", "optimize", "sparse", "sparse.linalg"),
        *("spatial.distance", "special", "stats"),
    )
]


def on_files(files: Any, config: Any) -> Any:
    from mkdocs.structure.files import File

    files.append(File.generated(config, "api.md", content="\n".join(api_page())))
    return files


def ops_page() -> Iterator[str]:
    yield "# Built-in ops\n"
    yield "`customops show NAME` prints an op's settings and the derivation of its gradient.\n"
    yield "| Name | Attributes | Computes |\n|---|---|---|"
    for name in co.list_ops():
        cls = co.get(name)
        if cls.__module__.startswith("customops."):
            attributes = ", ".join(f"`{field}`" for field in inspect.signature(cls).parameters)
            summary = " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split())
            yield f"| `{name}` | {attributes} | {_cell(summary)} |"


def functions_page() -> Iterator[str]:
    yield "# Supported functions\n"
    yield "These take Tensors as they are. `co.supported_functions()` lists the installed ones.\n"
    groups = collections.defaultdict(list)
    for name in map(co.function_name, co.supported_functions()):
        module = next(prefix for prefix in MODULES if name.startswith(f"{prefix}."))
        groups[module].append(name.removeprefix(f"{module}."))
    for module, names in sorted(groups.items()):
        yield f"## {module}\n\n{_listed(sorted({*names, *IN_SOME_RELEASES.get(module, ())}))}\n"
    yield "## Replacements\n"
    yield "These take Tensors if they are imported from here, or under `co.traceable`.\n"
    for name in REPLACEMENTS:
        replacing = vars(importlib.import_module(name))
        names = replacing.get("REPLACED") or replacing["__all__"]
        yield f"### {name}\n\n{_listed(sorted(names))}\n"


def _listed(names: list[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 100)


def api_page() -> Iterator[str]:
    yield "# API reference\n"
    for path in NAMESPACES:
        module: Any = co
        for part in filter(None, path.split(".")):
            module = getattr(module, part)
        yield f"## {'.'.join(filter(None, ['co', path]))}\n"
        for name in module.__all__:
            value = co.grad.grad if name == "grad" else getattr(module, name)
            if inspect.isclass(value) or inspect.isfunction(value):
                yield from _entry(name, value)


def _entry(name: str, value: Any) -> Iterator[str]:
    if not value.__module__.startswith("customops"):
        return
    yield f"### {name}\n\n```text\n{name}{_parameters(value)}\n```\n\n{_text(value)}\n"
    for member, item in vars(value).items() if inspect.isclass(value) else ():
        item = getattr(item, "__func__", item)
        documented = inspect.isfunction(item) or isinstance(item, property)
        if documented and item.__doc__ and not member.startswith("_") and value is not co.Tensor:
            call = _parameters(item) if inspect.isfunction(item) else ""
            yield f"**`{member}{call}`**: {_text(item)}\n"


def _parameters(value: Any) -> str:
    if inspect.isclass(value) and issubclass(value, Exception):
        return f"({', '.join(base.__name__ for base in value.__bases__)})"
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls", "_")]
    return str(inspect.Signature(bare, __validate_parameters__=False))


def _text(value: Any) -> str:
    return inspect.cleandoc(value.__doc__ or "")


def _cell(text: str) -> str:
    """Text for a table cell. Outside code spans, a formula's * and | are not markup."""
    parts = text.split("`")
    parts[::2] = [
        html.escape(part).replace("|", "&#124;").replace("*", "&#42;").replace("[", "&#91;")
        for part in parts[::2]
    ]
    return "`".join(parts)


if __name__ == "__main__":
    for page, lines in {"ops.md": ops_page(), "numpy-functions.md": functions_page()}.items():
        Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parent, page).write_text(
            "\n".join(lines).rstrip() + "\n", encoding="utf-8"
        )
