"""Sizes that are not known yet, and the arithmetic that shape inference does on them.

Every function here also takes plain ints and then returns plain ints.
"""

from .algebra import Dim, Shape, Size, as_operand, maximum, minimum, named, unknown
from .branching import written_for_names
from .shapes import broadcast_shapes, compatible, is_static, unify
from .solving import substitute

__all__ = [
    "Dim",
    "Shape",
    "Size",
    "as_operand",
    "broadcast_shapes",
    "compatible",
    "is_static",
    "maximum",
    "minimum",
    "named",
    "substitute",
    "unify",
    "unknown",
    "written_for_names",
]
