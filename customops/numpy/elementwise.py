"""Functions that look at an array's elements one by one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..core.errors import UnsupportedError
from ..core.op.signature import Signature
from ..core.tracing.constants import has_derivative, plain, ready
from ..core.tracing.memory import is_scalar
from ..core.tracing.tensor import Tensor, as_value, has_data
from ..core.tracing.traces import scope
from ..grad import vmap
from .conversion import array


@functools.wraps(np.isscalar)
def isscalar(element: Any) -> bool:
    return is_scalar(element) if isinstance(element, Tensor) else np.isscalar(element)


class vectorize(np.vectorize):
    """`numpy.vectorize`. Inside a transform the function gets Tensors, and may close over some."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if scope.get() is None and not has_derivative((args, list(kwargs.values()))):
            return super().__call__(*args, **kwargs)
        return called_for_each(self, self.pyfunc, *args, **kwargs)


def called_for_each(options: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A loop of `function` over broadcast elements, as the `np.vectorize` in `options` has it."""
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    mapped = {key: as_value(x) for key, x in given.items() if key not in options.excluded}
    shapes = tuple(x.shape for x in mapped.values())
    text = options.signature or f"{','.join(['()'] * len(mapped))}->()"
    layout = Signature.parse(text).layout(shapes, [f"argument {key!r}" for key in mapped])
    pairs = zip(mapped.values(), layout.input_ranks, strict=True)
    wide = [np.broadcast_to(x, layout.leading + x.shape[x.ndim - rank :]) for x, rank in pairs]

    def one(*items: Any) -> Any:
        values = given | dict(zip(mapped, items, strict=True))
        return function(*(values[i] for i in range(len(args))), **{k: values[k] for k in kwargs})

    if not all(map(has_data, wide)):  # a graph would hold the function once for each element
        for _ in layout.leading:
            one = vmap(one)
        return one(*wide)
    results = [one(*(x[index] for x in wide)) for index in np.ndindex(layout.leading)]
    if not results:
        if options.otypes is None:
            raise UnsupportedError("vectorize cannot take inputs of size 0 without otypes.")
        return ready(np.empty(layout.leading, options.otypes[0]))
    several = isinstance(results[0], tuple)
    columns = list(zip(*results, strict=True)) if several else [results]
    # As in NumPy, the first element decides the dtype. A derivative is never cast to integers.
    dtypes = options.otypes or [
        None if has_derivative(c) else np.asarray(plain(c[0])).dtype for c in columns
    ]
    stacked = [array(list(column), dtype) for column, dtype in zip(columns, dtypes, strict=True)]
    outputs = tuple(y.reshape(layout.leading + y.shape[1:]) for y in stacked)
    return outputs if several else outputs[0]
