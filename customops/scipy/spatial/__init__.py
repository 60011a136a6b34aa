"""`scipy.spatial` for Tensors: distances."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.spatial as _original

from customops import Array

from ..replacing import array, falling_back_on, replaces
from . import distance as distance

__all__ = ["distance_matrix", "minkowski_distance"]
__getattr__ = falling_back_on(_original)


@replaces(_original)
def minkowski_distance(x: Any, y: Any, p: float = 2) -> Array:
    return np.linalg.vector_norm(array(y) - array(x), axis=-1, ord=p)


@replaces(_original)
def distance_matrix(x: Any, y: Any, p: float = 2, threshold: int = 1000000) -> Array:
    return distance.cdist(x, y, "minkowski", p=p)
