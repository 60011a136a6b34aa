"""What an op's code and attributes say before it runs: its numbers, and what it calls."""

from __future__ import annotations

import dis
import functools
import numbers
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.op.function import UserFunction
from ...core.op.immutable import attributes_of
from ..subjects.failures import MACHINERY

_LIBRARIES = {"numpy", "scipy", "customops", *sys.stdlib_module_names}
_GATEWAYS = {"ctypes", "_ctypes", "subprocess"}
_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_CLOCKS = {"sleep", "monotonic", "perf_counter", "process_time", "thread_time"}
_MOST_OBJECTS = 400
_LONGEST_TABLE = 32


class Source:
    """`forward` and `backward`, with the functions and values that they refer to."""

    def __init__(self, op: UserFunction) -> None:
        self.numbers: set[float] = set()
        self.names: set[str] = set()
        self.hooks: dict[types.CodeType, str] = {}
        """The code of each hook and of the functions that it closes over, with the hook's name."""
        self.codes: set[types.CodeType] = set()
        """All the code that is the author's own."""
        self.is_plain = True
        """Whether it keeps to Python, NumPy and SciPy. Other code may crash or hang on anything
        that its author did not declare, and cannot be stopped."""
        self.iterates = False
        """Whether it has a `while` loop, which some values may keep from ending."""
        self._op, self._seen = op, dict[int, object]()
        self._package = type(op).__module__.partition(".")[0]
        self._read_hook("forward")
        self.forward_names = set(self.names)
        self._read_hook("backward")
        for value in attributes_of(op).values():
            self._read(value, ())

    @property
    def sizes(self) -> list[int]:
        """The numbers that could be the size of a block."""
        return sorted(int(n) for n in self.numbers if n > 5 and isinstance(n, int))

    @property
    def entries(self) -> set[types.CodeType]:
        """The code with which a call of each hook starts."""
        return {next(c for c in self.hooks if self.hooks[c] == h) for h in self.hooks.values()}

    def _read_hook(self, name: str) -> None:
        for cls in type(self._op).__mro__:
            if cls is not UserFunction and name in vars(cls):
                self._read(vars(cls)[name], (), name)
                if "super" not in self.names:
                    return

    def _read(self, value: Any, names: tuple[str, ...], hook: str | None = None) -> None:
        """`names` are those by which the code that holds `value` may look into it."""
        if isinstance(value, int | float | np.integer | np.floating):
            if not isinstance(value, bool) and -1e300 < value < 1e300:
                self.numbers.add(value.item() if isinstance(value, np.generic) else value)
            return
        is_namespace = isinstance(value, types.ModuleType | type)
        if (id(value) in self._seen and not is_namespace) or len(self._seen) > _MOST_OBJECTS:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            if self._is_own(value.__module__, value.__code__.co_filename):
                self._read_function(value, hook)
        else:
            for part in self._parts(value, names):
                self._read(part, () if is_namespace else names, hook)

    def _parts(self, value: Any, names: tuple[str, ...]) -> list[Any]:
        if isinstance(value, np.ndarray):
            is_table = value.size <= _LONGEST_TABLE and value.dtype.kind in "iuf"
            return value.ravel().tolist() if is_table else []
        if isinstance(value, tuple | list | frozenset | dict):
            items = value.values() if isinstance(value, dict) else value
            if isinstance(value, list | dict):  # its numbers may be those of earlier calls
                items = [
                    item
                    for item in items
                    if not isinstance(item, numbers.Number | np.ndarray | tuple)
                ]
            return list(items) if len(value) <= _LONGEST_TABLE else []
        if isinstance(value, functools.partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, staticmethod | classmethod | types.MethodType):
            return [value.__func__]
        if isinstance(value, property | functools.cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, np.vectorize):
            return [value.pyfunc]
        kind = value if isinstance(value, type | types.BuiltinFunctionType) else type(value)
        home = value.__name__ if isinstance(value, types.ModuleType) else kind.__module__
        if any(cls.__module__ in _GATEWAYS for cls in type(value).__mro__):
            self.is_plain = False
        if not self._is_own(home, getattr(sys.modules.get(home), "__file__", None)):
            return []
        spaces = [getattr(value, "__dict__", {}), *map(vars, getattr(kind, "__mro__", ())[:-1])]
        return [space[name] for space in spaces for name in (*names, "__call__") if name in space]

    def _read_function(self, function: types.FunctionType, hook: str | None) -> None:
        codes = list(_nested(function.__code__))
        names = tuple(dict.fromkeys(name for code in codes for name in code.co_names))
        self.codes.update(codes)
        self.names.update(names)
        self.is_plain &= not _GATEWAYS & {*names}
        self.iterates |= any(map(_has_while, codes))
        if hook is not None:
            self.hooks |= {code: hook for code in codes if code not in self.hooks}
        steps = [step for code in codes for step in dis.get_instructions(code)]
        changing = {step.argval for step in steps if step.opname in _ASSIGNMENTS}
        names = tuple(name for name in names if name not in changing)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closed = [c.cell_contents for n, c in cells if n not in changing and c != types.CellType()]
        constants = [constant for code in codes for constant in code.co_consts]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        spaces = [function.__globals__, vars(self._op), *map(vars, _own_classes(self._op))]
        named = [space[name] for space in spaces for name in names if name in space]
        waits = bool(_CLOCKS & {*names})
        for values, inner in ((closed, hook), ([*defaults, *named], None)):
            for value in values:
                if not (waits and isinstance(value, float)):  # a pause is no threshold
                    self._read(value, names, None if isinstance(value, type) else inner)
        for constant in constants:
            self._read(constant, names)
        for step in steps:
            if step.opname == "IMPORT_NAME":
                self._is_own(step.argval, None)

    def _is_own(self, module: str | None, file: str | None) -> bool:
        """Whether a module is the author's Python code. One that is no known library is noted."""
        package = (module or "builtins").partition(".")[0]
        is_python = file is not None and not file.endswith((".so", ".pyd"))
        installed = file is not None and "site-packages" in file
        if package == self._package != "builtins" and not (file or "").startswith(MACHINERY):
            self.is_plain &= is_python or package == "__main__" or file is None
            return is_python or file is None
        if package in _LIBRARIES and (installed or package != "builtins" or not is_python):
            self.is_plain &= package not in _GATEWAYS
            return False
        self.is_plain &= is_python and not installed
        return is_python and not installed


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _has_while(code: types.CodeType) -> bool:
    steps = {step.offset: step for step in dis.get_instructions(code)}
    jumps = (step for step in steps.values() if "JUMP_BACKWARD" in step.opname)
    return any(steps[jump.argval].opname != "FOR_ITER" for jump in jumps)


def _own_classes(op: UserFunction) -> list[type]:
    return [cls for cls in type(op).__mro__ if cls not in UserFunction.__mro__]
