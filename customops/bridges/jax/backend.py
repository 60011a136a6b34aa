"""The back end behind `graph.compile(backend="jax")`."""

# mypy: allow-untyped-calls

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from ...core.arrays import Array
from ...graph import Graph
from .callback import original_error
from .graphs import Translator, embedded
from .primitive import Mode

__all__ = ["lower"]

_EMBEDDED_BYTES = 1024
"""A constant up to this size is compiled in, where XLA can simplify with it."""


class _Weight:
    """A large constant on the device. The programs for all input shapes share it."""

    def __init__(self, data: Array) -> None:
        self.data = data  # keeps the id that this is filed under from being reused
        with jax.ensure_compile_time_eval():
            self.value = jax.device_put(data.view())


_weights: weakref.WeakValueDictionary[int, _Weight] = weakref.WeakValueDictionary()


class _Executable:
    """One graph under `jax.jit`, from NumPy arrays to NumPy arrays.

    64-bit types are switched on only while it is traced and called, and only in that thread.
    """

    def __init__(self, graph: Graph) -> None:
        self._weights: list[_Weight] = []
        translator = Translator(Mode.HOST, self._constant)
        types = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in graph.input_values]
        with jax.enable_x64(True):
            traced = jax.make_jaxpr(lambda *inputs: translator.run(graph, inputs))(*types)
        on_device = {id(weight.value) for weight in self._weights}
        self._arguments = {i: x for i, x in enumerate(traced.consts) if id(x) in on_device}

        def program(arguments: dict[int, Array], *inputs: Array) -> Any:
            constants = [arguments.get(i, x) for i, x in enumerate(traced.consts)]
            return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(*inputs)

        self.jitted = jax.jit(program)

    def _constant(self, data: Array) -> Array:
        if data.nbytes <= _EMBEDDED_BYTES or 0 in data.strides:
            return embedded(data)
        weight = _weights.get(id(data)) or _weights.setdefault(id(data), _Weight(data))
        self._weights.append(weight)
        return weight.value

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        try:
            with jax.enable_x64(True):
                return [np.asarray(y) for y in self.jitted(self._arguments, *inputs)]
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if (original := original_error(error)) is None:
                raise
            raise original from error


def lower(graph: Graph) -> _Executable:
    """A function from the inputs to the outputs of a pure graph whose inputs have known sizes."""
    return _Executable(graph)
