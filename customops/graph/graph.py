"""The Graph: an immutable function made of nodes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..core.arrays import Array
from ..core.errors import ImmutableError, InputError, TracingError
from ..core.op import attributes
from ..core.spec import FLOATING, Spec
from ..core.tracing.tensor import Tensor
from .io import description
from .ir import nodes, structure
from .ir.nodes import Node, Value
from .passes import editing
from .runtime import compiled
from .tracing import symbolic
from .tracing.symbolic import Symbolic, handle

if TYPE_CHECKING:
    from .control.calls import Call

__all__ = ["Graph"]


class UnknownNameError(InputError, KeyError):
    """A graph has nothing of this name."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class Graph(attributes.Value):
    """The function from `inputs` to `outputs`, which are symbolic Tensors.

    An input may be an inner Tensor, which cuts off everything before it. `sinks` lists the
    results of `assign`. A graph never changes: each edit returns a new one.
    """

    name: str
    nodes: tuple[Node, ...]
    """Every node after its arguments, starting with the parameters."""
    input_values: tuple[Value, ...]
    output_values: tuple[Value, ...]
    sink_values: tuple[Value, ...]
    _copies: dict[Value, Value]
    _arguments: Any
    """The containers in which a traced function took its inputs, around their indices."""

    def __init__(self, outputs: Any, inputs: Any = (), sinks: Any = (), name: str = "") -> None:
        if not isinstance(name, str):
            raise InputError(f"Graph: name must be a string, got {name!r}.")
        results, ends = _values(outputs, "output"), _values(sinks, "sink")
        if not results and not ends:
            raise InputError("Graph: expected at least one output or sink.")
        for i, sink in enumerate(ends):
            if sink.node.kind != "assign":
                raise InputError(f"Graph: sink {i} is {sink.node!r}, expected a co.assign.")
        parts = structure.assemble(results, _values(inputs, "input"), ends)
        self.__dict__.update(
            name=name,
            nodes=parts.nodes,
            input_values=parts.inputs,
            output_values=parts.outputs,
            sink_values=parts.sinks,
            _copies=parts.copies,
            _arguments=None,
        )

    # Looking at it.

    @property
    def inputs(self) -> list[Symbolic]:
        return list(map(handle, self.input_values))

    @property
    def outputs(self) -> list[Symbolic]:
        return list(map(handle, self.output_values))

    @property
    def sinks(self) -> list[Symbolic]:
        return list(map(handle, self.sink_values))

    @property
    def weights(self) -> dict[str, Array]:
        """The named floating constants, as read-only arrays."""
        return {name: value.node.data for name, value in self._weights.items()}

    def ordered_ops(self) -> list[Node]:
        """The nodes in the order in which they run, and then a "result" for each output."""
        return [*self.nodes, *self._results]

    def __getitem__(self, name: str) -> Symbolic:
        if not isinstance(name, str) or name not in self._names:
            import difflib

            near = difflib.get_close_matches(str(name), self._names) or list(self._names)[:20]
            listed = f"Its names include {near}." if near else "Name Tensors with co.named."
            raise UnknownNameError(f"{self._label} has no Tensor named {name!r}. {listed}")
        return handle(self._names[name])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._names

    __iter__ = None

    # Running it.

    def __call__(self, /, *inputs: Any, weights: Any = None, **named: Any) -> Any:
        """Run the graph on arrays or Tensors. Returns one array, or a tuple for several outputs.

        `weights` maps names in `graph.weights` to values for this call. Nothing is remembered
        between calls: `read_value` gives its initial value.
        """
        return self._runner.call(inputs, named, weights)

    def compile(self, backend: str = "numpy") -> compiled.Compiled:
        """A function that runs the graph on "numpy" or "jax", with a state of its own."""
        return compiled.Compiled(self, backend)

    def as_op(self) -> Call:
        """The graph as one op."""
        from .control.calls import Call

        return Call(self)

    def specialized(self, specs: Sequence[Spec]) -> Graph:
        """The optimized graph for inputs of these shapes, with ints for the named sizes."""
        return self._runner.specialized(specs)

    # Editing it.

    def reshape(self, shapes: Mapping[Any, Any]) -> Graph:
        """The graph for other input shapes, keyed by name, position or Tensor."""
        return editing.reshaped(self, shapes)

    def replace(self, replacements: Mapping[Any, Any]) -> Graph:
        """The graph in which each key, a Tensor, a name or a node, gives way to its value.

        The value is a Tensor, an array, or an op to apply to the old node's inputs. Everything
        downstream is inferred again.
        """
        return editing.replaced(self, replacements)

    # Python's protocols.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Graph):
            return NotImplemented
        return self is other or (
            hash(self) == hash(other)
            and attributes.identity(description.describe(self))
            == attributes.identity(description.describe(other))
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return description.rebuild, (description.describe(self),)

    def __copy__(self) -> Graph:
        return self

    def __deepcopy__(self, memo: object) -> Graph:
        return self

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            raise ImmutableError(f"cannot assign {name!r}: a Graph is immutable. Build a new one.")

    def __repr__(self) -> str:
        from .io import text

        return f"<Graph {text.headline(self)}>"

    def __str__(self) -> str:
        from .io import text

        return text.listing(self)

    def _repr_svg_(self) -> str:
        from .io import picture

        return picture.svg(self)

    # Derived data.

    def _edited(
        self, outputs: Sequence[Value], inputs: Sequence[Value], sinks: Sequence[Value]
    ) -> Graph:
        """A graph with this one's name, which is called in the same way if it can be."""
        graph = Graph(outputs, inputs, sinks, self.name)
        if len(inputs) == len(self.input_values):
            graph.__dict__["_arguments"] = self._arguments
        return graph

    @property
    def _label(self) -> str:
        return f"Graph {self.name!r}" if self.name else "The graph"

    @functools.cached_property
    def _names(self) -> dict[str, Value]:
        return {v.name: v for node in self.nodes if node.name for v in node.values if v.name}

    @functools.cached_property
    def _weights(self) -> dict[str, Value]:
        return {
            name: value
            for name, value in self._names.items()
            if value.node.kind == "constant" and value.dtype.kind in FLOATING
        }

    @functools.cached_property
    def _variables(self) -> dict[str, Value]:
        """The result of each `read_value`, by id."""
        return {node.data: Value(node) for node in self.nodes if node.kind == "read_value"}

    @functools.cached_property
    def _results(self) -> list[Node]:
        return [nodes.passing("result", value).node for value in self.output_values]

    @functools.cached_property
    def _last_uses(self) -> dict[Node, list[Value]]:
        """The values that are no longer needed once a node has run."""
        seen, dying = set(self.output_values), {}
        for node in reversed(self.nodes[len(self.input_values) :]):
            dying[node] = [v for v in dict.fromkeys((*node.args, *node.values)) if v not in seen]
            seen.update(dying[node])
        return dying

    @functools.cached_property
    def _runner(self) -> compiled.Runner:
        return compiled.Runner(self, "numpy")

    @functools.cached_property
    def _hash(self) -> int:
        return hash(tuple([(node.op_name, node.specs) for node in self.nodes]))


def _values(given: Any, what: str) -> list[Value]:
    one = isinstance(given, Value) or not isinstance(given, tuple | list)
    return [value_of(x, f"Graph: {what} {i}") for i, x in enumerate([given] if one else given)]


def value_of(x: Any, what: str) -> Value:
    """The value behind a symbolic Tensor that a user hands in."""
    if isinstance(x, Value):
        return x
    if not isinstance(x, Tensor):
        raise InputError(
            f"{what} is of type {type(x).__name__}, expected a symbolic Tensor. Make one with "
            "co.parameter or co.constant."
        )
    if not isinstance(x, Symbolic) or (isinstance(x._trace, symbolic.Recorder) and x._trace.level):
        raise TracingError(
            f"{what} depends on a Tensor of a transform, a cond or a scan, which a graph cannot "
            "hold. Make that Tensor an input of the graph and pass it to the call."
        )
    if x.node.kind != "parameter":  # `x += 1` does not stop x from naming an input
        x._trace.check_alive()
    return x._value
