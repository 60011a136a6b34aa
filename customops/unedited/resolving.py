"""The runtime of rewritten code: what each call, operator and attribute in it comes to."""

from __future__ import annotations

import dataclasses
import dis
import functools
import importlib
import inspect
import itertools
import operator
import sys
import weakref
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .. import numpy as ours
from ..core.errors import TracingError
from ..core.op.function import UserFunction
from ..core.origins import is_users, is_users_class, package_of
from ..core.tracing.constants import Constant, has_derivative, ready
from ..core.tracing.tensor import Tensor
from ..core.tracing.traces import scope
from ..core.tracing.updates import At, assembled, tensors_in
from ..numpy.elementwise import called_for_each
from ..scipy.stored.matrix import Sparse, is_sparse, take_over
from . import numbers, rewriting

Function = Callable[..., Any]

_RUNTIME = sys.modules[__name__]
_TAKE_CALLBACKS = (
    map,
    filter,
    sorted,
    min,
    max,
    functools.partial,
    functools.reduce,
    itertools.starmap,
    itertools.accumulate,
)
_ndarray = np.ndarray

_known: dict[int, tuple[Any, Any]] = {}
"""By id: the functions and classes of libraries that have been met, and what they come to."""
_codes: weakref.WeakKeyDictionary[CodeType, CodeType | bool | None] = weakref.WeakKeyDictionary()


def resolve(f: Any) -> Any:
    """What to call in the place of `f`."""
    if (entry := _known.get(id(f))) is not None:
        return entry[1]
    kind = type(f)
    if kind is FunctionType and is_users(f):
        return _users_function(f)
    if kind is MethodType:
        return _method(f)
    if kind is BuiltinFunctionType and not isinstance(f.__self__, ModuleType | type | None):
        if isinstance(f.__self__, _ndarray | np.generic):
            return _method_of_array(f)
        return f if package_of(f) in sys.stdlib_module_names else _of_numpy(f)
    if kind is functools.partial:
        return functools.partial(resolve(f.func), *f.args, **f.keywords)
    if isinstance(f, np.vectorize):
        return functools.partial(called_for_each, f, resolve(f.pyfunc))
    if isinstance(f, UserFunction):
        return _of_library(f)
    if isinstance(f, type) and is_users_class(f):
        return _users_class(f)
    if not isinstance(f, type) and (call := _users_member(kind, "__call__")):
        return MethodType(resolve(call), f)
    found = _replacement(f)
    if isinstance(f, type | np.ufunc | BuiltinFunctionType) or _is_global(f):
        _known[id(f)] = f, found
    return found


def _is_global(f: Any) -> bool:
    """Whether a module holds `f`, so that remembering it keeps nothing alive."""
    module = sys.modules.get(getattr(f, "__module__", None) or "")
    return getattr(module, getattr(f, "__name__", ""), None) is f


# The user's own code.


def _users_function(f: FunctionType) -> Function:
    code = _codes.get(f.__code__, False)
    if code is False:
        done = rewriting.is_rewritten(f.__code__, _RUNTIME)
        code = _codes[f.__code__] = done or rewriting.rewritten(f.__code__, f.__globals__, _RUNTIME)
    if code is True:
        return f
    namespace = f.__globals__
    if code is None:
        if any(i.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for i in dis.get_instructions(f)):
            return f
        code, namespace = f.__code__, _Globals(namespace)
    new = FunctionType(code, namespace, f.__name__, f.__defaults__, f.__closure__)
    new.__kwdefaults__, new.__dict__ = f.__kwdefaults__, f.__dict__
    return new


class _Globals(dict[str, Any]):
    """The globals of a function without source, as from `exec`, resolved as they are read."""

    def __init__(self, real: Any) -> None:
        super().__init__(
            {name: real[name] for name in ("__name__", "__builtins__") if name in real}
        )
        self._real = real

    def __missing__(self, name: str) -> Any:
        return _Module.of(self._real[name])


class _Module:
    """NumPy, SciPy or `math`, as a function without source sees it."""

    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return self.of(getattr(self.__module, name))

    @classmethod
    def of(cls, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return cls(value)
        if value is np.r_ or value is np.c_:
            return indexed(value)
        is_function = inspect.isroutine(value) or type(value) is type(np.sum)
        return resolve(value) if is_function else value


def _method(f: MethodType) -> Any:
    owner, name = f.__self__, f.__name__
    if isinstance(owner, Tensor):
        return f
    if is_users(f.__func__):
        return MethodType(resolve(f.__func__), owner)
    if is_sparse(owner):
        return _of_ours(f) if isinstance(owner, Sparse) else _method_of_sparse(f)
    if (replacement := _from_scipy(owner)) is not None:
        return _of_ours(getattr(replacement, name))
    return _replacement(f)


def _users_member(cls: type, name: str) -> Any:
    """The function or property that a class of the user's has under a name, or None."""
    if is_users_class(cls):
        for base in cls.__mro__:
            if name in vars(base):
                member = vars(base)[name]
                function = getattr(member, "fget", None) or getattr(member, "func", member)
                return member if type(function) is FunctionType and is_users(function) else None
    return None


def _users_class(cls: Any) -> Any:
    if issubclass(cls, UserFunction):
        return _of_library(cls)
    if type(cls).__call__ is not type.__call__ or cls.__new__ is not object.__new__:
        return cls

    def construct(*args: Any, **kwargs: Any) -> Any:
        instance: Any = object.__new__(cls)
        init = inspect.getattr_static(cls, "__init__")
        generated = hasattr(init, "__code__") and init.__code__.co_filename == "<string>"
        if dataclasses.is_dataclass(cls) and generated:
            _initialize(instance, inspect.signature(init).bind(instance, *args, **kwargs).arguments)
        else:
            resolve(instance.__init__)(*args, **kwargs)
        return instance

    return construct


def _initialize(instance: Any, given: dict[str, Any]) -> None:
    """What a dataclass's generated `__init__` does, which has no source to rewrite."""
    stored, passed = {field.name for field in dataclasses.fields(instance)}, []
    accepted = inspect.signature(instance.__init__).parameters
    for name, field in instance.__dataclass_fields__.items():
        value = given.get(name, field.default)
        if name not in given and field.default_factory is not dataclasses.MISSING:
            value = resolve(field.default_factory)()
        if name in stored and value is not dataclasses.MISSING:
            object.__setattr__(instance, name, value)
        elif name not in stored and name in accepted:
            passed.append(value)
    if hasattr(instance, "__post_init__"):
        resolve(instance.__post_init__)(*passed)


def attribute(owner: Any, name: str) -> Any:
    if name in numbers.METHODS and isinstance(owner, Tensor) and has_derivative(owner):
        return functools.partial(numbers.METHODS[name], owner)
    if type(owner) is ModuleType or isinstance(owner, Tensor):
        return getattr(owner, name)
    member = _users_member(type(owner), name)
    if type(member) is property:
        return resolve(member.fget)(owner)
    if type(member) is functools.cached_property and name not in vars(owner):
        return resolve(member.func)(owner)  # not kept, since it may hold a Tensor that will expire
    return getattr(owner, name)


class _Indexed:
    """An object whose subscripts go through functions."""

    def __init__(self, owner: Any, get: Function, set: Function = operator.setitem) -> None:
        self._owner, self._get, self._set = owner, get, set

    def __getitem__(self, key: Any) -> Any:
        return self._get(self._owner, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._set(self._owner, key, value)

    def __delitem__(self, key: Any) -> None:
        del self._owner[key]


def _look_up(table: Any, key: Any) -> Any:
    return At(table)[key].get() if has_derivative(key) else table[key]


def indexed(owner: Any) -> Any:
    if isinstance(owner, Tensor) or type(owner) in _PLAIN:
        return owner
    if type(owner) is _ndarray:
        return owner if getattr(scope.get(), "eager", True) else _Indexed(owner, _look_up)
    if owner is np.r_ or owner is np.c_:
        return ours.r_ if owner is np.r_ else ours.c_
    if is_sparse(owner) and not isinstance(owner, Sparse):
        return _Indexed(owner, operator.getitem, _set_in_sparse)
    if get := _users_member(type(owner), "__getitem__"):
        return _Indexed(
            owner,
            resolve(get),
            resolve(_users_member(type(owner), "__setitem__") or operator.setitem),
        )
    return owner


_PLAIN = frozenset({int, float, complex, bool, str, list, tuple, dict, np.float64, np.int64})


def _operator(name: str) -> Function:
    function = getattr(operator, name)

    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, Tensor) or type(a) in _PLAIN:
            if isinstance(b, Tensor) or type(b) in _PLAIN:
                return function(a, b)
        elif (method := _users_member(type(a), f"__{name}__")) and (
            y := resolve(method)(a, b)
        ) is not NotImplemented:
            return y
        defers = isinstance(a, Tensor) or type(a) in _PLAIN
        if (
            defers
            and (method := _users_member(type(b), f"__r{name}__"))
            and (y := resolve(method)(b, a)) is not NotImplemented
        ):
            return y
        return own(function(a, b))

    return apply


def neg(x: Any) -> Any:
    method = None if isinstance(x, Tensor) else _users_member(type(x), "__neg__")
    return resolve(method)(x) if method else own(-x)


globals().update({name: _operator(name) for name in rewriting.OPERATORS.values()})
_remainder = _operator("mod")


def mod(a: Any, b: Any) -> Any:
    return a % numbers.shown(b) if isinstance(a, str) else _remainder(a, b)


# Everyone else's code.


def _references(x: Any) -> int:
    return sys.getrefcount(x)


_ALONE = _references(np.empty(0))


def own(x: Any) -> Any:
    """A new array, to which nothing else refers, as one that can take a derivative."""
    if type(x) is _ndarray and sys.getrefcount(x) == _ALONE and x.flags.writeable:
        # An attribute has the same count in every Python, unlike a local variable.
        if x.base is None or (
            type(x.base) is _ndarray and x.base.base is None and sys.getrefcount(x.base) == 2
        ):
            return ready(x)
    elif isinstance(x, tuple | list) and 0 < len(x) < 9 and sys.getrefcount(x) == _ALONE:
        return _own_each(x)
    return x


def _own_each(results: Any) -> Any:
    """Several new results, such as those of `meshgrid`."""
    kind = type(results)
    if kind not in (tuple, list) and not hasattr(kind, "_make"):
        return results
    alone = [_references(results[i]) == _ALONE + 1 for i in range(len(results))]
    items = [
        ready(x) if flag and type(x) is _ndarray and x.base is None and x.flags.writeable else x
        for x, flag in zip(results, alone, strict=True)
    ]
    return getattr(kind, "_make", kind)(items)


def _replacement(f: Any) -> Any:
    """What a library's function or class comes to."""
    package = package_of(f)
    if isinstance(f, type | BuiltinFunctionType) and f in numbers.REPLACEMENTS:
        return numbers.REPLACEMENTS[f]
    if f is _ndarray:
        return _new_array
    if package == "numpy" or isinstance(f, np.ufunc):
        name = next((name for name in ours.REPLACED if getattr(np, name) is f), None)
        return (
            _of_numpy(f)
            if name is None
            else _of_ours(getattr(ours, name))
            if name in ("vectorize", "fromfunction")
            else getattr(ours, name)
        )
    if (replacement := _from_scipy(f)) is not None:
        return _of_ours(replacement)
    if type(f).__module__.startswith("scipy.interpolate."):
        from ..scipy import interpolate

        if interpolate.is_curve(f):
            return _of_ours(functools.partial(interpolate.evaluate, f))
    if package == "customops" or any(f is known for known in _TAKE_CALLBACKS):
        return _of_ours(f)
    return f if package in sys.stdlib_module_names or not callable(f) else _of_library(f)


def _new_array(
    shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if buffer is not None or args or kwargs.keys() - {"order"}:
        return _ndarray(shape, dtype, buffer, *args, **kwargs)
    return ours.empty(shape, dtype, **kwargs)


def _callback(x: Any) -> Any:
    """An argument that the callee may call."""
    kind = type(x)
    if kind in (FunctionType, MethodType):
        return resolve(x) if is_users(x) else x
    if kind is functools.partial or _users_member(kind, "__call__") or x is float:
        return resolve(x)
    return resolve(x) if kind is BuiltinFunctionType and x in numbers.REPLACEMENTS else x


def _of_ours(f: Function) -> Function:
    """A function that takes Tensors as they are, and may call back into the user's code."""

    def call(*args: Any, **kwargs: Any) -> Any:
        first = map(_callback, args[:1])
        rest = [x if x is float else _callback(x) for x in args[1:]]
        options = {name: x if x is float else _callback(x) for name, x in kwargs.items()}
        return own(f(*first, *rest, **options))

    return call


def _of_numpy(f: Function) -> Function:
    """One of NumPy's functions, which hands most calls with Tensors over by itself."""
    if f in (np.apply_along_axis, np.apply_over_axes):
        return _of_ours(f)

    def call(*args: Any, **kwargs: Any) -> Any:
        if f is np.piecewise and len(args) > 2:
            args = (*args[:2], list(map(_callback, args[2])), *args[3:])
        try:
            return own(f(*args, **kwargs))
        except TracingError:
            if not has_derivative((args, list(kwargs.values()))):
                raise
            return _handed_over(f, args, kwargs)

    return call


def _handed_over(f: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call that NumPy kept, because the Tensors are in lists or in arguments that it ignores."""
    joins = f in (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)
    first = [assembled(x) for x in args[0]] if joins else assembled(args[0]) if args else None
    if type(first) is _ndarray and not isinstance(f, np.ufunc):
        first = Constant(first)
    return f(*(first, *map(assembled, args[1:]))[: len(args)], **kwargs)


def _method_of_array(f: Any) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        computes = f.__name__ in ("dot", "clip", "take", "repeat", "searchsorted")
        if computes and has_derivative((args, list(kwargs.values()))):
            return _handed_over(getattr(np, f.__name__), (f.__self__, *args), kwargs)
        return own(f(*args, **kwargs))

    return call


def _method_of_sparse(f: Any) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if not (has_derivative(given) or any(isinstance(x, Sparse) for x in given)):
            return _of_library(f)(*args, **kwargs)
        owner = (take_over if f.__name__ == "setdiag" else Sparse.of)(f.__self__)
        return own(getattr(owner, f.__name__)(*args, **kwargs))

    return call


def _set_in_sparse(matrix: Any, key: Any, value: Any) -> None:
    needed = has_derivative(value) or isinstance(value, Sparse)
    (take_over(matrix) if needed else matrix)[_exported(key)] = _exported(value)


def _exported(x: Any) -> Any:
    if type(x) is Constant:
        return np.asarray(x)
    if type(x) is Sparse and not has_derivative(x.values):
        return x.to_scipy()
    return (
        type(x)(map(_exported, x))
        if type(x) in (tuple, list) and any(True for _ in tensors_in(x))
        else x
    )


def _of_library(f: Function) -> Function:
    """A function that knows nothing of Tensors. It gets plain arrays wherever there are any."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return own(f(*map(_exported, args), **{k: _exported(x) for k, x in kwargs.items()}))
        except (TypeError, ValueError, AttributeError) as error:
            given = (*args, *kwargs.values())
            is_ours = isinstance(error, TracingError) or any(type(x) is Sparse for x in given)
            if not is_ours or package_of(f) != "scipy":
                raise
            raise TracingError(
                f"SciPy's {getattr(f, '__name__', type(f).__name__)} has no form for Tensors in "
                "customops.scipy, so no derivative can pass through it. Make it an op, for which "
                "co.rules can supply the backward, or give it constants with co.stop_gradient."
            ) from error

    return call


def _from_scipy(value: Any) -> Any:
    """What `customops.scipy` has in the place of one of SciPy's objects, or None."""
    module = getattr(value, "__module__", None) or ""
    parts = module.split(".")
    if parts[0] != "scipy":
        return None
    public = list(itertools.takewhile(lambda part: not part.startswith("_"), parts))
    return _scipy_table(".".join(public)).get(id(value))


@functools.cache
def _scipy_table(name: str) -> dict[int, Any]:
    try:
        replacing = importlib.import_module(f"customops.{name}")
    except ModuleNotFoundError:
        return {}
    original = importlib.import_module(name)
    return {id(getattr(original, key)): getattr(replacing, key) for key in replacing.__all__}
