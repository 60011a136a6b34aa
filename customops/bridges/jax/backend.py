"""The back end behind `co.jit` and `graph.compile(backend="jax")`."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from ...core.arrays import Array
from ...core.errors import TracingError, label
from ...grad.rule_ops import Pullback, Pushforward, Rule
from ...graph import Graph
from ...graph.io.text import subgraphs
from ..holding import SMALL_BYTES
from .graphs import embedded
from .memory import Window, taken_over, windowed
from .native import is_primitive, run_natively
from .options import first_known
from .primitive import Mode
from .stacks import StackingTranslator
from .threads import original_error

__all__ = ["lower"]

_EMBEDDED_BYTES = 1024
"""A constant up to this size is compiled in, where XLA can simplify with it."""


@functools.cache
def _wide_vectors() -> dict[str, Any]:
    """With AVX-512, these save `tanh` or `exp` of a large array a sixth. Small stencils lose."""
    return first_known({"xla_cpu_prefer_vector_width": 512})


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

    def __init__(self, graph: Graph, mode: Mode) -> None:
        self._weights: list[_Weight] = []
        translator = StackingTranslator(mode, self._constant)
        types = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in graph.input_values]
        with jax.enable_x64(True):
            traced = jax.make_jaxpr(lambda *inputs: translator.run(graph, inputs))(*types)
        on_device = {id(weight.value) for weight in self._weights}
        places = [i for i, x in enumerate(traced.consts) if id(x) in on_device]
        self._arguments = [traced.consts[i] for i in places]

        def program(*values: Array) -> Any:
            given = dict(zip(places, values, strict=False))
            constants = [given.get(i, x) for i, x in enumerate(traced.consts)]
            inputs = [
                x.cut(like) if isinstance(x, Window) else x
                for x, like in zip(values[len(places) :], types, strict=True)
            ]
            results = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(*inputs)
            return jax.numpy.concatenate(results, None) if self._pieces else results

        self._pieces, self._windowed = _pieces(traced.out_avals), windowed(graph)
        self.jitted = jax.jit(program, compiler_options=_wide_vectors() if self._windowed else None)

    def _constant(self, data: Array) -> Array:
        if data.nbytes <= _EMBEDDED_BYTES or 0 in data.strides:
            return embedded(data)
        weight = _weights.get(id(data)) or _weights.setdefault(id(data), _Weight(data))
        self._weights.append(weight)
        return weight.value

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        passed: Sequence[Any] = inputs
        if self._windowed:  # JAX rearranges any other layout quicker than NumPy would
            passed = [
                Window.around(x) if i in self._windowed and x.flags.c_contiguous else x
                for i, x in enumerate(inputs)
            ]
        try:
            if jax.enable_x64.value:  # switching it takes a fifth of a small call's time
                results = self.jitted(*self._arguments, *passed)
            else:
                with jax.enable_x64(True):
                    results = self.jitted(*self._arguments, *passed)
            if self._pieces:
                flat, arrays = np.asarray(results).copy(), []
                for place, shape in self._pieces:
                    arrays.append(flat[place].reshape(shape) if shape else flat[place])
                return arrays
            return taken_over(results, inputs, self._arguments)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if (original := original_error(error)) is None:
                raise
            raise original from error


def _pieces(outputs: Sequence[Any]) -> list[tuple[Any, tuple[int, ...] | None]]:
    """Where small results of one dtype lie in one buffer. Each buffer costs JAX microseconds."""
    sizes, dtypes = [y.size for y in outputs], {y.dtype for y in outputs}
    if len(dtypes) != 1 or sum(sizes) * dtypes.pop().itemsize >= SMALL_BYTES:
        return []
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        (slice(a, b) if y.shape else (a, ...), y.shape if y.ndim > 1 else None)
        for (a, b), y in zip(ends, outputs, strict=True)
    ]


def lower(graph: Graph, fuse: bool = False) -> _Executable:
    """A function from the inputs to the outputs of a pure graph whose inputs have known sizes.

    With `fuse`, every op whose hooks can be traced is, and not only the primitive ones.
    """
    return _Executable(graph, Mode.EITHER if fuse else Mode.HOST)


def explain(graph: Graph) -> str:
    """What becomes of each op that is not primitive, and of any other that is called back."""
    with jax.enable_x64(True):
        lines = list(dict.fromkeys(_lines(graph)))
    return "\n".join(lines) or "Every op is fused."


def _lines(graph: Any) -> Iterator[str]:
    for node, op in {(node.op, node.specs): (node, node.op) for node in graph.nodes}.values():
        if inner := list(subgraphs(op) if op else ()):
            yield from (line for _, part in inner for line in _lines(part))
        elif op is not None:
            hook = {Pullback: "backward", Pushforward: "jvp"}.get(type(op), "forward")
            subject = op.op if isinstance(op, Rule) else op
            types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in node.args]
            try:
                jax.eval_shape(functools.partial(run_natively, op), types)
            except TracingError as error:
                yield f"{label(subject, hook)} is called back. {error}"
            else:
                yield from () if is_primitive(op) else [f"{label(subject, hook)} is fused."]
