"""NumPy under its own names, with the few that NumPy cannot hand over to Tensors.

Inside a transform, the arrays made here can be written to with Tensors, and lists of Tensors become
Tensors. Outside one, each function gives what NumPy's gives. Any other name is NumPy's own.
"""

# ruff: noqa: F401

import sys as _sys
import typing as _typing

import numpy as _numpy

from ..core.dispatch import implements as _implements
from ..core.tracing.tensor import Tensor as _Tensor
from .conversion import array, asanyarray, asarray, ascontiguousarray, asfortranarray, c_, r_
from .creation import (
    arange,
    empty,
    empty_like,
    eye,
    fromfunction,
    fromiter,
    full,
    full_like,
    identity,
    linspace,
    ones,
    ones_like,
    tri,
    zeros,
    zeros_like,
)
from .elementwise import isscalar, vectorize

REPLACED = [name for name in list(globals()) if name in _numpy.__all__]
if not _typing.TYPE_CHECKING:
    __all__ = list(_numpy.__all__)


def __getattr__(name: str) -> _typing.Any:
    return getattr(_numpy, name)


def __dir__() -> list[str]:
    return dir(_numpy)


@_implements(_Tensor.__array_namespace__)
def _namespace(api_version: str | None) -> _typing.Any:
    _numpy.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return _sys.modules[__name__]
