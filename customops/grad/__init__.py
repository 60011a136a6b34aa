"""The tape and the transforms. The module itself is callable: `co.grad(f)` is `grad(f)`."""

import importlib
import sys
from types import ModuleType
from typing import Any

from ..core import plugins as _plugins

with _plugins.postponed():
    from . import rule_ops as _rule_ops  # noqa: F401
    from .batching import vmap
    from .debugging import debug
    from .forward import jvp
    from .jacobians import hessian, jacobian
    from .linearizing import hvp, linearize
    from .primitives import stop_gradient
    from .reverse import grad, value_and_grad, vjp

__all__ = [
    "debug",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "linearize",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]


class _CallableModule(ModuleType):
    __call__ = staticmethod(grad)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _CallableModule
