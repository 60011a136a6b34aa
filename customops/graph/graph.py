"""The Graph that users hold: a dataflow, with a method for each pass, runner and printer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from ..core.arrays import Array
from ..core.catalog.registry import create
from ..core.errors import ImmutableError, InputError
from ..core.op import attributes
from ..core.spec import Spec
from .io import description, picture, text
from .ir.dataflow import Dataflow
from .ir.nodes import Node, Value
from .passes import editing
from .runtime import compiled
from .tracing.symbolic import Symbolic, handle, input_of, value_of

if TYPE_CHECKING:
    from .control.calls import Call

__all__ = ["Graph"]


class Graph(Dataflow):
    """The function from `inputs` to `outputs`, which are symbolic Tensors.

    An input may be an inner Tensor, which cuts off everything before it. `sinks` lists the
    results of `assign`. A graph never changes: each edit returns a new one.
    """

    def __init__(self, outputs: Any, inputs: Any = (), sinks: Any = (), name: str = "") -> None:
        if not isinstance(name, str):
            raise InputError(f"Graph: name must be a string, got {name!r}.")
        results, ends = _values(outputs, "output"), _values(sinks, "sink")
        if not results and not ends:
            raise InputError("Graph: expected at least one output or sink.")
        for i, sink in enumerate(ends):
            if sink.node.kind != "assign":
                raise InputError(f"Graph: sink {i} is {sink.node!r}, expected a co.assign.")
        super().__init__(
            results,
            _values(
                list(map(input_of, inputs))
                if isinstance(inputs, tuple | list)
                else input_of(inputs),
                "input",
            ),
            ends,
            name,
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
        return {name: value.node.data for name, value in self.weight_values.items()}

    def ordered_ops(self) -> list[Node]:
        """The nodes in the order in which they run, and then a "result" for each output."""
        return [*self.nodes, *self.result_nodes]

    def __getitem__(self, name: str) -> Symbolic:
        return handle(self.find(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.named_values

    __iter__ = None

    # Running it.

    def __call__(self, /, *inputs: Any, weights: Any = None, **named: Any) -> Any:
        """Run the graph on arrays or Tensors. Returns one array, or a tuple for several outputs.

        `weights` maps names in `graph.weights` to values for this call. Nothing is remembered
        between calls: `read_value` gives its initial value.
        """
        return compiled.runner_of(self).call(inputs, named, weights)

    def compile(self, backend: str = "numpy") -> compiled.Compiled:
        """A function that runs the graph on "numpy" or "jax", with a state of its own."""
        return compiled.Compiled(self, backend)

    def as_op(self) -> Call:
        """The graph as one op."""
        return cast("Call", create("call", graph=self))

    def specialized(self, specs: Sequence[Spec]) -> Graph:
        """The optimized graph for inputs of these shapes, with ints for the named sizes."""
        return compiled.runner_of(self).specialized(specs)

    # Editing it.

    def reshape(self, shapes: Mapping[Any, Any]) -> Graph:
        """The graph for other input shapes, keyed by name, position or Tensor."""
        new, origin = editing.reshaped(self, shapes), self.__dict__.get("origin")
        return new if origin is None else origin.reshaped(self, new)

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
        return self.fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, (description.describe(self),)

    def __copy__(self) -> Graph:
        return self

    def __deepcopy__(self, memo: object) -> Graph:
        return self

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            raise ImmutableError(f"cannot assign {name!r}: a Graph is immutable. Build a new one.")

    def __repr__(self) -> str:
        return f"<Graph {text.headline(self)}>"

    def __str__(self) -> str:
        return text.listing(self)

    def _repr_svg_(self) -> str:
        return picture.svg(self)


def rebuild(data: Any) -> Graph:
    """The graph that `description.describe` gave this data for."""
    return description.rebuild(data, Graph)


def _values(given: Any, what: str) -> list[Value]:
    one = isinstance(given, Value) or not isinstance(given, tuple | list)
    return [value_of(x, f"Graph: {what} {i}") for i, x in enumerate([given] if one else given)]
