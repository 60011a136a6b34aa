"""No public name, argument, flag or registered op ever disappears or moves.

public_surface.txt lists them. `python -m tests.test_public_surface` adds new ones to it.
"""

import argparse
import importlib
import inspect
from pathlib import Path

import customops as co
from customops import cli

LIST = Path(__file__).with_name("public_surface.txt")
MODULES = ["", ".grad", ".graph", ".ops", ".ops.linalg", ".ops.special", ".ops.nn", ".ops.rnn"]
MODULES += [f".scipy.{name}" for name in ("linalg", "special", "stats", "spatial.distance")]
MODULES += [f".scipy.{name}" for name in ("optimize", "integrate", "sparse", "sparse.linalg")]
MODULES += [".rules", ".ops.implicit"]


def arguments(path, function):
    """A line for each way to pass each argument, and for each that may be left out."""
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{path}({'*' if p.kind is p.VAR_POSITIONAL else '**'})"
            continue
        place = "" if p.kind is p.KEYWORD_ONLY else f"{position}:"
        name = "" if p.kind is p.POSITIONAL_ONLY else p.name
        yield f"{path}({place}{name}{'' if p.default is p.empty else '='})"


def names(path, value):
    yield path
    if not str(getattr(value, "__module__", "")).startswith("customops"):
        return
    if inspect.isfunction(value):
        yield from arguments(path, value)
    elif inspect.isclass(value) and not (
        issubclass(value, Exception) or type(value).__name__ == "StandIn"
    ):
        yield from arguments(path, value)
        for member, item in vars(value).items():
            if not member.startswith("_"):
                yield f"{path}.{member}"
                if inspect.isfunction(item) and value is not co.Tensor:
                    yield from arguments(f"{path}.{member}", item)


def flags(path, parser):
    for action in parser._actions:
        yield from (f"{path} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for command, subparser in action.choices.items():
                yield from flags(f"{path} {command}", subparser)


def surface():
    modules = {f"co{path}": importlib.import_module(f"customops{path}") for path in MODULES}
    for path, module in (modules | {"co.dims": co.dims, "co.domains": co.domains}).items():
        for name in module.__all__:
            yield from names(f"{path}.{name}", getattr(module, name))
    for name in co.list_ops():
        if (cls := co.get(name)).__module__.startswith("customops."):
            yield f"op {name}"
            yield from (f"op {name} {field}" for field in inspect.signature(cls).parameters)
    yield from flags("customops", cli.build_parser())


def test_nothing_public_has_gone():
    listed, present = set(LIST.read_text().splitlines()), set(surface())
    present |= {line.replace("=)", ")") for line in present}  # an argument may gain a default
    assert sorted(listed - present) == []


def test_everything_public_is_listed():
    assert sorted(set(surface()) - set(LIST.read_text().splitlines())) == []


if __name__ == "__main__":
    LIST.write_text("\n".join(sorted({*LIST.read_text().splitlines(), *surface()})) + "\n")
