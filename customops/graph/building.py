"""The functions with which users make graphs."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..core import dims
from ..core.arrays import Array, freeze, refuse_own_arithmetic
from ..core.dims.branching import Notes, noted
from ..core.errors import InputError, TracingError
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.spec import Spec
from ..core.tracing.tensor import Tensor, as_value
from ..core.tracing.traces import Trace
from ..core.trees import Tree, is_container
from ..grad import boundary
from .assumptions import traced
from .graph import Graph
from .ir import nodes
from .ir.nodes import Value
from .ir.sizes import with_new_unknowns
from .tracing import symbolic
from .tracing.symbolic import GRAPHS, Symbolic, handle, value_of

__all__ = ["assign", "constant", "named", "parameter", "read_value", "trace"]

_assigned: contextvars.ContextVar[list[Value]] = contextvars.ContextVar("assigned")


def parameter(shape: Any, dtype: Any = "float64", name: str = "") -> Symbolic:
    """An input of a graph. A size is an int, a name, or None for unknown."""
    _check_text("parameter", "name", name, required=False)
    return handle(nodes.parameter(with_new_unknowns(Spec(shape, dtype)), name))


def constant(value: Any, dtype: Any = None, name: str = "") -> Symbolic:
    """A copy of an array, as part of a graph. With a name, a floating one is a weight."""
    _check_text("constant", "name", name, required=False)
    array = as_value(value, "constant: the value")
    if isinstance(array, Tensor):
        raise TracingError("constant: expected an array, got a Tensor. Use the Tensor as it is.")
    if dtype is not None:
        array = array.astype(Spec((), dtype).dtype, copy=False)
    return handle(nodes.constant(freeze(array), name))


def named(x: Any, name: str) -> Any:
    """`x` under a name, by which `graph[name]` finds it. An array passes as it is.

    A Tensor that a Graph already holds keeps its name there, so use the result.
    """
    _check_text("named", "name", name)
    inner = symbolic.innermost(as_value(x, "named: the first argument"))
    if not isinstance(inner, Symbolic) or inner.name == name:
        return x
    node, port = inner._value
    x._trace.check_alive()
    if not node.sealed and (node.soft_names or not inner.name):
        node.names, node.soft_names = (*node.names[:port], name, *node.names[port + 1 :]), False
        return x
    if not isinstance(x, Symbolic):
        return x
    return symbolic.recorder().wrap(
        nodes.passing("named", symbolic.recorder().value_of(x), name=name)
    )


def read_value(initial: Any, id: str) -> Symbolic:
    """The variable `id` of a compiled graph: `initial` at first, then what was last assigned."""
    return handle(_state_node("read_value", initial, id))


def assign(value: Any, id: str) -> Symbolic:
    """Store `value` in the variable `id` for the next call. List the result in `sinks`."""
    sink = _state_node("assign", value, id)
    _assigned.get([]).append(sink)
    return handle(sink)


def _state_node(kind: str, x: Any, id: str) -> Value:
    _check_text(kind, "id", id)
    (x,) = boundary.values([x], lambda _: f"{kind}: the value")
    if symbolic.recorder() is not GRAPHS or (isinstance(x, Tensor) and not isinstance(x, Symbolic)):
        raise TracingError(
            f"{kind}({id!r}) cannot be used inside a cond, a scan or a transform, since neither a "
            "branch nor a derivative can follow the state. Read before it, and assign its result."
        )
    value = value_of(x, f"{kind}: the value") if isinstance(x, Tensor) else GRAPHS.value_of(x)
    return nodes.passing(kind, value, id)


def _check_text(function: str, what: str, text: Any, required: bool = True) -> None:
    if not isinstance(text, str) or (required and not text):
        raise InputError(f"{function}: {what} must be a string that is not empty, got {text!r}.")


def trace(f: Callable[..., Any], *specs: Any, name: str | None = None) -> Graph:
    """The graph of `f` on arguments of these Specs. An array stands for its own Spec.

    An argument may be a nested container. Inputs are named after the parameters of `f`. The
    outputs are the arrays of the result, in order, and each `assign` becomes a sink.
    """
    boundary.check_callable(f, "trace")
    arguments = Tree(specs)
    labels = Tree(dict(zip(_parameter_names(f, len(specs)), specs, strict=True))).labels()
    for leaf, label in zip(arguments.leaves, labels, strict=True):
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")) and type(leaf) is not float:
            raise InputError(
                f"trace: argument {label!r} is {leaf!r}, expected a co.Spec(shape, dtype) or an "
                "array. Bind other arguments with functools.partial or a lambda."
            )
        refuse_own_arithmetic(leaf, f"trace: argument {label!r}")
    if name is None:
        name = getattr(f, "__name__", "")
        name = name if isinstance(name, str) and name.isidentifier() else ""
    given = [
        Spec(()) if type(x) is float else with_new_unknowns(Spec.of(x)) for x in arguments.leaves
    ]
    is_nested = any(spec is None or is_container(spec) for spec in specs)
    nesting = arguments.outline() if is_nested else None
    arguments.leaves = given  # so that the graph does not keep the caller's arrays alive
    graph = traced(functools.partial(_record, f, arguments, labels, name), given)
    if is_nested:
        graph.__dict__["nesting"] = nesting
    return graph


def _record(
    f: Callable[..., Any], arguments: Tree, labels: list[str], name: str, specs: Sequence[Spec]
) -> tuple[Graph, Notes]:
    inputs = list(map(nodes.parameter, specs, labels))
    for value in inputs:
        value.node.soft_names = True
    sinks: list[Value] = []
    token = _assigned.set(sinks)
    try:
        with symbolic.recording(GRAPHS), Trace() as session, noted() as notes:
            session.fence = None  # the function runs once, whatever is around it
            outputs = _outputs(f(*arguments.rebuild(map(handle, inputs))))
    finally:
        _assigned.reset(token)
    return Graph(outputs, inputs, sinks, name), notes


def _outputs(result: Any) -> list[Value]:
    tree = Tree(result)
    describe = boundary.describing("trace: the function's result", tree)
    leaves: list[Array] = [
        dims.as_operand(y) if isinstance(y, dims.Dim) else y for y in tree.leaves
    ]
    outputs = [
        value_of(y, describe(0)) if isinstance(y, Tensor) else GRAPHS.value_of(y)
        for y in boundary.values(leaves, describe)
    ]
    if isinstance(result, dict):
        for (node, port), label in zip(outputs, tree.labels(), strict=True):
            if not node.sealed and node.kind == "op" and (node.soft_names or not node.name):
                node.names = (*node.names[:port], label, *node.names[port + 1 :])
                node.soft_names = True
    return outputs


def _parameter_names(f: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    if isinstance(f, Graph):
        names = [value.name for value in f.input_values if value.name][:count]
    elif isinstance(f, UserFunction):
        names = list(settings_of(f).names[:count])
    return names + [f"input_{i}" for i in range(len(names), count)]
