"""In-place operators on Tensors.

`y += z` makes a new Tensor. That equals NumPy's result unless the old contents are read again,
under another name or through a view, so exactly that is made an error.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dims
from ..arrays import Array
from ..errors import InputError, ShapeError, TracingError
from .traces import Trace

if TYPE_CHECKING:
    from ..op.function import UserFunction
    from .tensor import Tensor

_MAY_GIVE_VIEWS = frozenset(
    {operator.getitem, np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to}
    | {np.transpose, np.matrix_transpose, np.linalg.matrix_transpose, np.einsum}
    | {np.swapaxes, np.moveaxis, np.rollaxis, np.flip, np.fliplr, np.flipud, np.rot90}
    | {np.real, np.imag, np.diag, np.diagonal, np.linalg.diagonal}
    | {np.unstack, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit}
    | {np.atleast_1d, np.atleast_2d, np.atleast_3d, np.lib.stride_tricks.sliding_window_view}
)


def gives_views(function: Any, args: Sequence[Any]) -> bool:
    """Whether NumPy's result for this call shares memory with its one array argument."""
    if function not in _MAY_GIVE_VIEWS:
        return False
    if function is operator.getitem:
        items = args[1] if isinstance(args[1], tuple) else (args[1],)
        return not any(isinstance(i, list | np.ndarray) or hasattr(i, "_trace") for i in items)
    if function is np.einsum:
        given, arrow, kept = str(args[0]).partition("->")
        return len(args) == 2 and (not arrow or set(given) <= {*kept, " "})
    if function is np.diag:
        return bool(args) and args[0].ndim == 2
    return len(args) == 1 or function not in (np.atleast_1d, np.atleast_2d, np.atleast_3d)


def link(tensor: Tensor, view: Tensor) -> None:
    """Note that the two would share memory."""
    if view is not tensor and view.shape:
        if not hasattr(tensor, "_aliases"):
            tensor._aliases = [weakref.ref(tensor)]
        tensor._aliases.append(weakref.ref(view))
        view._aliases = tensor._aliases


def fitted(result: Array, tensor: Tensor) -> Array:
    """`result` as NumPy would write it into `tensor`."""
    if not dims.compatible(result.shape, tensor.shape):
        raise ShapeError(f"An in-place operator cannot turn {tensor.shape} into {result.shape}.")
    if result.dtype != tensor.dtype:
        if not np.can_cast(result.dtype, tensor.dtype, "same_kind"):
            raise InputError(f"An in-place operator cannot put {result.dtype} in {tensor.dtype}.")
        result = result.astype(tensor.dtype)
    return result


def retire(tensor: Tensor, keep: Sequence[Array]) -> None:
    """Make any further use of `tensor` and of its views an error, except for those in `keep`."""
    for reference in getattr(tensor, "_aliases", None) or [weakref.ref(tensor)]:
        if (alias := reference()) is not None and not any(alias is x for x in keep):
            alias._trace = _Overwritten()


class _Overwritten(Trace):
    """Takes over the Tensors whose contents NumPy would have changed in place."""

    def __init__(self) -> None:
        self.level, self.alive = math.inf, False

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()

    def check_alive(self) -> None:
        raise TracingError(
            "A Tensor was used after an operator such as += was applied to it, or to a view of "
            "it, under another name. In NumPy it would have changed; Tensors never do. Write "
            "y = y + z in place of y += z."
        )
