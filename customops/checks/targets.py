"""Finding the ops that a word on a command line stands for: a name, a module or a file."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ..core import plugins
from ..core.catalog import registry
from ..core.catalog.registry import package_of
from ..core.errors import InputError, UnknownOpError, registered_name
from ..core.op.function import UserFunction
from .subjects.failures import user_line
from .subjects.frameworks.wrapping import Wrapped

__all__ = ["import_file"]


class Entry(NamedTuple):
    """An op class, and the target through which another process finds it again."""

    name: str
    cls: type[UserFunction]
    target: str


def resolve(targets: Sequence[str]) -> list[Entry]:
    """The ops of all targets, each once. Raises for a target that has none."""
    entries: dict[type, Entry] = {}
    for target in targets:
        for entry in _entries(target):
            entries.setdefault(entry.cls, entry)
    return list(entries.values())


def installed(builtin: bool) -> list[Entry]:
    """The built-in ops, or else those that installed plugins register."""
    plugins.load()
    if not builtin:
        plugins.load_plugins()
    classes = {cls: name for name, cls in sorted(registry.registered().items(), reverse=True)}
    entries = [Entry(name, cls, name) for cls, name in classes.items()]
    return sorted(
        (e for e in entries if (package_of(e.cls) == "customops") == builtin), key=lambda e: e.name
    )


def import_file(path: str | Path) -> ModuleType:
    """Import a Python file so that it finds the modules beside it, or the package around it."""
    file = Path(path).resolve()
    if not file.is_file():
        raise InputError(f"there is no file {str(path)!r}.")
    for module in list(sys.modules.values()):
        known = getattr(module, "__dict__", {}).get("__file__")
        if known and Path(known).name == file.name and Path(known).resolve() == file:
            return module

    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier() and root != root.parent:
        root, parts = root.parent, [root.name, *parts]
    for folder in (root, file.parent):
        if str(folder) not in sys.path:
            sys.path.insert(0 if folder == root else len(sys.path), str(folder))
    importlib.invalidate_caches()
    with _importing(str(path)):
        if root != file.parent and "." not in file.stem:
            module = importlib.import_module(".".join(parts))
            if Path(module.__file__ or "").resolve() == file:
                return module
        stem = file.stem.replace(".", "_")
        names = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2)))
        name = next(name for name in names if name not in sys.modules)
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise InputError("it is not a Python file.")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        return module


def import_target(target: str) -> ModuleType | None:
    """Import what a word stands for. For the name of a registered op there is no module."""
    if target not in registry.registered() and _is_path(target):
        path = Path(target)
        if path.is_dir() and not (path / "__init__.py").is_file():
            raise InputError(f"{target!r} is a folder but not a package. Name the .py files in it.")
        return import_file(path / "__init__.py" if path.is_dir() else target)
    try:
        registry.get(target)
    except UnknownOpError:
        if not all(part.isidentifier() for part in target.split(".")):
            raise
        if "" not in sys.path and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        with _importing(target):
            try:
                return importlib.import_module(target)
            except ModuleNotFoundError as error:
                if not f"{target}.".startswith(f"{error.name}."):
                    raise
        raise
    return None


def _entries(target: str) -> list[Entry]:
    source, _, name = target.rpartition("::")
    if source and target not in registry.registered():
        entries = _entries(source)
        if chosen := [entry for entry in entries if name in (entry.name, entry.cls.__name__)]:
            return chosen
        raise InputError(f"{source!r} has no op {name!r}, only {[e.name for e in entries]}.")
    module = import_target(target)
    if module is None:
        return [Entry(target, registry.get(target), target)]
    return _of_module(module, target, str(Path(target).resolve()) if _is_path(target) else target)


def _is_path(target: str) -> bool:
    has_separator = Path(target).name != target
    return target.endswith(".py") or (
        has_separator and (Path(target).exists() or "." in Path(target).name)
    )


def _of_module(module: ModuleType, shown: str, target: str) -> list[Entry]:
    """The ops that a module or its submodules define, or failing that, those that it imports."""
    visible = [
        v for v in vars(module).values() if isinstance(v, type) and issubclass(v, UserFunction)
    ]
    known = list(dict.fromkeys([*visible, *registry.registered().values()]))
    classes = [cls for cls in known if f"{cls.__module__}.".startswith(f"{module.__name__}.")]
    classes = [cls for cls in classes if not _is_base(cls)] or [
        cls for cls in visible if package_of(cls) != "customops" and not _is_base(cls)
    ]
    wrapped = list(_wrapped_in(module, target))
    if not classes and not wrapped:
        raise InputError(
            f"{shown!r} defines no op: no public subclass of co.UserFunction with a forward, "
            "and no variable that holds a result of co.from_torch or co.from_jax."
        )
    return [Entry(registered_name(cls) or cls.__name__, cls, target) for cls in classes] + wrapped


def _wrapped_in(module: ModuleType, target: str) -> Iterator[Entry]:
    """An op that wraps a framework's function goes by its variable, unless it was given a name."""
    inner = [m for name, m in list(sys.modules.items()) if name.startswith(f"{module.__name__}.")]
    for variable, op in (item for m in (module, *inner) for item in vars(m).items()):
        if Wrapped in type(op).__mro__ and not variable.startswith("_"):
            yield Entry(type(op).__name__ if op.source.is_named else variable, type(op), target)


def _is_base(cls: type[UserFunction]) -> bool:
    """Whether a class is a private helper, or is only there for others to complete."""

    def has(hook: str) -> bool:
        return not getattr(getattr(cls, hook), "_is_default", False)

    if registered_name(cls) is not None:
        return False
    complete = has("backward") and (cls.signature is not None or has("examples"))
    incomplete = not complete and bool(cls.__subclasses__() or not has("forward"))
    return cls.__name__.startswith("_") or incomplete


@contextlib.contextmanager
def _importing(target: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        problem = f"{type(error).__name__}: {error}{user_line(error)}"
        raise InputError(f"{target!r} failed to import: {problem}") from error
