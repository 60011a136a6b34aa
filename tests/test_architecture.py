"""Imports point one way, and built-in ops use only what a plugin can."""

import ast
import importlib.util
from pathlib import Path

import pytest

import customops as co

PACKAGE = Path(co.__file__).parent
LAYERS = ["core", "grad", "ops", "graph", "bridges", "checks", "commands", "cli", "__main__"]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in sorted(PACKAGE.rglob("*.py"))
    if path != PACKAGE / "__init__.py"
}


def imports(name):
    """The dotted name of everything that a module imports, or takes from `customops`."""
    for node in ast.walk(MODULES[name]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            source = importlib.util.resolve_name(source, name.rpartition(".")[0])
            yield from (f"{source}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "co":
            yield f"customops.{node.attr}"


def layer_of(dotted):
    """The layer that defines a name, or None for a name from outside the package."""
    package, _, rest = dotted.partition(".")
    first = rest.partition(".")[0]
    if package != "customops" or not first or (first.startswith("__") and first not in LAYERS):
        return None
    if first in LAYERS:
        return first
    value = getattr(co, first)
    home = getattr(value, "__module__", None) or value.__name__
    return layer_of(home)


def test_no_module_imports_from_a_later_layer():
    upward = [
        f"{name} imports {imported}"
        for name in MODULES
        for imported in imports(name)
        if layer_of(imported) and LAYERS.index(layer_of(imported)) > LAYERS.index(layer_of(name))
    ]
    assert upward == []


def test_built_in_ops_use_only_the_public_api():
    public = {f"customops.{name}" for name in co.__all__}
    public.add("customops.core.moved.keep_paths")  # for the pickles of earlier releases
    public |= {f"{co.dims.__name__}.{name}" for name in co.dims.__all__}
    private = [
        f"{name} imports {imported}"
        for name in MODULES
        if layer_of(name) == "ops"
        for imported in imports(name)
        if layer_of(imported) not in (None, "ops") and imported not in public
    ]
    assert private == []


@pytest.mark.parametrize(
    ("library", "layers"),
    [("torch", {"bridges", "checks"}), ("onnx", {"bridges"}), ("rich", {"checks", "commands"})],
)
def test_a_heavy_library_stays_in_its_layers(library, layers):
    users = {
        layer_of(name)
        for name in MODULES
        if any(imported.partition(".")[0] == library for imported in imports(name))
    }
    assert users <= layers


def test_every_module_declares_its_exports():
    def declares(tree):
        return any(isinstance(n, ast.Name) and n.id == "__all__" for n in ast.walk(tree))

    with_code = {name: tree for name, tree in MODULES.items() if tree.body[1:]}
    assert [name for name, tree in with_code.items() if not declares(tree)] == [
        "customops.__main__"
    ]
