"""Questions whose answers have no derivative, which a Tensor answers as an array does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes
from ..common.values import known


@co.implements(np.shape)
def _shape(a: Array) -> Any:
    return a.shape


@co.implements(np.ndim)
def _ndim(a: Array) -> Any:
    return a.ndim


@co.implements(np.size)
def _size(a: Array, axis: Any = None) -> Any:
    return math.prod(a.shape[i] for i in checked_axes(axis, a.ndim, "size"))


def _route_by_dtype(function: Any) -> None:
    @co.implements(function)
    def ask(*args: Any, **kwargs: Any) -> Any:
        plain = (np.empty(0, x.dtype) if isinstance(x, co.Tensor) else x for x in args)
        return function(*plain, **kwargs)


for _function in (np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj):
    _route_by_dtype(_function)


def _route_by_value(function: Any) -> None:
    @co.implements(function)
    def ask(a: Array, *args: Any, **kwargs: Any) -> Any:
        return function(known(a, function.__name__), *args, **kwargs)


for _name in [
    "array2string",
    "array_repr",
    "array_str",
    "min_scalar_type",
    "packbits",
    "unpackbits",
]:
    _route_by_value(getattr(np, _name))
