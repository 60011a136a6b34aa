"""`vmap`: each value carries a batch of examples along its first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ..core import dims, heap
from ..core.arrays import Array, read_only
from ..core.calling import hooks
from ..core.calling.call import bind
from ..core.dims import branching
from ..core.errors import (
    IndexingError,
    InputError,
    ShapeError,
    TracingError,
    hook_error,
    locate,
    op_error,
)
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.op.signature import Layout
from ..core.spec import Spec
from ..core.tracing.memory import private
from ..core.tracing.tensor import Tensor, as_value, broadcast_to
from ..core.tracing.traces import Trace
from ..core.trees import Tree
from . import boundary, loops

__all__ = ["vmap"]

Axes = tuple[int | None, ...]


class Batched(Tensor):
    """One example of a batch, which lies along axis 0 of the wrapped value."""

    def __init__(self, trace: Batch, value: Array) -> None:
        self._trace, self._value = trace, read_only(value)

    @Tensor.shape.getter  # type: ignore[attr-defined, untyped-decorator]
    def shape(self) -> dims.Shape:
        return self._value.shape[1:]

    def _concrete(self) -> NoReturn:
        raise TracingError(
            "Python control flow (if, while, bool) depends on a value that differs between the "
            "examples of a vmap. Use np.where or co.cond."
        )


class Batch(Trace):
    """Runs each call on the whole batch: by the op's hook, by its signature, or in a loop."""

    fences = True

    def __init__(self, size: dims.Size) -> None:
        super().__init__()
        self.size = size

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()
        in_axes = tuple([0 if self.owns(x) else None for x in inputs])
        values = [read_only(self.unwrapped(x)) for x in inputs]
        result, out_axes = batched_call(op, in_axes, values)
        outputs = tuple(
            self._wrap(op, i, y, axis)
            for i, (y, axis) in enumerate(zip(hooks.as_tuple(result), out_axes, strict=True))
        )
        return outputs if type(result) is tuple else outputs[0]

    def _wrap(self, op: UserFunction, index: int, value: Array, axis: int | None) -> Array:
        if axis is None:
            return value
        if not -value.ndim <= axis < value.ndim or not dims.compatible(
            value.shape[axis], self.size
        ):
            hook = "batch" if "batch" in settings_of(op).hooks else "forward"
            message = (
                f"under vmap, output {index} has shape {value.shape}, expected the batch of "
                f"{self.size} along axis {axis}. Do the hooks handle leading axes?"
            )
            raise hook_error(op, hook, message, "batching")
        if type(value) is np.ndarray:
            heap.expect(value.nbytes)
        return Batched(self, np.moveaxis(value, axis, 0) if axis else value)


def batched_call(op: UserFunction, in_axes: Axes, values: Sequence[Array]) -> tuple[Any, Axes]:
    """Apply `op` to values whose batch axis is 0 or None. Returns the result and its axes."""
    if "batch" in settings_of(op).hooks and (ruled := _by_hook(op, in_axes, values)) is not None:
        return ruled
    shapes = [example_shape(value, axis) for value, axis in zip(values, in_axes, strict=True)]
    _refuse_data_dependence(op, [Spec(s, v.dtype) for s, v in zip(shapes, values, strict=True)])
    layout = layout_for_batching(op, shapes)
    if layout is None:
        result = bind(loops.Mapped(op, tuple([axis == 0 for axis in in_axes])), values)
    else:
        ranks = [len(layout.leading) + rank for rank in layout.input_ranks]
        result = bind(op, list(map(align, values, in_axes, ranks)))
    return result, (0,) * len(hooks.as_tuple(result))


def example_shape(value: Array, axis: int | None) -> dims.Shape:
    return value.shape if axis is None else value.shape[1:]


def layout_for_batching(op: UserFunction, shapes: Sequence[dims.Shape]) -> Layout | None:
    """How the examples fit the signature, if the batch can pass as one more leading axis.

    It cannot where an optional dimension is left out: the batch axis would be taken for it.
    """
    if settings_of(op).signature is None:
        return None
    layout = settings_of(op).layout(op, tuple(shapes))
    return None if layout.missing else layout


def align(value: Array, axis: int | None, rank: int, size: dims.Size | None = None) -> Array:
    """Put the batch axis in front of `rank` other axes. With `size`, give a shared value one."""
    shape = example_shape(value, axis)
    padded = (1,) * (rank - len(shape)) + shape
    if axis is None:
        return value if size is None else broadcast_to(value, (size, *padded))
    return value if padded == shape else value.reshape(value.shape[0], *padded)


def _by_hook(op: UserFunction, in_axes: Axes, values: Sequence[Array]) -> tuple[Any, Axes] | None:
    arguments = private(tuple(values))
    if settings_of(op).copies:
        arguments = [x if isinstance(x, Tensor) else np.array(x, order="C") for x in arguments]
    try:
        with branching.forbidden():
            ruled = op.batch(in_axes, *arguments)
    except TracingError:  # the rule is for plain arrays only, and the default is always right
        return None
    except Exception as error:
        locate(error, op, "batch")
        raise
    if ruled is NotImplemented:
        return None
    if isinstance(ruled, tuple) and len(ruled) == 2:
        several = isinstance(ruled[0], tuple | list)
        outputs = tuple(map(as_value, ruled[0] if several else ruled[:1]))
        axes = tuple(ruled[1]) if isinstance(ruled[1], tuple | list) else ruled[1:] * len(outputs)
        if len(axes) == len(outputs) and all(isinstance(a, int | None) for a in axes):
            return outputs if several else outputs[0], axes
    message = "expected a pair (outputs, out_axes), with an int or None for each output."
    raise hook_error(op, "batch", message, "batching")


def _refuse_data_dependence(op: UserFunction, specs: list[Spec]) -> None:
    settings = settings_of(op)
    if isinstance(op, loops.Mapped) or not hooks.can_infer(op):
        return  # the op inside a loop has been through this already
    if settings.elementwise:
        return
    if all(dims.is_static(spec.shape) for spec in specs) and not all(
        dims.is_static(spec.shape) for spec in hooks.as_tuple(hooks.infer(op, specs))
    ):
        message = (
            "the size of an output depends on the data, so vmap cannot stack the examples. "
            "In place of x[mask], write np.where(mask, x, 0). Otherwise loop in Python, or use an "
            "op that pads and returns a mask."
        )
        raise op_error(TracingError, op, "", message)


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """The function that applies `f` to each example along an axis and stacks the results.

    `in_axes` is an int, None for an argument that all examples share, or a nested container of
    them that follows the positional arguments as deep as needed. `out_axes` follows the result in
    the same way. Keyword arguments are mapped along axis 0.
    """

    @boundary.wraps(f, "vmap")
    def mapped(*args: Any, **kwargs: Any) -> Any:
        arguments = Tree((args, kwargs))
        axes = Tree(args).match(in_axes, "vmap: in_axes", prefix=True)
        axes += [0] * (len(arguments.leaves) - len(axes))

        def describe(index: int) -> str:
            path = arguments.path(index)
            return f"vmap: {'args' if path.startswith('[0]') else 'kwargs'}{path[3:]}"

        batches = {
            index: _batch_first(leaf, axis, partial(describe, index))
            for index, (leaf, axis) in enumerate(zip(arguments.leaves, axes, strict=True))
            if axis is not None
        }
        with Batch(_batch_size(batches, describe)) as trace:
            examples = [
                Batched(trace, batches[index]) if index in batches else leaf
                for index, leaf in enumerate(arguments.leaves)
            ]
            example_args, example_kwargs = boundary.lent(arguments, examples)
            tree = Tree(f(*example_args, **example_kwargs))
            name = boundary.describing("vmap: the result", tree)
            outputs = boundary.values(tree.leaves, name)
        placed = enumerate(tree.match(out_axes, "vmap: out_axes", True))
        outputs = [_stacked(trace, outputs[i], axis, partial(name, i)) for i, axis in placed]
        tree.leaves[:] = [...] * len(outputs)  # the Tensors would keep hold of the memory
        return tree.rebuild(boundary.results(boundary.drained(outputs)))

    return mapped


def _check_axis(axis: Any, ndim: int, what: Callable[[], str]) -> None:
    if not isinstance(axis, int | np.integer) or isinstance(axis, bool):
        raise InputError(f"{what()} is mapped along {axis!r}, expected an int or None.")
    if not -ndim <= axis < ndim:
        raise IndexingError(
            f"{what()} is mapped along axis {axis}, but has {ndim} axes. "
            "For a value that all examples share, use None."
        )


def _batch_first(leaf: Any, axis: Any, what: Callable[[], str]) -> Array:
    (value,) = boundary.values([leaf], lambda _: what())
    _check_axis(axis, value.ndim, what)
    return np.moveaxis(value, axis, 0) if axis else value


def _batch_size(batches: dict[int, Array], describe: boundary.Describe) -> dims.Size:
    if not batches:
        raise InputError("vmap: no argument is mapped. Give in_axes at least one int.")
    (first, value), *rest = batches.items()
    size = value.shape[0]
    for index, value in rest:
        if not dims.compatible(size, value.shape[0]):
            raise ShapeError(
                f"{describe(index)} has {value.shape[0]} examples along its mapped axis, but "
                f"{describe(first).removeprefix('vmap: ')} has {size}."
            )
    return size


def _stacked(trace: Batch, output: Array, axis: Any, what: Callable[[], str]) -> Array:
    if axis is None:
        if trace.owns(output):
            raise InputError(f"{what()} differs between examples, but its out_axes is None.")
        return output
    _check_axis(axis, output.ndim + 1, what)
    batch = output._value if trace.owns(output) else align(output, None, output.ndim, trace.size)
    return np.moveaxis(batch, axis, 0) if axis else batch
