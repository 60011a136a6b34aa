"""What a function reads besides its arguments, so that a change can be noticed."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
import pickle
import random
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from .arrays import is_frozen, same_bits, snapshot
from .op.function import UserFunction
from .op.immutable import attributes_of
from .origins import is_users, is_users_class, is_users_module
from .tracing.tensor import Tensor

T = TypeVar("T")

_ABSENT = object()
_BRIEF = 500
_NUMBERS = (int, float, complex, str, np.generic)


class Surroundings:
    """The closures, globals, attributes and arrays that some objects lead to, as they are now.

    The walk goes through the user's own functions, classes and objects, and stops at libraries. A
    `brief` one stops after the nearest objects, and does not look into arrays.
    """

    def __init__(self, *roots: Any, brief: bool = False) -> None:
        self._brief = brief
        self._seen: dict[int, Any] = {}
        self._bindings: dict[Any, tuple[Callable[[], Any], Any]] = {}
        """For each variable or attribute: how to read it, and its value."""
        self._containers: dict[int, tuple[Any, list[Any]]] = {}
        self._arrays: list[tuple[Any, Any]] = []
        self._generators: list[Any] = []
        pending = collections.deque(roots)
        for _ in range(_BRIEF) if brief else itertools.count():
            if not pending:
                break
            if id(value := pending.popleft()) not in self._seen and not isinstance(value, _NUMBERS):
                self._seen[id(value)] = value
                pending += self._watch(value)

    @classmethod
    def of(cls, trace: Callable[[], T], *roots: Any) -> tuple[T, Surroundings]:
        """The result of `trace`, and the surroundings afterwards.

        A list that it appends to and an int that it counts up are its log, and are not watched.
        """
        before = cls(*roots)
        states = [_state_of(x) for x in before._generators]
        result, after = trace(), cls(*roots)
        for key, (read, old) in before._bindings.items():
            if type(old) is int and not _same(read(), old):
                after._bindings.pop(key, None)
        for key, (container, items) in before._containers.items():
            if type(container) is list and len(container) > len(items):
                after._containers.pop(key, None)
        if states != [_state_of(x) for x in before._generators]:
            warnings.warn(
                "A function that is being compiled draws random numbers. They become constants, "
                "the same in every call, and its gradient may get other ones than its value. Draw "
                "them outside, and pass them as an argument.",
                RuntimeWarning,
                stacklevel=2,
            )
        return result, after

    def unchanged(self) -> bool:
        for read, old in self._bindings.values():
            if (new := read()) is not old and not _same(new, old):
                return False
        for container, old in self._containers.values():
            new = _items(container)
            if len(new) != len(old) or not (
                all(map(operator.is_, new, old)) or all(map(_same, new, old))
            ):
                return False
        return not self._arrays or all(same_bits(*pair) for pair in self._arrays)

    def new_values(self) -> Iterator[Any]:
        """What has been assigned to a variable or put into a container since."""
        for read, old in self._bindings.values():
            if not _same(new := read(), old):
                yield new
        for container, items in self._containers.values():
            known = set(map(id, items))
            yield from (x for x in _items(container) if id(x) not in known)

    def _watch(self, value: Any) -> Iterator[Any]:
        """Note the state of a value. Gives the values that it leads to."""
        if isinstance(value, np.ndarray):
            if not (self._brief or value.dtype.kind == "O" or is_frozen(value)):
                self._arrays.append((value, snapshot(np.asarray(value))))
        elif isinstance(value, list | dict | set):
            self._containers[id(value)] = value, _items(value)
            yield from _items(value)
        elif isinstance(value, tuple | frozenset):
            yield from value
        elif isinstance(value, types.FunctionType):
            yield from self._of_function(value)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            yield from (value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, np.random.Generator | np.random.RandomState):
            self._generators.append(value)
        elif isinstance(value, type):
            for base in filter(is_users_class, value.__mro__):
                names = [n for n in vars(base) if not n.startswith("__") or callable(vars(base)[n])]
                yield from (self._bound(base, name) for name in names)
        elif not isinstance(value, Tensor | types.ModuleType):
            yield from self._of_object(value)

    def _of_function(self, f: types.FunctionType) -> Iterator[Any]:
        cells = f.__closure__ or ()
        if not is_users(f):  # a decorator or a transform, around functions that may be the user's
            yield from filter(callable, map(_contents, cells))
            return
        found = [f.__defaults__, f.__kwdefaults__]
        for cell in cells:
            self._bindings[id(cell)] = functools.partial(_contents, cell), _contents(cell)
            found.append(_contents(cell))
        names = _names(f.__code__)
        self._generators += [np.random, random] * ("random" in names)
        found += [self._bound(f.__globals__, name) for name in names if name in f.__globals__]
        modules: set[int] = set()
        for value in found:  # which grows, as with `settings.physics.gravity`
            if is_users_module(value) and id(value) not in modules:
                modules.add(id(value))
                found += [self._bound(value, name) for name in names if name in vars(value)]
        yield from found

    def _of_object(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if isinstance(value, UserFunction):  # immutable, but its hooks may read globals
            own = vars(value) if is_users_class(kind) else attributes_of(value)  # type: ignore[arg-type]
            yield from (kind, *own.values())
        elif is_users_class(kind) or kind.__name__.endswith("Namespace") or hasattr(kind, "nnz"):  # type: ignore[arg-type]
            yield from (kind, getattr(value, "__dict__", None))
            for name in (name for base in kind.__mro__ for name in _slots(base)):
                read = functools.partial(getattr, value, name, _ABSENT)
                self._bindings[id(value), name] = read, read()
                yield read()
        else:  # a property, a static method, a cached function and the like
            for name in ("fget", "func", "__func__", "__wrapped__", "pyfunc"):
                with contextlib.suppress(Exception):
                    yield getattr(value, name)

    def _bound(self, owner: Any, name: str) -> Any:
        """Watch a name of a class, of a module or of a function's globals. Gives its value."""
        namespace = owner if isinstance(owner, dict) else vars(owner)
        read = functools.partial(namespace.get, name, _ABSENT)
        self._bindings[id(owner), name] = read, read()
        return read()


def _state_of(generator: Any) -> bytes:
    getter = getattr(generator, "get_state", None) or getattr(generator, "getstate", None)
    return pickle.dumps(getter() if getter else generator.bit_generator.state)


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _same(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and isinstance(new, _NUMBERS) and new == old)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _slots(cls: type) -> list[str]:
    return [name for name, x in vars(cls).items() if isinstance(x, types.MemberDescriptorType)]


def _names(code: types.CodeType) -> list[str]:
    inner = [_names(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return list(dict.fromkeys([*code.co_names, *(name for names in inner for name in names)]))
