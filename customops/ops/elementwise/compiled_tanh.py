"""tanh and its slope for XLA in double precision, both from one quotient.

The slope needs an exponential to be accurate in the tail, where 1 - tanh(x)**2 cancels. Beside
XLA's own tanh that would nearly double the time of a value and gradient. Here both lowerings
start with the same operations, which XLA merges.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import customops as co
from customops import Array

from .slopes import Slope
from .trigonometry import Tanh

_HALF = 0.55  # where tanh passes 1/2
_UNDERFLOW = 354.6  # where 2**-k leaves the exponent's range, and comes out as zero
_STEP = math.log(2) / 2
_STEP_HIGH, _STEP_LOW = 0.3465728759765625, 7.14303410154708616e-07
"""The step in two parts, of which the first is short enough for its multiples to be exact."""
_EXPONENT = 2.0**52 + 1023
"""Added to a whole number, it leaves the biased exponent of that power of two in the low bits."""


def _reduced(x: Array) -> tuple[Array, Array]:
    """Whether tanh|x| is nearer to 1 than to 0, and its offset from the nearer of the two.

    With |x| = k step + r, exp(-2|x|) = 2**-k (q - p) / (q + p), where p / q is the Padé approximant
    of tanh(r) of order 6. That is within 1e-18 for |r| <= step / 2.
    """
    import jax.numpy as jnp

    size = jnp.abs(x)
    size = jnp.where(size > _UNDERFLOW, _UNDERFLOW, size)
    k = jnp.rint(size * (1 / _STEP))
    r = (size - k * _STEP_HIGH) - k * _STEP_LOW
    square = r * r
    p = r * (1 + square * (4 / 33 + square * (1 / 495)))
    q = 1 + square * (5 / 11 + square * (2 / 99 + square * (1 / 10395)))
    to_one = (q - p) * ((_EXPONENT - k).view(np.int64) << 52).view(np.float64)
    to_zero = p + ((q - p) - to_one) * 0.5
    offset = jnp.where(size < _HALF, to_zero, -to_one) / (to_zero + to_one)
    return jnp.signbit(offset), offset


@co.lowering("jax", Tanh)
def _tanh(op: Tanh, x: Array) -> Any:
    import jax.numpy as jnp

    if x.dtype != np.float64:
        return NotImplemented
    is_near_one, offset = _reduced(x)
    return jnp.copysign(jnp.where(is_near_one, 1 + offset, offset), x)


@co.lowering("jax", Slope)
def _slope(op: Slope, x: Array) -> Any:
    import jax.numpy as jnp

    if op.of != "tanh" or x.dtype != np.float64:
        return NotImplemented
    is_near_one, offset = _reduced(x)
    return jnp.where(is_near_one, -2 * offset, 1) - offset * offset
