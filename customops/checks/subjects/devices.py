"""Where a subject's arrays live, so that differences of large results are summed there."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.arrays import Array


class Device:
    """The host, with NumPy's arrays. A framework's device does the same with its own.

    A subject that is given any array from `put` or `cast` answers in arrays of its device.
    """

    xp: Any = np
    """A module with `where`, `isfinite` and `concatenate`."""
    has_tf32 = False
    """Whether products of float32 matrices may be rounded to ten bits."""
    has_double = True
    """Whether its arithmetic keeps float64 outside the subject's calls."""

    def put(self, x: Array) -> Array:
        return x

    def get(self, x: Array) -> Array:
        return np.asarray(x)

    def cast(self, x: Array, dtype: np.dtype[Any]) -> Array:
        return np.asarray(x, dtype)

    def uniform(self, rng: np.random.Generator, size: int) -> Array:
        """A vector of float32 values between 0 and 1."""
        return rng.random(size, np.float32)

    def sample(self, x: Array) -> Array:
        """Some thousand elements of a vector, on the host."""
        return self.get(x[:: x.shape[0] // 4099 + 1])
