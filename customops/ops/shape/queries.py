"""Questions about shapes and dtypes, which a Tensor answers as an array does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axes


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
