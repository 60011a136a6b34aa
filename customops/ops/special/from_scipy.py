"""Ops that take their values and dtypes from `scipy.special`, which loads on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import customops as co

from ..common.ufuncs import U


def scipy_special() -> Any:
    return importlib.import_module("scipy.special")


class _LazyUfunc:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, op: object, cls: Any) -> Any:
        cls.ufunc = getattr(scipy_special(), self.name)
        return cls.ufunc


def scipy_ufunc(name: str) -> Callable[[U], U]:
    """Class decorator: register an op as `special.<name>`, and route SciPy's ufunc to it."""

    def define(cls: U) -> U:
        cls.ufunc = _LazyUfunc(name)
        co.register(f"special.{name}")(cls)
        co.implements(f"scipy.special.{name}")(cls())
        return cls

    return define
