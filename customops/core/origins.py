"""Which code is the user's own, as opposed to that of an installed library."""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
from types import FrameType, ModuleType
from typing import Any

_STANDARD = tuple(os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib"))
_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), "<frozen", _PACKAGE, *_STANDARD)
_FOLDERS = tuple(f"{os.sep}{name}{os.sep}" for name in ("site-packages", "dist-packages"))
_LIBRARIES = frozenset({"customops", "numpy", "scipy", "jax", "torch"})
"""Wherever they lie: on `PYTHONPATH`, in a source tree or in generated code."""
_NEVER = _LIBRARIES | sys.stdlib_module_names
_adopted: set[str] = set()


def package_of(value: Any) -> str:
    """The top-level package that defines a function, a method, a class or an instance's class."""
    owner = getattr(value, "__self__", None)
    module = (
        getattr(value, "__module__", None) or type(value if owner is None else owner).__module__
    )
    return str(module).partition(".")[0]


def adopt(function: Any) -> None:
    """Count a function's package as the user's although it is installed, since it was asked for."""
    package = package_of(function)
    if package not in _NEVER and not is_users(function):
        _adopted.add(package)
        is_users_class.cache_clear()


def is_users(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    if code is None:
        return is_users_class(function if isinstance(function, type) else type(function))
    return _is_users(code.co_filename, function.__globals__.get("__name__"))


@functools.lru_cache(maxsize=4096)
def is_users_class(cls: type) -> bool:
    package = cls.__module__.partition(".")[0]
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return package == "__main__" or (package not in _NEVER and _is_users(file or "", package))


def is_users_module(value: Any) -> bool:
    if not isinstance(value, ModuleType) or value.__name__.partition(".")[0] in _NEVER:
        return False
    return _is_users(getattr(value, "__file__", None) or "", value.__name__)


def is_users_frame(frame: FrameType) -> bool:
    return _is_users(frame.f_code.co_filename, frame.f_globals.get("__name__"))


def _is_users(file: str, module: str | None) -> bool:
    package = str(module).partition(".")[0]
    return package in _adopted or not (package in _LIBRARIES or _is_installed(file))


@functools.lru_cache(maxsize=4096)
def _is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or any(folder in file for folder in _FOLDERS)
