"""How PyTorch computes the built-in ops. Importing this registers every lowering.

A lowering takes the op, the `Result` that it has to give (a tuple of them for several) and tensors.
It gives NumPy's values, and is never differentiated. An op that is not here is traced instead.
"""

from . import (
    control,
    elementwise,
    indexing,
    layers,
    linalg,
    recurrences,
    reductions,
    shapes,
    special,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "layers",
    "linalg",
    "recurrences",
    "reductions",
    "shapes",
    "special",
]
