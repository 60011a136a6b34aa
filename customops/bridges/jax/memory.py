"""Large arrays pass between NumPy and XLA on a CPU without being copied.

XLA reads an argument in place only if it starts at a multiple of 64 bytes, which few of NumPy's
arrays do. It copies the others on one thread, and that can take longer than the computation. So
such an argument is passed as a *window*: the aligned stretch of memory that holds it, and its
offset there. The program cuts the array out again, and never reads the few bytes around it.
"""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ...core.arrays import Array
from ...core.op.settings import settings_of
from ...graph import Graph
from ...graph.ir.nodes import Node
from ..holding import SMALL_BYTES

_ALIGNMENT = 64
_WINDOW_BYTES = 1 << 19
"""The size from which a copy takes longer than making and passing a window."""


class _Memory:
    """Shows NumPy a stretch of memory as a writable array, and keeps its owner alive."""

    def __init__(self, owner: Any, address: int, shape: tuple[int, ...], typestr: str) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": typestr,
        }


class Window(NamedTuple):
    """Its length is the same at every offset, so one compiled program serves them all."""

    elements: Array
    offset: Array

    @classmethod
    def around(cls, x: Array) -> Window:
        """The window of a contiguous array, or of a copy if the array lies awkwardly."""
        address, width = x.__array_interface__["data"][0], x.itemsize
        start, length = address - address % _ALIGNMENT, x.size + _ALIGNMENT // width - 1
        last_page = (address + x.nbytes - 1) // mmap.PAGESIZE  # the next one may not be mapped
        if (start + length * width - 1) // mmap.PAGESIZE <= last_page and not address % width:
            elements = np.asarray(_Memory(x, start, (length,), x.dtype.str))
            return cls(elements, np.uint64((address - start) // width))
        room = np.empty(length * width + _ALIGNMENT, np.uint8)
        elements = np.ndarray(length, x.dtype, room, -room.ctypes.data % _ALIGNMENT)
        elements[: x.size] = x.ravel()
        return cls(elements, np.uint64(0))

    def cut(self, like: jax.ShapeDtypeStruct) -> Array:
        """The array again, inside the program."""
        return jax.lax.dynamic_slice(self.elements, [self.offset], [like.size]).reshape(like.shape)


def windowed(graph: Graph) -> set[int]:
    """The positions of the inputs to pass as windows: large ones that are only read elementwise.

    XLA fuses the cut into such work. For any other it would make a copy of its own.
    """
    inputs = graph.input_values
    large = {x for x in inputs if x.spec.size * x.dtype.itemsize >= _WINDOW_BYTES}
    if not large or jax.default_backend() != "cpu":
        return set()
    readers = [node for node in graph.nodes if not large.isdisjoint(node.args)]
    elementwise = {x for node in readers if _is_elementwise(node) for x in node.args}
    otherwise = {x for node in readers if not _is_elementwise(node) for x in node.args}
    return set(map(inputs.index, (large & elementwise) - otherwise))


def _is_elementwise(node: Node) -> bool:
    return node.op is not None and settings_of(node.op).elementwise


def taken_over(results: Sequence[Any], inputs: Sequence[Array], weights: Any) -> list[Array]:
    """XLA's results as writable arrays. Nothing else refers to a large one, so it is not copied.

    Those are wrapped while XLA is still at work, which saves a twentieth of a call of 0.3 ms.
    """
    taken: dict[int, Array] = {}
    for index, result in enumerate(results):
        if (
            result.nbytes >= SMALL_BYTES
            and getattr(result.device, "platform", None) == "cpu"
            and not any(result is weight for weight in weights)
        ):
            address = result.unsafe_buffer_pointer()
            y = np.asarray(_Memory(result, address, result.shape, result.dtype.str))
            if not any(np.may_share_memory(y, x) for x in (*inputs, *taken.values())):
                taken[index] = y
    arrays = []
    for index, result in enumerate(results):
        y = np.asarray(result)  # waits, and raises what a callback raised
        arrays.append(taken[index] if index in taken else y.copy())
    return arrays
