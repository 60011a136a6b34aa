"""Nodes that end a formula which, node by node, would overflow or have a NaN gradient."""

from __future__ import annotations

import numpy as np

from ....core.arrays import Array
from ....ops.nn.activations import Softmax
from ....ops.reduce.reductions import Sum
from ..folding import known
from ._table import converts
from .reductions import log_sum_exp


def _argument(x: Array) -> Array:
    """The first input of the node that gives `x`."""
    return x._trace.wrap(x.node.args[0])


@converts("Log")
def _log(x: Array) -> Array:
    """The logarithm of a sum of exponentials is computed as one op, which cannot overflow."""
    total = x.node.op
    if isinstance(total, Sum) and _argument(x).node.op_name == "exp":
        return log_sum_exp(_argument(_argument(x)), total.axes, total.keepdims)
    return np.log(x)


@converts("Where")
def _where(condition: Array, x: Array, y: Array) -> Array:
    """Attention puts 0 for the NaN that softmax gives a row in which everything is masked.

    Such a row is kept out of the softmax, whose gradient would be NaN too. No value changes.
    """
    softmax = y.node.op
    if isinstance(softmax, Softmax) and x.shape in ((), (1,)) and known(x) == [0]:
        logits = _argument(y)
        masked = np.all(logits == -np.inf, softmax.axis, keepdims=True)
        y = np.where(masked, np.nan, softmax(np.where(masked, 0, logits)))
    return np.where(condition, x, y)
